//! Moves a staged load to its places, each file or new directory at one stroke, and records it.

use runward_core::Result;
use runward_project::Stamp;

use super::changes::{Changes, Refusal};
use super::pack::Pack;
use super::send::{NOT_AS_REQUESTED, Staging};
use super::verify::{Verification, fail_corrupt_files};
use super::{Purpose, Push};
use crate::compare::{Pair, Step, has_same_mtime, permissions, settled};
use crate::content::{self, Digest, Entry};
use crate::listing::seconds;
use crate::load::Load;
use crate::names;
use crate::records::{Record, Way};
use crate::request::Request;

/// A file or directory that can be committed, with its index in the load and its digest.
type Ready<'p, 'a> = (usize, &'p Pair<'a>, Digest);

impl<'a> Push<'a> {
    pub(super) fn commit(&mut self, load: &Load<'_, 'a>, staging: Staging) -> Result<()> {
        let trip = self.trip;
        let squeeze = trip.crew.squeeze();
        let mut request = self.staged();
        for batch in &staging.batches {
            request = request.code(format!("await {batch} || exit;"));
        }
        // The output is printed later, since only the last part of the script goes through compression.
        request = self.verify_parts(load).append_to(request.code("_corrupt=$(")).code("true) || exit;");
        let ready = self.ready(load);
        for (_, Pair { entry, step, .. }, _) in &ready {
            if *step == Step::Write && content::is_large(entry.stamp) {
                request = request.code("ready").code(self.part(entry)).names([&entry.name[..]]);
                request = request.code(attributes(entry.stamp)).code("|| exit;");
            }
        }
        let changes = self.changes(&ready);
        request = changes.write(request.code("{ echo \"$_corrupt\";")).code("cd \"$_root/\";");
        let (mut request, directories) = self.finish_directories(request);
        let files = ready.iter().map(|(_, pair, _)| pair.entry).filter(|entry| entry.stamp.is_file());
        request = request.list(files.map(|entry| &entry.name[..]).chain([&b""[..]]), squeeze).code("| look;");
        if !directories.is_empty() {
            request = request.code("wait;").list(directories.iter().copied(), squeeze).code("| look;");
        }
        let committed = trip.crew.send(request.code("leave; }").squeeze(squeeze))?;
        let batch_replies = trip.crew.wait_for_all(staging.under_way)?;
        trip.tally.arrived(staging.bytes, false);
        let reply = trip.crew.wait(committed)?;
        let (printed, listing) = self.remote.listing(&reply.data)?;
        for batch_reply in &batch_replies {
            fail_corrupt_files(load, &batch_reply.data, &batch_reply.said);
        }
        fail_corrupt_files(load, printed.as_bytes(), "");

        let refused = changes.refused(printed);
        let mut records = Vec::new();
        for (index, pair, digest) in ready {
            let Entry { name, stamp, .. } = pair.entry;
            let refusal = names::above(name).chain([&name[..]]).find_map(|name| refused.get(name));
            let destination = if stamp.is_directory() {
                Some(*stamp)
            } else {
                let is_replaced = |current: &Stamp| pair.step == Step::Dress || pair.there != Some(*current);
                listing.stamps.get(name).copied().filter(|current| current.is_file() && is_replaced(current))
            };
            match (load.result(index), refusal, destination) {
                (Err(reason), ..) => trip.tally.problem(name, false, &reason),
                (_, None, Some(destination)) if stamp.is_plain() && destination.size != stamp.size => {
                    let reason = format!(
                        "its size on the node is {} bytes after the rename; expected {}",
                        destination.size, stamp.size
                    );
                    trip.tally.problem(name, false, &reason);
                }
                (_, None, Some(destination)) => {
                    records.push((&name[..], Some(self.record_commit(pair, destination, digest))));
                }
                (_, Some(Refusal::Changed), _) => {
                    trip.tally.problem(name, true, "it, or a file beside it, changed on the node meanwhile")
                }
                _ => {
                    trip.tally.problem(name, false, &format!("it could not be put in place ({})", reply.said))
                }
            }
        }
        for name in directories.into_iter().filter(|_| refused.is_empty()) {
            if let Some((directory, current)) = self.directories.get(name).zip(listing.stamps.get(name)) {
                trip.tally.check_attributes(name, directory.wanted, *current);
            }
        }
        if self.purpose == Purpose::IntoSnapshot {
            Ok(())
        } else {
            trip.remember(&self.remote, records, <[u8]>::to_vec)
        }
    }

