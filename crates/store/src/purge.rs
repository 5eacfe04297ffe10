//! Erases the variables and stdin of removed runs and sessions from the database's files.
//!
//! A deleted row stays readable in the write-ahead log, in free pages and in the unused part of rebalanced pages.
//! `secure_delete` covers only some of those, so the database is rewritten. The file `purged` records that no rewrite
//! is due. It is absent after an upgrade from a version that never purged.

use std::fs;
use std::path::Path;

use runward_core::{Error, ErrorCode};
use rusqlite::Connection;

use crate::failure::Failure;
use crate::files::open_private_file;
use crate::logs::unless_missing;

const MARKER_FILE: &str = "purged";

/// Selects whether the run with the id `?1` has variables or stdin.
pub(crate) const RUN_HAS_VALUES: &str = "SELECT EXISTS (SELECT 1 FROM runs WHERE id = ?1
    AND (record ->> '$.action.env' != '{}' OR record ->> '$.action.stdin' IS NOT NULL))";
/// Selects whether the session with the id `?1` has variables.
pub(crate) const SESSION_HAS_VALUES: &str =
    "SELECT EXISTS (SELECT 1 FROM sessions WHERE id = ?1 AND record ->> '$.env' != '{}')";

/// Makes a purge due if `query` selects true for `id`. Call it before the row is deleted.
pub(crate) fn schedule_purge(
    connection: &Connection,
    directory: &Path,
    query: &str,
    id: &str,
) -> Result<(), Failure> {
    if connection.prepare_cached(query)?.query_row([id], |row| row.get(0))? {
        unless_missing(fs::remove_file(directory.join(MARKER_FILE)))?;
    }
    Ok(())
}

/// Rewrites the database and truncates its write-ahead log, if a purge is due.
pub(crate) fn purge_database(connection: &Connection, directory: &Path) -> Result<(), Failure> {
    let marker_path = directory.join(MARKER_FILE);
    if marker_path.exists() {
        return Ok(());
    }
    connection.execute_batch("VACUUM")?;
    let is_blocked = connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    if is_blocked {
        let message = "another process is reading runward.db, so its write-ahead log cannot be truncated";
        return Err(Error::new(
            ErrorCode::Conflict,
            message,
            "Close that process, then run `runward gc` again.",
        )
        .into());
    }
    open_private_file(&marker_path)?;
    Ok(())
}
