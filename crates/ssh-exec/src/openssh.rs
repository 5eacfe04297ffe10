//! Reaches a node through OpenSSH's own client, where its settings ask for more than libssh2 has.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use runward_core::{Error, ErrorCode, Id, Result, text};
use runward_runner::{Shell, describe_missing_shell};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, duplex};
use tokio::process::{Child, Command};

use crate::connect::{EXEC, STDIN_PADDING};
use crate::identity::check_destination;
use crate::known_hosts::{HostKey, KnownHosts};
use crate::settings::Settings;

/// For all hops, and for the login shell's rc files.
const PATIENCE: Duration = Duration::from_secs(60);
/// What a login may print.
const NOISE: u64 = 1 << 20;
/// A connection carries runward's shell, and nothing else that ssh_config may add to a person's.
const ALWAYS: [&str; 9] = [
    "-T",
    "-a",
    "-x",
    "-oClearAllForwardings=yes",
    "-oRemoteCommand=none",
    "-oPermitLocalCommand=no",
    "-oUpdateHostKeys=no",
    "-oNoHostAuthenticationForLocalhost=no",
    "-oLogLevel=DEBUG1",
];

/// Whether the node must be reached this way.
pub(crate) fn is_needed(settings: &Settings) -> Result<bool> {
    let has_certificate = |file: &PathBuf| Path::new(&format!("{}-cert.pub", file.display())).exists();
    Ok(settings.is_beyond_libssh2
        || settings.login.as_ref().is_some_and(|socket| socket.exists())
        || settings.identity_files.iter().any(|file| has_certificate(file) || is_hardware_key(file))
        || KnownHosts::read(settings)?.has_authority())
}

fn is_hardware_key(file: &Path) -> bool {
    fs::read(format!("{}.pub", file.display())).is_ok_and(|key| key.starts_with(b"sk-"))
}

/// ssh reads `%` in a path as the start of a token.
fn control(socket: &Path) -> [OsString; 2] {
    ["-S".into(), socket.to_string_lossy().replace('%', "%%").into()]
}

/// The arguments of an `ssh` that asks a person what the node wants to know, and then holds the connection.
pub(crate) fn login_arguments(settings: &Settings, socket: &Path) -> Vec<OsString> {
    let own = [
        "-fN",
        "-oControlMaster=yes",
        "-oControlPersist=24h",
        "-oBatchMode=no",
        "-oStrictHostKeyChecking=ask",
        "-oServerAliveInterval=15",
        "-E",
    ];
    let fixed = ALWAYS.into_iter().chain(own).map(OsString::from);
    fixed.chain([login_log(socket).into()]).chain(control(socket)).chain(settings.arguments.clone()).collect()
}

pub(crate) fn login_log(socket: &Path) -> PathBuf {
    socket.with_extension("log")
}

/// Asks a held connection to `check` or to `exit`. Says whether there was one.
pub(crate) async fn tell_login(socket: &Path, order: &str) -> bool {
    let mut ssh = Command::new("ssh");
    ssh.args(["-F", "none", "-O", order])
        .args(control(socket))
        .arg("node")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    tokio::time::timeout(PATIENCE, ssh.output())
        .await
        .is_ok_and(|output| output.is_ok_and(|output| output.status.success()))
}

struct Attempt {
    ssh: Child,
    log: NamedTempFile,
}

