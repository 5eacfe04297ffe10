//! The evidence log shows what was done to it.

use std::fs;

use runward_core::sha256;
use runward_tests::Lab;
use rusqlite::Connection;

use crate::{assert_has, text};

/// A lab whose daemon has written six entries and left.
fn with_evidence() -> (Lab, Connection) {
    let lab = Lab::default();
    ["touch a", "touch '<b>|*c*'", "touch d"].iter().for_each(|line| drop(lab.start_on("prod", line)));
    lab.cli(&["daemon", "stop"]);
    let database = Connection::open(lab.home.join("state/runward.db")).unwrap();
    (lab, database)
}

/// It is found at once, and also after the log has grown.
fn assert_damaged(lab: &Lab, problem: &str) {
    let verified = lab.cli(&["audit", "verify"]);
    assert!(verified.code == 1 && verified.stdout.contains(problem), "{verified}");
    lab.start_on("prod", "touch later");
    assert_eq!(lab.json(&["audit", "verify"])["intact"], false, "{problem}");
}

#[test]
fn an_edit_a_removal_a_reordering_and_a_cut_are_found() {
    let swap = "UPDATE evidence SET sequence = -sequence WHERE sequence IN (2, 3); UPDATE evidence SET sequence = 5 + sequence WHERE sequence < 0";
    for (damage, problem) in [
        ("UPDATE evidence SET body = replace(body, 'touch a', 'touch x')", "Entry 1 does not fit"),
        ("DELETE FROM evidence WHERE sequence = 3", "Entry 4 follows entry 2"),
        ("UPDATE evidence SET run_id = NULL WHERE sequence = 4", "Entry 4 does not fit"),
        (swap, "Entry 2 does not fit"),
        ("DELETE FROM evidence WHERE sequence > 4", "ends at entry 4, and its checkpoint is of entry 6"),
        ("DELETE FROM evidence", "ends at entry 0"),
    ] {
        let (lab, database) = with_evidence();
        assert_has(lab.cli(&["audit", "verify"]), "Intact up to entry 6");
        database.execute_batch(damage).unwrap();
        assert_damaged(&lab, problem);
    }
}

#[test]
fn neither_hashing_it_anew_nor_removing_the_checkpoint_hides_a_change() {
    let (lab, database) = with_evidence();
    let mut hash = String::new();
    for sequence in 1..=6 {
        let body: String = database
            .query_row(
                "SELECT replace(body, 'touch a', 'touch x') FROM evidence WHERE sequence = ?",
                [sequence],
                |row| row.get(0),
            )
            .unwrap();
        hash = sha256(format!("{hash}\n{body}").as_bytes());
        database
            .execute("UPDATE evidence SET body = ?, hash = ? WHERE sequence = ?", (body, &hash, sequence))
            .unwrap();
    }
    assert_damaged(&lab, "was rewritten");

    let (lab, _) = with_evidence();
    fs::remove_file(lab.home.join("state/evidence.checkpoint")).unwrap();
    assert_damaged(&lab, "no checkpoint");

    let (lab, database) = with_evidence();
    database.execute_batch("DELETE FROM evidence").unwrap();
    fs::remove_file(lab.home.join("state/evidence.checkpoint")).unwrap();
    assert_damaged(&lab, "no checkpoint");
}

#[test]
fn a_checkpoint_that_a_crash_left_behind_is_no_damage_but_is_told() {
    let (lab, _) = with_evidence();
    let path = lab.home.join("state/evidence.checkpoint");
    let earlier = fs::read(&path).unwrap();
    lab.start_on("prod", "touch later");
    lab.kill_daemon();
    fs::write(path, earlier).unwrap();
    assert_has(lab.cli(&["audit", "verify"]), "Entries 7 to 8 are not signed");
    lab.cli(&["status"]);
    let verified = lab.cli(&["audit", "verify"]);
    assert!(verified.code == 0 && verified.stdout.contains("Entries 7 to 8 were signed late"), "{verified}");
}

#[test]
fn an_export_verifies_elsewhere_and_only_whole() {
    let ((lab, _), elsewhere) = (with_evidence(), Lab::default());
    let (export, key) = (lab.cli(&["audit", "export"]).stdout, lab.json(&["audit", "verify"])["key"].take());
    let verify = |export: &str, key: &str| {
        fs::write(elsewhere.path("export"), export).unwrap();
        elsewhere.cli(&["audit", "verify", "export", "--key", key]).code
    };
    assert_eq!(
        (
            verify(&export, text(&key)),
            verify(&format!("\u{feff}{}", export.replace('\n', "\r\n")), text(&key))
        ),
        (0, 0)
    );
    assert_eq!(
        (verify(&export, "SHA256:another"), verify(&export.replace("touch a", "touch x"), text(&key))),
        (1, 1)
    );
    let lines: Vec<_> = export.split_inclusive('\n').collect();
    for left_out in 0..lines.len() {
        assert_eq!(verify(&[&lines[..left_out], &lines[left_out + 1..]].concat().concat(), text(&key)), 1);
    }
    assert_eq!((verify("not evidence", text(&key)), elsewhere.daemon()), (125, None));

    let report = lab.cli(&["audit", "export", "--markdown"]).stdout;
    ["Intact up to entry 6", r"| requested | by cli:tester on prod: touch '\<b\>\|\*c\*' |"]
        .iter()
        .for_each(|part| assert_has(&report, part));
}
