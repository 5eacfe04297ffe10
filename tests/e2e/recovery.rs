//! `doctor` and `recover` after the database was deleted or corrupted.

use std::fs;
use std::os::unix::fs::FileExt;

use runward_core::{Caller, ErrorCode, Interface, RecoverRequest};
use runward_daemon::{Client, Paths};
use runward_tests::{Lab, built, until};
use serde_json::Value;

use crate::{assert_has, await_file, text};

/// The `subject check status` of each finding about the database or about runs that is not ok.
fn list_state_findings(lab: &Lab) -> Vec<String> {
    let outcome = lab.cli(&["--json", "doctor", "dev"]);
    let findings = outcome.json()["items"].as_array().unwrap_or_else(|| panic!("{outcome}")).clone();
    assert_eq!(outcome.code, i32::from(findings.iter().any(|finding| finding["status"] == "problem")));
    let is_relevant = |finding: &&Value| {
        ["database", "runs"].contains(&text(&finding["check"])) && finding["status"] != "ok"
    };
    let format_finding = |finding: &Value| {
        assert_has(&finding["fix"], "`runward recover");
        ["subject", "check", "status"].map(|key| text(&finding[key])).join(" ")
    };
    findings.iter().filter(is_relevant).map(format_finding).collect()
}

/// The sorted ids in a list of runs.
fn list_ids(runs: &Value) -> Vec<&str> {
    let runs = runs.as_array().unwrap_or_else(|| panic!("{runs}"));
    sort_ids(runs.iter().map(|run| text(&run["run_id"])))
}

fn sort_ids<'a>(ids: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let mut ids: Vec<_> = ids.into_iter().collect();
    ids.sort_unstable();
    ids
}

fn delete_database(lab: &Lab) {
    lab.shell("rm ~/runward/state/runward.db*");
}

#[test]
fn recover_adopts_running_queued_and_finished_runs() {
    let lab = Lab::with_gpus(1);
    let finished = text(&lab.json(&["run", "--on", "dev", "--", "exit 3"])["run_id"]).to_owned();
    let silent = lab.start_with("--on dev --gpus 1", "sleep 600");
    let queued = lab.start_with("--on dev --gpus 1", "echo >>~/starts");
    let command = format!("echo 'one é'\n{}; echo two", await_file("go"));
    let printing = lab.start(&command);
    lab.kill_daemon();
    delete_database(&lab);
    assert_eq!(list_state_findings(&lab), ["runward database problem", "dev runs problem"]);

    assert_has(&lab.json(&["recover", "--dry-run"])["summary"], &silent);
    assert_eq!(list_ids(&lab.json(&["ls"])["items"]), [""; 0]);
    assert_eq!(
        list_ids(&lab.json(&["recover"])["adopted"]),
        sort_ids([&*finished, &silent, &queued, &printing])
    );
    assert_eq!(list_state_findings(&lab), [""; 0]);
    assert_eq!(list_ids(&lab.json(&["recover"])["adopted"]), [""; 0]);

    lab.kill_daemon();
    assert_eq!(lab.cli(&["wait", &finished]).code, 3);
    lab.await_field(&printing, "state", "running");
    assert_has(&lab.json(&["show", &printing])["command"], "one é");
    assert_eq!(lab.json(&["show", &queued])["state"], "queued");
    assert_eq!(lab.json(&["stop", &silent])["state"], "stopped");
    assert_eq!(lab.cli(&["wait", &queued]).code, 0);
    assert_eq!(lab.on_node("starts"), "\n");
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &printing]).to_string(), "one é\ntwo\n[exit 0]\n");
    assert_eq!(lab.events(&printing), ["recovered", "started", "ended", "output"]);
    assert_has(lab.json(&["audit", "ls", "--limit", "100"]), "database_recovered");
    assert_eq!(lab.json(&["audit", "verify"])["intact"], false);
}

