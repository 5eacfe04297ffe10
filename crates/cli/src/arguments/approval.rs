//! The commands of approvers.

use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::values::age;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Approver {
    /// Make a key under a passphrase of your choice, or take a hardware key, and enrol it
    #[command(
        after_help = "Examples:\n  runward approver add me\n  runward approver add token --key ~/.ssh/id_ed25519_sk"
    )]
    Add {
        /// The name in the evidence
        name: String,
        /// The file of a hardware key, as `ssh-keygen -t ed25519-sk` or `-t ecdsa-sk` makes it
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args, Default)]
pub struct Signing {
    /// The approver, if several have a key on this machine
    #[arg(long = "as", value_name = "NAME")]
    pub approver: Option<String>,
    /// Only show what would be signed
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Extent {
    /// How long the grant lasts, up to 30d [default: 1h]
    #[arg(long = "for", value_name = "DURATION", value_parser = age, requires = "patterns")]
    pub seconds: Option<u64>,
    /// How many runs the grant serves [default: any number]
    #[arg(long, value_name = "N", requires = "patterns")]
    pub count: Option<u32>,
}

#[derive(Args)]
pub struct Approve {
    /// The runs [default: each one that waits]
    #[arg(value_name = "RUN")]
    pub runs: Vec<String>,
    /// Also approve later commands of this pattern on the first run's target; may be repeated
    #[arg(long = "grant", value_name = "PATTERN", requires = "runs")]
    pub patterns: Vec<String>,
    #[command(flatten)]
    pub extent: Extent,
    #[command(flatten)]
    pub signing: Signing,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Grant {
    /// Sign a grant, and print its id
    #[command(after_help = "\
Examples:
  runward grant add --on web --for 2h 'sudo systemctl restart app*' 'journalctl *'
  runward grant add --on gpu1 --count 5 'rm -rf /scratch/run-?'")]
    Add {
        /// The target
        #[arg(long, value_name = "TARGET")]
        on: String,
        /// Commands, each in quotes; * is any text, further arguments too
        #[arg(required = true, value_name = "PATTERN")]
        patterns: Vec<String>,
        #[command(flatten)]
        extent: Extent,
        #[command(flatten)]
        signing: Signing,
    },
    /// List the grants that can still serve a run
    #[command(after_help = "Example:\n  runward grant ls")]
    Ls,
    /// Take a grant back; what has started goes on
    #[command(after_help = "Example:\n  runward grant revoke g4k2")]
    Revoke {
        /// The grant's id, or a unique start of it
        grant: String,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Config {
    /// Show how the file differs from the config that holds, and sign it
    #[command(after_help = "Examples:\n  runward config accept --dry-run\n  runward config accept")]
    Accept(Signing),
}
