//! Detects a daemon that holds its socket and does not answer.
//!
//! A call has no timeout of its own, since an image pull or a stop's grace period can take minutes. The client instead
//! sends status requests on separate connections while it waits. Daemons of every version answer those.

use std::time::Duration;

use runward_core::{Error, ErrorCode};
use tokio::time::timeout;

/// The time from the start of a call, or from an answered probe, to the next probe.
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
/// The timeout of a probe if the kernel reports the daemon as stopped.
const SUSPENDED_TIMEOUT_SECONDS: u32 = 2;
/// The timeout of a probe otherwise. MCP clients abandon a call after 60 seconds.
const PROBE_TIMEOUT_SECONDS: u32 = 30;

/// Returns once a call of `send_probe` has timed out. `daemon_pid` is the pid of the socket's peer, if it is known.
pub(crate) async fn wait_until_unresponsive<Probe: Future<Output = ()>>(
    daemon_pid: Option<i32>,
    send_probe: impl Fn() -> Probe,
) -> Error {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        let mut probe = Box::pin(send_probe());
        // Seconds are counted singly, so that a suspension of this process counts as one second.
        let mut elapsed_seconds = 0;
        while timeout(Duration::from_secs(1), &mut probe).await.is_err() {
            elapsed_seconds += 1;
            let is_suspended =
                elapsed_seconds >= SUSPENDED_TIMEOUT_SECONDS && daemon_pid.is_some_and(is_stopped);
            if is_suspended || elapsed_seconds >= PROBE_TIMEOUT_SECONDS {
                return build_timeout_error(daemon_pid, is_suspended, elapsed_seconds);
            }
        }
    }
}

/// Whether a signal or a debugger has stopped the process. Always `false` where there is no `/proc`.
fn is_stopped(pid: i32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, fields)| fields.starts_with(['T', 't']))
}

fn build_timeout_error(daemon_pid: Option<i32>, is_suspended: bool, elapsed_seconds: u32) -> Error {
    let pid = daemon_pid.map_or("PID".into(), |pid| pid.to_string());
    let daemon = daemon_pid.map_or("the daemon".into(), |pid| format!("the daemon (pid {pid})"));
    let state = if is_suspended { "is suspended and " } else { "" };
    Error::new(
        ErrorCode::Daemon,
        format!("timed out: {daemon} {state}has not answered for {elapsed_seconds} seconds"),
        format!(
            "Resume it with `kill -CONT {pid}`, or end it with `kill -KILL {pid}`. Runs continue in both cases. \
             List the runs before you repeat a request."
        ),
    )
}
