//! Requests and results for stopping several runs at once.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, StopRequest, Stopped};

/// Asks to stop several runs together. None of them starts on the resources that another releases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StopRunsRequest {
    /// Each run's id, a unique prefix of it, or its name.
    pub run_ids: Vec<String>,
    /// See [`StopRequest::grace_seconds`].
    pub grace_seconds: Option<u64>,
    /// See [`StopRequest::force`].
    #[serde(default)]
    pub force: bool,
    /// See [`StopRequest::dry_run`].
    #[serde(default)]
    pub dry_run: bool,
}

impl From<StopRequest> for StopRunsRequest {
    fn from(StopRequest { run_id, grace_seconds, force, dry_run }: StopRequest) -> Self {
        Self { run_ids: vec![run_id], grace_seconds, force, dry_run }
    }
}

/// The result for one entry of [`StopRunsRequest::run_ids`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum StopItem {
    /// What the stop did.
    Run(Box<Stopped>),
    /// The run could not be stopped.
    Error {
        /// The entry of `run_ids`.
        run_id: String,
        /// The cause.
        error: Error,
    },
}

impl StopItem {
    /// The result of the stop, or its error.
    pub fn into_result(self) -> Result<Stopped> {
        match self {
            Self::Run(stopped) => Ok(*stopped),
            Self::Error { error, .. } => Err(error),
        }
    }
}
