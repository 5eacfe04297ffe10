//! One stop of many runs. The benchmark measures its duration and process count.

use std::fs;
use std::time::Duration;

use runward_tests::{Cluster, Lab, until};
use serde_json::{Value, json};

use crate::ahead::processes;
use crate::text;

fn select_fields(page: &Value, field: &str) -> Value {
    page["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// A node with one GPU, whose `awk` appends a line to `~/scans` for each process scan.
fn create_lab_that_counts_scans() -> Lab {
    let lab = Lab::with("ForceCommand PATH=$HOME/bin:$PATH exec sh", Duration::ZERO);
    lab.sshd.give_gpus(1);
    lab.sshd.install(
        "awk",
        "#!/bin/sh\ncase $2 in inspected=*) echo >>~/scans ;; esac\nexec /usr/bin/awk \"$@\"",
    );
    lab
}

fn take_scan_count(lab: &Lab) -> usize {
    let scan_count = lab.on_node("scans").len();
    fs::write(lab.sshd.home().join("scans"), "").unwrap();
    scan_count
}

#[test]
fn stop_of_queue_scans_once_for_all_runs_and_starts_none() {
    const QUEUED_COUNT: usize = 40;
    let lab = create_lab_that_counts_scans();
    let running_id = lab.start_with("--on dev --gpus 1", "sleep 600");
    let mut run_ids = vec![running_id.clone()];
    run_ids.extend((0..QUEUED_COUNT).map(|index| match index % 4 {
        0 => lab.start_with(&format!("--on dev --after {running_id}"), "touch ran"),
        _ => lab.start_with("--on dev --gpus 1", "touch ran"),
    }));
    let remaining_id = lab.start_with("--on dev --gpus 1", "echo next");
    let arguments: Vec<_> = ["stop"].into_iter().chain(run_ids.iter().map(String::as_str)).collect();

    take_scan_count(&lab);
    let plan = lab.json(&[&arguments[..], &["--dry-run"]].concat());
    assert_eq!(select_fields(&plan, "run_id"), json!(run_ids));
    // A scan is repeated if the machine's pids wrap around during it.
    assert!((1..=3).contains(&take_scan_count(&lab)));

    let page = lab.json(&arguments);
    assert_eq!(select_fields(&page, "state"), json!(vec!["stopped"; QUEUED_COUNT + 1]));
    assert_eq!(select_fields(&page, "gone"), json!(vec![true; QUEUED_COUNT + 1]));
    assert!((2..=6).contains(&take_scan_count(&lab)));
    assert_eq!(lab.cli(&["wait", &remaining_id]).stdout, "next\n");
    assert!(!lab.sshd.home().join("ran").exists());
    assert_eq!(processes(&lab, "sleep\x0060\0"), [0; 0]);

    // The outcomes were stored before the answer.
    lab.kill_daemon();
    lab.link.cut();
    assert_eq!(
        lab.json(&["ls", "--state", "stopped", "--limit", "100"])["items"].as_array().unwrap().len(),
        QUEUED_COUNT + 1
    );
    assert_eq!(lab.events(&run_ids[2]), ["requested", "judged", "enqueued", "stop_requested", "ended"]);
    assert_eq!(lab.json(&["audit", "verify"])["intact"], true);
}

#[test]
fn stops_stored_before_restart_are_sent_together() {
    let lab = create_lab_that_counts_scans();
    let run_ids: Vec<_> = (0..20).map(|_| lab.start("sleep 600")).collect();
    lab.link.cut();
    let arguments: Vec<_> = ["stop"].into_iter().chain(run_ids.iter().map(String::as_str)).collect();
    assert_eq!(select_fields(&lab.json(&arguments), "gone"), json!(vec![false; 20]));
    lab.kill_daemon();
    lab.link.restore();
    take_scan_count(&lab);
    until("all runs are stopped", || {
        select_fields(&lab.json(&["ls"]), "state") == json!(vec!["stopped"; 20])
    });
    assert!((2..20).contains(&take_scan_count(&lab)));
}

#[test]
fn run_ends_without_waiting_for_grace_of_another() {
    let lab = Lab::default();
    let slow_id =
        lab.start(&format!("trap '{}; exit' TERM; echo up; sleep 600 & wait", crate::await_file("go")));
    let quick_id = lab.start("sleep 600");
    lab.await_field(&slow_id, "stdout", "up\n");
    let mut stop = lab.spawn(&["stop", "--grace", "5m", &slow_id, &quick_id]);
    lab.await_field(&quick_id, "state", "stopped");
    assert_eq!(lab.json(&["show", &slow_id])["state"], "running");
    lab.signal("go");
    assert!(stop.wait().unwrap().success());
}

#[test]
fn stop_gives_result_for_each_item() {
    let lab = Lab::default();
    let pending_id = lab.start_on("prod", "touch ran");
    let running_id = lab.start("sleep 600");
    let output = lab.cli(&["stop", &running_id, "typo", &pending_id]);
    assert!(output.code == 125 && output.stderr.contains("typo"), "{output}");
    assert_eq!(output.stdout.lines().map(|line| &line[..12]).collect::<Vec<_>>(), [&running_id, &pending_id]);

    let running_id = lab.start("sleep 600");
    let page = lab.json(&["stop", "typo", &running_id, &running_id[..6]]);
    assert_eq!(select_fields(&page, "run_id"), json!(["typo", running_id, running_id]));
    assert_eq!(select_fields(&page, "gone"), json!([null, true, true]));
    assert_eq!(page["items"][0]["error"]["code"], "not_found");

    let running_id = lab.start("sleep 600");
    let mut agent = lab.mcp();
    let page = agent.call("stop_run", json!({ "run_ids": [running_id, "typo"] }));
    assert_eq!(page["items"][0], json!({ "run_id": running_id, "state": "stopped", "gone": true }));
    assert_eq!(page["items"][1]["error"]["code"], "not_found");
    for arguments in [json!({}), json!({ "run_ids": [] }), json!({ "run_ids": vec!["a"; 10_001] })] {
        assert_eq!(text(&agent.call("stop_run", arguments)["error"]["code"]), "invalid_input");
    }
}

#[test]
fn stop_of_slurm_jobs_shares_each_scancel() {
    const JOB_COUNT: usize = 12;
    let Some(cluster) = Cluster::start("", false) else { return };
    let lab = &cluster.lab;
    lab.sshd.install("scancel", "#!/bin/sh\necho >>~/cancellations; exec /usr/bin/scancel \"$@\"");
    let run_ids: Vec<_> = (0..JOB_COUNT).map(|_| lab.start_with("--on dev --gpus 2", "sleep 600")).collect();
    lab.await_field(&run_ids[0], "state", "running");
    let arguments: Vec<_> = ["stop"].into_iter().chain(run_ids.iter().map(String::as_str)).collect();
    let page = lab.json(&arguments);
    assert_eq!(select_fields(&page, "gone"), json!(vec![true; JOB_COUNT]));
    assert_eq!(select_fields(&page, "state"), json!(vec!["stopped"; JOB_COUNT]));
    assert!((1..=3).contains(&lab.on_node("cancellations").len()));
    assert_eq!(lab.run("squeue --noheader").stdout, "");
}
