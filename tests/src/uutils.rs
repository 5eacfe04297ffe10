//! A node with uutils coreutils 0.8, which `scripts/install-uutils` builds.

use std::path::PathBuf;

use crate::source;

/// The directory with the utilities.
pub fn find_uutils() -> PathBuf {
    let directory = source(".tools/uutils/bin");
    assert!(directory.join("dd").exists(), "{} has no uutils; run scripts/setup", directory.display());
    directory
}

/// The sshd settings, for [`crate::Lab::with`], that put uutils first on the node's `PATH`.
pub fn format_uutils_settings() -> String {
    format!("ForceCommand PATH='{}':$PATH exec sh -c \"$SSH_ORIGINAL_COMMAND\"", find_uutils().display())
}