impl Attempt {
    /// Of an option that is given twice, ssh takes the first.
    fn start(
        target: &str,
        settings: &Settings,
        agent: Option<&PathBuf>,
        options: &[OsString],
    ) -> Result<Self> {
        let start = || {
            let (log, mut ssh) = (NamedTempFile::new()?, Command::new("ssh"));
            ssh.args(options).args(ALWAYS).args([
                "-oBatchMode=yes",
                "-oStrictHostKeyChecking=yes",
                "-oControlMaster=no",
                "-oControlPath=none",
            ]);
            ssh.arg(format!("-oConnectTimeout={}", settings.connect_timeout.as_secs()))
                .arg("-E")
                .arg(log.path());
            // Options do not reach the ssh of a jump, which must not ask at a terminal either.
            ssh.env("SSH_ASKPASS_REQUIRE", "force").env("SSH_ASKPASS", "false").env_remove("SSH_AUTH_SOCK");
            ssh.envs(agent.map(|socket| ("SSH_AUTH_SOCK", socket))).args(&settings.arguments).arg(EXEC);
            let ssh = ssh
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .kill_on_drop(true)
                .spawn()?;
            Ok(Self { ssh, log })
        };
        start()
            .map_err(|error: std::io::Error| Error::unreachable(target, format!("cannot run ssh: {error}")))
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into()
    }

    /// What a jump or a proxy has printed, and ssh's own log.
    async fn last_words(mut self) -> [String; 2] {
        let (mut printed, stderr) = (Vec::new(), self.ssh.stderr.take());
        drop(self.ssh.stdin.take());
        if let Some(stderr) = stderr {
            drop(tokio::time::timeout(PATIENCE, stderr.take(NOISE).read_to_end(&mut printed)).await);
        }
        drop(tokio::time::timeout(Duration::from_secs(1), self.ssh.wait()).await);
        [String::from_utf8_lossy(&printed).into(), self.log()]
    }
}

pub(crate) async fn open_shell(target: &str, settings: &Settings, agents: &[PathBuf]) -> Result<Shell> {
    let login = settings.login.as_deref().filter(|socket| socket.exists());
    let options = login.map(control).map(Vec::from).unwrap_or_default();
    let mut attempt =
        Attempt::start(target, settings, agents.iter().find(|socket| socket.exists()), &options)?;
    let (Some(mut input), Some(stdout)) = (attempt.ssh.stdin.take(), attempt.ssh.stdout.take()) else {
        return Err(Error::unreachable(target, "ssh has no streams"));
    };
    let (mark, mut stdout) = (format!("{}\n", Id::random()?), BufReader::new(stdout));
    let mut printed = Vec::new();
    let answered = async {
        // If ssh has ended already, its output says why.
        drop(input.write_all(&[STDIN_PADDING, b"echo ", mark.as_bytes()].concat()).await);
        let mut noise = (&mut stdout).take(NOISE);
        while !printed.ends_with(mark.as_bytes()) {
            noise.read_until(b'\n', &mut printed).await.ok().filter(|length| *length > 0)?;
        }
        Some(())
    };
    let late = |_| Error::unreachable(target, format!("no shell answers in {} seconds", PATIENCE.as_secs()));
    let answered = tokio::time::timeout(PATIENCE, answered).await.map_err(late)?;
    let Some(stderr) = answered.and_then(|()| attempt.ssh.stderr.take()) else {
        drop(input);
        let messages @ [stderr_text, log] = &attempt.last_words().await;
        if log.contains("Sending command") {
            let output = format!("{}\n{stderr_text}", String::from_utf8_lossy(&printed));
            return Err(describe_missing_shell(
                target,
                "the connection closed before `sh` answered",
                &output,
            ));
        }
        return Err(explain(target, settings, messages));
    };
    check_destination(target, settings, &attempt.log())?;
    let held = || presented(&fs::read_to_string(login_log(login?)).ok()?);
    // One that is not known matches no approval.
    let host_key = presented(&attempt.log()).or_else(held).or(Some("unknown".into()));
    let (stdin, mut requests) = duplex(128 << 10);
    // ssh ends with the shell's streams, even where the link has gone silent.
    let Attempt { mut ssh, .. } = attempt;
    tokio::spawn(async move {
        tokio::select! { _ = tokio::io::copy(&mut requests, &mut input) => {}, _ = ssh.wait() => {} }
    });
    Ok(Shell {
        stdin: Box::new(stdin),
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        patience: settings.patience,
        host_key,
    })
}

