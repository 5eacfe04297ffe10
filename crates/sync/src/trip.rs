//! What all parts of one transfer work with.

use std::path::PathBuf;

use runward_core::{Result, Transfer};
use wildmatch::WildMatch;

use crate::compare::Pair;
use crate::content::Entry;
use crate::crew::Crew;
use crate::names::{self, Name};
use crate::records::{Record, Records};
use crate::remote::Remote;
use crate::tally::{Skip, Tally};

/// How many files are compared at a time.
pub(crate) const WAVE: usize = 10_000;

pub(crate) struct Trip<'a> {
    pub crew: &'a Crew,
    pub records: &'a Records,
    /// The node's address.
    pub node: String,
    pub transfer: &'a Transfer,
    pub withheld: Vec<WildMatch>,
    /// runward's own files here.
    pub private: &'a [PathBuf],
    pub tally: Tally,
    pub dry_run: bool,
}

impl Trip<'_> {
    /// The whole path of a name below the local directory.
    pub fn local(&self, name: &[u8]) -> Name {
        names::join(self.transfer.local.as_bytes(), name)
    }

    pub fn withholds(&self, remote: &Remote<'_>, name: &[u8]) -> bool {
        if self.withheld.is_empty() {
            return false;
        }
        let mut paths = names::above(name).chain([name]).map(|name| remote.path(name));
        paths.any(|path| self.withheld.iter().any(|pattern| pattern.matches(&String::from_utf8_lossy(&path))))
    }

    /// Those of the entries that policy lets through.
    pub fn admitted<'e>(&self, remote: &Remote<'_>, entries: &'e [Entry]) -> Vec<&'e Entry> {
        let (withheld, admitted): (Vec<_>, Vec<_>) =
            entries.iter().partition(|entry| self.withholds(remote, &entry.name));
        for Entry { name, .. } in &withheld {
            if withheld.binary_search_by(|entry| entry.name[..].cmp(names::parent(name))).is_err() {
                self.tally.skipped(name, Skip::Withheld);
            }
        }
        admitted
    }

    /// Gives the pairs, which are sorted, their records. `here` is a name's place below the local directory.
    pub fn recall(
        &self,
        remote: &Remote<'_>,
        pairs: &mut [Pair<'_>],
        here: impl Fn(&[u8]) -> Name,
    ) -> Result<()> {
        let Some((first, last)) = pairs.first().zip(pairs.last()) else { return Ok(()) };
        let range = [first, last].map(|pair| remote.path(&pair.entry.name));
        let start = range[0].len() - first.entry.name.len();
        self.records.scan(&self.node, [&range[0], &range[1]], |path, local, record| {
            let name = &path[start..];
            if let Ok(position) = pairs.binary_search_by(|pair| pair.entry.name[..].cmp(name))
                && local == self.local(&here(name))
            {
                pairs[position].record = Some(record);
            }
        })
    }

    pub fn remember<'n>(
        &self,
        remote: &Remote<'_>,
        records: impl IntoIterator<Item = (&'n [u8], Option<Record>)>,
        here: impl Fn(&[u8]) -> Name,
    ) -> Result<()> {
        let rows =
            records.into_iter().map(|(name, record)| (remote.path(name), self.local(&here(name)), record));
        self.records.save(&self.node, rows.collect())
    }
}
