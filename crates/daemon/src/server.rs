//! Serves calls on the private socket until it is stopped, outdated or idle.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use runward_core::{Error, ErrorCode, Result};
use runward_store::SqliteStore;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::host::{Dashboard, Host};
use crate::protocol::{Build, Call, Header, Purpose, REQUEST_BYTES, Reply, encode};
use crate::retention::collect_periodically;
use crate::{Paths, Status};

/// How long a daemon that is leaving may still hold the state.
const HANDOVER: Duration = Duration::from_secs(5);

/// A daemon that has the state and the socket.
pub struct Server {
    host: Arc<Host>,
    listener: UnixListener,
    build: Build,
}

impl Server {
    /// Takes the state directory, takes up its unfinished runs and opens the socket.
    pub async fn bind(paths: Paths) -> Result<Self> {
        let store = retry_while_state_is_locked(|| SqliteStore::open(&paths.state)).await?;
        let listen = || {
            // With the lock held, a socket that is there is a dead daemon's.
            drop(fs::remove_file(paths.socket()));
            let (address, _directory) = paths.socket_address()?;
            let listener = UnixListener::bind(address)?;
            fs::set_permissions(paths.socket(), Permissions::from_mode(0o600)).map(|()| listener)
        };
        let listener = listen().map_err(|error| {
            let message = format!("cannot listen on {}: {error}", paths.socket().display());
            Error::new(
                ErrorCode::Daemon,
                message,
                "Keep the state on a local disk that has room; RUNWARD_HOME moves it.",
            )
        })?;
        let program = std::env::current_exe().unwrap_or_default();
        Ok(Self { build: Build::of(&program), host: Arc::new(Host::new(paths, store, program)?), listener })
    }

    /// Has the answers to local callers link to the dashboard at `url`, whose logins are at `home`.
    pub fn link_to(&self, url: String, home: String) {
        self.host.dashboard.get_or_init(|| Dashboard { url, home });
    }

    /// Serves until told to stop, or until there has been no call and no run for `idle`. End the process after it.
    pub async fn serve(self, idle: Duration) -> io::Result<()> {
        let Self { host, listener, build } = self;
        let (mut calls, mut last_use) = (JoinSet::new(), Instant::now());
        let mut terminate = signal(SignalKind::terminate())?;
        let mut look = interval(Duration::from_secs(1));
        look.set_missed_tick_behavior(MissedTickBehavior::Delay);
        tokio::spawn(collect_periodically(host.clone()));
        loop {
            tokio::select! {
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) => drop(calls.spawn(answer(stream, host.clone(), build.clone()))),
                    // Out of descriptors: calls that end will free some.
                    Err(_) => sleep(Duration::from_millis(50)).await,
                },
                Some(ended) = calls.join_next() => {
                    last_use = Instant::now();
                    if let Ok(Ok(Some(farewell))) = ended {
                        // The client learns that the process has gone when this closes with it.
                        std::mem::forget(farewell);
                        break;
                    }
                }
                _ = look.tick() => {
                    // What the operator takes away from sandboxes must not wait for the next call.
                    drop(host.config.current());
                    if !calls.is_empty() || !host.runward.is_idle() {
                        last_use = Instant::now();
                    }
                    // Without its socket nobody can reach this daemon, and its lock keeps out the next.
                    if !host.paths.socket().exists() {
                        return Ok(());
                    }
                    if last_use.elapsed() >= idle {
                        break;
                    }
                }
                _ = terminate.recv() => break,
            }
        }
        fs::remove_file(host.paths.socket())
    }
}

/// Repeats `open_state` for up to [`HANDOVER`]. A daemon that is exiting may close its socket before its state lock.
pub(crate) async fn retry_while_state_is_locked<T>(open_state: impl Fn() -> Result<T>) -> Result<T> {
    let start_time = Instant::now();
    loop {
        match open_state() {
            Err(error) if error.code == ErrorCode::Conflict && start_time.elapsed() < HANDOVER => {}
            result => return result,
        }
        sleep(Duration::from_millis(10)).await;
    }
}

async fn read_line(stream: &mut BufReader<UnixStream>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    stream.take(REQUEST_BYTES).read_until(b'\n', &mut line).await?;
    Ok(line)
}

/// Answers one call. It gives the connection back if the daemon should now leave.
async fn answer(
    stream: UnixStream,
    host: Arc<Host>,
    build: Build,
) -> io::Result<Option<BufReader<UnixStream>>> {
    let mut stream = BufReader::new(stream);
    let mut header: Header = serde_json::from_slice(&read_line(&mut stream).await?)?;
    let call = read_line(&mut stream).await?;
    // The client has timed out while this process was suspended, and has reported the request as failed.
    // The socket is read directly, because the runtime may not have seen its end yet.
    if rustix::io::read(stream.get_ref(), &mut [0_u8]) == Ok(0) {
        return Ok(None);
    }
    let is_outdated = header.purpose == Purpose::Call && header.build > build;
    let mut reply = if is_outdated {
        serde_json::to_vec(&Reply::<()>::Outdated)?
    } else if header.purpose == Purpose::Call {
        header.agent_socket.iter().for_each(|socket| host.config.targets.ssh.use_agent(socket));
        let parsed = serde_json::from_slice::<Call>(&{ call });
        let identified = match &header.token {
            Some(secret) => host.identify(secret, header.caller.clone()).map(|holder| header.caller = holder),
            None => {
                header.caller.dashboard = host.dashboard.get().map(|dashboard| dashboard.url.clone());
                Ok(())
            }
        };
        match (identified, parsed) {
            (Err(error), _) => {
                return stream
                    .write_all(&[encode::<()>(Err(error))?, vec![b'\n']].concat())
                    .await
                    .map(|()| None);
            }
            (_, Ok(call)) => tokio::select! {
                biased;
                reply = call.dispatch(&host, &header) => reply?,
                _ = stream.read_u8() => return Ok(None),
            },
            (_, Err(error)) => {
                let message =
                    format!("the daemon, which is newer than this program, cannot read the request: {error}");
                encode::<()>(Err(Error::invalid(
                    message,
                    "Start this program anew, from the newer runward.",
                )))?
            }
        }
    } else {
        let Paths { config, state } = host.paths.clone();
        encode(Ok(Status {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            config,
            state,
        }))?
    };
    reply.push(b'\n');
    for warning in host.warnings(&header.caller) {
        stream
            .write_all(&[serde_json::to_vec(&Reply::<()>::Warning(warning))?, vec![b'\n']].concat())
            .await?;
    }
    stream.write_all(&reply).await?;
    Ok((is_outdated || header.purpose == Purpose::Shutdown).then_some(stream))
}
