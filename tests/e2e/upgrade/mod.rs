//! Work that a released version left unfinished continues after an upgrade.
//!
//! Each archive in `tests/stored/unfinished` is a file system image with a client's state, a project and a node's home.
//! [`generate`] wrote it with a released binary, and it is never edited. [`resume`] continues every item in it.

mod generate;
mod resume;

use std::path::PathBuf;

use jiff::Timestamp;
use runward_tests::source;
use serde::{Deserialize, Serialize};

const INDEX_PATH: &str = "/srv/index.json";
const STAGING_URL: &str = "http://127.0.0.1:8001";
const CANARY_URL: &str = "http://127.0.0.1:8002";
const PRODUCTION_URL: &str = "http://127.0.0.1:8003";
/// The value of the secret `API_TOKEN`.
const API_TOKEN: &str = "made-up-api-token";
/// A request with stdin, a variable, a secret and an idempotency key, which needs approval.
const KEYED_REQUEST: [&str; 16] = [
    "run",
    "--on",
    "prod",
    "--cwd",
    "~",
    "--stdin",
    "../input",
    "--env",
    "LEVEL=debug",
    "--secret",
    "API_TOKEN",
    "--key",
    "first",
    "--detach",
    "--",
    "{ cat; echo $LEVEL $API_TOKEN; } >>approved-command",
];

/// The ids of the items in an image.
#[derive(Serialize, Deserialize)]
struct FixtureIndex {
    stopped_at: Timestamp,
    pending_command: String,
    pending_push: String,
    pending_deploy: String,
    /// A GPU job that was approved while its node was unreachable.
    approved_job: String,
    running_job: String,
    /// A GPU job that was in the node's queue behind `running_job`.
    queued_job: String,
    /// A deploy to `staging` that was in its build.
    building_deploy: String,
    /// A deploy to `canary` that had finished its build and was in its smoke check.
    switching_deploy: String,
    /// A delegation whose worker had finished, and whose first check of two was running.
    delegation: String,
    changed_session: String,
    /// A finished run whose snapshot has an output that was not pulled.
    snapshot_run: String,
}

fn get_archive_directory() -> PathBuf {
    source("tests/stored/unfinished")
}
