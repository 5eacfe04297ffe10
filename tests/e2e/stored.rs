//! What an earlier version has stored opens whole. Each numbered directory in `tests/stored` is from one schema version, and is
//! never edited; `RUNWARD_KEEP_FIXTURE=1` has the last test here write that of the present one.

use std::fs;
use std::path::Path;

use runward_tests::{Lab, source};
use serde_json::{Value, json};

use crate::{await_file, text};

const VIEWS: [&[&str]; 6] = [
    &["ls"],
    &["audit", "ls", "--limit", "1000"],
    &["session", "ls", "--all"],
    &["app", "ls"],
    &["token", "ls"],
    &["secret", "ls"],
];
/// What tells one item from another, and does not change with time.
const FACTS: [&str; 9] =
    ["run_id", "session_id", "kind", "command", "exit_code", "hash", "release", "name", "others"];

fn facts(lab: &Lab) -> Vec<Value> {
    let of_item = |item: &Value| {
        if item.is_object() { FACTS.map(|key| item[key].clone()).into() } else { item.clone() }
    };
    VIEWS
        .iter()
        .flat_map(|view| lab.json(view)["items"].as_array().unwrap().iter().map(of_item).collect::<Vec<_>>())
        .collect()
}

fn check(fixture: &Path) {
    let lab = Lab::default();
    lab.shell(&format!(
        "cp -R '{0}/state' '{0}/approvers' runward; mkdir node/home/.runward; cp -R '{0}/runs' node/home/.runward",
        fixture.display()
    ));
    let expected: Value = serde_json::from_slice(&fs::read(fixture.join("expected.json")).unwrap()).unwrap();
    // Its node is this lab's now.
    let (user, port) = (lab.over_ssh("id -un"), lab.link.port);
    lab.edit_database(&format!(
        "UPDATE runs SET record = json_set(record, '$.action.target.user', '{}', '$.action.target.host', '127.0.0.1:{port}')", user.trim()
    ));
    // Its approver's key is kept, so this lab's config can take the place of the one that it has accepted.
    let database = rusqlite::Connection::open(lab.home.join("state/runward.db")).unwrap();
    let config: String = database.query_row("SELECT text FROM configs", [], |row| row.get(0)).unwrap();
    lab.configure(&config[config.find("[approvers").unwrap()..]);
    lab.signed(&["config", "accept"]);
    assert_eq!(lab.json(&["audit", "verify"])["intact"], true);
    let found = facts(&lab);
    for fact in expected["facts"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|fact| fact[0] != expected["unfinished"] || fact[5].is_string())
    {
        assert!(found.contains(fact), "{} has lost {fact}", fixture.display());
    }
    assert_eq!(lab.cli(&["wait", text(&expected["finished"])]).to_string(), "one\nstderr| two\n[exit 3]\n");
    let resumed = lab.cli(&["wait", text(&expected["unfinished"])]);
    assert_eq!((resumed.code, &*resumed.stdout), (4, "before\nafter\n"));
    assert_eq!(lab.run("echo new").stdout, "new\n");
    assert_eq!(lab.json(&["audit", "verify"])["unsigned"], json!([]));
}

#[test]
fn each_kept_state_opens_whole_and_its_unfinished_run_is_taken_up() {
    let directories = fs::read_dir(source("tests/stored")).unwrap().map(|entry| entry.unwrap().path());
    let fixtures: Vec<_> = directories.filter(|directory| directory.join("state").exists()).collect();
    assert!(!fixtures.is_empty());
    fixtures.iter().for_each(|fixture| check(fixture));
}

#[test]
fn the_present_schema_has_a_kept_state() {
    let mut lab = Lab::default().in_project();
    lab.variables.insert("PATH".into(), "/usr/bin:/bin".into());
    lab.cli(&["ls"]);
    let database = lab.home.join("state/runward.db");
    let version: u32 = rusqlite::Connection::open(&database)
        .unwrap()
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .unwrap();
    let fixture = source(&format!("tests/stored/{version}"));
    if std::env::var_os("RUNWARD_KEEP_FIXTURE").is_some() && !fixture.exists() {
        keep(&lab, &fixture);
    }
    assert!(fixture.exists(), "run this test with RUNWARD_KEEP_FIXTURE=1");
}

/// A run of each kind, and one that ends on its node after the daemon has gone.
fn keep(lab: &Lab, fixture: &Path) {
    lab.sshd.give_gpus(1);
    lab.set_secret("MODEL_KEY", runward_tests::MODEL_KEY);
    lab.configure("[credentials.local]\nurl = 'http://127.0.0.1:1/v1'\nsecret = 'MODEL_KEY'\n[delegate]\nmodel = 'local/none'\n");
    lab.configure("[workers.plain]\nprogram = 'sh'\narguments = ['worker.sh']\n");
    lab.enrol();
    lab.write(&[("index.html", "site"), ("worker.sh", "echo new >made")]);
    let id = |arguments: &[&str]| lab.json(arguments)["run_id"].take();
    let finished = id(&["run", "--on", "dev", "--gpus", "1", "--", "echo one; echo two >&2; exit 3"]);
    lab.approve(text(&id(&["run", "--on", "prod", "--", "touch approved"])));
    id(&["deny", text(&id(&["run", "--on", "prod", "--", "touch denied"]))]);
    lab.signed(&["grant", "add", "--on", "prod", "make *"]);
    let task = id(&["delegate", "Make a file", "--worker", "plain", "--check", "test -e made"]);
    for arguments in [
        &["apply", text(&task)][..],
        &["push", "--on", "dev"],
        &["pull", "--on", "dev", "made", "copy"],
        &["deploy", "--on", "dev", "--keep"],
        &["token", "add", "ci"],
    ] {
        lab.cli(arguments);
    }
    let unfinished = lab.start(&format!("echo before; {}; echo after; exit 4", await_file("go")));
    lab.await_field(&unfinished, "stdout", "before\n");
    let expected = json!({ "finished": finished, "unfinished": unfinished, "facts": facts(lab) });
    lab.cli(&["daemon", "stop"]);
    lab.signal("go");
    runward_tests::until("it has ended", || {
        lab.on_node(&format!(".runward/runs/{unfinished}/record")).contains("done")
    });
    rusqlite::Connection::open(lab.home.join("state/runward.db")).unwrap().execute_batch("VACUUM").unwrap();
    lab.shell(&format!(
        "to='{}'; mkdir -p $to/state/sandbox $to/runs; cd ~/runward/state; cp -R runward.db evidence.* logs $to/state; cp -R sandbox/secrets $to/state/sandbox; cp -R ../approvers $to
         cp -R ~/node/home/.runward/runs/{unfinished} $to/runs; sed -i 's/^claim 1 [^ ]* [^ ]*/claim 1 an-earlier-boot node/' $to/runs/*/record",
        fixture.display()
    ));
    fs::write(fixture.join("expected.json"), format!("{expected}\n")).unwrap();
}
