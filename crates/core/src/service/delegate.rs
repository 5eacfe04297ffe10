//! Handing a task to a worker.

use std::sync::Arc;

use crate::check::{check_text, within};
use crate::resolve::Work;
use crate::text::clip;
use crate::{
    Action, Answer, Caller, Decision, DelegateRequest, Delegation, Delegator, Error, ErrorCode, Id, Kind,
    Mode, Needs, Result, RunFilter, RunRequest, RunView, Runward, Session, limits, quote, summary,
};

impl Runward {
    /// Starts a run of kind `delegate`, and answers at once unless told to wait. An error means that nothing was started.
    pub async fn delegate(&self, caller: &Caller, request: DelegateRequest) -> Result<Answer<RunView>> {
        check(&request)?;
        let DelegateRequest {
            session_id,
            repo,
            branch,
            image,
            wait_seconds,
            idempotency_key,
            name,
            reason,
            dry_run,
            ..
        } = request.clone();
        let run = RunRequest {
            command: quote::line(&["runward", "delegate", request.task.trim()]),
            session_id,
            needs: Needs { repo, branch, image, ..Needs::default() },
            wait_seconds: wait_seconds.or(Some(0)),
            idempotency_key,
            name,
            reason,
            dry_run,
            ..RunRequest::default()
        };
        self.answer(caller, run, Work::Delegate(&request)).await
    }

    pub(crate) fn delegator(&self) -> Result<&Arc<dyn Delegator>> {
        let none = || {
            Error::new(ErrorCode::Unsupported, "no task can be delegated here", "Set the port `delegator`.")
        };
        self.ports.delegator.as_ref().ok_or_else(none)
    }

    pub(crate) fn resolve_delegation(
        &self,
        caller: &Caller,
        request: &DelegateRequest,
        session: &Session,
        action: &Action,
    ) -> Result<Delegation> {
        if session.sandbox.is_none() {
            let message = format!(
                "session {} is on the node {}, and a worker needs a sandbox",
                session.id, session.target
            );
            return Err(Error::invalid(message, "Leave out the session."));
        }
        let filter = RunFilter {
            session: Some(session.id.clone()),
            kind: Some(Kind::Delegate),
            ..RunFilter::default()
        };
        let earlier: Vec<_> =
            self.ports.store.runs(&filter, None, 20)?.into_iter().map(|(_, run)| run).collect();
        let mut delegation = self.delegator()?.plan(caller, request, &earlier)?;
        delegation.seconds = self
            .ports
            .policy
            .time_limit(action, &caller.label())?
            .unwrap_or(u64::MAX)
            .min(delegation.seconds);
        self.sandboxes()?.check_credential(&delegation.model.provider)?;
        for line in self.delegator()?.lines(&delegation) {
            let verdict = self.ports.policy.judge(
                &Action { command: line.clone(), ..action.clone() },
                &[],
                &caller.label(),
            )?;
            if verdict.decision == Decision::Deny {
                let message =
                    format!("policy denies its step `{}`. {}", clip(&line, 100), summary::by_rule(&verdict));
                return Err(Error::invalid(message, "Leave out that check, or name another worker."));
            }
        }
        Ok(delegation)
    }

    /// A delegation has its session to itself, since what it measures must be the worker's doing.
    pub(crate) fn check_unoccupied(&self, session: &Id, kind: Kind) -> Result<()> {
        let mut open =
            self.ledger.unfinished().filter(|run| run.session_id == *session && run.parent.is_none());
        match open.find(|run| kind == Kind::Delegate || run.action.kind == Kind::Delegate) {
            Some(run) => Err(Error::new(
                ErrorCode::Conflict,
                format!(
                    "session {session} has the unfinished run {}, and a delegation shares a session with no other",
                    run.id
                ),
                "Wait for that run or stop it. Other work can have a session of its own.",
            )),
            None => Ok(()),
        }
    }
}

fn check(request: &DelegateRequest) -> Result<()> {
    if request.task.trim().is_empty() {
        return Err(Error::invalid("the task is empty", "Say what to do or find out."));
    }
    let too_long =
        |error| Error { fix: "Put long material in a file of the project, and name that.".into(), ..error };
    check_text("the task", &request.task, limits::TASK_BYTES).map_err(too_long)?;
    within("the number of checks", request.check.len(), 0..=limits::CHECKS)?;
    within("the number of paths", request.paths.len(), 0..=limits::PAGE_ITEMS)?;
    for text in request.check.iter().chain(&request.paths).chain(&request.model).chain(&request.worker) {
        check_text("a check, path or name", text, limits::TEXT_BYTES)?;
        if text.trim().is_empty() {
            return Err(Error::invalid(
                "a check, path, model or worker is empty",
                "Fill it in, or leave it out.",
            ));
        }
    }
    within("the number of tries", request.tries.unwrap_or(1), 1..=limits::TRIES)?;
    within("the number of steps", request.max_steps.unwrap_or(1), 1..=limits::STEPS)?;
    within("the number of tokens", request.max_tokens.unwrap_or(1), 1..=u32::MAX.into())?;
    within("the number of changed lines", request.max_diff_lines.unwrap_or(1), 1..=u32::MAX)?;
    within("the cost in dollars", request.max_cost.unwrap_or(1.0), limits::DOLLARS)?;
    for seconds in [request.timeout_seconds, request.idle_seconds].into_iter().flatten() {
        within("a time limit in seconds", seconds, 1..=limits::TIMEOUT_SECONDS)?;
    }
    let (is_inspection, goes_on) = (request.mode == Some(Mode::Inspect), request.session_id.is_some());
    let conflicts = [
        (
            goes_on && (request.repo.is_some() || request.branch.is_some()),
            "a session has its workspace already",
            "the repository and branch, or the session",
        ),
        (goes_on && request.image.is_some(), "a session has its image already", "the image, or the session"),
        (
            is_inspection && !request.check.is_empty(),
            "an inspection changes nothing to check",
            "the checks, or the mode",
        ),
        (
            is_inspection && !request.paths.is_empty(),
            "an inspection may change no path",
            "the paths, or the mode",
        ),
        (
            is_inspection && request.max_diff_lines.is_some(),
            "an inspection makes no diff",
            "the size of the diff, or the mode",
        ),
        (
            request.tries > Some(1) && request.check.is_empty() && !goes_on,
            "only a failed check leads to another try",
            "the tries, or add a check",
        ),
    ];
    match conflicts.into_iter().find(|conflict| conflict.0) {
        Some((_, why, which)) => Err(Error::invalid(why, format!("Drop {which}."))),
        None => Ok(()),
    }
}
