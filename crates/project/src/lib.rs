//! A project's directory: where it is, its `runward.toml`, what app it holds, what git ignores in it, which of its files hold secrets, and
//! how to work in it without following a link out.

mod app;
mod beneath;
mod detect;
pub mod document;
pub mod env_file;
mod file;
mod git;
mod ignored;
mod manifest;
mod orphans;
mod root;
pub mod secrets;
mod stamp;

use std::io;
use std::path::{Path, PathBuf};

pub use app::{AppSettings, app_name, is_reserved};
pub use detect::detect;
pub use file::{read_plain, write_private};
pub use git::{git, is_git_directory};
pub use ignored::{Rules, walk};
pub use manifest::{MANIFEST, Manifest, patterns, remote_path};
pub use orphans::list_orphan_ids;
pub use root::Root;
pub use stamp::Stamp;

/// The system's own directories. On macOS the first is a link into the last.
pub const SYSTEM: [&str; 6] = ["/etc", "/proc", "/sys", "/dev", "/run", "/private/etc"];

/// Whether `directory` is a project's root by its own word.
pub fn is_marked(directory: &Path) -> bool {
    [".git", MANIFEST].iter().any(|name| directory.join(name).exists())
}

/// `directory` and those above it that could be a project. The home, what holds it, and the system's are none.
pub fn candidates<'a>(directory: &'a Path, home: &'a Path) -> impl Iterator<Item = &'a Path> {
    let is_system = |path: &Path| {
        path.parent().is_none_or(|parent| {
            (parent == "/" || parent == "/private")
                && ["tmp", "var", "usr", "opt", "mnt", "srv"].iter().any(|name| path.ends_with(name))
        }) || SYSTEM.iter().any(|system| path.starts_with(system))
    };
    directory.ancestors().take_while(move |path| !home.starts_with(path) && !is_system(path))
}

/// The nearest of the [`candidates`] that [`is_marked`], else `directory`, unless that is a hidden one of the home.
pub fn find(directory: &Path, home: &Path) -> Option<PathBuf> {
    let is_hidden = directory.strip_prefix(home).is_ok_and(|below| below.to_string_lossy().starts_with('.'));
    let own = candidates(directory, home).next().filter(|_| !is_hidden);
    candidates(directory, home).find(|path| is_marked(path)).or(own).map(Into::into)
}

/// Says which file an error is about.
pub fn about<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> io::Error {
    move |error| {
        let error = error.into();
        io::Error::new(
            error.kind(),
            format!("{}: {error}", runward_core::text::clip(&path.to_string_lossy(), 300)),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_project_is_never_the_home_or_the_system() {
        let top = tempfile::tempdir().unwrap();
        let home = top.path().join("home");
        for directory in [".git", "code/.git", "code/src/deep", "loose/below", ".ssh", ".config/editor/.git"]
        {
            std::fs::create_dir_all(home.join(directory)).unwrap();
        }
        for (directory, project) in [
            ("code/src/deep", Some("code")),
            ("loose/below", Some("loose/below")),
            (".config/editor", Some(".config/editor")),
            (".ssh", None),
            ("", None),
            ("/", None),
            ("/etc/ssh", None),
            ("/usr", None),
        ] {
            assert_eq!(
                find(&home.join(directory), &home),
                project.map(|project| home.join(project)),
                "{directory}"
            );
        }
        assert_eq!(find(top.path(), &home), None);
    }
}
