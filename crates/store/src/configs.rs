//! The config that holds. The evidence names it by its digest, so it cannot be swapped without that showing.

use runward_core::{Approval, Clock, Event, Evidence, NodeIdentities, Result, sha256};
use rusqlite::OptionalExtension;

use crate::{SqliteStore, SystemClock};

/// The config that took effect last.
#[derive(Clone, Debug)]
pub struct Accepted {
    /// The hash of the evidence entry that says so.
    pub entry: String,
    /// The digest of its text.
    pub sha256: String,
    /// Its text, unless the stored one is not of that digest.
    pub text: Option<String>,
    /// The identities that it binds its nodes to, unless it was accepted by a version that bound none.
    pub nodes: Option<NodeIdentities>,
}

type AcceptedRow = (String, String, Option<String>, Option<String>);

impl SqliteStore {
    /// The config that took effect last, if any has. An entry that was found unsigned does not count.
    pub fn accepted_config(&self) -> Result<Option<Accepted>> {
        let query =
            "SELECT hash, body ->> 'sha256', (SELECT text FROM configs WHERE sha256 = body ->> 'sha256'), body ->> 'nodes'
                     FROM evidence AS entry WHERE run_id IS NULL AND instr(body, '\"event\":\"config_accepted\"')
                     AND NOT EXISTS (
                         SELECT 1 FROM evidence WHERE run_id IS NULL AND instr(body, '\"event\":\"adopted\"')
                         AND entry.sequence BETWEEN body ->> 'first' AND body ->> 'last')
                     ORDER BY sequence DESC LIMIT 1";
        self.read(|connection| {
            let row = connection.query_row(query, [], |row| <AcceptedRow>::try_from(row)).optional()?;
            let Some((entry, digest, text, nodes)) = row else { return Ok(None) };
            Ok(Some(Accepted {
                text: text.filter(|text| sha256(text.as_bytes()) == digest),
                nodes: nodes.as_deref().map(serde_json::from_str).transpose()?,
                entry,
                sha256: digest,
            }))
        })
    }

    /// Records that the config of this text takes effect, with its nodes bound to `nodes`.
    pub fn accept_config(
        &self,
        text: &str,
        nodes: &NodeIdentities,
        approval: Option<Approval>,
    ) -> Result<()> {
        let sha256 = sha256(text.as_bytes());
        let event = Event::ConfigAccepted { sha256: sha256.clone(), approval, nodes: Some(nodes.clone()) };
        self.write(&[Evidence { at: SystemClock.now(), run_id: None, event }], |connection| {
            connection.execute("INSERT OR REPLACE INTO configs VALUES (?, ?)", [&sha256, text])?;
            Ok(())
        })
    }
}
