//! Lists what a push sends: the working tree as git would see it, changed by the project's patterns, without secrets.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use ignore::gitignore::Gitignore;
use runward_core::{Caller, Result};
use runward_project::{Root, Rules, Stamp, git, patterns, read_plain, secrets};

use crate::content::Entry;
use crate::names::{self, Name};
use crate::parcel::Parcel;
use crate::tally::Skip;
use crate::{FILES, now, too_many, unusable};

const DEPTH: usize = 200;

/// What to list. All paths are absolute and without links.
pub(crate) struct Wanted<'a> {
    /// The directory that names start at.
    pub local: &'a Path,
    /// That, or a file or directory below it.
    pub named: &'a Path,
    pub project: &'a Path,
    pub home: &'a Path,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    /// The excludes of the project that this one is a part of, if it is none by its own word.
    pub outer: Gitignore,
    pub private: &'a [PathBuf],
    pub caller: &'a Caller,
}

#[derive(Clone, Copy, PartialEq)]
enum Scope {
    /// Git's rules decide.
    Ruled,
    Included,
    /// Only what is included or tracked goes.
    Hidden(Skip),
}

struct Repository {
    top: PathBuf,
    rules: Rules,
    /// Sorted. Git does not ignore a file that it tracks.
    tracked: OnceCell<Vec<Name>>,
}

struct Survey<'a> {
    wanted: &'a Wanted<'a>,
    root: Root,
    include: Gitignore,
    exclude: Gitignore,
    /// The includes whose last name has no wildcard. Only they send a secret.
    naming: Gitignore,
    /// For each include with a directory, the part before any wildcard.
    anchors: Vec<PathBuf>,
    parcel: Parcel,
}

pub(crate) fn survey(wanted: &Wanted<'_>) -> Result<Parcel> {
    let is_wild = |name: &str| name.contains(['*', '?', '[', '{']);
    let names_one = |pattern: &&String| {
        !is_wild(pattern.trim().trim_end_matches('/').rsplit('/').next().unwrap_or_default())
    };
    let anchored = wanted
        .include
        .iter()
        .map(|pattern| pattern.trim())
        .filter(|pattern| pattern.trim_end_matches('/').contains('/'));
    let anchor = |pattern: &str| {
        wanted.project.join(pattern.split('/').take_while(|name| !is_wild(name)).collect::<PathBuf>())
    };
    let mut survey = Survey {
        wanted,
        root: Root::open_real(wanted.local).map_err(unusable)?,
        include: patterns(wanted.project, &wanted.include)?,
        exclude: patterns(wanted.project, &wanted.exclude)?,
        naming: patterns(wanted.project, wanted.include.iter().filter(names_one))?,
        anchors: anchored.map(anchor).collect(),
        parcel: Parcel { listed_at: now(), ..Parcel::default() },
    };
    let start = wanted.named.strip_prefix(wanted.local).map_or(&[][..], names::bytes);
    for name in names::above(start).chain([start]).filter(|name| !name.is_empty()) {
        let stamp = survey
            .root
            .stat(names::path(name))
            .and_then(|stamp| stamp.ok_or(std::io::ErrorKind::NotFound.into()));
        survey.take(name.into(), stamp.map_err(unusable)?, true);
    }
    if wanted.named.is_dir() {
        let (mut repository, scope) = approach(wanted);
        survey.directory(start, scope, &mut repository)?;
    }
    survey.parcel.entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    survey.parcel.skipped.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    Ok(survey.parcel)
}

/// The rules of the directories above the named one. If they ignore it, naming it includes all in it.
fn approach(Wanted { named, project, home, caller, .. }: &Wanted<'_>) -> (Repository, Scope) {
    let top = runward_project::candidates(project, home)
        .find(|directory| directory.join(".git").exists())
        .unwrap_or(project);
    let (mut repository, mut scope) = (Repository::at(top, caller), Scope::Ruled);
    let way: Vec<_> = named.ancestors().take_while(|directory| directory.starts_with(top)).collect();
    for step in way.windows(2).rev() {
        repository.rules.add(step[1], &read_plain(&step[1].join(".gitignore")).unwrap_or_default());
        match repository.rules.ignore(step[0], true) {
            // A project that lies in an ignored directory is no part of that repository.
            true if project.starts_with(step[0]) => repository = Repository::at(step[0], caller),
            true => scope = Scope::Included,
            false => {}
        }
    }
    (repository, scope)
}

impl Repository {
    fn at(top: &Path, caller: &Caller) -> Self {
        // In a submodule or a linked worktree, `.git` is a file that says where the directory is.
        let follow = |file: PathBuf, from: &Path| {
            Some(from.join(String::from_utf8(read_plain(&file)?).ok()?.trim().trim_start_matches("gitdir: ")))
        };
        let own = follow(top.join(".git"), top).unwrap_or(top.join(".git"));
        let mut rules = Rules::global(top);
        rules.add(
            top,
            &read_plain(&follow(own.join("commondir"), &own).unwrap_or(own).join("info/exclude"))
                .unwrap_or_default(),
        );
        let can_ask = top.join(".git").exists() && caller.may_use_git(&top.to_string_lossy());
        Self { top: top.into(), rules, tracked: if can_ask { OnceCell::new() } else { Vec::new().into() } }
    }

