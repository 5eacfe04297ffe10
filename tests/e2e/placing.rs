//! Runs that wait for others, and runs whose node is picked.

use std::collections::BTreeMap;

use runward_tests::{Lab, Sshd, free_port, until};
use serde_json::{Value, json};

use crate::{assert_has, await_file, text};

#[test]
fn a_chain_on_one_node_goes_on_with_no_client_and_ends_at_a_failure() {
    let lab = Lab::with_gpus(1);
    let first = lab.start(&format!("{}; sleep 600 & echo first >>order", await_file("go")));
    let after = |run: &str, line| lab.start_with(&format!("--on dev --after {} --gpus 1", &run[..6]), line);
    let second = after(&first, "echo second >>order; exit 1");
    let third = after(&second, "echo third >>order");
    assert_eq!(
        lab.json(&["show", &third])["summary"],
        format!("Queued on dev, waiting for run {second} to succeed.")
    );
    // Those that wait for a run hold no place in line for cards.
    assert_eq!(lab.cli(&["run", "--on", "dev", "--gpus", "1", "--", "true"]).code, 0);
    lab.kill_daemon();
    lab.signal("go");
    until("the third is called off", || {
        lab.on_node(&format!(".runward/runs/{third}/record")).contains("done")
    });
    assert_eq!(lab.on_node("order"), "first\nsecond\n");
    let outcome = lab.cli(&["wait", &third]);
    assert!(
        outcome.code == 125 && outcome.stderr.contains(&format!("run {second} did not succeed")),
        "{outcome}"
    );
    assert_has(
        &lab.submit(&format!("--on dev --after {third}"), "true")["error"]["message"],
        "would never start",
    );
}

#[test]
fn a_run_that_was_stopped_has_not_succeeded_whatever_its_code() {
    let lab = Lab::default();
    let first = lab.start("trap 'exit 0' TERM; echo up; sleep 600 & wait");
    lab.await_field(&first, "stdout", "up\n");
    let [on_node, in_sandbox] =
        ["dev", "sandbox"].map(|target| lab.start_with(&format!("--on {target} --after {first}"), "true"));
    assert_eq!(lab.json(&["stop", &first])["exit_code"], 0);
    for id in [on_node, in_sandbox] {
        assert_eq!(lab.await_field(&id, "state", "failed")["exit_code"], Value::Null);
    }
}

#[test]
fn a_run_on_another_target_waits_here_through_restarts_and_for_any_time() {
    let lab = Lab::default();
    let [first, other] = ["go", "too"].map(|name| lab.start(&await_file(name)));
    let [next, withdrawn] =
        [(); 2].map(|()| lab.start_with(&format!("--on sandbox --after {first},{other}"), "echo next"));
    assert_has(&lab.json(&["show", &next])["summary"], "this machine must be awake");
    assert_eq!(lab.json(&["stop", &withdrawn])["state"], "stopped");
    lab.edit_database("UPDATE runs SET record = json_set(record, '$.created_at', '2026-01-01T00:00:00Z')");
    lab.signal("go");
    lab.await_field(&next, "waits_for", format!("run {other} to succeed"));
    lab.cli(&["gc", "--older-than", "0s"]);
    lab.kill_daemon();
    lab.signal("too");
    assert_eq!(lab.cli(&["wait", &next]).stdout, "next\n");
}

#[test]
fn an_approver_sees_what_a_run_takes_and_what_it_waits_for() {
    let lab = Lab::with_gpus(2);
    lab.enrol();
    let first = lab.start(&await_file("go"));
    let id = lab.start_with(
        &format!("--on prod --gpus 2 --gpu-model a100 --after {first}"),
        "echo $CUDA_VISIBLE_DEVICES",
    );
    let screen = lab.approve(&id);
    assert!(
        screen.contains("2 a100 GPUs") && screen.contains(&format!("run {first}, however long")),
        "{screen}"
    );
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &id]).stdout, "0,1\n");
}

