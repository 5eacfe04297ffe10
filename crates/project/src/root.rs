//! A directory whose contents are not trusted. No path below it is followed through a link, so none leads out.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{AtFlags, Dir, Gid, Mode, OFlags, RenameFlags, Stat, Uid};
use rustix::io::Errno;

use crate::beneath::{self, TO_PASS};
use crate::stamp::permissions;
use crate::{Stamp, about};

/// The open directory.
pub struct Root(OwnedFd);

impl Root {
    /// Opens a directory by its whole path, unless a link is on the way to it.
    pub fn open_real(path: &Path) -> io::Result<Self> {
        let below = path.strip_prefix("/").map_err(io::Error::other)?;
        Self::open("/".as_ref())?.at(below, OFlags::DIRECTORY).map(Self).map_err(about(path))
    }

    /// Opens a directory.
    pub fn open(path: &Path) -> io::Result<Self> {
        rustix::fs::open(path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            .map(Self)
            .map_err(about(path))
    }

    fn at(&self, path: &Path, flags: OFlags) -> Result<OwnedFd, Errno> {
        let mode = if flags.contains(OFlags::CREATE) { Mode::RUSR | Mode::WUSR } else { Mode::empty() };
        beneath::open(&self.0, &Path::new(".").join(path), flags | OFlags::CLOEXEC, mode)
    }

    fn stat_itself(&self, path: &Path) -> Result<Stat, Errno> {
        match path.file_name() {
            Some(_) => {
                self.beside(path, |parent, name| rustix::fs::statat(parent, name, AtFlags::SYMLINK_NOFOLLOW))
            }
            None => self.at(path, TO_PASS).and_then(rustix::fs::fstat),
        }
    }

    /// Does `work` with the directory that holds `path`, and its name there.
    fn beside<T>(
        &self,
        path: &Path,
        work: impl FnOnce(OwnedFd, &OsStr) -> Result<T, Errno>,
    ) -> Result<T, Errno> {
        let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        work(self.at(parent, TO_PASS)?, name)
    }

    /// `None` if nothing is there, or only by way of a link.
    pub fn stat(&self, path: &Path) -> io::Result<Option<Stamp>> {
        match self.stat_itself(path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            stat => stat.map(|stat| Some(stat.into())).map_err(about(path)),
        }
    }

    /// Like [`Root::stat`], but `None` also for all that is no [`Stamp::is_file`].
    pub fn file(&self, path: &Path) -> io::Result<Option<Stamp>> {
        Ok(self.stat(path)?.filter(|stamp| stamp.is_file()))
    }

    /// A directory's entries, and whether it hides the directory below it in an overlay.
    pub fn list(&self, path: &Path) -> io::Result<(Vec<(OsString, Stamp)>, bool)> {
        let directory = self.at(path, OFlags::DIRECTORY).map_err(about(path))?;
        let mut mark = [0];
        let is_opaque =
            rustix::fs::fgetxattr(&directory, "user.overlay.opaque", &mut mark).is_ok() && mark == *b"y";
        let (mut directory, mut entries) = (Dir::new(directory)?, Vec::new());
        while let Some(entry) = directory.read().transpose()? {
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name == "." || name == ".." {
                continue;
            }
            match rustix::fs::statat(directory.fd()?, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => {}
                stat => entries.push((name.into(), stat.map_err(about(path))?.into())),
            }
        }
        Ok((entries, is_opaque))
    }

    /// A file's content or a link's target, no longer than `stamp` says.
    pub fn read(&self, path: &Path, stamp: Stamp) -> io::Result<Box<dyn Read>> {
        if stamp.is_link() {
            let target = self
                .beside(path, |parent, name| rustix::fs::readlinkat(parent, name, Vec::new()))
                .map_err(about(path))?;
            return Ok(Box::new(io::Cursor::new(target.into_bytes())));
        }
        Ok(Box::new(self.open_file(path).map_err(about(path))?.take(stamp.size)))
    }

    /// Opens a file or directory for reading. It does not wait if that has become a pipe.
    pub fn open_file(&self, path: &Path) -> io::Result<File> {
        Ok(self.at(path, OFlags::NONBLOCK | OFlags::NOCTTY)?.into())
    }

    /// Opens a file for reading and writing. A new one is private.
    pub fn write_file(&self, path: &Path) -> io::Result<File> {
        Ok(self.at(path, OFlags::RDWR | OFlags::CREATE | OFlags::NONBLOCK | OFlags::NOCTTY)?.into())
    }

    /// Makes a private file that is not there yet.
    pub fn new_file(&self, path: &Path) -> io::Result<File> {
        Ok(self.at(path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?.into())
    }

    /// Makes one directory.
    pub fn make_directory(&self, path: &Path, mode: u32) -> io::Result<()> {
        Ok(self.beside(path, |parent, name| rustix::fs::mkdirat(parent, name, permissions(mode)))?)
    }

    /// Gives a file, link or directory the permissions and the mtime of `stamp`.
    pub fn dress(&self, path: &Path, stamp: Stamp) -> io::Result<()> {
        if stamp.is_link() {
            return Ok(self.beside(path, |parent, name| {
                rustix::fs::utimensat(parent, name, &stamp.times(), AtFlags::SYMLINK_NOFOLLOW)
            })?);
        }
        stamp.dress(&self.open_file(path)?)
    }

    /// Removes a file or link.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        Ok(self.beside(path, |parent, name| rustix::fs::unlinkat(parent, name, AtFlags::empty()))?)
    }

    /// Moves a file over what is there.
    pub fn replace(&self, from: &Path, to: &Path) -> io::Result<()> {
        Ok(self.beside(from, |source, old| {
            self.beside(to, |target, new| rustix::fs::renameat(&source, old, target, new))
        })?)
    }

    /// Makes a file or a link that is not there yet.
    pub fn create(&self, path: &Path, stamp: Stamp, content: &mut dyn Read) -> io::Result<()> {
        if stamp.is_link() {
            let mut target = Vec::new();
            content.read_to_end(&mut target)?;
            return self
                .beside(path, |parent, name| rustix::fs::symlinkat(target, parent, name))
                .map_err(about(path));
        }
        let mut file = self.new_file(path).map_err(about(path))?;
        io::copy(content, &mut file)?;
        Ok(rustix::fs::fchmod(file, permissions(stamp.mode & 0o777))?)
    }

    /// Gives `path` the owner and group of `model`, as far as this account may. What is new goes to the owner of the
    /// directory that it will be in, which only root needs.
    pub fn take_owner(&self, path: &Path, model: &Path) {
        let models = model.ancestors().take(if rustix::process::getuid().is_root() { usize::MAX } else { 1 });
        if let Some(stat) = models.into_iter().find_map(|model| self.stat_itself(model).ok()) {
            let (owner, group) = (Some(Uid::from_raw(stat.st_uid)), Some(Gid::from_raw(stat.st_gid)));
            _ = self.beside(path, |parent, name| {
                rustix::fs::chownat(parent, name, owner, group, AtFlags::SYMLINK_NOFOLLOW)
            });
        }
    }

    /// Moves a file to where nothing is, making the directories on the way.
    pub fn relocate(&self, from: &Path, to: &Path) -> io::Result<()> {
        for directory in to.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().skip(1) {
            match self.beside(directory, |parent, name| rustix::fs::mkdirat(parent, name, permissions(0o777)))
            {
                Ok(()) if rustix::process::getuid().is_root() => {
                    self.take_owner(directory, directory.parent().unwrap_or(directory))
                }
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(about(directory)(error)),
            }
        }
        self.place(from, to)
    }

    /// Moves a file to where nothing is.
    pub fn place(&self, from: &Path, to: &Path) -> io::Result<()> {
        let rename = |source: OwnedFd, old: &OsStr| {
            self.beside(to, |target, new| {
                match rustix::fs::renameat_with(&source, old, &target, new, RenameFlags::NOREPLACE) {
                    // Some file systems, such as NFS, lack that flag.
                    Err(Errno::INVAL | Errno::NOTSUP) => {
                        match rustix::fs::linkat(&source, old, &target, new, AtFlags::empty()) {
                            // Object-store mounts lack hard links too. `linkat` reports an existing name first.
                            Err(Errno::PERM | Errno::NOTSUP | Errno::NOSYS) => {
                                rustix::fs::renameat(&source, old, &target, new)
                            }
                            linked => {
                                linked.and_then(|()| rustix::fs::unlinkat(&source, old, AtFlags::empty()))
                            }
                        }
                    }
                    renamed => renamed,
                }
            })
        };
        self.beside(from, rename).map_err(|error| about(if error == Errno::EXIST { to } else { from })(error))
    }

    /// Removes the directories above `path` for as far as they are empty and `may_go`.
    pub fn prune(&self, path: &Path, may_go: impl Fn(&Path) -> bool) {
        let remove = |directory: &Path| {
            self.beside(directory, |parent, name| rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR))
        };
        path.ancestors()
            .skip(1)
            .take_while(|directory| may_go(directory))
            .find(|directory| remove(directory).is_err());
    }

    /// Writes its file system to disk.
    pub fn sync(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        rustix::fs::syncfs(&self.0)?;
        #[cfg(not(target_os = "linux"))]
        rustix::fs::sync();
        Ok(())
    }
}
