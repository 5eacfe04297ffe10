//! The kit for the tests, the demo and the benchmark: a real sshd, a link that can be slowed and cut, and the ways
//! that people and agents drive runward. Everything lives in a temporary directory and on loopback.
#![expect(missing_docs, reason = "only the tests use this crate")]

mod apps;
mod engine;
mod gpus;
mod isolation;
mod lab;
mod link;
mod mcp;
mod project;
mod served;
mod slurm;
mod sshd;
mod terminal;
mod upstream;
mod uutils;
mod workers;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use apps::{Island, Load, get};
pub use engine::{Engine, IMAGE};
pub use isolation::{is_isolated, rerun_isolated};
pub use lab::{Lab, Outcome, PASSPHRASE};
pub use link::Link;
pub use mcp::Mcp;
use rustix::process::{Pid, Signal, kill_process};
pub use served::{Http, Served};
pub use slurm::Cluster;
pub use sshd::Sshd;
pub use terminal::Terminal;
pub use upstream::Upstream;
pub use uutils::{find_uutils, format_uutils_settings};
pub use workers::{MODEL_KEY, worker};

/// Far longer than anything takes, so that a busy machine fails no test.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A program of this workspace, from the same build as the running one.
pub fn built(name: &str) -> PathBuf {
    let program = std::env::current_exe().unwrap();
    // Cargo puts test binaries at an unspecified depth below the profile directory, which has its lock file.
    let profile_directory = program.ancestors().find(|directory| directory.join(".cargo-lock").exists());
    let path = profile_directory.or(program.parent()).unwrap().join(name);
    assert!(path.exists(), "{} is not built; run scripts/test", path.display());
    path
}

/// A path in this repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The first result that `attempt` gives.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(result) = attempt() {
            return result;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    panic!("gave up waiting until {what}")
}

pub fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

/// Says why a test cannot run here. In CI that is a failure.
pub fn cannot_run(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test cannot run: {why}");
    // Past the test harness, which shows only what failing tests print.
    drop(writeln!(std::io::stderr(), "NOT RUN {}: {why}", std::thread::current().name().unwrap_or_default()));
}

/// The stdout of a command that must succeed.
pub fn stdout_of(command: &mut Command) -> String {
    let output =
        command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; run scripts/setup"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn kill(pid: u32) {
    _ = kill_process(Pid::from_raw(pid.try_into().unwrap()).unwrap(), Signal::KILL);
}

/// The live processes that have `variable`, written `NAME=VALUE`, in their environment.
pub fn processes_with(variable: &str) -> Vec<u32> {
    let pids = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let has_it =
        |environment: Vec<u8>| environment.split(|byte| *byte == 0).any(|entry| entry == variable.as_bytes());
    pids.filter(|pid| std::fs::read(format!("/proc/{pid}/environ")).is_ok_and(has_it)).collect()
}
