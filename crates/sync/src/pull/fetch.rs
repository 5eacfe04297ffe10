//! Compares files on the node with the local ones, and fetches those that differ.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use runward_core::{Result, sha256};
use runward_project::{Root, Stamp};

use super::drafts::Draft;
use super::landing::{Landing, tamed};
use crate::compare::{Comparison, Pair, Step, has_same_mtime, permissions, settled};
use crate::content::{self, Digest, Entry};
use crate::inputs::is_input;
use crate::load::{BATCH, Job, Load, jobs};
use crate::names::{self, Name, path};
use crate::records::{Record, Way};
use crate::remote::{Fetched, Mark, Remote, Tree};
use crate::squeeze::{Squeeze, is_worth_it};
use crate::tally::Skip;
use crate::trip::{Trip, WAVE};
use crate::{is_full, now, unusable};

pub(super) struct Pull<'a> {
    pub trip: &'a Trip<'a>,
    pub remote: &'a Remote<'a>,
    /// The place below the local directory of a name on the node.
    pub here: &'a (dyn Fn(&[u8]) -> Name + Sync),
    pub landing: Landing,
    seen_at: i64,
    /// What was pulled of files older than this is another run's, and is not replaced.
    pub since: i64,
    /// The sorted fingerprints of the source's inputs, if the source is a snapshot.
    pub inputs: Vec<u8>,
    mark: Mark,
    /// Whether compression was worth it for the last batch, and for the last chunk.
    squeezes: [AtomicBool; 2],
    /// Of what was written and is not stored yet.
    records: Mutex<Vec<(Name, Record)>>,
}

impl<'a> Pull<'a> {
    pub fn new(
        trip: &'a Trip<'a>,
        remote: &'a Remote<'a>,
        here: &'a (dyn Fn(&[u8]) -> Name + Sync),
    ) -> Result<Self> {
        let landing = Landing::new(Root::open_real(trip.transfer.local.as_ref()).map_err(unusable)?);
        let squeezes = [true, false].map(AtomicBool::new);
        Ok(Self {
            trip,
            remote,
            here,
            landing,
            seen_at: 0,
            since: i64::MIN,
            inputs: Vec::new(),
            mark: Mark::new()?,
            squeezes,
            records: Mutex::default(),
        })
    }

    /// `top` is the stamp of the directory that the tree is in, if that is pulled too.
    pub fn run(mut self, Tree { entries, seen_at, trouble }: Tree, top: Option<Stamp>) -> Result<()> {
        let (trip, top_name) = (self.trip, (self.here)(b""));
        self.seen_at = seen_at;
        trouble.iter().for_each(|trouble| {
            trip.tally.problem(
                &self.remote.root,
                false,
                &format!("not all of it could be listed ({trouble})"),
            )
        });
        if let Some(top) = top.filter(|_| {
            !trip.dry_run && self.landing.root.stat(path(&top_name)).is_ok_and(|there| there.is_none())
        }) {
            self.landing.wanted.insert(top_name.clone(), (tamed(top), false));
            self.landing.open(&top_name).map_err(unusable)?;
        }
        let (mut comparison, mut entries) =
            (Comparison::new(Way::Pull, trip.transfer.overwrite), trip.admitted(self.remote, &entries));
        // Every project's directory has this one, so it is not reported.
        entries.retain(|entry| entry.name != b".runward");
        entries.retain(|entry| {
            self.skip(entry).map(|skip| trip.tally.skipped(&(self.here)(&entry.name), skip)).is_none()
        });
        entries.chunks(WAVE).try_for_each(|entries| self.wave(entries, &mut comparison))?;
        for (name, source) in self.landing.finish_directories() {
            if let Ok(Some(destination)) = self.landing.root.stat(path(&name)) {
                trip.tally.check_attributes(&name, source, destination);
            }
        }
        Ok(())
    }

    fn skip(&self, Entry { name, stamp, .. }: &Entry) -> Option<Skip> {
        let here = (self.here)(name);
        let whole = self.trip.local(&here);
        match () {
            () if names::is_off_limits(&here) && !names::is_runward_s(names::split(&here).1) => {
                Some(Skip::Git)
            }
            () if names::is_off_limits(&here)
                || self
                    .trip
                    .private
                    .iter()
                    .any(|private| names::is_within(&whole, names::bytes(private))) =>
            {
                Some(Skip::Own)
            }
            () => (!stamp.is_file() && !stamp.is_directory()).then_some(Skip::Special),
        }
    }

