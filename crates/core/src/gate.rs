//! The last check before a run is sent to its target. Nothing else can make an [`Authorized`].

use std::time::Duration;

use crate::{
    Action, Decision, Error, ErrorCode, Id, Input, Reach, Result, Run, Runward, Secret, State, Target,
    approval_statement, limits, summary,
};

/// An action that policy allows or a person has approved, whose intent is in the store.
///
/// ```compile_fail
/// # fn forge(id: runward_core::Id, action: runward_core::Action) {
/// let forged = runward_core::Authorized { id, action, stdin: vec![], secrets: vec![], withheld: vec![], after: vec![], in_doubt_for: Default::default() };
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Authorized {
    id: Id,
    action: Action,
    stdin: Vec<u8>,
    secrets: Vec<(String, Secret)>,
    withheld: Vec<String>,
    after: Vec<Id>,
    in_doubt_for: Duration,
}

impl Authorized {
    /// How long ago an earlier attempt may have started it; zero on the first. A target that has crashed since then
    /// may have lost its claim of the id, and must report the run as absent instead of starting it.
    pub fn in_doubt_for(&self) -> Duration {
        self.in_doubt_for
    }

    /// The run's id, by which starting is idempotent.
    pub fn id(&self) -> &Id {
        &self.id
    }

    /// What to run, and where.
    pub fn action(&self) -> &Action {
        &self.action
    }

    /// The standard input. Empty means closed.
    pub fn stdin(&self) -> &[u8] {
        &self.stdin
    }

    /// The secrets by name. They must go into no argument list and no file.
    pub fn secrets(&self) -> &[(String, Secret)] {
        &self.secrets
    }

    /// The runs on the same target that must succeed before it starts. The target waits for them.
    pub fn after(&self) -> &[Id] {
        &self.after
    }

    /// The patterns of [`crate::Policy::withheld`].
    pub fn withheld(&self) -> &[String] {
        &self.withheld
    }

    /// A step of what this one was judged and approved for.
    pub(crate) fn step(
        &self,
        id: Id,
        action: Action,
        stdin: Vec<u8>,
        secrets: Vec<(String, Secret)>,
        in_doubt_for: Duration,
    ) -> Self {
        Self { id, action, stdin, secrets, withheld: Vec::new(), after: Vec::new(), in_doubt_for }
    }

    pub(crate) fn withholding(self, withheld: Vec<String>) -> Self {
        Self { withheld, ..self }
    }
}

/// Whether a queued run may be sent to its target now.
pub(crate) enum Gate {
    Open(Box<Authorized>),
    /// If it has not started already, it ends in this state for this reason.
    Shut(State, String),
}

/// Refuses a target whose key is none of the `approved` ones, if there are any.
pub fn check_host_key(target: &str, presented: Option<&str>, approved: &[String]) -> Result<()> {
    let is_other = |key: &&str| !approved.is_empty() && approved.iter().all(|approved| approved != key);
    presented.filter(is_other).map_or(Ok(()), |key| {
        let message = format!("{target} presents the host key {key}, which is not the one that was approved");
        Err(Error::new(ErrorCode::HostKeyChanged, message, "Check the node, and request it again."))
    })
}

impl Runward {
    /// Checks a queued run afresh before each attempt to start it, trusting no stored verdict. `reach` is what the
    /// target has just shown, if it was asked.
    pub(crate) fn gate(&self, run: &Run, target: &Target, reach: &Reach, maybe_sent: bool) -> Result<Gate> {
        let denied = |cause: String| Ok(Gate::Shut(State::Denied, cause));
        let now = self.ports.clock.now();
        if run.stop_grace_seconds.is_some() {
            return Ok(Gate::Shut(State::Stopped, "It had not started.".into()));
        }
        if now >= run.deadline() {
            return Ok(Gate::Shut(State::Expired, "Its target could not be reached in time.".into()));
        }
        if let Some(problem) = summary::missing_from_snapshot(run) {
            return Ok(Gate::Shut(State::Failed, problem));
        }
        let (name, address) = (&target.name, target.address());
        if address != run.action.target.address() {
            return denied(format!("{name} now stands for {address}, which was not what was judged."));
        }
        let stdin = if run.action.stdin.is_some() { self.ports.store.stdin(&run.id)? } else { Vec::new() };
        if Input::of(&stdin) != run.action.stdin {
            return denied("Its stored stdin is not what was judged.".into());
        }
        let mut action = Action { target: target.clone(), ..run.action.clone() };
        let verdict = self.ports.policy.judge(&action, &stdin, &run.caller)?;
        let host_keys = match (verdict.decision, &run.approval, &run.grant_id) {
            (Decision::Allow, ..) => Vec::new(),
            (Decision::Deny, ..) | (Decision::Ask, None, None) => return denied(summary::by_rule(&verdict)),
            (Decision::Ask, Some(approval), _) => {
                let statement = approval_statement(&run.id, &run.action, approval.expires_at);
                if let Err(error) = self.ports.policy.verify(&statement, &approval.signature) {
                    return denied(format!("Its approval no longer counts: {error}."));
                }
                action.host_keys.clone()
            }
            (Decision::Ask, None, Some(id)) => match self.stored_grant(id)? {
                Some(grant)
                    if grant.serves(&run.id, now) && self.covers(&grant, &action, &stdin, &run.caller)? =>
                {
                    grant.signed.terms.host_keys
                }
                _ => return denied(format!("Grant {id} has expired, was revoked or does not cover it.")),
            },
        };
        if let Err(error) = check_host_key(name, reach.host_key.as_deref(), &host_keys) {
            return denied(summary::sentence(&error.message));
        }
        let lend = |name: &String| Ok((name.clone(), self.secrets()?.lend(&run.id, name)?));
        let secrets = match action.secrets.iter().map(lend).collect() {
            Ok(secrets) => secrets,
            Err(error) => return Ok(Gate::Shut(State::Failed, summary::explain(&error))),
        };
        let left = now.duration_until(run.deadline()).unsigned_abs();
        let in_doubt_for =
            if maybe_sent { limits::START_WINDOW.saturating_sub(left) } else { Duration::ZERO };
        let is_approved = verdict.decision == Decision::Ask && run.approval.is_some();
        if !is_approved
            && let Some(prelude) = self.ports.policy.build_prelude(&action, &stdin, &run.caller)?
        {
            action.command.insert_str(0, &prelude);
        }
        let withheld = match action.transfer {
            Some(_) => self.ports.policy.withheld(&action, &run.caller, is_approved)?,
            None => Vec::new(),
        };
        Ok(Gate::Open(Box::new(Authorized {
            id: run.id.clone(),
            action,
            stdin,
            secrets,
            withheld,
            after: self.unfinished_before(run)?,
            in_doubt_for,
        })))
    }
}
