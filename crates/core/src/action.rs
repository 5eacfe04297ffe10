//! What is asked, where and by whom.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Apply, Batch, Budget, Delegation, Deployment, Id, Job, Model, Sandbox, Transfer};

/// How much policy lets happen on a target without a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    /// Nothing asks, since nothing reaches beyond the sandbox.
    Sandbox,
    /// Only destructive or privileged commands ask.
    Dev,
    /// Everything but inspection asks.
    #[default]
    Production,
}

impl Tier {
    /// The name in config and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sandbox => "sandbox",
            Self::Dev => "dev",
            Self::Production => "production",
        }
    }
}

/// A place where work happens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// The name that requests use.
    pub name: String,
    /// Its tier.
    pub tier: Tier,
    /// The account that runs the work.
    pub user: String,
    /// The machine, with its port if that is not the usual one.
    pub host: String,
}

impl Target {
    /// `user@host`. An action is only ever started at the address that it was judged for.
    pub fn address(&self) -> String {
        format!("{}@{}", self.user, self.host)
    }
}

/// The kinds of run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A shell line.
    Command,
    /// Bringing a sandbox's changes to the project.
    Apply,
    /// Sending files to a node.
    Push,
    /// Fetching files from a node.
    Pull,
    /// A task for a worker agent.
    Delegate,
    /// Making a new release of an app live.
    Deploy,
    /// Making an earlier one live.
    Rollback,
    /// Ending an app, or removing some of its data.
    Delete,
    /// Looking at an app, its log or its data.
    Inspect,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 9] = [
        Self::Command,
        Self::Apply,
        Self::Push,
        Self::Pull,
        Self::Delegate,
        Self::Deploy,
        Self::Rollback,
        Self::Delete,
        Self::Inspect,
    ];

    /// The name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Apply => "apply",
            Self::Push => "push",
            Self::Pull => "pull",
            Self::Delegate => "delegate",
            Self::Deploy => "deploy",
            Self::Rollback => "rollback",
            Self::Delete => "delete",
            Self::Inspect => "inspect",
        }
    }

    /// Whether it is a deploy or a rollback.
    pub fn makes_live(self) -> bool {
        matches!(self, Self::Deploy | Self::Rollback)
    }

    /// Whether it consists of steps, which a conductor starts.
    pub(crate) fn has_steps(self) -> bool {
        !self.is_on_target() && !self.is_transfer()
    }

    /// Whether an executor starts it, so that it has a record and processes on its target.
    pub(crate) fn is_on_target(self) -> bool {
        matches!(self, Self::Command | Self::Apply)
    }

    /// Whether it only moves files, so that nothing of it runs on the target by itself.
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::Push | Self::Pull)
    }
}

/// Stands for bytes that the store keeps apart: a run's input, or its output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// Its length.
    pub bytes: u64,
    /// Its [`sha256`].
    pub sha256: String,
}

impl Input {
    /// Describes `stdin`, unless it is empty.
    pub fn of(stdin: &[u8]) -> Option<Self> {
        (!stdin.is_empty()).then(|| Self { bytes: stdin.len() as u64, sha256: sha256(stdin) })
    }
}

