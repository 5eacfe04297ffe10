//! The commands and their help.

pub mod approval;
pub mod apps;
pub mod delegate;
pub mod files;
mod manage;
mod needs;
mod runs;
pub mod sandbox;
pub mod serve;
mod values;

use std::env;
use std::path::PathBuf;

use clap::{Parser, Subcommand};

pub use self::manage::{AddNode, Audit, Daemon, Node, Recover, RunDaemon, Session};
pub use self::runs::{List, Logs, Paging, Place, Run, Stop, Wait};
use self::values::age;

/// Governed, durable commands on your own machines, for people and AI agents
#[derive(Parser)]
#[command(
    name = "runward",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  runward run -- pytest
  runward node add gpu1 me@gpu1.example.org --tier dev
  runward run --on gpu1 -- nvidia-smi
  runward run --on gpu1 --detach -- python train.py
  runward logs RUN -f

RUN is a run's id, a unique start of it, or its name.
RUNWARD_HOME=DIR keeps config and state in DIR.
With RUNWARD_URL and RUNWARD_TOKEN, commands go to a shared server."
)]
pub struct Cli {
    /// Print JSON on stdout, errors too
    #[arg(long, global = true, display_order = 100)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

/// `run` without the other commands, whose building would take a tenth of its start.
#[derive(Parser)]
struct OnlyRun {
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    run: Box<Run>,
}

impl Cli {
    pub fn from_environment() -> Result<Self, clap::Error> {
        let is_run = env::args_os().nth(1).is_some_and(|command| command == "run");
        match is_run.then(|| OnlyRun::try_parse_from(env::args_os().skip(1))) {
            Some(Ok(OnlyRun { json, run })) => Ok(Self { json, command: Command::Run(run) }),
            // Help and errors speak of the whole program.
            _ => Self::try_parse(),
        }
    }
}

// Only the command that is typed has its options built, which would take as long as the rest of a start.
#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a command in a sandbox or on a node
    #[command(after_help = "\
Examples:
  runward run -- pytest                                 in a sandbox of this project
  runward run --on gpu1 -- 'df -h | grep data'          one word is a shell line
  runward run --on gpu1 -- python train.py --lr 3e-4    several are exact arguments
  runward run --on gpu1 --cwd '~/work' --timeout 2d --detach -- python train.py
  runward run --on gpu1 --sync -- pytest                in a snapshot of this project
  runward run --on auto --gpus 2 -d -- python train.py  on any node, when two GPUs are free
  runward run --on db --stdin - -- psql app < change.sql

Ctrl-C stops the run; if runward is ended in any other way, the run goes on.
It exits with the command's code, or 75 awaiting approval, 124 timed out, 125 runward failed, 126 denied.")]
    Run(Box<Run>),
    /// Hand a coding task to a worker agent in a sandbox, and verify what comes of it
    #[command(after_help = "\
Examples:
  runward delegate 'Make test_parse pass' --check 'pytest -q' --path src --tries 2
  runward delegate 'Where are retries configured?' --mode inspect --max-cost 0.10
  runward delegate --session s7q2 'Use the second option'

The project changes only by `runward apply`. The worker and the checks start in the current directory.
It exits with 0 if the outcome is answered or fixed, and with 1 for another, unless runward has ended it.")]
    Delegate(Box<delegate::Delegate>),
    /// Wait for runs, and pass on their output and exit code
    #[command(
        after_help = "Examples:\n  runward wait k3x9\n  runward wait k3x9 m2p7 --for 'epoch 10|Traceback'"
    )]
    Wait(Wait),
    /// Print, follow or search a run's output
    #[command(
        after_help = "Examples:\n  runward logs k3x9 -f -n 20\n  runward logs k3x9 --search 'loss=nan|Error'"
    )]
    Logs(Logs),
    /// Show a run's state, details and last lines
    #[command(after_help = "Example:\n  runward show k3x9 -n 50")]
    Show {
        /// The run
        run: String,
        /// Last lines of each stream
        #[arg(short = 'n', long, default_value = "10")]
        lines: usize,
    },
    /// List runs, newest first, without contacting a node
    #[command(after_help = "Example:\n  runward ls --on gpu1 --state failed,lost --since 2d")]
    Ls(List),
    /// Stop runs and all their processes: TERM, a grace, KILL, then a check
    #[command(after_help = "Examples:\n  runward stop k3x9 --dry-run\n  runward stop k3x9 --grace 2m")]
    Stop(Stop),
    /// Send the project's changed files to a node
    #[command(after_help = "\
Examples:
  runward push --on gpu1 --dry-run
  runward push --on gpu1 --to '~/work/app' --delete
  runward push --on gpu1 data --to /scratch/data

Later runs from this project start in the pushed directory. It exits with 1 if a file is in conflict or fails.")]
    Push(files::Push),
    /// Fetch files from a node
    #[command(after_help = "\
Examples:
  runward pull --on gpu1 'checkpoints/*.pt'
  runward pull --on gpu1 /var/log/app logs
  runward pull --run k3x9

It exits with 1 if a file is in conflict or fails.")]
    Pull(files::Pull),
    /// Build the project's app, check it and switch to it: a preview in a sandbox unless told
    #[command(after_help = "\
Examples:
  runward deploy                              a preview on this machine; prints its URL
  runward deploy --on dev1 --env-file .env    a preview on a node
  runward deploy --dry-run                    what each environment would need
  runward deploy production                   waits for approval

