//! `daemon run`, `daemon status`, `daemon stop` and `gc`.

use std::time::Duration;

use runward_core::{Error, ErrorCode, Plan, Result};
use runward_daemon::{Gc, Paths, Server};
use runward_web::Dashboard;
use serde_json::json;

use crate::arguments::RunDaemon;
use crate::output::{Output, complain, fields, plain, print};
use crate::{Context, caller};

pub async fn run(RunDaemon { idle, detached, config, state }: RunDaemon, output: Output) -> Result<u8> {
    if detached {
        // Signals for the client's terminal and process group must not reach the daemon.
        _ = rustix::process::setsid();
    }
    let paths =
        config.zip(state).map_or_else(Paths::from_env, |(config, state)| Ok(Paths { config, state }))?;
    let server = Server::bind(paths.clone()).await?;
    // Runs need no dashboard, and `runward ui` tells if there is none.
    let mut client = caller::local(paths)?;
    client.caller.name = "dashboard".into();
    if let Ok(dashboard) = Dashboard::bind(client).await {
        server.link_to(dashboard.url.clone(), dashboard.home.clone());
        tokio::spawn(dashboard.serve());
    }
    output.show(&json!({ "pid": std::process::id() }), |_| print("The daemon is ready."));
    let served = server.serve(Duration::from_secs(idle)).await;
    served.map(|()| 0).map_err(|error| {
        Error::new(ErrorCode::Daemon, format!("the daemon failed: {error}"), "Start it again.")
    })
}

pub async fn status(Context { client, output }: &Context) -> Result<u8> {
    client.check_local("look at the daemon")?;
    let status = client.status().await?;
    let Paths { config, state } = client.paths();
    let (pid, version) = status.map(|status| (status.pid, status.version)).unzip();
    let (config, state) = (config.to_string_lossy(), state.to_string_lossy());
    output.show(&json!({ "running": pid.is_some(), "pid": pid, "version": version, "config": config, "state": state }), |_| {
        let daemon = pid.map_or("not running; it starts when it is needed".into(), |pid| format!("running, pid {pid}"));
        print(fields([("daemon", plain(daemon)), ("version", plain(version.clone().unwrap_or_default())), ("config", plain(&config)), ("state", plain(&state))]));
    });
    Ok(0)
}

pub async fn stop(Context { client, output }: &Context, dry_run: bool) -> Result<u8> {
    client.check_local("stop the daemon")?;
    let status = if dry_run { client.status().await? } else { client.shut_down().await? };
    let (pid, verb) = (status.map(|status| status.pid), if dry_run { "Would stop" } else { "Stopped" });
    let summary = pid
        .map_or("No daemon is running.".into(), |pid| format!("{verb} the daemon, pid {pid}. Runs go on."));
    if dry_run {
        output.plan(&Plan::ungoverned(summary));
    } else {
        output.show(&json!({ "pid": pid, "summary": summary }), |_| print(&summary));
    }
    Ok(0)
}

pub async fn gc(
    Context { client, output }: &Context,
    older_than_seconds: Option<u64>,
    outputs: bool,
    dry_run: bool,
) -> Result<u8> {
    let answer = client.gc(Gc { older_than_seconds, outputs, dry_run }).await?;
    output.answer(&answer, |collected| {
        print(&collected.summary);
        collected.failures.iter().for_each(|failure| complain("error", failure));
    });
    Ok(answer.done().is_ok_and(|collected| !collected.failures.is_empty()).into())
}
