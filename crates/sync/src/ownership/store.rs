//! The client's records of project ids, and of which project has which directory on a node.

use std::path::{Path, PathBuf};

use runward_core::{Id, Result};
use rusqlite::{OptionalExtension, Transaction, params};

use super::identity::{DirectoryId, GitIdentity};
use crate::names;
use crate::records::{Records, range};

/// These tables extend format 1. A version that does not know them ignores them.
pub(crate) const OWNERSHIP_SCHEMA: &str = "
CREATE TABLE IF NOT EXISTS project_identities (project BLOB NOT NULL UNIQUE, id TEXT NOT NULL UNIQUE, first_path BLOB NOT NULL, inode INTEGER NOT NULL, created INTEGER, origin TEXT, root_commit TEXT);
CREATE TABLE IF NOT EXISTS directories (node TEXT, remote TEXT, project_id TEXT, state INTEGER NOT NULL, PRIMARY KEY (node, remote, project_id)) WITHOUT ROWID;";

/// A project's relation to a directory on a node. The numbers are stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum DirectoryState {
    /// A request of the project will claim it.
    Reserved = 1,
    /// It has no recorded owner, and has files that the project pushed to another address of the same storage.
    Inherited = 2,
    /// The node has recorded the project as an owner.
    Claimed = 3,
    /// It is the project's default directory, and another project has it.
    Foreign = 4,
}

/// A row of `project_identities`.
pub(super) struct ProjectRecord {
    pub id: Id,
    /// Where the project was last seen. It is relative once another project has taken that path.
    pub path: PathBuf,
    pub directory_id: DirectoryId,
    pub git: GitIdentity,
}

