//! Which files are no part of a workspace's changes: git's own, and what it would ignore.

use std::ffi::OsStr;

use super::secrets::FOREIGN_MARKS;

/// Where `apply` keeps its files while it works.
pub(super) const STAGING: &str = ".runward-apply-";

pub(super) fn is_off_limits(name: &OsStr) -> bool {
    // An applied mark would switch the search for secrets off in its directory.
    if FOREIGN_MARKS.iter().any(|mark| name == *mark) {
        return true;
    }
    let lowered = name.to_string_lossy().to_ascii_lowercase();
    runward_project::is_git_directory(name.as_encoded_bytes())
        || lowered == "__pycache__"
        || lowered.starts_with(STAGING)
}
