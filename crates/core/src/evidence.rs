//! What happened, for the record. The same events drive [`crate::Run::apply`].

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Approval, Caller, Delegated, Deployed, Error, Id, Input, Job, Kind, ModelUse, NodeIdentities,
    Outcome, Placement, SignedTerms, Transferred, Verdict,
};

/// Something that happened to a request.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// Someone asked for an action.
    Requested {
        /// Who asked.
        caller: String,
        /// The action's kind.
        kind: Kind,
        /// The target's name.
        target: String,
        /// Its `user@host`.
        address: String,
        /// The shell line.
        command: String,
        /// The directory.
        cwd: String,
        /// Names of the variables. Their values are covered by the digest only.
        env_names: Vec<String>,
        /// Length and digest of the standard input.
        stdin: Option<Input>,
        /// Whether it gets a terminal.
        terminal: bool,
        /// The time limit.
        timeout_seconds: Option<u64>,
        /// Names of the credentials.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        credentials: Vec<String>,
        /// Names of the secrets.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        secrets: Vec<String>,
        /// The fingerprints that an approval holds it to.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        host_keys: Vec<String>,
        /// The digest of the files that it carries.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        files: Option<String>,
        /// What it asks of its node.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        job: Option<Box<Job>>,
        /// The worker, the model and the bounds of a delegation.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        delegation: Option<String>,
        /// What it does to an app, and how that differs from what is live.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        deployment: Vec<String>,
        /// The runs that must succeed first.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        after: Vec<Id>,
        /// Why they say that they want it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        /// The [`Action::digest`].
        digest: String,
    },
    /// Policy gave its verdict.
    Judged(Verdict),
    /// The request was turned away before it became a run.
    Refused {
        /// Who asked.
        caller: String,
        /// The target that they named.
        target: Option<String>,
        /// The start of the shell line.
        command: String,
        /// Why.
        error: Error,
    },
    /// A person approved it.
    Approved(Approval),
    /// A grant stood in for a person.
    Granted {
        /// The grant.
        grant_id: Id,
        /// Who gave it.
        approver: String,
    },
    /// A person gave a grant.
    GrantGiven {
        /// Who did.
        approver: String,
        /// What they signed.
        #[serde(flatten)]
        signed: SignedTerms,
    },
    /// Someone took a grant back.
    GrantRevoked {
        /// The grant.
        grant_id: Id,
        /// Who did.
        caller: String,
    },
    /// A config took effect.
    ConfigAccepted {
        /// The [`crate::sha256`] of its text.
        sha256: String,
        /// The signature, unless it loosened nothing or there was no approver yet.
        approval: Option<Approval>,
        /// The identity that each node is bound to. Absent from the entries of versions that bound none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        nodes: Option<NodeIdentities>,
    },
    /// A token was made.
    TokenMade {
        /// Its name.
        name: String,
        /// What it allows, and until when.
        terms: String,
        /// Who made it.
        caller: String,
    },
    /// A token was revoked.
    TokenRevoked {
        /// Its name.
        name: String,
        /// Who revoked it.
        caller: String,
    },
    /// Someone offered an approval that was not valid.
    ApprovalRejected {
        /// Who offered it.
        caller: String,
        /// What was wrong.
        error: Error,
    },
    /// The runs before it have succeeded, or its node can wait for them.
    Due {
        /// When that was seen.
        due_at: Timestamp,
    },
    /// The target took it, to start it by itself.
    Enqueued,
    /// The target gave it cards, or a job of Slurm.
    Placed(Placement),
    /// The target confirmed that the run has started.
    Started {
        /// When it did.
        started_at: Timestamp,
    },
    /// Its files were moved.
    Transferred(Transferred),
    /// It sent a request with a credential.
    CredentialUsed {
        /// The credential's name.
        credential: String,
        /// The method and the path, and the refs of a push.
        request: String,
    },
    /// Its model has answered, or failed to.
    ModelAnswered(ModelUse),
    /// Its delegation has a result.
    Delegated(Box<Delegated>),
    /// A step of its deployment has ended.
    Stepped {
        /// Its name.
        step: String,
        /// Its target's.
        target: String,
        /// Whether it did what it should.
        succeeded: bool,
    },
    /// Its deployment has a result.
    Deployed(Box<Deployed>),
    /// Someone closed a session.
    SessionClosed {
        /// Who did.
        caller: String,
        /// Which session, and what was given up with it.
        summary: String,
    },
    /// Someone asked to stop it.
    StopRequested {
        /// Who asked.
        caller: String,
        /// The time between TERM and KILL.
        grace_seconds: u64,
    },
    /// It reached its final state.
    Ended(Outcome),
    /// Its output has arrived, as it was at its end and with secrets masked.
    Output {
        /// Length and digest of the standard output.
        stdout: Input,
        /// Those of the standard error.
        stderr: Input,
    },
    /// The store found entries that it had not signed: after a crash its own, otherwise someone else's.
    Adopted {
        /// The sequence number of the first.
        first: u64,
        /// That of the last.
        last: u64,
    },
    /// The store had lost the run, which was adopted from its node.
    Recovered {
        /// Who adopted it.
        caller: String,
        /// The node's name.
        target: String,
        /// The node's `user@host`.
        address: String,
        /// The start of the command, according to the node.
        command: String,
        /// Whether this state directory started the run.
        own: bool,
    },
    /// The database was recovered after a loss.
    DatabaseRecovered {
        /// Who recovered it.
        caller: String,
        /// The number of earlier entries that it lacks.
        missing_entries: u64,
    },
    /// Its record and logs were removed.
    Removed {
        /// Who asked for that.
        caller: String,
    },
}

impl Event {
    pub(crate) fn requested(caller: &Caller, action: &Action, reason: Option<String>) -> Self {
        let applied = action.apply.as_ref().map(|apply| &apply.digest);
        let released =
            action.deployment.as_ref().and_then(|deployment| deployment.release.as_ref()?.files.as_ref());
        let pushed =
            action.transfer.as_ref().or(released).and_then(|transfer| Some(&transfer.listed()?.digest));
        Self::Requested {
            caller: caller.label(),
            kind: action.kind,
            target: action.target.name.clone(),
            address: action.target.address(),
            command: action.command.clone(),
            cwd: action.cwd.clone(),
            env_names: action.env.keys().cloned().collect(),
            stdin: action.stdin.clone(),
            terminal: action.terminal,
            timeout_seconds: action.timeout_seconds,
            credentials: action.credentials.clone(),
            secrets: action.secrets.clone(),
            host_keys: action.host_keys.clone(),
            files: applied.or(pushed).cloned(),
            job: action.job.clone().map(Box::new),
            delegation: action.delegation.as_ref().map(|delegation| delegation.describe()),
            deployment: action
                .deployment
                .iter()
                .flat_map(|deployment| {
                    [deployment.describe()].into_iter().chain(deployment.differences.clone())
                })
                .collect(),
            after: action.after.clone(),
            reason,
            digest: action.digest(),
        }
    }
}

/// An event with its time and run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evidence {
    /// When runward learned of it.
    pub at: Timestamp,
    /// The run, unless the request never became one.
    pub run_id: Option<Id>,
    /// What happened.
    #[serde(flatten)]
    pub event: Event,
}

/// Evidence as the store holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its place in the log, from 1.
    pub sequence: u64,
    /// The evidence.
    #[serde(flatten)]
    pub evidence: Evidence,
    /// Covers this entry and all before it.
    pub hash: String,
}
