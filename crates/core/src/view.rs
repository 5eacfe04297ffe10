//! What callers are told. Text from a run is rendered by [`crate::text`]; only [`RawOutput`] holds its exact bytes.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Action, AppReport, Bytes, Changes, Curve, Decision, Delegated, Error, Id, Inventory, Kind, Offsets,
    Placement, Previews, Process, Progress, State, Stream, Tier, Transferred, Verdict,
};

/// A run without its output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunBrief {
    /// The run's id.
    pub run_id: Id,
    /// Its session.
    pub session_id: Id,
    /// Its kind.
    pub kind: Kind,
    /// The target's name.
    pub target: String,
    /// Where it stands.
    pub state: State,
    /// False while the target does not answer; the state is then the last one known.
    pub reachable: bool,
    /// The command's exit code, 128+n for signal n.
    pub exit_code: Option<i32>,
    /// The caller's name for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The start of the shell line.
    pub command: String,
    /// When it was requested.
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    /// How long it has run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub elapsed_seconds: Option<f64>,
    /// What it waits for while it is queued.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_for: Option<String>,
    /// Its place in its node's queue for GPUs, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_position: Option<u32>,
    /// What its node has given it.
    #[serde(flatten)]
    pub placement: Placement,
    /// How far its files are, while they travel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Progress>,
    /// Processes that it left behind when it ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_running: Vec<Process>,
    /// Present if some of its output is lost for good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub output_dropped: bool,
    /// What may explain its end: requests that a sandbox blocked, a kill for lack of memory, a missing program.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// What happened, in words to relay to a person.
    pub summary: String,
    /// What to do now.
    pub next: String,
}

/// A run with some of its output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunView {
    /// The run.
    #[serde(flatten)]
    pub brief: RunBrief,
    /// A link for a person: its page in the dashboard, or for a run about an app, where that answers.
    pub url: Option<String>,
    /// The page of a run about an app.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_url: Option<String>,
    /// Standard output, without colours and overwritten progress frames.
    pub stdout: String,
    /// Standard error, likewise.
    pub stderr: String,
    /// Whether there is output that this answer leaves out.
    pub truncated: bool,
    /// Where to go on reading.
    pub cursor: String,
    /// A look ahead at the newest lines, when more output is waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<String>,
    /// Lines that matched the pattern or search. Absent if none has so far and more output is yet to be searched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub matches: Option<Vec<Match>>,
    /// What has become of its files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transfer: Option<Transferred>,
    /// What has come of a delegation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<Delegated>>,
    /// How its app stands.
    #[serde(flatten)]
    pub app: Option<Box<AppReport>>,
    /// More about the run, in a snapshot.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
}

/// A line that matched.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Match {
    /// Its stream.
    pub stream: Stream,
    /// The line, or the part around the match if it is long.
    pub line: String,
    /// Reads the log from this line on.
    pub cursor: String,
}

/// What a snapshot adds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Details {
    /// The shell line, up to 2,000 characters.
    pub command: String,
    /// The target's user@host.
    pub address: String,
    /// The directory.
    pub cwd: String,
    /// Names of the added variables.
    pub env_names: Vec<String>,
    /// Names of the secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
    /// The time limit.
    pub timeout_seconds: Option<u64>,
    /// Who asked.
    pub caller: String,
    /// What policy said.
    pub verdict: Verdict,
    /// Who approved.
    pub approver: Option<String>,
    /// The length of the output so far.
    pub output_bytes: Offsets,
    /// What it asked of its node, or the terms of its delegation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The runs that must succeed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<Id>,
    /// How it has used each of its cards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpu_use: Vec<Curve>,
}

/// News of several runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Followed {
    /// One item for each run asked for, in order.
    pub items: Vec<FollowItem>,
    /// Where to go on reading all of them.
    pub cursor: String,
}

/// News of one run among several.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum FollowItem {
    /// The run and its new output.
    Run(Box<RunView>),
    /// This run could not be followed.
    Error {
        /// The id as it was given.
        run_id: String,
        /// Why.
        error: Error,
    },
}

impl FollowItem {
    /// The run, or its error.
    pub fn into_result(self) -> crate::Result<RunView> {
        match self {
            Self::Run(run) => Ok(*run),
            Self::Error { error, .. } => Err(error),
        }
    }
}

