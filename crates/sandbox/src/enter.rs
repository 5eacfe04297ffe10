//! `sandbox enter`: what the runner starts on the host in place of a command. It does the order in its directory.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use runward_core::{Apply, Sandbox};
use runward_runner::SECRET_PREFIX;
use serde::{Deserialize, Serialize};

use crate::place::Place;
use crate::wire::{self, Launch};
use crate::{notes, workspace};

const KILLED: u8 = 137;
const TERMINATED: u8 = 143;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Order {
    Command {
        place: Place,
        launch: Launch,
        memory: u64,
        /// The run's token for each of its credentials.
        tokens: BTreeMap<String, String>,
        /// The credential that reaches only one model, and that model.
        #[serde(default)]
        model: Option<(String, String)>,
        /// The limits on the model requests of an agent's command.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        budget: Option<Box<runward_core::Budget>>,
    },
    Apply {
        place: Place,
        sandbox: Sandbox,
        apply: Apply,
    },
}

impl Order {
    pub fn read(run: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(run.join("command"))?)?)
    }
}

fn note(run: &Path, lines: &str) -> io::Result<()> {
    File::options().append(true).open(run.join("record"))?.write_all(format!("{lines}\n").as_bytes())
}

/// For a process that was started ahead of its run, as [`runward_runner::Runner::start_helper`] describes.
pub(crate) fn await_run(run: &Path, facts: &OsStr) -> io::Result<u8> {
    let Some(go) = io::stdin().lines().next().transpose()? else { return Ok(0) };
    note(run, &format!("{}\n{go}", facts.display()))?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    enter(run)
}

pub(crate) fn enter(run: &Path) -> io::Result<u8> {
    match Order::read(run)? {
        Order::Apply { place, sandbox, apply } => workspace::apply(&place, &sandbox, &apply).map(|()| 0),
        Order::Command { place, mut launch, memory, .. } => {
            let secret = |(name, value): (OsString, OsString)| {
                Some((name.to_str()?.strip_prefix(SECRET_PREFIX)?.to_owned(), value.into_string().ok()?))
            };
            launch.env.extend(std::env::vars_os().filter_map(secret));
            command(run, &place, &launch, memory).or_else(|error| {
                notes::add(run, &format!("Its sandbox ended under it ({error})."));
                Ok(KILLED)
            })
        }
    }
}

pub(crate) fn hand_over(
    place: &Place,
    launch: &Launch,
    streams: [BorrowedFd<'_>; 3],
) -> io::Result<UnixStream> {
    let mut stream = place.connect()?;
    crate::kernel::name_senders(&stream)?;
    stream.write_all(&[wire::RUN])?;
    // If these fail, the sandbox could not start a process, and its answer says so.
    drop(wire::send(&stream, wire::RUN, &streams));
    drop(stream.write_all(&[serde_json::to_vec(launch)?, vec![b'\n']].concat()));
    Ok(stream)
}

/// Has the sandbox hide what `launch` says, and never start its command.
pub(crate) fn hide(place: &Place, launch: &Launch) -> io::Result<()> {
    let null = File::options().read(true).write(true).open("/dev/null")?;
    match wire::receive(&hand_over(place, launch, [null.as_fd(); 3])?)?.byte {
        wire::READY | wire::NOWHERE => Ok(()),
        _ => Err(io::Error::other("a file that may hold a secret cannot be hidden")),
    }
}

fn command(run: &Path, place: &Place, launch: &Launch, memory: u64) -> io::Result<u8> {
    let mut stream =
        hand_over(place, launch, [io::stdin().as_fd(), io::stdout().as_fd(), io::stderr().as_fd()])?;
    loop {
        let received = wire::receive(&stream)?;
        match (received.byte, received.sender) {
            (wire::NOWHERE, _) => note(run, "nowhere")?,
            (wire::READY, Some(pid)) => {
                // From here on a stop or a time limit goes for that process, and leaves this one to report its end.
                let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
                let start =
                    stat.rsplit(") ").next().and_then(|fields| fields.split(' ').nth(19)).unwrap_or_default();
                note(run, &format!("command {pid}:{start}"))?;
                if fs::read_to_string(run.join("record"))?
                    .lines()
                    .any(|line| line.starts_with("stop ") || line.starts_with("timeout "))
                {
                    return Ok(TERMINATED);
                }
                stream.write_all(&[wire::READY])?;
            }
            (wire::ENDED, _) => {
                let mut ending = [0; 3];
                stream.read_exact(&mut ending)?;
                if ending[1] != 0 {
                    notes::add(
                        run,
                        &format!(
                            "A process was killed for lack of memory; the sandbox's limit is {} MiB.",
                            memory >> 20
                        ),
                    );
                }
                if ending[2] != 0 {
                    drop(note(run, "alone"));
                }
                return Ok(ending[0]);
            }
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
}
