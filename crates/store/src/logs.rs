//! Output, byte for byte, in `RUN.stdout` and `RUN.stderr`. The files are a copy of the target's, so they are not
//! synced: what a power cut takes is fetched again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use runward_core::{Id, Stream};

/// Bulk output leaves this much of the disk, or a twentieth of a small one, to the database and the user.
const RESERVE: u64 = 1 << 30;
const BULK: usize = 16 << 10;

pub(crate) struct Logs {
    pub directory: PathBuf,
}

impl Logs {
    fn path(&self, run: &Id, stream: Stream) -> PathBuf {
        self.directory.join(format!("{run}.{}", stream.name()))
    }

    pub fn write(&self, run: &Id, stream: Stream, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let file = File::options()
            .create(true)
            .truncate(false)
            .write(true)
            .mode(0o600)
            .open(self.path(run, stream))?;
        if bytes.len() >= BULK {
            let disk = rustix::fs::fstatvfs(&file)?;
            if disk.f_bavail * disk.f_frsize < RESERVE.min(disk.f_blocks * disk.f_frsize / 20) {
                return Err(io::ErrorKind::StorageFull.into());
            }
        }
        file.write_all_at(bytes, offset)
    }

    pub fn read(&self, run: &Id, stream: Stream, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        File::open(self.path(run, stream))?.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn length(&self, run: &Id, stream: Stream) -> io::Result<u64> {
        unless_missing(fs::metadata(self.path(run, stream)).map(|metadata| metadata.len()))
    }

    pub fn remove(&self, run: &Id) -> io::Result<()> {
        Stream::BOTH
            .into_iter()
            .try_for_each(|stream| unless_missing(fs::remove_file(self.path(run, stream))))
    }
}

/// A stream that has printed nothing has no file.
pub(crate) fn unless_missing<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result
        .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}
