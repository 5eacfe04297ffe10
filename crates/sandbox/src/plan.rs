//! Turns a request into the description of a sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use runward_core::{Caller, Engine, Error, Id, Needs, Resources, Result, Sandbox, Source, text};

use crate::Settings;
use crate::engine::Limits;
use crate::place::{home_path, workspace_path};

const LEAST_MEMORY: u64 = 16 << 20;

fn limit<T: PartialOrd + Copy>(
    what: &str,
    asked: Option<T>,
    configured: Option<T>,
    default: T,
    trusted: bool,
) -> Result<Option<T>> {
    if !trusted && asked.is_some_and(|asked| asked > configured.unwrap_or(default)) {
        return Err(Error::invalid(
            format!("that is more {what} than the operator allows a sandbox"),
            "Leave it out, or ask for less.",
        ));
    }
    Ok(asked.or(configured))
}

pub(crate) fn plan(
    session: &Id,
    caller: &Caller,
    request: &Needs,
    settings: &Settings,
    private: &[PathBuf],
) -> Result<Sandbox> {
    let trusted = !Caller::is_agent(&caller.label());
    let memory = request.memory.as_deref().map(text::parse_size).transpose()?;
    let usual = Limits::of(Resources::default());
    let resources = Resources {
        memory: limit("memory", memory, settings.resources.memory, usual.memory, trusted)?,
        cpus: limit("CPU", request.cpus, settings.resources.cpus, usual.cpus, trusted)?,
        processes: limit(
            "processes",
            request.processes,
            settings.resources.processes,
            usual.processes,
            trusted,
        )?,
    };
    if resources.memory.is_some_and(|bytes| bytes < LEAST_MEMORY) {
        return Err(Error::invalid("that is too little memory for a sandbox", "Give it 16M or more."));
    }
    let trim = |text: &Option<String>| text.as_deref().map(|text| text.trim().to_owned());
    let (engine, image) = match (request.engine, trim(&request.image)) {
        (Some(Engine::Bubblewrap), Some(_)) => {
            return Err(Error::invalid(
                "bubblewrap runs the host's programs, and takes no image",
                "Leave out one of the two.",
            ));
        }
        (Some(Engine::Bubblewrap), None) => (request.engine, None),
        (engine, Some(image)) => {
            (engine.or(settings.engine.filter(|engine| *engine != Engine::Bubblewrap)), Some(image))
        }
        (engine, None) => (
            engine.or(settings.engine),
            settings.image.clone().filter(|_| engine.or(settings.engine) != Some(Engine::Bubblewrap)),
        ),
    };
    let mut sandbox = Sandbox {
        session: session.clone(),
        source: Source::Empty,
        project: None,
        directory: String::new(),
        engine,
        image,
        resources,
        gpus: request.gpus.unwrap_or(0),
        trusted,
        shuns_git: false,
        variables: caller.variables.clone(),
        read_only: false,
        tool: None,
    };

    let real = |path: &Path| fs::canonicalize(path).unwrap_or(path.into());
    let directory = caller.directory.as_deref().map(|directory| real(directory.as_ref()));
    let project = directory
        .as_deref()
        .and_then(|directory| runward_project::find(directory, &real(&home_path(&sandbox))));
    // A token gets exactly a root, since it could put a link in the place of any directory inside one.
    let project = match caller.others {
        Some(_) => {
            caller.directory.as_deref().and_then(|directory| caller.root_of(directory)).map(PathBuf::from)
        }
        None => project,
    };
    let overlaps = |own: &&PathBuf| {
        project
            .as_ref()
            .is_some_and(|project| real(own).starts_with(project) || project.starts_with(real(own)))
    };
    let overlap = private.iter().find(overlaps);
    sandbox.project = project.as_deref().filter(|_| overlap.is_none()).and_then(Path::to_str).map(Into::into);
    sandbox.shuns_git = sandbox.project.as_deref().is_some_and(|project| !caller.may_use_git(project));
    sandbox.source = match (trim(&request.repo), trim(&request.branch), request.empty) {
        (Some(_), _, true) => {
            return Err(Error::invalid(
                "a workspace is either empty or a clone",
                "Leave out one of the two.",
            ));
        }
        (None, Some(_), _) => {
            return Err(Error::invalid("a branch needs a repository", "Name one; . is the project's own."));
        }
        (Some(repo), branch, false) => {
            let local =
                directory.as_ref().map(|directory| directory.join(&repo)).filter(|path| path.is_dir());
            let local = if repo == "." { project.clone().or(local) } else { local };
            // Where another path leads is not for an agent to learn.
            let local =
                local.map(|path| real(&path)).filter(|path| trusted || project.as_ref() == Some(path));
            let repo = local.map_or(repo, |path| path.to_string_lossy().into());
            check_repo(&repo, &sandbox, settings)?;
            Source::Git { repo, branch }
        }
        (None, None, false) if project.is_some() => {
            if let Some(own) = overlap {
                let message =
                    format!("a sandbox of this project would see runward's own files in {}", own.display());
                return Err(Error::invalid(
                    message,
                    "Keep RUNWARD_HOME outside the project, or ask for an empty sandbox.",
                ));
            }
            Source::Project
        }
        (None, None, false)
            if caller.others.is_some() && caller.roots.as_ref().is_some_and(|roots| !roots.is_empty()) =>
        {
            let roots = caller.roots.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
            return Err(Error::invalid(
                format!(
                    "files are those of the server, where you are in none of your token's roots: {roots}"
                ),
                "Name one in RUNWARD_PROJECT or the header Runward-Project, or ask for an empty sandbox.",
            ));
        }
        (None, None, _) => Source::Empty,
    };
    let start = directory
        .as_deref()
        .filter(|_| sandbox.source == Source::Project)
        .unwrap_or(workspace_path(&sandbox));
    sandbox.directory = start.to_string_lossy().into();
    Ok(sandbox)
}

/// The host does the cloning, so an agent may only name what its sandbox could reach anyway.
fn check_repo(repo: &str, sandbox: &Sandbox, settings: &Settings) -> Result<()> {
    if repo.split_once("://").is_some_and(|(_, rest)| {
        rest.split('/').next().is_some_and(|host| {
            host.contains('@')
                && (repo.starts_with("http") || host.split('@').next().is_some_and(|user| user.contains(':')))
        })
    }) {
        return Err(Error::invalid(
            "the repository's URL holds a password or token",
            "Leave it out; git's credential helper is used.",
        ));
    }
    if sandbox.shuns_git && sandbox.project.as_deref() == Some(repo) {
        return Err(Error::invalid(
            "the server clones no repository that another account can write to",
            "Leave out the repository, to start from the project's files.",
        ));
    }
    if sandbox.trusted || sandbox.project.as_deref() == Some(repo) || settings.egress.has_https_url(repo) {
        return Ok(());
    }
    Err(Error::invalid(
        format!(
            "{:?} is neither the project nor an https URL on a host that sandboxes may reach",
            text::clip(repo, 200)
        ),
        "A person allows its host under [egress] in runward's config. For a private one, start empty and clone it with a credential.",
    ))
}
