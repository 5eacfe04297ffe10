//! Starts the daemon, once, however many clients want it at the same moment.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use runward_core::{Error, ErrorCode, Result};
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::Command;

use crate::Paths;

const START: Duration = Duration::from_secs(30);

pub(crate) async fn connect(paths: &Paths) -> io::Result<UnixStream> {
    let (address, _directory) = paths.socket_address()?;
    UnixStream::connect(address).await
}

pub(crate) async fn connect_or_start(paths: &Paths, program: &Path) -> Result<UnixStream> {
    if let Ok(stream) = connect(paths).await {
        return Ok(stream);
    }
    replace(paths, program, async {}).await
}

/// Starts the daemon if there is none after `evict`, during which no other client can start one.
pub(crate) async fn replace(
    paths: &Paths,
    program: &Path,
    evict: impl Future<Output = ()>,
) -> Result<UnixStream> {
    let started = tokio::time::timeout(START, start(paths, program, evict))
        .await
        .unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    started.map_err(|error| {
        let message = format!("cannot start the daemon for {}: {error}", paths.state.display());
        Error::new(ErrorCode::Daemon, message, "Check that directory's owner and disk, and daemon.log in it.")
    })?
}

fn open_state_file(paths: &Paths, name: &str) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(paths.state.join(name))
}

/// No other client starts a daemon until the result is dropped.
pub(crate) async fn acquire_start_lock(paths: &Paths) -> io::Result<File> {
    let file = open_state_file(paths, "start.lock")?;
    tokio::task::spawn_blocking(move || file.lock().map(|()| file)).await?
}

async fn start(
    paths: &Paths,
    program: &Path,
    evict: impl Future<Output = ()>,
) -> io::Result<Result<UnixStream>> {
    /// The first line of `runward daemon run --json`.
    #[derive(Deserialize)]
    struct Greeting {
        error: Option<Error>,
    }

    DirBuilder::new().recursive(true).mode(0o700).create(&paths.state)?;
    let _start_lock = acquire_start_lock(paths).await?;
    evict.await;
    if let Ok(stream) = connect(paths).await {
        return Ok(Ok(stream));
    }
    // The daemon outlives this process, and must hold none of the pipes and locks that its parent passed down.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    let mut daemon = Command::new(program)
        .args(["daemon", "run", "--json", "--detached", "--config"])
        .args([paths.config.as_os_str(), "--state".as_ref(), paths.state.as_os_str()])
        .env_clear()
        .envs(["HOME", "PATH"].into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(open_state_file(paths, "daemon.log")?)
        .spawn()?;
    let mut line = String::new();
    BufReader::new(daemon.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).read_line(&mut line).await?;
    tokio::spawn(async move { daemon.wait().await });
    match serde_json::from_str(&line).map_err(|_| io::Error::other("it ended without a word"))? {
        Greeting { error: Some(error) } => Ok(Err(error)),
        Greeting { error: None } => connect(paths).await.map(Ok),
    }
}
