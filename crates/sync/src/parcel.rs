//! A push's list of files, kept from its request to its end. The action holds its digest.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use runward_core::text::{count, size};
use runward_core::{Error, ErrorCode, Id, Result, Transfer, sha256};
use runward_project::{Root, about};
use serde::{Deserialize, Serialize};

use crate::content::{self, Digest, Entry, Frozen};
use crate::names::{self, Name};
use crate::records::{Record, Records, Way};
use crate::tally::Skip;
use crate::unusable;

/// The bytes of small files that are copied, so that later edits do not matter.
const SPOOL: u64 = 256 << 20;
/// The files that a person is shown.
const SHOWN: usize = 200;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub listed_at: i64,
    /// Sorted, so a directory comes before what is in it.
    pub entries: Vec<Entry>,
    /// What an earlier push put there and is gone here, sorted.
    pub deletions: Vec<Name>,
    pub skipped: Vec<(Name, Skip)>,
    pub unreadable: Vec<(Name, String)>,
    pub secret_files: Vec<String>,
}

/// How much of a parcel is fixed against later edits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// The push is about to start, so only the small files that have changed are copied.
    Changed,
    /// Likewise, and every file has its digest.
    Hashed,
    /// For a person: every file has its digest, and the small ones are copied.
    Copied,
}

/// The files of one parcel.
pub(crate) struct Shelf(PathBuf);

impl Shelf {
    pub fn new(directory: &Path, id: &Id) -> Self {
        Self(directory.join(id.as_str()))
    }

    fn spool(&self) -> PathBuf {
        self.0.with_extension("spool")
    }

    /// Gives its digest.
    pub fn store(&self, parcel: &Parcel) -> Result<String> {
        let bytes = postcard::to_vec(parcel).map_err(io::Error::other).map_err(unusable)?;
        fs::write(&self.0, &bytes).map_err(about(&self.0)).map_err(unusable)?;
        Ok(sha256(&bytes))
    }

    pub fn load(&self, transfer: &Transfer) -> Result<Parcel> {
        let bytes = fs::read(&self.0)
            .ok()
            .filter(|bytes| transfer.listed().is_some_and(|listed| listed.digest == sha256(bytes)));
        bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).ok_or_else(|| {
            Error::new(
                ErrorCode::Conflict,
                "the stored list of its files is gone, or not what was requested",
                "Request it again.",
            )
        })
    }

    pub fn drop_copies(&self) {
        drop(fs::remove_file(self.spool()));
    }

    pub fn clear(&self) {
        self.drop_copies();
        drop(fs::remove_file(&self.0));
    }
}

impl Parcel {
    /// Visits the record of each file that has gone between the transfer's two directories, and its place in the list.
    fn recall(
        &self,
        records: &Records,
        node: &str,
        transfer: &Transfer,
        mut visit: impl FnMut(&[u8], Option<usize>, Record),
    ) -> Result<()> {
        records.below(node, transfer.remote.as_bytes(), |name, local, record| {
            if local == names::join(transfer.local.as_bytes(), name) {
                visit(name, self.entries.binary_search_by(|entry| entry.name[..].cmp(name)).ok(), record);
            }
        })
    }

    /// Finds what was pushed from at or below `start` and is gone. Being ignored now is not being gone.
    pub fn find_gone(
        &mut self,
        records: &Records,
        node: &str,
        transfer: &Transfer,
        start: &[u8],
        delete: bool,
    ) -> Result<()> {
        let (root, mut gone) = (Root::open_real(transfer.local.as_ref()).map_err(unusable)?, Vec::new());
        self.recall(records, node, transfer, |name, position, record| {
            if record.way == Way::Push && record.was_written && names::is_within(name, start) {
                let now = position.map_or_else(
                    || root.stat(names::path(name)),
                    |position| Ok(Some(self.entries[position].stamp)),
                );
                if now
                    .is_ok_and(|now| now.is_none_or(|now| now.is_directory() != record.local.is_directory()))
                {
                    gone.push((name.to_vec(), record.local.is_directory()));
                }
            }
        })?;
        match delete {
            true => self.deletions = gone.into_iter().map(|(name, _)| name).collect(),
            false => self.skipped.extend(
                gone.into_iter()
                    .filter(|(_, is_directory)| !is_directory)
                    .map(|(name, _)| (name, Skip::Gone)),
            ),
        }
        Ok(())
    }

    pub fn freeze(
        &mut self,
        shelf: &Shelf,
        records: &Records,
        node: &str,
        transfer: &Transfer,
        depth: Depth,
    ) -> Result<()> {
        let mut known = vec![None; self.entries.len()];
        self.recall(records, node, transfer, |_, position, record| {
            position.into_iter().for_each(|position| {
                known[position] = (self.entries[position].stamp == record.local).then_some(record.digest)
            });
        })?;
        self.copy(shelf, transfer, known, depth).map_err(unusable)
    }

