//! Works out what a push sends, and where to.

use std::path::{Component, Path};

use runward_core::{Cargo, Error, Id, Listed, PushRequest, Result, Transfer};
use runward_project::{Manifest, candidates, is_marked, patterns, remote_path};

use crate::content::Entry;
use crate::names;
use crate::parcel::{Parcel, Shelf};
use crate::survey::{Wanted, survey};
use crate::tally::Skip;

use crate::places::{Places, text_of};

impl Places<'_> {
    pub fn survey(
        &self,
        [local, named, project]: [&Path; 3],
        manifest: &Manifest,
        request: &PushRequest,
    ) -> Result<Parcel> {
        let (include, exclude) = (
            [&manifest.include[..], &request.include].concat(),
            [&manifest.exclude[..], &request.exclude].concat(),
        );
        let home = self.home();
        let outer = match candidates(project, &home)
            .find(|directory| is_marked(directory))
            .filter(|outer| *outer != project)
        {
            Some(outer) => patterns(outer, &Manifest::read(outer)?.exclude)?,
            None => patterns(project, [])?,
        };
        survey(&Wanted {
            outer,
            local,
            named,
            project,
            home: &home,
            include,
            exclude,
            private: &self.shared.private,
            caller: self.caller,
        })
    }

    /// Whether a path that is typed inside the caller's project leads to another.
    fn leaves_project(&self, typed: Option<&str>, project: &Path) -> Result<bool> {
        let is_inside = |typed: &str| {
            !typed.starts_with('~')
                && Path::new(typed)
                    .components()
                    .all(|name| matches!(name, Component::Normal(_) | Component::CurDir))
        };
        Ok(typed.is_some_and(is_inside)
            && self.own_project()?.is_some_and(|(own, _)| !project.starts_with(own)))
    }

    pub fn push(&self, request: &PushRequest) -> Result<Transfer> {
        let (named, project, _) = self.project(request.local.as_deref())?;
        let manifest = Manifest::read(&project)?;
        let (local, (remote, claim)) = match &request.remote {
            None if self.leaves_project(request.local.as_deref(), &project)? => {
                let message = format!(
                    "{:?} is a link out of the project, to {}",
                    request.local.as_deref().unwrap_or_default(),
                    named.display()
                );
                return Err(Error::invalid(message, "Say which directory on the node its files go to."));
            }
            // A named directory without a project's marker is data, and any number of those may share a destination.
            Some(remote) if named == project && (request.local.is_none() || is_marked(&project)) => {
                (&*project, self.choose_directory(&project, Some(remote_path("~", remote)?), request.adopt)?)
            }
            Some(remote) if named.is_dir() => (&*named, (remote_path("~", remote)?, None)),
            Some(remote) => (named.parent().unwrap_or(&named), (remote_path("~", remote)?, None)),
            None => (&*project, self.choose_directory(&project, manifest.remote.clone(), request.adopt)?),
        };
        if claim.is_none() && named == project {
            // The push records its destination under this path, which an earlier project may have had.
            self.identify_project(&project)?;
        }
        let mut parcel = self.survey([local, &named, &project], &manifest, request)?;
        // What such a link leads to here says nothing about the node.
        let is_shared = |entry: &mut Entry| {
            entry.stamp.is_link()
                && local == project
                && manifest.shared.iter().any(|shared| names::is_within(shared.as_bytes(), &entry.name))
        };
        parcel
            .skipped
            .extend(parcel.entries.extract_if(.., is_shared).map(|entry| (entry.name, Skip::Linked)));
        let (id, start) = (Id::random()?, named.strip_prefix(local).map_or(&[][..], names::bytes));
        let (secret_files, shared) = (
            parcel.secret_files.iter().take(20).cloned().collect(),
            manifest.shared.into_iter().filter(|_| local == project).collect(),
        );
        let mut listed = Listed {
            digest: String::new(),
            secret_files,
            delete: request.delete,
            shared,
            is_project: named == project,
            claim,
        };
        let (project, local, overwrite) = (text_of(&project)?, text_of(local)?, request.overwrite);
        let transfer =
            Transfer { id, project, local, remote, overwrite, cargo: Cargo::Listed(listed.clone()) };
        parcel.find_gone(&self.shared.records, self.node, &transfer, start, request.delete)?;
        listed.digest = Shelf::new(&self.shared.directory, &transfer.id).store(&parcel)?;
        Ok(Transfer { cargo: Cargo::Listed(listed), ..transfer })
    }
}
