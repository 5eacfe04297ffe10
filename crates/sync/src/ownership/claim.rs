//! Claims a directory on the node, and decides from its owners whether the push may write there.

use std::collections::BTreeMap;

use runward_core::{Claim, ClaimKind, Id, Result};

use super::store::{DirectoryState, ProjectKey};
use super::{ADOPT_FIX, DEFAULT_PARENT, Ownership, make_foreign_directory_error};
use crate::crew::Sent;
use crate::names;
use crate::remote::Remote;
use crate::request::Request;
use crate::trip::Trip;

/// The last field of a line that was appended to those of other owners.
const JOINED: &str = "joined";

#[derive(Debug, PartialEq)]
pub(super) struct Owner {
    project_id: String,
    repository: String,
}

#[derive(Debug, PartialEq)]
pub(super) enum Owners {
    /// The directory is missing or empty.
    Vacant,
    /// The directory has files, but no owner: an earlier version or a user created it.
    Unrecorded,
    Recorded(Vec<Owner>),
}

impl Owners {
    pub fn contains(&self, project_id: &Id) -> bool {
        matches!(self, Self::Recorded(owners) if owners.iter().any(|owner| owner.project_id == project_id.as_str()))
    }

    /// Whether the project of `claim` has added or changed its origin since its line was written.
    fn has_outdated_origin(&self, claim: &Claim) -> bool {
        let is_outdated = |owner: &Owner| {
            owner.project_id == claim.project_id.as_str()
                && claim.repository.as_ref().is_some_and(|repository| *repository != owner.repository)
        };
        matches!(self, Self::Recorded(owners) if owners.iter().any(is_outdated))
    }
}

/// Parses the output of `read_owners`. A line is `PROJECT_ID REPOSITORY first|joined`. A later line with `first` is from
/// a claim that lost a race. A project's last line supersedes its earlier ones.
pub(super) fn parse_owners(output: &[u8]) -> Owners {
    let parse_line = |(index, line): (usize, &str)| match line.split(' ').collect::<Vec<_>>()[..] {
        [project_id, repository, role] if index == 0 || role == JOINED => {
            Some(Owner { project_id: project_id.into(), repository: repository.into() })
        }
        _ => None,
    };
    match &*String::from_utf8_lossy(output) {
        "" => Owners::Vacant,
        "occupied\n" => Owners::Unrecorded,
        text => {
            let owners: BTreeMap<_, _> = text
                .lines()
                .enumerate()
                .filter_map(parse_line)
                .map(|owner| (owner.project_id.clone(), owner))
                .collect();
            Owners::Recorded(owners.into_values().collect())
        }
    }
}

/// A claim in flight. It shares the round trip of the push's first comparison.
pub(crate) struct PendingClaim<'a> {
    ownership: Ownership<'a>,
    trip: &'a Trip<'a>,
    /// Whether the project may claim a directory that has files, but no owner.
    accepts_unrecorded: bool,
    sent: Sent,
}

impl<'a> Ownership<'a> {
    /// Sends the claim. A dry run only reads the owners. `mode` is that of a new directory.
    pub fn send_claim(self, trip: &'a Trip<'a>, mode: u32) -> Result<PendingClaim<'a>> {
        let is_in_default_parent = names::parent(self.remote.as_bytes()) == DEFAULT_PARENT.as_bytes();
        let accepts_unrecorded = match self.claim.kind {
            ClaimKind::Adopted => true,
            ClaimKind::Explicit if !is_in_default_parent => true,
            _ => self.has_history()?,
        };
        let request = if trip.dry_run {
            Request::new("read_owners").path(self.remote.as_bytes())
        } else {
            Request::new("claim_directory")
                .path(self.remote.as_bytes())
                .code(format!("{mode:o}"))
                .word(self.format_line("first").as_bytes())
                .code(if accepts_unrecorded { "any" } else { "empty" })
        };
        Ok(PendingClaim { ownership: self, trip, accepts_unrecorded, sent: trip.crew.send(request)? })
    }

    fn format_line(&self, role: &str) -> String {
        format!("{} {} {role}", self.claim.project_id, self.claim.repository.as_deref().unwrap_or("-"))
    }

    /// A named directory is shared by the clones of one repository, and by the projects that an earlier version
    /// pushed there.
    fn may_join(&self, owners: &[Owner]) -> Result<bool> {
        let mut is_clone = false;
        for owner in owners.iter().filter(|_| self.claim.repository.is_some()) {
            // This client may know a newer origin of its own projects than the node has.
            let record = self.records.find_project(ProjectKey::Id(&owner.project_id))?;
            let origin =
                record.and_then(|record| record.git.origin).unwrap_or_else(|| owner.repository.clone());
            is_clone |= Some(origin) == self.claim.repository;
        }
        Ok(match self.claim.kind {
            ClaimKind::Adopted => true,
            ClaimKind::Explicit => {
                is_clone || (self.get_state()?.is_none() && self.was_last_pushed_here()?)
            }
            ClaimKind::Provisional | ClaimKind::Default => false,
        })
    }
}

impl PendingClaim<'_> {
    /// Returns an error unless the project owns the directory.
    pub fn confirm(self) -> Result<()> {
        let Self { ownership, trip, accepts_unrecorded, sent } = self;
        let append_owner = || {
            let request = Remote::new(trip.crew, ownership.remote).enter().code("add_owner");
            trip.crew.ask(request.word(ownership.format_line(JOINED).as_bytes()))
        };
        let is_owner = match parse_owners(&trip.crew.wait(sent)?.data) {
            owners if owners.contains(&ownership.claim.project_id) => {
                if owners.has_outdated_origin(ownership.claim) && !trip.dry_run {
                    append_owner()?;
                }
                true
            }
            Owners::Vacant => trip.dry_run,
            Owners::Unrecorded => trip.dry_run && accepts_unrecorded,
            Owners::Recorded(owners) => {
                let may_join = ownership.may_join(&owners)?;
                if may_join && !trip.dry_run {
                    append_owner()?;
                }
                may_join
            }
        };
        if is_owner {
            let is_recorded = trip.dry_run || ownership.get_state()? == Some(DirectoryState::Claimed);
            return if is_recorded { Ok(()) } else { ownership.set_state(DirectoryState::Claimed) };
        }
        let fix = match ownership.claim.kind {
            ClaimKind::Provisional | ClaimKind::Default => {
                ownership.abandon_directory()?;
                "Nothing was written. Repeat the request; the project then gets a separate directory."
            }
            ClaimKind::Explicit | ClaimKind::Adopted => ADOPT_FIX,
        };
        Err(make_foreign_directory_error(ownership.remote, fix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_owners_ignores_a_claim_that_lost_a_race() {
        let owners = parse_owners(b"a - first\nb - first\nc digest joined\ninvalid\n");
        let owner = |project_id: &str, repository: &str| Owner {
            project_id: project_id.into(),
            repository: repository.into(),
        };
        assert_eq!(owners, Owners::Recorded(vec![owner("a", "-"), owner("c", "digest")]));
        assert_eq!(parse_owners(b"\xff"), Owners::Recorded(Vec::new()));
    }
}
