//! Finds what a sandbox has changed, from the upper layer of its workspace.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use runward_core::{ErrorCode, Sandbox, Source, text};
use runward_project::{Root, Rules, Stamp, secrets};
use sha2::{Digest, Sha256};

use super::ignored::is_off_limits;
use super::manifest::{Manifest, key, path_of};
use super::{git_in, output, refs, refusal};
use crate::place::{Place, Setup};

const DEPTH: usize = 200;
const FILES: usize = 200_000;
const BYTES: u64 = 16 << 30;

/// A file that the project lacks as the sandbox has it.
pub(super) struct Changed {
    pub path: PathBuf,
    /// In the lower layer, in the sandbox, and in the project.
    pub old: Option<Stamp>,
    pub new: Option<Stamp>,
    pub present: Option<Stamp>,
    pub conflict: bool,
}

pub(super) struct Layers {
    pub lower: Root,
    pub upper: Root,
    /// The project, if changes have one to go to.
    pub project: Option<Root>,
    pub manifest: Manifest,
    pub lower_path: PathBuf,
    /// The keys of secrets that were hidden.
    hidden: BTreeSet<String>,
    /// Whether the project is the lower layer.
    is_live: bool,
    is_copy: bool,
    sandbox: Sandbox,
}

/// Hashes what is read through it.
pub(super) struct Hashing<R>(pub R, pub Sha256);

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| self.1.update(&buffer[..*length]))
    }
}

fn hash(root: &Root, path: &Path, stamp: Stamp) -> io::Result<Vec<u8>> {
    let mut content = Hashing(root.read(path, stamp)?, Sha256::new());
    io::copy(&mut content, &mut io::sink())?;
    Ok(content.1.finalize().to_vec())
}

fn are_equal(path: &Path, one: (&Root, Option<Stamp>), other: (&Root, Option<Stamp>)) -> io::Result<bool> {
    let (Some(first), Some(second)) = (one.1, other.1) else { return Ok(one.1 == other.1) };
    Ok((first.plain_mode(), first.size) == (second.plain_mode(), second.size)
        && hash(one.0, path, first)? == hash(other.0, path, second)?)
}

fn is_wanted(path: &Path, wanted: &[String]) -> bool {
    wanted.is_empty() || wanted.iter().any(|wanted| path.starts_with(wanted))
}

fn too_much(what: String) -> io::Error {
    refusal(
        ErrorCode::InvalidInput,
        format!("the sandbox's changes {what}"),
        "Have a run remove what is not wanted or add it to .gitignore, or name paths.",
    )
}

/// Whether ignore rules count in a directory.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Ruled,
    Ignored,
    /// It is ignored, and was asked for by name.
    Named,
}

/// What the upper layer has to say.
#[derive(Default)]
struct Written {
    files: BTreeMap<PathBuf, Stamp>,
    /// Known files that it hides, some of which it has again.
    hidden: BTreeSet<String>,
}

impl Layers {
    /// `None` for a sandbox that was never opened.
    pub fn open(place: &Place, sandbox: &Sandbox) -> io::Result<Option<Self>> {
        let Some(setup) = place.load::<Setup>("setup")? else { return Ok(None) };
        let is_live = sandbox.source == Source::Project;
        let open = |project: &str| {
            let fix = "Put it back there, or close the session by force.";
            Root::open(project.as_ref()).map_err(|error| {
                refusal(ErrorCode::Conflict, format!("the session's project cannot be opened: {error}"), fix)
            })
        };
        let project = sandbox.project.as_deref().map(open).transpose();
        let hidden = std::fs::read_to_string(place.join("hidden")).unwrap_or_default();
        Ok(Some(Self {
            project: if is_live { project? } else { project.unwrap_or(None) },
            lower: Root::open(&place.join("lower"))?,
            upper: Root::open(&place.join("upper"))?,
            manifest: place.load("manifest")?.unwrap_or_default(),
            lower_path: place.join("lower"),
            hidden: hidden.lines().flat_map(serde_json::from_str).collect(),
            is_live,
            is_copy: setup.is_copy,
            sandbox: sandbox.clone(),
        }))
    }