/// A request with every default filled in: what policy judges, a person approves and an executor starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Action {
    /// Its kind.
    pub kind: Kind,
    /// Where it runs.
    pub target: Target,
    /// The shell line, or for another kind what it would be in the CLI.
    pub command: String,
    /// Absolute, or starting with `~` for the account's home.
    pub cwd: String,
    /// Variables added to the target's own.
    pub env: BTreeMap<String, String>,
    /// Standard input. Without it, stdin is closed.
    pub stdin: Option<Input>,
    /// Whether it gets a pseudo-terminal.
    pub terminal: bool,
    /// The time limit, enforced on the target.
    pub timeout_seconds: Option<u64>,
    /// The sandbox that it runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    /// The credentials that it may use through the sandbox's proxy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub credentials: Vec<String>,
    /// The secrets that it gets, each as the variable of its name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// If a person has a say: the fingerprints recorded for the target. It starts only where one of them is presented.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_keys: Vec<String>,
    /// For the kind `apply`, the changes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apply: Option<Apply>,
    /// The files of a push or pull, or those of the snapshot that a command runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transfer>,
    /// What it gets of its node beyond a shell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Job>,
    /// The runs that must have succeeded before it starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Id>,
    /// For the kind `delegate`, the task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delegation: Option<Box<Delegation>>,
    /// The model to which the proxy holds its use of that model's credential.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Model>,
    /// The app that it is about, and what is done to that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployment: Option<Box<Deployment>>,
    /// For an agent's command with credentials, the limits on its requests to models.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budget: Option<Budget>,
}

impl Action {
    /// A shell line in the target's home directory, with nothing else set.
    pub fn new(target: Target, command: impl Into<String>) -> Self {
        Self {
            kind: Kind::Command,
            target,
            command: command.into(),
            cwd: "~".into(),
            env: BTreeMap::new(),
            stdin: None,
            terminal: false,
            timeout_seconds: None,
            sandbox: None,
            credentials: Vec::new(),
            secrets: Vec::new(),
            host_keys: Vec::new(),
            apply: None,
            transfer: None,
            job: None,
            after: Vec::new(),
            delegation: None,
            model: None,
            deployment: None,
            budget: None,
        }
    }

    /// How many GPUs it holds while it runs.
    pub fn gpus(&self) -> u32 {
        match (&self.job, &self.sandbox) {
            (Some(job), _) => job.gpus * self.batch().map_or(1, |batch| batch.nodes),
            (None, Some(sandbox)) if self.kind == Kind::Command => sandbox.gpus,
            _ => 0,
        }
    }

    /// Its job, its delegation or its deployment, in words.
    pub fn asks_for(&self) -> Option<String> {
        self.job
            .as_ref()
            .map(Job::describe)
            .or(self.delegation.as_deref().map(Delegation::describe))
            .or(self.deployment.as_deref().map(Deployment::describe))
    }

    /// The id under which files or values are kept for it.
    pub(crate) fn set_aside(&self) -> Option<&Id> {
        let release = self.deployment.as_ref().and_then(|deployment| deployment.release.as_ref());
        self.transfer.as_ref().map(|transfer| &transfer.id).or(release.map(|release| &release.id))
    }

    /// Whether it is a command that waits for no files, cards or other runs.
    pub fn starts_at_once(&self) -> bool {
        self.kind == Kind::Command && self.transfer.is_none() && self.job.is_none() && self.after.is_empty()
    }

    /// Set if it goes through Slurm.
    pub fn batch(&self) -> Option<&Batch> {
        self.job.as_ref()?.batch.as_ref()
    }

    /// The SHA-256 of this action as compact JSON.
    pub fn digest(&self) -> String {
        digest_json(self)
    }
}

#[expect(clippy::expect_used, reason = "JSON fails only for maps whose keys are not strings")]
pub(crate) fn digest_json(value: &impl Serialize) -> String {
    sha256(&serde_json::to_vec(value).expect("plain data"))
}

/// The SHA-256 of `bytes` in hexadecimal.
pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// A place to continue: one target, and defaults for its runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// Its id.
    pub id: Id,
    /// The target's name.
    pub target: String,
    /// The default directory.
    pub cwd: String,
    /// The default variables.
    pub env: BTreeMap<String, String>,
    /// When it was made.
    pub created_at: Timestamp,
    /// Whether it was asked for, as against made for a run that named none.
    pub named: bool,
    /// Whether it takes no more runs.
    pub closed: bool,
    /// Its sandbox.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<Sandbox>,
    /// The [`crate::Caller::label`] of who made it.
    #[serde(default)]
    pub caller: String,
}
