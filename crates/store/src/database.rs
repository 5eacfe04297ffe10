//! Runs and sessions: each a JSON record, beside the columns that lists filter on.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use runward_core::{
    App, Entry, Evidence, Grant, Id, Offsets, Result, Run, RunFilter, Sample, Session, Store, Stream,
};
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, Params, params, params_from_iter};
use serde::de::DeserializeOwned;

use crate::evidence::Chain;
use crate::failure::Failure;
use crate::files::{lock_directory, open_database};
use crate::logs::Logs;
use crate::run_markers::RunMarkers;
use crate::{evidence, purge};

/// The store. It holds an OS lock on its directory for as long as it lives.
pub struct SqliteStore {
    pub(crate) directory: PathBuf,
    pub(crate) connection: Mutex<Connection>,
    pub(crate) chain: Mutex<Chain>,
    logs: Logs,
    run_markers: RunMarkers,
    _lock: File,
}

impl SqliteStore {
    /// Opens or creates the store in `directory`, which it makes private, and migrates an older one.
    ///
    /// It fails with [`runward_core::ErrorCode::Conflict`] while another store has the directory.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        Self::open_in(directory).map_err(|failure| failure.explain(directory))
    }

    fn open_in(directory: &Path) -> Result<Self, Failure> {
        let logs = Logs { directory: directory.join("logs") };
        DirBuilder::new().recursive(true).mode(0o700).create(&logs.directory)?;
        fs::set_permissions(directory, Permissions::from_mode(0o700))?;
        let run_markers = RunMarkers { directory: directory.join("own-runs") };
        DirBuilder::new().recursive(true).mode(0o700).create(&run_markers.directory)?;
        let lock = lock_directory(directory)?;
        let connection = open_database(&directory.join("runward.db"))?;
        let chain = Mutex::new(Chain::open(directory, &connection)?);
        Ok(Self {
            chain,
            directory: directory.into(),
            connection: Mutex::new(connection),
            logs,
            run_markers,
            _lock: lock,
        })
    }

    fn told<T>(&self, result: Result<T, impl Into<Failure>>) -> Result<T> {
        result.map_err(|failure| failure.into().explain(&self.directory))
    }

    pub(crate) fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T, Failure>) -> Result<T> {
        self.told(query(&self.connection.lock()))
    }

    pub(crate) fn write(
        &self,
        evidence: &[Evidence],
        change: impl FnOnce(&Connection) -> Result<(), Failure>,
    ) -> Result<()> {
        self.read(|connection| {
            let transaction = connection.unchecked_transaction()?;
            change(&transaction)?;
            let mut chain = self.chain.lock();
            let end = chain.append(&transaction, evidence)?;
            transaction.commit()?;
            chain.advance(end);
            Ok(())
        })
    }

    /// Rows of a position and a JSON record.
    pub(crate) fn records<T: DeserializeOwned>(
        &self,
        query: &str,
        parameters: impl Params,
    ) -> Result<Vec<(u64, T)>> {
        self.read(|connection| {
            let mut statement = connection.prepare_cached(query)?;
            let rows = statement.query_and_then(parameters, |row| {
                Ok((row.get::<_, i64>(0)?.unsigned_abs(), serde_json::from_str(&row.get::<_, String>(1)?)?))
            })?;
            rows.collect()
        })
    }

    fn record_of<T: DeserializeOwned>(&self, table: &str, id: &Id) -> Result<Option<T>> {
        let found =
            self.records(&format!("SELECT position, record FROM {table} WHERE id = ?"), [id.as_str()])?;
        Ok(found.into_iter().next().map(|(_, record)| record))
    }

    fn ids(&self, table: &str, condition: &str, text: &str) -> Result<Vec<Id>> {
        let query = format!("SELECT position, json_quote(id) FROM {table} WHERE {condition} LIMIT 2");
        Ok(self.records(&query, [text])?.into_iter().map(|(_, id)| id).collect())
    }
}

const STARTS_WITH: &str = "id >= ?1 AND id < ?1 || '~'";

fn execute(connection: &Connection, statement: &str, parameters: impl Params) -> Result<(), Failure> {
    connection.prepare_cached(statement)?.execute(parameters)?;
    Ok(())
}

fn insert_session(connection: &Connection, session: &Session) -> Result<(), Failure> {
    let values =
        params![session.id.as_str(), session.created_at.as_millisecond(), serde_json::to_string(session)?];
    execute(
        connection,
        "INSERT INTO sessions (id, created_at, record) VALUES (?, ?, ?) ON CONFLICT (id) DO NOTHING",
        values,
    )
}

fn replace_run(connection: &Connection, run: &Run) -> Result<(), Failure> {
    let gpus_until = run.gpus_until().map(Timestamp::as_millisecond);
    let record = serde_json::to_string(run)?;
    execute(
        connection,
        "UPDATE runs SET state = ?, unsealed = ?, gpus_until = ?, record = ? WHERE id = ?",
        params![run.state.name(), run.is_unsealed(), gpus_until, record, run.id.as_str()],
    )
}

