//! Durable runs over any way to start `sh` on a Linux machine. An executor supplies a [`Connector`] and hands its
//! work to a [`Runner`].
//!
//! One warm shell serves all runs of a target. Requests are shell lines on its stdin, short replies come back on its
//! stderr, and records and output are pushed on its stdout. The script that it runs is in `src/node`.

mod facts;
mod frame;
mod handshake;
mod link;
mod listing;
mod processes;
mod record;
mod request;
mod runner;
mod settings;
mod slurm;
mod slurm_limits;
mod spare;
mod stock;
mod watches;

use std::time::Duration;

use async_trait::async_trait;
use runward_core::Result;
use tokio::io::{AsyncRead, AsyncWrite};

pub use crate::handshake::describe_missing_shell;
pub use crate::processes::compute_marker_limits;
pub use crate::runner::Runner;
pub use crate::settings::ShellSettings;
pub use crate::stock::{Health, LoginEnvironment};

/// The default directory of the run directories, below the shell's `HOME`.
pub const RUNS: &str = ".runward/runs";

/// A helper gets each secret in the variable of this and its name, which means nothing to any other program.
pub const SECRET_PREFIX: &str = "RUNWARD_SECRET_";

/// The three streams of a running `sh` that reads its commands from stdin. Dropping them must close its stdin.
pub struct Shell {
    /// Its standard input.
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    /// Its standard output.
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    /// Its standard error.
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    /// How long it may be silent before it counts as gone. It speaks once a second.
    pub patience: Duration,
    /// The fingerprint that its machine presented.
    pub host_key: Option<String>,
}

/// Starts a shell on one target.
#[async_trait]
pub trait Connector: Send + Sync {
    /// A new shell. It is called again whenever the last one is lost, and must not wait without bound.
    async fn connect(&self) -> Result<Shell>;

    /// With `Some`, commands get the environment of a login, after this shell line has run there.
    fn setup(&self) -> Option<&str> {
        None
    }

    /// Where the target keeps its runs, and their limits.
    fn load_shell_settings(&self) -> Result<ShellSettings> {
        Ok(ShellSettings::default())
    }

    /// Whether the target is the login node of a Slurm cluster.
    fn has_slurm(&self) -> bool {
        false
    }

    /// Whether commands are being started on the target, so that bulk work should leave them room.
    fn is_busy(&self) -> bool {
        false
    }
}
