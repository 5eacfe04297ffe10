//! Opens the lock and the database of a state directory.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use runward_core::{Error, ErrorCode};
use rusqlite::Connection;

use crate::failure::Failure;
use crate::schema;

/// Opens `path` for appending, and creates it with mode 0600 if it is missing.
pub(crate) fn open_private_file(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

/// Takes the exclusive lock of `directory`, which is held until the result is dropped.
pub(crate) fn lock_directory(directory: &Path) -> Result<File, Failure> {
    let lock = open_private_file(&directory.join("lock"))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::Error(error) => Failure::Io(error),
        TryLockError::WouldBlock => {
            let message = format!("another process has the state in {}", directory.display());
            let fix =
                "End it (`runward daemon stop`, on the machine where it runs), or use another directory.";
            Error::new(ErrorCode::Conflict, message, fix).into()
        }
    })?;
    Ok(lock)
}

/// Opens or creates the database at `path`, and migrates it to the current schema.
pub(crate) fn open_database(path: &Path) -> Result<Connection, Failure> {
    // SQLite gives its side files the mode of this file.
    open_private_file(path)?;
    let mut connection = Connection::open(path)?;
    connection.set_prepared_statement_cache_capacity(40);
    schema::migrate(&mut connection, schema::MIGRATIONS)?;
    Ok(connection)
}
