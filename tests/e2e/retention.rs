//! What `gc` and expiry remove, and what they must keep.

use std::fs;
use std::time::Duration;

use runward_tests::{Lab, until};
use serde_json::Value;

use crate::{assert_has, text};

const GC_ALL: [&str; 3] = ["gc", "--older-than", "0s"];

/// The files of the client and of the node that contain `value`.
fn find_files_with(lab: &Lab, value: &str) -> String {
    lab.shell(&format!("cd; grep -rlaF -D skip {value} runward node/home || true"))
}

#[test]
fn gc_erases_variables_and_stdin_from_every_file() {
    let lab = Lab::default().in_project();
    // The long values are stored in overflow pages, and the kept runs cause pages to be rebalanced.
    let long_variable = format!("LONG={}", "canary-long ".repeat(2000));
    lab.append("input", &"canary-stdin\n".repeat(5000));
    let session = lab.session(&["--on", "dev", "--env", "TOKEN=canary-session"]);
    lab.within(&session, "true");
    for target in ["dev", "sandbox", "dev"] {
        lab.start_on("prod", "touch pending");
        for option in [["--env", "TOKEN=canary-short"], ["--env", &long_variable], ["--stdin", "../input"]] {
            assert_eq!(lab.cli(&[&["run", "--on", target], &option[..], &["--", "true"]].concat()).code, 0);
        }
    }
    assert_has(find_files_with(&lab, "canary-short"), "runward.db");
    assert_eq!(lab.json(&GC_ALL)["runs"], 10);
    assert_eq!(find_files_with(&lab, "canary-"), "");
    assert_eq!(lab.json(&["ls"])["items"].as_array().unwrap().len(), 3);

    lab.cli(&["run", "--on", "dev", "--env", "TOKEN=canary-later", "--", "true"]);
    assert_eq!(lab.json(&GC_ALL)["runs"], 1);
    assert_eq!(find_files_with(&lab, "canary-"), "");
    assert_eq!(lab.json(&["audit", "verify"])["intact"], true);
}

#[test]
fn gc_erases_values_that_an_earlier_version_left_in_free_pages() {
    let lab = Lab::default();
    lab.cli(&["run", "--on", "dev", "--env", &format!("LONG={}", "canary ".repeat(5000)), "--", "true"]);
    lab.edit_database("DELETE FROM runs");
    lab.edit_database("DELETE FROM sessions");
    assert_has(find_files_with(&lab, "canary"), "runward.db");
    assert_eq!(lab.cli(&["gc"]).code, 0);
    assert_eq!(find_files_with(&lab, "canary"), "");
}

/// A lab in which a deploy and a push await approval. Their staged variable and file contain `canary`.
fn create_pending_requests() -> Lab {
    let lab = Lab::default().in_project();
    lab.configure("[apps.site.production]\nnodes = ['prod']\n");
    lab.write(&[("runward.toml", "[app]\nname = 'site'\nstatic = '.'\n"), ("index.html", "canary-file")]);
    for request in
        [&["deploy", "production", "-d", "-e", "TOKEN=canary-value"][..], &["push", "--on", "prod", "-d"]]
    {
        assert_eq!(lab.json(request)["state"], "awaiting_approval");
    }
    assert_eq!(find_files_with(&lab, "canary").lines().count(), 3);
    lab
}

const BACKDATE_RUNS: &str =
    "UPDATE runs SET record = json_set(record, '$.created_at', '2020-01-01T00:00:00Z')";

/// The names of the staged file lists, copies and variables.
fn list_staged_inputs(lab: &Lab) -> String {
    lab.shell("cd ~/runward/state; find transfers sandbox/secrets -type f ! -name 'records.db*'")
}

#[test]
fn expiry_while_the_daemon_is_stopped_removes_staged_inputs() {
    let lab = create_pending_requests();
    lab.edit_database(BACKDATE_RUNS);
    assert_eq!(lab.json(&["ls", "--state", "expired"])["items"].as_array().unwrap().len(), 2);
    assert_eq!(list_staged_inputs(&lab), "");
    assert_eq!(find_files_with(&lab, "canary"), "");
}

#[test]
fn gc_removes_staged_inputs_of_runs_that_an_earlier_version_expired() {
    let lab = create_pending_requests();
    lab.shell(
        "cd ~/runward/state; tar -cf ~/staged.tar transfers/???????????? transfers/*.spool sandbox/secrets",
    );
    lab.edit_database(BACKDATE_RUNS);
    lab.cli(&["ls"]);
    lab.shell("cd ~/runward/state; tar -xf ~/staged.tar");
    assert_eq!(lab.json(&["gc"])["runs"], 0);
    assert_eq!(list_staged_inputs(&lab), "");
}

#[test]
fn daemon_start_removes_only_unreferenced_staged_inputs() {
    let lab = create_pending_requests();
    lab.shell("cd ~/runward/state; find transfers sandbox/secrets -exec touch -d '+1 minute' {} +");
    let staged_inputs = list_staged_inputs(&lab);
    lab.kill_daemon();
    lab.cli(&["ls"]);
    assert_eq!(list_staged_inputs(&lab), staged_inputs);

    // A database that was moved away may come back.
    lab.kill_daemon();
    lab.shell("cd; mkdir backup; mv runward/state/runward.db* backup; cp runward/state/evidence.* backup");
    lab.run("true");
    lab.kill_daemon();
    lab.cli(&["ls"]);
    assert_eq!(list_staged_inputs(&lab), staged_inputs);

    lab.kill_daemon();
    lab.shell("cd; rm runward/state/runward.db*; mv backup/* runward/state");
    lab.edit_database("DELETE FROM runs");
    lab.cli(&["ls"]);
    assert_eq!(list_staged_inputs(&lab), "");
}

