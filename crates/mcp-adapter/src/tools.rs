//! The tools, and what an agent is told about each. Every word costs it context in each conversation.

use std::pin::Pin;
use std::sync::{Arc, LazyLock};

use rmcp::model::ToolAnnotations;
use runward_core::{Error, Result};
use runward_daemon::Client;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema;

type Answer = Pin<Box<dyn Future<Output = Result<Value>> + Send>>;

pub(crate) struct Tool {
    pub definition: rmcp::model::Tool,
    pub call: Box<dyn Fn(Client, Value) -> Answer + Send + Sync>,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

/// What a parameter means unless its tool says otherwise.
const USUAL: &[(&str, &str)] = &[
    ("wait_seconds", "Answer after this; runs go on"),
    ("idempotency_key", "Makes retries safe"),
    ("name", "A label"),
    ("reason", "For the approver"),
    ("dry_run", "Only say what would happen"),
    ("max_bytes", "Size of the answer"),
    ("limit", "Page size"),
    ("next_cursor", "Of the last page"),
    ("run_id", "The run"),
    ("session_id", "The session"),
    ("target", "Only this node"),
    ("app", "Default: the project's"),
    ("environment", "Like production; default preview, or its only one"),
    ("project", "Default: yours"),
    ("overwrite", "Replace conflicts; ask the user first"),
    ("paths", "Only these files or directories"),
    ("secrets", "Names, set as variables"),
    ("repo", "Start from this git clone"),
    ("branch", "Of repo"),
    ("image", "Container image"),
];

enum Effect {
    /// Reads runward's own records.
    Records,
    /// Reads, and may ask a node.
    Reads,
    /// Changes a local file, to the same result however often.
    Edits,
    Runs,
    Stops,
}

fn tool<Request, Reply, Call>(
    name: &'static str,
    title: &str,
    effect: Effect,
    call: fn(Client, Request) -> Call,
    description: &'static str,
    parameters: &[(&str, &str)],
) -> Tool
where
    Request: DeserializeOwned + JsonSchema + 'static,
    Reply: Serialize + JsonSchema,
    Call: Future<Output = Result<Reply>> + Send + 'static,
{
    let is_read_only = matches!(effect, Effect::Records | Effect::Reads);
    let annotations = ToolAnnotations::new()
        .read_only(is_read_only)
        .destructive(matches!(effect, Effect::Runs | Effect::Stops))
        .idempotent(!matches!(effect, Effect::Runs))
        .open_world(!matches!(effect, Effect::Records | Effect::Edits));
    let definition = rmcp::model::Tool::new(
        name,
        description,
        Arc::new(schema::input::<Request>(&[parameters, USUAL].concat())),
    )
    .with_title(title)
    .with_raw_output_schema(schema::output::<Reply>())
    .with_annotations(annotations);
    let unfit = |error: serde_json::Error| {
        Error::invalid(format!("bad arguments: {error}"), "Follow the tool's input schema.")
    };
    let call = move |client, arguments| -> Answer {
        let call = serde_json::from_value(arguments).map(|request| call(client, request));
        Box::pin(async move { serde_json::to_value(call.map_err(unfit)?.await?).map_err(unfit) })
    };
    Tool { definition, call: Box::new(call) }
}

pub(crate) static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    vec![
        tool(
            "get_overview",
            "Overview",
            Effect::Records,
            |client, Nothing {}| async move { client.overview(()).await },
            "Start here, and after losing context: targets, your project, and the newest runs that run, wait or have \
             ended. Contacts no node.",
            &[],
        ),
        tool(
            "list_targets",
            "Check the targets",
            Effect::Reads,
            |client, Nothing {}| async move { client.targets(()).await },
            "Checks all nodes: tier, tags, load, disk, GPUs with their holders, queue, Slurm partitions. On dev nodes \
             risky commands need approval, on production all but inspection.",
            &[],
        ),
        tool(
            "run_command",
            "Run a command",
            Effect::Runs,
            |client, request| async move { client.run(request).await },
            "Runs a shell line as a durable run: quick commands and week-long jobs alike, never with `&` or nohup. \
             With no target it gets a new sandbox, a private copy of the project; pass session_id to go on there, and \
             apply_changes to keep its edits. For GPUs set gpus, never CUDA_VISIBLE_DEVICES.\n\nIf state is queued or \
             running, pass run_id and cursor to follow_runs. awaiting_approval: give a person `url` or have them run \
             `runward approve`, then follow; never resend or reword it. On a Slurm node only short commands without \
             resources run outside a job.",
            &[
                ("target", "sandbox (default), a node, a tag or auto"),
                ("command", "Run by a fresh bash"),
                ("session_id", "Go on in this session"),
                ("cwd", "Absolute, ~/, or from the project"),
                ("env", "Environment variables"),
                ("stdin", "Standard input"),
                ("terminal", "Give it a tty"),
                ("timeout_seconds", "Ends it; sandbox default 1h"),
                ("wait_seconds", "Then answer; it goes on. 0 detaches"),
                ("idempotency_key", "Any unique text; a retry returns the first run"),
                ("credentials", "Sandbox: sets NAME_BASE_URL, NAME_API_KEY"),
                (
                    "sync",
                    "Node: run in a snapshot of the current code; pull_files with run_id fetches what it wrote",
                ),
                ("after", "Runs that must succeed first; uses the first's target and files"),
                ("empty", "Sandbox without the project"),
                ("engine", "Of a sandbox"),
                ("memory", "Like 4G; for a sandbox, image or Slurm"),
                ("cpus", "Cores"),
                ("processes", "Sandbox limit"),
                ("gpus", "Queues until free"),
                ("gpu_model", "Like A100"),
                ("gpu_memory", "Least free, like 40G"),
                ("nodes", "Slurm machines"),
                ("partition", "Slurm's partition"),
                ("account", "Slurm's account"),
                ("dry_run", "Only give policy's decision"),
            ],
        ),
        tool(
            "follow_runs",
            "Follow runs",
            Effect::Reads,
            |client, request| async move { client.follow(request).await },
            "Waits for new output or the end of runs; use it instead of sleeping. Pass each answer's cursor on to get \
             every line once. A run has ended when its state is final; truncated \
             means unread output, whose end is in `latest`. reachable: false means \
             that its node is out of contact, and the run goes on.",
            &[
                ("run_ids", "The runs"),
                ("cursor", "Of the last answer"),
                ("until", "Answer at new output (default), any end, or the end of all"),
                ("pattern", "Also answer when this regex matches"),
            ],
        ),
        tool(
            "get_run",
            "Look at a run",
            Effect::Reads,
            |client, request| async move { client.get(request).await },
            "Looks at a run without waiting: state, details, GPU use, last lines, and a cursor at the log's end. With \
             cursor it pages the log; with search it gives matching lines.",
            &[
                ("lines", "Last lines, or first matches"),
                ("cursor", "\"start\", or of an answer"),
                ("search", "A regex; (?i) ignores case"),
            ],
        ),
        tool(
            "list_runs",
            "List runs",
            Effect::Records,
            |client, request| async move { client.list(request).await },
            "Lists runs, newest first, in their last known state. Use it to find an id, or to see whether work was \
             already started.",
            &[
                ("session_id", "Only this session's"),
                ("target", "Only on this target"),
                ("state", "Only in these states"),
                ("kind", "Only of this kind"),
                ("since", "A time, date or age like 2h"),
                ("until", "Like since"),
            ],
        ),
        tool(
            "stop_run",
            "Stop a run",
            Effect::Stops,
            crate::stop::stop_runs,
            "Ends a run and all its processes: TERM, then KILL, then a check. Also withdraws a waiting request. If \
             gone is false, do as `next` says.",
            &[
                ("run_ids", "Or several, together"),
                ("grace_seconds", "From TERM to KILL"),
                ("force", "KILL at once"),
            ],
        ),
        tool(
            "push_files",
            "Push files to a node",
            Effect::Runs,
            |client, request| async move { client.push(request).await },
            "Sends the project's changed files to a node, where later runs start among them. Ignored and secret files \
             stay home. A file changed on the node is a conflict and is left alone.",
            &[
                ("target", "The node"),
                ("app", "Instead, to this app's data"),
                ("local", "Default: the project"),
                ("remote", "Directory on the node"),
                ("include", "Patterns to send though ignored"),
                ("exclude", "Patterns to leave out"),
                ("delete", "Remove pushed files that are gone here"),
            ],
        ),
        tool(
            "pull_files",
            "Pull files from a node",
            Effect::Runs,
            |client, request| async move { client.pull(request).await },
            "Fetches changed files from a node, by default to their place in the project. A local file that differs \
             is a conflict and is left alone; set local to keep both.",
            &[
                ("target", "The node"),
                ("remote", "File, directory or glob"),
                ("run_id", "Fetch what this run wrote"),
                ("app", "Instead, from this app's data"),
                ("local", "Destination"),
            ],
        ),
        tool(
            "configure_project",
            "Configure the project",
            Effect::Edits,
            |client, request| async move { client.configure_project(request).await },
            "Checks the project's runward.toml and says how much a push would send; with arguments it edits the file. \
             Use it before pushing a large project.",
            &[
                ("remote", "Its directory on nodes"),
                ("exclude", "Add patterns to leave out"),
                ("include", "Add patterns to send though ignored"),
                ("shared", "Add directories that snapshots share"),
                ("remove", "Entries to remove"),
                ("create", "Write it with the detected app"),
            ],
        ),
        tool(
            "delegate_task",
            "Delegate a coding task",
            Effect::Runs,
            |client, request| async move { client.delegate(request).await },
            "Hands a bounded task or question to a cheaper coding agent in a sandbox. Give check commands, and paths \
             that leave the tests out. It answers at once: follow with until end for `result`, whose outcome is \
             measured, while worker_claim is only a claim. Answer a `question` by delegating again with session_id. \
             Files change only by apply_changes.",
            &[
                ("task", "All that the worker knows"),
                ("mode", "Default fix"),
                ("check", "Commands that must exit 0"),
                ("tries", "While checks fail"),
                ("paths", "Globs that may change"),
                ("max_diff_lines", "Most changed lines"),
                ("session_id", "Go on in this session"),
                ("model", "provider/model"),
                ("worker", "opencode, codex or claude"),
                ("timeout_seconds", "Default 30m"),
                ("idle_seconds", "Ends a worker that is silent this long"),
                ("max_steps", "Model requests"),
                ("max_tokens", "Most tokens"),
                ("max_cost", "Most dollars"),
            ],
        ),
        tool(
            "deploy_app",
            "Deploy the app",
            Effect::Runs,
            |client, request| async move { client.deploy(request).await },
            "Builds the working tree, so apply_changes first. It starts \
             it beside the live release, checks it and switches. With no arguments it is a \
             local preview that expires; other environments usually need approval. Commands are detected, or under \
             [app] in runward.toml; the app listens on $PORT and keeps files in $DATA_DIR. Give the user `url`. If it \
             fails, the earlier release stays live.",
            &[
                ("target", "A node, for a preview there"),
                ("env", "Variables; kept for later deploys"),
                ("env_file", "Local NAME=VALUE file"),
                ("unset", "Variables to remove"),
                ("keep", "Never expire"),
                ("lifetime_seconds", "Default a day"),
                ("commit", "Render and Vercel only"),
                ("dry_run", "Each environment's blockers"),
            ],
        ),
        tool(
            "inspect_app",
            "Inspect an app",
            Effect::Reads,
            |client, request| async move { client.inspect_app(request).await },
            "Asks an app's targets how it stands: release, url, health, missing variables, drift, and releases to \
             roll back to. Or verifies it, or gives its logs or data files.",
            &[
                ("show", "Default state; verify runs its checks"),
                ("lines", "Of logs"),
                ("follow", "Keep printing logs"),
                ("path", "Part of the data"),
            ],
        ),
        tool(
            "list_apps",
            "List apps",
            Effect::Records,
            |client, request| async move { client.apps(request).await },
            "Lists each environment of each app with its state and url, and the quota on previews. Live does not mean \
             healthy; inspect_app checks that.",
            &[("app", "Only this app")],
        ),
        tool(
            "rollback_app",
            "Roll an app back",
            Effect::Runs,
            |client, request| async move { client.rollback(request).await },
            "Makes the previous release live again, with its own variables; data stays. Each call goes one further \
             back, so set idempotency_key. A failed deploy needs none.",
            &[("release", "Or this release or commit")],
        ),
        tool(
            "delete_app",
            "Delete an app",
            Effect::Runs,
            |client, request| async move { client.delete_app(request).await },
            "Ends an app in one environment and removes its releases and variables. Except for a sandbox preview it \
             needs approval.",
            &[("data", "Also its data; ask the user first"), ("data_paths", "Delete only these data paths")],
        ),
        tool(
            "get_changes",
            "Show a sandbox's changes",
            Effect::Records,
            |client, request| async move { client.diff(request).await },
            "Shows how a sandbox's files differ from the project, as a patch with a digest. A conflict means that the \
             user has changed the file too.",
            &[],
        ),
        tool(
            "apply_changes",
            "Apply a sandbox's changes",
            Effect::Runs,
            |client, request| async move { client.apply(request).await },
            "Brings a sandbox's changes to the user's working tree, all or none. On a conflict use branch, or leave \
             that path out.",
            &[
                ("branch", "Commit to this new branch instead"),
                ("digest", "From get_changes, to apply just that"),
            ],
        ),
        tool(
            "list_sessions",
            "List sessions",
            Effect::Records,
            |client, request| async move { client.sessions(request).await },
            "Lists open sessions, each sandbox with its number of unapplied changes. Unchanged ones of single runs are hidden, and \
             go by themselves.",
            &[("all", "Also unchanged single-run ones")],
        ),
        tool(
            "close_session",
            "Close a session",
            Effect::Stops,
            |client, request| async move { client.close_session(request).await },
            "Ends a session and removes its sandbox; logs stay. It refuses while there are unfinished runs or \
             unapplied changes.",
            &[("force", "Discard those; ask the user first")],
        ),
    ]
});
