//! The [`runward_core::Executor`] for local sandboxes, on bubblewrap, Docker or Podman.
//!
//! Every engine starts the same thing: a helper as process 1, which starts commands on request. Records, time limits
//! and stops are the runner's, whose shell runs on the host, where no command can reach it. The helper is the
//! `runward` binary, or any program that hands its `sandbox` subcommand to [`helper`].

mod ahead;
mod engine;
mod enter;
mod executor;
mod fitting;
mod gate;
mod inside;
#[cfg_attr(target_os = "linux", path = "kernel/linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "kernel/other.rs")]
mod kernel;
mod launch;
mod notes;
mod place;
mod plan;
mod sessions;
mod settings;
mod vault;
mod visit;
mod wire;
mod workspace;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;

pub use engine::is_shown;
pub use executor::SandboxExecutor;
use runward_core::{Error, ErrorCode};
use runward_project::about;
pub use settings::Settings;
pub use vault::Vault;

/// Does the work of `PROGRAM sandbox ARGUMENTS`, and gives the exit code. Call it before any thread is started.
pub fn helper(arguments: &[OsString]) -> u8 {
    let (role, rest) = arguments.split_first().map_or((None, &[][..]), |(role, rest)| (role.to_str(), rest));
    let code = match (role, rest) {
        (Some("boot"), [plan]) => engine::boot(plan),
        (Some("init"), [charter]) => inside::init(charter),
        (Some("start"), []) => inside::start(),
        (Some("files"), [directory, address]) => inside::serve_files(Path::new(directory), address),
        (Some("enter"), [directory]) => enter::enter(Path::new(directory)),
        (Some("enter"), [directory, facts]) => enter::await_run(Path::new(directory), facts),
        _ => Err(io::Error::other("this command is for runward's own use")),
    };
    code.unwrap_or_else(|error| {
        drop(writeln!(io::stderr(), "runward: {error}"));
        125
    })
}

/// An error of this crate's file work, unless it holds a better one.
fn told(error: io::Error) -> Error {
    let is_full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
    error.downcast().unwrap_or_else(|error| {
        let code = if is_full { ErrorCode::DiskFull } else { ErrorCode::Storage };
        Error::new(
            code,
            format!("cannot use the sandbox's files: {error}"),
            "Check their permissions and their disk.",
        )
    })
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).flatten().map_err(told)
}
