//! The commands that manage nodes, sessions, evidence and the daemon.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use runward_core::{Id, Tier};

use super::values::{one_of, seconds};
use super::{Paging, Place};

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Node {
    /// Check a node's host key and login, and add it to the config
    #[command(after_help = "\
Examples:
  runward node add gpu1 --tier dev                 gpu1 is an alias in ~/.ssh/config
  runward node add web deploy@example.org:2222")]
    Add(AddNode),
    /// Give a node its password or second factor once, and hold that connection
    #[command(after_help = "Examples:\n  runward node login cluster\n  runward node login cluster --end")]
    Login {
        /// The node, which need not have been added yet
        name: String,
        /// An alias from ssh_config, or user@host:port [default: the node's, else the name]
        destination: Option<String>,
        /// End the connection instead
        #[arg(long)]
        end: bool,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
    /// Check all nodes at once, and show their GPUs, load and disk
    #[command(after_help = "Example:\n  runward node ls --json")]
    Ls,
    /// Remove a node from the config
    #[command(after_help = "Example:\n  runward node rm gpu1")]
    Rm {
        /// The node
        name: String,
        /// Give up its unfinished runs as lost, without stopping them
        #[arg(long)]
        force: bool,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub struct AddNode {
    /// The name that runs will use
    pub name: String,
    /// An alias from ssh_config, or user@host:port with optional user and port [default: the name]
    pub destination: Option<String>,
    /// dev asks only for destructive commands, production for all but inspection [default: production]
    #[arg(long, ignore_case = true, value_parser = one_of::<Tier>([Tier::Dev.name(), Tier::Production.name()]))]
    pub tier: Option<Tier>,
    /// Accept a new host key without asking if it has this fingerprint
    #[arg(long, value_name = "SHA256:...")]
    pub fingerprint: Option<String>,
    /// Only say what would happen
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Session {
    /// Make a session and print its id
    #[command(
        after_help = "Examples:\n  runward session new --image python:3.13 --memory 4G\n  runward session new --on gpu1 --cwd '~/work' --env HF_HOME=/data/hf"
    )]
    New {
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        place: Place,
    },
    /// List open sessions, newest first
    #[command(after_help = "Example:\n  runward session ls -n 100")]
    Ls {
        /// Also those that single runs got for themselves and that have no changes
        #[arg(short, long)]
        all: bool,
        #[command(flatten)]
        page: Paging,
    },
    /// End a session, and remove its sandbox
    #[command(after_help = "Example:\n  runward session close s7q2")]
    Close {
        /// The session, or a run of it
        session: String,
        /// Kill its unfinished runs and discard its unapplied changes
        #[arg(long, visible_alias = "discard")]
        force: bool,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Audit {
    /// List requests, verdicts, approvals and outcomes, newest first
    #[command(after_help = "Example:\n  runward audit ls k3x9 --json")]
    Ls {
        /// Only this run's
        run: Option<String>,
        #[command(flatten)]
        page: Paging,
    },
    /// Find edited, removed and reordered entries and a cut tail; exit 1 if there are any
    #[command(
        after_help = "Examples:\n  runward audit verify\n  runward audit verify evidence.jsonl --key SHA256:..."
    )]
    Verify {
        /// An export [default: this machine's log]
        file: Option<PathBuf>,
        /// The fingerprint of the key that must have signed it
        #[arg(long, value_name = "SHA256:...")]
        key: Option<String>,
    },
    /// Print the whole log as JSON Lines that verify anywhere, oldest first
    #[command(
        after_help = "Examples:\n  runward audit export > evidence.jsonl\n  runward audit export --markdown > report.md"
    )]
    Export {
        /// An earlier export [default: this machine's log]
        file: Option<PathBuf>,
        /// Print a report to read instead
        #[arg(long)]
        markdown: bool,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Daemon {
    /// Say whether it runs, without starting it
    #[command(after_help = "Example:\n  runward daemon status --json")]
    Status,
    /// End it; runs go on, and the next command starts it again
    #[command(after_help = "Example:\n  runward daemon stop")]
    Stop {
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
    /// Run it in the foreground
    #[command(after_help = "Example:\n  runward daemon run --idle 30d")]
    Run(RunDaemon),
}

#[derive(Args)]
pub struct RunDaemon {
    /// Leave after this long with no call and no run
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = seconds)]
    pub idle: u64,
    #[arg(long, hide = true)]
    pub detached: bool,
    #[arg(long, hide = true, requires = "state")]
    pub config: Option<PathBuf>,
    #[arg(long, hide = true, requires = "config")]
    pub state: Option<PathBuf>,
}

#[derive(Args)]
pub struct Recover {
    /// Adopt only the runs with these full ids [default: the runs that this machine started]
    #[arg(value_name = "RUN", conflicts_with = "all")]
    pub run_ids: Vec<Id>,
    /// Search only this node; may be repeated
    #[arg(long = "on", value_name = "NODE")]
    pub targets: Vec<String>,
    /// Also adopt unfinished runs that may belong to another client of the account
    #[arg(long)]
    pub all: bool,
    /// Only list what would be repaired and adopted
    #[arg(long)]
    pub dry_run: bool,
}
