//! Runs that start when others have succeeded.

use std::sync::Arc;

use futures_util::future::select_all;

use crate::check::within;
use crate::ledger::{Contact, Tracked, Unsaved};
use crate::{
    Action, Caller, Error, ErrorCode, Event, Id, Kind, Needs, Outcome, Result, Run, RunRequest, Runward,
    SANDBOX, State, Target, Wait, limits,
};

fn has_failed(run: &Run) -> bool {
    run.state.is_final() && run.state != State::Succeeded
}

/// Whether the node of `run` can wait for `earlier` by itself, with no client.
fn is_known_to_its_node(run: &Run, earlier: &Run) -> bool {
    let (own, other) = (&run.action, &earlier.action);
    own.sandbox.is_none()
        && other.kind == Kind::Command
        && own.target.address() == other.target.address()
        && own.batch().is_some() == other.batch().is_some()
        && (earlier.state == State::Running || earlier.enqueued)
}

impl Runward {
    /// For a request with `after` and no target or session: the request with the target of its first dependency.
    /// The workspace of a sandbox belongs to a session, so there the request gets the dependency's session.
    pub(crate) fn inherit_target(&self, caller: &Caller, request: &RunRequest) -> Result<Option<RunRequest>> {
        let has_target = request.target.is_some() || request.session_id.is_some();
        let Some(id_or_name) = request.after.first().filter(|_| !has_target) else { return Ok(None) };
        let dependency = self.find_run(caller, id_or_name)?.now().run;
        let action = &dependency.action;
        // A provider runs no commands, and the sandbox of a preview belongs to the app.
        if action.is_hosted() || (action.target.name == SANDBOX && action.deployment.is_some()) {
            return Ok(None);
        }
        if action.target.name != SANDBOX {
            return Ok(Some(RunRequest { target: Some(action.target.name.clone()), ..request.clone() }));
        }
        let is_closed =
            self.ports.store.session(&dependency.session_id)?.is_none_or(|session| session.closed);
        if is_closed || request.needs != Needs::default() {
            let cause = if is_closed { "is closed" } else { "has a fixed workspace, image and limits" };
            let message = format!(
                "the `after` run {} is in sandbox session {}, which {cause}",
                dependency.id, dependency.session_id
            );
            let fix = "Set the target (`--on`) to sandbox for a new sandbox, or to a node.";
            return Err(Error::new(ErrorCode::Conflict, message, fix));
        }
        Ok(Some(RunRequest { session_id: Some(dependency.session_id.to_string()), ..request.clone() }))
    }

    /// Whether `action` starts only after the unfinished delegation that occupies the session.
    pub(crate) fn waits_for_delegation(&self, action: &Action, session_id: &Id) -> bool {
        action.after.iter().filter_map(|id| self.ledger.get(id)).map(|tracked| tracked.now().run).any(|run| {
            run.action.kind == Kind::Delegate && run.session_id == *session_id && !run.state.is_final()
        })
    }

    pub(crate) fn resolve_after(&self, caller: &Caller, typed: &[String]) -> Result<Vec<Id>> {
        within("the number of runs to wait for", typed.len(), 0..=limits::AFTER)?;
        let find = |typed: &String| match self.find_run(caller, typed)?.now().run {
            run if has_failed(&run) => Err(Error::new(
                ErrorCode::Conflict,
                format!("it would never start: run {} has ended as {}", run.id, run.state.name()),
                "Wait for a run that can still succeed, or for none.",
            )),
            run => Ok(run.id.clone()),
        };
        typed.iter().map(find).collect()
    }

    /// The run in whose snapshot the first of `after` runs, if that is on `target`, and the directory of that first one.
    pub(crate) fn snapshot_before(&self, after: &[Id], target: &Target) -> Result<Option<(Run, String)>> {
        let first = |after: &[Id]| after.first().map_or(Ok(None), |id| self.ports.store.run(id));
        let mut earlier = first(after)?.filter(|run| run.action.target.address() == target.address());
        let directory = earlier.as_ref().map(|run| run.action.cwd.clone()).unwrap_or_default();
        while let Some(run) = earlier {
            if run.has_in_snapshot(&directory) {
                return Ok(Some((run, directory)));
            }
            earlier = first(&run.action.after)?;
        }
        Ok(None)
    }

