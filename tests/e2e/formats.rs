//! The serialized forms that signatures and idempotency keys depend on.
//!
//! Each line in `tests/stored/golden` holds for a released version, so lines are only ever added. A failure here means
//! that an upgrade would invalidate stored approvals or grants, or would report a retried request as a conflict.

use std::collections::BTreeSet;
use std::fs;

use runward_core::{
    Action, Caller, Kind, Run, SIGNATURE_NAMESPACE, Session, Store, Terms, approval_statement, sha256,
};
use runward_daemon::{Client, Paths};
use runward_store::SqliteStore;
use runward_tests::{Lab, built, source};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::text;

/// The sandbox session that the golden requests name.
const SESSION_ID: &str = "sess10n00001";

fn read_golden_cases(name: &str) -> Vec<Value> {
    let lines = fs::read_to_string(source(&format!("tests/stored/golden/{name}.jsonl"))).unwrap();
    let cases: Vec<Value> = lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(!cases.is_empty());
    cases
}

#[track_caller]
fn decode_json<T: DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap_or_else(|error| panic!("{error}: {value}"))
}

#[test]
fn actions_keep_their_json_and_digest() {
    let mut covered_kinds = BTreeSet::new();
    for case in read_golden_cases("actions") {
        let action: Action = decode_json(&case["action"]);
        assert_eq!(serde_json::to_string(&action).unwrap(), case["action"].to_string(), "{}", case["name"]);
        assert_eq!(action.digest(), text(&case["digest"]), "{}", case["name"]);
        covered_kinds.insert(action.kind.name());
    }
    assert_eq!(covered_kinds, Kind::ALL.map(Kind::name).into());
}

#[test]
fn approval_statements_keep_their_text() {
    for case in read_golden_cases("approvals") {
        let statement = approval_statement(
            &decode_json(&case["run_id"]),
            &decode_json(&case["action"]),
            decode_json(&case["expires_at"]),
        );
        assert_eq!(statement, text(&case["statement"]));
        assert_eq!(SIGNATURE_NAMESPACE, text(&case["namespace"]));
    }
}

#[test]
fn grant_terms_keep_their_json_and_statement() {
    for case in read_golden_cases("grants") {
        let terms: Terms = decode_json(&case["terms"]);
        assert_eq!(serde_json::to_string(&terms).unwrap(), case["terms"].to_string());
        assert_eq!(terms.statement(), text(&case["statement"]));
    }
}

fn format_run_id(case_index: usize) -> String {
    format!("task{case_index:08}")
}

/// Stores one denied run for each case, with the case's idempotency key and request digest.
fn store_keyed_runs(lab: &Lab, cases: &[Value]) {
    let actions = read_golden_cases("actions");
    let find_action = |name: &str| &actions.iter().find(|case| case["name"] == name).unwrap()["action"];
    let mut action = find_action("command").clone();
    action["target"]["name"] = "dev".into();
    let created_at = jiff::Timestamp::now();
    let session: Session = decode_json(&json!({
        "id": SESSION_ID, "target": "sandbox", "cwd": "/", "env": {}, "created_at": created_at, "named": true,
        "closed": false, "sandbox": find_action("sandbox command")["sandbox"], "caller": "library:formats",
    }));
    let store = SqliteStore::open(lab.home.join("state")).unwrap();
    for (index, case) in cases.iter().enumerate() {
        let run: Run = decode_json(&json!({
            "id": format_run_id(index), "session_id": SESSION_ID, "action": action, "caller": "library:formats",
            "idempotency_key": case["request"]["idempotency_key"], "request_digest": case["digest"],
            "detached": false, "created_at": created_at, "state": "denied", "sealed": false,
            "verdict": { "decision": "deny", "rule": "golden", "reason": "Stored by the test." },
            "outcome": {
                "state": "denied", "ended_at": created_at, "output": { "stdout": 0, "stderr": 0 },
                "output_dropped": false, "left_running": [],
            },
        }));
        store.create_run(&run, b"", &session, &[]).unwrap();
    }
}

#[tokio::test]
async fn retried_requests_match_their_stored_digest() {
    let lab = Lab::default();
    let cases = read_golden_cases("requests");
    store_keyed_runs(&lab, &cases);
    let client = Client::new(Paths::in_home(&lab.home), built("runward"), Caller::library("formats"));
    for (index, case) in cases.iter().enumerate() {
        let name = &case["name"];
        assert_eq!(sha256(case["digest_input"].to_string().as_bytes()), text(&case["digest"]), "{name}");
        let request = &case["request"];
        let answer = match text(&case["call"]) {
            "run" => client.run(decode_json(request)).await,
            "apply" => client.apply(decode_json(request)).await,
            "push" => client.push(decode_json(request)).await,
            "pull" => client.pull(decode_json(request)).await,
            "delegate" => client.delegate(decode_json(request)).await,
            "deploy" => client.deploy(decode_json(request)).await,
            "rollback" => client.rollback(decode_json(request)).await,
            "delete_app" => client.delete_app(decode_json(request)).await,
            call => panic!("{name} has the unknown call {call}"),
        };
        let run = answer.and_then(|answer| answer.done()).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(run.brief.run_id.as_str(), format_run_id(index), "{name}");
    }
}
