//! Pulled files that are verified in a request of their own: large files, which arrive in chunks, and growing files.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;

use runward_core::Result;
use runward_project::Stamp;

use super::fetch::Pull;
use crate::checksum::CHECKSUM_MISMATCH;
use crate::compare::Pair;
use crate::content::{self, CHANGED, CHUNK, Digest};
use crate::is_full;
use crate::lane::Reply;
use crate::load::Load;
use crate::names::path;
use crate::request::Request;

const REWRITTEN: &str =
    "it is being rewritten on the node, so the local file was kept; pull again when it is complete";

/// A received file that still has its temporary name.
pub(super) struct Draft<'p, 'a> {
    pub pair: &'p Pair<'a>,
    /// The stamp of the file on the node before it was read. The draft has `source.size` bytes.
    pub source: Stamp,
    /// An error if the file was not received.
    pub digest: io::Result<Digest>,
}

impl Pull<'_> {
    /// The node's digests of the chunks that an earlier attempt may have left here.
    pub fn fetch_resumable_digests(
        &self,
        load: &Load<'_, '_>,
        large: &[usize],
    ) -> Result<HashMap<(usize, u64), Digest>> {
        self.remote.first_chunks(large.iter().map(|index| {
            let entry = load.pairs[*index].entry;
            let draft = self.landing.root.stat(path(&self.draft(entry))).ok().flatten();
            (*index, &entry.name[..], draft.map_or(0, |draft| draft.size.min(entry.stamp.size)))
        }))
    }

    /// The request for a chunk, unless the draft already has a chunk with `remote_digest`.
    pub fn build_chunk_request(
        &self,
        load: &Load<'_, '_>,
        index: usize,
        chunk: u64,
        remote_digest: Option<&Digest>,
    ) -> Option<Request> {
        let entry = load.unless_failed(index)?;
        let is_received = |digest: &&Digest| {
            let bytes = self.read_local_chunk(&self.draft(entry), entry.stamp.size, chunk);
            bytes.is_ok_and(|bytes| content::hash(&bytes) == **digest)
        };
        let Some(digest) = remote_digest.filter(is_received) else {
            return Some(self.remote.piece(&entry.name, chunk).squeeze(self.squeeze(true)));
        };
        load.set_digest(index, chunk, *digest);
        self.trip.tally.arrived(content::chunk_length(entry.stamp.size, chunk) as u64, true);
        None
    }

    pub fn write_chunk(&self, load: &Load<'_, '_>, index: usize, chunk: u64, reply: Reply) -> Result<()> {
        let pair = &load.pairs[index];
        // The last chunk of a growing file has further bytes.
        let Some(bytes) = reply.data.get(..content::chunk_length(pair.entry.stamp.size, chunk)) else {
            load.fail(index, "it cannot be read");
            return Ok(());
        };
        let draft = self.landing.root.write_file(path(&self.draft(pair.entry)));
        match draft.and_then(|draft| draft.write_all_at(bytes, chunk * CHUNK)) {
            Err(error) if is_full(&error) => return self.settle(pair, Err(error)),
            Err(error) => load.fail(index, error),
            Ok(()) => load.set_digest(index, chunk, content::hash(bytes)),
        }
        self.trip.tally.arrived(bytes.len() as u64, false);
        Ok(())
    }

    /// Compares each draft with the node's file, and renames or removes it. The two sides read at the same time.
    pub fn commit_drafts(&self, drafts: Vec<Draft<'_, '_>>) -> Result<()> {
        if drafts.is_empty() {
            return Ok(());
        }
        let names = || drafts.iter().map(|draft| &draft.pair.entry.name[..]);
        let mut request = self.remote.enter();
        for (name, draft) in names().zip(&drafts) {
            request = request.code("checksum_prefix").names([name]).code(format!("{};", draft.source.size));
        }
        let sent = self.trip.crew.send(request.list(names(), None).code("| look"))?;
        let checksum_draft = |draft: &Draft<'_, '_>| {
            let name = self.draft(draft.pair.entry);
            self.landing.root.write_file(path(&name))?.set_len(draft.source.size)?;
            self.checksum_local_prefix(&name, draft.source.size)
        };
        let local_checksums: Vec<_> = drafts.iter().map(checksum_draft).collect();
        // A stop interrupts the checksums, and must keep the drafts for the next attempt.
        self.trip.crew.go_on()?;
        let reply = self.trip.crew.wait(sent)?;
        let (output, listing) = self.remote.listing(&reply.data)?;
        let mut lines = output.lines();
        for (Draft { pair, source, digest }, local_checksum) in drafts.into_iter().zip(local_checksums) {
            let line = lines.next().unwrap_or_default();
            let current = listing.stamps.get(&pair.entry.name).copied();
            let is_growing = current.is_some_and(|current| content::has_grown(source, current));
            let commit_draft = || {
                if current != Some(source) && !is_growing {
                    return Err(io::Error::other(CHANGED));
                }
                let digest = digest?;
                let (remote_size, remote_checksum) = line.split_once(' ').unwrap_or_default();
                if remote_checksum != local_checksum?
                    || (!is_growing && remote_size != source.size.to_string())
                {
                    return Err(io::Error::other(if is_growing { CHANGED } else { CHECKSUM_MISMATCH }));
                }
                self.rename_draft(pair, source, is_growing).map(|()| (source, digest))
            };
            let result =
                commit_draft().inspect_err(|_| drop(self.landing.root.remove(path(&self.draft(pair.entry)))));
            self.settle(pair, result)?;
        }
        Ok(())
    }

    fn rename_draft(&self, pair: &Pair<'_>, source: Stamp, is_growing: bool) -> io::Result<()> {
        let draft = self.draft(pair.entry);
        let name = (self.here)(&pair.entry.name);
        if is_growing {
            self.check_extends_destination(pair, source.size)?;
        }
        self.landing.dress(&draft, source);
        self.landing.land(&draft, &name, pair.there)?;
        if is_growing {
            self.trip.tally.report_growing(&name, source.size);
        }
        Ok(())
    }

    /// A file that is being rewritten grows like a log, but its prefix is incomplete. So without `overwrite`, the draft
    /// of a changing file may replace the destination only if it starts with the destination's contents.
    pub fn check_extends_destination(&self, pair: &Pair<'_>, draft_size: u64) -> io::Result<()> {
        let Some(existing) = pair.there.filter(|_| !self.trip.transfer.overwrite) else { return Ok(()) };
        let is_extension = existing.is_plain()
            && existing.size <= draft_size
            && self.checksum_local_prefix(&self.draft(pair.entry), existing.size)?
                == self.checksum_local_prefix(&(self.here)(&pair.entry.name), existing.size)?;
        if is_extension { Ok(()) } else { Err(io::Error::other(REWRITTEN)) }
    }

    fn checksum_local_prefix(&self, name: &[u8], size: u64) -> io::Result<String> {
        self.trip.crew.algorithm().checksum_chunks(size, |chunk| {
            self.trip.crew.go_on().map_err(io::Error::other)?;
            self.read_local_chunk(name, size, chunk)
        })
    }

    /// One chunk of the first `size` bytes of a local file.
    fn read_local_chunk(&self, name: &[u8], size: u64, chunk: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; content::chunk_length(size, chunk)];
        self.landing.root.open_file(path(name))?.read_exact_at(&mut bytes, chunk * CHUNK)?;
        Ok(bytes)
    }
}