It exits with 1 if the deploy fails, and the earlier release then stays live or is brought back.")]
    Deploy(Box<apps::Deploy>),
    /// Make an earlier release live again, with its own settings
    #[command(
        after_help = "Examples:\n  runward rollback production\n  runward rollback production --to 3f9c2ab"
    )]
    Rollback(apps::Rollback),
    /// List, inspect, verify and delete apps, and reach their logs and data
    #[command(subcommand)]
    App(apps::App),
    /// Write or check the project's runward.toml, with the settings of the app that it detects
    #[command(
        after_help = "Example:\n  runward init --remote '~/work/app' --exclude '*.ipynb' --shared data"
    )]
    Init(files::Init),
    /// Show the nodes, and what is running or waiting
    #[command(after_help = "Example:\n  runward status --json")]
    Status,
    /// Check the config, the engines and each node, and give the fix for each finding
    #[command(
        after_help = "Examples:\n  runward doctor\n  runward doctor gpu1\n\nIt exits with 1 if it finds a problem."
    )]
    Doctor {
        /// Only these nodes, or sandbox
        #[arg(value_name = "TARGET")]
        targets: Vec<String>,
    },
    /// Repair a deleted or corrupt database, and adopt the runs that it has lost from the nodes
    #[command(
        after_help = "Examples:\n  runward recover --dry-run\n  runward recover\n  runward recover --all --on gpu1\n\nIt exits with 1 if a node cannot be searched or a named run is not found."
    )]
    Recover(Recover),
    /// Add, check and remove SSH nodes
    #[command(subcommand)]
    Node(Node),
    /// Make, list and close sessions: a sandbox or a node, with a default directory and environment
    #[command(subcommand)]
    Session(Session),
    /// Show what a session's sandbox has changed
    #[command(after_help = "Examples:\n  runward diff s7q2\n  runward diff s7q2 src --stat")]
    Diff(sandbox::Diff),
    /// Bring a sandbox's changes to the project, all or nothing
    #[command(after_help = "Examples:\n  runward apply s7q2\n  runward apply s7q2 --branch agent/fix-parser")]
    Apply(sandbox::Apply),
    /// Store the secrets that runs and credentials use
    #[command(subcommand)]
    Secret(sandbox::Secret),
    /// Enrol the people who may approve
    #[command(subcommand)]
    Approver(approval::Approver),
    /// Show what waits, and approve it with your passphrase
    #[command(
        after_help = "Examples:\n  runward approve         goes through all that waits\n  runward approve k3x9\n  runward approve k3x9 --grant 'systemctl restart app*' --for 2h"
    )]
    Approve(approval::Approve),
    /// Approve commands in advance, for one target and a limited time
    #[command(subcommand)]
    Grant(approval::Grant),
    /// Sign a change of the config
    #[command(subcommand)]
    Config(approval::Config),
    /// Refuse a run that waits for approval
    #[command(after_help = "Example:\n  runward deny k3x9 -m 'Use the staging database.'")]
    Deny {
        /// The run
        run: String,
        /// A word to whoever asked
        #[arg(short, long)]
        message: Option<String>,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
    /// Read, verify and export the evidence log
    #[command(subcommand)]
    Audit(Audit),
    /// Remove old finished runs, here and on their nodes; evidence stays
    #[command(
        after_help = "Example:\n  runward gc --older-than 7d --dry-run\n\nIt exits with 1 if an item cannot be removed."
    )]
    Gc {
        /// Only runs that ended longer ago [default: retention_days of the config, or 30d]
        #[arg(long, value_name = "DURATION", value_parser = age)]
        older_than: Option<u64>,
        /// Also discard outputs in snapshots that were never pulled
        #[arg(long)]
        outputs: bool,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
    /// Serve MCP on stdin and stdout, for an agent's client to start
    #[command(
        args_conflicts_with_subcommands = true,
        after_help = "Example, in a client's config:\n  {\"command\": \"runward\", \"args\": [\"mcp\"]}"
    )]
    Mcp {
        /// The project that sandboxes start from [default: the one around the working directory]
        #[arg(long, value_name = "DIR")]
        project: Option<PathBuf>,
        /// A directory that pushes and pulls may touch; may be repeated [default: the one it starts in]
        #[arg(long, value_name = "DIR")]
        root: Vec<PathBuf>,
        #[command(subcommand)]
        command: Option<serve::Mcp>,
    },
    /// Open the dashboard in a browser, logged in; with RUNWARD_URL, serve it from here until Ctrl-C
    #[command(after_help = "Examples:\n  runward ui\n  runward ui k3x9 --no-open")]
    Ui(serve::Ui),
    /// Serve MCP, the CLI and the dashboard over HTTP, to the holders of tokens
    #[command(after_help = "\
Examples:
  runward serve
  runward serve --listen 0.0.0.0:8443 --url https://runward.example.org:8443 --cert C --key K
  runward serve --trusted-proxy 127.0.0.1 --url https://runward.example.org")]
    Serve(serve::Serve),
    /// Make, list and revoke the tokens of a shared server
    #[command(subcommand)]
    Token(serve::Token),
    /// Print the script that completes runward's commands in a shell
    #[command(
        after_help = "Example:\n  runward completions bash >~/.local/share/bash-completion/completions/runward"
    )]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    #[command(after_help = "Example:\n  runward man ~/.local/share/man/man1")]
    Man {
        /// Where to
        #[arg(value_name = "DIR")]
        directory: PathBuf,
    },
    /// Look at or stop the daemon, which starts by itself
    #[command(subcommand)]
    Daemon(Daemon),
}