#[test]
fn runs_of_another_client_are_adopted_only_on_request_and_survive_gc() {
    let lab = Lab::default();
    let mut other_client = Lab::default();
    other_client.reconfigure(
        &format!("{:?}", other_client.path("ssh_config")),
        &format!("{:?}", lab.path("ssh_config")),
    );
    other_client.current = lab.current.clone();
    let own = lab.start("sleep 600");
    let foreign = other_client.start(&format!("{}; echo done", await_file("go")));
    other_client.run("true");
    assert_eq!(list_state_findings(&lab), ["dev runs warning"]);
    other_client.cli(&["daemon", "stop"]);
    lab.kill_daemon();
    delete_database(&lab);

    let recovered = lab.json(&["recover"]);
    assert_eq!(list_ids(&recovered["adopted"]), [&own]);
    assert_eq!(list_ids(&recovered["skipped"]), [&foreign]);
    assert_eq!(lab.json(&["show", &foreign])["error"]["code"], "not_found");
    assert_eq!(lab.cli(&["recover", "aaaaaaaaaaaa"]).code, 1);
    assert_eq!(list_ids(&lab.json(&["recover", &foreign])["adopted"]), [&foreign]);
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &foreign]).stdout, "done\n");
    assert_eq!(lab.json(&["gc", "--older-than", "0s"])["runs"], 1);
    assert_eq!(other_client.cli(&["wait", &foreign]).to_string(), "done\n[exit 0]\n");
}

#[test]
fn recover_all_adopts_runs_after_the_state_directory_is_lost() {
    let lab = Lab::default();
    let run_id = lab.start("sleep 600");
    lab.kill_daemon();
    fs::remove_dir_all(lab.home.join("state")).unwrap();
    assert_eq!(list_state_findings(&lab), ["dev runs warning"]);
    assert_eq!(list_ids(&lab.json(&["recover", "--all", "--on", "dev"])["adopted"]), [&run_id]);
    assert_eq!(lab.json(&["stop", &run_id])["state"], "stopped");
}

#[test]
fn database_deleted_under_a_running_daemon_is_restored_without_loss() {
    for deleted_files in ["runward.db*", "runward.db", "runward.db-wal"] {
        let lab = Lab::default();
        let run_id = lab.start_with("--on dev --name training", "sleep 600");
        lab.shell(&format!("cd ~/runward/state; rm {deleted_files}"));
        assert_eq!(list_state_findings(&lab), ["runward database problem"]);
        assert_eq!(list_ids(&lab.json(&["recover"])["adopted"]), [""; 0]);
        let later_id = lab.start_on("prod", "touch later");
        lab.kill_daemon();
        assert_eq!(list_state_findings(&lab), [""; 0]);
        assert_eq!(list_ids(&lab.json(&["ls"])["items"]), sort_ids([&*run_id, &later_id]));
        assert_eq!(lab.json(&["stop", "training"])["state"], "stopped");
        assert_eq!(lab.json(&["audit", "verify"])["intact"], true);
    }
}

/// Overwrites the root page of `table`, or the database's first page.
fn corrupt_page(lab: &Lab, table: Option<&str>) {
    let path = lab.home.join("state/runward.db");
    let database = rusqlite::Connection::open(&path).unwrap();
    let query = "SELECT ifnull((SELECT rootpage FROM sqlite_schema WHERE name = ?), 1)";
    let page_number: u32 = database.query_row(query, [table], |row| row.get(0)).unwrap();
    // A page in the write-ahead log would hide the corruption. A killed daemon's threads may hold their locks for a moment.
    until("the write-ahead log is empty", || {
        database.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)) == Ok(0)
    });
    database.close().unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.write_all_at(&[0xa5; 4096], u64::from(page_number - 1) * 4096).unwrap();
}

#[test]
fn corrupt_database_is_kept_and_rebuilt() {
    for table in [None, Some("runs"), Some("samples")] {
        let lab = Lab::default();
        let run_id = lab.start("sleep 600");
        lab.cli(&["token", "add", "ci"]);
        lab.kill_daemon();
        corrupt_page(&lab, table);
        let corrupt_bytes = fs::read(lab.home.join("state/runward.db")).unwrap();
        assert_eq!(list_state_findings(&lab)[0], "runward database problem", "{table:?}");
        assert_eq!(lab.cli(&["recover", "--dry-run"]).code, 0);
        assert_eq!(lab.shell("find runward/state -name 'corrupt-*'"), "");

        let recovered = lab.json(&["recover"]);
        assert!(recovered["error"].is_null(), "{table:?}: {recovered}");
        assert_eq!(
            list_ids(&recovered["adopted"]).len(),
            usize::from(table != Some("samples")),
            "{recovered:#}"
        );
        assert_eq!(list_state_findings(&lab), [""; 0]);
        assert_eq!(lab.json(&["stop", &run_id])["state"], "stopped");
        assert_eq!(
            lab.json(&["token", "ls"])["items"].as_array().unwrap().len(),
            usize::from(table.is_some())
        );
        let backup_path = lab.shell("ls ~/runward/state/corrupt-*/runward.db");
        assert!(fs::read(backup_path.trim()).unwrap() == corrupt_bytes);
    }
}

