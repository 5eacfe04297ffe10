//! Once there is an approver, a config that could loosen anything waits for them.

use std::fs;

use runward_tests::{Lab, PASSPHRASE};
use serde_json::json;

use crate::assert_has;

const ALLOW: &str = "[[rules]]\ndecision = 'allow'\ncommand = 'touch *'\n";

#[test]
fn a_looser_config_waits_for_a_signature_and_everyone_is_told() {
    let lab = Lab::default();
    lab.enrol();
    lab.kill_daemon();
    lab.configure(ALLOW);
    let run = lab.cli(&["run", "--on", "prod", "--", "touch a"]);
    assert!(run.code == 75 && run.stderr.matches("runward config accept").count() == 1, "{run}");
    assert_has(&lab.mcp().call("get_overview", json!({}))["warning"], "it changes rules");
    assert_has(lab.cli(&["config", "accept", "--dry-run"]), "+ command = 'touch *'");
    assert_eq!(lab.cli(&["config", "accept"]).code, 125);
    assert_eq!(lab.decision("prod", "touch a"), "ask");

    assert_has(lab.signed(&["config", "accept"]), "+ command = 'touch *'");
    lab.kill_daemon();
    let run = lab.cli(&["run", "--on", "prod", "--", "touch a"]);
    assert_eq!((run.code, &*run.stderr), (0, ""));
    assert_has(lab.cli(&["audit", "ls"]), "by operator: sha256");
}

#[test]
fn a_stricter_config_holds_at_once_and_cannot_be_undone_unsigned() {
    let lab = Lab::default();
    lab.enrol();
    let rule = "[[rules]]\ndecision = 'deny'\ncommand = 'make *'\n";
    lab.configure(rule);
    assert_eq!(lab.decision("dev", "make"), "deny");
    lab.reconfigure(rule, "");
    assert_eq!(lab.decision("dev", "make"), "deny");
    lab.configure("broken");
    assert_eq!(lab.json(&["run", "--on", "dev", "--", "true"])["error"]["code"], "config");
    fs::remove_file(lab.home.join("config.toml")).unwrap();
    lab.kill_daemon();
    assert_eq!(lab.decision("dev", "make"), "deny");
}

#[test]
fn the_signature_covers_the_text_that_was_shown() {
    let lab = Lab::default();
    lab.enrol();
    lab.configure(ALLOW);
    let mut terminal = lab.terminal(&["config", "accept"]);
    terminal.expect("touch *");
    lab.reconfigure("touch *", "*");
    terminal.answer_in_secret("Passphrase", PASSPHRASE);
    assert_eq!((terminal.finish().0, lab.decision("prod", "touch a")), (125, json!("ask")));
}

#[test]
fn an_agent_cannot_enrol_itself() {
    let lab = Lab::default();
    lab.enrol();
    let id = lab.start_on("prod", "touch ran");
    let mut terminal = lab.terminal(&["approver", "add", "agent"]);
    for question in ["New passphrase", "again"] {
        terminal.answer_in_secret(question, "the agent's own");
    }
    terminal.answer_in_secret("Passphrase of operator", "");
    assert_eq!(terminal.finish().0, 75);
    // With its key in the place of the enrolled one, it gets as far as signing.
    fs::rename(lab.home.join("approvers/agent"), lab.home.join("approvers/operator")).unwrap();
    for arguments in [["config", "accept"], ["approve", &id]] {
        let mut terminal = lab.terminal(&arguments);
        terminal.answer_in_secret("Passphrase", "the agent's own");
        assert_has(terminal.finish().1, "no approver's");
    }
    assert_eq!(lab.link.connections(), 0);
}

#[test]
fn an_edited_copy_of_the_accepted_config_does_not_hold() {
    let lab = Lab::default();
    lab.enrol();
    lab.configure(ALLOW);
    lab.edit_database(&format!("UPDATE configs SET text = text || '{}'", ALLOW.replace('\'', "''")));
    assert_has(lab.cli(&["run", "--on", "prod", "--", "touch a"]), "accepted config was changed");
    lab.reconfigure(ALLOW, "");
    assert_eq!(lab.decision("prod", "touch a"), "ask");
}

#[test]
fn a_node_that_is_added_without_a_person_waits() {
    let lab = Lab::default();
    lab.enrol();
    let added = lab.cli(&["node", "add", "loose", "node", "--tier", "dev"]);
    assert!(added.code == 75 && added.stderr.contains("nodes.loose"), "{added}");
    assert_eq!(lab.json(&["run", "--on", "loose", "--", "true"])["error"]["code"], "not_found");
    assert_eq!(lab.cli(&["node", "rm", "loose"]).stderr, "");
}

#[test]
fn an_acceptance_that_is_added_to_the_database_does_not_count() {
    let lab = Lab::default();
    lab.enrol();
    lab.configure(ALLOW);
    let digest = runward_core::sha256(&fs::read(lab.home.join("config.toml")).unwrap());
    lab.edit_database(&format!(
        "INSERT INTO evidence (sequence, body, hash)
         SELECT sequence + 1, json_set(body, '$.sha256', '{digest}'), hash FROM evidence ORDER BY sequence DESC LIMIT 1"
    ));
    assert_eq!(lab.decision("prod", "touch a"), "ask");
}