/// The fingerprint that ssh has trusted the host by: of its key, or of the authority behind its certificate.
fn presented(log: &str) -> Option<String> {
    let line = log.lines().rfind(|line| line.starts_with("debug1: Server host "))?;
    let mut fingerprints = line.split([' ', ',']).filter(|word| word.starts_with("SHA256:"));
    if log.contains("debug1: Found CA key") && !log.contains("Retry with plain key") {
        fingerprints.next_back()
    } else {
        fingerprints.next()
    }
    .map(Into::into)
}

/// The key that the node presents, and its bytes, without logging in to it.
pub(crate) async fn host_key(
    target: &str,
    settings: &Settings,
    agents: &[PathBuf],
) -> Result<(HostKey, Vec<u8>)> {
    let (known, agent) = (KnownHosts::read(settings)?, agents.first());
    let seen = NamedTempFile::new().map_err(|error| Error::unreachable(target, error))?;
    let no_login = OsString::from("-oPreferredAuthentications=none");
    let options = [
        format!("-oUserKnownHostsFile=\"{}\"", seen.path().display()),
        "-oGlobalKnownHostsFile=none".into(),
        "-oStrictHostKeyChecking=accept-new".into(),
        format!("-oHostKeyAlgorithms={}", known.algorithms()),
    ];
    let options: Vec<_> = options.into_iter().map(OsString::from).chain([no_login.clone()]).collect();
    let said = Attempt::start(target, settings, agent, &options)?.last_words().await;
    let line = fs::read_to_string(seen.path()).unwrap_or_default();
    let blob = line.split_whitespace().nth(2).and_then(|key| BASE64_STANDARD.decode(key).ok());
    let blob = blob.ok_or_else(|| explain(target, settings, &said))?;
    if known.has_authority()
        && Attempt::start(target, settings, agent, &[no_login])?.last_words().await[1]
            .contains("is known and matches")
    {
        return Ok((HostKey { known: true, ..known.describe(&blob) }, blob));
    }
    Ok((known.judge(&blob)?, blob))
}

/// Why ssh gave no shell. The first of what was `said` comes from a jump or a proxy.
pub(crate) fn explain(target: &str, settings: &Settings, said: &[String; 2]) -> Error {
    let check = format!("A person checks it with `runward node add {target}`, or for a jump with `ssh`.");
    let login = format!(
        "Load a key with `ssh-add`. A person gives a password, a passphrase or a second factor once with `runward node login {target}`."
    );
    let causes = [
        (
            "REVOKED HOST KEY",
            ErrorCode::HostKeyRevoked,
            "is revoked",
            "Do not connect. Tell the machine's administrator.",
        ),
        (
            " revoked by file",
            ErrorCode::HostKeyRevoked,
            "is revoked",
            "Do not connect. Tell the machine's administrator.",
        ),
        (
            "IDENTIFICATION HAS CHANGED",
            ErrorCode::HostKeyChanged,
            "has changed; someone may be in between",
            "A person checks its fingerprint on the machine itself, and mends known_hosts.",
        ),
        ("Host key verification failed", ErrorCode::HostKeyUnknown, "is not in known_hosts", &check),
    ];
    let plain = |said: &'_ String| {
        said.lines()
            .rfind(|line| !line.starts_with("debug") && !line.trim().is_empty())
            .map(|line| text::clip(line.trim(), 300))
    };
    for (said, whose) in said
        .iter()
        .zip([format!("a jump on the way to {target}"), format!("{target} ({})", settings.known_as())])
    {
        if let Some((_, code, what, fix)) = causes.iter().find(|(words, ..)| said.contains(words)) {
            return Error::new(*code, format!("the host key of {whose} {what}"), *fix);
        }
        if let Some(line) = said.lines().find(|line| {
            ["Permission denied (", "Too many authentication failures"]
                .iter()
                .any(|words| line.contains(words))
        }) {
            return Error::new(
                ErrorCode::LoginFailed,
                format!("cannot log in to {whose}: {}", text::clip(line.trim(), 300)),
                login,
            );
        }
    }
    Error::unreachable(target, said.iter().find_map(plain).unwrap_or("ssh gave no shell".into()))
}