#[test]
fn a_tag_or_auto_picks_among_the_nodes_that_answer_fit_and_are_allowed() {
    let lab = Lab::with_gpus(1);
    let _nodes = [("small", 2), ("large", 4), ("barred", 8)].map(|(name, cards)| {
        let sshd = Sshd::start(&lab.path(name), "");
        sshd.give_gpus(cards);
        lab.add_node(name, &sshd, sshd.port, "tier = 'dev'\ntags = ['A100 ']");
        sshd
    });
    lab.add_node("down", &lab.sshd, free_port(), "tier = 'dev'\ntags = ['a100']");
    lab.configure("[[rules]]\ndecision = 'deny'\ncommand = '*'\ntargets = ['barred']\n");
    assert_has(lab.submit("--on auto --gpus 3 --dry-run", "true"), "on large");

    // Requests that come at once must not all take the same free cards for theirs.
    let runs = [(); 6]
        .map(|()| lab.spawn(&["--json", "run", "--on", "a100", "--gpus", "1", "-d", "--", "sleep 600"]));
    let mut counts = BTreeMap::<String, usize>::new();
    for run in runs {
        let run: Value = serde_json::from_slice(&run.wait_with_output().unwrap().stdout).unwrap();
        lab.await_field(text(&run["run_id"]), "state", "running");
        *counts.entry(text(&run["target"]).into()).or_default() += 1;
    }
    assert_eq!(json!(counts), json!({ "large": 4, "small": 2 }));
    let last_free = lab.submit("--on auto --gpus 1 --key once", "sleep 600");
    assert_eq!(json!([last_free["target"], last_free["state"]]), json!(["dev", "running"]));
    assert_eq!(lab.submit("--on auto --gpus 1 --key once", "sleep 600")["run_id"], last_free["run_id"]);
    let queued = lab
        .mcp()
        .call("run_command", json!({ "target": "auto", "gpus": 1, "command": "true", "wait_seconds": 0 }));
    assert_eq!(json!([queued["target"], queued["queue_position"]]), json!(["large", 1]));

    let refusal = lab.submit("--on a100 --gpus 8", "true")["error"]["message"].take();
    for cause in ["down cannot be reached", "large can never give 8 GPUs", "policy denies it on the others"] {
        assert_has(&refusal, cause);
    }
    assert_eq!(lab.submit("--on a100", "sudo reboot")["state"], "awaiting_approval");
    assert_has(&lab.submit("--on h100", "true")["error"]["fix"], "sandbox, a100.");
    assert_has(lab.cli(&["session", "new", "--on", "a100"]), "this needs one node");
}

#[test]
fn later_runs_go_on_in_the_snapshot_of_the_first_which_is_kept_whole_for_them() {
    let lab = Lab::default().in_project();
    lab.write(&[("eval.sh", "cat model >>result")]);
    let train = lab.start_with("--on dev --sync", "echo trained >model");
    let eval =
        lab.start_with(&format!("--on dev --after {train}"), &format!("{}; sh eval.sh", await_file("go")));
    let again = lab.start_with(&format!("--on auto --after {eval}"), "sh eval.sh");
    lab.await_field(&eval, "state", "running");
    (0..5).for_each(|_| drop(lab.cli(&["run", "--on", "dev", "--sync", "--", "true"])));
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &again]).code, 0);
    assert_eq!(lab.cli(&["pull", "--run", &again]).code, 0);
    assert_eq!(lab.shell("cat result"), "trained\ntrained\n");

    let sweep = [(); 3].map(|()| lab.start("sleep 600"));
    assert_eq!(lab.json(&["stop", &sweep[0], &sweep[1], &sweep[2]])["items"][2]["state"], "stopped");
}

#[test]
fn after_without_target_runs_in_the_snapshot_of_the_first_dependency() {
    let lab = Lab::default().in_project();
    lab.write(&[("train.sh", "echo trained >model")]);
    let train = lab.start_with("--on dev --sync", &format!("{}; sh train.sh", await_file("go")));
    let in_sandbox = lab.start_with("", "true");
    let evaluate = lab.submit(&format!("--after {train},{in_sandbox}"), "cat model");
    assert_eq!(json!([evaluate["target"], evaluate["state"]]), json!(["dev", "queued"]));
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", text(&evaluate["run_id"])]).stdout, "trained\n");
    let over_mcp = lab.mcp().call("run_command", json!({ "after": [train], "command": "cat model" }));
    assert_eq!(over_mcp["stdout"], "trained\n");
}

#[test]
fn after_a_sandbox_run_without_target_runs_in_its_session() {
    let lab = Lab::default().in_project();
    let build = lab.start_with("", "echo built >output");
    assert_eq!(lab.cli(&["run", "--after", &build, "--", "cat output"]).stdout, "built\n");
    assert_eq!(lab.cli(&["run", "--on", "sandbox", "--after", &build, "--", "cat output"]).code, 1);
    assert_eq!(lab.submit(&format!("--after {build} --memory 1G"), "true")["error"]["code"], "conflict");
    lab.cli(&["session", "close", "--force", &build]);
    assert_has(&lab.submit(&format!("--after {build}"), "true")["error"]["message"], "is closed");
}

#[test]
fn after_a_delegation_without_target_runs_on_its_changes() {
    let (lab, _model) = crate::workers::project();
    lab.write(&[("worker.sh", "echo started; sleep 2; echo edited >file")]);
    lab.configure("worker = 'plain'\n");
    let delegation = crate::workers::delegate(&lab, "x", &["--detach"]);
    let run_id = text(&delegation["run_id"]);
    until("the worker has started", || lab.cli(&["logs", run_id]).stdout.contains("started"));
    assert_eq!(lab.cli(&["run", "--after", run_id, "--", "cat file"]).stdout, "edited\n");
}
