//! Resolves the paths in a command for rules with `paths`, without access to the target's file system.

use std::path::{Component, Path, PathBuf};

use wildmatch::WildMatch;

use crate::shell::Part;
use crate::word::Word;

/// A line with more `cd` commands is matched against its initial directory and the latest ones.
const MAX_DIRECTORIES: usize = 16;

/// The account that runs a command, and the directories in which the command may run.
pub(crate) struct PathContext {
    user: String,
    /// The run's directory comes first. A `cd` may be conditional or in a subshell, so it only adds a candidate.
    directories: Vec<String>,
}

impl PathContext {
    pub fn new(user: &str, cwd: &str) -> Self {
        Self { user: user.into(), directories: vec![cwd.into()] }
    }

    /// Adds the destination of `part` as a candidate directory, if `part` is a `cd` or a `pushd`.
    pub fn track_directory_change(&mut self, part: &Part) {
        let Part::Command(words) = part else { return };
        if !["cd", "pushd"].contains(&words[0].text.as_str()) {
            return;
        }
        let destination = words[1..].iter().find(|word| !word.is_option()).map_or("~", Word::best_known_text);
        let origins = [self.directories.first(), self.directories.last()];
        let resolve = |origin: &String| self.resolve(origin, destination).to_string_lossy().into_owned();
        for directory in origins.map(|origin| origin.map(resolve)).into_iter().flatten() {
            if let Some(index) = self.directories[1..].iter().position(|known| *known == directory) {
                self.directories.remove(index + 1);
            }
            self.directories.push(directory);
        }
        if self.directories.len() > MAX_DIRECTORIES {
            self.directories.drain(1..=self.directories.len() - MAX_DIRECTORIES);
        }
    }

    /// Whether `path` may be at or below one of `patterns`. With `is_glob`, any path that it can expand to counts.
    pub fn may_match(&self, patterns: &[String], path: &str, is_glob: bool) -> bool {
        self.directories.iter().any(|directory| {
            let path = self.resolve(directory, path);
            patterns.iter().any(|pattern| {
                let pattern = self.expand_home(pattern);
                is_below(&path, &pattern) || (is_glob && may_expand_below(&path, &pattern))
            })
        })
    }

    /// Returns `pattern`, and its other spelling if it is in the home directory.
    pub fn list_spellings(&self, pattern: &str) -> Vec<String> {
        let expanded = self.expand_home(pattern);
        let abbreviated =
            strip_directory(&expanded, &self.expand_home("~")).map(|suffix| format!("~{suffix}"));
        [expanded].into_iter().chain(abbreviated).collect()
    }

    fn resolve(&self, directory: &str, path: &str) -> PathBuf {
        normalize(&Path::new(&self.expand_home(directory)).join(self.expand_home(path)))
    }

    /// Replaces `~` and `~USER` with the conventional home directory.
    fn expand_home(&self, path: &str) -> String {
        let Some(unprefixed) = path.strip_prefix('~') else { return path.into() };
        let (user, suffix) = unprefixed.split_at(unprefixed.find('/').unwrap_or(unprefixed.len()));
        match if user.is_empty() { &self.user } else { user } {
            "root" => format!("/root{suffix}"),
            user => format!("/home/{user}{suffix}"),
        }
    }
}

fn strip_directory<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    path.strip_prefix(directory).filter(|suffix| suffix.is_empty() || suffix.starts_with('/'))
}

/// Removes `.` and `..` as if there were no symbolic links.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normalized.pop()),
            Component::CurDir => {}
            _ => normalized.push(component),
        }
    }
    normalized
}

/// Whether `path` or one of its ancestors matches `pattern`.
pub(crate) fn is_below(path: &Path, pattern: &str) -> bool {
    let pattern = WildMatch::new(pattern);
    path.ancestors().any(|ancestor| pattern.matches(&ancestor.to_string_lossy()))
}

fn may_expand_below(glob: &Path, pattern: &str) -> bool {
    let glob = glob.to_string_lossy();
    let mut glob_components = glob.split('/');
    pattern.split('/').all(|name| {
        glob_components.next().is_some_and(|glob_component| {
            let is_skipped_dotfile = name.starts_with('.') && !glob_component.starts_with('.');
            WildMatch::new(name).matches(glob_component)
                || (!is_skipped_dotfile && WildMatch::new(&widen_brackets(glob_component)).matches(name))
        })
    })
}

/// Replaces each bracket expression with `?`, which matches at least the same names.
fn widen_brackets(glob: &str) -> String {
    let mut widened = String::new();
    let mut remaining = glob;
    while let Some((prefix, bracketed)) = remaining.split_once('[')
        && let Some((_, suffix)) = bracketed.split_once(']')
    {
        widened.extend([prefix, "?"]);
        remaining = suffix;
    }
    widened + remaining
}
