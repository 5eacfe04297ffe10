//! The one road: request, policy, approval, execution, evidence. A stored run goes on in [`crate::supervisor`], which
//! sends it to its target only through [`crate::gate`].

use std::sync::Arc;

use crate::admission::{Request, SetAside};
use crate::ledger::Tracked;
use crate::resolve::Work;
use crate::{Answer, Caller, Decision, Event, Result, RunRequest, Runward, plan, text};

impl Runward {
    /// Takes a request as far as it goes without waiting. One that is turned away leaves evidence too.
    pub(crate) async fn admit(
        &self,
        caller: &Caller,
        request: &RunRequest,
        work: Work<'_>,
    ) -> Result<Answer<Arc<Tracked>>> {
        self.take_the_road(Request { caller, request, work }).await.inspect_err(|error| {
            if !request.dry_run {
                let target = request.target.as_deref().map(|target| text::clip(target, 200));
                let command = text::clip(&request.command, 2000);
                self.note(
                    None,
                    Event::Refused { caller: caller.label(), target, command, error: error.clone() },
                );
            }
        })
    }

    async fn take_the_road(&self, asked: Request<'_>) -> Result<Answer<Arc<Tracked>>> {
        let Request { caller, request, work } = asked;
        let is_step = matches!(work, Work::Step(..));
        let key =
            request.idempotency_key.as_ref().map(|key| self.scope_key(caller, key, is_step)).transpose()?;
        if let Some(earlier) = self.find_repeated_run(asked, key.as_ref())? {
            let plan = request.dry_run.then(|| plan::repeat(&earlier.now().run));
            return Ok(plan.map_or(Answer::Done(earlier), Answer::Plan));
        }

        // What exactly is asked for, and where.
        let (mut placed, mut _one_at_a_time) = (None, None);
        if matches!(work, Work::Command)
            && let Some(choice) = self.canvass(caller, request).await?
        {
            _one_at_a_time = Some(self.choosing.lock().await);
            placed = Some(RunRequest { target: Some(self.pick(choice)), ..request.clone() });
        }
        let inherited = self.inherit_target(caller, request)?;
        let request_with_target = placed.as_ref().or(inherited.as_ref()).unwrap_or(request);
        let (mut action, session) = self.resolve(caller, request_with_target, work).await?;
        let set_aside = SetAside::new(self, &action);
        if placed.is_none() {
            self.check_fit(asked, &action).await?;
        }
        self.check_session(asked, &action, &session)?;

        // What policy says of it, and then quotas and grants.
        let judged = self.judge(asked, &mut action)?;
        let (expected, _) = self.weigh(&judged, &action, request.stdin_bytes(), &caller.label())?;
        if request.dry_run {
            return self.plan(caller, &action, expected).await.map(Answer::Plan);
        }
        self.freeze(&mut action, judged.decision).await?;
        let fragile = match expected.decision {
            Decision::Allow => self.prepare(asked, &action, &session).await?,
            Decision::Ask | Decision::Deny => None,
        };

        // The intent and its evidence are stored before anything can start.
        let tracked = self.enrol(asked, key, action, &session, &judged, fragile)?;
        set_aside.leave_to(&tracked.now().run);
        self.supervise(&tracked, false);
        Ok(Answer::Done(tracked))
    }
}
