//! A journal entry that does not decode fails its run, and its step is not executed again.

use runward_tests::{Lab, until};

use crate::retention::{finish_check, start_blocked_delegation};
use crate::{assert_ended, await_file, text};

fn corrupt_journal_entry(lab: &Lab, key: &str) {
    let path = format!("'$.journal.\"{key}\"'");
    lab.edit_database(&format!(
        "UPDATE runs SET record = json_set(record, {path}, '[17]') WHERE record ->> {path} IS NOT NULL"
    ));
}

#[test]
fn deploy_with_undecodable_entry_fails_without_a_second_build() {
    for key in ["begun build on dev", "upload to dev"] {
        let lab = Lab::default().in_project();
        lab.with_shop(false);
        let build = format!("echo >>~/builds; {}", await_file("go"));
        lab.write(&[("runward.toml", &format!("[app]\nname = 'shop'\nbuild = '{build}'\nstart = 'true'\n"))]);
        let run = lab.json(&["deploy", "staging", "-d"]);
        until("the build runs", || !lab.on_node("builds").is_empty());
        corrupt_journal_entry(&lab, key);
        lab.signal("go");
        assert_ended(&lab.json(&["wait", text(&run["run_id"])]), "failed", key);
        assert_eq!(lab.on_node("builds"), "\n");
    }
}

#[test]
fn delegation_with_undecodable_entry_fails_without_a_second_worker() {
    let lab = Lab::default().in_project();
    let delegation = start_blocked_delegation(&lab);
    corrupt_journal_entry(&lab, "steps");
    let (run, worker_start_count) = finish_check(&lab, &delegation);
    assert_ended(&run, "failed", "does not decode");
    assert_eq!(worker_start_count, 1);
}
