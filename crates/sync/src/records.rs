//! What was last seen of each file on both sides, and where projects were pushed to.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use runward_core::{Error, ErrorCode, Id, Result};
use runward_project::Stamp;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use crate::content::Digest;
use crate::history::{HISTORY_SCHEMA, update_history};
use crate::names::Name;
use crate::ownership::OWNERSHIP_SCHEMA;

const SCHEMA: &str = "
BEGIN;
CREATE TABLE files (node TEXT, remote BLOB, local BLOB, record BLOB NOT NULL, PRIMARY KEY (node, remote, local)) WITHOUT ROWID;
CREATE TABLE projects (node TEXT, project BLOB, remote TEXT NOT NULL, PRIMARY KEY (node, project)) WITHOUT ROWID;
CREATE TABLE snapshot_inputs (id TEXT PRIMARY KEY, identities BLOB NOT NULL);
CREATE TABLE vacant_snapshots (node TEXT NOT NULL, remote TEXT NOT NULL, id TEXT NOT NULL);
PRAGMA user_version = 1;
COMMIT;";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Way {
    Push,
    Pull,
}

/// A moment at which a local file and one on a node were alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub local: Stamp,
    pub remote: Stamp,
    pub digest: Digest,
    /// The transfer that made or found them so.
    pub way: Way,
    /// Whether it made them so.
    pub was_written: bool,
}

impl Record {
    /// The source's stamp and the destination's.
    pub fn ends(&self, way: Way) -> [Stamp; 2] {
        if way == Way::Push { [self.local, self.remote] } else { [self.remote, self.local] }
    }
}

/// A node is named by its address here, and a file by its two whole paths.
pub(crate) struct Records {
    path: PathBuf,
    connection: Mutex<Option<Connection>>,
}

impl Records {
    pub fn new(directory: &Path) -> Self {
        Self { path: directory.join("records.db"), connection: Mutex::default() }
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let unusable = |cause: &dyn std::fmt::Display, fix| {
            Error::new(ErrorCode::Storage, format!("cannot use {}: {cause}", self.path.display()), fix)
        };
        let failed = |error| unusable(&error, "Check its permissions, and the room on its disk.");
        let mut slot = self.connection.lock();
        let connection = match &mut *slot {
            Some(connection) => connection,
            None => {
                let connection = Connection::open(&self.path).map_err(failed)?;
                let version: u32 =
                    connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
                if version > 1 {
                    return Err(unusable(&"it is from a newer runward", "Use that version."));
                }
                // A record that a power cut takes costs a comparison by hash, or at worst gives a conflict.
                let settings =
                    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -1024;";
                connection
                    .execute_batch(
                        &[settings, if version == 0 { SCHEMA } else { "" }, OWNERSHIP_SCHEMA, HISTORY_SCHEMA]
                            .concat(),
                    )
                    .map_err(failed)?;
                slot.insert(connection)
            }
        };
        work(connection).map_err(failed)
    }

    /// Visits the path on the node, the local path and the record of each file whose path there is in this range.
    pub fn scan(
        &self,
        node: &str,
        [first, last]: [&[u8]; 2],
        mut visit: impl FnMut(&[u8], &[u8], Record),
    ) -> Result<()> {
        self.with(|connection| {
            let mut statement = connection.prepare_cached(
                "SELECT remote, local, record FROM files WHERE node = ? AND remote BETWEEN ? AND ?",
            )?;
            let mut rows = statement.query(params![node, first, last])?;
            while let Some(row) = rows.next()? {
                if let Ok(record) = postcard::from_bytes(row.get_ref(2)?.as_blob()?) {
                    visit(row.get_ref(0)?.as_blob()?, row.get_ref(1)?.as_blob()?, record);
                }
            }
            Ok(())
        })
    }

    /// Like [`Records::scan`], for all below `directory`, with names from there.
    pub fn below(
        &self,
        node: &str,
        directory: &[u8],
        mut visit: impl FnMut(&[u8], &[u8], Record),
    ) -> Result<()> {
        let [first, last] = range(directory);
        self.scan(node, [&first, &last], |remote, local, record| {
            remote.strip_prefix(&first[..]).into_iter().for_each(|name| visit(name, local, record))
        })
    }

    /// Visits the records of all nodes for the files below the local `directory`, with names from there. It reads the
    /// whole table.
    pub fn scan_local(&self, directory: &[u8], mut visit: impl FnMut(&[u8], Record)) -> Result<()> {
        let [first, last] = range(directory);
        self.with(|connection| {
            let mut statement =
                connection.prepare("SELECT local, record FROM files WHERE local >= ? AND local < ?")?;
            let mut rows = statement.query([&first, &last])?;
            while let Some(row) = rows.next()? {
                if let Ok(record) = postcard::from_bytes(row.get_ref(1)?.as_blob()?) {
                    visit(&row.get_ref(0)?.as_blob()?[first.len()..], record);
                }
            }
            Ok(())
        })
    }

