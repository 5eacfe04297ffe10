//! A run's record and its state machine.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Approval, Decision, Delegated, Deployed, Error, ErrorCode, Event, Findings, Id, Kind, Meter,
    Offsets, Placement, Process, Result, Session, Transferred, Verdict, limits,
};

/// Where a run stands. All states after `running` are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It waits for a person.
    AwaitingApproval,
    /// It may run, and has not started yet.
    Queued,
    /// It has started.
    Running,
    /// It exited with 0.
    Succeeded,
    /// It exited with another code, or could not be started.
    Failed,
    /// Someone stopped it.
    Stopped,
    /// It was ended at its time limit.
    TimedOut,
    /// Policy or a person refused it.
    Denied,
    /// It was not approved, or not started, in time.
    Expired,
    /// Its process is gone with no exit record.
    Lost,
}

impl State {
    /// The states that can still change.
    pub const OPEN: [Self; 3] = [Self::AwaitingApproval, Self::Queued, Self::Running];

    /// Every state.
    pub const ALL: [Self; 10] = [
        Self::AwaitingApproval,
        Self::Queued,
        Self::Running,
        Self::Succeeded,
        Self::Failed,
        Self::Stopped,
        Self::TimedOut,
        Self::Denied,
        Self::Expired,
        Self::Lost,
    ];

    /// Whether the state can never change again.
    pub fn is_final(self) -> bool {
        !Self::OPEN.contains(&self)
    }

    /// The name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::AwaitingApproval => "awaiting_approval",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
            Self::TimedOut => "timed_out",
            Self::Denied => "denied",
            Self::Expired => "expired",
            Self::Lost => "lost",
        }
    }

    fn leads_to(self, next: Self) -> bool {
        use State::{
            AwaitingApproval, Denied, Expired, Failed, Lost, Queued, Running, Stopped, Succeeded, TimedOut,
        };
        match self {
            AwaitingApproval => matches!(next, Queued | Denied | Expired | Stopped),
            Queued => matches!(next, Running | Failed | Stopped | Denied | Expired | Lost),
            Running => matches!(next, Succeeded | Failed | Stopped | TimedOut | Lost),
            _ => false,
        }
    }
}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// Its final state.
    pub state: State,
    /// When it ended.
    pub ended_at: Timestamp,
    /// The command's exit code, 128+n for signal n.
    pub exit_code: Option<i32>,
    /// Why it ended so, where the state does not say it all.
    pub cause: Option<String>,
    /// The length of its output.
    pub output: Offsets,
    /// Whether some of its output is lost.
    pub output_dropped: bool,
    /// Processes that it left behind.
    pub left_running: Vec<Process>,
    /// Sentences on what the target did to it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Outcome {
    /// The outcome of a run that no target has reported on.
    pub(crate) fn without_exit(state: State, ended_at: Timestamp, cause: impl Into<String>) -> Self {
        Self {
            state,
            ended_at,
            exit_code: None,
            cause: Some(cause.into()),
            output: Offsets::default(),
            output_dropped: false,
            left_running: Vec::new(),
            notes: Vec::new(),
        }
    }
}