fn bound(number: Option<impl TryInto<i64>>) -> i64 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(i64::MAX)
}

impl Store for SqliteStore {
    fn create_run(&self, run: &Run, stdin: &[u8], session: &Session, evidence: &[Evidence]) -> Result<()> {
        self.write(evidence, |connection| {
            insert_session(connection, session)?;
            if !stdin.is_empty() {
                execute(connection, "INSERT INTO inputs VALUES (?, ?)", params![run.id.as_str(), stdin])?;
            }
            execute(
                connection,
                "INSERT INTO runs (id, session_id, target, kind, state, created_at, idempotency_key, caller, record)
                 VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                params![
                    run.id.as_str(),
                    run.session_id.as_str(),
                    run.action.target.name,
                    run.action.kind.name(),
                    run.state.name(),
                    run.created_at.as_millisecond(),
                    run.idempotency_key,
                    run.caller,
                    serde_json::to_string(run)?,
                ],
            )
        })?;
        self.run_markers.add(run);
        Ok(())
    }

    fn has_started_run(&self, id: &Id) -> bool {
        // Version 0.1.0 wrote no markers, so its runs are known only by their output.
        self.run_markers.contains(id)
            || self.output_length(id).is_ok_and(|length| length != Offsets::default())
    }

    fn update_run(&self, run: &Run, evidence: &[Evidence]) -> Result<()> {
        self.write(evidence, |connection| replace_run(connection, run))
    }

    fn update_runs(&self, runs: &[Arc<Run>], evidence: &[Evidence]) -> Result<()> {
        self.write(evidence, |connection| runs.iter().try_for_each(|run| replace_run(connection, run)))
    }

    fn remove_runs(&self, runs: &[Id], evidence: &[Evidence]) -> Result<()> {
        // The logs go first: on a full disk, that makes room for the transaction.
        self.told(
            runs.iter().try_for_each(|run| self.logs.remove(run).and_then(|()| self.run_markers.remove(run))),
        )?;
        self.write(evidence, |connection| {
            runs.iter().try_for_each(|run| {
                purge::schedule_purge(connection, &self.directory, purge::RUN_HAS_VALUES, run.as_str())?;
                execute(connection, "DELETE FROM inputs WHERE run_id = ?", [run.as_str()])?;
                execute(connection, "DELETE FROM samples WHERE run_id = ?", [run.as_str()])?;
                execute(connection, "DELETE FROM runs WHERE id = ?", [run.as_str()])
            })
        })
    }

    fn run(&self, id: &Id) -> Result<Option<Run>> {
        self.record_of("runs", id)
    }

    fn run_with_key(&self, key: &str) -> Result<Option<Id>> {
        Ok(self.ids("runs", "idempotency_key = ?", key)?.pop())
    }

    fn run_ids(&self, prefix: &str) -> Result<Vec<Id>> {
        self.ids("runs", STARTS_WITH, prefix)
    }

    fn runs(&self, filter: &RunFilter, before: Option<u64>, limit: usize) -> Result<Vec<(u64, Run)>> {
        let time = |time: Timestamp| Value::from(time.as_millisecond());
        let conditions = [
            ("position < ?", Some(bound(before).into())),
            ("session_id = ?", filter.session.as_ref().map(|id| id.to_string().into())),
            ("caller = ?", filter.caller.clone().map(Value::from)),
            ("target = ?", filter.target.clone().map(Value::from)),
            ("kind = ?", filter.kind.map(|kind| kind.name().to_owned().into())),
            ("created_at >= ?", filter.since.map(time)),
            ("created_at < ?", filter.until.map(time)),
            ("trim(record ->> '$.name') = ?", filter.name.clone().map(Value::from)),
            ("gpus_until >= ?", filter.gpus_since.map(time)),
        ];
        let (mut clauses, mut values): (Vec<String>, Vec<Value>) =
            conditions.into_iter().filter_map(|(clause, value)| Some((clause.to_owned(), value?))).unzip();
        if !filter.states.is_empty() {
            let names: Vec<_> = filter.states.iter().map(|state| format!("'{}'", state.name())).collect();
            clauses.push(format!("state IN ({})", names.join(", ")));
        }
        clauses.extend(filter.unsealed.then(|| "unsealed".into()));
        let is_own = "(state = 'awaiting_approval' OR record ->> '$.parent' IS NULL)";
        clauses.extend(filter.without_steps.then(|| is_own.into()));
        values.push(bound(Some(limit)).into());
        // The other indexes serve where few runs match; SQLite cannot know when that is.
        let is_narrow = filter.session.is_some()
            || filter.unsealed
            || filter.gpus_since.is_some()
            || (!filter.states.is_empty() && !filter.states.iter().any(|state| state.is_final()));
        let index = if is_narrow { "" } else { "INDEXED BY runs_listed" };
        let query = format!(
            "SELECT position, record FROM runs {index} WHERE {} ORDER BY position DESC LIMIT ?",
            clauses.join(" AND ")
        );
        self.records(&query, params_from_iter(values))
    }

