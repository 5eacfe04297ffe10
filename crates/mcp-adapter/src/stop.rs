//! The tool `stop_run`, which takes one run or several.

use runward_core::{Error, Result, State, StopItem, StopRequest, StopRunsRequest, Stopped, limits};
use runward_daemon::Client;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct StopArguments {
    run_id: Option<String>,
    run_ids: Option<Vec<String>>,
    #[schemars(range(max = limits::GRACE_SECONDS), extend("default" = limits::DEFAULT_GRACE_SECONDS))]
    grace_seconds: Option<u64>,
    #[serde(default)]
    force: bool,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct StopReply {
    #[serde(flatten)]
    run: Option<Stopped>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Vec<StopSummary>>,
}

/// A result without the fields that would make the reply for a sweep too long for a client.
#[derive(Default, Serialize, JsonSchema)]
struct StopSummary {
    run_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<State>,
    gone: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    summary: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<Error>,
}

impl From<StopItem> for StopSummary {
    fn from(item: StopItem) -> Self {
        match item {
            StopItem::Run(stopped) => {
                let Stopped { brief, gone, .. } = *stopped;
                Self {
                    run_id: brief.run_id.to_string(),
                    state: Some(brief.state),
                    gone,
                    summary: (!gone).then_some(brief.summary),
                    next: (!gone).then_some(brief.next),
                    error: None,
                }
            }
            StopItem::Error { run_id, error } => Self { run_id, error: Some(error), ..Self::default() },
        }
    }
}

pub(crate) async fn stop_runs(client: Client, arguments: StopArguments) -> Result<StopReply> {
    let StopArguments { run_id, run_ids, grace_seconds, force, dry_run } = arguments;
    match (run_id, run_ids) {
        (Some(run_id), None) => {
            let run = client.stop(StopRequest { run_id, grace_seconds, force, dry_run }).await?;
            Ok(StopReply { run: Some(run), items: None })
        }
        (None, Some(run_ids)) => {
            let page = client.stop_runs(StopRunsRequest { run_ids, grace_seconds, force, dry_run }).await?;
            Ok(StopReply { run: None, items: Some(page.items.into_iter().map(Into::into).collect()) })
        }
        _ => Err(Error::invalid(
            "exactly one of run_id and run_ids is required",
            "Set run_id, or run_ids for several runs.",
        )),
    }
}