/// The stored record of one action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    /// Its id.
    pub id: Id,
    /// Its session.
    pub session_id: Id,
    /// What runs.
    pub action: Action,
    /// The run that it is a step of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Id>,
    /// The [`crate::Caller::label`] of who asked.
    pub caller: String,
    /// The caller's name for it.
    pub name: Option<String>,
    /// Why the caller says that they want it.
    pub reason: Option<String>,
    /// The caller's idempotency key.
    pub idempotency_key: Option<String>,
    /// Tells a repeated request from another one with the same key.
    pub request_digest: String,
    /// Whether the caller did not mean to wait for it.
    pub detached: bool,
    /// When it was requested.
    pub created_at: Timestamp,
    /// What policy said then.
    pub verdict: Verdict,
    /// Where it stands. Only [`Run::apply`] changes it.
    pub state: State,
    /// A person's approval.
    pub approval: Option<Approval>,
    /// The grant that stands in for one.
    pub grant_id: Option<Id>,
    /// When it stopped waiting here for the runs before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due_at: Option<Timestamp>,
    /// Whether its target has taken it into a queue.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enqueued: bool,
    /// What its node has given it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,
    /// When it started.
    pub started_at: Option<Timestamp>,
    /// What has become of its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transferred: Option<Transferred>,
    /// Set once someone has asked to stop it.
    pub stop_grace_seconds: Option<u64>,
    /// How it ended.
    pub outcome: Option<Outcome>,
    /// Whether the evidence has the digest of its output.
    pub sealed: bool,
    /// Its use of its model.
    #[serde(default, skip_serializing_if = "is_default")]
    pub meter: Meter,
    /// The result of a delegation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegated: Option<Box<Delegated>>,
    /// The result of an order about an app.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployed: Option<Box<Deployed>>,
    /// What its conductor must still know after a restart, in JSON. No event changes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub journal: BTreeMap<String, String>,
    /// What its output tells of. This is no evidence, so no event changes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub findings: Findings,
    /// Whether `recover` created this record. `action.cwd` is then empty if the directory is unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_adopted: bool,
    /// Whether it was adopted and may belong to another client. Retention leaves its directory on the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_foreign: bool,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Run {
    /// A run that nothing has happened to, with no labels. Its caller is that of `session`.
    pub(crate) fn new(
        id: Id,
        session: &Session,
        action: Action,
        verdict: Verdict,
        created_at: Timestamp,
    ) -> Self {
        Self {
            id,
            session_id: session.id.clone(),
            action,
            parent: None,
            caller: session.caller.clone(),
            name: None,
            reason: None,
            idempotency_key: None,
            request_digest: String::new(),
            detached: false,
            created_at,
            state: if verdict.decision == Decision::Allow { State::Queued } else { State::AwaitingApproval },
            verdict,
            approval: None,
            grant_id: None,
            due_at: None,
            enqueued: false,
            placement: None,
            started_at: None,
            transferred: None,
            stop_grace_seconds: None,
            outcome: None,
            sealed: false,
            meter: Meter::default(),
            delegated: None,
            deployed: None,
            journal: BTreeMap::new(),
            findings: Findings::default(),
            is_adopted: false,
            is_foreign: false,
        }
    }

    /// The journal entry with this `key`. An entry that does not decode is an error, because treating it as absent
    /// would execute its step again.
    pub fn read_journal<T: serde::de::DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.journal.get(key).map(|json| serde_json::from_str(json)).transpose().map_err(|cause| {
            Error::new(
                ErrorCode::Storage,
                format!("the journal entry {key:?} of run {} does not decode: {cause}", self.id),
                "The step was not executed again. Check its effects, then make a new request.",
            )
        })
    }

    /// The one transition function. An event that cannot happen in this state is refused and changes nothing.
    pub fn apply(&mut self, event: &Event) -> Result<()> {
        match event {
            Event::Approved(approval) => {
                self.enter(State::Queued)?;
                self.approval = Some(approval.clone());
            }
            Event::CredentialUsed { .. } => self.meter.ask(),
            Event::ModelAnswered(used) => self.meter.add(used, self.action.model.as_ref()),
            Event::Delegated(report) => self.delegated = Some(report.clone()),
            Event::Deployed(result) => self.deployed = Some(result.clone()),
            Event::Due { due_at } => self.due_at = Some(*due_at),
            Event::Enqueued if self.state == State::Queued => self.enqueued = true,
            Event::Enqueued => return Err(self.conflict()),
            Event::Placed(placement) => self.placement = Some(placement.clone()),
            Event::Started { started_at } => {
                self.enter(State::Running)?;
                self.started_at = Some(*started_at);
            }
            Event::Ended(outcome) if outcome.state.is_final() => {
                self.enter(outcome.state)?;
                self.outcome = Some(outcome.clone());
            }
            Event::Ended(_) => return Err(self.conflict()),
            Event::StopRequested { grace_seconds, .. } => self.stop_grace_seconds = Some(*grace_seconds),
            Event::Transferred(report) => self.transferred = Some(report.clone()),
            Event::Granted { grant_id, .. } => self.grant_id = Some(grant_id.clone()),
            Event::Output { .. } if self.is_unsealed() => self.sealed = true,
            Event::Output { .. } => return Err(self.conflict()),
            Event::Requested { .. }
            | Event::Judged(_)
            | Event::Stepped { .. }
            | Event::Refused { .. }
            | Event::ApprovalRejected { .. }
            | Event::Adopted { .. }
            | Event::GrantGiven { .. }
            | Event::GrantRevoked { .. }
            | Event::ConfigAccepted { .. }
            | Event::TokenMade { .. }
            | Event::TokenRevoked { .. }
            | Event::SessionClosed { .. }
            | Event::Recovered { .. }
            | Event::DatabaseRecovered { .. }
            | Event::Removed { .. } => {}
        }
        Ok(())
    }

    fn enter(&mut self, next: State) -> Result<()> {
        if !self.state.leads_to(next) {
            return Err(self.conflict());
        }
        self.state = next;
        Ok(())
    }

    pub(crate) fn conflict(&self) -> Error {
        let message = format!("run {} is not waiting for that: its state is {}", self.id, self.state.name());
        Error::new(ErrorCode::Conflict, message, "Look at the run, and request a new one if you need it.")
    }

    /// Whether it waits here for the runs before it, so that its target knows nothing of it.
    pub(crate) fn is_held_back(&self) -> bool {
        self.state == State::Queued && !self.action.after.is_empty() && self.due_at.is_none()
    }

    /// Whether it has ended, and processes of it were still there at the last look.
    pub(crate) fn has_leftovers(&self) -> bool {
        self.outcome.as_ref().is_some_and(|outcome| !outcome.left_running.is_empty())
    }

    /// Whether it is a command that was let through to a snapshot of its project.
    pub(crate) fn has_snapshot(&self) -> bool {
        let was_let_through = self.verdict.decision == Decision::Allow || self.approval.is_some();
        self.action.kind == Kind::Command && self.action.transfer.is_some() && was_let_through
    }

    /// The pushed directory and the id of the command's snapshot. An adopted run has them only in its directory.
    pub fn find_snapshot(&self) -> Option<(&str, Id)> {
        match &self.action.transfer {
            Some(transfer) => {
                (self.action.kind == Kind::Command).then(|| (&*transfer.remote, transfer.id.clone()))
            }
            None => crate::Transfer::parse_snapshot_path(&self.action.cwd).filter(|_| self.is_adopted),
        }
    }

    pub(crate) fn has_in_snapshot(&self, directory: &str) -> bool {
        self.find_snapshot().is_some_and(|(_, snapshot_id)| directory.contains(snapshot_id.as_str()))
    }

    /// Whether it has run and ended, and the evidence still lacks the digest of its output.
    pub fn is_unsealed(&self) -> bool {
        self.started_at.is_some() && self.outcome.is_some() && !self.sealed
    }

    /// When it let go of its GPUs, if it had any.
    pub fn gpus_until(&self) -> Option<Timestamp> {
        self.outcome.as_ref().filter(|_| self.action.gpus() > 0).map(|outcome| outcome.ended_at)
    }

    /// When the run expires unless it has started, or, once it has, when it is not taken up again any more. A
    /// delegation has a time limit of its own.
    pub fn deadline(&self) -> Timestamp {
        if let Some(started_at) = self.started_at {
            let end = started_at.checked_add(limits::RESUME_WINDOW).ok();
            return end.filter(|_| self.action.kind != Kind::Delegate).unwrap_or(Timestamp::MAX);
        }
        if self.state == State::Queued && !self.action.after.is_empty() {
            let due = self.due_at.and_then(|due_at| due_at.checked_add(limits::START_WINDOW).ok());
            return due.unwrap_or(Timestamp::MAX);
        }
        let window = match (&self.approval, self.verdict.decision) {
            (Some(approval), _) => return approval.expires_at,
            (None, Decision::Ask) => limits::APPROVAL_WAIT,
            (None, _) => limits::START_WINDOW,
        };
        self.created_at.checked_add(window).unwrap_or(Timestamp::MAX)
    }
}
