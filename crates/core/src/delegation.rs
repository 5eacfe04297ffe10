//! A coding task for a worker agent, its result, and the port that sees it through.

use std::collections::BTreeMap;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{count, dollars};
use crate::{Authorized, Caller, Id, Model, Result, Run, Spent, Stage, Status, Tool, limits};

/// What a worker may do to its workspace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Only read it.
    Inspect,
    /// Change it.
    #[default]
    Fix,
}

/// Asks to hand a task to a worker in a sandbox.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct DelegateRequest {
    /// What to do or find out. The worker knows nothing else.
    #[schemars(length(min = 1, max = limits::TASK_BYTES))]
    pub task: String,
    /// fix (the default) may change files; inspect has them read-only, and answers a question.
    pub mode: Option<Mode>,
    /// Shell lines that must exit with 0. runward runs them after the worker has ended.
    #[serde(default)]
    #[schemars(inner(length(max = limits::TEXT_BYTES)))]
    pub check: Vec<String>,
    /// How often the worker may try; failed checks go back to it. Default: 1.
    #[schemars(range(min = 1, max = limits::TRIES))]
    pub tries: Option<u32>,
    /// The files, directories or globs that may change, from the project's root. Default: all.
    #[serde(default)]
    pub paths: Vec<String>,
    /// The most lines that may be added and removed.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub max_diff_lines: Option<u32>,
    /// Go on in an earlier session, with its files and conversation. Its mode, checks and bounds stay, unless you give others.
    pub session_id: Option<String>,
    /// Start from a clone of this git repository instead of the project.
    pub repo: Option<String>,
    /// The branch of repo.
    pub branch: Option<String>,
    /// Work in this container image instead of with the host's programs.
    pub image: Option<String>,
    /// provider/model. Default: the session's, else the config's.
    pub model: Option<String>,
    /// opencode, codex, claude, or one of the config. Default: likewise.
    pub worker: Option<String>,
    /// For the worker and the checks together. Default: 30 minutes.
    #[schemars(range(min = 1, max = limits::TIMEOUT_SECONDS))]
    pub timeout_seconds: Option<u64>,
    /// End a worker that is silent for this long. Default: 10 minutes.
    #[schemars(range(min = 1, max = limits::TIMEOUT_SECONDS))]
    pub idle_seconds: Option<u64>,
    /// The most requests to the model. Default: 100.
    #[schemars(range(min = 1, max = limits::STEPS))]
    pub max_steps: Option<u32>,
    /// The most tokens of input and output.
    #[schemars(range(min = 1, max = u32::MAX))]
    pub max_tokens: Option<u64>,
    /// The most dollars.
    pub max_cost: Option<f64>,
    /// Wait this long for the result, instead of answering at once.
    #[schemars(range(max = limits::WAIT_SECONDS))]
    pub wait_seconds: Option<u64>,
    /// Any unique text. The same request and key return the first run.
    #[schemars(length(min = 1, max = limits::LABEL_BYTES))]
    pub idempotency_key: Option<String>,
    /// A label for lists.
    #[schemars(length(min = 1, max = limits::LABEL_BYTES))]
    pub name: Option<String>,
    /// Why, for the person who may have to approve.
    pub reason: Option<String>,
    /// Only check the request and say what policy decides.
    #[serde(default)]
    pub dry_run: bool,
}

/// A [`DelegateRequest`] with every default filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delegation {
    /// The task.
    pub task: String,
    /// Its mode.
    pub mode: Mode,
    /// The worker's program, under the worker's name.
    pub worker: Tool,
    /// What the operator has added to its arguments.
    pub arguments: Vec<String>,
    /// And to its variables.
    pub env: BTreeMap<String, String>,
    /// The worker's own name for the conversation to go on with.
    pub conversation: Option<String>,
    /// Its model and budget.
    pub model: Model,
    /// The checks.
    pub checks: Vec<String>,
    /// How often the worker may try.
    pub tries: u32,
    /// The time for the worker and the checks.
    pub seconds: u64,
    /// How long the worker may be silent.
    pub idle_seconds: u64,
    /// What may change; empty for all.
    pub paths: Vec<String>,
    /// The largest diff.
    pub diff_lines: Option<u32>,
}

/// What has come of a delegation, by runward's own measure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Judgement {
    /// An inspection has an answer.
    Answered,
    /// Files have changed within the bounds, and all checks pass.
    Fixed,
    /// The worker has changed nothing, and no check fails.
    Unchanged,
    /// A check fails.
    ChecksFailed,
    /// It has passed a bound.
    OutOfBounds,
    /// It could not finish, or has a question.
    Blocked,
}

/// A file that differs from the project.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Touched {
    /// Its path.
    pub path: String,
    /// How it differs.
    pub status: Status,
    /// Lines added.
    pub added: u64,
    /// Lines removed.
    pub removed: u64,
}

