//! Whole files of this machine.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Writes a file all or nothing. Only this account can read it, and the directories that are made on the way.
pub fn write_private(path: &Path, content: &[u8]) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    file.as_file().sync_all()?;
    file.persist(path).map(drop).map_err(|error| error.error)
}

/// The first 16 MiB of a plain file. A project can have a pipe, or a link to a device, under any name.
pub fn read_plain(path: &Path) -> Option<Vec<u8>> {
    path.is_file().then_some(())?;
    let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let (file, mut content) = (File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?), Vec::new());
    file.take(16 << 20).read_to_end(&mut content).ok().map(|_| content)
}
