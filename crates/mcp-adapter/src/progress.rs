//! Tells a client that has asked for it how the runs of a call are doing, while the call waits.

use std::convert::Infallible;
use std::time::Duration;

use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::{Peer, RoleServer};
use runward_core::{GlanceRequest, Result};
use runward_daemon::Client;
use serde_json::Value;

const INTERVAL: Duration = Duration::from_secs(1);

/// The runs that a call is about. One that it starts has no id yet, so it gets a key to be found by.
pub(crate) fn runs_of(arguments: &mut Value, starts_run: bool) -> Result<GlanceRequest> {
    if starts_run && arguments["idempotency_key"].is_null() {
        arguments["idempotency_key"] = runward_core::automatic_key()?.into();
    }
    let named = arguments["run_ids"].as_array().into_iter().flatten().chain([&arguments["run_id"]]);
    let text = |value: &Value| value.as_str().map(String::from);
    Ok(GlanceRequest {
        run_ids: named.filter(|_| !starts_run).filter_map(text).collect(),
        idempotency_key: text(&arguments["idempotency_key"]),
    })
}

/// The progress is the seconds that the call has waited, since few runs know how far they are.
pub(crate) async fn report(
    client: &Client,
    runs: GlanceRequest,
    token: ProgressToken,
    peer: &Peer<RoleServer>,
) -> Infallible {
    let mut seconds = 0.0;
    loop {
        tokio::time::sleep(INTERVAL).await;
        seconds += INTERVAL.as_secs_f64();
        let mut note = ProgressNotificationParam::new(token.clone(), seconds);
        note.message = client
            .glance(runs.clone())
            .await
            .ok()
            .filter(|lines| !lines.is_empty())
            .map(|lines| lines.join("\n"));
        drop(peer.notify_progress(note).await);
    }
}
