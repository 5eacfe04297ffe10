//! The steps of [`crate::pipeline`] between a resolved action and a stored run.

use std::sync::Arc;
use std::time::Duration;

use crate::idempotency::IdempotencyKey;
use crate::ledger::{Live, Tracked};
use crate::resolve::Work;
use crate::{
    Action, Caller, Decision, Error, Event, Evidence, Grant, Id, Kind, Offsets, Outcome, Result, Run,
    RunRequest, Runward, Session, State, Verdict, limits, summary,
};

#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub caller: &'a Caller,
    pub request: &'a RunRequest,
    pub work: Work<'a>,
}

impl Request<'_> {
    fn parent(self) -> Option<Id> {
        if let Work::Step(parent, _) = self.work { Some(parent.clone()) } else { None }
    }

    fn is_detached(self) -> bool {
        self.request.wait_seconds == Some(0)
    }
}

/// The files and values that were put by for an action. They go when this does, unless a run has taken them over.
pub(crate) struct SetAside<'a>(&'a Runward, Option<Action>);

impl<'a> SetAside<'a> {
    pub fn new(runward: &'a Runward, action: &Action) -> Self {
        Self(runward, (action.transfer.is_some() || action.deployment.is_some()).then(|| action.clone()))
    }

    pub fn leave_to(mut self, run: &Run) {
        self.1.take_if(|action| run.action.set_aside() == action.set_aside() && !run.state.is_final());
    }
}

impl Drop for SetAside<'_> {
    fn drop(&mut self) {
        if let Self(runward, Some(action)) = self {
            runward.release_staged_inputs(action);
        }
    }
}

impl Runward {
    /// Refuses a run that would wait for its cards forever. One that needs a person is not lost to a node that is away.
    pub(crate) async fn check_fit(
        &self,
        Request { caller, request, .. }: Request<'_>,
        action: &Action,
    ) -> Result<()> {
        let Some(job) = action.job.as_ref().filter(|job| job.gpus > 0 && job.batch.is_none()) else {
            return Ok(());
        };
        let decision = self.ports.policy.judge(action, request.stdin_bytes(), &caller.label())?.decision;
        if decision == Decision::Deny {
            return Ok(());
        }
        let look = |max_age| {
            self.in_time(&action.target.name, self.ports.executor.inventory(&action.target, max_age))
        };
        let mut inventory = look(limits::RECENT_INVENTORY).await;
        if inventory.as_ref().is_ok_and(|recent| recent.check(&action.target.name, job).is_err()) {
            inventory = look(Duration::ZERO).await;
        }
        match inventory {
            Ok(inventory) => inventory.check(&action.target.name, job),
            Err(_) if decision == Decision::Ask || request.dry_run => Ok(()),
            Err(error) => Err(error),
        }
    }

    pub(crate) fn check_session(&self, asked: Request<'_>, action: &Action, session: &Session) -> Result<()> {
        let may_be_shared = (asked.request.session_id.is_some() || !action.after.is_empty())
            && session.sandbox.is_some()
            && asked.parent().is_none()
            && !self.waits_for_delegation(action, &session.id);
        if may_be_shared { self.check_unoccupied(&session.id, action.kind) } else { Ok(()) }
    }

    /// Policy's own verdict. An action that a person must approve is bound to the keys that its hosts have now.
    pub(crate) fn judge(&self, asked: Request<'_>, action: &mut Action) -> Result<Verdict> {
        let judged = self.ports.policy.judge(action, asked.request.stdin_bytes(), &asked.caller.label())?;
        if judged.decision == Decision::Ask && !action.is_hosted() {
            action.host_keys = self.ports.executor.host_keys(&action.target)?;
            for host in action.deployment.iter_mut().flat_map(|deployment| &mut deployment.site.hosts) {
                host.host_keys = self.ports.executor.host_keys(&host.target)?;
            }
        }
        if judged.decision != Decision::Deny {
            action.secrets.iter().try_for_each(|name| self.secrets()?.check(name))?;
        }
        Ok(judged)
    }

