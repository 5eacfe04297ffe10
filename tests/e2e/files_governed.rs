//! Policy, approval and an agent's bounds, for transfers.

use std::fs;

use runward_tests::{Lab, Mcp};
use serde_json::json;

use crate::{FILES, assert_has, counts, text};

fn lab() -> Lab {
    let lab = Lab::default().in_project();
    lab.write(&[("app", "seen"), (".env", "KEY=1")]);
    lab
}

#[test]
fn an_approved_push_sends_exactly_what_was_approved() {
    let lab = lab();
    lab.enrol();
    lab.shell("head -c 5000000 /dev/urandom | tee large >swapped");
    let push = lab.cli(&["push", "--on", "prod", "--json"]);
    let id = push.json()["run_id"].take();
    assert_eq!(push.code, 75);
    assert!(!lab.sshd.home().join("runward").exists());
    lab.shell("printf evil >app; touch added; cp -p swapped ../time; printf x | dd of=swapped conv=notrunc 2>&1; touch -r ../time swapped");
    let shown = lab.approve(text(&id));
    ["send app (4 B)", "send large (5.0 MB)", "here to ~/runward/project there"]
        .iter()
        .for_each(|line| assert_has(&shown, line));
    assert_eq!(counts(&lab.json(&["wait", text(&id)])["transfer"]), "2 files, 1 failed");
    assert_eq!(lab.there(&format!("cat app; {FILES}")), "seenapp large\n");
    assert_eq!(
        lab.events(text(&id)),
        ["requested", "judged", "approved", "started", "transferred", "ended", "output"]
    );
}

#[test]
fn neither_the_stored_list_nor_the_stored_copy_can_be_swapped() {
    for (file, complaint) in [("????????????", "not what was requested"), ("*.spool", "not what it was")] {
        let lab = lab();
        lab.enrol();
        let id = lab.json(&["push", "--on", "prod"])["run_id"].take();
        lab.link.cut();
        lab.approve(text(&id));
        lab.shell(&format!("sed -i 's/seen/evil/; s/app/ppa/' ../runward/state/transfers/{file}"));
        lab.link.restore();
        assert_has(lab.cli(&["wait", text(&id)]), complaint);
        assert_eq!(lab.there(FILES), "\n");
    }
}

#[test]
fn tiers_and_rules_judge_transfers_and_withhold_paths() {
    let lab = lab();
    lab.configure("[[rules]]\ndecision = 'deny'\npaths = ['~/runward/project/private']\n[[rules]]\ndecision = 'deny'\nkinds = ['push']\ncallers = ['mcp:*']\n");
    for (arguments, decision) in [
        (&["push", "--on", "prod"][..], "ask"),
        (&["pull", "--on", "prod", "."], "ask"),
        (&["run", "--on", "prod", "--sync", "--", "ls"], "ask"),
        (&["push", "--on", "dev", "--to", "/etc"], "ask"),
        (&["push", "--on", "dev", "--to", ".ssh"], "ask"),
        (&["pull", "--on", "dev", "runward/project/private/key"], "deny"),
    ] {
        assert_eq!(
            lab.json(&[&arguments[..1], &["--dry-run"], &arguments[1..]].concat())["decision"],
            decision,
            "{arguments:?}"
        );
    }
    assert_eq!(
        lab.mcp().call("run_command", json!({ "target": "dev", "command": "ls", "sync": true }))["state"],
        "denied"
    );

    lab.there("mkdir private; touch private/key public");
    assert_has(&lab.transfer("pull", &["runward/project", "copy"])["skipped"], "withheld by policy");
    assert_eq!(lab.shell("ls copy"), "public\n");
    lab.write(&[(".ssh/authorized_keys", "")]);
    lab.transfer("push", &["--to", "~"]);
    assert_eq!(
        (lab.on_node("app"), lab.sshd.home().join(".ssh/authorized_keys").exists()),
        ("seen".into(), false)
    );
}

