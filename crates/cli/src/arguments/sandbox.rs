//! The commands of sandboxes.

use clap::{Args, Subcommand};

#[derive(Args)]
pub struct Diff {
    /// The session, or a run of it
    pub session: String,
    /// Only these files and directories, from the project's root
    #[arg(value_name = "PATH")]
    pub paths: Vec<String>,
    /// List the files instead of a patch
    #[arg(long)]
    pub stat: bool,
}

#[derive(Args)]
pub struct Apply {
    /// The session, or a run of it
    pub session: String,
    /// Only these files and directories, from the project's root
    #[arg(value_name = "PATH")]
    pub paths: Vec<String>,
    /// Commit them to this new branch, and leave the working tree alone
    #[arg(long)]
    pub branch: Option<String>,
    /// Only if they are still those with this digest of `diff --json`
    #[arg(long)]
    pub digest: Option<String>,
    /// The same request with the same key gives the first run
    #[arg(long, value_name = "IDEMPOTENCY_KEY")]
    pub key: Option<String>,
    /// Only check for conflicts and say what policy decides
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Secret {
    /// Store a secret, read from stdin or a prompt
    #[command(
        after_help = "Examples:\n  runward secret set ANTHROPIC_API_KEY\n  gh auth token | runward secret set GITHUB_TOKEN"
    )]
    Set {
        /// The name that the config refers to
        name: String,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
    /// List the names of the secrets
    #[command(after_help = "Example:\n  runward secret ls")]
    Ls,
    /// Remove a secret
    #[command(after_help = "Example:\n  runward secret rm GITHUB_TOKEN")]
    Rm {
        /// The secret
        name: String,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
}
