//! Finding a run by its idempotency key or its name.

use runward_tests::{Lab, Mcp};
use serde_json::{Value, json};

use crate::text;

/// Creates the projects `a` and `b`, each with a subdirectory and a file `f` that holds its name.
fn create_projects(lab: &Lab) {
    lab.shell("for name in a b; do mkdir -p $name/sub; touch $name/runward.toml; echo $name >$name/f; done");
}

fn run_in(lab: &Lab, directory: &str, arguments: &str) -> Value {
    let mut command = lab.command(&["--json"]);
    let output = command.args(arguments.split(' ')).current_dir(lab.path(directory)).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn idempotency_key_is_scoped_to_the_project_for_each_run_kind() {
    let lab = Lab::default();
    create_projects(&lab);
    for (index, request) in
        ["run -- cat f", "run --on dev -- true", "push --on dev", "run --on dev --sync -- cat f"]
            .iter()
            .enumerate()
    {
        let request = request.replacen(' ', &format!(" --key key-{index} "), 1);
        let [first, retry, other] = ["a", "a/sub", "b"].map(|directory| run_in(&lab, directory, &request));
        assert_eq!(
            json!([first["state"], other["state"]]),
            json!(["succeeded", "succeeded"]),
            "{first} {other}"
        );
        assert_eq!(first["run_id"], retry["run_id"], "{request}");
        assert_ne!(first["run_id"], other["run_id"], "{request}");
        assert!(!request.ends_with("cat f") || other["stdout"] == "b\n", "{other}");
    }
    assert_eq!(run_in(&lab, "a/sub", "run --key key-0 -- false")["error"]["code"], "conflict");

    // The home and the root directory are in no project.
    let request = "run --on dev --key shared -- true";
    let [home, root, project] =
        ["", "/", "a"].map(|directory| run_in(&lab, directory, request)["run_id"].take());
    assert!(home.is_string() && home == root && home != project, "{home} {root} {project}");
}

#[test]
fn idempotency_key_has_the_same_scope_over_mcp_and_a_separate_one_for_a_token() {
    let lab = Lab::default();
    create_projects(&lab);
    let cli_run_id = run_in(&lab, "a", "run --on dev --key once -- true")["run_id"].take();
    let [same_project, other_project] = ["a/sub", "b"].map(|directory| {
        let mut client = Mcp::connect(lab.command(&["mcp"]).current_dir(lab.path(directory)));
        client
                .call("run_command", json!({ "target": "dev", "command": "true", "idempotency_key": "once" }))
                ["run_id"]
                .take()
    });
    assert!(same_project == cli_run_id && other_project.is_string() && other_project != cli_run_id);

    let server = lab.serve(&[]);
    let token = lab.token("ci", &["--root", "a", "--root", "b"]);
    let [first, retry, other] = ["a", "a/sub", "b"].map(|directory| {
        let mut command =
            server.command(&token, &["run", "-d", "--on", "dev", "--key", "once", "--", "true"]);
        runward_tests::stdout_of(command.env("RUNWARD_PROJECT", lab.path(directory)))
    });
    assert!(first == retry && first != other && first.trim() != cli_run_id, "{first} {retry} {other}");
}

#[test]
fn unscoped_key_of_an_earlier_version_returns_its_run_unless_its_project_differs() {
    let lab = Lab::default();
    create_projects(&lab);
    let requests = ["run --key on-node --on dev -- true", "run --key in-sandbox -- cat f"];
    let run_ids = requests.map(|request| run_in(&lab, "a", request)["run_id"].take());
    lab.edit_database(
        "UPDATE runs SET idempotency_key = substr(idempotency_key, instr(idempotency_key, ' ') + 1)",
    );
    assert_eq!(requests.map(|request| run_in(&lab, "a/sub", request)["run_id"].take()), run_ids);
    // A plain command on a node records no project, so this request may be a retry.
    assert_eq!(run_in(&lab, "b", requests[0])["run_id"], run_ids[0]);
    assert_eq!(run_in(&lab, "b", requests[1])["stdout"], "b\n");
}

#[test]
fn name_in_the_form_of_an_id_is_found_by_every_lookup() {
    const NAME: &str = "resnet50fp16";
    let lab = Lab::default();
    let run = lab.json(&["run", "--on", "dev", "--name", NAME, "--env", "SEED=7", "--", "echo trained"]);
    let run_id = text(&run["run_id"]);
    assert_eq!(lab.cli(&["logs", NAME]).stdout, "trained\n");
    for verb in ["show", "wait", "stop"] {
        assert_eq!(lab.json(&[verb, NAME])["run_id"], run_id, "{verb}");
    }
    assert_eq!(lab.json(&["audit", "ls", NAME])["items"][0]["run_id"], run_id);
    assert_eq!(lab.mcp().call("follow_runs", json!({ "run_ids": [NAME] }))["items"][0]["run_id"], run_id);
    assert_eq!(lab.cli(&["run", "--session", NAME, "--after", NAME, "--", "echo $SEED"]).stdout, "7\n");

    // A whole id takes precedence over the name of another run.
    lab.start_with(&format!("--on dev --name {run_id}"), "true");
    assert_eq!(lab.json(&["show", run_id])["run_id"], run_id);
}

#[test]
fn name_is_found_behind_any_number_of_newer_runs() {
    let lab = Lab::default();
    let start_named_run =
        || lab.json(&["run", "--on", "dev", "--name", "nightly", "--", "true"])["run_id"].take();
    let old_run_id = start_named_run();
    lab.evidence(text(&old_run_id));
    lab.edit_database(
        "WITH RECURSIVE copies(id) AS (SELECT 200000000000 UNION ALL SELECT id + 1 FROM copies LIMIT 600)
         INSERT INTO runs (id, session_id, target, kind, state, created_at, caller, record)
         SELECT copies.id, session_id, target, kind, state, created_at, caller,
                json_set(record, '$.id', CAST(copies.id AS TEXT), '$.name', NULL) FROM copies, runs",
    );
    assert_eq!(lab.json(&["show", "nightly"])["run_id"], old_run_id);
    let new_run_id = start_named_run();
    assert_eq!(lab.json(&["show", "nightly"])["run_id"], new_run_id);
    start_named_run();
    assert_eq!(lab.json(&["show", "nightly"])["error"]["code"], "invalid_input");
}
