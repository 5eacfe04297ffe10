//! Finds the files of a project that a sandbox must not see.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use runward_project::secrets::{is_candidate, is_key, judge, may_name_key};
use wildmatch::WildMatch;

use crate::Settings;

/// Directories of other people's code and of build output, whose test keys and certificates are needed as they are.
const FOREIGN_NAMES: [&str; 3] = ["node_modules", "site-packages", "__pycache__"];
pub(super) const FOREIGN_MARKS: [&str; 3] = ["pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"];
const PROJECTS: usize = 8;
/// A directory with more files whose names a key might have holds data, and they are not opened.
const MAYBE_KEYS: usize = 200;

/// Paths from the project's root, each with the text to put in its place, if any.
pub(super) type Found = Vec<(PathBuf, Option<String>)>;

#[derive(Default)]
struct Listing {
    /// Unless it had changed too recently to show another change.
    modified: Option<SystemTime>,
    directories: Vec<PathBuf>,
    candidates: Vec<PathBuf>,
}

type Listings = HashMap<PathBuf, Listing>;

/// Remembers each project's directories, and reads only those again that have changed.
#[derive(Default)]
pub(crate) struct Secrets(Mutex<HashMap<PathBuf, Arc<Mutex<Listings>>>>);

fn list(root: &Path, directory: &Path, modified: SystemTime) -> Listing {
    let is_settled = modified.elapsed().is_ok_and(|age| age > Duration::from_secs(2));
    let mut listing = Listing { modified: is_settled.then_some(modified), ..Listing::default() };
    let (is_in_git, mut is_foreign) = (directory.iter().any(|name| name == ".git"), false);
    let mut maybe_keys = Vec::new();
    for entry in fs::read_dir(root.join(directory)).into_iter().flatten().flatten() {
        let (name, Ok(kind)) = (entry.file_name(), entry.file_type()) else { continue };
        is_foreign |= FOREIGN_MARKS.iter().any(|mark| name == *mark) && !directory.is_empty();
        let is_skipped = FOREIGN_NAMES.iter().any(|foreign| name == *foreign)
            || (is_in_git && ["objects", "refs", "logs", "lfs"].iter().any(|bulk| name == *bulk));
        let path = directory.join(name);
        if kind.is_dir() && !is_skipped {
            listing.directories.push(path);
        } else if (kind.is_file() || kind.is_symlink()) && is_candidate(&path) {
            listing.candidates.push(path);
        } else if kind.is_file() && !is_in_git && may_name_key(&path) {
            maybe_keys.push(path);
        }
    }
    if maybe_keys.len() <= MAYBE_KEYS {
        listing.candidates.extend(maybe_keys.into_iter().filter(|path| is_key(&root.join(path))));
    }
    if is_foreign {
        listing.directories.clear();
    }
    listing
}

fn search(root: &Path, settings: &Settings, known: &mut Listings) -> Found {
    let (mut waiting, mut found, mut before) = (vec![PathBuf::new()], Vec::new(), std::mem::take(known));
    let is_revealed = |path: &Path| {
        settings.reveal.iter().any(|pattern| WildMatch::new(pattern).matches(&path.to_string_lossy()))
    };
    while let Some(directory) = waiting.pop() {
        let Ok(modified) = root.join(&directory).symlink_metadata().and_then(|metadata| metadata.modified())
        else {
            continue;
        };
        let listing = before.remove(&directory).filter(|listing| listing.modified == Some(modified));
        let listing = listing.unwrap_or_else(|| list(root, &directory, modified));
        waiting.extend(listing.directories.iter().cloned());
        let candidates = listing.candidates.iter().filter(|path| !is_revealed(path));
        found.extend(candidates.filter_map(|path| {
            let replacement = judge(&root.join(path))?;
            // Of a link, it is the target that holds the secret. One outside the project is out of sight already.
            let real = fs::canonicalize(root.join(path)).ok().filter(|real| real.is_file())?;
            Some((real.strip_prefix(root).ok()?.into(), replacement))
        }));
        known.insert(directory, listing);
    }
    found.sort();
    found.dedup();
    found
}

impl Secrets {
    pub(super) fn find(&self, root: &Path, settings: &Settings) -> Found {
        let listings = {
            let mut projects = self.0.lock();
            if projects.len() >= PROJECTS && !projects.contains_key(root) {
                projects.clear();
            }
            projects.entry(root.into()).or_default().clone()
        };
        search(root, settings, &mut listings.lock())
    }
}

pub(super) fn find_once(root: &Path, settings: &Settings) -> Found {
    search(&fs::canonicalize(root).unwrap_or(root.into()), settings, &mut Listings::new())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_their_neighbours() {
        let (project, key) = (tempfile::tempdir().unwrap(), "-----BEGIN PRIVATE KEY-----");
        let secret = [
            (".env", ""),
            ("api/.ENV.production", ""),
            ("prod.env", ""),
            (".env~", ""),
            ("api.example.com.key", "Bag Attributes"),
            ("example.com.p12", ""),
            ("sample-project-service-account.json", key),
            ("secrets.json", r#"{"api_key": "abc"}"#),
            ("settings/linked", ""),
            ("deploy/id_ed25519", ""),
            ("tls.pem", key),
            ("deploy_key", key),
            ("ops/bastion", "-----BEGIN OPENSSH PRIVATE KEY-----\nb3BlbnNzaC1rZXktdjEAAAAA"),
            (".npmrc", "//r/:_authToken=abc"),
            ("gcp-credentials.json", key),
        ];
        let harmless = [
            (".env.example", ""),
            ("id_rsa.pub", ""),
            ("ca.pem", "CERTIFICATE"),
            ("web/.npmrc", "_authToken=${TOKEN}"),
            ("environment.py", key),
            ("node_modules/x/test.key", ""),
            ("venv/pyvenv.cfg", ""),
            ("venv/lib/test.key", ""),
            ("tests/fixture.key", ""),
        ];
        for (path, text) in
            secret.iter().chain(&harmless).chain(&[(".git/config", "url = https://me:token@host/r\n")])
        {
            let path = project.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
        }
        std::os::unix::fs::symlink("linked", project.path().join("settings/.env")).unwrap();
        let found =
            find_once(project.path(), &Settings { reveal: vec!["tests/*".into()], ..Settings::default() });
        let mut expected: Found = secret.iter().map(|(path, _)| (path.into(), None)).collect();
        expected.push((".git/config".into(), Some("url = https://host/r\n".into())));
        expected.sort();
        assert_eq!(found, expected);
    }
}
