//! Sends a parcel: compares it with the node, stages what differs, and puts that in place.

mod changes;
mod commit;
mod delete;
pub(crate) mod pack;
mod plan;
mod send;
pub(crate) mod verify;

use std::collections::{BTreeMap, HashSet};

use runward_core::{Id, Result};
use runward_project::Stamp;

use crate::compare::{Comparison, Pair, Step, permissions};
use crate::content::{self, Digest, Entry};
use crate::inputs::{Fingerprint, fingerprint_content};
use crate::load::Load;
use crate::names::{self, Name};
use crate::ownership::PendingClaim;
use crate::parcel::{Parcel, Source};
use crate::records::Way;
use crate::remote::Remote;
use crate::tally::Skip;
use crate::trip::{Trip, WAVE};
use crate::unusable;

/// What a push is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Itself,
    /// A snapshot is to be copied from its destination.
    BeforeSnapshot,
    /// Its destination is a snapshot, of which nothing is recorded.
    IntoSnapshot,
}

/// One of the parcel's, on the node.
struct Directory {
    /// The mode and time that it is to have.
    wanted: Stamp,
    exists: bool,
    /// Whether it is on another file system than the stage.
    is_foreign: bool,
    /// Whether it must be given that mode and time.
    is_due: bool,
}

pub(crate) struct Push<'a> {
    trip: &'a Trip<'a>,
    remote: Remote<'a>,
    source: &'a Source,
    purpose: Purpose,
    listed_at: i64,
    /// The mode of a new destination.
    pub mode: u32,
    /// Confirmed before anything is written or deleted.
    pub claim: Option<PendingClaim<'a>>,
    stage: String,
    comparison: Comparison,
    directories: BTreeMap<&'a [u8], Directory>,
    deleted: HashSet<Name>,
    /// The directories that those were in.
    emptied: HashSet<Name>,
    /// Before a snapshot: the files that the destination has as they are in the parcel.
    pub present: Vec<(&'a Entry, Stamp)>,
    /// For a snapshot: the contents of the files that were sent or found identical.
    pub fingerprints: Vec<Fingerprint>,
}

impl<'a> Push<'a> {
    pub fn new(
        trip: &'a Trip<'a>,
        remote: Remote<'a>,
        parcel: &Parcel,
        source: &'a Source,
        purpose: Purpose,
    ) -> Result<Self> {
        let (directories, deleted, emptied, present) = Default::default();
        Ok(Self {
            trip,
            remote,
            source,
            purpose,
            listed_at: parcel.listed_at,
            mode: source.root.stat("".as_ref()).map_err(unusable)?.map_or(0, permissions) | 0o700,
            claim: None,
            stage: format!("stage-{}-{}", trip.transfer.id, Id::random()?),
            comparison: Comparison::new(
                Way::Push,
                trip.transfer.overwrite || purpose == Purpose::IntoSnapshot,
            ),
            directories,
            deleted,
            emptied,
            present,
            fingerprints: Vec::new(),
        })
    }

