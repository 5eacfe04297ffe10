//! Decides for each file what a transfer does, from its source, its destination and their record. It is the same in
//! both directions.

use std::collections::HashSet;

use runward_core::Result;
use runward_project::Stamp;

use crate::content::{self, Digest, Entry};
use crate::history::History;
use crate::names::{self, Name};
use crate::records::{Record, Way};

const SECOND: i64 = 1_000_000_000;
const MAX_CLOCK_SKEW: i64 = 3600 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// They are alike.
    Keep,
    /// They differ only in mode or time, and are too large to send for that.
    Dress,
    Write,
    /// A file or link makes way for a directory.
    Replace,
    Conflict(&'static str),
    /// A directory above it is in conflict.
    Blocked,
}

pub(crate) struct Pair<'a> {
    pub entry: &'a Entry,
    /// The destination.
    pub there: Option<Stamp>,
    pub record: Option<Record>,
    /// Empty unless the last transfer went in the other direction.
    pub history: History,
    /// The source's and the destination's, as far as they are known.
    pub digests: [Option<Digest>; 2],
    pub step: Step,
}

pub(crate) fn permissions(stamp: Stamp) -> u32 {
    stamp.mode & 0o777
}

/// Whether the mtimes are equal within the coarsest resolution of a file system. Some store no time before 1970.
pub(crate) fn has_same_mtime(source: Stamp, destination: Stamp) -> bool {
    (destination.modified.max(0) - source.modified.max(0)).abs() < 2 * SECOND
}

fn is_same_kind(one: Stamp, other: Stamp) -> bool {
    one.mode & 0o170_000 == other.mode & 0o170_000
}

/// An edit in the same tick of the clock as the last one would leave a stamp as it is. So a stamp that was seen that
/// early is made to match none, and the file is hashed next time.
pub(crate) fn settled(stamp: Stamp, seen_at: i64) -> Stamp {
    let tick = if stamp.changed % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
    let is_early = (-tick..MAX_CLOCK_SKEW).contains(&stamp.modified.saturating_sub(seen_at));
    if is_early { Stamp { changed: 0, ..stamp } } else { stamp }
}

impl<'a> Pair<'a> {
    pub fn new(entry: &'a Entry, there: Option<Stamp>) -> Self {
        Self {
            entry,
            there,
            record: None,
            history: History::default(),
            digests: [entry.frozen.as_ref().map(|frozen| frozen.digest), None],
            step: Step::Keep,
        }
    }

    /// How many must travel.
    pub fn bytes(&self) -> u64 {
        if self.step == Step::Write && self.entry.stamp.is_plain() { self.entry.stamp.size } else { 0 }
    }

    /// The mode that a directory is to have. One that was there keeps its own, unless the source's has changed.
    pub fn directory_mode(&self, way: Way) -> u32 {
        let wanted = permissions(self.entry.stamp);
        let is_unchanged = self.record.is_none_or(|record| permissions(record.ends(way)[0]) == wanted);
        // The owner's bits may have been set only to write there.
        let own = self.there.filter(|there| {
            there.is_directory()
                && is_unchanged
                && permissions(*there) != wanted | 0o700
                && permissions(*there) != wanted | 0o200
        });
        own.map_or(wanted, permissions)
            | self.there.filter(|there| there.is_directory()).map_or(0, |there| there.mode & 0o7000)
    }

    /// The new record of a pair that was found alike, if it needs one. The times say when each end was seen.
    pub fn found_alike(&self, way: Way, seen_at: [i64; 2]) -> Option<Record> {
        let (source, there, digest) = (self.entry.stamp, self.there?, self.digests[0].unwrap_or_default());
        if source.is_directory() && self.record.is_some_and(|record| record.ends(way)[0].mode == source.mode)
        {
            return None;
        }
        Some(self.recorded(way, [settled(source, seen_at[0]), settled(there, seen_at[1])], digest))
            .filter(|record| Some(*record) != self.record)
    }

    /// The record of its source and destination, which now have this digest. A file is a transfer's own only if that
    /// has changed its contents: a new mode or time gives no right to replace or delete it later.
    pub fn recorded(&self, way: Way, [source, destination]: [Stamp; 2], digest: Digest) -> Record {
        let (local, remote) = if way == Way::Push { (source, destination) } else { (destination, source) };
        let digest = if source.is_directory() { Digest::default() } else { digest };
        let was_alike = self.there.is_some_and(|there| {
            is_same_kind(there, source) && (source.is_directory() || self.digests[1] == Some(digest))
        });
        let earlier = self
            .record
            .filter(|record| was_alike && record.digest == digest && is_same_kind(record.local, source));
        let (way, was_written) =
            earlier.map_or((way, !was_alike), |earlier| (earlier.way, earlier.was_written));
        Record { local, remote, digest, way, was_written }
    }
}

/// Hashes those of these files that it can.
pub(crate) type Hasher<'a> = &'a dyn Fn(&[(&[u8], Stamp)]) -> Result<Vec<Option<Digest>>>;

/// It takes a transfer's pairs in the order of their names, some at a time.
pub(crate) struct Comparison {
    way: Way,
    overwrite: bool,
    blocked: HashSet<Name>,
    /// Directories that take the place of a link, through which other things were seen.
    replaced: HashSet<Name>,
}

impl Comparison {
    pub fn new(way: Way, overwrite: bool) -> Self {
        Self { way, overwrite, blocked: HashSet::new(), replaced: HashSet::new() }
    }

