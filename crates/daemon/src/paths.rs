//! Where config and state live.

use std::env;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{self, PathBuf};

use runward_core::{Error, ErrorCode, Result};

/// The places of one user's config and state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths {
    /// The config file.
    pub config: PathBuf,
    /// The state directory.
    pub state: PathBuf,
}

impl Paths {
    /// Everything in one directory, as with `RUNWARD_HOME`.
    pub fn in_home(directory: impl Into<PathBuf>) -> Self {
        let directory = directory.into();
        Self { config: directory.join("config.toml"), state: directory.join("state") }
    }

    /// `RUNWARD_HOME` if it is set, else the XDG directories.
    pub fn from_env() -> Result<Self> {
        let nowhere =
            || Error::new(ErrorCode::Config, "there is no home directory", "Set HOME or RUNWARD_HOME.");
        if let Some(directory) = env::var_os("RUNWARD_HOME").filter(|directory| !directory.is_empty()) {
            return path::absolute(expand_home(directory.into())).map(Self::in_home).map_err(|_| nowhere());
        }
        let base = |variable, below_home| {
            let set = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
            set.or_else(|| Some(env::home_dir()?.join(below_home)))
                .map(|base| base.join("runward"))
                .ok_or_else(nowhere)
        };
        Ok(Self {
            config: base("XDG_CONFIG_HOME", ".config")?.join("config.toml"),
            state: base("XDG_STATE_HOME", ".local/state")?,
        })
    }

    /// The directory of the approvers' encrypted private keys.
    pub fn approver_keys(&self) -> PathBuf {
        self.config.with_file_name("approvers")
    }

    pub(crate) fn socket(&self) -> PathBuf {
        self.state.join("daemon.sock")
    }

    /// A name for the socket, which on Linux always fits in a socket address. It is valid while the file is open.
    pub(crate) fn socket_address(&self) -> io::Result<(PathBuf, Option<File>)> {
        if self.socket().as_os_str().len() < 100 || !cfg!(target_os = "linux") {
            return Ok((self.socket(), None));
        }
        let directory = File::open(&self.state)?;
        Ok((format!("/proc/self/fd/{}/daemon.sock", directory.as_raw_fd()).into(), Some(directory)))
    }
}

pub(crate) fn expand_home(path: PathBuf) -> PathBuf {
    path.strip_prefix("~").ok().and_then(|below| Some(env::home_dir()?.join(below))).unwrap_or(path)
}
