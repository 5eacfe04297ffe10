//! Deletes what an earlier push put there and nobody has changed. Nothing is ever removed with all that is in it.

use runward_core::Result;
use runward_project::Stamp;

use super::Push;
use super::changes::{Changes, Refusal};
use crate::compare::Pair;
use crate::content::Entry;
use crate::names::{self, Name};
use crate::tally::Skip;
use crate::trip::WAVE;

impl Push<'_> {
    pub(super) fn delete(&mut self, deletions: &[Name]) -> Result<()> {
        // The last first, so that a directory is empty when its turn comes.
        deletions.rchunks(WAVE).try_for_each(|names| self.delete_some(names))
    }

    fn delete_some(&mut self, names: &[Name]) -> Result<()> {
        let (trip, remote) = (self.trip, &self.remote);
        let unknown = Stamp::from((0, 0, 0, 0, 0));
        let entries: Vec<_> =
            names.iter().map(|name| Entry { name: name.clone(), stamp: unknown, frozen: None }).collect();
        let listing = remote.look(names.iter().map(Vec::as_slice))?;
        let pair = |entry| Pair::new(entry, listing.stamps.get(&entry.name).copied());
        let mut pairs: Vec<_> = trip.admitted(remote, &entries).into_iter().map(pair).collect();
        trip.recall(remote, &mut pairs, <[u8]>::to_vec)?;

        let (mut forgotten, mut doomed, mut doubtful) = (Vec::new(), Vec::new(), Vec::new());
        for Pair { entry: Entry { name, .. }, there, record, .. } in &pairs {
            // It may have come back, and been pushed again, while this waited for a person.
            let here = self.source.root.stat(names::path(name));
            let is_gone = |local: Stamp| {
                here.is_ok_and(|here| here.is_none_or(|here| here.is_directory() != local.is_directory()))
            };
            match (*there, record.filter(|record| record.was_written && is_gone(record.local))) {
                (_, None) => {}
                (None, _) => forgotten.push(&name[..]),
                (Some(there), Some(record))
                    if there == record.remote || (there.is_directory() && record.remote.is_directory()) =>
                {
                    doomed.push((&name[..], there));
                }
                (Some(there), Some(record))
                    if (there.mode, there.size) == (record.remote.mode, record.remote.size) =>
                {
                    doubtful.push(((&name[..], there), record.digest));
                }
                _ => trip.tally.skipped(name, Skip::Kept),
            }
        }
        let (files, digests): (Vec<_>, Vec<_>) = doubtful.into_iter().unzip();
        for ((file, digest), found) in files.iter().zip(digests).zip(remote.digests(&files)?) {
            if found == Some(digest) { doomed.push(*file) } else { trip.tally.skipped(file.0, Skip::Kept) }
        }

        let mut changes = Changes::default();
        for (name, there) in &doomed {
            match there.is_directory() {
                true => changes.add(usize::MAX - names::above(name).count(), "remove_if_empty", name, None),
                false => changes.add(0, "rm -f", name, Some(*there)),
            }
        }
        let (mut refused, mut left, mut said) = Default::default();
        if !trip.dry_run && !doomed.is_empty() {
            let request = changes.write(remote.enter()).code("cd \"$_root/\" &&");
            let reply =
                trip.crew.ask(request.list(doomed.iter().map(|(name, _)| *name), None).code("| look"))?;
            let (printed, listing) = remote.listing(&reply.data)?;
            (refused, left, said) = (changes.refused(printed), listing.stamps, reply.said);
        }
        for (name, there) in doomed {
            match (left.contains_key(name), refused.get(name)) {
                (false, _) => {
                    (!there.is_directory()).then(|| trip.tally.deleted(name));
                    forgotten.push(name);
                    self.deleted.insert(name.into());
                    self.emptied.insert(names::parent(name).into());
                }
                _ if there.is_directory() => {}
                (true, Some(Refusal::Changed)) => trip.tally.skipped(name, Skip::Kept),
                (true, _) => trip.tally.problem(name, false, &format!("it could not be deleted ({said})")),
            }
        }
        if trip.dry_run {
            Ok(())
        } else {
            trip.remember(remote, forgotten.into_iter().map(|name| (name, None)), <[u8]>::to_vec)
        }
    }
}
