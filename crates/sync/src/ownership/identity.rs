//! Decides which project a local directory is, after a rename, a new clone or the reuse of a path.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use runward_core::{Id, Result, Transfer, sha256};
use runward_project::{Root, about, candidates, git};

use super::SAMPLE_FILE_COUNT;
use super::store::{ProjectKey, ProjectRecord};
use crate::places::Places;
use crate::records::{Record, Way};
use crate::{content, names, unusable};

/// What a directory keeps when it is renamed within a file system.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct DirectoryId {
    pub inode: i64,
    /// In nanoseconds since 1970. Some file systems have no creation time.
    pub created: Option<i64>,
}

impl DirectoryId {
    fn read(path: &Path) -> std::io::Result<Self> {
        let metadata = path.metadata()?;
        let created = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let created = created.map(|duration| duration.as_nanos() as i64).filter(|created| *created != 0);
        Ok(Self { inode: metadata.ino().cast_signed(), created })
    }
}

/// What the clones of a repository have in common.
#[derive(Default, PartialEq)]
pub(super) struct GitIdentity {
    /// A digest of the URL of the remote `origin` and of the project's path in its repository.
    pub origin: Option<String>,
    /// Read only for a repository without an origin, since that walks the whole history.
    pub root_commit: Option<String>,
}

/// How a directory relates to the recorded projects.
enum Recognition {
    Known(ProjectRecord),
    /// The path is recorded for the project with this id, and now has another directory.
    Replaced(Id),
    Unregistered,
}

