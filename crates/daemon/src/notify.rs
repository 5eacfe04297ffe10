//! Tells a person that a run waits for them or has finished, by a command, a webhook or both.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use hyper::{Request, Uri};
use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use runward_core::{Clock, Error, Notifier, Result, RunBrief, State, text};
use runward_store::SystemClock;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;

use crate::config::LiveConfig;

const PATIENCE: Duration = Duration::from_secs(10);
/// Notices beyond this many that wait to be sent are dropped.
const QUEUE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Occasion {
    Waiting,
    Finished,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub command: Option<String>,
    pub webhook: Option<Uri>,
    pub on: Vec<Occasion>,
    /// A run that ends sooner after its request has been seen by whoever asked for it.
    pub after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        let on = vec![Occasion::Waiting, Occasion::Finished];
        Self { command: None, webhook: None, on, after: Duration::from_secs(60) }
    }
}

/// No error repeats the URL, which often is a secret.
pub(crate) fn webhook(typed: &str) -> Result<Uri> {
    let is_plain = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
    };
    typed.trim().parse().ok().filter(is_plain).ok_or_else(|| {
        Error::invalid(
            "the webhook is no plain URL",
            "Write it like https://example.org/hook. For a login, use a command with curl.",
        )
    })
}

pub(crate) struct Messenger {
    queue: mpsc::Sender<(RunBrief, String)>,
    failure: Arc<Mutex<Option<String>>>,
}

impl Messenger {
    pub fn start(config: Arc<LiveConfig>) -> Self {
        let ((queue, mut notices), failure) =
            (mpsc::channel::<(RunBrief, String)>(QUEUE), Arc::<Mutex<_>>::default());
        let last_failure = failure.clone();
        tokio::spawn(async move {
            while let Some((run, caller)) = notices.recv().await {
                let Some(config) = config.last() else { continue };
                if let Err(cause) = send(&config.notify, &run, &caller).await {
                    *last_failure.lock() =
                        Some(format!("The notification of run {} failed: {cause}.", run.run_id));
                }
            }
        });
        Self { queue, failure }
    }

    pub fn take_failure(&self) -> Option<String> {
        self.failure.lock().take()
    }
}

impl Notifier for Messenger {
    fn tell(&self, run: &RunBrief, caller: &str) {
        if self.queue.try_send((run.clone(), caller.into())).is_err() {
            *self.failure.lock() =
                Some(format!("Notifications were dropped, since over {QUEUE} waited to be sent."));
        }
    }
}

async fn send(settings: &Settings, run: &RunBrief, caller: &str) -> Result<(), String> {
    let RunBrief { run_id, target, state, exit_code, name, command, summary, .. } = run;
    let is_late = run.created_at.duration_until(SystemClock.now()).unsigned_abs() >= settings.after;
    // Chat services read markup and mentions in this line, so it holds nothing that a caller wrote.
    let (occasion, text) = match state {
        State::AwaitingApproval => {
            (Occasion::Waiting, format!("A run on {target} waits for you: runward approve {run_id}"))
        }
        State::Denied => return Ok(()),
        _ if !is_late => return Ok(()),
        _ => (Occasion::Finished, format!("Run {run_id} on {target} has ended: {}", state.name())),
    };
    if !settings.on.contains(&occasion) {
        return Ok(());
    }
    let notice = json!({
        "event": occasion, "text": text, "content": text, "run_id": run_id, "target": target, "state": state,
        "exit_code": exit_code, "name": name, "command": command, "caller": caller, "summary": summary,
    });
    let (ran, posted) = tokio::join!(
        in_time("its command", settings.command.as_deref().map(|line| execute(line, &notice))),
        in_time("its webhook", settings.webhook.as_ref().map(|url| post(url, &notice))),
    );
    ran.and(posted)
}

async fn in_time(what: &str, work: Option<impl Future<Output = Result<(), String>>>) -> Result<(), String> {
    let Some(work) = work else { return Ok(()) };
    let late = |_| Err(format!("took over {} seconds", PATIENCE.as_secs()));
    let result = tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(late);
    result.map_err(|cause| format!("{what} {}", text::clip(cause.trim(), 300)))
}

async fn execute(line: &str, notice: &Value) -> Result<(), String> {
    let mut command = tokio::process::Command::new("/bin/sh");
    command
        .args(["-c", line])
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    // The daemon inherits no session, and this is where desktop programs look for the bus.
    command.env("XDG_RUNTIME_DIR", format!("/run/user/{}", rustix::process::getuid().as_raw()));
    for field in ["event", "text", "target", "state", "summary"] {
        command.env(format!("RUNWARD_{}", field.to_uppercase()), notice[field].as_str().unwrap_or_default());
    }
    // Not RUNWARD_RUN_ID, which marks the processes of a run.
    command.env("RUNWARD_RUN", notice["run_id"].as_str().unwrap_or_default());
    let mut child = command.spawn().map_err(|error| format!("cannot be started: {error}"))?;
    if let Some(mut stdin) = child.stdin.take() {
        // It need not read this.
        drop(stdin.write_all(format!("{notice}\n").as_bytes()).await);
    }
    let output = child.wait_with_output().await.map_err(|error| error.to_string())?;
    match output.status.success() {
        true => Ok(()),
        false => Err(format!("ended with {} {}", output.status, String::from_utf8_lossy(&output.stderr))),
    }
}

async fn post(url: &Uri, notice: &Value) -> Result<(), String> {
    let request =
        Request::post(url).header("content-type", "application/json").header("user-agent", "runward");
    let request = request.body(notice.to_string()).map_err(|error| error.to_string())?;
    let response = Client::builder(TokioExecutor::new()).build(HttpsConnector::new()).request(request).await;
    let cause = |error: &dyn std::error::Error| error.source().unwrap_or(error).to_string();
    match response.map_err(|error| format!("cannot be reached: {}", cause(&error)))?.status() {
        status if status.is_success() => Ok(()),
        status => Err(format!("answered {status}")),
    }
}
