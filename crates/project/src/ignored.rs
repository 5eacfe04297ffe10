//! What git would ignore.

use std::ffi::OsStr;
use std::io::{self, Read};
use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::Root;

/// The rules that hold in a directory, the nearest last.
#[derive(Clone)]
pub struct Rules(Vec<Gitignore>);

impl Rules {
    /// The account's own, for a repository at `top`.
    pub fn global(top: &Path) -> Self {
        Self(vec![GitignoreBuilder::new(top).build_global().0])
    }

    /// Adds the rules in the file `name` of `directory`, from the first layer that has anything of that name.
    pub fn enter(&mut self, layers: &[&Root], directory: &Path, name: &str) {
        let (path, mut text) = (directory.join(name), Vec::new());
        let found = layers.iter().find_map(|layer| Some((layer, layer.stat(&path).ok()??)));
        if let Some((layer, stamp)) = found.filter(|(_, stamp)| stamp.is_plain()) {
            drop(layer.read(&path, stamp).and_then(|file| file.take(1 << 20).read_to_end(&mut text)));
        }
        self.add(directory, &text);
    }

    /// Adds the rules of this text, which hold below `directory`.
    pub fn add(&mut self, directory: &Path, text: &[u8]) {
        let mut builder = GitignoreBuilder::new(directory);
        // Git passes over a line that is no pattern, too.
        String::from_utf8_lossy(text)
            .trim_start_matches('\u{feff}')
            .lines()
            .for_each(|line| drop(builder.add_line(None, line)));
        self.0.push(builder.build().unwrap_or_else(|_| Gitignore::empty()));
    }

    /// Takes back those that were added last.
    pub fn leave(&mut self) {
        self.0.pop();
    }

    /// Whether they match `path` itself.
    pub fn ignore(&self, path: &Path, is_directory: bool) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(path, is_directory));
        verdicts.find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }
}

/// Visits all below `top` that is not ignored, in order, with its path from there. It follows no link, and passes over
/// the names that `skips` holds for and the directories that cannot be read.
pub fn walk(top: &Path, skips: impl Fn(&OsStr) -> bool, mut visit: impl FnMut(&Path)) -> io::Result<()> {
    let (root, mut rules) = (Root::open(top)?, Rules::global("".as_ref()));
    rules.enter(&[&root], "".as_ref(), ".git/info/exclude");
    let mut waiting = vec![(std::path::PathBuf::new(), true, rules.0.len())];
    while let Some((path, is_directory, depth)) = waiting.pop() {
        rules.0.truncate(depth);
        visit(&path);
        if !is_directory {
            continue;
        }
        let entries = std::fs::read_dir(top.join(&path)).into_iter().flatten().flatten();
        let mut entries: Vec<_> = entries
            .map(|entry| (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
            .collect();
        entries.sort_unstable();
        if entries.iter().any(|(name, _)| name == ".gitignore") {
            rules.enter(&[&root], &path, ".gitignore");
        }
        for (name, is_directory) in entries.into_iter().rev().filter(|(name, _)| !skips(name)) {
            let below = path.join(name);
            if !rules.ignore(&below, is_directory) {
                waiting.push((below, is_directory, rules.0.len()));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn rules_hold_only_below_their_file_and_an_endless_one_is_not_read() {
        let top = tempfile::tempdir().unwrap();
        let files = [
            (".gitignore", "*.log"),
            ("a/.gitignore", "x\n!kept.log"),
            ("a/x", ""),
            ("a/kept.log", ""),
            ("b/x", ""),
            ("b/y.log", ""),
            ("skipped/z", ""),
        ];
        for (path, text) in files {
            fs::create_dir_all(top.path().join(path).parent().unwrap()).unwrap();
            fs::write(top.path().join(path), text).unwrap();
        }
        std::os::unix::fs::symlink("/dev/zero", top.path().join("b/.gitignore")).unwrap();
        let mut seen = Vec::new();
        walk(top.path(), |name| name == "skipped", |path| seen.push(path.display().to_string())).unwrap();
        assert_eq!(seen, ["", ".gitignore", "a", "a/.gitignore", "a/kept.log", "b", "b/.gitignore", "b/x"]);
        assert_eq!(crate::read_plain(&top.path().join("b/.gitignore")), None);
    }
}
