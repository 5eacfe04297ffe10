//! Brings changes to the working tree, all or nothing.
//!
//! New versions are first copied into the project. Then old ones are moved aside and new ones in, each by one rename.
//! A journal says how to undo that, after an error or a crash alike.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use runward_core::Id;
use runward_project::{Root, Stamp};
use serde::{Deserialize, Serialize};

use super::apply::check_digest;
use super::changes::{Changed, Layers, shown};
use super::ignored::STAGING;
use super::manifest::{Manifest, key, path_of};
use crate::about;
use crate::place::Place;

#[derive(Default, Serialize, Deserialize)]
struct Journal {
    /// The key of each path, and its new version as it was staged.
    files: Vec<(String, Option<Stamp>)>,
    /// The keys of the directories that those need and the project lacks.
    directories: BTreeSet<String>,
}

pub(super) struct Tree<'a> {
    place: &'a Place,
    project: &'a Path,
    root: Root,
    staging: PathBuf,
}

fn meanwhile(path: &Path) -> io::Error {
    io::Error::other(format!("{} has changed in the project meanwhile", shown(path)))
}

fn is_directory(root: &Root, path: &Path) -> bool {
    root.stat(path).is_ok_and(|stamp| stamp.is_some_and(Stamp::is_directory))
}

impl<'a> Tree<'a> {
    pub fn open(place: &'a Place, project: &'a Path, session: &Id) -> io::Result<Self> {
        Ok(Self { place, project, root: Root::open(project)?, staging: format!("{STAGING}{session}").into() })
    }

    fn staged(&self, version: &str, index: usize) -> PathBuf {
        self.staging.join(format!("{version}-{index}"))
    }

    /// Gives each file as it has placed it. Call [`Tree::undo`] afterwards, whether it fails or not.
    pub fn replace(
        &self,
        layers: &Layers,
        changes: &[Changed],
        digest: &str,
    ) -> io::Result<Vec<Option<Stamp>>> {
        changes
            .iter()
            .find(|change| change.conflict)
            .map_or(Ok(()), |change| Err(meanwhile(&change.path)))?;
        let journal = self.stage(layers, changes, digest)?;
        for (index, Changed { path, present, .. }) in changes.iter().enumerate() {
            let Some(present) = present else { continue };
            let before = self.root.file(path)?;
            self.root.relocate(path, &self.staged("old", index))?;
            // Looking again after the move leaves no moment in which an edit could be missed.
            if before != Some(*present)
                || !self.root.file(&self.staged("old", index))?.is_some_and(|moved| moved.is_like(*present))
            {
                return Err(meanwhile(path));
            }
        }
        let place =
            |(index, (Changed { path, .. }, (_, staged))): (usize, (&Changed, &(String, Option<Stamp>)))| {
                let Some(staged) = *staged else { return Ok(None) };
                if is_directory(&self.root, path) {
                    self.check_is_spare(path)?;
                    self.root.relocate(path, &self.staged("old", index))?;
                }
                self.root.relocate(&self.staged("new", index), path)?;
                // An edit that has come at once must not pass for this one's work.
                Ok(self.root.file(path)?.filter(|placed| placed.is_same(staged)).or(Some(staged)))
            };
        let placed = changes.iter().zip(&journal.files).enumerate().map(place).collect::<io::Result<_>>()?;
        self.root.sync()?;
        fs::remove_file(self.place.join("journal"))?;
        for change in changes.iter().filter(|change| change.new.is_none()) {
            self.root.prune(&change.path, |directory| !is_directory(&layers.upper, directory));
        }
        Ok(placed)
    }

    fn stage(&self, layers: &Layers, changes: &[Changed], digest: &str) -> io::Result<Journal> {
        fs::create_dir(self.project.join(&self.staging)).map_err(about(self.project))?;
        let mut journal = Journal::default();
        let staged = layers.digest(changes, |index, Changed { path, new, .. }, content| {
            if let Some(new) = new {
                self.root.create(&self.staged("new", index), *new, content)?;
                self.root.take_owner(&self.staged("new", index), path);
                let missing =
                    path.ancestors().skip(1).take_while(|directory| !is_directory(&self.root, directory));
                journal.directories.extend(missing.map(key));
            }
            journal.files.push((key(path), self.root.file(&self.staged("new", index))?));
            Ok(())
        })?;
        check_digest(&staged, digest)?;
        self.root.sync()?;
        self.place.save("journal", &journal).map(|()| journal)
    }

    /// Checks that a directory, whose place a file is to take, holds nothing of the user's.
    fn check_is_spare(&self, directory: &Path) -> io::Result<()> {
        for (name, stamp) in
            self.root.list(directory)?.0.into_iter().filter(|(name, _)| name != "__pycache__")
        {
            let path = directory.join(name);
            if !stamp.is_directory() {
                return Err(io::Error::other(format!(
                    "a file would take the place of a directory that holds {}",
                    shown(&path)
                )));
            }
            self.check_is_spare(&path)?;
        }
        Ok(())
    }

    /// Puts back what an unfinished replacement has moved, and clears up after any.
    pub fn undo(&self) -> io::Result<()> {
        if let Some(journal) = self.place.load("journal")? {
            self.put_back(&journal)?;
            fs::remove_file(self.place.join("journal"))?;
        }
        super::remove(&self.project.join(&self.staging))
    }

    fn put_back(&self, Journal { files, directories }: &Journal) -> io::Result<()> {
        for (index, (own, new)) in files.iter().enumerate() {
            let path = path_of(own);
            if self.root.file(&path)?.zip(*new).is_some_and(|(there, new)| there.is_same(new)) {
                self.root.relocate(&path, &self.staged("new", index))?;
            }
            self.root.prune(&path, |directory| directories.contains(&key(directory)));
        }
        let mut manifest: Manifest = self.place.load("manifest")?.unwrap_or_default();
        for (index, (own, _)) in files.iter().enumerate() {
            let (old, path) = (self.staged("old", index), path_of(own));
            if self.root.stat(&old)?.is_some() {
                self.root.relocate(&old, &path).map_err(|error| {
                    let kept = self.project.join(&old);
                    io::Error::other(format!(
                        "cannot put a file back ({error}); move {} to where you want it",
                        kept.display()
                    ))
                })?;
                manifest.excuse(own, self.root.file(&path)?);
            }
        }
        self.place.save("manifest", &manifest)
    }
}