    /// `known` has the digest of each entry that is as it was at the last transfer.
    fn copy(
        &mut self,
        shelf: &Shelf,
        transfer: &Transfer,
        known: Vec<Option<Digest>>,
        depth: Depth,
    ) -> io::Result<()> {
        let (root, mut spool, mut length) =
            (Root::open_real(transfer.local.as_ref())?, BufWriter::new(File::create(shelf.spool())?), 0);
        for (Entry { name, stamp, frozen }, known) in self.entries.iter_mut().zip(known) {
            let (path, fits) =
                (names::path(name), !content::is_large(*stamp) && length + stamp.size <= SPOOL);
            let (digest, spooled) = match known {
                _ if stamp.is_directory() || (depth == Depth::Changed && !(fits && known.is_none())) => {
                    continue;
                }
                _ if fits && (depth == Depth::Copied || known.is_none()) => {
                    let bytes = content::read(&root, path, *stamp, 0).map_err(about(path))?;
                    spool.write_all(&bytes)?;
                    length += stamp.size;
                    (content::hash(&bytes), Some(length - stamp.size))
                }
                Some(digest) => (digest, None),
                None => (content::digest(&root, path, *stamp).map_err(about(path))?, None),
            };
            *frozen = Some(Box::new(Frozen { digest, spooled }));
        }
        spool.flush()
    }

    /// A line for each file that is not as in `old`. Both have all their digests.
    pub fn differences(&self, old: &Self) -> Vec<String> {
        fn files(parcel: &Parcel) -> BTreeMap<&[u8], (u32, Digest)> {
            let all = parcel.entries.iter();
            all.filter_map(|entry| Some((&entry.name[..], (entry.stamp.mode, entry.frozen.as_ref()?.digest))))
                .collect()
        }
        let (mut before, mut lines) = (files(old), Vec::new());
        for (name, content) in files(self) {
            let word = before.remove(name).map_or(Some("add"), |old| (old != content).then_some("change"));
            lines.extend(word.map(|word| format!("{word} {}", names::shown(name))));
        }
        lines.extend(before.keys().map(|name| format!("remove {}", names::shown(name))));
        lines
    }

    /// What a person should know of it, the weightiest first.
    pub fn lines(&self, records: &Records, node: &str, transfer: &Transfer) -> Result<Vec<String>> {
        let mut is_known = vec![false; self.entries.len()];
        self.recall(records, node, transfer, |_, position, record| {
            position.into_iter().for_each(|position| {
                let Entry { stamp, frozen, .. } = &self.entries[position];
                is_known[position] = stamp.mode == record.local.mode
                    && frozen.as_ref().is_some_and(|frozen| frozen.digest == record.digest);
            });
        })?;
        let files = self.entries.iter().zip(is_known).filter(|(entry, _)| entry.stamp.is_file());
        let (known, new): (Vec<_>, Vec<_>) = files.partition(|(_, is_known)| *is_known);
        let secret = self.secret_files.iter().map(|name| format!("secrets in {name}"));
        let deleted = self.deletions.iter().map(|name| format!("delete {}", names::shown(name)));
        let sent = new
            .iter()
            .map(|(entry, _)| format!("send {} ({})", names::shown(&entry.name), size(entry.stamp.size)));
        let mut all = secret.chain(deleted).chain(sent);
        let mut lines: Vec<_> = all.by_ref().take(SHOWN).collect();
        lines.extend(Some(all.count()).filter(|more| *more > 0).map(|more| format!("and {more} more")));
        lines.extend(
            (!known.is_empty()).then(|| format!("{} as at the last transfer", count(known.len(), "file"))),
        );
        Ok(lines)
    }
}

/// Where a parcel's contents come from.
pub(crate) struct Source {
    pub root: Root,
    spool: Option<File>,
}

impl Source {
    pub fn open(shelf: &Shelf, transfer: &Transfer) -> Result<Self> {
        Ok(Self {
            root: Root::open_real(transfer.local.as_ref()).map_err(unusable)?,
            spool: File::open(shelf.spool()).ok(),
        })
    }

    /// One chunk of a file, or a link's target, as it was listed.
    pub fn read(&self, Entry { name, stamp, frozen }: &Entry, chunk: u64) -> io::Result<Vec<u8>> {
        match frozen.as_ref().and_then(|frozen| frozen.spooled).zip(self.spool.as_ref()) {
            Some((offset, spool)) => {
                let mut bytes = vec![0; stamp.size as usize];
                spool.read_exact_at(&mut bytes, offset).map(|()| bytes)
            }
            None => content::read(&self.root, names::path(name), *stamp, chunk),
        }
    }

    /// Whether the spool has it, and the project has moved on.
    pub fn is_outdated(&self, Entry { name, stamp, frozen }: &Entry) -> bool {
        frozen.as_ref().is_some_and(|frozen| frozen.spooled.is_some())
            && self.root.stat(names::path(name)).ok() != Some(Some(*stamp))
    }
}