    fn walk(
        &self,
        directory: &Path,
        wanted: &[String],
        scope: Scope,
        rules: &mut Rules,
        written: &mut Written,
    ) -> io::Result<()> {
        if directory.iter().count() > DEPTH || written.files.len() > FILES + self.manifest.files.len() {
            return Err(too_much(format!("are more than {FILES} files or {DEPTH} directories deep")));
        }
        let (entries, is_opaque) = self.upper.list(directory)?;
        if is_opaque || (self.is_copy && directory.is_empty()) {
            written.hidden.extend(self.manifest.within(directory).cloned());
        }
        rules.enter(&[&self.upper, &self.lower], directory, ".gitignore");
        for (name, stamp) in entries.into_iter().filter(|(name, _)| !is_off_limits(name)) {
            let path = directory.join(name);
            if !wanted.is_empty()
                && !wanted
                    .iter()
                    .any(|wanted| path.starts_with(wanted) || Path::new(wanted).starts_with(&path))
            {
                continue;
            }
            let scope = match scope {
                Scope::Named => scope,
                Scope::Ruled if !rules.ignore(&path, stamp.is_directory()) => scope,
                _ if wanted.iter().any(|wanted| path == Path::new(wanted)) => Scope::Named,
                _ => Scope::Ignored,
            };
            let counts = scope != Scope::Ignored || self.manifest.within(&path).next().is_some();
            if stamp.is_directory() {
                written.hidden.extend(
                    self.manifest.within(&path).take(1).filter(|known| **known == key(&path)).cloned(),
                );
                if counts || wanted.iter().any(|wanted| Path::new(wanted).starts_with(&path)) {
                    self.walk(&path, wanted, scope, rules, written)?;
                }
            } else {
                written.hidden.extend(self.manifest.within(&path).cloned());
                if stamp.is_file() && counts {
                    written.files.insert(path, stamp);
                }
            }
        }
        rules.leave();
        Ok(())
    }

    /// The changes at or below the `wanted` paths, or all, in order.
    pub fn changes(&self, wanted: &[String]) -> io::Result<Vec<Changed>> {
        let mut written = Written::default();
        let mut rules = Rules::global("".as_ref());
        rules.enter(&[&self.lower], "".as_ref(), ".git/info/exclude");
        self.walk("".as_ref(), wanted, Scope::Ruled, &mut rules, &mut written)?;
        let mut paths: BTreeSet<_> =
            written.hidden.iter().map(|key| path_of(key)).chain(written.files.keys().cloned()).collect();
        // What was applied and then removed again leaves no trace in the upper layer.
        paths.extend(self.manifest.applied.keys().map(|key| path_of(key)));
        paths.retain(|path| is_wanted(path, wanted) && !self.hidden.contains(&key(path)));
        let changes = paths.into_iter().map(|path| self.compare(written.files.get(&path).copied(), path));
        let mut changes: Vec<_> = changes.filter_map(Result::transpose).collect::<io::Result<_>>()?;
        self.excuse_touched(&mut changes);
        match changes
            .iter()
            .filter_map(|change| change.new)
            .try_fold(0_u64, |total, new| total.checked_add(new.size))
        {
            Some(..=BYTES) => Ok(changes),
            _ => Err(too_much(format!("are more than {} GiB", BYTES >> 30))),
        }
    }

    /// A file that was only touched, or checked out anew, is no conflict. Git can tell, and has what would be replaced.
    fn excuse_touched(&self, changes: &mut [Changed]) {
        let is_suspect = |change: &&mut Changed| {
            let (key, shape) = (key(&change.path), |stamp: &Stamp| (stamp.size, stamp.plain_mode()));
            change.conflict
                && !self.manifest.applied.contains_key(&key)
                && self
                    .manifest
                    .files
                    .get(&key)
                    .map(shape)
                    .is_some_and(|first| change.present.as_ref().map(shape) == Some(first))
        };
        let suspects: Vec<_> = changes.iter_mut().filter(is_suspect).collect();
        let (Some(project), Some(commit), true) =
            (&self.sandbox.project, &self.manifest.commit, self.is_live && !suspects.is_empty())
        else {
            return;
        };
        let names = |words: [&str; 2]| {
            let mut git = git_in(project.as_ref(), &self.sandbox);
            let listed =
                output(git.arg("--no-optional-locks").args(words).args(["--name-only", "-z", commit]));
            listed.map(|listed| listed.split('\0').map(PathBuf::from).collect::<BTreeSet<_>>())
        };
        if let (Ok(committed), Ok(edited)) = (names(["ls-tree", "-r"]), names(["diff", "--no-renames"])) {
            for change in suspects {
                change.conflict = !committed.contains(&change.path) || edited.contains(&change.path);
            }
        }
    }

