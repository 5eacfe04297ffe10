//! The commands about apps.

use clap::{Args, Subcommand};

use super::Paging;
use super::values::{own_variable, seconds};

#[derive(Args)]
pub struct Which {
    /// Such as preview or production [default: the only one that the app has]
    pub environment: Option<String>,
    /// The app [default: that of the project]
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
}

#[derive(Args)]
pub struct Where {
    #[command(flatten)]
    pub which: Which,
    /// Only on this node
    #[arg(long, value_name = "NODE")]
    pub on: Option<String>,
}

#[derive(Args)]
pub struct Deploy {
    /// preview, preview-NAME, or any other, which is production unless the config says not [default: preview]
    pub environment: Option<String>,
    /// The app [default: the name in runward.toml, else the directory's]
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    /// A node, for an environment that the config does not place [default: where it is, else the sandbox]
    #[arg(long, value_name = "NODE")]
    pub on: Option<String>,
    /// Deploy the project around this directory [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub project: Option<String>,
    /// Set a variable, also for later deploys; a NAME alone takes your own value; may be repeated
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = own_variable)]
    pub env: Vec<(String, String)>,
    /// Set those of this file
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<String>,
    /// Give it a secret that is bound to its targets; may be repeated
    #[arg(long, value_name = "NAME")]
    pub secret: Vec<String>,
    /// Take a variable or secret away; may be repeated
    #[arg(long, value_name = "NAME")]
    pub unset: Vec<String>,
    /// Let a preview never expire
    #[arg(long)]
    pub keep: bool,
    /// Let a preview expire after this long [default: 24h]
    #[arg(long, value_name = "DURATION", value_parser = seconds)]
    pub lifetime: Option<u64>,
    /// For Render and Vercel: the pushed commit [default: HEAD]
    #[arg(long)]
    pub commit: Option<String>,
    #[command(flatten)]
    pub manner: super::files::Manner,
}

#[derive(Args)]
pub struct Rollback {
    #[command(flatten)]
    pub which: Which,
    /// A release or a commit [default: the release before the live one]
    #[arg(long, value_name = "RELEASE")]
    pub to: Option<String>,
    #[command(flatten)]
    pub manner: super::files::Manner,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum App {
    /// List apps, with previews that expired lately, without contacting a target
    #[command(after_help = "Example:\n  runward app ls --app shop")]
    Ls {
        /// Only this app's environments
        #[arg(long, value_name = "NAME")]
        app: Option<String>,
        #[command(flatten)]
        page: Paging,
    },
    /// Show what is live and where, its health, missing variables and drift
    #[command(after_help = "Example:\n  runward app inspect production")]
    Inspect(Where),
    /// Run the health, smoke and drift checks again
    #[command(after_help = "Example:\n  runward app verify production\n\nIt exits with 1 if any fails.")]
    Verify(Where),
    /// Print or follow what an app has printed, or its build
    #[command(after_help = "Examples:\n  runward app logs production -f\n  runward app logs --build")]
    Logs {
        #[command(flatten)]
        place: Where,
        /// The whole log of its last deploy instead
        #[arg(long)]
        build: bool,
        /// Last lines [default: 100]
        #[arg(short = 'n', long)]
        lines: Option<usize>,
        /// Go on for an hour, or until Ctrl-C
        #[arg(short, long)]
        follow: bool,
    },
    /// List, download, upload and delete the files of $DATA_DIR
    #[command(subcommand)]
    Data(Data),
    /// End an app in one environment; its data stays unless told
    #[command(after_help = "Example:\n  runward app delete preview --data")]
    Delete {
        #[command(flatten)]
        place: Where,
        /// Also delete its data, for good
        #[arg(long)]
        data: bool,
        #[command(flatten)]
        manner: super::files::Manner,
    },
}

#[derive(Args)]
pub struct Whose {
    /// The environment [default: the only one that the app has]
    #[arg(long, visible_alias = "in", value_name = "NAME")]
    pub environment: Option<String>,
    /// The app [default: that of the project]
    #[arg(long, value_name = "NAME")]
    pub app: Option<String>,
    /// The node, if it has several
    #[arg(long, value_name = "NODE")]
    pub on: Option<String>,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Data {
    /// List its files
    #[command(after_help = "Example:\n  runward app data ls uploads --in production")]
    Ls {
        /// Only those at or below this
        path: Option<String>,
        #[command(flatten)]
        whose: Whose,
    },
    /// Fetch a file, a directory or a quoted glob
    #[command(
        visible_alias = "pull",
        after_help = "Example:\n  runward app data download shop.db backup/ --in production"
    )]
    Download {
        /// Its path in the data; . is all of it
        path: String,
        /// The directory here, or a single file's new name [default: its own name, here]
        local: Option<String>,
        /// Replace conflicting files
        #[arg(long)]
        overwrite: bool,
        #[command(flatten)]
        whose: Whose,
        #[command(flatten)]
        manner: super::files::Manner,
    },
    /// Send a file, or the files of a directory
    #[command(visible_alias = "push", after_help = "Example:\n  runward app data upload photos --to uploads")]
    Upload {
        /// The file or directory here
        local: String,
        /// The directory in the data [default: its top]
        #[arg(long, value_name = "DIR")]
        to: Option<String>,
        /// Replace conflicting files
        #[arg(long)]
        overwrite: bool,
        #[command(flatten)]
        whose: Whose,
        #[command(flatten)]
        manner: super::files::Manner,
    },
    /// Delete files and directories, for good
    #[command(visible_alias = "delete", after_help = "Example:\n  runward app data rm cache")]
    Rm {
        /// Their paths in the data
        #[arg(required = true)]
        paths: Vec<String>,
        #[command(flatten)]
        whose: Whose,
        #[command(flatten)]
        manner: super::files::Manner,
    },
}
