//! Removes a target's copy of a log that the target could not redact.

use crate::ledger::Tracked;
use crate::{Runward, State};

impl Runward {
    /// A run's wrapper redacts the target's copy of the log when the run ends. A lost run has no wrapper any more, as
    /// after a reboot, so its directory is removed once the redacted copy in the store is complete.
    pub(crate) async fn discard_unredacted_log(&self, tracked: &Tracked) {
        let live = tracked.now();
        let run = &live.run;
        let may_contain_secrets =
            run.state == State::Lost && run.action.kind.is_on_target() && !run.action.secrets.is_empty();
        if may_contain_secrets && run.is_unsealed() && live.is_complete() && !run.has_leftovers() {
            let target = &run.action.target;
            let run_ids = [run.id.clone()];
            // If the target does not answer, retention removes the directory.
            drop(self.in_time(&target.name, self.ports.executor.discard(target, &run_ids)).await);
        }
    }
}
