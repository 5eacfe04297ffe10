//! The host's programs that work on a workspace.

use std::io;
use std::path::Path;
use std::process::Command;

use runward_core::{Sandbox, Source, text};

use crate::about;
use crate::engine::trusted_path;

/// What a program printed, or its last complaint.
pub(crate) fn output(command: &mut Command) -> io::Result<String> {
    let output = command.output().map_err(about(command.get_program().as_ref()))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let line = said
        .lines()
        .find(|line| line.starts_with("fatal:"))
        .or(said.lines().rfind(|line| !line.trim().is_empty()));
    Err(io::Error::other(text::clip(line.unwrap_or("it failed without a word"), 400)))
}

/// The host's git, in the environment of the sandbox's maker.
pub(super) fn git(sandbox: &Sandbox) -> Command {
    let mut git = runward_project::git();
    git.envs(&sandbox.variables).env("PATH", trusted_path(sandbox));
    git
}

/// That git in the repository at `root`, and never in one above it.
pub(super) fn git_in(root: &Path, sandbox: &Sandbox) -> Command {
    let mut git = git(sandbox);
    git.current_dir(root).arg(if sandbox.shuns_git && sandbox.source == Source::Project {
        "--git-dir=/dev/null"
    } else {
        "--git-dir=.git"
    });
    git
}

/// A program of the system, whatever PATH the daemon was started with.
pub(crate) fn system_program(name: &str) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("PATH", "/usr/bin:/bin:/usr/sbin:/sbin:/run/current-system/sw/bin");
    command
}
