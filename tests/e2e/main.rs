//! runward as its users drive it, against a real OpenSSH server.

mod ahead;
mod app_data;
mod approval;
mod architecture;
mod audit;
mod changes;
mod cli;
mod config;
mod contract;
mod daemon;
mod dashboard;
mod delegation;
mod deploy_faults;
mod deploys;
mod doctor;
mod embedding;
mod engines;
mod faults;
mod files_governed;
mod follow;
mod formats;
mod git_inspection;
mod gpu_hardware;
mod gpus;
mod grants;
mod hosted;
mod images;
mod journal;
mod login_environment;
mod logind;
mod lookup;
mod main_job;
mod manual;
mod mcp;
mod mcp_clients;
mod model_budget;
mod node_identity;
mod notify;
mod openssh;
mod output;
mod output_limit;
mod packages;
mod pipeline;
mod placing;
mod previews;
mod process_tracking;
mod project_directories;
mod proxy;
mod pull;
mod push;
mod quotas;
mod recovery;
mod retention;
mod round_trip;
mod runs;
mod sandbox;
mod secrets;
mod servers;
mod serving;
mod sidestep;
mod slurm;
mod snapshots;
mod ssh;
mod state_directory;
mod stop;
mod stop_batch;
mod stored;
mod team;
mod transfer_integrity;
mod upgrade;
mod uutils;
mod watching;
mod workers;

use serde_json::Value;

/// A JSON string.
#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

#[track_caller]
fn assert_has(whole: impl std::fmt::Display, part: &str) {
    assert!(whole.to_string().contains(part), "no {part:?} in:\n{whole}");
}

/// A run must have ended in `state`, with `words` in its summary.
#[track_caller]
fn assert_ended(run: &Value, state: &str, words: &str) {
    assert!(
        run["state"] == state && text(&run["summary"]).contains(words),
        "not {state} with {words:?}: {run:#}"
    );
}

/// A shell line that goes on once [`runward_tests::Lab::signal`] has made this file.
fn await_file(name: &str) -> String {
    format!("until [ -e ~/{name} ]; do sleep 0.02; done")
}

/// Those counts of a transfer's report that are not zero, such as `2 files, 1 conflicts`.
fn counts(report: &Value) -> String {
    let names =
        ["files", "unchanged", "deleted", "conflicts", "failed"].into_iter().filter(|name| report[name] != 0);
    names.map(|name| format!("{} {name}", report[name])).collect::<Vec<_>>().join(", ")
}

/// Lists the files and links below the current directory on one line.
const FILES: &str = "find . -name .runward -prune -o ! -type d -print | cut -c3- | LC_ALL=C sort | xargs";

/// The lines `1` to `last`, as `seq` prints them.
fn numbers(last: usize) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}
