//! What tells a changed file from an unchanged one without reading it.

use std::fs::File;
use std::io;

use rustix::fs::{FileType, Mode, RawMode, Stat, Timespec, Timestamps, UTIME_NOW};
use serde::{Deserialize, Serialize};

/// A mode has fewer bits on macOS.
pub(crate) fn permissions(mode: u32) -> Mode {
    Mode::from_raw_mode(mode as RawMode)
}

/// A file's mode, size, inode and times: if these are unchanged, so is it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "(u32, u64, u64, i64, i64)", into = "(u32, u64, u64, i64, i64)")]
pub struct Stamp {
    /// Its type and permissions.
    pub mode: u32,
    /// Its length.
    pub size: u64,
    /// Its inode.
    pub inode: u64,
    /// Its mtime, in nanoseconds since 1970.
    pub modified: i64,
    /// Its ctime, likewise.
    pub changed: i64,
}

impl From<(u32, u64, u64, i64, i64)> for Stamp {
    fn from((mode, size, inode, modified, changed): (u32, u64, u64, i64, i64)) -> Self {
        Self { mode, size, inode, modified, changed }
    }
}

impl From<Stamp> for (u32, u64, u64, i64, i64) {
    fn from(Stamp { mode, size, inode, modified, changed }: Stamp) -> Self {
        (mode, size, inode, modified, changed)
    }
}

impl From<Stat> for Stamp {
    fn from(stat: Stat) -> Self {
        let nanoseconds = |seconds: i64, rest: i64| seconds.wrapping_mul(1_000_000_000).wrapping_add(rest);
        let (modified, changed) = (
            nanoseconds(stat.st_mtime, stat.st_mtime_nsec as _),
            nanoseconds(stat.st_ctime, stat.st_ctime_nsec as _),
        );
        Self {
            mode: stat.st_mode as _,
            size: stat.st_size.unsigned_abs(),
            inode: stat.st_ino,
            modified,
            changed,
        }
    }
}

impl Stamp {
    fn kind(self) -> FileType {
        FileType::from_raw_mode(self.mode as RawMode)
    }

    /// Whether it is a directory.
    pub fn is_directory(self) -> bool {
        self.kind().is_dir()
    }

    /// Whether it is a plain file.
    pub fn is_plain(self) -> bool {
        self.kind().is_file()
    }

    /// Whether it is a symbolic link.
    pub fn is_link(self) -> bool {
        self.kind().is_symlink()
    }

    /// Whether it is a plain file or a link, which are all that can be a change.
    pub fn is_file(self) -> bool {
        self.is_plain() || self.is_link()
    }

    /// Its type and permissions, as git writes them. Setuid and its kin never leave a sandbox.
    pub fn plain_mode(self) -> u32 {
        if self.is_link() { 0o120_000 } else { 0o100_000 | self.mode & 0o777 }
    }

    pub(crate) fn times(self) -> Timestamps {
        let (tv_sec, tv_nsec) =
            (self.modified.div_euclid(1_000_000_000), self.modified.rem_euclid(1_000_000_000));
        Timestamps {
            // File systems on libfuse 2 ignore a request that omits the atime.
            last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_NOW },
            last_modification: Timespec { tv_sec, tv_nsec },
        }
    }

    /// Gives an open file its permissions and mtime. If the file system rejects one of them, the other is still set.
    pub fn dress(self, file: &File) -> io::Result<()> {
        let time_result = rustix::fs::futimens(file, &self.times());
        rustix::fs::fchmod(file, permissions(self.mode))?;
        Ok(time_result?)
    }

    /// Whether both are one file, which at most was moved in between.
    pub fn is_same(self, other: Self) -> bool {
        self.inode == other.inode && self.is_like(other)
    }

    /// Whether one is an untouched copy of the other.
    pub fn is_like(self, other: Self) -> bool {
        (self.mode, self.size, self.modified) == (other.mode, other.size, other.modified)
    }
}