/// All that a session's workspace has and the project lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Measured {
    /// The first of the files.
    pub files: Vec<Touched>,
    /// How many there are.
    pub total_files: usize,
    /// Lines added in all.
    pub added: u64,
    /// Lines removed in all.
    pub removed: u64,
    /// How many of the files have changed in the project too. Their lines are counted against the project's.
    #[serde(default)]
    pub conflicts: usize,
    /// Stands for exactly these changes, when they are applied.
    pub digest: String,
}

/// A check as runward ran it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Checked {
    /// The start of its shell line.
    pub command: String,
    /// Whether it exited with 0.
    pub passed: bool,
    /// Its exit code.
    pub exit_code: Option<i32>,
    /// The run that has its whole output.
    pub run_id: Id,
    /// The end of that, for the first that failed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

/// The result of a delegation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Delegated {
    /// What has come of it.
    pub outcome: Judgement,
    /// Why it is out of bounds or blocked; for another outcome, what to beware of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// What the worker needs the caller to decide.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// The worker's final message. Nothing has verified it. A long one is whole at the end of the log.
    pub worker_claim: String,
    /// The changes, as runward measured them.
    pub changes: Measured,
    /// The checks of the last try.
    pub checks: Vec<Checked>,
    /// How often the worker has tried.
    pub tries: u32,
    /// What it has used of the model.
    pub usage: Spent,
}

impl Delegation {
    /// The worker, the model and all bounds, in words.
    pub fn describe(&self) -> String {
        let Self { model, .. } = self;
        let time = |seconds| crate::text::duration(std::time::Duration::from_secs(seconds));
        let bounds = [
            Some(time(self.seconds)),
            Some(count(model.steps as usize, "step")),
            model.tokens.map(|tokens| format!("{tokens} tokens")),
            model.microdollars.map(dollars),
            self.diff_lines.map(|lines| count(lines as usize, "changed line")),
            (!self.paths.is_empty()).then(|| format!("the paths {}", self.paths.join(" "))),
        ];
        let (bounds, verb) = (
            bounds.into_iter().flatten().collect::<Vec<_>>().join(", "),
            if self.mode == Mode::Fix { "change" } else { "only read" },
        );
        format!(
            "{} with {}/{} may {verb} its workspace, within {bounds}",
            self.worker.name, model.provider, model.name
        )
    }
}

impl Delegated {
    /// Whether the run counts as a success.
    pub fn is_success(&self) -> bool {
        matches!(self.outcome, Judgement::Answered | Judgement::Fixed)
    }

    /// The result in words.
    pub fn describe(&self) -> String {
        let Measured { total_files, added, removed, .. } = self.changes;
        let changes = format!("{} changed (+{added} -{removed})", count(total_files, "file"));
        let checks = match self.checks.iter().filter(|check| check.passed).count() {
            _ if self.checks.is_empty() => "no check was run".into(),
            passed => format!("{passed} of {} passed", count(self.checks.len(), "check")),
        };
        let cause = &self.cause.as_deref().map(crate::summary::sentence).unwrap_or_default();
        let headline = match self.outcome {
            Judgement::Answered => "Answered; the answer is the worker's own claim.".into(),
            Judgement::Fixed => format!("Fixed: {changes}, and {checks}."),
            Judgement::Unchanged if total_files > 0 => {
                format!("Unchanged by the worker: the session has {changes} otherwise, and {checks}.")
            }
            Judgement::Unchanged => format!("Unchanged: the worker has left no change, and {checks}."),
            Judgement::ChecksFailed => format!("Checks failed: {changes}, and {checks}."),
            Judgement::OutOfBounds => format!("Out of bounds: {cause} {changes}."),
            Judgement::Blocked => format!("Blocked: {cause} {changes}."),
        };
        let is_told = cause.is_empty() || headline.contains(cause);
        let headline = if is_told { headline } else { format!("{headline} {cause}") };
        let headline = match self.changes.conflicts {
            0 => headline,
            both => format!(
                "{headline} {} changed in the project too, and is counted against that.",
                count(both, "file")
            ),
        };
        let Spent { steps, microdollars, .. } = self.usage;
        let cost = microdollars.map(|cost| format!(", {}", dollars(cost))).unwrap_or_default();
        format!("{headline} It took {}, {} tokens{cost}.", count(steps as usize, "step"), self.usage.tokens())
    }
}

/// Knows the workers, and takes a delegation through its steps.
#[async_trait]
pub trait Delegator: Send + Sync {
    /// Checks a request and fills in its defaults. `earlier` are the delegations of its session, newest first.
    fn plan(&self, caller: &Caller, request: &DelegateRequest, earlier: &[Run]) -> Result<Delegation>;

    /// Returns the limits on model requests for an agent's command that uses `credentials`. They equal the
    /// default limits of a delegation.
    fn plan_budget(&self, _credentials: &[String]) -> Option<crate::Budget> {
        None
    }

    /// The shell lines of its steps, as far as they are known beforehand.
    fn lines(&self, delegation: &Delegation) -> Vec<String>;

    /// It is called again after a restart, and must then ask `stage` for the same steps and say the same lines.
    async fn conduct(&self, run: &Authorized, stage: &Stage) -> Result<Delegated>;
}
