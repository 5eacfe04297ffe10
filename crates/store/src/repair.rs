//! Detects a database that is corrupt or was deleted, and rebuilds it from what is still readable.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use runward_core::{App, Clock, Event, Evidence, Grant, Result, Run, Sample, Session};
use rusqlite::types::Value;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Row, params_from_iter};
use serde::de::DeserializeOwned;

use crate::failure::Failure;
use crate::files::{lock_directory, open_database, open_private_file};
use crate::logs::unless_missing;
use crate::{SqliteStore, SystemClock, Token, schema};

const DATABASE_FILE: &str = "runward.db";
const WAL_FILE: &str = "runward.db-wal";
const SHARED_MEMORY_FILE: &str = "runward.db-shm";
const REPLACEMENT_FILE: &str = "runward.db.new";

type RecordCheck = fn(&Row<'_>) -> Result<(), Failure>;

/// Each table, the key that it is stored by, and the check of its `record` column if it has one.
const TABLES: [(&str, &str, Option<RecordCheck>); 9] = [
    ("runs", "rowid", Some(decode_record::<Run>)),
    ("sessions", "rowid", Some(decode_record::<Session>)),
    ("grants", "rowid", Some(decode_record::<Grant>)),
    ("apps", "rowid", Some(decode_record::<App>)),
    ("tokens", "rowid", Some(decode_record::<Token>)),
    ("samples", "run_id", Some(decode_record::<Sample>)),
    ("configs", "rowid", None),
    ("inputs", "rowid", None),
    ("evidence", "rowid", None),
];

fn decode_record<T: DeserializeOwned>(row: &Row<'_>) -> Result<(), Failure> {
    serde_json::from_slice::<T>(row.get_ref("record")?.as_bytes().unwrap_or_default())?;
    Ok(())
}

fn open_read_only(directory: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(directory.join(DATABASE_FILE), OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// Describes the first corruption in the database of the state directory `directory`, if there is any. It reads the
/// whole database, changes nothing, and does not need the store's lock.
pub fn find_corruption(directory: &Path) -> Result<Option<String>> {
    if !directory.join(DATABASE_FILE).exists() {
        return Ok(None);
    }
    match check_database(directory) {
        Err(failure) if failure.is_corruption() => Ok(Some(failure.to_string())),
        checked => checked.map_err(|failure| failure.explain(directory)),
    }
}

fn check_database(directory: &Path) -> Result<Option<String>, Failure> {
    let connection = open_read_only(directory)?;
    let verdict: String = connection.query_row("PRAGMA integrity_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Ok(Some(verdict.replace('\n', " ")));
    }
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if version as usize != schema::MIGRATIONS.len() {
        return Ok(None);
    }
    for (table, _, check_record) in TABLES {
        if let Some(check_record) = check_record {
            let mut statement = connection.prepare(&format!("SELECT record FROM {table}"))?;
            statement.query_and_then([], check_record)?.collect::<Result<(), _>>()?;
        }
    }
    Ok(None)
}

/// Replaces the database of the state directory `directory` with one that has all its readable rows. Returns the new
/// directory that the old files were moved to. It fails while a store has `directory`.
pub fn rebuild_database(directory: &Path) -> Result<PathBuf> {
    replace_with_readable_rows(directory).map_err(|failure| failure.explain(directory))
}

fn replace_with_readable_rows(directory: &Path) -> Result<PathBuf, Failure> {
    let _lock = lock_directory(directory)?;
    let replacement_path = create_replacement_file(directory)?;
    let mut replacement = open_database(&replacement_path)?;
    let transaction = replacement.transaction()?;
    if let Ok(source) = open_read_only(directory) {
        for (table, key, check_record) in TABLES {
            // A scan ends at the first corrupt page, so each table is read from both ends.
            for direction in ["ASC", "DESC"] {
                let query = format!("SELECT * FROM {table} ORDER BY {key} {direction}");
                copy_readable_rows(&source, &query, check_record, &transaction, table)?;
            }
        }
    }
    transaction.commit()?;
    replacement.close().map_err(|(_, error)| error)?;

    let backup_directory = directory.join(format!("corrupt-{}", SystemClock.now().as_millisecond()));
    DirBuilder::new().mode(0o700).create(&backup_directory)?;
    for name in [DATABASE_FILE, WAL_FILE, SHARED_MEMORY_FILE] {
        unless_missing(fs::rename(directory.join(name), backup_directory.join(name)))?;
    }
    fs::rename(replacement_path, directory.join(DATABASE_FILE))?;
    Ok(backup_directory)
}

/// An error of `source` ends the copy, and is no failure.
fn copy_readable_rows(
    source: &Connection,
    query: &str,
    check_record: Option<RecordCheck>,
    destination: &Connection,
    table: &str,
) -> Result<(), Failure> {
    let Ok(mut select) = source.prepare(query) else { return Ok(()) };
    let column_count = select.column_count();
    let placeholders = vec!["?"; column_count].join(", ");
    let Ok(mut insert) =
        destination.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({placeholders})"))
    else {
        return Ok(());
    };
    let Ok(mut rows) = select.query([]) else { return Ok(()) };
    while let Ok(Some(row)) = rows.next() {
        let values = (0..column_count).map(|index| row.get::<_, Value>(index)).collect::<Result<Vec<_>, _>>();
        if let Ok(values) = values
            && check_record.is_none_or(|check_record| check_record(row).is_ok())
            && let Err(error) = insert.execute(params_from_iter(values))
            // A corrupt row may have a value of the wrong type.
            && error.sqlite_error_code() != Some(rusqlite::ErrorCode::ConstraintViolation)
        {
            return Err(error.into());
        }
    }
    Ok(())
}

/// Creates an empty private file, in place of one that an interrupted repair has left.
fn create_replacement_file(directory: &Path) -> Result<PathBuf, Failure> {
    for suffix in ["", "-wal", "-shm"] {
        unless_missing(fs::remove_file(directory.join(format!("{REPLACEMENT_FILE}{suffix}"))))?;
    }
    let path = directory.join(REPLACEMENT_FILE);
    open_private_file(&path)?;
    Ok(path)
}

impl SqliteStore {
    /// Whether the database or its write-ahead log was deleted while this store had it open. The data is then lost
    /// when the store is dropped.
    pub fn is_database_deleted(&self) -> bool {
        [DATABASE_FILE, WAL_FILE].iter().any(|name| !self.directory.join(name).exists())
    }

    /// Writes a database that [`SqliteStore::is_database_deleted`] back from the open files, with no loss.
    pub fn restore_deleted_database(&self) -> Result<()> {
        let mut connection = self.connection.lock();
        let mut restore = || -> Result<(), Failure> {
            let replacement_path = create_replacement_file(&self.directory)?;
            connection
                .execute("VACUUM INTO CAST(? AS TEXT)", [replacement_path.as_os_str().as_encoded_bytes()])?;
            File::open(&replacement_path)?.sync_all()?;
            // The old connection is closed first, because closing it deletes the side files by name.
            *connection = Connection::open_in_memory()?;
            for name in [WAL_FILE, SHARED_MEMORY_FILE] {
                unless_missing(fs::remove_file(self.directory.join(name)))?;
            }
            fs::rename(replacement_path, self.directory.join(DATABASE_FILE))?;
            *connection = open_database(&self.directory.join(DATABASE_FILE))?;
            Ok(())
        };
        restore().map_err(|failure| failure.explain(&self.directory))
    }

    /// The number of evidence entries that the database lacks, or `None` if a recovery has recorded that number. The
    /// signed checkpoint is outside the database, so it reveals a database that was deleted or replaced by a backup.
    pub fn find_unrecovered_loss(&self) -> Result<Option<u64>> {
        self.read(|connection| {
            let stored_count: i64 = connection.query_row("SELECT count(*) FROM evidence", [], |row| row.get(0))?;
            let missing_count = self.chain.lock().last_sequence().saturating_sub(stored_count.unsigned_abs());
            let query = r#"SELECT body ->> 'missing_entries' FROM evidence
                WHERE run_id IS NULL AND instr(body, '"event":"database_recovered"') ORDER BY sequence DESC LIMIT 1"#;
            let recorded_count: Option<i64> = connection.query_row(query, [], |row| row.get(0)).optional()?;
            Ok((missing_count != recorded_count.unwrap_or(0).unsigned_abs()).then_some(missing_count))
        })
    }

    /// Records in the evidence that `caller` has recovered the database, and that it lacks `missing_entries`.
    pub fn record_recovery(&self, caller: String, missing_entries: u64) -> Result<()> {
        let event = Event::DatabaseRecovered { caller, missing_entries };
        self.write(&[Evidence { at: SystemClock.now(), run_id: None, event }], |_| Ok(()))
    }
}