impl Places<'_> {
    /// Where the project at `directory` was last pushed to.
    pub fn find_pushed_directory(&self, directory: &Path) -> Result<Option<String>> {
        let records = &self.shared.records;
        // Every command on a node gets here, also for users who never push.
        if !records.exists() {
            return Ok(None);
        }
        let Ok(directory_id) = DirectoryId::read(directory) else { return Ok(None) };
        let recognition = self.recognize_project(directory, directory_id)?;
        let remote = records.pushed_to(self.node, directory)?;
        match recognition {
            Recognition::Replaced(_) => Ok(None),
            // An earlier version pushed it. Registering it lets a later rename be recognised.
            Recognition::Unregistered if remote.is_some() => self.identify_project(directory).map(|_| remote),
            Recognition::Known(_) | Recognition::Unregistered => Ok(remote),
        }
    }

    /// Whether `path`, a key of the records, still has the project that the records describe.
    pub fn is_recorded_project(&self, path: &Path) -> Result<bool> {
        let Some(directory_id) = DirectoryId::read(path).ok().filter(|_| path.is_absolute()) else {
            return Ok(false);
        };
        let recorded = self.shared.records.find_project(ProjectKey::Path(path))?;
        Ok(match self.recognize_project(path, directory_id)? {
            Recognition::Known(current) => recorded.is_some_and(|recorded| recorded.id == current.id),
            Recognition::Replaced(_) => false,
            Recognition::Unregistered => true,
        })
    }

    /// The current path of the project that `push` sent. `None` if it was deleted, or moved and not seen since.
    pub fn locate_project(&self, push: &Transfer) -> Result<Option<PathBuf>> {
        let key = match push.listed().and_then(|listed| listed.claim.as_ref()) {
            Some(claim) => ProjectKey::Id(claim.project_id.as_str()),
            None => ProjectKey::FirstPath(push.local.as_ref()),
        };
        let path = self
            .shared
            .records
            .find_project(key)?
            .map_or_else(|| push.local.clone().into(), |record| record.path);
        Ok(self.is_recorded_project(&path)?.then_some(path))
    }

    /// The id and the [`GitIdentity::origin`] of the project at `project`. Registers a new project.
    pub fn identify_project(&self, project: &Path) -> Result<(Id, Option<String>)> {
        let records = &self.shared.records;
        let directory_id = DirectoryId::read(project).map_err(about(project)).map_err(unusable)?;
        let register = |previous_id| records.register_project(project, directory_id, previous_id);
        let (id, recorded) = match self.recognize_project(project, directory_id)? {
            Recognition::Known(record) => (record.id, record.git),
            Recognition::Replaced(previous_id) => (register(Some(&previous_id))?, GitIdentity::default()),
            Recognition::Unregistered => (register(None)?, GitIdentity::default()),
        };
        let origin = self.read_origin(project);
        let root_commit = match &origin {
            None if recorded.root_commit.is_none() => self.read_root_commit(project),
            _ => recorded.root_commit.clone(),
        };
        let current = GitIdentity { origin, root_commit };
        // A caller that may not use git sees no identity, and must not erase the recorded one.
        if current != recorded && current != GitIdentity::default() {
            records.set_git_identity(&id, &current)?;
        }
        Ok((id, current.origin))
    }

    /// Updates the records if `path` has a renamed project, or a new clone or copy of the project that was there.
    fn recognize_project(&self, path: &Path, directory_id: DirectoryId) -> Result<Recognition> {
        let records = &self.shared.records;
        let at_path = match records.find_project(ProjectKey::Path(path))? {
            Some(record) if record.directory_id == directory_id => return Ok(Recognition::Known(record)),
            at_path => at_path,
        };
        // A bind mount shows one directory at two paths.
        let has_moved = |record: &ProjectRecord| DirectoryId::read(&record.path).ok() != Some(directory_id);
        let record =
            match (records.find_project(ProjectKey::Directory(directory_id))?.filter(has_moved), at_path) {
                (Some(moved), _) => moved,
                (None, Some(record)) if self.is_copy_of(&record)? => record,
                (None, Some(record)) => return Ok(Recognition::Replaced(record.id)),
                (None, None) => return Ok(Recognition::Unregistered),
            };
        records.relocate_project(&record.id, path, directory_id)?;
        Ok(Recognition::Known(record))
    }

    /// Whether the new directory at the path of `record` is the same project. The first evidence that both have
    /// decides: the origin, the root commit, the pushed files.
    fn is_copy_of(&self, record: &ProjectRecord) -> Result<bool> {
        if self.is_in_older_repository(record) {
            return self.has_pushed_files(&record.path);
        }
        if let Some(recorded) = &record.git.origin
            && let Some(current) = self.read_origin(&record.path)
        {
            return Ok(current == *recorded);
        }
        if let Some(recorded) = &record.git.root_commit
            && let Some(current) = self.read_root_commit(&record.path)
        {
            return Ok(current == *recorded);
        }
        self.has_pushed_files(&record.path)
    }

    /// Whether the project is a subdirectory of a repository that has not been cloned again. Any directory at that
    /// path has the same origin and root commit.
    fn is_in_older_repository(&self, record: &ProjectRecord) -> bool {
        let home = self.home();
        let git_directory = candidates(&record.path, &home)
            .find_map(|top| Some((top, DirectoryId::read(&top.join(".git")).ok()?)));
        git_directory.is_some_and(|(top, DirectoryId { created, .. })| {
            top != record.path && created.is_some() && created <= record.directory_id.created
        })
    }

    /// Whether most of the sampled files that were pushed from `project` have their size and mtime, as after a
    /// restore or on a mount with unstable inode numbers, or all of them have their contents.
    fn has_pushed_files(&self, project: &Path) -> Result<bool> {
        let Ok(root) = Root::open_real(project) else { return Ok(false) };
        let mut samples = Vec::new();
        self.shared.records.scan_local(names::bytes(project), |name, record| {
            if record.way == Way::Push && record.local.is_plain() && samples.len() < SAMPLE_FILE_COUNT {
                samples.push((names::path(name).to_owned(), record));
            }
        })?;
        let read_stamp = |path: &Path, record: &Record| {
            root.file(path).ok()?.filter(|stamp| stamp.size == record.local.size)
        };
        let has_same_mtime = |(path, record): &(PathBuf, Record)| {
            read_stamp(path, record).is_some_and(|stamp| stamp.modified == record.local.modified)
        };
        let has_same_content = |(path, record): &(PathBuf, Record)| {
            read_stamp(path, record).is_some_and(|stamp| {
                content::is_large(stamp)
                    || content::digest(&root, path, stamp).is_ok_and(|digest| digest == record.digest)
            })
        };
        let unmodified_count = samples.iter().filter(|sample| has_same_mtime(sample)).count();
        Ok(unmodified_count * 2 > samples.len()
            || (!samples.is_empty() && samples.iter().all(has_same_content)))
    }

    fn read_origin(&self, project: &Path) -> Option<String> {
        let (top, url) = self.query_git(project, &["config", "--get", "remote.origin.url"])?;
        let identity = format!("{}\0{}", normalize_url(&url), project.strip_prefix(top).ok()?.display());
        Some(sha256(identity.as_bytes()))
    }

    fn read_root_commit(&self, project: &Path) -> Option<String> {
        Some(self.query_git(project, &["rev-list", "--first-parent", "--max-parents=0", "HEAD", "--"])?.1)
    }

    /// The root of the repository that contains `project`, and git's output there unless that is empty.
    fn query_git(&self, project: &Path, arguments: &[&str]) -> Option<(PathBuf, String)> {
        let home = self.home();
        let top = candidates(project, &home).find(|directory| directory.join(".git").exists())?;
        if !self.caller.may_use_git(&top.to_string_lossy()) {
            return None;
        }
        let output = String::from_utf8(git().args(arguments).current_dir(top).output().ok()?.stdout).ok()?;
        (!output.trim().is_empty()).then(|| (top.into(), output.trim().into()))
    }
}

/// Removes what differs between clones of one repository: the scheme, the credentials and the suffix `.git`.
fn normalize_url(url: &str) -> String {
    let url = url.trim().trim_end_matches('/').trim_end_matches(".git");
    let address = url.split_once("://").map_or(url, |(_, address)| address);
    let (authority, path) = address.split_at(address.find('/').unwrap_or(address.len()));
    let host = authority.rsplit_once('@').map_or(authority, |(_, host)| host);
    host.replace(':', "/") + path
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalize_url_ignores_scheme_and_credentials() {
        for url in [
            "git@example.com:team/app.git\n",
            "https://ci:token@example.com/team/app/",
            "ssh://git@example.com/team/app",
        ] {
            assert_eq!(normalize_url(url), "example.com/team/app");
        }
        assert_eq!(normalize_url("/srv/a@b/app.git"), "/srv/a@b/app");
    }
}
