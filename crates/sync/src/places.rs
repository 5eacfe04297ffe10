//! Finds a request's local paths and its project, within the caller's bounds.

use std::fs;
use std::path::{Component, Path, PathBuf};

use runward_core::{Caller, Error, ErrorCode, Result, text};
use runward_project::{candidates, is_marked};

use crate::Shared;
use crate::names;
use crate::ownership::DirectoryAccess;

pub(crate) struct Places<'a> {
    pub shared: &'a Shared,
    pub caller: &'a Caller,
    /// The node's address, if there is one.
    pub node: &'a str,
}

pub(crate) fn text_of(path: &Path) -> Result<String> {
    let odd = || {
        Error::invalid(
            format!("{} is not UTF-8", names::shown(names::bytes(path))),
            "Name a directory above it.",
        )
    };
    path.to_str().map(Into::into).ok_or_else(odd)
}

impl Places<'_> {
    pub fn home(&self) -> PathBuf {
        let home = self.caller.variables.get("HOME").map_or("/".into(), PathBuf::from);
        fs::canonicalize(&home).unwrap_or(home)
    }

    fn is_allowed(&self, real: &Path) -> bool {
        self.caller.roots.as_ref().is_none_or(|roots| roots.iter().any(|root| real.starts_with(root)))
    }

    /// What exists of a typed path, without links, and the rest. It is within the caller's bounds.
    pub fn resolve(&self, typed: &str) -> Result<(PathBuf, PathBuf)> {
        let path = match typed.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
            Some(rest) => self.home().join(rest.trim_start_matches('/')),
            None => Path::new(self.caller.directory.as_deref().unwrap_or_default()).join(typed),
        };
        if self.caller.others.is_some() && !path.is_absolute() {
            let roots = self.caller.roots.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
            let message = format!(
                "files are those of the server, where you are in none of your token's roots: {}",
                if roots.is_empty() { "it has none" } else { &roots }
            );
            return Err(Error::invalid(
                message,
                "Set RUNWARD_PROJECT to a directory inside them. The operator gives roots with `runward token add --root DIR`.",
            ));
        }
        let existing = path
            .ancestors()
            .filter(|_| path.is_absolute())
            .find_map(|known| Some((fs::canonicalize(known).ok()?, path.strip_prefix(known).ok()?)));
        let Some((real, rest)) =
            existing.filter(|(_, rest)| rest.components().all(|name| matches!(name, Component::Normal(_))))
        else {
            return Err(Error::invalid(
                format!("there is no telling where {:?} is", text::clip(typed, 200)),
                "Give an absolute path without `..`.",
            ));
        };
        if !self.is_allowed(&real) {
            let roots = self.caller.roots.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
            let message = format!(
                "{:?} is, or leads, outside this server's roots: {}",
                text::clip(typed, 200),
                if roots.is_empty() { "it has none" } else { &roots }
            );
            return Err(Error::invalid(
                message,
                "Name a path inside them. A person sets them with --root of `runward mcp` or `runward token add`.",
            ));
        }
        if self.shared.private.iter().any(|private| real.join(rest).starts_with(private)) {
            return Err(Error::invalid(
                format!("{:?} is among runward's own files", text::clip(typed, 200)),
                "Name another path.",
            ));
        }
        Ok((real, rest.components().collect()))
    }

    pub fn existing(&self, typed: &str) -> Result<PathBuf> {
        match self.resolve(typed)? {
            (real, rest) if *rest == *"" => Ok(real),
            (real, rest) => {
                let message =
                    format!("there is no {} on this machine", names::shown(names::bytes(&real.join(rest))));
                Err(Error::new(ErrorCode::NotFound, message, "Name a local file or directory."))
            }
        }
    }

    /// The nearest directory at or above `directory` that is marked as a project or was pushed, and where to.
    pub fn known_project(&self, directory: &Path) -> Result<Option<(PathBuf, Option<String>)>> {
        for candidate in
            candidates(directory, &self.home()).take_while(|candidate| self.is_allowed(candidate))
        {
            let pushed_to = self.find_pushed_directory(candidate)?;
            if pushed_to.is_some() || is_marked(candidate) {
                return Ok(Some((candidate.into(), pushed_to)));
            }
        }
        Ok(None)
    }

    pub fn own_project(&self) -> Result<Option<(PathBuf, Option<String>)>> {
        let directory = self.caller.directory.as_ref().and_then(|directory| fs::canonicalize(directory).ok());
        directory.map_or(Ok(None), |directory| self.known_project(&directory))
    }

    pub fn pushed_to(&self) -> Result<Option<String>> {
        let Some((project, Some(remote))) = self.own_project()? else { return Ok(None) };
        Ok((self.evaluate_access(&project, &remote)? != DirectoryAccess::Foreign).then_some(remote))
    }

    /// What was named, or else the caller's project; the project that it is in; and where that was pushed to.
    pub fn project(&self, typed: Option<&str>) -> Result<(PathBuf, PathBuf, Option<String>)> {
        let named = self.existing(typed.unwrap_or("."))?;
        let directory = if named.is_dir() { &named } else { named.parent().unwrap_or(&named) };
        let (project, pushed_to) = match self.known_project(directory)? {
            Some(known) => known,
            None if typed.is_some() || runward_project::find(directory, &self.home()).is_some() => {
                (directory.into(), None)
            }
            None => {
                let message = format!("{} is no project", directory.display());
                return Err(Error::invalid(message, "Go into one, or name a directory."));
            }
        };
        Ok((if typed.is_some() { named } else { project.clone() }, project, pushed_to))
    }
}
