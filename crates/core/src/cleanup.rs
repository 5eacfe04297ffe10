//! Releases the files and variable values that were staged on this machine for a run.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{Action, Id, Release, Result, RunFilter, Runward, State};

/// Takes the id under which data is staged and the data's mtime in seconds since 1970. Returns whether to remove it.
pub type OrphanFilter<'a> = &'a dyn Fn(&Id, i64) -> bool;

impl Runward {
    /// Removes the staged files and variable values of an `action` that is final or was never stored. A release that
    /// its app has kept is not affected. Idempotent.
    pub(crate) fn release_staged_inputs(&self, action: &Action) {
        if let Some((files, transfer)) = self.ports.files.as_ref().zip(action.transfer.as_ref()) {
            files.release(transfer);
        }
        self.release_deployment(action);
    }

    /// Removes staged data that no run and no app refers to, as after a crash. No request may be in admission, because
    /// a request stages its data before its run is stored.
    pub(crate) fn release_orphaned_inputs(&self) -> Result<()> {
        let store = &self.ports.store;
        // Older data belongs to a database that was lost or moved, and is needed if that database is restored.
        let Some(first_entry) = store.evidence(None, Some(2), 1)?.pop() else { return Ok(()) };
        let store_created_at = first_entry.evidence.at;
        let referenced_ids = self.list_referenced_ids()?;
        let needs_secrets = |id: &Id| match store.run(id) {
            Ok(run) => run.is_some_and(|run| run.is_unsealed() || run.has_leftovers()),
            Err(_) => true,
        };
        let is_orphan = |id: &Id, modified_seconds: i64| {
            Timestamp::from_second(modified_seconds).is_ok_and(|modified_at| modified_at > store_created_at)
                && !referenced_ids.contains(id)
                && !needs_secrets(id)
        };
        self.ports.files.iter().for_each(|files| files.release_orphans(&is_orphan));
        self.ports.secrets.iter().for_each(|secrets| secrets.release_orphans(&is_orphan));
        Ok(())
    }

    /// The ids under which unfinished runs and kept releases have staged data.
    fn list_referenced_ids(&self) -> Result<BTreeSet<Id>> {
        let mut ids = BTreeSet::new();
        let unfinished = RunFilter { states: State::OPEN.into(), ..RunFilter::default() };
        for (_, run) in self.ports.store.runs(&unfinished, None, usize::MAX)? {
            let deployment = run.action.deployment.as_ref();
            ids.extend(
                deployment.iter().flat_map(|deployment| &deployment.release).flat_map(list_release_ids),
            );
            ids.extend(run.action.transfer.map(|transfer| transfer.id));
            ids.insert(run.id);
        }
        for app in self.ports.store.apps(None)? {
            ids.extend(app.releases.iter().flat_map(list_release_ids));
        }
        Ok(ids)
    }
}

fn list_release_ids(release: &Release) -> impl Iterator<Item = Id> {
    release.files.iter().map(|files| &files.id).chain([&release.id]).cloned()
}
