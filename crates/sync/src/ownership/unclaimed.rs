//! Default directories that a version without owners recorded for a project, and that the project has not claimed since.
//!
//! Such a version gave one directory to all projects of one name, so runs and pulls must not rely on its record alone.

use std::path::Path;

use runward_core::{Claim, ClaimKind, Error, Result, quote};
use runward_project::Manifest;

use super::claim::{Owners, parse_owners};
use super::store::{DirectoryState, ProjectKey};
use super::{Ownership, format_default_directory, make_foreign_directory_error};
use crate::places::{Places, text_of};
use crate::records::Records;
use crate::request::Request;
use crate::trip::Trip;

/// What the client's records say about the directory that a project was last pushed to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DirectoryAccess {
    Permitted,
    /// No record shows another owner, but another client may have claimed the directory.
    Unverified,
    Foreign,
}

/// Returns `None` if the project is not registered.
fn build_claim(records: &Records, project: &Path) -> Result<Option<Claim>> {
    Ok(records.find_project(ProjectKey::Path(project))?.map(|record| Claim {
        project_id: record.id,
        repository: None,
        kind: ClaimKind::Provisional,
        occupied_directory: None,
    }))
}

impl Places<'_> {
    /// `remote` is the directory that `project` was last pushed to. The node is not contacted.
    pub fn evaluate_access(&self, project: &Path, remote: &str) -> Result<DirectoryAccess> {
        if remote != format_default_directory(project) {
            return Ok(DirectoryAccess::Permitted);
        }
        let records = &self.shared.records;
        let Some(claim) = build_claim(records, project)? else { return Ok(DirectoryAccess::Permitted) };
        let ownership =
            Ownership { records, node: self.node, project: &text_of(project)?, remote, claim: &claim };
        let state = ownership.get_state()?;
        // The projects that an earlier version pushed to a named directory share it.
        let is_named = || Manifest::read(project).is_ok_and(|manifest| manifest.remote.is_some());
        Ok(if state == Some(DirectoryState::Claimed) || is_named() {
            DirectoryAccess::Permitted
        } else if state == Some(DirectoryState::Foreign) || !ownership.try_assign(true)? {
            DirectoryAccess::Foreign
        } else {
            DirectoryAccess::Unverified
        })
    }
}

/// Returns an error if the node records only other owners for the default directory of `project`.
pub(crate) fn verify_owner(trip: &Trip<'_>, project: &str) -> Result<()> {
    let Some(claim) = build_claim(trip.records, project.as_ref())? else { return Ok(()) };
    let remote = format_default_directory(project.as_ref());
    let owners = parse_owners(&trip.crew.ask(Request::new("read_owners").path(remote.as_bytes()))?.data);
    if !matches!(owners, Owners::Recorded(_)) || owners.contains(&claim.project_id) {
        return Ok(());
    }
    trip.records.set_state(&trip.node, &remote, &claim.project_id, DirectoryState::Foreign)?;
    Err(make_foreign_pull_error(&remote))
}

pub(crate) fn make_foreign_pull_error(remote: &str) -> Error {
    let example = quote::line(&[&format!("{remote}/PATH")]);
    let fix = format!(
        "An earlier version pushed both projects there. Push to give this project a separate directory, or pull by the full path, {example}."
    );
    make_foreign_directory_error(remote, &fix)
}
