//! What callers ask. The field comments are also what an agent reads in a tool's schema.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Bytes, Kind, Needs, State, limits};

/// Asks to run a command.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct RunRequest {
    /// sandbox (the default), a node, or to have one picked a tag or auto.
    pub target: Option<String>,
    /// A shell line, run by bash (sh where there is none).
    #[schemars(length(min = 1, max = limits::COMMAND_BYTES))]
    pub command: String,
    /// An earlier run's session, to go on with its target, directory and variables.
    pub session_id: Option<String>,
    /// Absolute, ~/..., or relative to the default: the project, or a node's home if it was not pushed there.
    pub cwd: Option<String>,
    /// Environment variables to add.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Standard input, up to 8 MiB. Without it stdin is closed.
    #[schemars(with = "Option<String>")]
    pub stdin: Option<Bytes>,
    /// Give it a terminal, into which stdin is typed.
    #[serde(default)]
    pub terminal: bool,
    /// Ends the command after this long. Default: an hour in a sandbox, no limit on a node.
    #[schemars(range(min = 1, max = limits::TIMEOUT_SECONDS))]
    pub timeout_seconds: Option<u64>,
    /// Answer after this long; the run goes on. 0 detaches it.
    #[schemars(range(max = limits::WAIT_SECONDS), extend("default" = limits::DEFAULT_WAIT_SECONDS))]
    pub wait_seconds: Option<u64>,
    /// Any unique text. The same request and key return the first run.
    #[schemars(length(min = 1, max = limits::LABEL_BYTES))]
    pub idempotency_key: Option<String>,
    /// A label for lists.
    #[schemars(length(min = 1, max = limits::LABEL_BYTES))]
    pub name: Option<String>,
    /// Why, for the person who may have to approve.
    pub reason: Option<String>,
    /// Sandbox only: credentials to use. Each sets NAME_BASE_URL and a token in NAME_API_KEY.
    #[serde(default)]
    pub credentials: Vec<String>,
    /// Secrets bound to the target. Each becomes the variable of its name.
    #[serde(default)]
    pub secrets: Vec<String>,
    /// Node only: push the project first, and run in a private snapshot of it.
    #[serde(default)]
    pub sync: bool,
    /// Start when these runs have succeeded. Default target: that of the first, in its snapshot or sandbox.
    #[serde(default)]
    pub after: Vec<String>,
    /// What it needs of its node, or of its sandbox if that is new.
    #[serde(flatten)]
    pub needs: Needs,
    /// Only say what policy decides. Nothing runs or is recorded.
    #[serde(default)]
    pub dry_run: bool,
}

impl RunRequest {
    /// Asks to run the shell line `command` on `target`. [`crate::quote::line`] makes one from an argument list.
    pub fn new(target: impl Into<String>, command: impl Into<String>) -> Self {
        Self { target: Some(target.into()), command: command.into(), ..Self::default() }
    }
}

/// What ends the wait of a [`FollowRequest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    /// Any run has new output, or ends.
    Output,
    /// Any run ends.
    AnyEnd,
    /// All runs have ended.
    End,
}

/// Asks for the output of runs after a cursor, waiting for it if need be.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FollowRequest {
    /// The runs to follow.
    #[schemars(length(min = 1, max = limits::FOLLOWED_RUNS))]
    pub run_ids: Vec<String>,
    /// The cursor of the previous answer; join several with commas. A run that it does not cover is read from its start.
    pub cursor: Option<String>,
    /// Answer when: output, any run prints or ends (the default); any_end, any run ends (the default with pattern);
    /// end, all runs have ended.
    pub until: Option<Until>,
    /// Also answer when a line after the cursor matches this regular expression.
    pub pattern: Option<String>,
    /// Answer after this long at the latest. 0 looks once.
    #[schemars(range(max = limits::WAIT_SECONDS), extend("default" = limits::DEFAULT_WAIT_SECONDS))]
    pub wait_seconds: Option<u64>,
    /// Output in the answer, shared among the runs.
    #[schemars(range(min = 100, max = limits::OUTPUT_BYTES), extend("default" = limits::DEFAULT_OUTPUT_BYTES))]
    pub max_bytes: Option<usize>,
}

/// Asks for a snapshot of one run, a page of its log, or the lines of it that match.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct GetRequest {
    /// The run's id, or a unique start of it.
    pub run_id: String,
    /// How many last lines of each stream, or with search how many matches.
    #[schemars(range(min = 1, max = limits::PAGE_ITEMS), extend("default" = 20))]
    pub lines: Option<usize>,
    /// Read on from here instead of giving the last lines: "start", or the cursor of an earlier answer.
    pub cursor: Option<String>,
    /// Give only the lines that match this regular expression, from the start or from cursor.
    pub search: Option<String>,
    /// Output in the answer.
    #[schemars(range(min = 100, max = limits::OUTPUT_BYTES), extend("default" = limits::DEFAULT_OUTPUT_BYTES))]
    pub max_bytes: Option<usize>,
}

/// Asks for the exact bytes of a run's output.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReadRequest {
    /// The run's id, or a unique start of it.
    pub run_id: String,
    /// Where to read from. Default: the start.
    pub cursor: Option<String>,
    /// Without a cursor, start this many lines before the end of each stream.
    pub last_lines: Option<usize>,
    /// How long to wait for output or a change of state. With none, the target is asked for its latest first.
    pub wait_seconds: Option<u64>,
}

