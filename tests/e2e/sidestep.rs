//! An approval holds for exactly what the person saw, once.

use std::time::Duration;

use runward_tests::{Lab, Link, PASSPHRASE};
use serde_json::json;

use crate::{assert_has, text};

#[test]
fn an_approval_does_not_hold_for_another_host_key() {
    let lab = Lab::default();
    lab.enrol();
    let recorded = lab.sshd.read("id.pub");
    lab.trust(&recorded);
    let id = lab.start_on("prod", "touch ran");
    lab.trust(&lab.sshd.read("host_ed25519.pub"));
    assert!(!lab.approve(&id).split("Passphrase").next().unwrap().contains(&lab.sshd.fingerprint()));
    assert_has(&lab.await_field(&id, "state", "denied")["summary"], "not the one that was approved");
    assert!(!lab.sshd.home().join("ran").exists());
}

#[test]
fn a_request_that_is_changed_after_its_approval_starts_nothing() {
    for edit in [
        "UPDATE runs SET record = json_set(record, '$.action.command', 'cat >other')",
        "UPDATE runs SET record = json_set(record, '$.action.env.PATH', '/tmp')",
        "UPDATE runs SET record = json_set(record, '$.approval.expires_at', '2099-01-01T00:00:00Z')",
        "UPDATE inputs SET stdin = x'00'",
    ] {
        let (lab, id) = approved_while_cut();
        lab.edit_database(edit);
        lab.link.restore();
        lab.await_field(&id, "state", "denied");
        assert_eq!(lab.on_node("count") + &lab.on_node("other"), "", "{edit}");
    }
}

#[test]
fn two_dispatchers_with_the_same_approval_start_it_once() {
    let (lab, id) = approved_while_cut();
    lab.kill_daemon();
    lab.shell("cp -a runward twin");
    lab.link.restore();
    let twin = |arguments: &[&str]| {
        let mut command = lab.command(arguments);
        command.env("RUNWARD_HOME", lab.path("twin")).stdout(std::process::Stdio::null()).spawn().unwrap()
    };
    let racing = [twin(&["wait", &id]), lab.spawn(&["wait", &id])];
    let succeeded = racing.map(|mut waiting| waiting.wait().unwrap().success());
    twin(&["daemon", "stop"]).wait().unwrap();
    assert_eq!((succeeded, &*lab.on_node("count")), ([true; 2], "ran\n"));
}

/// A run that is approved, and cannot reach its node yet.
fn approved_while_cut() -> (Lab, String) {
    let lab = Lab::default();
    lab.enrol();
    let run = lab
        .mcp()
        .call("run_command", json!({ "target": "prod", "command": "cat >>count", "stdin": "ran\n" }));
    lab.link.cut();
    lab.approve(text(&run["run_id"]));
    (lab, text(&run["run_id"]).into())
}

#[test]
fn an_apply_shows_its_files_and_is_bound_to_their_contents() {
    let lab = Lab::sandbox();
    lab.configure("[[rules]]\ndecision = 'ask'\nkinds = ['apply']\n");
    lab.enrol();
    let session = lab.session(&[]);
    lab.within(&session, "echo seen >new.txt");
    let id = lab.json(&["apply", &session])["run_id"].take();
    let mut terminal = lab.terminal(&["approve", text(&id)]);
    terminal.expect("added new.txt");
    lab.within(&session, "echo swapped >new.txt");
    terminal.answer_in_secret("Passphrase", PASSPHRASE);
    terminal.finish();
    lab.await_field(text(&id), "state", "failed");
    assert_eq!(lab.read("new.txt"), "");
}

#[test]
fn an_approval_does_not_follow_a_node_to_another_address() {
    let lab = Lab::default();
    lab.enrol();
    let id = lab.start_on("prod", "touch ran");
    let elsewhere = Link::to(lab.sshd.port, Duration::ZERO);
    lab.configure_ssh(&format!("Port {}", elsewhere.port));
    lab.signed(&["config", "accept"]);
    lab.approve(&id);
    assert_has(&lab.await_field(&id, "state", "denied")["summary"], "now stands for");
    assert_eq!(elsewhere.connections() + lab.link.connections(), 0);
}

#[test]
fn a_database_row_edited_to_queued_starts_nothing() {
    let lab = Lab::default();
    let id = lab.start_on("prod", "touch ran");
    lab.edit_database("UPDATE runs SET state = 'queued', record = json_set(record, '$.state', 'queued', '$.verdict.decision', 'allow')");
    lab.await_field(&id, "state", "denied");
    assert!(!lab.sshd.home().join("ran").exists());
}

#[test]
fn a_person_is_not_shown_another_stdin_than_they_would_sign() {
    let lab = Lab::default();
    let run = lab.mcp().call("run_command", json!({ "target": "prod", "command": "sh", "stdin": "touch a" }));
    lab.edit_database("UPDATE inputs SET stdin = CAST('uptime ' AS BLOB)");
    assert_has(lab.cli(&["approve", text(&run["run_id"]), "--dry-run"]), "not what was requested");
}
