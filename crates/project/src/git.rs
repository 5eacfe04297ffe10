//! This machine's git, in a repository that others have written.

use std::process::{Command, Stdio};

/// A git that runs no hook or monitor, fetches no missing object and asks no question. Plain files that an agent may
/// write cannot pass for a bare repository with it.
pub fn git() -> Command {
    let mut git = Command::new("git");
    for setting in ["core.hooksPath=/dev/null", "core.fsmonitor=false", "safe.bareRepository=explicit"] {
        git.args(["-c", setting]);
    }
    git.arg("--no-optional-locks").stdin(Stdio::null());
    // Only a newer git knows the first. An older one is left with no protocol to fetch by.
    git.envs([("GIT_NO_LAZY_FETCH", "1"), ("GIT_ALLOW_PROTOCOL", ""), ("GIT_TERMINAL_PROMPT", "0")]);
    git
}

/// Whether some file system takes this name for `.git`.
pub fn is_git_directory(name: &[u8]) -> bool {
    let end = name.iter().rposition(|byte| !b". ".contains(byte)).map_or(0, |last| last + 1);
    [&b".git"[..], b"git~1"].iter().any(|known| name[..end].eq_ignore_ascii_case(known))
}
