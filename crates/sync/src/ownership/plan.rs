//! Chooses a project's directory on a node from the request and the client's records.

use std::path::Path;

use runward_core::{Claim, ClaimKind, Result};

use super::store::DirectoryState;
use super::{ADOPT_FIX, DEFAULT_PARENT, Ownership, format_default_directory, make_foreign_directory_error};
use crate::places::{Places, text_of};

const SUFFIX_LENGTH: usize = 6;
/// The longest part of a project's name that precedes a suffix. File names are limited to 255 bytes.
const MAX_PREFIX_BYTES: usize = 240;

impl Places<'_> {
    /// Returns the directory of `project` and the claim to it. `explicit_remote` is that of the request or of
    /// `runward.toml`. The home directory belongs to no project.
    pub fn choose_directory(
        &self,
        project: &Path,
        explicit_remote: Option<String>,
        adopt: bool,
    ) -> Result<(String, Option<Claim>)> {
        let records = &self.shared.records;
        let (project_id, repository) = self.identify_project(project)?;
        let name = project.file_name().unwrap_or("root".as_ref()).to_string_lossy();
        let default_remote = format_default_directory(project);
        let last_remote = records.pushed_to(self.node, project)?.filter(|remote| *remote != default_remote);
        let mut occupied_directory = None;
        let (remote, kind) = match explicit_remote.or(last_remote) {
            Some(remote) if remote == "~" => return Ok((remote, None)),
            remote if adopt => (remote.unwrap_or(default_remote), ClaimKind::Adopted),
            Some(remote) => (remote, ClaimKind::Explicit),
            None => match records.get_state(self.node, &default_remote, &project_id)? {
                Some(DirectoryState::Claimed) => (default_remote, ClaimKind::Default),
                Some(DirectoryState::Foreign) => {
                    occupied_directory = Some(default_remote);
                    let prefix = &name[..name.floor_char_boundary(MAX_PREFIX_BYTES)];
                    let suffix = &project_id.as_str()[..SUFFIX_LENGTH];
                    (format!("{DEFAULT_PARENT}/{prefix}-{suffix}"), ClaimKind::Explicit)
                }
                _ => (default_remote, ClaimKind::Provisional),
            },
        };
        let claim = Claim { project_id, repository, kind, occupied_directory };
        if records.get_state(self.node, &remote, &claim.project_id)? == Some(DirectoryState::Claimed) {
            return Ok((remote, Some(Claim { occupied_directory: None, ..claim })));
        }
        let project = text_of(project)?;
        // An earlier version may have pushed another project of this client there, and recorded no owner on the node.
        let ownership =
            Ownership { records, node: self.node, project: &project, remote: &remote, claim: &claim };
        if kind == ClaimKind::Explicit && !ownership.was_last_pushed_here()? {
            let mut other_origins = Vec::new();
            for other_project in ownership.list_other_projects()? {
                if self.is_recorded_project(other_project.as_ref())? {
                    other_origins.push(self.identify_project(other_project.as_ref())?.1);
                }
            }
            let has_clone = claim.repository.is_some() && other_origins.contains(&claim.repository);
            if !other_origins.is_empty() && !has_clone {
                return Err(make_foreign_directory_error(&remote, ADOPT_FIX));
            }
        }
        Ok((remote, Some(claim)))
    }
}