    /// Policy's verdict in the light of this moment's quotas and grants.
    pub(crate) fn weigh(
        &self,
        judged: &Verdict,
        action: &Action,
        stdin: &[u8],
        caller: &str,
    ) -> Result<(Verdict, Option<Grant>)> {
        if judged.decision != Decision::Deny
            && let Some(refusal) = self.ports.policy.ration(action, caller, &*self.ledger)?
        {
            return Ok((refusal, None));
        }
        if judged.decision == Decision::Ask
            && let Some((grant, verdict)) = self.find_grant(action, stdin, caller)?
        {
            return Ok((verdict, Some(grant)));
        }
        Ok((judged.clone(), None))
    }

    /// Reaches the targets of an action that is allowed, and gives the reason why it would not outlive its connection, if any.
    pub(crate) async fn prepare(
        &self,
        asked: Request<'_>,
        action: &Action,
        session: &Session,
    ) -> Result<Option<Error>> {
        if let Some(deployment) = action.deployment.as_ref().filter(|_| action.is_order()) {
            // An inspection reports a node that is away.
            if action.kind != Kind::Inspect {
                self.reach_hosts(deployment).await?;
            }
            return Ok(None);
        }
        self.ports.executor.hurry(&action.target);
        let reach = self.in_time(&action.target.name, self.ports.executor.reach(&action.target)).await?;
        // Opening the sandbox would restart it under a delegation's worker. The run's own start opens it later.
        if action.kind == Kind::Command
            && asked.parent().is_none()
            && !self.waits_for_delegation(action, &session.id)
        {
            self.open_sandbox(asked.caller, session).await?;
        }
        match reach.fragile.filter(|_| !action.kind.is_transfer() && action.batch().is_none()) {
            Some(error) if asked.is_detached() => Err(error),
            fragile => Ok(fragile),
        }
    }

    /// Stores the run with its evidence, unless the same request has got there first.
    pub(crate) fn enrol(
        &self,
        asked: Request<'_>,
        key: Option<IdempotencyKey>,
        action: Action,
        session: &Session,
        judged: &Verdict,
        fragile: Option<Error>,
    ) -> Result<Arc<Tracked>> {
        let (Request { caller, request, work }, _one_at_a_time) = (asked, self.admission.lock());
        if let Some(earlier) = self.find_repeated_run(asked, key.as_ref())? {
            return Ok(earlier);
        }
        self.check_session(asked, &action, session)?;
        // Others may have used up a quota or a grant meanwhile.
        let (verdict, grant) = self.weigh(judged, &action, request.stdin_bytes(), &caller.label())?;
        let is_prompt = verdict.decision == Decision::Allow && action.starts_at_once();
        let prepared = is_prompt.then(|| self.ports.executor.next_id(&action.target)).flatten();
        let (id, now) = (prepared.map_or_else(Id::random, Ok)?, self.ports.clock.now());
        let mut events =
            vec![Event::requested(caller, &action, request.reason.clone()), Event::Judged(verdict.clone())];
        events.extend(grant.map(|grant| self.use_grant(grant, &id)).transpose()?);
        if verdict.decision == Decision::Deny {
            events.push(Event::Ended(Outcome::without_exit(State::Denied, now, summary::by_rule(&verdict))));
        }
        // A run that is told to come back later must not have spent its key.
        let idempotency_key = key.filter(|_| verdict.instead.is_none()).map(|key| key.scoped);
        let mut run = Run {
            parent: asked.parent(),
            caller: caller.label(),
            name: request.name.clone(),
            reason: request.reason.clone(),
            idempotency_key,
            request_digest: work.digest(request),
            detached: asked.is_detached(),
            ..Run::new(id.clone(), session, action, verdict, now)
        };
        events.iter().try_for_each(|event| run.apply(event))?;
        let evidence: Vec<_> =
            events.into_iter().map(|event| Evidence { at: now, run_id: Some(id.clone()), event }).collect();
        self.ports.store.create_run(&run, request.stdin_bytes(), session, &evidence)?;
        if run.state == State::AwaitingApproval {
            self.ports.notify(&run);
        }
        let live = || Ok(Live { fragile, maybe_sent: false, ..Live::new(run, Offsets::default()) });
        self.ledger.track(&id, live)
    }
}
