//! Approval in advance.

use runward_tests::{Lab, PASSPHRASE, until};
use serde_json::json;

use crate::{assert_has, text};

fn granted(arguments: &[&str]) -> (Lab, String) {
    let lab = Lab::default();
    lab.configure("[[rules]]\ndecision = 'deny'\ncommand = 'touch never'\n");
    lab.enrol();
    assert_has(lab.signed(&[&["grant", "add", "--on", "prod"], arguments].concat()), &lab.sshd.fingerprint());
    let id = text(&lab.json(&["grant", "ls"])["items"][0]["grant_id"]).into();
    (lab, id)
}

#[test]
fn a_grant_covers_its_commands_on_its_target_until_it_is_revoked() {
    let (lab, id) = granted(&["touch *", "sudo systemctl restart app*", "rm -r build"]);
    for (node, line, decision) in [
        ("prod", "touch a && df -h", "allow"),
        ("prod", "sudo systemctl restart app.service", "allow"),
        ("prod", "sudo systemctl restart app; systemctl restart app", "ask"),
        ("prod", "sudo systemctl stop app", "ask"),
        ("prod", "touch a; cat a", "ask"),
        ("prod", "touch $(cat a)", "ask"),
        ("prod", "touch a >b", "ask"),
        ("prod", "PATH=/tmp touch a", "ask"),
        ("prod", "/tmp/touch a", "ask"),
        ("prod", "touch never", "deny"),
        ("dev", "rm -r build", "ask"),
    ] {
        assert_eq!(lab.decision(node, line), decision, "{line}");
    }
    lab.kill_daemon();
    let run = lab.mcp().call("run_command", json!({ "target": "prod", "command": "touch a" }));
    assert_eq!(
        lab.events(text(&run["run_id"])),
        ["requested", "judged", "granted", "started", "ended", "output"]
    );
    lab.cli(&["grant", "revoke", &id, "--dry-run"]);
    assert_eq!(lab.json(&["grant", "ls"])["items"][0]["used"], 1);
    assert_eq!(lab.cli(&["grant", "revoke", &id[..5]]).code, 0);
    assert_eq!(
        (lab.decision("prod", "touch a"), &lab.json(&["grant", "ls"])["items"]),
        (json!("ask"), &json!([]))
    );
}

#[test]
fn racing_runs_share_the_count() {
    let (lab, _) = granted(&["--count", "3", "mktemp -p ."]);
    let racing = [(); 10].map(|()| lab.spawn(&["run", "--on", "prod", "--", "mktemp -p ."]));
    let mut codes = racing.map(|run| run.wait_with_output().unwrap().status.code().unwrap());
    codes.sort_unstable();
    assert_eq!(codes, [0, 0, 0, 75, 75, 75, 75, 75, 75, 75]);
}

#[test]
fn a_grant_ends_with_its_time_an_edit_or_another_address() {
    let (lab, _) = granted(&["--for", "5s", "touch *"]);
    until("it has expired", || lab.decision("prod", "touch a") == "ask");

    let (lab, _) = granted(&["touch *"]);
    lab.configure_ssh("User another");
    lab.signed(&["config", "accept"]);
    assert_eq!(lab.decision("prod", "touch a"), "ask");
    lab.configure_ssh("");
    lab.signed(&["config", "accept"]);
    assert_eq!(lab.decision("prod", "touch a"), "allow");
    lab.edit_database("UPDATE grants SET record = json_set(record, '$.commands[0]', '*')");
    assert_eq!(lab.decision("prod", "cat a"), "ask");
}

#[test]
fn a_row_that_claims_a_grant_starts_nothing() {
    let (lab, grant) = granted(&["--count", "1", "touch *"]);
    let [_, id] = ["touch a", "touch b"].map(|line| lab.start_on("prod", line));
    let claim = format!("json_set(record, '$.state', 'queued', '$.grant_id', '{grant}')");
    lab.edit_database(&format!("UPDATE runs SET state = 'queued', record = {claim} WHERE id = '{id}'"));
    lab.await_field(&id, "state", "denied");
    assert!(!lab.sshd.home().join("b").exists());
}

#[test]
fn approving_a_run_can_grant_its_like() {
    let lab = Lab::default();
    lab.enrol();
    let id = lab.start_on("prod", "touch a");
    assert_has(lab.cli(&["approve", &id, "--grant", "a | b"]), "shell operator");
    assert_has(lab.cli(&["approve", &id, "--grant", "touch *", "--for", "31d"]), "cannot");
    let mut terminal = lab.terminal(&["approve", &id, "--grant", "touch *", "--for", "2h"]);
    terminal.answer_in_secret("Passphrase", PASSPHRASE);
    terminal.expect("Do you grant this?");
    terminal.type_in("y\n");
    assert_eq!(terminal.finish().0, 0);
    assert_eq!(
        (lab.cli(&["wait", &id]).code, lab.cli(&["run", "--on", "prod", "--", "touch b"]).code),
        (0, 0)
    );
}
