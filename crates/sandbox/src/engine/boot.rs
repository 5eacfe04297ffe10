//! `sandbox boot`: in a user and mount namespace of its own, mounts the overlays and becomes bubblewrap. Only the
//! newest bubblewrap could mount them itself.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

use crate::{about, kernel};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Boot {
    /// Files through which to join cgroups.
    pub cgroups: Vec<PathBuf>,
    /// Directories that each have `lower`, `upper`, `work` and `merged`. The first is the workspace, if that is one.
    pub overlays: Vec<(PathBuf, Need)>,
    pub arguments: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Need {
    Required,
    /// Without it the directory is seen empty.
    Optional,
}

pub(crate) fn boot(plan: &OsStr) -> io::Result<u8> {
    let Boot { cgroups, overlays, arguments } = serde_json::from_slice(plan.as_encoded_bytes())?;
    rustix::process::setsid()?;
    cgroups.iter().try_for_each(|file| std::fs::write(file, "0").map_err(about(file)))?;
    // Relative names, because the options cannot hold a path with a comma or a colon.
    let options = c"lowerdir=lower,upperdir=upper,workdir=work,userxattr";
    for (directory, need) in overlays {
        std::env::set_current_dir(directory)?;
        let mounted = kernel::mount_overlay("merged", options);
        if let (Err(error), Need::Required) = (mounted, need) {
            return Err(io::Error::other(format!("cannot mount an overlay: {error}")));
        }
    }
    Err(about("bwrap".as_ref())(Command::new("bwrap").args(arguments).exec()))
}
