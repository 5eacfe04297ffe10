//! A session's files: what they start from, how they differ, and how that gets back to the project.

mod apply;
mod branch;
mod changes;
mod ignored;
mod manifest;
mod patch;
mod programs;
mod refs;
mod secrets;
mod tree;

use runward_project::{Root, Stamp};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

pub(crate) use apply::{apply, check_apply, recover};
pub(crate) use changes::unapplied;
pub(crate) use patch::{Detail, describe};
pub(crate) use programs::{output, system_program};
use runward_core::{Error, ErrorCode, Sandbox, Source, text};
pub(crate) use secrets::Secrets;

use self::manifest::{Manifest, Survey, key};
use self::programs::{git, git_in};
use crate::place::Place;
use crate::{Settings, about};

fn refusal(code: ErrorCode, message: impl Into<String>, fix: &str) -> io::Error {
    io::Error::other(Error::new(code, message, fix))
}

/// Makes a new session's directory.
pub(crate) fn create(place: &Place, sandbox: &Sandbox, settings: &Settings) -> io::Result<()> {
    remove(&place.0)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&place.0)?;
    ["upper", "work", "merged", "home", "tmp"]
        .iter()
        .try_for_each(|name| fs::create_dir(place.join(name)))?;

    let lower = place.join("lower");
    match (&sandbox.source, &sandbox.project) {
        (Source::Project, Some(project)) => symlink(project, &lower)?,
        (Source::Git { repo, branch }, _) => clone(sandbox, settings, repo, branch.as_deref(), &lower)?,
        _ => fs::create_dir(&lower)?,
    }
    let lower =
        fs::canonicalize(&lower).map_err(about(sandbox.project.as_deref().unwrap_or_default().as_ref()))?;
    // The root of an overlay is that of its upper layer.
    fs::set_permissions(place.join("upper"), lower.metadata()?.permissions())
}

/// Notes what the workspace starts from, and says whether an overlay could write to all of it.
pub(crate) fn survey(
    place: &Place,
    sandbox: &Sandbox,
    settings: &Settings,
    secrets: &Secrets,
) -> io::Result<bool> {
    let lower = fs::canonicalize(place.join("lower"))?;
    let began = fs::File::create(place.join("began"))?;
    let taken = Stamp::from(rustix::fs::fstat(began)?).changed;
    let (manifest, Survey { is_own, committed }) =
        Manifest::take(&lower, sandbox, || secrets.find(&lower, settings))?;
    if !committed.is_empty() {
        place.save("committed", &committed)?;
    }
    place.save("manifest", &Manifest { taken, ..manifest }).map(|()| is_own)
}

fn clone(
    sandbox: &Sandbox,
    settings: &Settings,
    repo: &str,
    branch: Option<&str>,
    into: &Path,
) -> io::Result<()> {
    let mut git = git(sandbox);
    git.env_remove("GIT_ALLOW_PROTOCOL").env_remove("GIT_NO_LAZY_FETCH");
    if !sandbox.trusted {
        // For an agent it goes only where it was told, and as nobody.
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("HOME", "/nonexistent");
        git.args(["-c", "credential.helper=", "-c", "http.followRedirects=false"]);
        if repo.starts_with("https://") {
            let pinned = settings.egress.pin(repo).map_err(|why| {
                refusal(
                    ErrorCode::InvalidInput,
                    why,
                    "A person allows it under [egress] in runward's config.",
                )
            })?;
            git.args(["-c", &format!("http.curloptResolve={pinned}")]);
        }
    }
    git.args([
        "-c",
        "http.lowSpeedLimit=1",
        "-c",
        "http.lowSpeedTime=60",
        "clone",
        "--quiet",
        "--no-hardlinks",
        "--single-branch",
        "--template=",
    ]);
    git.args(branch.iter().flat_map(|branch| ["--branch", branch])).args(["--", repo]).arg(into);
    output(&mut git).map(drop).map_err(|error| {
        refusal(
            ErrorCode::InvalidInput,
            format!("cannot clone {}: {error}", text::clip(repo, 200)),
            "Check the repository and the branch with `git ls-remote`.",
        )
    })
}

/// Fills the workspace with a copy, where no overlay can be had.
pub(crate) fn copy(place: &Place, settings: &Settings) -> io::Result<()> {
    if fs::read_dir(place.join("lower"))?.next().is_none() {
        return Ok(());
    }
    let mut cp = system_program("cp");
    output(
        cp.args(["-a", "--reflink=auto", "--no-preserve=ownership,xattr,links", "lower/.", "upper"])
            .current_dir(&place.0),
    )?;
    let upper = place.join("upper");
    let found = secrets::find_once(&upper, settings);
    note_hidden(place, &found)?;
    for (path, replacement) in found {
        fs::remove_file(upper.join(&path)).map_err(about(&path))?;
        replacement.iter().try_for_each(|text| fs::write(upper.join(&path), text))?;
    }
    Ok(())
}

/// The project's secrets that show through the overlay, each with the text to put in its place, if any.
pub(crate) fn still_visible(
    place: &Place,
    settings: &Settings,
    secrets: &Secrets,
) -> io::Result<Vec<(PathBuf, Option<String>)>> {
    let (upper, mut found) =
        (Root::open(&place.join("upper"))?, secrets.find(&fs::canonicalize(place.join("lower"))?, settings));
    found.retain(|(path, _)| !upper.stat(path).is_ok_and(|file| file.is_some()));
    note_hidden(place, &found).map(|()| found)
}

/// Whatever comes to be at a path that was hidden is no change: the sandbox has never seen what it would replace.
fn note_hidden(place: &Place, found: &secrets::Found) -> io::Result<()> {
    if found.is_empty() {
        return Ok(());
    }
    let lines: String =
        found.iter().map(|(path, _)| serde_json::Value::from(key(path)).to_string() + "\n").collect();
    fs::File::options().create(true).append(true).open(place.join("hidden"))?.write_all(lines.as_bytes())
}

/// Removes a directory that a sandbox has written to.
pub(crate) fn remove(directory: &Path) -> io::Result<()> {
    let mut removed = fs::remove_dir_all(directory);
    for pause in [0, 10, 100, 1000] {
        if removed.as_ref().err().is_none_or(|error| error.kind() == io::ErrorKind::NotFound) {
            return Ok(());
        }
        // Its last processes may still be writing, and it may have directories without write permission.
        std::thread::sleep(std::time::Duration::from_millis(pause));
        drop(output(system_program("chmod").args(["-R", "u+rwX"]).arg(directory)));
        removed = fs::remove_dir_all(directory);
    }
    removed.map_err(about(directory))
}
