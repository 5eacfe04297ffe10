//! Sends the node script to a new shell, and reads past whatever the account's startup files print.

use std::time::Duration;

use parking_lot::Mutex;
use runward_core::{Error, ErrorCode, Reach, Result, text};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::frame::Reader;

/// How long the shell may take to answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);
/// The most that startup files may print to stdout.
const MAX_STARTUP_OUTPUT_BYTES: usize = 1 << 20;
/// After one stream has closed, how long the other may take to deliver its last lines.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(300);

/// The error for a login that was accepted but started no `sh`. `output` is what it printed.
pub fn describe_missing_shell(target: &str, cause: &str, output: &str) -> Error {
    let lines: Vec<_> = output.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last_lines = lines[lines.len().saturating_sub(3)..].join(" / ");
    let mut error = Error::unreachable(target, format!("it accepted the login, but {cause}"));
    if !last_lines.is_empty() {
        error.message += &format!("; it printed: {}", text::clip(&last_lines, 400));
        error.fix = "Check that `ssh NODE echo hi` prints hi. If not, correct the user name, the forced command or the shell's startup files.".into();
    }
    error
}

pub(crate) struct Handshake<'a> {
    pub target: &'a str,
    pub nonce: &'a str,
    /// Ends with the request that starts the server.
    pub script: &'a str,
}

impl Handshake<'_> {
    pub async fn perform(
        &self,
        stdin: &mut (impl AsyncWrite + Unpin),
        stdout: &mut Reader<impl AsyncRead + Unpin>,
        stderr: &mut Reader<impl AsyncRead + Unpin>,
    ) -> Result<Reach> {
        let stderr_tail = Mutex::new(String::new());
        let trailer = format!("{}\n", self.nonce).into_bytes();
        let exchange = async {
            let stdout_start = stdout.until(&trailer, MAX_STARTUP_OUTPUT_BYTES);
            let answer = self.read_answer(stdin, stderr, &stderr_tail);
            tokio::pin!(stdout_start, answer);
            let (is_started, answer) = tokio::select! {
                started = &mut stdout_start => match started {
                    Ok(_) => (true, answer.await),
                    Err(_) => (false, timeout(DRAIN_TIMEOUT, answer).await.ok().flatten()),
                },
                answer = &mut answer => match answer {
                    Some(Ok(_)) => (stdout_start.await.is_ok(), answer),
                    _ => (timeout(DRAIN_TIMEOUT, stdout_start).await.is_ok_and(|started| started.is_ok()), answer),
                },
            };
            answer.filter(|answer| is_started || answer.is_err())
        };
        let cause = match timeout(HANDSHAKE_TIMEOUT, exchange).await {
            Ok(Some(answer)) => return answer,
            Ok(None) => "the connection closed before `sh` answered".into(),
            Err(_) => format!("`sh` did not answer in {} seconds", HANDSHAKE_TIMEOUT.as_secs()),
        };
        let output = format!("{}\n{}", stdout.get_unread_text(), stderr_tail.lock());
        Err(describe_missing_shell(self.target, &cause, &format!("{output}\n{}", stderr.get_unread_text())))
    }

    /// Returns `None` if stderr closes first.
    async fn read_answer(
        &self,
        stdin: &mut (impl AsyncWrite + Unpin),
        stderr: &mut Reader<impl AsyncRead + Unpin>,
        stderr_tail: &Mutex<String>,
    ) -> Option<Result<Reach>> {
        let mut needs_script = true;
        loop {
            if std::mem::take(&mut needs_script) {
                // If the write fails, the shell's output says why.
                drop(stdin.write_all(self.script.as_bytes()).await);
            }
            let line = stderr.line().await.ok()?;
            let Some(answer) = line.strip_prefix(self.nonce).map(str::trim) else {
                if !line.trim().is_empty() {
                    *stderr_tail.lock() = line;
                }
                continue;
            };
            match answer.split_once(' ').unwrap_or((answer, "")) {
                ("ready", logout) => {
                    let fragile = (logout == "kills").then(|| describe_logout_kill(self.target));
                    return Some(Ok(Reach { fragile, host_key: None }));
                }
                ("again", _) => needs_script = true,
                (_, cause) => {
                    let message =
                        format!("{} cannot serve as a node: {}", self.target, text::clip(cause, 300));
                    let fix = "A node needs Linux, a POSIX sh with coreutils or BusyBox, and a writable home directory or `state_dir`.";
                    return Some(Err(Error::new(ErrorCode::Unsupported, message, fix)));
                }
            }
        }
    }
}

fn describe_logout_kill(target: &str) -> Error {
    Error::new(
        ErrorCode::Unsupported,
        format!(
            "{target} kills this account's processes when its connection closes (logind's KillUserProcesses), so detached work would not survive"
        ),
        "Run `loginctl enable-linger` there, or have its administrator do so, then `runward daemon stop` to reconnect.",
    )
}