/// Selects a row of `project_identities`.
pub(super) enum ProjectKey<'a> {
    Id(&'a str),
    Path(&'a Path),
    /// The oldest project that was registered at this path.
    FirstPath(&'a Path),
    /// Matches nothing without a creation time, because inode numbers are reused.
    Directory(DirectoryId),
}

impl Records {
    pub(super) fn find_project(&self, key: ProjectKey<'_>) -> Result<Option<ProjectRecord>> {
        let select = |condition: &str, parameters: &[&dyn rusqlite::ToSql]| {
            let query = format!(
                "SELECT id, project, inode, created, origin, root_commit FROM project_identities WHERE {condition} ORDER BY rowid"
            );
            let row: Option<(String, Vec<u8>, _, _, _, _)> = self.with(|connection| {
                connection.prepare_cached(&query)?.query_row(parameters, |row| row.try_into()).optional()
            })?;
            let Some((id, path, inode, created, origin, root_commit)) = row else { return Ok(None) };
            Ok(Some(ProjectRecord {
                id: id.try_into()?,
                path: names::path(&path).into(),
                directory_id: DirectoryId { inode, created },
                git: GitIdentity { origin, root_commit },
            }))
        };
        match key {
            ProjectKey::Id(id) => select("id = ?", params![id]),
            ProjectKey::Path(path) => select("project = ?", params![names::bytes(path)]),
            ProjectKey::FirstPath(path) => select("first_path = ?", params![names::bytes(path)]),
            ProjectKey::Directory(DirectoryId { inode, created }) => {
                select("inode = ? AND created = ?", params![inode, created])
            }
        }
    }

    /// Registers a new project at `path` and detaches `previous_id` from that path. If a concurrent request has
    /// registered one already, returns that project's id.
    pub(super) fn register_project(
        &self,
        path: &Path,
        directory_id: DirectoryId,
        previous_id: Option<&Id>,
    ) -> Result<Id> {
        let path = names::bytes(path);
        let new_id = Id::random()?;
        let id = self.with(|connection| {
            let transaction = connection.transaction()?;
            match find_id_at(&transaction, path)? {
                Some(id) if previous_id.is_none_or(|previous_id| previous_id.as_str() != id) => {
                    return Ok(id);
                }
                Some(id) => detach_project(&transaction, path, &id)?,
                None => {}
            }
            transaction.execute(
                "INSERT INTO project_identities VALUES (?1, ?2, ?1, ?3, ?4, NULL, NULL)",
                params![path, new_id.as_str(), directory_id.inode, directory_id.created],
            )?;
            transaction.commit().map(|()| new_id.to_string())
        })?;
        id.try_into()
    }

    /// Records that the project `id` is now the directory `directory_id` at `path`.
    pub(super) fn relocate_project(&self, id: &Id, path: &Path, directory_id: DirectoryId) -> Result<()> {
        let path = names::bytes(path);
        self.with(|connection| {
            let transaction = connection.transaction()?;
            let old_path: Vec<u8> = transaction.query_row(
                "UPDATE project_identities SET inode = ?, created = ? WHERE id = ? RETURNING project",
                params![directory_id.inode, directory_id.created, id.as_str()],
                |row| row.get(0),
            )?;
            if old_path != path {
                if let Some(previous_id) = find_id_at(&transaction, path)? {
                    detach_project(&transaction, path, &previous_id)?;
                }
                rename_project(&transaction, &old_path, path)?;
            }
            transaction.commit()
        })
    }

    pub(super) fn set_git_identity(&self, id: &Id, git: &GitIdentity) -> Result<()> {
        let statement = "UPDATE project_identities SET origin = ?, root_commit = ? WHERE id = ?";
        self.with(|connection| {
            connection.execute(statement, params![git.origin, git.root_commit, id.as_str()]).map(drop)
        })
    }

    pub(super) fn get_state(
        &self,
        node: &str,
        remote: &str,
        project_id: &Id,
    ) -> Result<Option<DirectoryState>> {
        use DirectoryState::{Claimed, Foreign, Inherited, Reserved};
        let query = "SELECT state FROM directories WHERE node = ? AND remote = ? AND project_id = ?";
        let number: Option<u8> = self.with(|connection| {
            connection.query_row(query, [node, remote, project_id.as_str()], |row| row.get(0)).optional()
        })?;
        Ok([Reserved, Inherited, Claimed, Foreign].into_iter().find(|state| Some(*state as u8) == number))
    }

    pub(super) fn set_state(
        &self,
        node: &str,
        remote: &str,
        project_id: &Id,
        state: DirectoryState,
    ) -> Result<()> {
        let statement = "INSERT OR REPLACE INTO directories VALUES (?, ?, ?, ?)";
        self.with(|connection| {
            connection.execute(statement, params![node, remote, project_id.as_str(), state as u8]).map(drop)
        })
    }

    /// Returns `false` if another project has `remote` in `min_conflicting_state` or a later state. Otherwise it reserves
    /// `remote` in the same step, unless `dry_run` is set.
    pub(super) fn try_reserve(
        &self,
        node: &str,
        remote: &str,
        project_id: &Id,
        min_conflicting_state: DirectoryState,
        dry_run: bool,
    ) -> Result<bool> {
        self.with(|connection| {
            let has_conflict: bool = connection.query_row(
                "SELECT EXISTS (SELECT 1 FROM directories WHERE node = ? AND remote = ? AND project_id != ? AND state BETWEEN ? AND ?)",
                params![node, remote, project_id.as_str(), min_conflicting_state as u8, DirectoryState::Claimed as u8],
                |row| row.get(0),
            )?;
            if !has_conflict && !dry_run {
                connection.execute(
                    "INSERT OR IGNORE INTO directories VALUES (?, ?, ?, ?)",
                    params![node, remote, project_id.as_str(), DirectoryState::Reserved as u8],
                )?;
            }
            Ok(!has_conflict)
        })
    }

    /// Stops the runs and pulls of `project` from starting in `remote`.
    pub(super) fn forget_pushed_to(&self, node: &str, project: &str, remote: &str) -> Result<()> {
        let statement = "DELETE FROM projects WHERE node = ? AND project = ? AND remote = ?";
        self.with(|connection| {
            connection.execute(statement, params![node, project.as_bytes(), remote]).map(drop)
        })
    }

    /// The addresses of the nodes on which `project` was last pushed to `remote`.
    pub(super) fn list_nodes(&self, project: &str, remote: &str) -> Result<Vec<String>> {
        self.with(|connection| {
            let mut statement =
                connection.prepare("SELECT node FROM projects WHERE project = ? AND remote = ?")?;
            statement.query_map(params![project.as_bytes(), remote], |row| row.get(0))?.collect()
        })
    }
}

/// Moves the records of the project `id` to a key that is no path. They stay there until its directory is seen again.
fn detach_project(transaction: &Transaction<'_>, path: &[u8], id: &str) -> rusqlite::Result<()> {
    rename_project(transaction, path, format!("detached:{id}").as_bytes())
}

fn find_id_at(transaction: &Transaction<'_>, path: &[u8]) -> rusqlite::Result<Option<String>> {
    transaction
        .query_row("SELECT id FROM project_identities WHERE project = ?", [path], |row| row.get(0))
        .optional()
}

fn rename_project(transaction: &Transaction<'_>, old_path: &[u8], new_path: &[u8]) -> rusqlite::Result<()> {
    for table in ["project_identities", "projects"] {
        let statement = format!("UPDATE OR REPLACE {table} SET project = ? WHERE project = ?");
        transaction.execute(&statement, [new_path, old_path])?;
    }
    let [first, last] = range(old_path);
    transaction.execute(
        "UPDATE OR REPLACE files SET local = CAST(?1 || substr(local, length(?2) + 1) AS BLOB) WHERE local >= ?3 AND local < ?4",
        [new_path, old_path, &first, &last],
    )?;
    Ok(())
}
