//! Brings a load's contents into the stage: small files in tars, and large ones chunk by chunk.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use runward_core::{Result, sha256};
use runward_project::Stamp;

use super::Push;
use super::pack::Pack;
use super::verify::{Verification, fail_corrupt_files};
use crate::checksum::compute_crc;
use crate::compare::permissions;
use crate::content::{self, CHUNK_MIB, Digest, Entry};
use crate::crew::{LANES, UnderWay};
use crate::lane::Reply;
use crate::load::{Arrival, BATCH, Job, Load, jobs, weigh};
use crate::names;
use crate::request::Request;

pub(super) const NOT_AS_REQUESTED: &str = "it is not what it was when this was requested";

/// Batches that were packed before it was sure that they are needed, by their first members.
pub(super) struct Ahead {
    requests: HashMap<usize, Request>,
    arrivals: Vec<Arrival>,
}

/// A load whose last batches may still be on their way.
pub(super) struct Staging {
    pub under_way: UnderWay,
    /// Their bytes.
    pub bytes: u64,
    /// The first member of each of the load's batches. Its number marks in the stage that the batch is verified.
    pub batches: Vec<usize>,
}

/// Each batch starts several programs on the node, so up to a point a lane gets only one.
fn plan(load: &Load<'_, '_>) -> Vec<Job> {
    let files =
        load.travelling().map(|(position, pair)| (position, (&pair.entry.name[..], pair.entry.stamp)));
    let weight: u64 = files.clone().map(|(_, (name, stamp))| weigh(name, stamp)).sum();
    jobs(files, weight.div_ceil(LANES as u64).clamp(BATCH, 4 * BATCH))
}

