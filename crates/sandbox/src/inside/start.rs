//! `sandbox start`: is handed a connection on stdin, takes a command from that, and becomes it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Resource, Rlimit, setrlimit, setsid};

use crate::about;
use crate::fitting::TOOLS;
use crate::wire::{self, Launch};

pub(crate) fn start() -> io::Result<u8> {
    // The machine's own work comes first when memory runs out. Once this cannot be traced, the file is root's.
    drop(fs::write("/proc/self/oom_score_adj", "1000"));
    crate::kernel::forbid_tracing()?;
    let line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let stream = UnixStream::from(wire::receive(&line)?.descriptors.pop().ok_or(io::ErrorKind::InvalidData)?);
    let streams: [OwnedFd; 3] =
        wire::receive(&stream)?.descriptors.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
    let mut stderr = File::from(streams[2].try_clone()?);
    if let Err(error) = become_command(stream, streams) {
        writeln!(stderr, "runward: cannot start the command in the sandbox: {error}")?;
    }
    Ok(125)
}

fn become_command(mut stream: UnixStream, [stdin, stdout, stderr]: [OwnedFd; 3]) -> io::Result<()> {
    let mut line = String::new();
    BufReader::new(&stream).read_line(&mut line)?;
    let launch: Launch = serde_json::from_str(&line)?;
    for (path, replacement) in &launch.hide {
        match fs::remove_file(path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
            removed => removed
                .and_then(|()| replacement.iter().try_for_each(|text| fs::write(path, text)))
                .map_err(|error| {
                io::Error::other(format!(
                    "a file that may hold a secret cannot be hidden: {}",
                    about(path)(error)
                ))
            })?,
        }
    }
    if let Some(directory) = launch.committed.first().and_then(|path| path.parent()) {
        let mut git = Command::new("git");
        drop(
            git.current_dir(directory)
                .args(["update-index", "--skip-worktree", "--"])
                .args(&launch.committed)
                .output(),
        );
    }
    if std::env::set_current_dir(&launch.cwd).is_err() {
        return stream.write_all(&[wire::NOWHERE]);
    }
    setsid()?;
    _ = rustix::process::nice(10);
    setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    if let Some(most) = launch.processes {
        let most = Some(
            u64::from(most).min(rustix::process::getrlimit(Resource::Nproc).maximum.unwrap_or(u64::MAX)),
        );
        setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most })?;
    }
    if let Some(limits) = launch.marker_limits {
        crate::kernel::mark_process(limits);
    }
    stream.write_all(&[wire::READY])?;
    if stream.read(&mut [0])? == 0 {
        return Ok(());
    }

    let shell = ["/bin/bash", "/usr/bin/bash"].into_iter().find(|path| Path::new(path).exists());
    let shell = shell.map_or(vec!["/bin/sh"], |bash| vec![bash, "--norc"]);
    let mut command = Command::new(if launch.terminal { "script" } else { shell[0] });
    // An engine may pass on the host's proxy settings, with their passwords.
    for (name, _) in std::env::vars_os()
        .filter(|(name, _)| name.to_ascii_lowercase().as_encoded_bytes().ends_with(b"_proxy"))
    {
        command.env_remove(name);
    }
    command.env("PWD", &launch.cwd).envs(&launch.env);
    if launch.offers_file_server {
        command.env("RUNWARD_FILE_SERVER", super::helper().join(" ") + " files");
    }
    if Path::new(TOOLS).exists() {
        let path = launch.env.get("PATH").cloned().or(std::env::var("PATH").ok()).unwrap_or_default();
        command.env("PATH", format!("{TOOLS}:{path}"));
    }
    if launch.terminal {
        let line = format!(
            "stty cols 120 rows 40; set -- \"$_line\"; unset _line; exec {} -c \"$1\"",
            shell.join(" ")
        );
        command.args(["-qefc", &line, "/dev/null"]).envs([
            ("_line", &*launch.command),
            ("SHELL", "/bin/sh"),
            ("TERM", "xterm"),
        ]);
    } else {
        command.args(&shell[1..]).args(["-c", &launch.command]);
    }
    let error = command.stdin(stdin).stdout(stdout).stderr(stderr).exec();
    Err(about(command.get_program().as_ref())(error))
}
