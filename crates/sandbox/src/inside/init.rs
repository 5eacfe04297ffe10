//! `sandbox init`: process 1. Nothing in the sandbox can signal or trace it, so what it reports of a command is true.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, wait};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};

use super::{memory, published};
use crate::wire::{self, Charter, EMPTY, INSIDE, PROXY_PORT};

/// How long a run may take to come after a greeting.
const ON_ITS_WAY: Duration = Duration::from_secs(5);
const WATCH: Duration = Duration::from_millis(50);

struct Started {
    stream: UnixStream,
    kills: memory::Kills,
}

pub(crate) fn init(charter: &OsStr) -> io::Result<u8> {
    if std::process::id() != 1 {
        return Err(io::Error::other("this is not a sandbox's first process"));
    }
    crate::kernel::forbid_tracing()?;
    let charter = serde_json::from_slice(charter.as_encoded_bytes())?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(charter))
}

async fn serve(Charter { memory, idle_seconds }: Charter) -> io::Result<u8> {
    // The host accepts on this socket, which is the only thing in the sandbox's network that leads anywhere.
    let proxy = TcpListener::bind(("0.0.0.0", PROXY_PORT))?;
    let mut children = signal(SignalKind::child())?;
    let listener = UnixListener::bind(format!("{INSIDE}/door/new"))?;
    std::fs::rename(format!("{INSIDE}/door/new"), format!("{INSIDE}/door/socket"))?;
    let (mut started, mut watchdog) = (HashMap::new(), memory::Watchdog::new(memory));
    let (idle, mut last_use, mut has_processes) = (Duration::from_secs(idle_seconds), Instant::now(), false);
    let (mut port, mut standby) = (None, None);
    let mut watch = tokio::time::interval(WATCH);
    watch.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        let patience = if has_processes { idle } else { idle.min(EMPTY) };
        tokio::select! {
            biased;
            Ok((stream, _)) = listener.accept() => {
                let (mut stream, mut purpose) = (stream.into_std()?, [0]);
                stream.set_nonblocking(false)?;
                // One that says nothing only looks whether the sandbox is there.
                if stream.read_exact(&mut purpose).is_ok() {
                    last_use = Instant::now() + if purpose[0] == wire::GREET { ON_ITS_WAY } else { Duration::ZERO };
                }
                match purpose[0] {
                    wire::GREET => {
                        drop(wire::send(&stream, wire::GREET, &[proxy.as_fd()]));
                        standby = standby.or_else(|| Starter::spawn().ok());
                    }
                    wire::PUBLISH => drop(published::adopt(stream, &mut port)),
                    wire::QUIT => return Ok(0),
                    wire::RUN => match Starter::hand(standby.take(), &stream) {
                        Ok(pid) => drop(started.insert(pid, Started { stream, kills: watchdog.kills() })),
                        Err(error) => refuse(stream, &error),
                    },
                    _ => {}
                }
                has_processes = reap(&mut started, &watchdog);
            }
            _ = children.recv() => {
                if !started.is_empty() {
                    last_use = Instant::now();
                }
                has_processes = reap(&mut started, &watchdog);
            }
            () = tokio::time::sleep_until(last_use.into()), if standby.is_some() => standby = None,
            _ = watch.tick(), if has_processes => watchdog.look(),
            () = tokio::time::sleep_until((last_use + patience).into()), if started.is_empty() && !(has_processes && port.is_some()) => return Ok(0),
        }
    }
}

/// A process that becomes a command. One is started at a greeting, so that it is loaded when the run comes, and it
/// leaves when this is dropped.
struct Starter {
    pid: i32,
    line: UnixStream,
}

impl Starter {
    fn spawn() -> io::Result<Self> {
        let (helper, (line, its_end)) = (super::helper(), UnixStream::pair()?);
        let mut command = Command::new(&helper[0]);
        command
            .args(&helper[1..])
            .arg("start")
            .stdin(OwnedFd::from(its_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Ok(Self { pid: command.spawn()?.id().cast_signed(), line })
    }

    /// Gives the pid of the process that now reads what to run from the connection.
    fn hand(standby: Option<Self>, stream: &UnixStream) -> io::Result<i32> {
        let hand = |Self { pid, line }| wire::send(&line, wire::RUN, &[stream.as_fd()]).map(|()| pid);
        standby.and_then(|standby| hand(standby).ok()).map_or_else(|| hand(Self::spawn()?), Ok)
    }
}

fn refuse(mut stream: UnixStream, error: &io::Error) {
    if let Some(stderr) = wire::receive(&stream).ok().and_then(|mut received| received.descriptors.pop()) {
        drop(writeln!(
            std::fs::File::from(stderr),
            "runward: the sandbox has no room for another process: {error}"
        ));
    }
    drop(stream.write_all(&[wire::ENDED, 125, 0, 1]));
}

/// Whether no process is left that began after the one of this pid, unless pids have wrapped around.
fn nothing_younger(pid: i32) -> bool {
    let loads = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let newest = loads.split_whitespace().last().and_then(|newest| newest.parse::<i32>().ok());
    newest.is_some_and(|newest| (pid..pid + 1000).contains(&newest))
        && memory::pids().all(|other| other < pid)
}

/// Reports the commands that have ended, and says whether any process is left.
fn reap(started: &mut HashMap<i32, Started>, watchdog: &memory::Watchdog) -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some((pid, status))) => {
                if let Some(Started { mut stream, kills }) = started.remove(&pid.as_raw_pid()) {
                    let code = status
                        .exit_status()
                        .or(status.terminating_signal().map(|signal| 128 + signal))
                        .unwrap_or(125) as u8;
                    let (for_memory, is_last) =
                        (watchdog.is_to_blame(kills, code), nothing_younger(pid.as_raw_pid()));
                    drop(stream.write_all(&[wire::ENDED, code, for_memory.into(), is_last.into()]));
                }
            }
            left => return left.is_ok(),
        }
    }
}
