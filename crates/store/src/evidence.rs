//! The evidence log. Each entry's hash covers the entry before it.

use std::path::Path;

use runward_core::{Clock, Entry, Event, Evidence, Id, sha256};
use rusqlite::{Connection, OptionalExtension, params};

use crate::SystemClock;
use crate::checkpoint::{Checkpoint, Signer};
use crate::failure::Failure;

/// The hash of the entry `body` that comes after the hash `previous`.
pub(crate) fn link(previous: &str, body: &str) -> String {
    sha256(format!("{previous}\n{body}").as_bytes())
}

/// The sequence number and hash that the next entry follows.
pub(crate) type End = (u64, String);

/// The chain goes on from what was signed, never from what the database has come to hold. So damage stays visible
/// however much is added after it.
pub(crate) struct Chain {
    signer: Signer,
    end: End,
}

impl Chain {
    pub fn open(directory: &Path, connection: &Connection) -> Result<Self, Failure> {
        let (checkpoint, signer) = (Checkpoint::read(directory), Signer::open(directory)?);
        let checkpoint = checkpoint.filter(|checkpoint| checkpoint.signer() == Some(signer.fingerprint()));
        let last_until = |sequence: i64| -> Result<End, Failure> {
            let query =
                "SELECT sequence, hash FROM evidence WHERE sequence <= ? ORDER BY sequence DESC LIMIT 1";
            let found = connection
                .query_row(query, [sequence], |row| Ok((row.get::<_, i64>(0)?.unsigned_abs(), row.get(1)?)));
            Ok(found.optional()?.unwrap_or_default())
        };
        let last = last_until(i64::MAX)?;
        let mut adopted = None;
        let end = match checkpoint.map(|checkpoint| (checkpoint.sequence, checkpoint.hash)) {
            // After a crash the checkpoint may be a little behind.
            Some(signed) if last_until(signed.0.cast_signed())? == signed => {
                adopted = (last.0 > signed.0).then_some(Event::Adopted { first: signed.0 + 1, last: last.0 });
                last
            }
            Some((sequence, hash)) => (sequence.max(last.0), hash),
            None if last.0 == 0 && signer.is_new => last,
            None => (last.0, "unsigned".into()),
        };
        let mut chain = Self { signer, end };
        let adopted = adopted.map(|event| Evidence { at: SystemClock.now(), run_id: None, event });
        chain.end = chain.append(connection, adopted.as_slice())?;
        chain.signer.sign(chain.end.0, &chain.end.1).and_then(|()| chain.signer.sync())?;
        Ok(chain)
    }

    /// Gives the end to [`Chain::advance`] to once the transaction is committed.
    pub fn append(&self, connection: &Connection, evidence: &[Evidence]) -> Result<End, Failure> {
        let (mut sequence, mut hash) = self.end.clone();
        let mut insert = connection
            .prepare_cached("INSERT INTO evidence (sequence, run_id, body, hash) VALUES (?, ?, ?, ?)")?;
        for entry in evidence {
            let body = serde_json::to_string(entry)?;
            (sequence, hash) = (sequence + 1, link(&hash, &body));
            insert.execute(params![
                sequence.cast_signed(),
                entry.run_id.as_ref().map(Id::as_str),
                body,
                hash
            ])?;
        }
        Ok((sequence, hash))
    }

    pub fn last_sequence(&self) -> u64 {
        self.end.0
    }

    pub fn advance(&mut self, end: End) {
        if end != self.end {
            // If this fails, the checkpoint is behind, as after a crash.
            drop(self.signer.sign(end.0, &end.1));
            self.end = end;
        }
    }
}

pub(crate) fn list(
    connection: &Connection,
    run: Option<&Id>,
    before: i64,
    limit: i64,
) -> Result<Vec<Entry>, Failure> {
    let of_run = if run.is_some() { "run_id = ?1" } else { "?1 IS NULL" };
    let query = format!(
        "SELECT sequence, body, hash FROM evidence WHERE {of_run} AND sequence < ?2 ORDER BY sequence DESC LIMIT ?3"
    );
    let mut statement = connection.prepare_cached(&query)?;
    let entries = statement.query_and_then(params![run.map(Id::as_str), before, limit], |row| {
        let (sequence, body): (i64, String) = (row.get(0)?, row.get(1)?);
        Ok(Entry {
            sequence: sequence.unsigned_abs(),
            evidence: serde_json::from_str(&body)?,
            hash: row.get(2)?,
        })
    })?;
    entries.collect()
}
