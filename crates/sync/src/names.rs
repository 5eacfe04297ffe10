//! Paths below a transfer's root, as the bytes that they are. The root's own is empty.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use runward_core::text;

pub(crate) type Name = Vec<u8>;

pub(crate) fn path(name: &[u8]) -> &Path {
    OsStr::from_bytes(name).as_ref()
}

pub(crate) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// Its directory, and its name there.
pub(crate) fn split(name: &[u8]) -> (&[u8], &[u8]) {
    memchr::memrchr(b'/', name).map_or((&[], name), |slash| (&name[..slash], &name[slash + 1..]))
}

pub(crate) fn parent(name: &[u8]) -> &[u8] {
    split(name).0
}

pub(crate) fn join(directory: &[u8], name: &[u8]) -> Name {
    let is_whole = directory.is_empty() || name.is_empty() || directory.ends_with(b"/");
    [directory, if is_whole { b"" } else { b"/" }, name].concat()
}

/// The directories on the way to it, the outermost first.
pub(crate) fn above(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    memchr::memchr_iter(b'/', name).map(|slash| &name[..slash])
}

/// Whether it is `directory`, or below that.
pub(crate) fn is_within(name: &[u8], directory: &[u8]) -> bool {
    directory.is_empty()
        || name.strip_prefix(directory).is_some_and(|rest| rest.first().is_none_or(|next| *next == b'/'))
}

/// Whether one name is that of runward's own unfinished files or snapshots.
pub(crate) fn is_runward_s(name: &[u8]) -> bool {
    name == b".runward" || name.starts_with(b".runward-")
}

/// Whether a pull must not write at or below any name in this path.
pub(crate) fn is_off_limits(name: &[u8]) -> bool {
    name.split(|byte| *byte == b'/').any(|name| is_runward_s(name) || runward_project::is_git_directory(name))
}

/// One line that no terminal obeys.
pub(crate) fn shown(name: &[u8]) -> String {
    if name.iter().all(|byte| (b' '..=b'~').contains(byte)) {
        return String::from_utf8_lossy(name).into();
    }
    let pieces =
        name.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
    text::clip(&pieces.collect::<String>(), 1000)
}
