//! The earlier contents of each transferred file, by which a restored backup is recognised as stale.

use runward_core::Result;
use rusqlite::{Connection, OptionalExtension, params};

use crate::compare::Pair;
use crate::content::Digest;
use crate::records::{Record, Way};
use crate::remote::Remote;
use crate::trip::Trip;

/// This table extends format 1. A version that does not know it ignores it.
pub(crate) const HISTORY_SCHEMA: &str = "
CREATE TABLE IF NOT EXISTS superseded_versions (node TEXT, remote BLOB, digests BLOB NOT NULL, PRIMARY KEY (node, remote)) WITHOUT ROWID;";

const MAX_VERSION_COUNT: usize = 100;
/// A false match only causes a conflict, so a prefix of the digest is sufficient.
const DIGEST_PREFIX_BYTES: usize = 8;

/// The digest prefixes of the superseded bases of one path on a node, oldest first.
#[derive(Default)]
pub(crate) struct History(Vec<u8>);

impl History {
    fn load(connection: &Connection, node: &str, remote: &[u8]) -> rusqlite::Result<Self> {
        let query = "SELECT digests FROM superseded_versions WHERE node = ? AND remote = ?";
        let digests = connection.prepare_cached(query)?.query_row(params![node, remote], |row| row.get(0));
        Ok(Self(digests.optional()?.unwrap_or_default()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, digest: &Digest) -> bool {
        self.0.chunks(DIGEST_PREFIX_BYTES).any(|prefix| digest.starts_with(prefix))
    }

    fn append(&mut self, digest: &Digest) {
        let others = self.0.chunks(DIGEST_PREFIX_BYTES).filter(|prefix| !digest.starts_with(prefix));
        self.0 = others.flatten().chain(&digest[..DIGEST_PREFIX_BYTES]).copied().collect();
        self.0.drain(..self.0.len().saturating_sub(MAX_VERSION_COUNT * DIGEST_PREFIX_BYTES));
    }
}

/// Call this before `new_record` replaces the stored record of the two paths. `None` deletes the history.
pub(crate) fn update_history(
    connection: &Connection,
    node: &str,
    remote: &[u8],
    local: &[u8],
    new_record: Option<&Record>,
) -> rusqlite::Result<()> {
    let Some(new_record) = new_record else {
        let statement = "DELETE FROM superseded_versions WHERE node = ? AND remote = ?";
        return connection.prepare_cached(statement)?.execute(params![node, remote]).map(drop);
    };
    let query = "SELECT record FROM files WHERE node = ? AND remote = ? AND local = ?";
    let stored: Option<Vec<u8>> = connection
        .prepare_cached(query)?
        .query_row(params![node, remote, local], |row| row.get(0))
        .optional()?;
    let old_record = stored.and_then(|bytes| postcard::from_bytes::<Record>(&bytes).ok());
    if let Some(old_record) = old_record
        && old_record.local.is_file()
        && old_record.digest != new_record.digest
    {
        let mut history = History::load(connection, node, remote)?;
        history.append(&old_record.digest);
        let statement = "INSERT OR REPLACE INTO superseded_versions VALUES (?, ?, ?)";
        connection.prepare_cached(statement)?.execute(params![node, remote, history.0])?;
    }
    Ok(())
}

impl Trip<'_> {
    /// Loads the history of each pair whose source has changed since a transfer in the direction opposite to `way`.
    pub fn load_histories(&self, remote: &Remote<'_>, pairs: &mut [Pair<'_>], way: Way) -> Result<()> {
        if self.transfer.overwrite {
            return Ok(());
        }
        for pair in pairs {
            if pair.record.is_some_and(|record| record.way != way && record.ends(way)[0] != pair.entry.stamp)
            {
                let path = remote.path(&pair.entry.name);
                pair.history =
                    self.records.with(|connection| History::load(connection, &self.node, &path))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn append_keeps_the_latest_distinct_versions() {
        let mut history = History::default();
        for version in (0..=MAX_VERSION_COUNT as u8).chain([7, 7]) {
            history.append(&[version; 32]);
        }
        assert!(!history.contains(&[0; 32]));
        assert!((1..=MAX_VERSION_COUNT as u8).all(|version| history.contains(&[version; 32])));
    }
}