    /// The entries are sorted, and have all of their directories among them.
    pub fn run(&mut self, entries: &[&'a Entry], deletions: &[Name]) -> Result<()> {
        if !deletions.is_empty() {
            self.confirm_claim()?;
        }
        self.delete(deletions)?;
        if entries.is_empty() {
            return self.wave(&[]);
        }
        entries.chunks(WAVE).try_for_each(|entries| self.wave(entries))
    }

    fn confirm_claim(&mut self) -> Result<()> {
        self.claim.take().map_or(Ok(()), PendingClaim::confirm)
    }

    fn wave(&mut self, entries: &[&'a Entry]) -> Result<()> {
        let trip = self.trip;
        let asked = self.remote.start_looking(entries.iter().map(|entry| &entry.name[..]))?;
        let mut pairs: Vec<_> = entries.iter().map(|entry| Pair::new(entry, None)).collect();
        if self.purpose != Purpose::IntoSnapshot {
            trip.recall(&self.remote, &mut pairs, <[u8]>::to_vec)?;
            trip.load_histories(&self.remote, &mut pairs, Way::Push)?;
        }
        let mut ahead = None;
        if !trip.dry_run && pairs.iter().all(|pair| pair.record.is_none()) {
            for pair in &mut pairs {
                pair.step = Step::Write;
                self.note_directory(pair, false);
            }
            ahead = Load::split(&pairs).next().map(|load| self.pack_ahead(load));
        }
        let listing = self.remote.seen(asked);
        self.confirm_claim()?;
        let listing = listing?;
        // In a dry run, what counts as deleted is still there.
        for pair in pairs.iter_mut().filter(|pair| !(trip.dry_run && self.deleted.contains(&pair.entry.name)))
        {
            pair.there = listing.stamps.get(&pair.entry.name).copied();
        }
        let hash_here = |files: &[(&[u8], Stamp)]| {
            let digest = |(name, stamp): &(&[u8], Stamp)| {
                content::digest(&self.source.root, names::path(name), *stamp).ok()
            };
            files.iter().map(|file| trip.crew.go_on().map(|()| digest(file))).collect()
        };
        self.comparison.decide(&mut pairs, [&hash_here, &|files| self.remote.digests(files)])?;
        pairs.iter_mut().for_each(|pair| self.spare(pair));
        trip.tally.compared(&pairs, |pair| pair.entry.name.clone());
        if trip.dry_run {
            trip.tally.pretend(&pairs, |pair| pair.entry.name.clone());
            return Ok(());
        }

        let mut alike = Vec::new();
        ahead = ahead.filter(|_| pairs.iter().all(|pair| pair.step == Step::Write && pair.there.is_none()));
        for pair @ Pair { entry, there, step, .. } in &pairs {
            self.note_directory(pair, listing.foreign.contains(&entry.name));
            if *step == Step::Keep {
                alike.extend(
                    pair.found_alike(Way::Push, [self.listed_at, listing.seen_at])
                        .map(|record| (&entry.name[..], Some(record))),
                );
                there.iter().for_each(|there| self.note_present(entry, *there));
                pair.digests[0].into_iter().for_each(|digest| self.record_content(entry, digest));
            }
        }
        let mut has_root = listing.stamps.contains_key(&Name::new());
        for load in Load::split(&pairs) {
            let has_work =
                load.pairs.iter().any(|pair| matches!(pair.step, Step::Write | Step::Replace | Step::Dress));
            if has_work || !has_root || self.directories.values().any(|directory| directory.is_due) {
                let staging = self.send(&load, ahead.take())?;
                self.commit(&load, staging)?;
                has_root = true;
            }
        }
        if !has_root {
            trip.crew.ask(self.staged().code("leave"))?;
        }
        if self.purpose == Purpose::IntoSnapshot {
            Ok(())
        } else {
            trip.remember(&self.remote, alike, <[u8]>::to_vec)
        }
    }

    /// Leaves out what is neither to be written nor a conflict after all.
    fn spare(&self, pair: &mut Pair<'_>) {
        let shared = self.trip.transfer.shared();
        let is_shared =
            || shared.iter().any(|directory| names::is_within(directory.as_bytes(), &pair.entry.name));
        let skip = match pair.step {
            Step::Conflict(_)
                if pair.entry.stamp.is_directory()
                    && pair.there.is_some_and(Stamp::is_link)
                    && is_shared() =>
            {
                Skip::Linked
            }
            // A later push may have sent the newer one already.
            Step::Write if self.purpose == Purpose::BeforeSnapshot && self.source.is_outdated(pair.entry) => {
                Skip::Outdated
            }
            _ => return,
        };
        self.trip.tally.skipped(&pair.entry.name, skip);
        pair.step = Step::Blocked;
    }

    fn note_directory(&mut self, pair @ Pair { entry, there, step, .. }: &Pair<'a>, is_foreign: bool) {
        if entry.stamp.is_directory() && matches!(step, Step::Keep | Step::Write | Step::Replace) {
            let (mode, exists) =
                (entry.stamp.mode & !0o7777 | pair.directory_mode(Way::Push), *step == Step::Keep);
            let is_due = exists
                && (there.is_some_and(|there| there.mode != mode) || self.emptied.contains(&entry.name));
            let is_foreign = if exists {
                is_foreign
            } else {
                self.directories.get(names::parent(&entry.name)).is_some_and(|parent| parent.is_foreign)
            };
            let directory = Directory { wanted: Stamp { mode, ..entry.stamp }, exists, is_foreign, is_due };
            self.directories.insert(&entry.name, directory);
        }
    }

    fn record_content(&mut self, entry: &Entry, digest: Digest) {
        if self.purpose != Purpose::Itself && entry.stamp.is_file() {
            self.fingerprints.push(fingerprint_content(&entry.name, entry.stamp, digest));
        }
    }

    fn note_present(&mut self, entry: &'a Entry, there: Stamp) {
        if self.purpose == Purpose::BeforeSnapshot
            && entry.stamp.is_file()
            && (there.is_link() || permissions(there) == permissions(entry.stamp))
        {
            self.present.push((entry, there));
        }
    }
}