    /// Resolves the conflict of each project file that only the run has changed: the local file is still the
    /// snapshot's input, and no pull wrote those contents, which would make them another run's result.
    fn accept_edited_inputs(&self, pairs: &mut [Pair<'_>]) -> Result<()> {
        let transfer = self.trip.transfer;
        if self.inputs.is_empty() || transfer.local != transfer.project {
            return Ok(());
        }
        let mut unmodified = HashMap::new();
        for pair in
            pairs.iter_mut().filter(|pair| matches!(pair.step, Step::Conflict(_)) && pair.record.is_none())
        {
            let Entry { name, stamp, .. } = pair.entry;
            let Some(local) = pair.there.filter(|local| local.is_file() && stamp.is_file()) else { continue };
            let read_digest = || {
                pair.digests[1] =
                    pair.digests[1].or_else(|| content::digest(&self.landing.root, path(name), local).ok());
                pair.digests[1]
            };
            if (self.here)(name) == *name && is_input(self.inputs.as_chunks().0, name, local, read_digest) {
                unmodified.insert(&name[..], pair);
            }
        }
        if unmodified.is_empty() {
            return Ok(());
        }
        self.trip.records.scan_local(transfer.local.as_bytes(), |name, record| {
            let has_same_content =
                unmodified.get(name).is_some_and(|pair| pair.digests[1] == Some(record.digest));
            if has_same_content
                && record.way == Way::Pull
                && record.was_written
                && let Some(pair) = unmodified.remove(name)
            {
                pair.step = Step::Conflict("the destination is the result of an earlier pull");
            }
        })?;
        unmodified.into_values().for_each(|pair| pair.step = Step::Write);
        Ok(())
    }

    fn wave(&mut self, entries: &[&Entry], comparison: &mut Comparison) -> Result<()> {
        let (trip, here, root, seen_at) = (self.trip, self.here, &self.landing.root, [self.seen_at, now()]);
        // What cannot be looked at cannot be written either, and fails then.
        let mut pairs: Vec<_> = entries
            .iter()
            .map(|entry| Pair::new(entry, root.stat(path(&here(&entry.name))).ok().flatten()))
            .collect();
        trip.recall(self.remote, &mut pairs, here)?;
        for pair in &mut pairs {
            pair.record.take_if(|record| {
                record.way == Way::Pull
                    && record.remote.modified < self.since
                    && record.remote != pair.entry.stamp
            });
        }
        trip.load_histories(self.remote, &mut pairs, Way::Pull)?;
        let hash_here = |files: &[(&[u8], Stamp)]| {
            files
                .iter()
                .map(|(name, stamp)| {
                    trip.crew.go_on().map(|()| content::digest(root, path(&here(name)), *stamp).ok())
                })
                .collect()
        };
        comparison.decide(&mut pairs, [&|files| self.remote.digests(files), &hash_here])?;
        self.accept_edited_inputs(&mut pairs)?;
        trip.tally.compared(&pairs, |pair| here(&pair.entry.name));
        if trip.dry_run {
            trip.tally.pretend(&pairs, |pair| here(&pair.entry.name));
            return Ok(());
        }
        let alike = pairs.iter().filter(|pair| pair.step == Step::Keep);
        trip.remember(
            self.remote,
            alike
                .filter_map(|pair| Some((&pair.entry.name[..], Some(pair.found_alike(Way::Pull, seen_at)?)))),
            here,
        )?;
        for load in Load::split(&pairs) {
            let fetched = self.prepare(&load).and_then(|()| self.fetch(&load));
            let records = std::mem::take(self.records.get_mut());
            trip.remember(
                self.remote,
                records.iter().map(|(name, record)| (&name[..], Some(*record))),
                here,
            )?;
            fetched?;
        }
        Ok(())
    }

    /// Does all that needs no contents.
    fn prepare(&mut self, load: &Load<'_, '_>) -> Result<()> {
        for (position, pair @ Pair { entry: Entry { name, stamp, .. }, there, step, .. }) in
            load.pairs.iter().enumerate()
        {
            let (name, landing) = ((self.here)(name), &mut self.landing);
            if stamp.is_directory() && matches!(step, Step::Keep | Step::Write | Step::Replace) {
                let wanted = Stamp { mode: stamp.mode & !0o7777 | pair.directory_mode(Way::Pull), ..*stamp };
                landing.wanted.insert(
                    name.clone(),
                    (wanted, there.is_some_and(|there| permissions(there) != permissions(wanted))),
                );
            }
            let done = match step {
                Step::Keep | Step::Conflict(_) | Step::Blocked => continue,
                Step::Dress => landing.check(&name, *there).map(|()| landing.dress(&name, *stamp)),
                Step::Write if stamp.is_directory() => landing.open(&name),
                Step::Replace => landing
                    .open(names::parent(&name))
                    .and_then(|()| landing.check(&name, *there))
                    .and_then(|()| landing.root.remove(path(&name)))
                    .and_then(|()| landing.open(&name)),
                Step::Write => match landing.open(names::parent(&name)) {
                    Ok(()) => continue,
                    Err(error) => Err(error),
                },
            };
            load.fail(position, "it needs no contents");
            self.settle(pair, done.map(|()| (*stamp, pair.digests[0].unwrap_or_default())))?;
        }
        Ok(())
    }

    /// Counts and records what was written from a source with this stamp and digest, or says why it was not.
    pub fn settle(&self, pair: &Pair<'_>, result: io::Result<(Stamp, Digest)>) -> Result<()> {
        let (tally, name) = (&self.trip.tally, (self.here)(&pair.entry.name));
        match result {
            Ok((source, digest)) => {
                if let Ok(Some(there)) = self.landing.root.stat(path(&name)) {
                    if source.is_file() {
                        tally.check_attributes(&name, source, there);
                    }
                    let is_ours = there.size == source.size && has_same_mtime(source, there);
                    let there =
                        if is_ours { settled(there, there.changed) } else { Stamp { changed: 0, ..there } };
                    self.records.lock().push((
                        pair.entry.name.clone(),
                        pair.recorded(Way::Pull, [settled(source, self.seen_at), there], digest),
                    ));
                }
                tally.written(&name, pair);
            }
            Err(error) if is_full(&error) => {
                return Err(unusable(runward_project::about(path(&self.trip.local(&name)))(error)));
            }
            Err(error) => {
                tally.problem(&name, error.kind() == io::ErrorKind::AlreadyExists, &error.to_string())
            }
        }
        Ok(())
    }

    pub fn squeeze(&self, is_chunk: bool) -> Squeeze {
        self.trip.crew.squeeze().filter(|_| self.squeezes[usize::from(is_chunk)].load(SeqCst))
    }

    /// Where a file is until it is whole. A large one's is found again by the next attempt.
    pub fn draft(&self, Entry { name, .. }: &Entry) -> Name {
        let key = sha256(
            &[self.trip.node.as_bytes(), &self.remote.path(name), &self.trip.local(&(self.here)(name))]
                .join(&0),
        );
        names::join(names::parent(&(self.here)(name)), format!(".runward-{}", &key[..24]).as_bytes())
    }

    fn fetch(&self, load: &Load<'_, '_>) -> Result<()> {
        let file =
            |position: &usize| (&load.pairs[*position].entry.name[..], load.pairs[*position].entry.stamp);
        let due =
            load.travelling().map(|(position, _)| position).filter(|position| !load.has_failed(*position));
        let large: Vec<_> = due.clone().filter(|position| content::is_large(file(position).1)).collect();
        let (jobs, earlier) = (
            jobs(due.map(|position| (position, file(&position))), BATCH),
            self.fetch_resumable_digests(load, &large)?,
        );
        let files = |job: &Job| job.members().iter().map(file).collect::<Vec<_>>();
        let prepare = |job: &Job| {
            Ok(match job {
                Job::Batch(_) => Some(self.remote.fetch(&self.mark, &files(job), self.squeeze(false))),
                Job::Chunk([position], chunk) => {
                    self.build_chunk_request(load, *position, *chunk, earlier.get(&(*position, *chunk)))
                }
            })
        };
        let unverified = Mutex::new(Vec::new());
        self.trip.crew.share(&jobs, prepare, |job, reply| {
            let is_worth_it = self.trip.crew.squeeze().is_some() && is_worth_it(&reply.data);
            self.squeezes[usize::from(matches!(job, Job::Chunk(..)))].store(is_worth_it, SeqCst);
            let Job::Batch(members) = job else {
                return self.write_chunk(load, job.members()[0], job.chunk(), reply);
            };
            for (&index, fetched) in
                members.iter().zip(self.remote.fetched(&self.mark, &files(job), &reply)?)
            {
                let pair = &load.pairs[index];
                match fetched {
                    Ok(Fetched { stamp, content, is_growing: true }) => {
                        self.trip.tally.arrived(stamp.size, false);
                        let written = self.landing.write(&self.draft(pair.entry), stamp, content);
                        let digest = written.map(|()| content::digest_content(content));
                        unverified.lock().push(Draft { pair, source: stamp, digest });
                    }
                    Ok(Fetched { stamp, content, .. }) => {
                        self.settle(pair, self.keep_small(pair, stamp, content))?
                    }
                    Err(reason) => self.settle(pair, Err(io::Error::other(reason)))?,
                }
            }
            Ok(())
        })?;
        let mut drafts = unverified.into_inner();
        for index in large {
            let pair = &load.pairs[index];
            drafts.push(Draft {
                pair,
                source: pair.entry.stamp,
                digest: load.result(index).map_err(io::Error::other),
            });
        }
        self.commit_drafts(drafts)
    }

    fn keep_small(
        &self,
        pair @ Pair { entry, there, .. }: &Pair<'_>,
        stamp: Stamp,
        content: &[u8],
    ) -> io::Result<(Stamp, Digest)> {
        let (landing, draft) = (&self.landing, self.draft(entry));
        self.trip.tally.arrived(if stamp.is_plain() { stamp.size } else { 0 }, false);
        // A writer that has modified the file in place since the listing may be between two writes.
        let is_changing = stamp.is_plain()
            && stamp.inode == entry.stamp.inode
            && (stamp.size != entry.stamp.size || stamp.modified != entry.stamp.modified);
        let landed = landing
            .write(&draft, stamp, content)
            .and_then(
                |()| if is_changing { self.check_extends_destination(pair, stamp.size) } else { Ok(()) },
            )
            .and_then(|()| landing.land(&draft, &(self.here)(&entry.name), *there));
        landed
            .inspect_err(|_| drop(landing.root.remove(path(&draft))))
            .map(|()| (stamp, content::digest_content(content)))
    }
}
