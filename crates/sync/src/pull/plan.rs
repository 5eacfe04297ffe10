//! Works out what a pull names, and where that lands.

use std::fs;
use std::path::{Path, PathBuf};

use runward_core::{
    Cargo, Error, ErrorCode, Id, Kind, Naming, Outputs, PullRequest, Result, Run, Transfer, text,
};
use runward_project::{Manifest, remote_path};

use crate::names;
use crate::ownership::{DirectoryAccess, make_foreign_pull_error};
use crate::unusable;

use crate::places::{Places, text_of};

/// The local counterpart of a path on the node.
enum Mapping {
    /// A project, and the path below its root.
    Project(PathBuf, PathBuf),
    /// The path belongs to a project whose directory cannot be found.
    Missing,
    /// The path belongs to no project that the caller may use.
    Unmapped,
}

impl Places<'_> {
    /// Finds the project with the deepest pushed directory that contains `remote`.
    fn map_to_any_project(&self, remote: &str) -> Result<Mapping> {
        let mut matches = Vec::new();
        for (project, pushed_to) in self.shared.records.projects(self.node)? {
            let Ok(below) = Path::new(remote).strip_prefix(&pushed_to) else { continue };
            let is_missing = !self.is_recorded_project(project.as_ref())?;
            // The home belongs to no project.
            let is_candidate = if is_missing { pushed_to != "~" } else { self.existing(&project).is_ok() };
            matches.extend(is_candidate.then_some((below.as_os_str().len(), is_missing, project, below)));
        }
        Ok(match matches.into_iter().min() {
            Some((_, false, project, below)) => Mapping::Project(project.into(), below.into()),
            Some(_) => Mapping::Missing,
            None => Mapping::Unmapped,
        })
    }

    /// Returns the caller's project if the pull of `path` starts in a directory whose owners must be read on the node.
    fn find_unverified_project(&self, path: Option<&str>) -> Result<Option<String>> {
        let is_relative = path.is_some_and(|path| !path.starts_with(['/', '~']));
        let Some((project, Some(remote))) = self.own_project()?.filter(|_| is_relative) else {
            return Ok(None);
        };
        match self.evaluate_access(&project, &remote)? {
            DirectoryAccess::Permitted => Ok(None),
            DirectoryAccess::Unverified => text_of(&project).map(Some),
            DirectoryAccess::Foreign => Err(make_foreign_pull_error(&remote)),
        }
    }

    pub fn pull(&self, request: &PullRequest, run: Option<&Run>) -> Result<Transfer> {
        let (own, pushed_to) =
            self.own_project()?.map_or((None, None), |(project, pushed_to)| (Some(project), pushed_to));
        let push = run.and_then(|run| run.action.transfer.as_ref());
        let snapshot = run.and_then(Run::find_snapshot);
        let remote = match (run, &snapshot, &request.remote) {
            (Some(run), ..) if run.action.kind != Kind::Command || run.started_at.is_none() => {
                return Err(Error::new(
                    ErrorCode::Conflict,
                    format!("run {} has run no command; its state is {}", run.id, run.state.name()),
                    "Name one that has started.",
                ));
            }
            (Some(run), ..) if run.action.target.address() != self.node => {
                let message = format!(
                    "run {} was on {}, which its node's name does not stand for any more",
                    run.id,
                    run.action.target.address()
                );
                return Err(Error::new(ErrorCode::Conflict, message, "Point the name back."));
            }
            (_, Some((pushed_directory, _)), _) => remote_path("~", pushed_directory)?,
            (Some(run), ..) => remote_path("~", &run.action.cwd)?,
            (None, _, Some(typed)) => remote_path(pushed_to.as_deref().unwrap_or("~"), typed)?,
            (None, _, None) => {
                return Err(Error::invalid(
                    "nothing was named to pull",
                    "Name a path on the node, or a run.",
                ));
            }
        };
        let inside = |pushed_to: &str| Some(Path::new(&remote).strip_prefix(pushed_to).ok()?.to_owned());
        let mapping = match (push, own.zip(pushed_to.as_deref().and_then(inside))) {
            (Some(push), _) => self
                .locate_project(push)?
                .map_or(Mapping::Missing, |project| Mapping::Project(project, PathBuf::new())),
            (None, Some((project, below))) if snapshot.is_none() || below == *"" => {
                Mapping::Project(project, below)
            }
            (None, _) if run.is_some() => self.map_to_any_project(&remote)?,
            (None, _) => Mapping::Unmapped,
        };
        let (mapping, shared) = match (push, &snapshot, mapping) {
            (Some(push), _, mapping) => (mapping, push.shared().to_vec()),
            (None, None, mapping) => (mapping, Vec::new()),
            // The request of an adopted run is lost, so its shared directories are the project's current ones.
            (None, Some(_), Mapping::Project(project, below)) if below == *"" => {
                let shared = Manifest::read(&project)?.shared;
                (Mapping::Project(project, below), shared)
            }
            (None, Some(_), _) => (Mapping::Missing, Vec::new()),
        };
        let (local, below, naming) = match (&request.local, run, mapping) {
            (Some(typed), ..) => match self.resolve(typed)? {
                (real, rest) if real.is_dir() => {
                    let naming =
                        if *rest == *"" || typed.ends_with('/') { Naming::Inside } else { Naming::Exact };
                    (real, rest, naming)
                }
                (file, rest) if *rest == *"" => (
                    file.parent().unwrap_or(&file).into(),
                    file.file_name().unwrap_or_default().into(),
                    Naming::Exact,
                ),
                (file, _) => {
                    return Err(Error::invalid(
                        format!("{} is no directory", file.display()),
                        "Name another destination.",
                    ));
                }
            },
            (None, _, Mapping::Project(project, below)) => {
                let naming = if snapshot.is_some() { Naming::Inside } else { Naming::Alike };
                (self.existing(&text_of(&project)?)?, below, naming)
            }
            (None, Some(run), Mapping::Missing) => {
                return Err(Error::new(
                    ErrorCode::NotFound,
                    format!(
                        "the project of run {} was moved or deleted, or is not recorded on this machine",
                        run.id
                    ),
                    format!(
                        "Repeat the pull from the project's directory, or name a destination: `runward pull --run {} . DIR`.",
                        run.id
                    ),
                ));
            }
            (None, Some(_), _) => (self.existing(".")?, PathBuf::new(), Naming::Inside),
            (None, None, _) => {
                let name = Path::new(&remote)
                    .file_name()
                    .map_or("root".as_ref(), |name| if remote == "~" { "home".as_ref() } else { name });
                (self.existing(".")?, name.into(), Naming::Alike)
            }
        };
        if names::is_off_limits(names::bytes(&below)) || local.iter().any(|name| name == ".git") {
            let message = format!(
                "a pull does not write into git's or runward's own directories, as {} is",
                local.join(below).display()
            );
            return Err(Error::invalid(message, "Name another destination."));
        }
        fs::read_dir(&local).map_err(runward_project::about(&local)).map_err(unusable)?;
        let below = text_of(&below)?;
        let cargo = match run {
            None => Cargo::Named {
                below,
                naming,
                unverified_project: self.find_unverified_project(request.remote.as_deref())?,
            },
            Some(run) => Cargo::Outputs(Outputs {
                run_id: run.id.clone(),
                is_over: run.outcome.as_ref().is_some_and(|outcome| outcome.left_running.is_empty()),
                snapshot: snapshot.map(|(_, snapshot_id)| snapshot_id),
                shared,
                pattern: request
                    .remote
                    .as_deref()
                    .map(relative)
                    .transpose()?
                    .filter(|pattern| !pattern.is_empty()),
                below,
                may_rename: naming == Naming::Exact,
            }),
        };
        let project =
            text_of(&self.known_project(&local)?.map(|(project, _)| project).unwrap_or(local.clone()))?;
        Ok(Transfer {
            id: Id::random()?,
            project,
            local: text_of(&local)?,
            remote,
            overwrite: request.overwrite,
            cargo,
        })
    }
}

fn relative(pattern: &str) -> Result<String> {
    if pattern.starts_with(['/', '~']) {
        let message = format!("{:?} does not start at the run's directory", text::clip(pattern, 100));
        return Err(Error::invalid(message, "With a run, give a relative path or glob, such as 'out/*.pt'."));
    }
    Ok(remote_path("", pattern)?.trim_start_matches('/').into())
}
