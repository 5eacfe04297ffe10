//! Continues each item of a stored image with the current code.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;
use std::time::Duration;

use runward_core::{Action, App, Evidence, Grant, Run, Session};
use runward_tests::{Lab, built, get, is_isolated, rerun_isolated, stdout_of, until};
use rusqlite::{Connection, OpenFlags};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    API_TOKEN, CANARY_URL, FixtureIndex, INDEX_PATH, KEYED_REQUEST, PRODUCTION_URL, STAGING_URL,
    get_archive_directory,
};
use crate::{FILES, counts, text};

#[test]
fn unfinished_work_of_each_release_continues() {
    if is_isolated() {
        return continue_unfinished_work();
    }
    let archives: Vec<_> =
        fs::read_dir(get_archive_directory()).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let directory = tempfile::TempDir::with_prefix(archive.file_name().unwrap()).unwrap();
        stdout_of(Command::new("tar").arg("-xzf").arg(archive).current_dir(directory.path()));
        rerun_isolated(&directory.path().join("state.ext4"), &built("runward"));
    }
}

fn continue_unfinished_work() {
    let index: FixtureIndex = serde_json::from_slice(&fs::read(INDEX_PATH).unwrap()).unwrap();
    let mut lab = Lab::restore_isolated();
    check_stored_records(&lab);
    let stored_actions = read_actions(&lab);

    // The node has rebooted, and starts its apps with the released script.
    lab.over_ssh("sh ~/.runward/apps/.boot");
    wait_for_page(STAGING_URL, &format!("v1 staging {API_TOKEN}"));
    wait_for_page(CANARY_URL, "v1 canary");

    // An upgrade with no reboot finds the GPU queue of the released version.
    lab.over_ssh("cd ~/.runward/boots && mv an-earlier-boot $(cat /proc/sys/kernel/random/boot_id)");

    // Approvals, grants and unfinished runs expire by the wall clock.
    lab.set_wall_clock(index.stopped_at + Duration::from_secs(5));
    let mut daemon = lab.spawn(&["daemon", "run"]);
    until("the daemon listens", || lab.daemon().is_some());

    check_gpu_jobs(&lab, &index);
    check_unfinished_deploys(&lab, &index);
    check_delegation(&lab, &index);
    check_pending_approvals(&lab, &index);
    check_grant(&lab);
    check_sandbox_changes(&lab, &index);
    check_transfer_records(&lab, &index);
    check_stored_releases(&lab);

    let current_actions = read_actions(&lab);
    for (run_id, action) in &stored_actions {
        assert_eq!(&current_actions[run_id], action, "the action of run {run_id} was rewritten");
    }
    let verification = lab.json(&["audit", "verify"]);
    assert_eq!(verification["intact"], true);
    assert_eq!(verification["unsigned"], json!([]));
    drop(lab);
    daemon.wait().unwrap();
}

/// The rows of a query that selects two text columns.
fn query_pairs(lab: &Lab, query: &str) -> BTreeMap<String, String> {
    let path = lab.home.join("state/runward.db");
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap();
    let mut statement = database.prepare(query).unwrap();
    let rows = statement.query_map([], |row| Ok((row.get(0)?, row.get(1)?))).unwrap();
    let pairs: BTreeMap<_, _> = rows.map(Result::unwrap).collect();
    assert!(!pairs.is_empty(), "{query}");
    pairs
}

fn read_actions(lab: &Lab) -> BTreeMap<String, String> {
    query_pairs(lab, "SELECT id, record -> '$.action' FROM runs")
}

/// `current` may have more object keys than `stored`, and must have all of its values.
fn assert_no_field_is_lost(stored: &Value, current: &Value, path: &str) {
    match (stored, current) {
        (Value::Object(fields), Value::Object(_)) => {
            for (key, value) in fields {
                assert_no_field_is_lost(value, &current[key], &format!("{path}.{key}"));
            }
        }
        (Value::Array(stored_items), Value::Array(current_items))
            if stored_items.len() == current_items.len() =>
        {
            for (stored_item, current_item) in stored_items.iter().zip(current_items) {
                assert_no_field_is_lost(stored_item, current_item, &format!("{path}[]"));
            }
        }
        _ => assert_eq!(current, stored, "{path}"),
    }
}

fn check_round_trips<T: Serialize + DeserializeOwned>(lab: &Lab, table: &str, column: &str) {
    for (row_id, json) in query_pairs(lab, &format!("SELECT CAST(rowid AS TEXT), {column} FROM {table}")) {
        let decoded: T = serde_json::from_str(&json).unwrap();
        let stored = serde_json::from_str(&json).unwrap();
        assert_no_field_is_lost(
            &stored,
            &serde_json::to_value(decoded).unwrap(),
            &format!("{table}[{row_id}]"),
        );
    }
}

/// A renamed field with a default would otherwise decode without an error.
fn check_stored_records(lab: &Lab) {
    check_round_trips::<Run>(lab, "runs", "record");
    check_round_trips::<Session>(lab, "sessions", "record");
    check_round_trips::<Grant>(lab, "grants", "record");
    check_round_trips::<App>(lab, "apps", "record");
    check_round_trips::<Evidence>(lab, "evidence", "body");
    let query = "SELECT run_id, body ->> '$.digest' FROM evidence WHERE body ->> '$.event' = 'requested'";
    let digests = query_pairs(lab, query);
    for (run_id, json) in read_actions(lab) {
        assert_eq!(serde_json::from_str::<Action>(&json).unwrap().digest(), digests[&run_id], "{json}");
    }
}

