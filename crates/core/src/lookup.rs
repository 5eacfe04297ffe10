//! Resolves the id, name or id prefix of a run. A whole id takes precedence over a name, and a name over a prefix.

use crate::{Caller, Error, Id, Result, Run, RunFilter, Runward, id, limits, text};

impl Runward {
    pub(crate) fn find_run_id(&self, caller: &Caller, id_or_name: &str) -> Result<Id> {
        match self.find_run_by_name(caller, id_or_name)? {
            Some(run) => Ok(run.id),
            None => id::complete("run", id_or_name, |prefix| self.ports.store.run_ids(prefix)),
        }
    }

    /// Returns `None` if no run has the name, or if `name` is the whole id of a run.
    pub(crate) fn find_run_by_name(&self, caller: &Caller, name: &str) -> Result<Option<Run>> {
        let store = &self.ports.store;
        let name = name.trim();
        if name.parse::<Id>().is_ok() && !store.run_ids(name)?.is_empty() {
            return Ok(None);
        }
        let visible = RunFilter { caller: caller.confined(), without_steps: true, ..RunFilter::default() };
        let matches = store.runs(&RunFilter { name: Some(name.into()), ..visible.clone() }, None, 2)?;
        if let [(newest_position, newest), (older_position, _)] = &matches[..] {
            // A name that is reused rarely, as by a nightly job, identifies its one recent run.
            let recent_runs = store.runs(&visible, None, limits::NAMED_RUNS)?;
            let is_recent =
                |position| recent_runs.last().is_some_and(|(oldest_position, _)| position >= oldest_position);
            if is_recent(older_position) || !is_recent(newest_position) {
                return Err(Error::invalid(
                    format!("several runs have the name {:?}", text::clip(name, 40)),
                    format!("Give an id; the newest is {}.", newest.id),
                ));
            }
        }
        Ok(matches.into_iter().next().map(|(_, run)| run))
    }
}
