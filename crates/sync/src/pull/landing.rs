//! The local side of a pull. No link is followed, and a file gets its name only when it is whole.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};

use runward_project::{Root, Stamp};

use crate::compare::permissions;
use crate::names::{self, Name, path};

const CHANGED_HERE: &str = "the destination changed meanwhile";

pub(super) struct Landing {
    pub root: Root,
    /// Directories that exist, and can be written.
    open: HashSet<Name>,
    /// The mode and time that a directory is to have in the end, and whether it must be given them.
    pub wanted: BTreeMap<Name, (Stamp, bool)>,
}

/// Setuid and its kin never come from a node.
pub(super) fn tamed(source: Stamp) -> Stamp {
    Stamp { mode: source.mode & !0o7000, ..source }
}

impl Landing {
    pub fn new(root: Root) -> Self {
        Self { root, open: HashSet::new(), wanted: BTreeMap::new() }
    }

    /// Makes sure that files can be written in `directory`.
    pub fn open(&mut self, directory: &[u8]) -> io::Result<()> {
        if directory.is_empty() || self.open.contains(directory) {
            return Ok(());
        }
        match self.root.stat(path(directory))? {
            Some(stamp) if stamp.is_directory() && stamp.mode & 0o200 == 0 => {
                self.wanted.entry(directory.into()).or_insert((stamp, true));
                self.root.dress(path(directory), Stamp { mode: stamp.mode | 0o200, ..stamp })?;
            }
            Some(stamp) if stamp.is_directory() => {}
            Some(_) => {
                let message = format!(
                    "{} is a file or link here; name the destination to follow a link",
                    names::shown(directory)
                );
                return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
            }
            None => {
                self.open(names::parent(directory))?;
                let mode = self.wanted.get(directory).map_or(0o777, |(stamp, _)| permissions(*stamp) | 0o700);
                self.root.make_directory(path(directory), mode)?;
            }
        }
        self.wanted.entry(directory.into()).and_modify(|(_, is_due)| *is_due = true);
        self.open.insert(directory.into());
        Ok(())
    }

    /// An error unless `name` is still as it was seen.
    pub fn check(&self, name: &[u8], seen: Option<Stamp>) -> io::Result<()> {
        let changed = || io::Error::new(io::ErrorKind::AlreadyExists, CHANGED_HERE);
        if self.root.stat(path(name))? == seen { Ok(()) } else { Err(changed()) }
    }

    /// Gives a file the mode and time of `source`, if the file system accepts them. The caller reads the result with `stat`.
    pub fn dress(&self, name: &[u8], source: Stamp) {
        drop(self.root.dress(path(name), tamed(source)));
    }

    /// Sets the modes and times of the directories, the innermost first. Returns their names and expected stamps.
    pub fn finish_directories(&mut self) -> Vec<(Name, Stamp)> {
        let directories = std::mem::take(&mut self.wanted).into_iter().rev();
        let due: Vec<_> =
            directories.filter_map(|(name, (stamp, is_due))| is_due.then_some((name, stamp))).collect();
        for (name, stamp) in &due {
            // It may belong to someone else.
            drop(self.root.dress(path(name), *stamp));
        }
        due
    }

    /// Makes a whole small file or link.
    pub fn write(&self, draft: &[u8], source: Stamp, content: &[u8]) -> io::Result<()> {
        let write = || {
            if source.is_link() {
                return self
                    .root
                    .create(path(draft), source, &mut { content })
                    .map(|()| self.dress(draft, source));
            }
            let mut file = self.root.new_file(path(draft))?;
            file.write_all(content).map(|()| drop(tamed(source).dress(&file)))
        };
        match write() {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                self.root.remove(path(draft)).and_then(|()| write())
            }
            written => written,
        }
    }

    /// Turns the finished `draft` into `name`, in place of what was `seen` there.
    pub fn land(&self, draft: &[u8], name: &[u8], seen: Option<Stamp>) -> io::Result<()> {
        match seen {
            None => self.root.place(path(draft), path(name)),
            Some(_) => self.check(name, seen).and_then(|()| self.root.replace(path(draft), path(name))),
        }
    }
}

impl Drop for Landing {
    fn drop(&mut self) {
        self.finish_directories();
    }
}