/// Asks for runs, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListRequest {
    /// Only this session's.
    pub session_id: Option<String>,
    /// Only those on this target.
    pub target: Option<String>,
    /// Only those in one of these states.
    #[serde(default)]
    pub state: Vec<State>,
    /// Only those of this kind.
    pub kind: Option<Kind>,
    /// Only those requested since: a time such as 2027-01-31T09:00:00Z, a UTC date, or an age such as 2h or 7d.
    pub since: Option<String>,
    /// Only those requested before; written like since.
    pub until: Option<String>,
    /// Runs in the answer.
    #[schemars(range(min = 1, max = limits::PAGE_ITEMS), extend("default" = 20))]
    pub limit: Option<usize>,
    /// The next_cursor of the previous page, with the same filters.
    pub next_cursor: Option<String>,
}

/// Asks to stop a run, or what a finished run has left running.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StopRequest {
    /// The run's id, or a unique start of it.
    pub run_id: String,
    /// Time between TERM and KILL, for example to write a checkpoint.
    #[schemars(range(max = limits::GRACE_SECONDS), extend("default" = limits::DEFAULT_GRACE_SECONDS))]
    pub grace_seconds: Option<u64>,
    /// KILL at once. Leave out grace_seconds with this.
    #[serde(default)]
    pub force: bool,
    /// Only list the processes that would be signalled.
    #[serde(default)]
    pub dry_run: bool,
}

/// Hands in a person's approval.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApproveRequest {
    /// The run's id.
    pub run_id: String,
    /// The time in the signed statement, at most [`limits::START_WINDOW`] ahead.
    pub expires_at: Timestamp,
    /// The signature over [`crate::approval_statement`].
    pub signature: String,
}

/// Refuses a run that waits for approval.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DenyRequest {
    /// The run's id, or a unique start of it.
    pub run_id: String,
    /// A word to whoever asked.
    pub message: Option<String>,
    /// Only say what would happen.
    pub dry_run: bool,
}

/// Asks for a new session.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SessionRequest {
    /// The target's name.
    pub target: Option<String>,
    /// The default directory.
    pub cwd: Option<String>,
    /// The default variables.
    pub env: BTreeMap<String, String>,
    /// How to make its sandbox.
    pub needs: Needs,
    /// Only say what would happen.
    pub dry_run: bool,
}

/// Asks for open sessions, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SessionsRequest {
    /// Also list the sessions that single runs got for themselves and that have no changes.
    pub all: bool,
    /// Sessions in the answer.
    #[schemars(range(min = 1, max = limits::PAGE_ITEMS), extend("default" = 20))]
    pub limit: Option<usize>,
    /// The next_cursor of the previous page.
    pub next_cursor: Option<String>,
}

/// Asks to close a session.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloseRequest {
    /// The session.
    pub session_id: String,
    /// Kill its unfinished runs and discard its unapplied changes for good. Only if the user wants that.
    #[serde(default)]
    pub force: bool,
    /// Only say what would happen.
    #[serde(default)]
    pub dry_run: bool,
}

/// Asks for a sandbox's changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DiffRequest {
    /// The session.
    pub session_id: String,
    /// Only these files and directories, from the workspace's root.
    #[serde(default)]
    pub paths: Vec<String>,
    /// Bytes of patch in the answer.
    #[schemars(range(min = 100, max = limits::OUTPUT_BYTES), extend("default" = limits::DEFAULT_OUTPUT_BYTES))]
    pub max_bytes: Option<usize>,
}

/// Asks to bring a sandbox's changes to the project.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApplyRequest {
    /// The session.
    pub session_id: String,
    /// Only these files and directories, from the workspace's root.
    #[serde(default)]
    pub paths: Vec<String>,
    /// Commit them to a new git branch of this name, and leave the working tree alone.
    pub branch: Option<String>,
    /// The digest of the changes that you looked at, with the same paths. If they differ now, nothing is applied.
    pub digest: Option<String>,
    /// Any unique text. The same request with the same key returns the first run.
    #[schemars(length(min = 1, max = limits::LABEL_BYTES))]
    pub idempotency_key: Option<String>,
    /// Why. It is shown to the person if they must approve.
    pub reason: Option<String>,
    /// Only check for conflicts and say what policy decides.
    #[serde(default)]
    pub dry_run: bool,
}

/// Asks for a page of evidence, newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PageRequest {
    /// Items in the answer. Default: 20.
    pub limit: Option<usize>,
    /// The `next_cursor` of the previous page.
    pub next_cursor: Option<String>,
}

/// Asks for evidence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct EvidenceRequest {
    /// Only this run's.
    pub run_id: Option<String>,
    /// Which page.
    pub page: PageRequest,
}

/// Asks to remove finished runs, here and on their targets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GcRequest {
    /// Only those that ended longer ago than this.
    pub older_than_seconds: u64,
    /// Also those whose snapshots hold outputs that were never pulled.
    pub outputs: bool,
    /// Only say what would be removed.
    pub dry_run: bool,
}
