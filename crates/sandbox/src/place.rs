//! A session's directory in the state.

use std::fs::{self, File};
use std::io::{self};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use runward_core::{Engine, Id, Sandbox, Source};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Where a workspace that is not the project's own is seen.
const WORKSPACE: &str = "/workspace";

/// The directory holds:
/// - `lower`, what the workspace started from, which nothing writes to, and `upper`, all that was written since;
/// - `home` and `tmp`, as the sandbox sees them;
/// - `began`, whose time is that of the survey, and `born`, a link that only holds [`Place::born_as`];
/// - `bin`, with a link to its tool;
/// - `door`, where the sandbox's process 1 makes its socket, which is then moved out of its reach to `socket`;
/// - `manifest`, `setup`, `fitting`, `hidden`, `committed` and the `journal` of an `apply`, in JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Place(pub PathBuf);

/// How a sandbox was first started, and so must be again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub engine: Engine,
    /// Whether `upper` is the whole workspace, where it could not be laid over `lower`.
    pub is_copy: bool,
    /// Whether its processes are counted apart from the host's, so that RLIMIT_NPROC can bound them.
    pub counts_processes: bool,
}

impl Place {
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.join(name)
    }

    pub fn session(&self) -> Option<Id> {
        self.0.file_name()?.to_str()?.parse().ok()
    }

    /// The id that its sandbox was started under, if that was ahead of the session.
    pub fn born_as(&self) -> Option<Id> {
        fs::read_link(self.join("born")).ok()?.to_str()?.parse().ok()
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> io::Result<Option<T>> {
        match fs::read(self.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }

    pub fn save(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        runward_project::write_private(&self.join(name), &serde_json::to_vec(value)?)
    }

    /// A connection to the sandbox's process 1. The detour keeps the address short.
    pub fn connect(&self) -> io::Result<UnixStream> {
        let directory = File::open(&self.0)?;
        UnixStream::connect(format!("/proc/self/fd/{}/socket", directory.as_raw_fd()))
    }
}

/// Where the sandbox sees its workspace. A project keeps its path, which virtualenvs and build caches have recorded.
pub(crate) fn workspace_path(sandbox: &Sandbox) -> &Path {
    let project = sandbox.project.as_deref().filter(|_| sandbox.source == Source::Project);
    Path::new(project.unwrap_or(WORKSPACE))
}

/// Where the sandbox sees its home, which is where its maker has theirs.
pub(crate) fn home_path(sandbox: &Sandbox) -> PathBuf {
    let home = sandbox.variables.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
    home.filter(|home| home.is_absolute() && home.parent().is_some()).unwrap_or("/home/sandbox".into())
}