impl Push<'_> {
    /// The start of a script that works with the stage.
    pub(super) fn staged(&self) -> Request {
        Request::new("stage").path(&self.remote.root).code(format!("{:o} {} || exit;", self.mode, self.stage))
    }

    /// The name of a large file while it arrives. Another version of the file has another, so the two never mix.
    pub(super) fn part(&self, Entry { name, stamp, .. }: &Entry) -> String {
        let version = format!("{}{stamp:?}", self.trip.transfer.local);
        format!("part-{}-{}", &sha256(name)[..24], &sha256(version.as_bytes())[..24])
    }

    /// Packs the first batches of files that are probably new, while the node is still looking.
    pub(super) fn pack_ahead(&self, load: Load<'_, '_>) -> Ahead {
        let (jobs, load_itself) = (plan(&load), &load);
        let requests = std::thread::scope(|scope| {
            let batches = jobs.iter().filter(|job| matches!(job, Job::Batch(_))).take(LANES);
            let packing: Vec<_> = batches
                .map(|job| scope.spawn(move || (job.members()[0], self.pack(load_itself, job.members()))))
                .collect();
            packing.into_iter().filter_map(|packing| packing.join().ok()).collect()
        });
        Ahead { requests, arrivals: load.arrivals.into_inner() }
    }

    /// The last batches are not waited for, so that the commit can go out behind them.
    pub(super) fn send(&self, load: &Load<'_, '_>, ahead: Option<Ahead>) -> Result<Staging> {
        let (tally, earlier, jobs) = (&self.trip.tally, self.open_parts(load)?, plan(load));
        let packed = Mutex::new(HashMap::new());
        if let Some(Ahead { requests, arrivals }) = ahead {
            (*packed.lock(), *load.arrivals.lock()) = (requests, arrivals);
        }
        let bytes = |job: &Job| {
            let pairs = job
                .members()
                .iter()
                .filter(|position| !load.has_failed(**position))
                .map(|position| &load.pairs[*position]);
            pairs.map(|pair| content::chunk_length(pair.bytes(), job.chunk()) as u64).sum()
        };
        let (waits, unanswered) = (load.large().next().is_some(), AtomicU64::new(0));
        let prepare = |job: &Job| {
            let request = match job {
                Job::Batch(members) => {
                    let ready = packed.lock().remove(&members[0]);
                    Some(ready.unwrap_or_else(|| self.pack(load, members)))
                }
                Job::Chunk([position], chunk) => {
                    self.chunk(load, *position, *chunk, earlier.get(&(*position, *chunk)))
                }
            };
            Ok(request.inspect(|_| _ = unanswered.fetch_add(if waits { 0 } else { bytes(job) }, SeqCst)))
        };
        let finish = |job: &Job, reply: Reply| {
            unanswered.fetch_sub(if waits { 0 } else { bytes(job) }, SeqCst);
            tally.arrived(bytes(job), false);
            fail_corrupt_files(load, &reply.data, &reply.said);
            Ok(())
        };
        let under_way = self.trip.crew.spread(&jobs, prepare, finish, waits)?;
        let batches =
            jobs.iter().filter(|job| matches!(job, Job::Batch(_))).map(|job| job.members()[0]).collect();
        Ok(Staging { under_way, batches, bytes: unanswered.into_inner() })
    }

    /// Makes each large file's part, and gives the digests of the chunks that an earlier attempt has left in it.
    fn open_parts(&self, load: &Load<'_, '_>) -> Result<HashMap<(usize, u64), Digest>> {
        let parts: Vec<_> = load
            .large()
            .map(|(position, pair)| (position, self.part(pair.entry), pair.entry.stamp))
            .collect();
        if parts.is_empty() {
            return Ok(HashMap::new());
        }
        let request = parts
            .iter()
            .fold(self.staged(), |request, (_, part, _)| request.code(format!("part {part} || exit;")));
        let paths: Vec<_> =
            parts.iter().map(|(_, part, _)| format!(".runward/{part}").into_bytes()).collect();
        let reply = self.trip.crew.ask(request.list(paths.iter().map(Vec::as_slice), None).code("| look"))?;
        let stamps = self.remote.listing(&reply.data)?.1.stamps;
        self.remote.first_chunks(parts.iter().zip(&paths).map(|((position, _, stamp), path)| {
            (*position, &path[..], stamps.get(path).map_or(0, |part| part.size.min(stamp.size)))
        }))
    }

    fn chunk(
        &self,
        load: &Load<'_, '_>,
        position: usize,
        chunk: u64,
        there: Option<&Digest>,
    ) -> Option<Request> {
        let entry = load.unless_failed(position)?;
        let bytes = self.source.read(entry, chunk).map_err(|error| load.fail(position, error)).ok()?;
        let digest = content::hash(&bytes);
        load.set_digest(position, chunk, digest);
        load.set_crc(position, chunk, compute_crc(&bytes));
        if there == Some(&digest) {
            self.trip.tally.arrived(bytes.len() as u64, true);
            return None;
        }
        let request =
            self.remote.enter().code(format!("write {} {} &&", self.part(entry), chunk * CHUNK_MIB));
        Some(request.feed_by("stream", bytes, self.trip.crew.squeeze()))
    }

    fn pack(&self, load: &Load<'_, '_>, members: &[usize]) -> Request {
        let (mut pack, mut packed) = (Pack::default(), HashSet::new());
        let mut verification = Verification::default();
        for position in members {
            let entry @ Entry { name, stamp, frozen } = load.pairs[*position].entry;
            // Tars that run side by side trip over directories that they make without being told to.
            for directory in names::above(name).chain(stamp.is_directory().then_some(&name[..])) {
                if let Some(known) = self.directories.get(directory).filter(|_| packed.insert(directory)) {
                    pack.add(
                        directory,
                        Stamp { mode: known.wanted.mode | 0o700, modified: 0, ..known.wanted },
                        &[],
                    );
                    verification.add_directory(directory);
                }
            }
            match stamp.is_file().then(|| self.source.read(entry, 0)) {
                None => {}
                Some(Err(error)) => load.fail(*position, error),
                Some(Ok(bytes)) => match content::hash(&bytes) {
                    digest if frozen.as_ref().is_some_and(|frozen| frozen.digest != digest) => {
                        load.fail(*position, NOT_AS_REQUESTED)
                    }
                    digest => {
                        load.set_digest(*position, 0, digest);
                        pack.add(
                            name,
                            Stamp { mode: stamp.mode & !0o7777 | permissions(*stamp), ..*stamp },
                            &bytes,
                        );
                        if stamp.is_link() {
                            verification.add_link(*position, name, &bytes);
                        } else {
                            verification.add_file(
                                *position,
                                name,
                                self.trip.crew.algorithm().checksum(&bytes),
                            );
                        }
                    }
                },
            }
        }
        let request = self
            .staged()
            .code("cd \"$_stage\" &&")
            .feed(pack.finish(), self.trip.crew.squeeze())
            .code("| unpack || exit;");
        verification.append_to(request).code(format!("true >.runward-{}", members[0]))
    }
}
