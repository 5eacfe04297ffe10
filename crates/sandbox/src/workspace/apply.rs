//! The work of an `apply` run.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use runward_core::{Apply, ErrorCode, Sandbox};
use tokio::signal::unix::{SignalKind, signal};

use super::changes::{Changed, Layers, shown};
use super::manifest::{Applied, key};
use super::tree::Tree;
use super::{branch, refusal};
use crate::place::Place;

fn project_of(sandbox: &Sandbox) -> io::Result<&Path> {
    let fix = "Save its diff as a patch instead. A session that is started inside a project applies to that.";
    sandbox
        .project
        .as_deref()
        .map(Path::new)
        .ok_or_else(|| refusal(ErrorCode::Conflict, "the session has no project to apply changes to", fix))
}

pub(crate) fn check_apply(place: &Place, sandbox: &Sandbox, branch: Option<&str>) -> io::Result<()> {
    let project = project_of(sandbox)?;
    match branch {
        Some(branch) => branch::check(project, sandbox, &place.load("manifest")?.unwrap_or_default(), branch),
        None => recover(place, sandbox),
    }
}

/// Undoes what an earlier `apply` has left half done, once it is over.
pub(crate) fn recover(place: &Place, sandbox: &Sandbox) -> io::Result<()> {
    match sandbox.project.as_deref().map(Path::new).filter(|project| project.exists() && place.0.exists()) {
        Some(project) => lock(place).and_then(|_lock| Tree::open(place, project, &sandbox.session)?.undo()),
        None => Ok(()),
    }
}

fn lock(place: &Place) -> io::Result<File> {
    File::open(&place.0).and_then(|directory| directory.lock().map(|()| directory))
}

/// It prints what it has done.
pub(crate) fn apply(place: &Place, sandbox: &Sandbox, apply: &Apply) -> io::Result<()> {
    // It is soon over, so a stop had better wait for that than cut in.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let _ignored = runtime.block_on(async { signal(SignalKind::terminate()) })?;
    let (_lock, tree) = (lock(place)?, Tree::open(place, project_of(sandbox)?, &sandbox.session)?);
    tree.undo()?;
    let mut layers = Layers::open(place, sandbox)?.ok_or(io::ErrorKind::NotFound)?;
    let changes = layers.changes(&apply.paths)?;
    let mut report = io::BufWriter::new(io::stdout());
    if let Some(name) = &apply.branch {
        let commit = branch::create(project_of(sandbox)?, sandbox, &layers, &changes, name, apply)?;
        layers.manifest.saved = Some(apply.digest.clone());
        writeln!(report, "Made the branch {name} at {commit}.")?;
    } else {
        let placed = tree.replace(&layers, &changes, &apply.digest);
        tree.undo()?;
        let placed = placed.map_err(|error| io::Error::other(format!("nothing was applied: {error}")))?;
        for (Changed { path, new, .. }, project) in changes.iter().zip(placed) {
            layers.manifest.applied.insert(key(path), Applied { sandbox: *new, project });
        }
    }
    place.save("manifest", &layers.manifest)?;
    for Changed { path, old, new, .. } in &changes {
        writeln!(
            report,
            "{} {}",
            if new.is_none() {
                "deleted "
            } else if old.is_none() {
                "added   "
            } else {
                "modified"
            },
            shown(path)
        )?;
    }
    report.flush()
}

pub(super) fn check_digest(found: &str, expected: &str) -> io::Result<()> {
    if found == expected {
        Ok(())
    } else {
        Err(io::Error::other("the sandbox's changes are no longer those that were asked for"))
    }
}