    fn save_session(&self, session: &Session) -> Result<()> {
        self.write(&[], |connection| {
            insert_session(connection, session)?;
            execute(
                connection,
                "UPDATE sessions SET record = ? WHERE id = ?",
                [&serde_json::to_string(session)?, session.id.as_str()],
            )
        })
    }

    fn remove_session(&self, id: &Id) -> Result<()> {
        let statement =
            "DELETE FROM sessions WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM runs WHERE session_id = ?1)";
        self.write(&[], |connection| {
            purge::schedule_purge(connection, &self.directory, purge::SESSION_HAS_VALUES, id.as_str())?;
            execute(connection, statement, [id.as_str()])
        })
    }

    fn purge_removed_data(&self) -> Result<()> {
        self.read(|connection| purge::purge_database(connection, &self.directory))
    }

    fn session(&self, id: &Id) -> Result<Option<Session>> {
        self.record_of("sessions", id)
    }

    fn session_ids(&self, prefix: &str) -> Result<Vec<Id>> {
        self.ids("sessions", STARTS_WITH, prefix)
    }

    fn sessions(&self, before: Option<u64>, limit: usize) -> Result<Vec<(u64, Session)>> {
        let query = "SELECT position, record FROM sessions WHERE position < ? ORDER BY position DESC LIMIT ?";
        self.records(query, [bound(before), bound(Some(limit))])
    }

    fn save_grant(&self, grant: &Grant, evidence: &[Evidence]) -> Result<()> {
        self.write(evidence, |connection| {
            let terms = &grant.signed.terms;
            execute(
                connection,
                "INSERT INTO grants (id, expires_at, record) VALUES (?, ?, ?3) ON CONFLICT (id) DO UPDATE SET record = ?3",
                params![terms.grant_id.as_str(), terms.expires_at.as_millisecond(), serde_json::to_string(grant)?],
            )
        })
    }

    fn grants(&self, now: Timestamp) -> Result<Vec<Grant>> {
        let query = "SELECT position, record FROM grants WHERE expires_at >= ? ORDER BY position DESC";
        Ok(self.records(query, [now.as_millisecond()])?.into_iter().map(|(_, grant)| grant).collect())
    }

    fn save_app(&self, app: &App) -> Result<()> {
        self.write(&[], |connection| {
            let values = params![app.name, app.environment, serde_json::to_string(app)?];
            execute(connection, "INSERT OR REPLACE INTO apps VALUES (?, ?, ?)", values)
        })
    }

    fn remove_app(&self, app: &App) -> Result<()> {
        self.write(&[], |connection| {
            execute(
                connection,
                "DELETE FROM apps WHERE name = ? AND environment = ?",
                [&app.name, &app.environment],
            )
        })
    }

    fn apps(&self, name: Option<&str>) -> Result<Vec<App>> {
        let query =
            "SELECT rowid, record FROM apps WHERE name = coalesce(?, name) ORDER BY name, environment";
        Ok(self.records(query, [name])?.into_iter().map(|(_, app)| app).collect())
    }

    fn stdin(&self, run: &Id) -> Result<Vec<u8>> {
        self.read(|connection| {
            let found =
                connection
                    .query_row("SELECT stdin FROM inputs WHERE run_id = ?", [run.as_str()], |row| row.get(0));
            Ok(found.optional()?.unwrap_or_default())
        })
    }

    fn write_output(&self, run: &Id, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()> {
        self.told(self.logs.write(run, stream, offset, bytes))
    }

    fn read_output(&self, run: &Id, stream: Stream, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.told(self.logs.read(run, stream, offset, length))
    }

    fn output_length(&self, run: &Id) -> Result<Offsets> {
        let length = |stream| self.told(self.logs.length(run, stream));
        Ok(Offsets { stdout: length(Stream::Stdout)?, stderr: length(Stream::Stderr)? })
    }

    fn add_samples(&self, run: &Id, samples: &[Sample]) -> Result<()> {
        self.write(&[], |connection| {
            samples.iter().try_for_each(|sample| {
                let values =
                    params![run.as_str(), bound(Some(sample.seconds)), serde_json::to_string(sample)?];
                execute(connection, "INSERT OR IGNORE INTO samples VALUES (?, ?, ?)", values)
            })
        })
    }

    fn samples(&self, run: &Id) -> Result<Vec<Sample>> {
        let query = "SELECT seconds, record FROM samples WHERE run_id = ? ORDER BY seconds";
        Ok(self.records(query, [run.as_str()])?.into_iter().map(|(_, sample)| sample).collect())
    }

    fn record(&self, evidence: &[Evidence]) -> Result<()> {
        self.write(evidence, |_| Ok(()))
    }

    fn evidence(&self, run: Option<&Id>, before: Option<u64>, limit: usize) -> Result<Vec<Entry>> {
        self.read(|connection| evidence::list(connection, run, bound(before), bound(Some(limit))))
    }
}
