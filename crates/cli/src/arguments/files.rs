//! The commands that move files.

use clap::Args;

#[derive(Args)]
pub struct Push {
    /// A directory or file [default: the project around here]
    #[arg(value_name = "DIR")]
    pub local: Option<String>,
    /// The node
    #[arg(long, value_name = "NODE")]
    pub on: Option<String>,
    /// The directory there [default: that of runward.toml, else of the last push, else ~/runward/NAME, with a suffix if
    /// another project owns that]
    #[arg(long, value_name = "REMOTE")]
    pub to: Option<String>,
    /// Also delete what an earlier push put there, is gone here, and nobody has changed
    #[arg(long)]
    pub delete: bool,
    /// Use the directory although another project owns it; both projects own it from then on
    #[arg(long)]
    pub adopt: bool,
    /// Send what matches although git ignores it; may be repeated
    #[arg(long, value_name = "PATTERN")]
    pub include: Vec<String>,
    /// Leave out what matches; may be repeated
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
    /// Replace conflicting files
    #[arg(long)]
    pub overwrite: bool,
    #[command(flatten)]
    pub manner: Manner,
}

#[derive(Args)]
pub struct Pull {
    /// A file, directory or quoted glob; a relative one starts at the pushed directory, else at the home
    #[arg(required_unless_present = "run")]
    pub remote: Option<String>,
    /// The directory here, or a single file's new name [default: the same place in the project]
    pub local: Option<String>,
    /// The node
    #[arg(long, value_name = "NODE")]
    pub on: Option<String>,
    /// Fetch what this run wrote; REMOTE narrows that, . is all of it, and LOCAL stands for its directory
    #[arg(long)]
    pub run: Option<String>,
    /// Replace conflicting files
    #[arg(long)]
    pub overwrite: bool,
    #[command(flatten)]
    pub manner: Manner,
}

#[derive(Args)]
pub struct Manner {
    /// The same request with the same key gives the first run
    #[arg(long, value_name = "IDEMPOTENCY_KEY")]
    pub key: Option<String>,
    /// Why, for the person who may have to approve
    #[arg(long)]
    pub reason: Option<String>,
    /// Print the run's id once it has started, and leave it running
    #[arg(short, long)]
    pub detach: bool,
    /// Only say what would happen, and what policy decides
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Init {
    /// A directory of the project [default: this one]
    #[arg(value_name = "DIR")]
    pub project: Option<String>,
    /// Set the project's directory on nodes
    #[arg(long, value_name = "DIR")]
    pub remote: Option<String>,
    /// Keep what matches at home; may be repeated
    #[arg(long, value_name = "PATTERN")]
    pub exclude: Vec<String>,
    /// Send what matches although git ignores it; may be repeated
    #[arg(long, value_name = "PATTERN")]
    pub include: Vec<String>,
    /// Let all snapshots share this directory; may be repeated
    #[arg(long, value_name = "DIR")]
    pub shared: Vec<String>,
    /// Take this entry out of the file; may be repeated
    #[arg(long, value_name = "ENTRY")]
    pub remove: Vec<String>,
    /// Only say what would happen
    #[arg(long)]
    pub dry_run: bool,
}
