//! What passes through a sandbox's socket. A connection starts with one byte that says what it is for.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use crate::kernel::{receive, send};

/// Where the helper's own files are in a sandbox.
pub(crate) const INSIDE: &str = "/.runward";
/// The proxy's port on a sandbox's loopback.
pub(crate) const PROXY_PORT: u16 = 61_080;

/// How long a sandbox with no process at all stays ready for the next run.
pub(crate) const EMPTY: Duration = Duration::from_secs(60);

/// Asks for the proxy's listening socket, and keeps the sandbox from going idle just now.
pub(crate) const GREET: u8 = b'g';
/// Asks to serve a port of the host. Its listening socket follows, and the route's directory on a line. The answer is the
/// port that is served, in two bytes.
pub(crate) const PUBLISH: u8 = b'p';
/// Ends the sandbox.
pub(crate) const QUIT: u8 = b'q';
/// Starts a command. Its three streams follow, and a [`Launch`] on a line.
pub(crate) const RUN: u8 = b'r';
/// The command's process is ready, and starts when it gets this byte back.
pub(crate) const READY: u8 = b'y';
/// The command's directory cannot be entered.
pub(crate) const NOWHERE: u8 = b'n';
/// The command has ended. Its exit code follows, whether memory was the cause, and whether it surely left nothing.
pub(crate) const ENDED: u8 = b'x';

/// A command, as the inside of a sandbox needs it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub command: String,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub terminal: bool,
    /// For RLIMIT_NPROC.
    pub processes: Option<u32>,
    /// Hidden files that git tracks, and should not take for deleted.
    pub committed: Vec<PathBuf>,
    /// Files to remove first, or to replace with this text.
    pub hide: Vec<(PathBuf, Option<String>)>,
    /// Whether it is told, in RUNWARD_FILE_SERVER, of a command that serves a directory.
    #[serde(default)]
    pub offers_file_server: bool,
    /// The soft and the hard RLIMIT_LOCKS, by which the runner finds the command's descendants.
    #[serde(default)]
    pub marker_limits: Option<[u64; 2]>,
}

/// What the sandbox's process 1 is told when it starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Charter {
    pub memory: u64,
    pub idle_seconds: u64,
}

pub(crate) struct Received {
    pub byte: u8,
    pub descriptors: Vec<OwnedFd>,
    /// The sender's pid as the receiver knows it, if the socket asks for that.
    pub sender: Option<i32>,
}
