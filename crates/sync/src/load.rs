//! Cuts the files that must travel into requests, and collects what has become of each.

use parking_lot::Mutex;
use runward_project::Stamp;

use crate::compare::{Pair, Step};
use crate::content::{self, Digest, Entry};

/// The weight of a batch: its bytes, and some for each file.
pub(crate) const BATCH: u64 = 2 << 20;
/// The bytes after which what has arrived is put in place and recorded.
const LOAD: u64 = 256 << 20;

pub(crate) enum Job {
    /// Small files and directories, or links.
    Batch(Vec<usize>),
    Chunk([usize; 1], u64),
}

impl Job {
    pub fn members(&self) -> &[usize] {
        match self {
            Self::Batch(members) => members,
            Self::Chunk(member, _) => member,
        }
    }

    pub fn chunk(&self) -> u64 {
        if let Self::Chunk(_, chunk) = self { *chunk } else { 0 }
    }
}

pub(crate) fn weigh(name: &[u8], stamp: Stamp) -> u64 {
    2048 + 8 * name.len() as u64 + if stamp.is_plain() { stamp.size } else { 0 }
}

pub(crate) fn jobs<'a>(files: impl Iterator<Item = (usize, (&'a [u8], Stamp))>, batch: u64) -> Vec<Job> {
    let (mut jobs, mut batches) = (Vec::new(), <[(Vec<usize>, u64); 2]>::default());
    for (position, (name, stamp)) in files {
        if content::is_large(stamp) {
            jobs.extend((0..content::chunks(stamp)).map(|chunk| Job::Chunk([position], chunk)));
            continue;
        }
        let (members, weight) = &mut batches[usize::from(stamp.is_link())];
        members.push(position);
        *weight += weigh(name, stamp);
        if *weight >= batch {
            *weight = 0;
            jobs.push(Job::Batch(std::mem::take(members)));
        }
    }
    jobs.extend(
        batches
            .into_iter()
            .filter(|(members, _)| !members.is_empty())
            .map(|(members, _)| Job::Batch(members)),
    );
    jobs
}

#[derive(Clone, Default)]
pub(crate) struct Arrival {
    digests: Vec<Digest>,
    /// The CRC of each chunk of a large file that is pushed.
    chunk_crcs: Vec<u64>,
    failure: Option<String>,
}

/// Files that travel together.
pub(crate) struct Load<'p, 'a> {
    pub pairs: &'p [Pair<'a>],
    pub arrivals: Mutex<Vec<Arrival>>,
}

impl<'p, 'a> Load<'p, 'a> {
    pub fn split(pairs: &'p [Pair<'a>]) -> impl Iterator<Item = Self> {
        let mut bytes = 0;
        let is_full = move |pair: &Pair<'_>| {
            bytes = if bytes >= LOAD { 0 } else { bytes } + pair.bytes();
            bytes >= LOAD
        };
        pairs
            .split_inclusive(is_full)
            .map(|pairs| Self { pairs, arrivals: Mutex::new(vec![Arrival::default(); pairs.len()]) })
    }

    /// Those that are written anew, with their positions.
    pub fn travelling(&self) -> impl Iterator<Item = (usize, &'p Pair<'a>)> + Clone + use<'p, 'a> {
        self.pairs.iter().enumerate().filter(|(_, pair)| matches!(pair.step, Step::Write | Step::Replace))
    }

    pub fn large(&self) -> impl Iterator<Item = (usize, &'p Pair<'a>)> + Clone + use<'p, 'a> {
        self.travelling().filter(|(_, pair)| content::is_large(pair.entry.stamp))
    }

    pub fn fail(&self, position: usize, reason: impl ToString) {
        self.arrivals.lock()[position].failure.get_or_insert(reason.to_string());
    }

    pub fn has_failed(&self, position: usize) -> bool {
        self.arrivals.lock()[position].failure.is_some()
    }

    pub fn unless_failed(&self, position: usize) -> Option<&'a Entry> {
        (!self.has_failed(position)).then_some(self.pairs[position].entry)
    }

    pub fn set_digest(&self, position: usize, chunk: u64, digest: Digest) {
        let digests = &mut self.arrivals.lock()[position].digests;
        digests.resize(digests.len().max(chunk as usize + 1), Digest::default());
        digests[chunk as usize] = digest;
    }

    pub fn set_crc(&self, index: usize, chunk: u64, crc: u64) {
        let chunk_crcs = &mut self.arrivals.lock()[index].chunk_crcs;
        chunk_crcs.resize(chunk_crcs.len().max(chunk as usize + 1), 0);
        chunk_crcs[chunk as usize] = crc;
    }

    pub fn get_chunk_crcs(&self, index: usize) -> Vec<u64> {
        self.arrivals.lock()[index].chunk_crcs.clone()
    }

    /// The digest of what has travelled, or why it did not.
    pub fn result(&self, position: usize) -> Result<Digest, String> {
        let Arrival { digests, failure, .. } = &self.arrivals.lock()[position];
        failure.clone().map_or_else(|| Ok(content::combine(digests)), Err)
    }
}