/// Starts a delegation and waits until its check runs, which blocks until [`finish_check`].
pub fn start_blocked_delegation(lab: &Lab) -> Value {
    lab.set_secret("MODEL_KEY", runward_tests::MODEL_KEY);
    lab.configure("[credentials.local]\nurl = 'http://127.0.0.1:1/v1'\nsecret = 'MODEL_KEY'\n[delegate]\nmodel = 'local/none'\n");
    lab.configure("[workers.plain]\nprogram = 'sh'\narguments = ['worker.sh']\n");
    lab.write(&[("worker.sh", "echo worked | tee -a worker.log >>/tmp/worker-starts")]);
    let check = "touch /tmp/checking; until test -e /tmp/finish; do sleep 0.02; done";
    let run = lab.json(&["delegate", "Work", "-d", "--worker", "plain", "--check", check]);
    until("the check runs", || get_tmp_directory(lab, &run).join("checking").exists());
    run
}

fn get_tmp_directory(lab: &Lab, delegation: &Value) -> std::path::PathBuf {
    lab.home.join("state/sandbox/sessions").join(text(&delegation["session_id"])).join("tmp")
}

/// Waits for the delegation's end. Returns its result, and how often its worker has started.
pub fn finish_check(lab: &Lab, delegation: &Value) -> (Value, usize) {
    let tmp_directory = get_tmp_directory(lab, delegation);
    fs::write(tmp_directory.join("finish"), "").unwrap();
    let run = lab.json(&["wait", text(&delegation["run_id"])]);
    (run, fs::read_to_string(tmp_directory.join("worker-starts")).unwrap().lines().count())
}

#[test]
fn gc_keeps_child_runs_until_their_parent_ends() {
    let lab = Lab::default().in_project();
    let delegation = start_blocked_delegation(&lab);
    assert_eq!(lab.json(&GC_ALL)["runs"], 0);
    lab.kill_daemon();
    let (run, worker_start_count) = finish_check(&lab, &delegation);
    assert_eq!(run["result"]["outcome"], "fixed", "{run:#}");
    assert_eq!(worker_start_count, 1);
    assert_eq!(lab.json(&GC_ALL)["runs"], 3);
}

#[test]
fn gc_reports_each_item_that_it_cannot_remove_and_removes_the_rest() {
    let force_command = "ForceCommand PATH=$HOME/bin:$PATH exec sh -c \"$SSH_ORIGINAL_COMMAND\"";
    let lab = Lab::with(force_command, Duration::ZERO).in_project();
    lab.write(&[("index.html", "site")]);
    for name in ["first", "second"] {
        assert_eq!(lab.json(&["deploy", "--app", name])["state"], "succeeded");
    }
    let run_ids =
        [(); 5].map(|()| text(&lab.json(&["run", "--on", "dev", "--", "true"])["run_id"]).to_owned());
    let [_, undeletable_directory, _, undeletable_log, _] = &run_ids;
    let rm_script =
        format!("#!/bin/sh\ncase $* in *{undeletable_directory}*) exit 1 ;; esac\nexec /bin/rm \"$@\"\n");
    lab.sshd.install("rm", &rm_script);
    fs::create_dir(lab.home.join(format!("state/logs/{undeletable_log}.stderr"))).unwrap();
    lab.edit_database(
        "UPDATE apps SET record = json_set(record, '$.expires_at', '2020-01-01T00:00:00Z', '$.updated_at', '2020-01-01T00:00:00Z')",
    );
    // A file in place of its sandbox's directory cannot be removed as a directory.
    lab.edit_database(
        "INSERT INTO apps SELECT 'blocked', environment,
         json_set(record, '$.name', 'blocked', '$.site.sandbox.session', 'sess10n00001') FROM apps WHERE name = 'first'",
    );
    lab.append("runward/state/sandbox/sessions/sess10n00001", "");

    let outcome = lab.cli(&[&["--json"], &GC_ALL[..]].concat());
    assert_eq!(outcome.code, 1, "{outcome}");
    let collected = outcome.json();
    assert_eq!(collected["failures"].as_array().unwrap().len(), 3, "{collected:#}");
    let findings = lab.json(&["doctor", "dev"]);
    for subject in ["blocked/preview", undeletable_directory, undeletable_log] {
        assert_has(&collected["failures"], subject);
        assert_has(&findings, subject);
        assert_has(fs::read_to_string(lab.home.join("state/daemon.log")).unwrap(), subject);
    }
    let remaining_runs = lab.json(&["ls"]).to_string();
    assert_eq!(run_ids.each_ref().map(|id| remaining_runs.contains(id)), [false, true, false, true, false]);
    let apps = lab.json(&["app", "ls"]);
    assert_eq!(
        apps["items"].as_array().unwrap().iter().map(|app| &app["app"]).collect::<Vec<_>>(),
        ["blocked"]
    );
}