    /// The directory in a snapshot where `action` goes on, if any. `cwd` is that of the request.
    pub(crate) fn directory_before(&self, action: &Action, cwd: Option<&str>) -> Result<Option<String>> {
        if let Some(id) = action.after.first()
            && cwd.is_none_or(|cwd| !cwd.starts_with(['/', '~']))
            && let Some(dependency) = self.ports.store.run(id)?
            && dependency.action.target.address() == action.target.address()
        {
            dependency.check_directory_is_known(
                "Set `--cwd` to an absolute path or one from `~`, or use `--sync`.",
            )?;
        }
        let Some((host, directory)) = self.snapshot_before(&action.after, &action.target)? else {
            return Ok(None);
        };
        if cwd.is_none()
            && let Some((_, snapshot_id)) = host.find_snapshot()
            && self.files()?.is_trimmed(&snapshot_id)?
        {
            return Err(Error::new(
                ErrorCode::Conflict,
                format!(
                    "the snapshot of run {} has only its outputs left, since newer ones have been made",
                    host.id
                ),
                format!("Sync, and give the command their path, {directory}; or name that as the directory."),
            ));
        }
        Ok(Some(directory))
    }

    /// Those that `run` still waits for.
    pub(crate) fn unfinished_before(&self, run: &Run) -> Result<Vec<Id>> {
        let mut unfinished = Vec::new();
        for id in &run.action.after {
            let stored = self.ports.store.run(id)?;
            unfinished.extend(stored.filter(|run| run.state != State::Succeeded).map(|run| run.id));
        }
        Ok(unfinished)
    }

    /// Returns when the run may go to its target, has ended or is to be stopped.
    pub(crate) async fn await_earlier(&self, tracked: &Arc<Tracked>) -> Result<()> {
        let run = tracked.now().run;
        if !run.is_held_back() {
            return Ok(());
        }
        let earlier = run.action.after.iter().map(|id| self.open_run(id)).collect::<Result<Vec<_>>>();
        let earlier = match earlier {
            Err(error) if error.code == ErrorCode::NotFound => return self.call_off(tracked, &error.message),
            earlier => earlier?,
        };
        let mut changes: Vec<_> = earlier.iter().map(|earlier| earlier.live.subscribe()).collect();
        loop {
            let runs: Vec<_> =
                changes.iter_mut().map(|change| change.borrow_and_update().run.clone()).collect();
            if let Some(failed) = runs.iter().find(|run| has_failed(run)) {
                return self
                    .call_off(tracked, &format!("run {} ended as {}", failed.id, failed.state.name()));
            }
            let awaited =
                runs.iter().find(|other| !other.state.is_final() && !is_known_to_its_node(&run, other));
            let Some(awaited) = awaited else { break };
            tracked.set_wait(Some(Wait::Run(awaited.id.clone())));
            tracked.set_contact(Contact::Good);
            tokio::select! {
                _ = select_all(changes.iter_mut().map(|change| Box::pin(change.changed()))) => {}
                () = tracked.until(|live| live.run.stop_grace_seconds.is_some() || live.run.state.is_final()) => return Ok(()),
            }
        }
        tracked.set_wait(None);
        tracked.record(Unsaved::Refuse, |_| Ok(vec![Event::Due { due_at: self.ports.clock.now() }]))
    }

    fn call_off(&self, tracked: &Tracked, why: &str) -> Result<()> {
        let cause = format!("It was to start after a success, and {why}.");
        let outcome = Outcome::without_exit(State::Failed, self.ports.clock.now(), cause);
        tracked.record(Unsaved::Keep, |_| Ok(vec![Event::Ended(outcome)]))
    }
}
