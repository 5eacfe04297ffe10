//! A project's directory on a node belongs to that project.
//!
//! `identity.rs` decides which project a local directory is.
//! A request chooses the directory from the client's records (`plan.rs`). The first request for a default directory also
//! reads its owners on the node. Every push then claims the directory on the node before it writes (`claim.rs`).
//! `unclaimed.rs` keeps runs and pulls out of a directory that an earlier version shared with another project.

mod claim;
mod identity;
mod plan;
mod store;
mod unclaimed;

use std::path::Path;

use runward_core::{Claim, Error, ErrorCode, Result, Transfer, text};

pub(crate) use self::claim::PendingClaim;
use self::claim::{Owners, parse_owners};
use self::store::DirectoryState;
pub(crate) use self::store::OWNERSHIP_SCHEMA;
pub(crate) use self::unclaimed::{DirectoryAccess, make_foreign_pull_error, verify_owner};
use crate::names::{self, Name};
use crate::records::{Record, Records, Way};
use crate::remote::Remote;
use crate::request::Request;
use crate::trip::Trip;

/// The directory that holds the default directories.
const DEFAULT_PARENT: &str = "~/runward";
/// The number of recorded files that are looked up to recognise a directory under another address.
const SAMPLE_FILE_COUNT: usize = 100;

/// One project's claim to one directory on one node.
pub(crate) struct Ownership<'a> {
    records: &'a Records,
    node: &'a str,
    project: &'a str,
    remote: &'a str,
    claim: &'a Claim,
}

impl<'a> Ownership<'a> {
    /// `None` if `transfer` claims no directory.
    pub fn new(records: &'a Records, node: &'a str, transfer: &'a Transfer) -> Option<Self> {
        let claim = transfer.listed()?.claim.as_ref()?;
        Some(Self { records, node, project: &transfer.project, remote: &transfer.remote, claim })
    }

    fn get_state(&self) -> Result<Option<DirectoryState>> {
        self.records.get_state(self.node, self.remote, &self.claim.project_id)
    }

    fn set_state(&self, state: DirectoryState) -> Result<()> {
        self.records.set_state(self.node, self.remote, &self.claim.project_id, state)
    }

    /// Makes the project's next request choose a separate directory.
    fn abandon_directory(&self) -> Result<()> {
        self.set_state(DirectoryState::Foreign)?;
        self.records.forget_pushed_to(self.node, self.project, self.remote)
    }

    fn was_last_pushed_here(&self) -> Result<bool> {
        Ok(self.records.pushed_to(self.node, self.project.as_ref())?.as_deref() == Some(self.remote))
    }

    /// The files that pushes from `project` wrote into the directory on `node`.
    fn list_written_files(&self, node: &str, project: &str) -> Result<Vec<(Name, Record)>> {
        let mut files = Vec::new();
        self.records.below(node, self.remote.as_bytes(), |name, local, record| {
            let is_written = record.way == Way::Push && record.was_written && record.local.is_plain();
            if is_written && local == names::join(project.as_bytes(), name) {
                files.push((name.into(), record));
            }
        })?;
        Ok(files)
    }

    /// Whether the project has pushed into the directory. Earlier versions recorded no owner on the node.
    fn has_history(&self) -> Result<bool> {
        Ok(matches!(self.get_state()?, Some(DirectoryState::Inherited | DirectoryState::Claimed))
            || self.was_last_pushed_here()?
            || !self.list_written_files(self.node, self.project)?.is_empty())
    }

    /// The other projects of this client that were last pushed to the directory.
    fn list_other_projects(&self) -> Result<Vec<String>> {
        let projects = self.records.projects(self.node)?.into_iter();
        let other_projects =
            projects.filter(|(project, remote)| remote == self.remote && project != self.project);
        Ok(other_projects.map(|(project, _)| project).collect())
    }

    /// The node's time of the oldest recorded write from `project`.
    fn find_first_write(&self, project: &str) -> Result<i64> {
        let files = self.list_written_files(self.node, project)?;
        // A ctime is erased if it equals the mtime.
        let times = files.iter().map(|(_, record)| record.remote).map(|stamp| match stamp.changed {
            0 => stamp.modified,
            changed => changed,
        });
        Ok(times.min().unwrap_or(i64::MAX))
    }

    /// Whether the directory has files that the project pushed to another address, as on nodes that share a home.
    fn is_known_under_another_address(&self, trip: &Trip<'_>) -> Result<bool> {
        let mut files = Vec::new();
        for node in self.records.list_nodes(self.project, self.remote)? {
            files.extend(self.list_written_files(&node, self.project)?.into_iter().take(SAMPLE_FILE_COUNT));
        }
        if files.is_empty() {
            return Ok(false);
        }
        let stamps =
            Remote::new(trip.crew, self.remote).look(files.iter().map(|(name, _)| &name[..]))?.stamps;
        Ok(files
            .iter()
            .any(|(name, record)| stamps.get(name).is_some_and(|stamp| stamp.is_same(record.remote))))
    }

    /// Returns whether the project keeps its provisional directory, after reading the owners on the node.
    pub fn assign_with_node(&self, trip: &Trip<'_>, dry_run: bool) -> Result<bool> {
        let reply = trip.crew.ask(Request::new("read_owners").path(self.remote.as_bytes()))?;
        match parse_owners(&reply.data) {
            owners if owners.contains(&self.claim.project_id) => return Ok(true),
            Owners::Vacant => {}
            Owners::Unrecorded if self.has_history()? => {}
            Owners::Unrecorded if self.is_known_under_another_address(trip)? => {
                self.set_state(DirectoryState::Inherited)?;
            }
            Owners::Unrecorded | Owners::Recorded(_) => return self.abandon_directory().map(|()| false),
        }
        self.assign_locally(dry_run)
    }

    /// Returns whether the project keeps its provisional directory, by this client's records.
    pub fn assign_locally(&self, dry_run: bool) -> Result<bool> {
        let is_assigned = self.try_assign(dry_run)?;
        if !is_assigned {
            self.abandon_directory()?;
        }
        Ok(is_assigned)
    }

    /// Reserves the directory unless another project of this client has it. Of several existing projects that an
    /// earlier version pushed to one directory, the first to write there keeps it. A `dry_run` writes nothing.
    fn try_assign(&self, dry_run: bool) -> Result<bool> {
        let has_history = self.has_history()?;
        for other_project in self.list_other_projects()? {
            // A path that no longer exists may be this project's own earlier location.
            if !has_history
                || (Path::new(&other_project).exists()
                    && self.find_first_write(&other_project)? < self.find_first_write(self.project)?)
            {
                return Ok(false);
            }
        }
        let min_conflicting_state =
            if has_history { DirectoryState::Claimed } else { DirectoryState::Reserved };
        self.records.try_reserve(
            self.node,
            self.remote,
            &self.claim.project_id,
            min_conflicting_state,
            dry_run,
        )
    }
}

fn format_default_directory(project: &Path) -> String {
    format!("{DEFAULT_PARENT}/{}", project.file_name().unwrap_or("root".as_ref()).to_string_lossy())
}

fn make_foreign_directory_error(remote: &str, fix: &str) -> Error {
    let message = format!("the directory {} on the node belongs to another project", text::clip(remote, 300));
    Error::new(ErrorCode::Conflict, message, fix)
}

const ADOPT_FIX: &str = "Name another directory. To use this directory anyway, as after a new clone, push once with `--adopt` (MCP: `adopt`).";
