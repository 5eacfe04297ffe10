//! Opens a path below a directory, through no link and never above it.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// For a directory that is only passed through.
#[cfg(target_os = "linux")]
pub(crate) const TO_PASS: OFlags = OFlags::DIRECTORY.union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
pub(crate) const TO_PASS: OFlags = OFlags::DIRECTORY;

#[cfg(target_os = "linux")]
pub(crate) fn open(top: &OwnedFd, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    use rustix::fs::ResolveFlags;
    rustix::fs::openat2(top, path, flags, mode, ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH)
}

#[cfg(not(target_os = "linux"))]
pub(crate) use name_by_name as open;

#[cfg(any(test, not(target_os = "linux")))]
pub(crate) fn name_by_name(top: &OwnedFd, path: &Path, flags: OFlags, mode: Mode) -> Result<OwnedFd, Errno> {
    use std::path::Component;

    let (mut names, mut reached) = (path.components().peekable(), None);
    while let Some(name) = names.next() {
        if !matches!(name, Component::CurDir | Component::Normal(_)) {
            return Err(Errno::XDEV);
        }
        let flags = if names.peek().is_some() { TO_PASS | OFlags::CLOEXEC } else { flags };
        let parent = reached.as_ref().unwrap_or(top);
        reached = Some(rustix::fs::openat(parent, name.as_os_str(), flags | OFlags::NOFOLLOW, mode)?);
    }
    reached.ok_or(Errno::NOENT)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn neither_way_follows_a_link_or_leads_out() {
        let outer = tempfile::tempdir().unwrap();
        let top = outer.path().join("top");
        fs::create_dir_all(top.join("a/b")).unwrap();
        fs::write(top.join("a/b/file"), "").unwrap();
        fs::write(outer.path().join("secret"), "").unwrap();
        for (link, target) in
            [("a/up", "../.."), ("a/in", "b"), ("a/last", "b/file"), ("a/dangling", "../../new")]
        {
            symlink(target, top.join(link)).unwrap();
        }
        let top = OwnedFd::from(File::open(top).unwrap());
        for open in [open, name_by_name] {
            let opens = |path: &str| open(&top, path.as_ref(), OFlags::RDONLY, Mode::empty()).is_ok();
            for path in [".", "./a", "a/b/file"] {
                assert!(opens(path), "{path}");
            }
            for path in ["../secret", "a/../../secret", "/", "a/up/secret", "a/in/file", "a/last", "a/none"] {
                assert!(!opens(path), "{path}");
            }
            assert!(open(&top, "a/dangling".as_ref(), OFlags::CREATE, Mode::RUSR).is_err());
        }
        assert!(!outer.path().join("new").exists());
    }
}
