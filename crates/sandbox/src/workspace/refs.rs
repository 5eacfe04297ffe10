//! Finds git work in a sandbox that its working tree does not show: commits on other branches, and stashes.

use std::io::Read;
use std::path::{Path, PathBuf};

use runward_core::Sandbox;
use runward_project::Root;

use super::changes::{Layers, shown};
use super::{git_in, output};

const MOST: usize = 200;

fn first_line(root: &Root, path: &Path) -> Option<String> {
    let mut text = String::new();
    root.read(path, root.file(path).ok()??).ok()?.take(500).read_to_string(&mut text).ok()?;
    Some(text.trim().into())
}

/// The refs that the sandbox has written below `top`, each with its commit.
fn written(upper: &Root, top: &str) -> Vec<(PathBuf, String)> {
    let (mut waiting, mut found) = (vec![Path::new(".git/refs").join(top)], Vec::new());
    for _ in 0..MOST {
        let Some(path) = waiting.pop() else { break };
        match upper.list(&path) {
            Ok((entries, _)) => {
                waiting.extend(entries.into_iter().take(MOST).map(|(name, _)| path.join(name)))
            }
            Err(_) => found.extend(first_line(upper, &path).map(|commit| (path, commit))),
        }
    }
    let (path, mut packed) = (Path::new(".git/packed-refs"), String::new());
    if let Ok(Some(stamp)) = upper.file(path) {
        drop(upper.read(path, stamp).and_then(|file| file.take(4 << 20).read_to_string(&mut packed)));
    }
    let packed = packed
        .lines()
        .filter_map(|line| line.split_once(' '))
        .map(|(commit, name)| (Path::new(".git").join(name), commit.into()));
    let is_current = |path: &Path| {
        path.starts_with(Path::new(".git/refs").join(top)) && !found.iter().any(|(loose, _)| loose == path)
    };
    let packed: Vec<_> = packed.filter(|(path, _)| is_current(path)).take(MOST).collect();
    found.extend(packed);
    found.retain(|(_, commit): &(_, String)| {
        !commit.is_empty() && commit.bytes().all(|byte| byte.is_ascii_hexdigit())
    });
    found
}

/// The refs whose commit is not checked out, not pushed, and not in the repository that the sandbox started from.
pub(super) fn stranded(layers: &Layers, sandbox: &Sandbox) -> Vec<String> {
    let head = [&layers.upper, &layers.lower]
        .iter()
        .find_map(|root| first_line(root, ".git/HEAD".as_ref()))
        .unwrap_or_default();
    let mut refs = [written(&layers.upper, "heads"), written(&layers.upper, "stash")].concat();
    let current = refs.iter().filter(|(path, _)| {
        head.strip_prefix("ref: ").is_some_and(|name| *path == Path::new(".git").join(name))
    });
    let safe: Vec<_> = current
        .cloned()
        .chain(written(&layers.upper, "remotes"))
        .map(|(_, commit)| commit)
        .chain([head.clone()])
        .collect();
    refs.retain(|(_, commit)| {
        !safe.contains(commit)
            && output(git_in(&layers.lower_path, sandbox).args(["cat-file", "-e", commit])).is_err()
    });
    refs.iter().map(|(path, _)| shown(path.strip_prefix(".git").unwrap_or(path))).collect()
}