#[track_caller]
fn wait_for_success(lab: &Lab, run_id: &str) -> Value {
    let run = lab.json(&["wait", run_id]);
    assert_eq!(run["state"], "succeeded", "{run:#}");
    run
}

fn wait_for_page(url: &str, expected: &str) {
    until(&format!("{url} serves {expected:?}"), || get(&format!("{url}/version")).1.trim() == expected);
}

fn check_gpu_jobs(lab: &Lab, index: &FixtureIndex) {
    wait_for_success(lab, &index.running_job);
    let queued_job = wait_for_success(lab, &index.queued_job);
    let approved_job = wait_for_success(lab, &index.approved_job);
    let expected_starts = [&queued_job, &approved_job].map(|run| text(&run["stdout"]));
    assert!(expected_starts.iter().all(|devices| devices.trim().ends_with('0')), "{expected_starts:?}");
    assert_eq!(lab.on_node("gpu-starts"), expected_starts.concat());
}

fn check_unfinished_deploys(lab: &Lab, index: &FixtureIndex) {
    for run_id in [&index.building_deploy, &index.switching_deploy] {
        wait_for_success(lab, run_id);
        let evidence = lab.evidence(run_id);
        let steps: Vec<_> = evidence.iter().filter_map(|entry| entry["step"].as_str()).collect();
        assert_eq!(steps, ["upload", "build", "switch"]);
    }
    // No build is repeated, and the only new smoke check is that of the switch that had not begun.
    assert_eq!(lab.on_node("builds").len(), 3);
    assert_eq!(lab.on_node("smoke-checks").len(), 3);
    wait_for_page(STAGING_URL, &format!("v2 staging {API_TOKEN}"));
    wait_for_page(CANARY_URL, "v1 canary");
}

/// The second check fails if the worker or the first check has run twice.
fn check_delegation(lab: &Lab, index: &FixtureIndex) {
    let run = wait_for_success(lab, &index.delegation);
    assert_eq!(run["result"]["outcome"], "fixed", "{run:#}");
    let query = format!("SELECT id, state FROM runs WHERE record ->> '$.parent' = '{}'", index.delegation);
    assert_eq!(query_pairs(lab, &query).into_values().collect::<Vec<_>>(), ["succeeded"; 3]);
}

fn check_pending_approvals(lab: &Lab, index: &FixtureIndex) {
    assert_eq!(lab.json(&KEYED_REQUEST)["run_id"], index.pending_command.as_str());
    for run_id in [&index.pending_command, &index.pending_push, &index.pending_deploy] {
        lab.approve(run_id);
        wait_for_success(lab, run_id);
    }
    assert_eq!(lab.on_node("approved-command"), format!("from stdin\ndebug {API_TOKEN}\n"));
    assert_eq!(lab.on_node("approved-push/old.txt"), "original\n");
    wait_for_page(PRODUCTION_URL, "v2 production");
}

/// The grant has one use left.
fn check_grant(lab: &Lab) {
    let run_on_production = |command| lab.json(&["run", "--on", "prod", "--cwd", "~", "--", command]);
    assert_eq!(run_on_production("touch granted-2")["state"], "succeeded");
    assert_eq!(lab.decision("prod", "touch granted-3"), "ask");
}

fn check_sandbox_changes(lab: &Lab, index: &FixtureIndex) {
    let session = &index.changed_session;
    let view = lab.within(session, "cat modified.txt; ls replaced; test ! -e deleted.txt");
    assert_eq!(view.to_string(), "edited\nnew.txt\n[exit 0]\n");
    let applied = lab.cli(&["apply", session]);
    assert_eq!(applied.code, 0, "{applied}");
    assert_eq!(lab.shell(FILES), "modified.txt replaced/new.txt runward.toml serve.sh version worker.sh\n");
    assert_eq!(lab.read("modified.txt"), "edited\n");
}

/// Without the records, the modified file would be a conflict and nothing would be deleted.
fn check_transfer_records(lab: &Lab, index: &FixtureIndex) {
    assert_eq!(counts(&lab.transfer("push", &["--delete"])), "2 files, 4 unchanged, 2 deleted");
    assert_eq!(lab.there(FILES), lab.shell(FILES));
    assert_eq!(
        lab.run("cat modified.txt; pwd").stdout,
        format!("edited\n{}\n", lab.pushed("").components().as_path().display())
    );
    assert_eq!(counts(&lab.transfer("pull", &["--run", &index.snapshot_run])), "1 files");
    assert_eq!(lab.read("model.pt"), "trained\n");
}

fn check_stored_releases(lab: &Lab) {
    assert_eq!(lab.json(&["rollback", "staging"])["state"], "succeeded");
    wait_for_page(STAGING_URL, &format!("v1 staging {API_TOKEN}"));

    // A failed deploy replaces `app.sh`, which then starts the live release from the settings of the released version.
    lab.sshd.kill_everything();
    assert_eq!(get(CANARY_URL).0, 0);
    assert_eq!(lab.ship("crash", &["canary"])["state"], "failed");
    wait_for_page(CANARY_URL, "v1 canary");
    let inspection = lab.json(&["app", "inspect", "canary"]);
    assert_eq!(inspection["health"], "healthy", "{inspection:#}");
    let drift = inspection["drift"].as_array().into_iter().flatten();
    assert_eq!(drift.filter(|line| text(line).starts_with("dev:")).count(), 0, "{inspection:#}");
}
