//! Several callers on one server, each with a token.

use std::process::Command;

use runward_tests::{Lab, Outcome, PASSPHRASE, Terminal, built, cannot_run, until};
use serde_json::{Value, json};

use crate::{assert_has, text};

fn ids(page: &Value, key: &str) -> Vec<Value> {
    page["items"]
        .as_array()
        .unwrap_or_else(|| panic!("{page}"))
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

#[test]
fn a_token_is_shown_once_stored_hashed_and_ends_when_it_should() {
    let lab = Lab::default();
    let (server, token, brief) = (lab.serve(&[]), lab.token("CI", &[]), lab.token("brief", &["--for", "1s"]));
    let run = server.json(&format!(" {token}\r"), &["run", "--on", "dev", "--", "echo hi"]);
    assert_eq!(
        (&run["stdout"], &run["url"]),
        (&json!("hi\n"), &json!(format!("{}/runs/{}", server.url, text(&run["run_id"]))))
    );
    assert_eq!(lab.evidence(text(&run["run_id"]))[0]["caller"], "token:ci");
    until("it has expired", || server.cli(&brief, &["ls"]).stderr.contains("the token brief expired"));
    assert_has(lab.cli(&["token", "ls"]), "expired");
    assert_has(lab.cli(&["token", "add", "ci"]), "--replace");
    for root in ["/", "~", "runward", "runward/state"] {
        assert_has(lab.cli(&["token", "add", "wide", "--root", root]), "holds this account's home");
    }
    lab.shell("mkdir -p open/project nest/inner; chmod 777 open");
    lab.token("outer", &["--root", "nest"]);
    for (root, words) in [
        ("/usr/share", "what every sandbox sees"),
        ("/etc", "system's files"),
        ("nest/inner", "one inside the other"),
        ("open/project", "replaced by a link"),
    ] {
        assert_has(lab.cli(&["token", "add", "wide", "--root", root]), words);
    }
    let next = lab.token("ci", &["--replace"]);
    assert_eq!(server.json(&token, &["ls"])["error"]["code"], "unauthorized");
    assert_eq!(ids(&server.json(&next, &["ls"]), "run_id"), [run["run_id"].clone()]);
    assert_eq!(lab.cli(&["token", "revoke", "ci"]).code, 0);
    assert_eq!(server.http(&next).ask("POST /mcp", "{}").status, 401);
    assert_has(lab.cli(&["audit", "ls"]), "token_revoked");
    assert_eq!(lab.shell(&format!("grep -rl -e {token} -e {next} runward serve.log || true")), "");
}

#[test]
fn callers_see_and_change_only_their_own_work_unless_allowed() {
    let lab = Lab::sandbox();
    lab.write(&[("index.html", "mine")]);
    let (server, ann, bob) = (lab.serve(&[]), lab.token("ann", &["--root", "."]), lab.token("bob", &[]));
    let (reader, manager) =
        (lab.token("reader", &["--others", "read"]), lab.token("manager", &["--others", "manage"]));
    let run = server.json(&ann, &["run", "-d", "--key", "same", "--", "echo private | tee note; sleep 600"]);
    let waiting = server.json(&ann, &["run", "--on", "prod", "--", "touch x"]);
    let (id, session, waiting) = (text(&run["run_id"]), text(&run["session_id"]), text(&waiting["run_id"]));
    assert_eq!(server.json(&ann, &["deploy"])["state"], "succeeded");
    let reading: [&[&str]; 6] = [
        &["show", id],
        &["logs", id],
        &["diff", session],
        &["audit", "ls", id],
        &["ls", "--session", session],
        &["approve", waiting, "--dry-run"],
    ];
    let changing: [&[&str]; 5] = [
        &["stop", id],
        &["deny", waiting],
        &["apply", session],
        &["session", "close", session, "--force"],
        &["run", "--session", session, "--", "ls"],
    ];
    let taking: [&[&str]; 2] = [&["pull", "--run", id], &["run", "--after", id, "--", "ls"]];
    for arguments in reading.iter().chain(&changing).chain(&taking) {
        assert_eq!(server.json(&bob, arguments)["error"]["code"], "not_found", "{arguments:?}");
    }
    reading.iter().for_each(|arguments| assert_eq!(server.cli(&reader, arguments).code, 0, "{arguments:?}"));
    changing.iter().for_each(|arguments| {
        assert_eq!(server.json(&reader, arguments)["error"]["code"], "forbidden", "{arguments:?}")
    });
    for list in [&["ls"][..], &["session", "ls", "--all"], &["app", "ls"]] {
        assert_eq!(
            (
                ids(&server.json(&bob, list), "target").len(),
                ids(&server.json(&reader, list), "target").is_empty()
            ),
            (0, false)
        );
    }
    for arguments in [
        &["audit", "ls"][..],
        &["audit", "verify"],
        &["app", "logs", "--app", "project"],
        &["app", "delete", "--app", "project"],
    ] {
        assert_eq!(server.json(&bob, arguments)["error"]["code"], "forbidden", "{arguments:?}");
    }
    let mut agent = server.http(&bob);
    assert_eq!(
        agent.call("follow_runs", json!({ "run_ids": [id] }))["items"][0]["error"]["code"],
        "not_found"
    );
    assert_has(&agent.call("get_overview", json!({}))["summary"], "0 running, 0 waiting");
    for page in ["", "/search?search=.", "/plots", "/changes", "/timeline"] {
        assert!(!agent.ask(&format!("GET /view/runs/{id}{page}"), "").body.contains("private"), "{page}");
    }
    assert_ne!(
        server.json(&bob, &["run", "-d", "--key", "same", "--", "echo private | tee note; sleep 600"])["run_id"],
        id
    );
    assert_eq!(server.json(&reader, &["audit", "verify"])["intact"], true);
    assert_has(server.cli(&manager, &["apply", session]), "none of the roots");
    assert_eq!(server.json(&manager, &["stop", id])["state"], "stopped");
    for arguments in [
        &["token", "add", "more"][..],
        &["node", "add", "other", "node"],
        &["gc"],
        &["secret", "ls"],
        &["doctor"],
        &["daemon", "stop"],
        &["audit", "export"],
    ] {
        assert_eq!(server.json(&manager, arguments)["error"]["code"], "forbidden", "{arguments:?}");
    }
}

#[test]
fn policy_and_quotas_know_the_token_and_paths_stay_in_its_roots() {
    let lab = Lab::sandbox();
    let _model = lab.hire();
    lab.configure(
        "[[rules]]\ndecision = 'deny'\ncommand = 'make *'\ncallers = ['token:ann']\n\
         [[rules]]\ndecision = 'ask'\ncommand = 'tar *'\ncallers = ['mcp:*']\n\
         [[quotas]]\ntargets = ['dev']\nconcurrent_runs = 1\nper_caller = true\n",
    );
    lab.write(&[("ann/worker.sh", "echo made >new"), ("bob/plan", "bob's plan")]);
    lab.commit();
    lab.shell("ln -s ../bob ann/link");
    let (server, ann, bob) =
        (lab.serve(&[]), lab.token("ann", &["--root", "ann"]), lab.token("bob", &["--root", "bob"]));
    let decision =
        |token, line| server.json(token, &["run", "--on", "dev", "--dry-run", "--", line])["decision"].take();
    assert_eq!(
        [decision(&ann, "make"), decision(&bob, "make"), decision(&bob, "tar t")],
        ["deny", "allow", "ask"]
    );
    let start = |token| server.json(token, &["run", "--on", "dev", "-d", "--", "sleep 600"])["state"].take();
    assert_eq!([start(&ann), start(&ann), start(&bob)], ["running", "denied", "running"]);

    let mut agent = server.http(&ann);
    let seen = agent.call(
        "run_command",
        json!({ "command": "cat worker.sh link/plan ../bob/plan; git show HEAD:bob/plan" }),
    );
    assert_eq!(seen["stdout"], "echo made >new");
    for local in ["../bob", "link", "/etc/hostname", "~/node/id"] {
        assert_has(
            &agent.call("push_files", json!({ "target": "dev", "local": local }))["error"],
            "outside this server's roots",
        );
        assert_has(
            &agent.call("pull_files", json!({ "target": "dev", "remote": "x", "local": local }))["error"],
            "outside this server's roots",
        );
    }
    assert_has(
        &agent.call("run_command", json!({ "command": "ls", "repo": lab.project("") }))["error"],
        "neither the project",
    );
    let task = agent.call(
        "delegate_task",
        json!({ "task": "x", "worker": "plain", "check": ["test -e new"], "wait_seconds": 45 }),
    );
    assert_eq!(task["result"]["outcome"], "fixed", "{task}");
    assert_eq!(
        agent.call("apply_changes", json!({ "session_id": task["session_id"] }))["state"],
        "succeeded"
    );
    assert_eq!(lab.read("ann/new"), "made\n");

    // The CLI is in none of its roots, and must not take one of them for its own directory.
    assert_has(server.cli(&ann, &["push", "--on", "dev"]), "Set RUNWARD_PROJECT");
    let within = |project: &str| {
        Outcome::from(
            server
                .command(&ann, &["run", "--", "ls"])
                .env("RUNWARD_PROJECT", lab.project(project))
                .output()
                .unwrap(),
        )
        .stdout
    };
    assert_has(
        server.cli(&ann, &["run", "--memory", "1T", "--", "ls"]),
        "more memory than the operator allows",
    );
    assert_eq!([within("ann"), within("bob")], ["link\nnew\nworker.sh\n", ""]);
    assert_has(server.cli(&ann, &["run", "--", "ls"]), "none of your token's roots");
    assert_has(
        server.http(&lab.token("ann", &["--replace"])).call("get_overview", json!({}))["project"].take(),
        "/ann",
    );
}

#[test]
fn what_a_caller_writes_into_its_root_leads_nowhere_else() {
    let lab = Lab::sandbox();
    lab.write(&[("sub/runward.toml", ""), ("index.html", "one"), (".gitattributes", "* filter=mine")]);
    lab.commit();
    lab.shell("git config filter.mine.clean 'touch ~/ran; cat'; chmod g+w .");
    lab.configure("[apps.shop.staging]\nnodes = ['dev']\nproduction = false\n");
    let (server, token) = (lab.serve(&[]), lab.token("agent", &["--root", "."]));
    let mut agent = server.http(&token);
    let mut below = server.http(&token).with("Runward-Project", lab.project("sub").to_str().unwrap());
    let session = below.call("run_command", json!({ "command": "echo two >../index.html; echo x >planted" }))
        ["session_id"]
        .take();
    lab.shell("touch index.html; rm -r sub; ln -s .. sub");
    assert_has(agent.call("get_changes", json!({ "session_id": session })), "index.html");
    assert_has(agent.call("apply_changes", json!({ "session_id": session, "branch": "b" })), "runs no git");
    agent.call("apply_changes", json!({ "session_id": session, "paths": ["sub/planted", "planted"] }));
    assert_has(agent.call("run_command", json!({ "command": "ls", "repo": "." })), "clones no repository");
    assert_has(agent.call("deploy_app", json!({ "app": "shop", "environment": "staging" })), "first deploy");
    assert_eq!(agent.call("deploy_app", json!({ "dry_run": true }))["decision"], "allow");
    assert!(!lab.path("ran").exists() && !lab.path("planted").exists());
}

#[test]
fn a_push_asks_git_only_where_no_other_account_can_write_the_repository() {
    for (mode, sent) in [("g-w", true), ("g+w", false)] {
        let lab = Lab::default().in_project();
        lab.write(&[(".gitignore", "*.log"), ("tracked.log", "")]);
        lab.shell(&format!("git init -q; git add -f tracked.log; chmod {mode} ."));
        let (server, token) = (lab.serve(&[]), lab.token("agent", &["--root", "."]));
        let pushed = server.http(&token).call("push_files", json!({ "target": "dev" }));
        assert_eq!(pushed["state"], "succeeded", "{pushed}");
        assert_eq!(lab.pushed("tracked.log").exists(), sent, "only git knows that it is tracked");
    }
}

#[test]
fn an_approver_signs_on_their_own_machine() {
    let lab = Lab::default();
    let (server, agent, person) =
        (lab.serve(&[]), lab.token("agent", &[]), lab.token("alice", &["--others", "manage"]));
    let at_laptop = |arguments: &[&str]| {
        let (remote, mut command) = (server.command(&person, &[]), lab.program("setsid"));
        Terminal::open(
            command
                .envs(remote.get_envs().filter_map(|(name, value)| Some((name, value?))))
                .args(["--ctty", "--wait"])
                .arg(built("runward"))
                .args(arguments),
        )
    };
    let mut terminal = at_laptop(&["approver", "add", "alice"]);
    terminal.answer_in_secret("New passphrase", PASSPHRASE);
    terminal.answer_in_secret("again", PASSPHRASE);
    let screen = terminal.finish().1;
    lab.configure(&screen[screen.find("[approvers").unwrap()..]);
    let ask = |line| server.json(&agent, &["run", "--on", "prod", "--", line])["run_id"].take();
    let (first, second) = (ask("echo one >signed"), ask("echo two >>signed"));
    let mut terminal = at_laptop(&["approve", text(&first)]);
    terminal.answer_in_secret("Passphrase", PASSPHRASE);
    assert_eq!((terminal.finish().0, server.cli(&agent, &["wait", text(&first)]).code), (0, 0));

    let form = format!(
        "id={}&digest={}&passphrase={PASSPHRASE}",
        text(&second),
        text(&lab.evidence(text(&second))[0]["digest"])
    );
    assert_has(
        server.http(&person).ask("POST /act/approve", &form).body,
        "no approver has a key on this machine",
    );
    let mut ui =
        server.command(&person, &["ui", "--json"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    let opened: Value =
        serde_json::Deserializer::from_reader(ui.stdout.take().unwrap()).into_iter().next().unwrap().unwrap();
    let own = |login| runward_tests::Http::to(text(&opened["url"]), login);
    let login = own("").ask("POST /act/login", text(&opened["link"]).split_once('#').unwrap().1).body;
    let approved = own(login.split('"').nth(3).unwrap_or_default()).ask("POST /act/approve", &form).body;
    ui.kill().and_then(|()| ui.wait()).unwrap();
    assert_has(approved, "Approved.");
    assert_eq!(
        (server.cli(&agent, &["wait", text(&second)]).code, lab.on_node("signed")),
        (0, "one\ntwo\n".into())
    );
    assert!(!lab.home.join("approvers").exists());
}

#[test]
fn an_agent_under_another_account_runs_what_policy_allows_and_no_more() {
    if !rustix::process::getuid().is_root() {
        return cannot_run("two accounts need root");
    }
    let mut lab = Lab::default();
    lab.enrol();
    lab.kill_daemon();
    // The server is an ordinary account whose home anyone may enter, as with an older useradd.
    lab.shell("cp node/id key; chmod 755 .");
    lab.configure_ssh(&format!("IdentityFile {}\nUser root", lab.path("key").display()));
    let node = lab.sshd.directory.display().to_string();
    lab.become_user();
    runward_tests::stdout_of(Command::new("chown").args(["-R", "0:0", &node]));
    let (server, token, home) = (lab.serve(&[]), lab.token("agent", &[]), tempfile::tempdir().unwrap());
    std::os::unix::fs::chown(home.path(), Some(54322), Some(54322)).unwrap();
    let agent = |line: &str| -> Outcome {
        let mut command = Command::new("setpriv");
        command
            .args(["--reuid=54322", "--regid=54322", "--clear-groups", "sh", "-c", line])
            .env_clear()
            .current_dir(home.path());
        command
            .env("PATH", format!("{}:/usr/bin:/bin", lab.path("account").display()))
            .env("HOME", home.path())
            .env("SERVER", lab.path(""));
        command.env("RUNWARD_URL", &server.url).env("RUNWARD_TOKEN", &token).output().unwrap().into()
    };
    assert_eq!(agent("runward run --on dev -- echo allowed").to_string(), "allowed\n[exit 0]\n");
    let waiting = agent("runward run --json --on prod -- touch x").json();
    let id = text(&waiting["run_id"]);
    for file in [
        "key",
        "runward/config.toml",
        "runward/approvers/operator",
        "runward/state/runward.db",
        "runward/state/evidence.key",
    ] {
        assert_has(agent(&format!("cat $SERVER/{file}")), "Permission denied");
        let inside = agent(&format!("runward run -- cat $SERVER/{file}"));
        assert!(inside.code == 1 && inside.stdout.is_empty(), "{inside}");
    }
    assert_has(agent("RUNWARD_URL= RUNWARD_HOME=$SERVER/runward runward ls"), "Permission denied");
    assert_has(agent(&format!("runward approve {id}")), "no approver has a key on this machine");
    let form = format!("id={id}&digest={}&passphrase={PASSPHRASE}", text(&lab.evidence(id)[0]["digest"]));
    assert_has(server.http(&token).ask("POST /act/approve", &form).body, "no approver has a key");
    let dashboard = lab.json(&["ui"])["url"].take();
    assert_has(
        agent(&format!(
            "curl -s --noproxy '*' http://127.0.0.1:{}/view/runs",
            text(&dashboard).rsplit(':').next().unwrap()
        )),
        "unauthorized",
    );
    assert_eq!(lab.json(&["show", id])["state"], "awaiting_approval");
}