    /// Counts a committed file or directory, and returns its new record.
    fn record_commit(&mut self, pair: &Pair<'a>, destination: Stamp, digest: Digest) -> Record {
        let entry @ Entry { name, stamp, .. } = pair.entry;
        // Another mtime means that the file system ignored it, or that a process wrote to the file after the rename.
        let is_intact =
            destination.size == stamp.size && (stamp.is_link() || has_same_mtime(*stamp, destination));
        let known = if is_intact {
            self.note_present(entry, destination);
            settled(destination, destination.changed)
        } else {
            Stamp { changed: 0, ..destination }
        };
        self.directories.entry(name).and_modify(|directory| directory.exists = true);
        self.record_content(entry, digest);
        self.trip.tally.written(name, pair);
        self.trip.tally.check_attributes(name, *stamp, destination);
        pair.recorded(Way::Push, [settled(*stamp, self.listed_at), known], digest)
    }

    /// The expected checksum of each large file's part.
    fn verify_parts(&self, load: &Load<'_, '_>) -> Verification<'a> {
        let mut verification = Verification::default();
        for (index, pair) in load.large().filter(|(index, _)| !load.has_failed(*index)) {
            let path = format!(".runward/{}", self.part(pair.entry));
            match self.checksum_large_file(load, index) {
                Ok(checksum) => verification.add_file(index, path.as_bytes(), checksum),
                Err(error) => load.fail(index, error),
            }
        }
        verification
    }

    /// Those that are staged as they should be, or need no contents.
    fn ready<'p>(&self, load: &Load<'p, 'a>) -> Vec<Ready<'p, 'a>> {
        let check = |(index, pair): (usize, &'p Pair<'a>)| {
            let reason = match (pair.step, load.result(index)) {
                (Step::Keep | Step::Conflict(_) | Step::Blocked, _) => return None,
                (Step::Dress, _) => return Some((index, pair, pair.digests[0]?)),
                (_, Ok(digest))
                    if pair.entry.frozen.as_ref().is_none_or(|frozen| frozen.digest == digest) =>
                {
                    return Some((index, pair, digest));
                }
                (_, Ok(_)) => NOT_AS_REQUESTED.into(),
                (_, Err(reason)) => reason,
            };
            self.trip.tally.problem(&pair.entry.name, false, &reason);
            None
        };
        load.pairs.iter().enumerate().filter_map(check).collect()
    }

    fn changes(&mut self, ready: &[Ready<'_, 'a>]) -> Changes<'a> {
        let mut changes = Changes::default();
        for (_, Pair { entry: Entry { name, stamp, .. }, there, step, .. }, _) in ready {
            for touched in [names::parent(name), name] {
                self.directories.entry(touched).and_modify(|directory| directory.is_due = true);
            }
            let parent = self.directories.get(names::parent(name));
            let verb = if parent.is_some_and(|parent| parent.is_foreign) { "hop" } else { "put" };
            match (step, there) {
                // It is moved with its new directory.
                _ if parent.is_some_and(|parent| !parent.exists) => {}
                (Step::Dress, _) => changes.add(1, format!("dress {}", attributes(*stamp)), name, *there),
                (Step::Write, Some(_)) => changes.add(1, format!("{verb} -f"), name, *there),
                (_, there) => {
                    there.iter().for_each(|there| changes.add(0, "rm -f", name, Some(*there)));
                    changes.add(1, format!("{verb} -n"), name, None);
                }
            }
        }
        changes
    }

    /// Appends the command that sets the directories' modes and times, and returns their names too.
    fn finish_directories(&mut self, request: Request) -> (Request, Vec<&'a [u8]>) {
        let mut pack = Pack::default();
        let mut directories = Vec::new();
        for (name, directory) in self.directories.iter_mut().filter(|(_, directory)| directory.is_due) {
            pack.add(name, directory.wanted, &[]);
            directory.is_due = false;
            directories.push(*name);
        }
        if directories.is_empty() {
            return (request, directories);
        }
        let request = request.feed(pack.finish(), self.trip.crew.squeeze());
        (request.code(">\"$_stage/.runward\"; finish_directories;"), directories)
    }
}

fn attributes(stamp: Stamp) -> String {
    format!("{:o} {}", permissions(stamp), seconds(stamp.modified))
}
