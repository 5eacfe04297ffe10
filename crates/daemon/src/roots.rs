//! What of this machine's files the holders of tokens can get at.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use runward_core::{Caller, Error, ErrorCode, Result};
use runward_project::SYSTEM;

use crate::host::Host;

fn is_foreign(file: &std::fs::Metadata) -> bool {
    ![0, rustix::process::getuid().as_raw()].contains(&file.uid())
}

/// Whether an account other than this one and root may write to it. An ACL shows in the group's bits.
pub(crate) fn is_open(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| is_foreign(&file) || file.mode() & 0o022 != 0)
}

/// Whether such an account may put something else in its place.
fn is_replaceable(path: &Path) -> bool {
    let is_sticky = |parent: &Path| {
        parent.metadata().is_ok_and(|parent| parent.mode() & 0o1000 != 0 && !is_foreign(&parent))
    };
    path.parent().is_some_and(|parent| {
        is_open(parent) && (!is_sticky(parent) || path.metadata().is_ok_and(|own| is_foreign(&own)))
    })
}

impl Host {
    /// Readies this account for a shared server whose TLS key is in this file. Callers may have accounts on this
    /// machine, and the config names its nodes, its rules and a webhook, so that is made private.
    pub async fn prepare_to_serve(&self, _caller: &Caller, key: Option<PathBuf>) -> Result<()> {
        let exposed = self.config.last().map(|config| config.sandbox.expose.clone()).unwrap_or_default();
        let roots = self.store.tokens()?.into_iter().flat_map(|token| token.roots).map(PathBuf::from);
        let mut shown = roots.chain(exposed.iter().flat_map(|path| path.canonicalize()));
        let is_shown = |key: &PathBuf| {
            runward_sandbox::is_shown(key, &std::env::home_dir().unwrap_or_default())
                || shown.any(|shown| key.starts_with(shown))
        };
        if let Some(key) = key.filter(is_shown) {
            return Err(Error::invalid(
                format!("a sandbox could read the key {}", key.display()),
                "Keep it in /etc/runward, or beside the config.",
            ));
        }
        let config = &self.paths.config;
        let Some(open) = config.metadata().ok().filter(|file| file.mode() & 0o077 != 0) else {
            return Ok(());
        };
        match std::fs::set_permissions(config, Permissions::from_mode(open.mode() & 0o700)) {
            Err(error) if open.mode() & 0o007 != 0 => {
                let message = format!(
                    "every account can read {}, and this one cannot change that: {error}",
                    config.display()
                );
                Err(Error::new(ErrorCode::Config, message, "Have its owner run `chmod o=` on it."))
            }
            _ => Ok(()),
        }
    }

    /// Its holder can read and write all of a root, and nobody else may. `all` are the roots of all tokens.
    pub(crate) fn check_root(&self, root: &Path, all: &[&Path]) -> Result<()> {
        let real = |path: PathBuf| path.canonicalize().unwrap_or(path);
        let overlaps = |other: &Path| other.starts_with(root) || root.starts_with(other);
        let refuse = |cause: String, fix| Err(Error::invalid(format!("{} {cause}", root.display()), fix));
        let elsewhere = "Name a directory that holds only a project, such as /srv/projects/NAME.";

        if !root.canonicalize().is_ok_and(|real| real == root) {
            return refuse("is no whole path without links".into(), "Give what `realpath` prints for it.");
        }
        let home = real(std::env::home_dir().unwrap_or("/".into()));
        let is_hidden = root.strip_prefix(&home).is_ok_and(|below| below.to_string_lossy().starts_with('.'));
        let own = [self.paths.config.clone(), self.paths.state.clone(), self.paths.approver_keys()].map(real);
        if is_hidden || home.starts_with(root) || own.iter().any(|own| overlaps(own)) {
            return refuse(
                "holds this account's home, its settings or runward's own files".into(),
                elsewhere,
            );
        }
        let path = std::env::var_os("PATH").unwrap_or_default();
        let programs =
            std::env::split_paths(&path).chain([home.join("bin")]).chain(SYSTEM.map(PathBuf::from));
        let exposed = self.config.current()?.sandbox.expose.clone();
        if runward_sandbox::is_shown(root, &home)
            || programs.chain(exposed).map(real).any(|other| other.is_absolute() && overlaps(&other))
        {
            return refuse(
                "is among the system's files, the programs of this account, or what every sandbox sees"
                    .into(),
                elsewhere,
            );
        }
        if let Some(other) = all.iter().find(|other| **other != root && overlaps(other)) {
            return refuse(
                format!("and the root {} lie one inside the other", other.display()),
                "Give both tokens the same root, or separate ones.",
            );
        }
        match root.ancestors().filter(|path| is_replaceable(path)).last().and_then(Path::parent) {
            Some(open) => refuse(
                format!("could be replaced by a link, since another account can write to {}", open.display()),
                "Close that with `chmod go-w`, make that the root, or move the project to /srv.",
            ),
            None => Ok(()),
        }
    }
}
