//! Limits on how much runs.

use runward_tests::{Lab, PASSPHRASE};
use serde_json::json;

use crate::{assert_has, await_file, text};

#[test]
fn racing_runs_share_the_places_and_a_refusal_spends_no_key() {
    let lab = Lab::default();
    lab.configure("[[quotas]]\ntargets = ['dev']\nconcurrent_runs = 2\nreason = 'The box is shared.'\n");
    let line = await_file("go");
    let racing = [(); 6].map(|()| lab.spawn(&["run", "--on", "dev", "--detach", "--", &line]));
    let started = racing.map(|run| run.wait_with_output().unwrap());
    let started: Vec<_> = started.iter().filter(|run| run.status.success()).collect();
    assert_eq!(started.len(), 2);

    lab.kill_daemon();
    let request = json!({ "target": "dev", "command": "true", "idempotency_key": "once" });
    let refused = lab.mcp().call("run_command", request.clone());
    assert_has(
        &refused["summary"],
        "Rule quotas[1]: Only 2 runs may be under way at once. The box is shared.",
    );
    let first = String::from_utf8_lossy(&started[0].stdout);
    assert_has(&refused["next"], first.trim());
    assert_eq!((lab.decision("dev", "true"), lab.decision("prod", "df")), (json!("deny"), json!("allow")));
    lab.signal("go");
    lab.cli(&["wait", first.trim()]);
    assert_eq!(lab.mcp().call("run_command", request)["state"], "succeeded");
}

#[test]
fn a_run_gets_the_time_of_its_quota_and_no_more() {
    let lab = Lab::default();
    lab.configure("[[quotas]]\ncallers = ['mcp:*']\nrun_time = '1s'\n");
    let mut agent = lab.mcp();
    let mut request = json!({ "target": "dev", "command": "sleep 600" });
    assert_eq!(agent.call("run_command", request.clone())["state"], "timed_out");
    request["timeout_seconds"] = json!(2);
    assert_eq!(agent.call("run_command", request)["state"], "denied");
    assert_eq!(lab.run("sleep 1.5").code, 0);
}

#[test]
fn an_approval_does_not_lift_a_quota() {
    let lab = Lab::default();
    lab.configure("[[quotas]]\nconcurrent_runs = 1\n");
    lab.enrol();
    let (waiting, running) = (lab.start_on("prod", "touch ran"), lab.start("sleep 600"));
    let mut terminal = lab.terminal(&["approve", &waiting]);
    terminal.answer_in_secret("Passphrase", PASSPHRASE);
    assert_has(terminal.finish().1, "goes on waiting");
    assert_eq!(text(&lab.json(&["stop", &running])["state"]), "stopped");
    lab.approve(&waiting);
    assert_eq!(lab.cli(&["wait", &waiting]).code, 0);
}