#[test]
fn rebuild_drops_an_undecodable_record_and_keeps_the_accepted_config() {
    let lab = Lab::default();
    lab.enrol();
    let run_id = lab.start("sleep 600");
    lab.edit_database("UPDATE runs SET record = '{}'");
    lab.reconfigure("[nodes.prod]\n", "[nodes.prod]\ntier = 'dev'\n");
    assert_has(&lab.json(&["ls"])["error"]["fix"], "`runward recover`");
    assert_eq!(list_state_findings(&lab), ["runward database problem"]);
    assert_eq!(list_ids(&lab.json(&["recover"])["adopted"]), [&run_id]);
    assert_eq!(lab.decision("prod", "touch file"), "ask");
}

#[tokio::test]
async fn agents_cannot_recover_or_see_adopted_runs() {
    let lab = Lab::default();
    let run_id = lab.start("sleep 600");
    lab.kill_daemon();
    delete_database(&lab);
    let token = text(&lab.json(&["token", "add", "ci"])["token"]).to_owned();
    let create_client = |caller| Client::new(Paths::in_home(&lab.home), built("runward"), caller);
    let mut token_holder = create_client(Caller::library("holder"));
    token_holder.token = Some(token);
    let mcp_agent = create_client(Caller { interface: Interface::Mcp, ..Caller::library("agent") });
    for client in [&token_holder, &mcp_agent] {
        let error = client.repair_and_recover(RecoverRequest::default()).await.unwrap_err();
        assert_eq!(error.code, ErrorCode::Forbidden);
    }
    assert_eq!(list_ids(&lab.json(&["recover"])["adopted"]), [&run_id]);
    until("the run is known to be running", || lab.json(&["show", &run_id])["state"] == "running");
    assert_eq!(token_holder.result(run_id).await.unwrap_err().code, ErrorCode::NotFound);
}

#[test]
fn adopted_run_uses_its_recorded_directory_or_is_refused() {
    let lab = Lab::default().in_project();
    lab.write(&[("src/code", "v1")]);
    lab.cli(&["init", "--shared", "checkpoints"]);
    let command = "printf output >result; touch ../checkpoints/last ~/unrelated";
    let [unrecorded, recorded] =
        [(); 2].map(|()| lab.json(&["run", "--on", "dev", "--sync", "--cwd", "src", "--", command]));
    let [unrecorded, recorded] = [&unrecorded, &recorded].map(|run| text(&run["run_id"]));
    let runs_directory = lab.sshd.home().join(".runward/runs");
    // The released version does not record the directory.
    fs::remove_file(runs_directory.join(unrecorded).join("directory")).unwrap();
    lab.kill_daemon();
    delete_database(&lab);
    lab.json(&["recover"]);

    assert_has(lab.cli(&["show", unrecorded]), "unknown");
    assert_has(lab.cli(&["pull", "--run", unrecorded]), "`runward pull --on dev PATH`");
    assert_has(lab.cli(&["run", "--after", unrecorded, "--", "true"]), ".runward/snapshots");
    assert_eq!(lab.cli(&["run", "--after", unrecorded, "--cwd", "~", "--", "true"]).code, 0);

    assert_has(lab.cli(&["show", recorded]), "~/runward/project/.runward/snapshots/");
    let successor = lab.json(&["run", "--after", recorded, "--", "cp result copy"]);
    lab.transfer("pull", &["--run", recorded]);
    assert_eq!(lab.shell(crate::FILES), "checkpoints/last runward.toml src/code src/copy src/result\n");
    assert_eq!(crate::counts(&lab.transfer("pull", &["--run", text(&successor["run_id"])])), "3 unchanged");
    lab.cli(&["gc", "--older-than", "0s", "--outputs"]);
    assert_eq!(lab.there("cat .runward/snapshots/*/src/result"), "outputoutput");
}

#[test]
fn recover_lists_a_git_inspection_without_its_guard() {
    let lab = Lab::default();
    lab.cli(&["run", "--on", "prod", "--", "git status"]);
    lab.kill_daemon();
    delete_database(&lab);
    assert_eq!(lab.json(&["recover"])["adopted"][0]["command"], "git status");
}