    /// `hashers` are the source's and the destination's.
    pub fn decide(&mut self, pairs: &mut [Pair<'_>], hashers: [Hasher<'_>; 2]) -> Result<()> {
        let mut open = Vec::new();
        for (position, pair) in pairs.iter_mut().enumerate() {
            match self.by_kind(pair) {
                Some(step) => pair.step = step,
                None => open.push(position),
            }
        }
        for (end, hasher) in hashers.into_iter().enumerate() {
            let due = |position: &usize| {
                Some((*position, (&pairs[*position].entry.name[..], self.to_hash(&pairs[*position], end)?)))
            };
            let (positions, files): (Vec<_>, Vec<_>) = open.iter().filter_map(due).unzip();
            let digests = if files.is_empty() { Vec::new() } else { hasher(&files)? };
            positions
                .into_iter()
                .zip(digests)
                .for_each(|(position, digest)| pairs[position].digests[end] = digest);
        }
        open.into_iter().for_each(|position| pairs[position].step = self.by_content(&pairs[position]));
        Ok(())
    }

    /// The step, unless contents decide it.
    fn by_kind(&mut self, pair: &mut Pair<'_>) -> Option<Step> {
        let Entry { name, stamp, .. } = pair.entry;
        let is_below = |set: &HashSet<Name>| {
            !set.is_empty() && names::above(name).any(|directory| set.contains(directory))
        };
        if is_below(&self.blocked) {
            return Some(Step::Blocked);
        }
        pair.there = pair.there.filter(|_| !is_below(&self.replaced));
        if let Some(record) = pair.record {
            for (end, (known, now)) in
                record.ends(self.way).into_iter().zip([Some(*stamp), pair.there]).enumerate()
            {
                pair.digests[end] = pair.digests[end].or((Some(known) == now).then_some(record.digest));
            }
        }
        Some(match (stamp.is_directory(), pair.there.map(Stamp::is_directory)) {
            (_, None) => Step::Write,
            (true, Some(true)) => Step::Keep,
            (true, Some(false)) if self.overwrite => {
                self.replaced.insert(name.clone());
                Step::Replace
            }
            (true, Some(false)) => {
                self.blocked.insert(name.clone());
                Step::Conflict("a file or link is in this directory's place")
            }
            (false, Some(true)) => Step::Conflict("a directory is in its place, which nothing overwrites"),
            (false, Some(false)) => return None,
        })
    }

    /// The common base of the two paths, whichever direction recorded it.
    fn find_base(&self, pair: &Pair<'_>) -> Option<Record> {
        pair.record.filter(|record| pair.there.is_some_and(|there| is_same_kind(record.local, there)))
    }

    fn is_untouched(&self, pair: &Pair<'_>) -> bool {
        self.find_base(pair).is_some_and(|record| Some(record.digest) == pair.digests[1])
    }

    /// Whether the source was replaced by an older file, such as a backup of a checkpoint, after a transfer in the
    /// other direction. A copy with a new mtime is recognised by its contents. That transfer set the mtime by the
    /// other machine's clock, and the ctime by the source's.
    fn is_source_stale(&self, pair: &Pair<'_>) -> bool {
        self.find_base(pair).filter(|record| record.way != self.way).is_some_and(|record| {
            let base = record.ends(self.way)[0];
            // `settled` erases a ctime that is up to `MAX_CLOCK_SKEW` before the mtime.
            let written_at =
                if base.changed == 0 { base.modified.saturating_sub(MAX_CLOCK_SKEW) } else { base.changed };
            pair.entry.stamp.modified < base.modified.min(written_at)
                || pair.digests[0].is_some_and(|digest| pair.history.contains(&digest))
        })
    }

    /// Whether the source has another mode or time, which the destination should get.
    fn is_dressed_anew(&self, pair: &Pair<'_>) -> bool {
        let (source, known) = (pair.entry.stamp, pair.record.map(|record| record.ends(self.way)[0]));
        let has_other_mode =
            |other: Option<Stamp>| other.is_none_or(|other| permissions(other) != permissions(source));
        (source.is_plain() && has_other_mode(pair.there) && has_other_mode(known))
            || (self.find_base(pair).is_some_and(|record| record.way == self.way)
                && known.is_some_and(|known| known.modified != source.modified))
    }

    /// The stamp of the source or the destination, if its digest is needed.
    fn to_hash(&self, pair: &Pair<'_>, end: usize) -> Option<Stamp> {
        let (source, there) = (pair.entry.stamp, pair.there.filter(|there| there.is_file())?);
        let is_sent_anyway = !content::is_large(source)
            && self.is_dressed_anew(pair)
            && self.is_untouched(pair)
            && pair.record.is_some_and(|record| record.way == self.way);
        let may_be_alike = is_same_kind(source, there) && source.size == there.size && !is_sent_anyway;
        let may_be_untouched = end == 1
            && !self.overwrite
            && self.find_base(pair).is_some_and(|record| record.local.size == there.size);
        let may_be_stale = end == 0 && !pair.history.is_empty();
        (pair.digests[end].is_none() && (may_be_alike || may_be_untouched || may_be_stale))
            .then_some([source, there][end])
    }

    fn by_content(&self, pair: &Pair<'_>) -> Step {
        let ([source, there], stamp) = (pair.digests, pair.entry.stamp);
        let is_alike =
            source.is_some() && source == there && pair.there.is_some_and(|there| is_same_kind(stamp, there));
        match is_alike {
            true if !self.is_dressed_anew(pair) => Step::Keep,
            true if content::is_large(stamp) => Step::Dress,
            true => Step::Write,
            false if self.overwrite => Step::Write,
            false if self.is_untouched(pair) && self.is_source_stale(pair) => {
                Step::Conflict("the source is older than the version of the last transfer")
            }
            false if self.is_untouched(pair) => Step::Write,
            false if pair.record.is_some() => {
                Step::Conflict("the destination has changed since the last transfer")
            }
            false => Step::Conflict("the destination differs, and no transfer of these two paths wrote it"),
        }
    }
}
