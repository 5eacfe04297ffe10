//! The files that a workspace started from, by which later edits to the project are noticed.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use runward_core::Sandbox;
use runward_project::Stamp;
use serde::{Deserialize, Serialize};

use super::secrets::Found;
use super::{git_in, ignored, output};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// All but ignored files and secrets, by their [`key`].
    pub files: BTreeMap<String, Stamp>,
    /// The commit that was checked out.
    pub commit: Option<String>,
    /// When the survey began, by the clock of file times.
    pub taken: i64,
    /// What `apply` has brought to the project.
    pub applied: BTreeMap<String, Applied>,
    /// The digest of the changes that were last put on a branch.
    pub saved: Option<String>,
}

/// A file on both sides just after it was applied. `None` for one that was deleted.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Applied {
    pub sandbox: Option<Stamp>,
    pub project: Option<Stamp>,
}

/// What a survey has found besides the manifest.
pub(super) struct Survey {
    /// Whether the user's own ids are all that an overlay would meet, since no others are mapped in it.
    pub is_own: bool,
    /// Secrets that git tracks.
    pub committed: Vec<String>,
}

/// A path as text, with each byte that is not UTF-8 as a NUL and two digits.
pub(super) fn key(path: &Path) -> String {
    let chunks = path.as_os_str().as_encoded_bytes().utf8_chunks();
    chunks
        .map(|chunk| {
            chunk.invalid().iter().fold(chunk.valid().to_owned(), |text, byte| format!("{text}\0{byte:02x}"))
        })
        .collect()
}

pub(super) fn path_of(key: &str) -> PathBuf {
    let mut pieces = key.split('\0');
    let start = pieces.next().unwrap_or_default().as_bytes().to_vec();
    let rest = pieces
        .filter_map(|piece| piece.split_at_checked(2))
        .flat_map(|(byte, text)| u8::from_str_radix(byte, 16).into_iter().chain(text.bytes()));
    <std::ffi::OsString as std::os::unix::ffi::OsStringExt>::from_vec(start.into_iter().chain(rest).collect())
        .into()
}

impl Manifest {
    pub fn take(
        root: &Path,
        sandbox: &Sandbox,
        secrets: impl FnOnce() -> Found + Send,
    ) -> io::Result<(Self, Survey)> {
        let ask_git = |arguments: &[&str]| {
            root.join(".git").exists().then(|| output(git_in(root, sandbox).args(arguments)).ok()).flatten()
        };
        let (uid, gid) = (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        std::thread::scope(|scope| {
            let commit = scope.spawn(|| ask_git(&["rev-parse", "--verify", "HEAD"]));
            let tracked = scope.spawn(|| ask_git(&["ls-files", "-z"]));
            let secrets = scope.spawn(secrets);
            let (mut files, mut is_own) = (BTreeMap::new(), rustix::fs::stat(root)?.st_uid == uid);
            let mut add = |files: &mut BTreeMap<_, _>, path: &Path| {
                if let Ok(stat) = rustix::fs::lstat(root.join(path)) {
                    is_own &= stat.st_uid != uid || stat.st_gid == gid;
                    files.extend(Some((key(path), Stamp::from(stat))).filter(|(_, stamp)| stamp.is_file()));
                }
            };
            runward_project::walk(root, ignored::is_off_limits, |path| add(&mut files, path))?;
            let failed = |_| io::Error::other("the survey of the project failed");
            let (commit, tracked) = (commit.join().map_err(failed)?, tracked.join().map_err(failed)?);
            // A file that git tracks counts even if a pattern would ignore it.
            for path in tracked.iter().flat_map(|tracked| tracked.split_terminator('\0')) {
                if !files.contains_key(path) {
                    add(&mut files, path.as_ref());
                }
            }
            let secrets: BTreeSet<_> =
                secrets.join().map_err(failed)?.iter().map(|(path, _)| key(path)).collect();
            files.retain(|path, _| !secrets.contains(path));
            let committed =
                tracked.iter().flat_map(|tracked| tracked.split('\0')).filter(|path| secrets.contains(*path));
            let survey = Survey { is_own, committed: committed.map(Into::into).collect() };
            Ok((Self { files, commit: commit.map(|commit| commit.trim().into()), ..Self::default() }, survey))
        })
    }

    /// Takes note of a file that was moved away and back, which is no edit though it changes one of its times.
    pub fn excuse(&mut self, key: &str, now: Option<Stamp>) {
        let known = self
            .applied
            .get_mut(key)
            .and_then(|applied| applied.project.as_mut())
            .or(self.files.get_mut(key));
        if let Some((known, now)) = known.zip(now).filter(|(known, now)| known.is_same(*now)) {
            *known = now;
        }
    }

    /// The keys of what is known at or below `path`.
    pub fn within(&self, path: &Path) -> impl Iterator<Item = &String> {
        fn of<'a, T>(
            map: &'a BTreeMap<String, T>,
            own: &str,
        ) -> impl Iterator<Item = &'a String> + use<'a, T> {
            let prefix = if own.is_empty() { String::new() } else { format!("{own}/") };
            let below =
                map.range::<str, _>((Bound::Included(&*prefix), Bound::Unbounded)).map(|(key, _)| key);
            map.get_key_value(own)
                .map(|(key, _)| key)
                .into_iter()
                .chain(below.take_while(move |key| key.starts_with(&prefix)))
        }
        of(&self.files, &key(path)).chain(of(&self.applied, &key(path)))
    }
}