    /// What earlier runs of `apply` have brought to the working tree, and is not among `changes` again.
    pub fn applied(&self, wanted: &[String], changes: &[Changed]) -> Vec<Changed> {
        let is_again = |path: &PathBuf| changes.binary_search_by(|change| change.path.cmp(path)).is_ok();
        let all = self
            .manifest
            .applied
            .keys()
            .map(|key| path_of(key))
            .filter(|path| is_wanted(path, wanted) && !is_again(path));
        all.map(|path| Changed {
            new: self.upper.file(&path).unwrap_or_default(),
            path,
            old: None,
            present: None,
            conflict: false,
        })
        .collect()
    }

    fn compare(&self, new: Option<Stamp>, path: PathBuf) -> io::Result<Option<Changed>> {
        let (first, old) = (self.manifest.files.get(&key(&path)).copied(), self.lower.file(&path)?);
        let applied = self.manifest.applied.get(&key(&path));
        // The project may have got a secret there after the sandbox wrote its own file of that name.
        let is_secret =
            || secrets::is_candidate(&path) && secrets::judge(&self.lower_path.join(&path)).is_some();
        if old.is_some()
            && old != first
            && applied.is_none_or(|applied| applied.project != old)
            && is_secret()
        {
            return Ok(None);
        }
        let is_as_it_was = match (applied, new.zip(first)) {
            (Some(applied), _) => applied.sandbox == new,
            // With the original edited, its size and time are all that is left to tell an untouched copy of it by.
            (None, Some((new, first))) if old != Some(first) && new.is_like(first) => true,
            (None, _) => !self.is_live && are_equal(&path, (&self.upper, new), (&self.lower, old))?,
        };
        let project = self.project.as_ref().unwrap_or(&self.lower);
        let present = project.file(&path)?;
        if is_as_it_was || are_equal(&path, (&self.upper, new), (project, present))? {
            return Ok(None);
        }
        let is_expected = match (applied, first, present) {
            (Some(applied), ..) => present == applied.project,
            _ if !self.is_live => are_equal(&path, (project, present), (&self.lower, old))?,
            // An ignored file is not in the manifest. Moving a directory changes no time of the files in it.
            (None, None, Some(_)) => path.ancestors().filter(|path| !path.is_empty()).all(|path| {
                project
                    .stat(path)
                    .is_ok_and(|stamp| stamp.is_some_and(|stamp| stamp.changed < self.manifest.taken))
            }),
            (None, ..) => present == first,
        };
        Ok(Some(Changed { path, old, new, present, conflict: !is_expected }))
    }

    /// Stands for the paths, modes and contents of `changes`. Each content is read through `consume`.
    pub fn digest(
        &self,
        changes: &[Changed],
        mut consume: impl FnMut(usize, &Changed, &mut dyn Read) -> io::Result<()>,
    ) -> io::Result<String> {
        let mut digest = Sha256::new();
        for (index, change) in changes.iter().enumerate() {
            digest.update(format!("{:?} {:?}\n", key(&change.path), change.new.map(Stamp::plain_mode)));
            let file = change.new.map_or(Ok(Box::new(io::empty()) as Box<dyn Read>), |stamp| {
                self.upper.read(&change.path, stamp)
            })?;
            let mut content = Hashing(file, Sha256::new());
            consume(index, change, &mut content)?;
            io::copy(&mut content, &mut io::sink())?;
            digest.update(content.1.finalize());
        }
        Ok(hex::encode(&digest.finalize()[..16]))
    }
}

pub(super) fn shown(path: &Path) -> String {
    text::clip(&path.to_string_lossy(), usize::MAX)
}

/// How many changed files are neither in the project nor on a branch, and how many refs have commits of their own.
pub(crate) fn unapplied(place: &Place, sandbox: &Sandbox) -> io::Result<usize> {
    // Most sandboxes write nothing, which can be told without the manifest.
    if sandbox.source == Source::Project
        && std::fs::read_dir(place.join("upper")).is_ok_and(|mut files| files.next().is_none())
        && place.load::<Setup>("setup")?.is_some_and(|setup| !setup.is_copy)
    {
        return Ok(0);
    }
    let Some(layers) = Layers::open(place, sandbox)? else { return Ok(0) };
    let changes = layers.changes(&[])?;
    let is_saved = layers.manifest.saved.is_some()
        && layers.manifest.saved == Some(layers.digest(&changes, |_, _, _| Ok(()))?);
    Ok(refs::stranded(&layers, sandbox).len() + if is_saved { 0 } else { changes.len() })
}