    /// Whether it tracks `path` followed by `end`: a NUL for the file itself, a slash for any below it.
    fn tracks(&self, path: &Path, end: u8) -> bool {
        let tracked = self.tracked.get_or_init(|| {
            let listed =
                git().args(["ls-files", "-z"]).current_dir(&self.top).output().map(|output| output.stdout);
            listed.unwrap_or_default().split_inclusive(|byte| *byte == 0).map(Into::into).collect()
        });
        let start = [path.strip_prefix(&self.top).map_or(&[][..], names::bytes), &[end]].concat();
        tracked
            .get(tracked.partition_point(|name| *name < start))
            .is_some_and(|name| name.starts_with(&start))
    }
}

impl Survey<'_> {
    fn skip(&mut self, name: &[u8], stamp: Stamp, skip: Skip) {
        self.parcel.skipped.push(([name, if stamp.is_directory() { b"/" } else { b"" }].concat(), skip));
    }

    fn take(&mut self, name: Name, stamp: Stamp, is_named: bool) {
        if !stamp.is_file() && !stamp.is_directory() {
            return self.skip(&name, stamp, Skip::Special);
        }
        if stamp.is_plain() && secrets::is_secret(&self.wanted.local.join(names::path(&name)), stamp) {
            if !is_named {
                return self.skip(&name, stamp, Skip::Secret);
            }
            self.parcel.secret_files.push(names::shown(&name));
        }
        self.parcel.entries.push(Entry { name, stamp, frozen: None });
    }

    fn directory(&mut self, name: &[u8], scope: Scope, repository: &mut Repository) -> Result<()> {
        let directory = self.wanted.local.join(names::path(name));
        let children = match self.root.list(names::path(name)) {
            Ok(_) if names::above(name).count() >= DEPTH => {
                Err(format!("it is over {DEPTH} directories deep"))
            }
            Ok((children, _)) => Ok(children),
            Err(error) => Err(format!("it cannot be read: {}", error.kind())),
        };
        let children = children.unwrap_or_else(|reason| {
            self.parcel
                .unreadable
                .extend((!matches!(scope, Scope::Hidden(_))).then(|| (name.into(), reason)));
            Vec::new()
        });
        if self.parcel.entries.len() + children.len() > FILES {
            return Err(too_many(names::bytes(self.wanted.named)));
        }
        let find = |wanted: &str| children.iter().find(|(name, _)| name == wanted).map(|(_, stamp)| *stamp);
        let mut inner = (find(".git").is_some() && directory != repository.top)
            .then(|| Repository::at(&directory, self.wanted.caller));
        let repository = inner.as_mut().unwrap_or(repository);
        let rules = find(".gitignore")
            .filter(|stamp| stamp.is_plain())
            .and_then(|_| read_plain(&directory.join(".gitignore")));
        rules.iter().for_each(|text| repository.rules.add(&directory, text));
        for (own, stamp) in &children {
            self.child(
                names::join(name, own.as_encoded_bytes()),
                &directory.join(own),
                *stamp,
                scope,
                repository,
            )?;
        }
        rules.iter().for_each(|_| repository.rules.leave());
        Ok(())
    }

    fn child(
        &mut self,
        name: Name,
        path: &Path,
        stamp: Stamp,
        outer: Scope,
        repository: &mut Repository,
    ) -> Result<()> {
        let (own, is_directory) = (names::split(&name).1, stamp.is_directory());
        let holds = |patterns: &Gitignore| patterns.matched(path, is_directory).is_ignore();
        let is_named = holds(&self.naming);
        let is_private = self.wanted.private.iter().any(|private| private.as_os_str() == path.as_os_str());
        if names::is_runward_s(own) || is_private || (own == b".git" && !is_named) {
            self.skip(&name, stamp, if own == b".git" { Skip::Git } else { Skip::Own });
            return Ok(());
        }
        let scope = match outer {
            _ if holds(&self.include) => Scope::Included,
            _ if holds(&self.exclude) || holds(&self.wanted.outer) => Scope::Hidden(Skip::Excluded),
            Scope::Ruled if !repository.rules.ignore(path, is_directory) => outer,
            Scope::Ruled | Scope::Hidden(Skip::Ignored) if repository.tracks(path, 0) => Scope::Ruled,
            Scope::Ruled => Scope::Hidden(Skip::Ignored),
            _ => outer,
        };
        let before = (self.parcel.entries.len(), self.parcel.skipped.len());
        let is_anchored =
            || self.anchors.iter().any(|anchor| anchor.starts_with(path) || path.starts_with(anchor));
        let is_worth_a_look = match scope {
            _ if !is_directory => false,
            Scope::Hidden(skip) => is_anchored() || (skip == Skip::Ignored && repository.tracks(path, b'/')),
            _ => true,
        };
        if is_worth_a_look {
            self.directory(&name, scope, repository)?;
        }
        match scope {
            Scope::Hidden(skip) if self.parcel.entries.len() == before.0 => {
                self.parcel.skipped.truncate(before.1);
                self.skip(&name, stamp, skip);
            }
            _ => self.take(name, stamp, is_named),
        }
        Ok(())
    }
}
