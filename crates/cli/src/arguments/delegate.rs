//! The options of `delegate`.

use std::path::PathBuf;

use clap::Args;
use runward_core::Mode;

use super::values::{dollars, one_of, seconds};

#[derive(Args)]
pub struct Delegate {
    /// What to do or find out; - reads it from stdin
    pub task: String,
    /// inspect has the files read-only, and answers a question [default: fix]
    #[arg(long, ignore_case = true, value_parser = one_of::<Mode>(["inspect", "fix"]))]
    pub mode: Option<Mode>,
    /// A shell line that must succeed when the worker has ended; may be repeated
    #[arg(long, value_name = "COMMAND")]
    pub check: Vec<String>,
    /// Give failed checks back to the worker, for this many tries in all [default: 1]
    #[arg(long, value_name = "N")]
    pub tries: Option<u32>,
    /// The model [default: the session's, else the config's]
    #[arg(long, value_name = "PROVIDER/MODEL")]
    pub model: Option<String>,
    /// opencode, codex, claude, or one of the config [default: likewise, else opencode]
    #[arg(long)]
    pub worker: Option<String>,
    /// A label for lists
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub manner: super::files::Manner,

    /// Start from the project around this directory [default: the current one]
    #[arg(long, value_name = "DIR", conflicts_with = "session", help_heading = WORKSPACE)]
    pub project: Option<PathBuf>,
    /// Start from a clone of this git repository
    #[arg(long, help_heading = WORKSPACE)]
    pub repo: Option<String>,
    /// The branch of --repo
    #[arg(long, help_heading = WORKSPACE)]
    pub branch: Option<String>,
    /// Work in this container image
    #[arg(long, help_heading = WORKSPACE)]
    pub image: Option<String>,
    /// Go on with this session's files, conversation, mode, checks and bounds
    #[arg(long, value_name = "ID", help_heading = WORKSPACE)]
    pub session: Option<String>,

    /// A file, directory or glob that may change, from the project's root; may be repeated [default: all]
    #[arg(long, help_heading = BOUNDS)]
    pub path: Vec<String>,
    /// Lines added and removed
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    pub max_diff_lines: Option<u32>,
    /// The time for the worker and the checks [default: 30m]
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = BOUNDS)]
    pub timeout: Option<u64>,
    /// How long the worker may be silent [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = seconds, help_heading = BOUNDS)]
    pub idle: Option<u64>,
    /// Requests to the model [default: 100]
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    pub max_steps: Option<u32>,
    /// Tokens of input and output
    #[arg(long, value_name = "N", help_heading = BOUNDS)]
    pub max_tokens: Option<u64>,
    /// The cost
    #[arg(long, value_name = "DOLLARS", value_parser = dollars, help_heading = BOUNDS)]
    pub max_cost: Option<f64>,
}

const WORKSPACE: &str = "The workspace";
const BOUNDS: &str = "Bounds";
