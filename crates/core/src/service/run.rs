//! Starting runs.

use std::time::Duration;

use super::log::Log;
use crate::check::wait_seconds;
use crate::ledger::{Contact, Live};
use crate::resolve::Work;
use crate::{Answer, Caller, Interface, Result, RunBrief, RunRequest, RunView, Runward, State, limits};

/// How long a detached run's start is waited for.
const START: Duration = Duration::from_secs(15);

impl Runward {
    /// Runs a command, and answers when it has ended, needs a person, or `wait_seconds` have passed.
    ///
    /// An error means that nothing was started. A finished run's long output is given as its head and its tail,
    /// with the cursor at the start of what is left out.
    pub async fn run(&self, caller: &Caller, request: RunRequest) -> Result<Answer<RunView>> {
        self.answer(caller, request, Work::Command).await
    }

    pub(super) async fn answer(
        &self,
        caller: &Caller,
        request: RunRequest,
        work: Work<'_>,
    ) -> Result<Answer<RunView>> {
        let wait = Duration::from_secs(wait_seconds(request.wait_seconds)?);
        let deadline = self.ports.clock.now().checked_add(wait).ok();
        let tracked = match self.admit(caller, &request, work).await? {
            Answer::Plan(plan) => return Ok(Answer::Plan(plan)),
            Answer::Done(tracked) => tracked,
        };
        drop(request);
        let _attention = self.ports.executor.attend(&tracked.now().run.action.target);
        if wait.is_zero() {
            let is_known = |live: &Live| match live.run.state {
                State::Queued => live.wait.is_some() || matches!(live.contact, Contact::Broken(_)),
                state => !state.is_final() || live.is_settled(),
            };
            self.within(START, tracked.until(is_known)).await;
        } else {
            // Connecting has used up some of the wait.
            let rest =
                deadline.and_then(|deadline| self.ports.clock.now().duration_until(deadline).try_into().ok());
            let is_answer = |live: &Live| live.is_settled() || live.run.state == State::AwaitingApproval;
            self.within(rest.unwrap_or(Duration::ZERO).min(wait), tracked.until(is_answer)).await;
        }
        let log = Log::new(self, caller, tracked.now());
        log.answer(log.usual_budget()).map(Answer::Done)
    }

    /// A run as [`Runward::run`] would give it now, outside MCP with up to [`limits::RESULT_BYTES`] of output.
    pub async fn result(&self, caller: &Caller, run_id: String) -> Result<RunView> {
        let tracked = self.find_run(caller, &run_id)?;
        self.refresh_leftovers(std::slice::from_ref(&tracked)).await;
        // The last of its output may still be on its way.
        self.within(super::REFRESH, tracked.until(|live| !live.run.state.is_final() || live.is_settled()))
            .await;
        let log = Log::new(self, caller, tracked.now());
        log.answer(if caller.interface == Interface::Mcp { log.usual_budget() } else { limits::RESULT_BYTES })
    }

    /// Like [`Runward::run`], but answers as soon as the intent is stored, for a caller who follows the run itself.
    pub async fn submit(&self, caller: &Caller, request: RunRequest) -> Result<Answer<RunBrief>> {
        Ok(match self.admit(caller, &request, Work::Command).await? {
            Answer::Plan(plan) => Answer::Plan(plan),
            Answer::Done(tracked) => Answer::Done(self.brief(caller, &tracked.now())),
        })
    }
}
