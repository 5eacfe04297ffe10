//! A person's part.

use std::time::Duration;

use crate::check::check_text;
use crate::ledger::{Contact, Tracked, Unsaved};
use crate::{
    Answer, Approval, ApproveRequest, Bytes, Caller, DenyRequest, Error, ErrorCode, Event, Input, Outcome,
    Pending, Plan, Result, Run, RunBrief, Runward, State, approval_statement, is_in_date, limits, summary,
    text,
};

/// How long an approval waits to see its run start.
const START: Duration = Duration::from_secs(10);
/// A node reports a run as running before it has entered the run's directory or found its container engine.
const START_FAILURE_TIMEOUT: Duration = Duration::from_millis(250);

impl Runward {
    /// Exactly what a waiting run would do.
    pub async fn pending(&self, caller: &Caller, run_id: String) -> Result<Pending> {
        let run = self.find_run(caller, &run_id)?.now().run;
        if run.state != State::AwaitingApproval {
            return Err(run.conflict());
        }
        let is_manageable = caller.check_manages(&run.caller).is_ok();
        let Run { id, action, caller, reason, verdict, created_at, .. } = Run::clone(&run);
        let stdin = Bytes(if action.stdin.is_some() { self.ports.store.stdin(&id)? } else { Vec::new() });
        if Input::of(&stdin.0) != action.stdin {
            let message = format!("the stored stdin of run {id} is not what was requested");
            return Err(Error::new(
                ErrorCode::Conflict,
                message,
                "Deny it: someone has edited the database.",
            ));
        }
        let files = match action.transfer {
            Some(_) => self.files()?.contents(&action).await?,
            None if action.is_order() => {
                action.deployment.iter().flat_map(|deployment| deployment.differences.clone()).collect()
            }
            None => self.files_to_apply(&action).await?,
        };
        Ok(Pending { run_id: id, action, stdin, files, caller, reason, verdict, created_at, is_manageable })
    }

    /// Moves a waiting run on if the signature is an approver's, over this run's action, and in date.
    fn accept_approval(&self, tracked: &Tracked, request: ApproveRequest) -> Result<()> {
        let _one_at_a_time = self.admission.lock();
        let run = tracked.now().run;
        if run.state == State::AwaitingApproval
            && let Some(refusal) = self.ports.policy.ration(&run.action, &run.caller, &*self.ledger)?
        {
            let message = format!(
                "run {} cannot start now, and goes on waiting. {}",
                run.id,
                summary::by_rule(&refusal)
            );
            return Err(Error::new(
                ErrorCode::Conflict,
                message,
                "Approve it again when the quota has room.",
            ));
        }
        tracked.record(Unsaved::Refuse, |run| {
            let ApproveRequest { signature, expires_at, .. } = request;
            let now = self.ports.clock.now();
            if run.state != State::AwaitingApproval {
                return Err(run.conflict());
            }
            if now >= run.deadline() || !is_in_date(expires_at, now) {
                let message =
                    "the request or the approval has expired, or the approval would last over an hour";
                return Err(Error::new(
                    ErrorCode::ApprovalInvalid,
                    message,
                    "Approve it again, or request it again.",
                ));
            }
            let statement = approval_statement(&run.id, &run.action, expires_at);
            let approver = self.ports.policy.verify(&statement, &signature)?;
            Ok(vec![Event::Approved(Approval { approver, signature, expires_at })])
        })
    }

    /// Starts a waiting run on the strength of an approver's signature. There is no other way to approve.
    pub async fn approve(&self, caller: &Caller, request: ApproveRequest) -> Result<RunBrief> {
        let tracked = self.find_run(caller, &request.run_id)?;
        self.ports.executor.hurry(&tracked.now().run.action.target);
        self.accept_approval(&tracked, request).inspect_err(|error| {
            self.note(
                Some(tracked.id.clone()),
                Event::ApprovalRejected { caller: caller.label(), error: error.clone() },
            );
        })?;
        let is_known = tracked
            .until(|live| live.run.state != State::Queued || matches!(live.contact, Contact::Broken(_)));
        let _attention = self.ports.executor.attend(&tracked.now().run.action.target);
        self.within(START, is_known).await;
        self.within(START_FAILURE_TIMEOUT, tracked.until(|live| live.run.state != State::Running)).await;
        Ok(self.brief(caller, &tracked.now()))
    }

    /// Refuses a waiting run. It needs no signature, since it can only prevent work.
    pub async fn deny(&self, caller: &Caller, request: DenyRequest) -> Result<Answer<RunBrief>> {
        let tracked = self.claim_run(caller, &request.run_id)?;
        check_text("the message", request.message.as_deref().unwrap_or_default(), limits::TEXT_BYTES)?;
        let message = request
            .message
            .map_or(".".into(), |message| format!(": {}", summary::sentence(&text::visible(&message))));
        tracked.record(Unsaved::Refuse, |run| {
            if run.state != State::AwaitingApproval {
                return Err(run.conflict());
            }
            let outcome = Outcome::without_exit(
                State::Denied,
                self.ports.clock.now(),
                format!("By {}{message}", caller.label()),
            );
            Ok((!request.dry_run).then_some(Event::Ended(outcome)).into_iter().collect())
        })?;
        if request.dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(format!("Would deny run {}.", tracked.id))));
        }
        Ok(Answer::Done(self.brief(caller, &tracked.now())))
    }
}
