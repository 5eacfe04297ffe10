//! The commands about runs.

use std::path::PathBuf;

use clap::Args;
use runward_core::{Kind, PageRequest, State};

use super::needs;
use super::values::{one_of, seconds, variable};

#[derive(Args)]
pub struct Place {
    /// A node; for a run also a tag of the config or auto, to have one picked [default: sandbox]
    #[arg(long, value_name = "TARGET")]
    pub on: Option<String>,
    /// The directory there; a relative one starts at the session's, else at the project, its pushed directory or the home
    #[arg(long, value_name = "DIR")]
    pub cwd: Option<String>,
    /// Add a variable; may be repeated
    #[arg(long, value_name = "K=V", value_parser = variable)]
    pub env: Vec<(String, String)>,
    #[command(flatten)]
    pub needs: needs::Options,
}

#[derive(Args)]
pub struct Run {
    /// Use this session's sandbox or node, directory and variables
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Send this file as stdin, or with - runward's own [default: stdin is closed]
    #[arg(long, value_name = "FILE")]
    pub stdin: Option<PathBuf>,
    /// Give it a terminal; stdin is typed into it, and stderr comes in stdout
    #[arg(long, visible_alias = "tty")]
    pub terminal: bool,
    /// End it after this long, such as 90s or 7d [default: 1h in a sandbox, none on a node]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    pub timeout: Option<u64>,
    /// Let it use this credential of the config through the sandbox's proxy; may be repeated
    #[arg(long, value_name = "NAME")]
    pub credential: Vec<String>,
    /// Give it this secret, which the config binds to the target, as the variable NAME; may be repeated
    #[arg(long, value_name = "NAME")]
    pub secret: Vec<String>,
    /// Push the project first, and run in a private snapshot of it
    #[arg(long)]
    pub sync: bool,
    /// Start when these runs have succeeded, by default on the first run's target, in its snapshot or sandbox
    #[arg(long, value_name = "RUN", value_delimiter = ',')]
    pub after: Vec<String>,
    /// A label for lists
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub manner: super::files::Manner,
    /// One word is a shell line; several are an exact argument list
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
    #[command(flatten)]
    pub place: Place,
    #[command(flatten)]
    pub job: needs::Job,
}

#[derive(Args)]
pub struct Wait {
    /// The runs; the exit code is that of the first that did not succeed
    #[arg(required = true, value_name = "RUN")]
    pub runs: Vec<String>,
    /// Wait only until a line matches this regular expression, and print it; exit 1 if all end first
    #[arg(long = "for", value_name = "PATTERN")]
    pub pattern: Option<String>,
}

#[derive(Args)]
pub struct Logs {
    /// The run
    pub run: String,
    /// Go on until the run ends; Ctrl-C leaves it running
    #[arg(short, long, conflicts_with = "search")]
    pub follow: bool,
    /// Start with the last lines of each stream
    #[arg(short = 'n', long, conflicts_with_all = ["search", "cursor"])]
    pub lines: Option<usize>,
    /// Print only the lines that match this regular expression; exit 1 if none does
    #[arg(long, value_name = "PATTERN")]
    pub search: Option<String>,
    /// Start at the cursor of an earlier JSON answer
    #[arg(long)]
    pub cursor: Option<String>,
}

#[derive(Args)]
pub struct Paging {
    /// Items on the page
    #[arg(short = 'n', long, default_value = "20")]
    pub limit: usize,
    /// Go on from an earlier page
    #[arg(long, value_name = "CURSOR")]
    pub next_cursor: Option<String>,
}

impl From<Paging> for PageRequest {
    fn from(Paging { limit, next_cursor }: Paging) -> Self {
        Self { limit: Some(limit), next_cursor }
    }
}

#[derive(Args)]
pub struct List {
    /// Only on this node
    #[arg(long, value_name = "TARGET", visible_alias = "target")]
    pub on: Option<String>,
    /// Only of this session
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Only in these states
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = one_of::<State>(State::ALL.map(State::name)))]
    pub state: Vec<State>,
    /// Only of this kind
    #[arg(long, ignore_case = true, value_parser = one_of::<Kind>(Kind::ALL.map(Kind::name)))]
    pub kind: Option<Kind>,
    /// Only requested since: 2h, 7d, 2027-01-31 (UTC) or 2027-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME")]
    pub since: Option<String>,
    /// Only requested before
    #[arg(long, value_name = "TIME")]
    pub until: Option<String>,
    #[command(flatten)]
    pub page: Paging,
}

#[derive(Args)]
pub struct Stop {
    /// The runs, which are stopped at once
    #[arg(required = true, value_name = "RUN")]
    pub runs: Vec<String>,
    /// Time between TERM and KILL [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    pub grace: Option<u64>,
    /// KILL at once
    #[arg(long, conflicts_with = "grace")]
    pub force: bool,
    /// Only list the processes
    #[arg(long)]
    pub dry_run: bool,
}