/// Exact bytes of a run's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RawOutput {
    /// The run.
    pub brief: RunBrief,
    /// Standard output after the cursor.
    pub stdout: Bytes,
    /// Standard error after the cursor.
    pub stderr: Bytes,
    /// Where to go on reading.
    pub cursor: String,
    /// Whether more output exists already.
    pub truncated: bool,
    /// Whether the run is over and this is the last of its output.
    pub finished: bool,
    /// Why no more output arrives at the moment.
    pub trouble: Option<Error>,
}

/// A page of a list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Page<T> {
    /// The items.
    pub items: Vec<T>,
    /// Asks for the next page; null on the last.
    pub next_cursor: Option<String>,
}

/// What a stop did, or would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Stopped {
    /// The run afterwards.
    #[serde(flatten)]
    pub brief: RunBrief,
    /// In a dry run, allow: a stop needs no approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decision: Option<Decision>,
    /// In a dry run, the rule behind the decision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    /// Whether it was checked that no process of the run is left.
    pub gone: bool,
    /// The processes that were found, up to 40.
    pub processes: Vec<Process>,
    /// Those that outlived KILL, up to 40.
    pub survivors: Vec<Process>,
}

/// A target and whether it answers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TargetView {
    /// The name that requests use.
    pub target: String,
    /// The machine.
    pub host: Option<String>,
    /// The account.
    pub user: Option<String>,
    /// sandbox: nothing needs approval. dev: destructive or privileged commands do. production: all but inspection does.
    pub tier: Option<Tier>,
    /// Names that a run may give as its target, to have one of the nodes with that tag picked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// slurm, if its jobs go through that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler: Option<String>,
    /// What it has, if it was asked.
    #[serde(flatten)]
    pub inventory: Option<Inventory>,
    /// Whether it answered just now; absent if it was not asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reachable: Option<bool>,
    /// What is wrong with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<Error>,
}

/// All that a newcomer needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// The name under which your requests are recorded.
    pub caller: String,
    /// Where work can run.
    pub targets: Vec<TargetView>,
    /// The newest runs that are queued or running.
    pub running: Vec<RunBrief>,
    /// The newest runs that wait for a person.
    pub awaiting_approval: Vec<RunBrief>,
    /// The newest runs that are over.
    pub recent: Vec<RunBrief>,
    /// The directory that a new sandbox starts from; without one it starts empty.
    pub project: Option<String>,
    /// How many runs are unfinished.
    pub counts: Counts,
    /// The quota on previews of apps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previews: Option<Previews>,
    /// The counts, in words.
    pub summary: String,
    /// What to do now.
    pub next: String,
}

/// Numbers of runs by their state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    /// Those that wait for a person.
    pub awaiting_approval: usize,
    /// Those that wait for their turn.
    pub queued: usize,
    /// Those that have started.
    pub running: usize,
}

/// All that a person must see to approve a run. Sign the digest of this very action.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    /// The run's id.
    pub run_id: Id,
    /// What would run, and where.
    pub action: Action,
    /// Its standard input.
    pub stdin: Bytes,
    /// The files that it would write or delete, a line each. The action holds their digest.
    pub files: Vec<String>,
    /// Who asked.
    pub caller: String,
    /// Why they say that they want it.
    pub reason: Option<String>,
    /// Why policy asks.
    pub verdict: Verdict,
    /// When it was requested.
    pub created_at: Timestamp,
    /// Whether the caller may deny it.
    pub is_manageable: bool,
}

/// A session, without the values of its variables.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SessionView {
    /// Its id.
    pub session_id: Id,
    /// The target's name.
    pub target: String,
    /// The default directory.
    pub cwd: String,
    /// Names of the default variables.
    pub env_names: Vec<String>,
    /// When it was made.
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    /// What its sandbox started from: a project, a repository, or empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// Its sandbox's image.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// How many changed files, branches and stashes only its sandbox has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<usize>,
}

/// A session that was closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Closed {
    /// Its id.
    pub session_id: Id,
    /// What happened.
    pub summary: String,
}

/// A session's changes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Diff {
    /// The session.
    pub session_id: Id,
    /// The changes.
    #[serde(flatten)]
    pub changes: Changes,
    /// The counts, in words.
    pub summary: String,
    /// What to do now.
    pub next: String,
}

/// What was removed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collected {
    /// The number of runs removed.
    pub runs: u64,
    /// The bytes of their logs here.
    pub bytes: u64,
    /// The number of old runs kept, because their target did not answer or their processes live.
    pub kept: u64,
    /// The old runs kept because their snapshots hold outputs that were never pulled.
    pub unpulled: Vec<Id>,
    /// An error for each of the first 20 items that could not be removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<crate::Error>,
    /// The same in words.
    pub summary: String,
}