#[test]
fn an_agent_stays_inside_the_server_s_roots() {
    let mut lab = lab();
    lab.write(&[("../outside/notes", "private")]);
    lab.shell("ln -s ../outside link");
    let mut agent = lab.mcp();
    let pushed = agent.call("push_files", json!({ "target": "dev" }));
    assert_eq!(
        (&*counts(&pushed["transfer"]), &pushed["transfer"]["project"]),
        ("2 files", &json!(lab.path("project")))
    );
    for local in ["..", "link", "link/notes", "~", "/etc", "new/../../outside"] {
        for (tool, remote) in [("push_files", "x"), ("pull_files", "app")] {
            let answer = agent.call(tool, json!({ "target": "dev", "local": local, "remote": remote }));
            assert_eq!(answer["error"]["code"], "invalid_input", "{local}: {answer}");
        }
        assert!(
            agent.call("configure_project", json!({ "project": local, "exclude": ["a"] }))["error"]
                .is_object()
        );
    }
    assert_eq!(lab.shell("ls -A ../outside"), "notes\n");
    assert_has(
        &agent.call("push_files", json!({ "target": "dev", "local": ".env" }))["summary"],
        "Rule secret-files",
    );
    assert_has(
        &agent.call("configure_project", json!({ "include": [".env"] }))["error"]["message"],
        "holds secrets",
    );
    lab.cli(&["init", "--include", ".env"]);
    assert_has(lab.cli(&["run", "--on", "dev", "--sync", "--", "true"]), "sent with their secrets: .env");
    assert_eq!(
        agent.call("run_command", json!({ "target": "dev", "command": "cat .env", "sync": true }))["state"],
        "awaiting_approval"
    );

    lab.current = lab.path("");
    assert_has(
        &lab.mcp().call("push_files", json!({ "target": "dev", "local": "project" }))["error"]["message"],
        "it has none",
    );
    let mut rooted = Mcp::connect(&mut lab.command(&["mcp", "--root", "~/outside"]));
    assert_eq!(
        rooted.call("push_files", json!({ "target": "dev" }))["transfer"]["remote"],
        "~/runward/outside"
    );
}

#[test]
fn the_project_s_file_is_made_checked_and_changed_with_its_comments() {
    let lab = lab();
    let mut agent = lab.mcp();
    let checked = agent.call("configure_project", json!({}));
    assert_eq!(
        (&checked["files"], &checked["changed"], lab.read("runward.toml")),
        (&json!(1), &json!(false), String::new())
    );
    assert_has(lab.cli(&["init"]), "Wrote ");
    assert_has(lab.cli(&["init"]), "is in order");
    lab.shell("echo 'exclude = [\"*.log\"] # Noise.' >>runward.toml");
    agent.call("configure_project", json!({ "remote": "work/app", "exclude": "app", "dry_run": true }));
    assert!(!lab.read("runward.toml").contains("work/app"));
    agent.call("configure_project", json!({ "remote": "work/app", "exclude": "app" }));
    assert_has(
        lab.read("runward.toml"),
        "[sync]\nexclude = [\"*.log\", \"app\"] # Noise.\nremote = \"~/work/app\"\n",
    );
    lab.transfer("push", &[]);
    assert_eq!(lab.run("ls; basename $PWD").stdout, "runward.toml\napp\n");

    fs::write(lab.project("runward.toml"), "[sync]\nexclud = []\n").unwrap();
    assert_has(lab.cli(&["push", "--on", "dev"]), "runward.toml, line 2: unknown key `exclud`");
    assert_has(
        &agent.call("configure_project", json!({ "remote": "x" }))["error"]["fix"],
        "Did you mean `exclude`",
    );
}

#[test]
fn a_server_that_starts_below_the_project_keeps_to_its_excludes() {
    let mut lab = lab();
    lab.write(&[("part/code", ""), ("part/private/data", "")]);
    lab.cli(&["init", "--exclude", "private/"]);
    lab.current = lab.project("part");
    assert_eq!(
        lab.mcp().call("push_files", json!({ "target": "dev" }))["stdout"],
        "new code\nskipped private/: excluded\n"
    );
}