    /// Stores, or with `None` forgets, the record for each path on the node and local path.
    pub fn save(&self, node: &str, rows: Vec<(Name, Name, Option<Record>)>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        self.with(|connection| {
            let transaction = connection.transaction()?;
            let mut store = transaction.prepare_cached("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?)")?;
            let mut forget = transaction
                .prepare_cached("DELETE FROM files WHERE node = ? AND remote = ? AND local = ?")?;
            for (remote, local, record) in rows {
                update_history(&transaction, node, &remote, &local, record.as_ref())?;
                match record.and_then(|record| postcard::to_vec(&record).ok()) {
                    Some(record) => store.execute(params![node, remote, local, record])?,
                    None => forget.execute(params![node, remote, local])?,
                };
            }
            drop((store, forget));
            transaction.commit()
        })
    }

    /// Whether the database has been created.
    pub fn exists(&self) -> bool {
        self.connection.lock().is_some() || self.path.exists()
    }

    pub fn pushed_to(&self, node: &str, project: &Path) -> Result<Option<String>> {
        self.with(|connection| {
            let mut statement =
                connection.prepare_cached("SELECT remote FROM projects WHERE node = ? AND project = ?")?;
            statement.query_row(params![node, crate::names::bytes(project)], |row| row.get(0)).optional()
        })
    }

    pub fn set_pushed_to(&self, node: &str, project: &str, remote: &str) -> Result<()> {
        let statement = "INSERT INTO projects VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET remote = ?3 WHERE remote != ?3";
        self.with(|connection| {
            connection.execute(statement, params![node, project.as_bytes(), remote]).map(drop)
        })
    }

    /// The projects that were last pushed to a node, each with its directory there.
    pub fn projects(&self, node: &str) -> Result<Vec<(String, String)>> {
        self.with(|connection| {
            let mut statement =
                connection.prepare("SELECT CAST(project AS TEXT), remote FROM projects WHERE node = ?")?;
            statement.query_map([node], |row| row.try_into())?.collect()
        })
    }

    pub fn set_inputs(&self, snapshot: &Id, identities: &[u8]) -> Result<()> {
        self.with(|connection| {
            connection
                .execute(
                    "INSERT OR REPLACE INTO snapshot_inputs VALUES (?, ?)",
                    params![snapshot.as_str(), identities],
                )
                .map(drop)
        })
    }

    pub fn inputs(&self, snapshot: &Id) -> Result<Vec<u8>> {
        let query = "SELECT identities FROM snapshot_inputs WHERE id = ?";
        self.with(|connection| connection.query_row(query, [snapshot.as_str()], |row| row.get(0)).optional())
            .map(Option::unwrap_or_default)
    }

    /// Notes that nothing runs in a snapshot of `remote` any more, and gives those before the `newest`, once: their rows lose
    /// the `remote`.
    pub fn vacate(&self, node: &str, remote: &str, id: &Id, newest: u32, spared: &str) -> Result<Vec<Id>> {
        self.with(|connection| {
            connection.execute("INSERT INTO vacant_snapshots VALUES (?, ?, ?)", [node, remote, id.as_str()])?;
            let mut older = connection.prepare(
                "UPDATE vacant_snapshots SET remote = '' WHERE rowid IN (
                     SELECT rowid FROM vacant_snapshots WHERE node = ? AND remote = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?
                 ) AND instr(?, id) = 0 RETURNING id",
            )?;
            let ids = older.query_map(params![node, remote, newest, spared], |row| row.get::<_, String>(0))?;
            Ok(ids.flatten().filter_map(|id| id.try_into().ok()).collect())
        })
    }

    pub fn is_trimmed(&self, snapshot: &Id) -> Result<bool> {
        let query = "SELECT EXISTS (SELECT 1 FROM vacant_snapshots WHERE id = ? AND remote = '')";
        self.with(|connection| connection.query_row(query, [snapshot.as_str()], |row| row.get(0)))
    }

    pub fn forget_snapshot(&self, node: &str, directory: &[u8], id: &Id) -> Result<()> {
        let [first, last] = range(directory);
        self.with(|connection| {
            for table in ["files", "superseded_versions"] {
                let statement = format!("DELETE FROM {table} WHERE node = ? AND remote >= ? AND remote < ?");
                connection.execute(&statement, params![node, first, last])?;
            }
            connection.execute("DELETE FROM snapshot_inputs WHERE id = ?", [id.as_str()])?;
            connection.execute("DELETE FROM vacant_snapshots WHERE id = ?", [id.as_str()]).map(drop)
        })
    }
}

/// `0` is the byte after `/`.
pub(crate) fn range(directory: &[u8]) -> [Name; 2] {
    [b"/", b"0"].map(|end| [directory.strip_suffix(b"/").unwrap_or(directory), end].concat())
}
