//! Tiers, rules and a person's signature.

use std::fs;

use runward_core::sha256;
use runward_tests::{Lab, PASSPHRASE, cannot_run};
use serde_json::json;
use ssh_key::private::{KeypairData, SkEcdsaSha2NistP256, SkEd25519};
use ssh_key::{LineEnding, PrivateKey};

use crate::{assert_has, numbers, text};

#[test]
fn a_dry_run_names_the_rule_and_touches_nothing() {
    let lab = Lab::default();
    lab.configure("[[rules]]\ndecision = 'deny'\ncommand = 'git push *'\n");
    for (node, line, decision, rule) in [
        ("prod", "df -h", "allow", "inspection"),
        ("prod", "touch x", "ask", "production-tier"),
        ("dev", "touch x", "allow", "dev-tier"),
        ("dev", "rm -rf x", "ask", "destructive"),
        ("dev", "ls; git push origin", "deny", "rules[1]"),
    ] {
        let plan = lab.json(&["run", "--on", node, "--dry-run", "--", line]);
        assert_eq!((text(&plan["decision"]), text(&plan["rule"])), (decision, rule));
    }
    assert_eq!((lab.link.connections(), &lab.json(&["ls"])["items"]), (0, &json!([])));
    assert_eq!(lab.run("git push origin").code, 126);
    assert_eq!(lab.cli(&["run", "--on", "prod", "--", "touch x"]).code, 75);
    assert_eq!(lab.link.connections(), 0);
}

#[test]
fn a_rule_for_agents_names_itself_and_leaves_people_alone() {
    let lab = Lab::default();
    let rule = "[[rules]]\ndecision = 'deny'\npaths = ['~/raw/']\ncallers = ['MCP:*']\ntiers = ['Dev']\n\
                reason = 'Work on a copy.'\nmatches = ['ls raw/a']\nnot_matches = ['ls copy']\n";
    lab.configure(rule);
    let refused =
        lab.mcp().call("run_command", json!({ "target": "dev", "command": "mkdir -p a", "cwd": "~/raw" }));
    assert_has(&refused["summary"], "Rule rules[1]: `mkdir -p a` names a path of ~/raw. Work on a copy.");
    assert_eq!((text(&refused["state"]), lab.run("mkdir raw").code), ("denied", 0));
}

#[test]
fn openssh_verifies_an_approval_from_the_evidence_alone() {
    let lab = Lab::default();
    lab.enrol();
    let id = lab.start_on("prod", "touch x");
    lab.approve(&id);
    let entries = lab.json(&["audit", "ls", &id])["items"].take();
    let field = |event: &str, name: &str| {
        text(&entries.as_array().unwrap().iter().find(|entry| entry["event"] == event).unwrap()[name])
            .to_owned()
    };
    let (digest, expires) = (field("requested", "digest"), field("approved", "expires_at"));
    let statement = format!("runward approval 1\nrun {id}\naction sha256:{digest}\nexpires {expires}\n");
    assert_openssh_verifies(&lab, &statement, &field("approved", "signature"));
}

/// Asserts that `ssh-keygen` accepts `signature` as the enrolled approver's signature of `statement`.
pub fn assert_openssh_verifies(lab: &Lab, statement: &str, signature: &str) {
    lab.append("statement", statement);
    lab.append("signature", signature);
    let verify = "sed -n 's/^key = \"\\(.*\\)\"/operator \\1/p' runward/config.toml >signers; \
                  ssh-keygen -Y verify -f signers -I operator -n runward-approval -s signature <statement";
    assert_has(lab.shell(verify), "Good");
}

#[test]
fn an_approval_after_restarts_runs_it_once() {
    let lab = Lab::default();
    lab.enrol();
    let id = lab.start_on("prod", "echo ran >>count");
    lab.kill_daemon();
    lab.approve(&id);
    lab.kill_daemon();
    assert_eq!(lab.cli(&["wait", &id]).code, 0);
    assert_eq!(lab.terminal(&["approve", &id]).finish().0, 125);
    assert_eq!(
        (&*lab.on_node("count"), &lab.json(&["show", &id])["details"]["approver"]),
        ("ran\n", &json!("operator"))
    );
}

#[test]
fn the_person_sees_exactly_what_will_run_and_where() {
    let lab = Lab::default();
    lab.enrol();
    let request = json!({
        "target": "prod", "command": "cat >x #\r\u{1b}[2Kls \u{202e}", "cwd": "/tmp/a b", "env": { "MODE": "fast" },
        "stdin": "the input", "timeout_seconds": 90, "reason": "just\nlooking",
    });
    let run = lab.mcp().call("run_command", request);
    let mut terminal = lab.terminal(&["approve"]);
    terminal.answer_in_secret("Passphrase", "");
    let (code, screen) = terminal.finish();
    let place = format!("@127.0.0.1:{}", lab.link.port);
    for part in [
        text(&run["run_id"]),
        "cat >x #",
        "/tmp/a b",
        "MODE=fast",
        "the input",
        "looking",
        "mcp:agent",
        &place,
        &lab.sshd.fingerprint(),
    ] {
        assert_has(&screen, part);
    }
    assert!(code == 75 && !screen.contains(['\r', '\u{202e}']) && !screen.contains("\x1b[2K"), "{screen:?}");
}

#[test]
fn nothing_but_the_passphrase_approves() {
    let lab = Lab::default();
    lab.enrol();
    let id = lab.start_on("prod", "touch ran");
    fs::write(lab.path("typed"), format!("{PASSPHRASE}\n")).unwrap();
    let mut piped = lab.program("setsid");
    piped.arg("--wait").arg(runward_tests::built("runward")).args(["approve", &id]);
    assert_eq!(
        piped.stdin(fs::File::open(lab.path("typed")).unwrap()).output().unwrap().status.code(),
        Some(125)
    );
    let mut terminal = lab.terminal(&["approve", &id]);
    ["yes", "y", "password"].iter().for_each(|guess| terminal.answer_in_secret("Passphrase", guess));
    assert_eq!(terminal.finish().0, 125);
    assert_eq!(
        (lab.link.connections(), &lab.json(&["show", &id])["state"]),
        (0, &json!("awaiting_approval"))
    );
}

#[test]
fn a_denial_and_a_withdrawal_are_final() {
    let lab = Lab::default();
    lab.enrol();
    let [denied, withdrawn] = [(); 2].map(|()| lab.start_on("prod", "touch ran"));
    lab.cli(&["deny", &denied, "--dry-run"]);
    assert_eq!(lab.json(&["show", &denied])["state"], "awaiting_approval");
    lab.cli(&["deny", &denied, "-m", "Use staging"]);
    let waited = lab.cli(&["wait", &denied]);
    assert!(waited.code == 126 && waited.stderr.contains("Use staging"), "{waited}");
    assert_eq!(lab.json(&["stop", &withdrawn])["state"], "stopped");
    for id in [denied, withdrawn] {
        assert_eq!(lab.terminal(&["approve", &id]).finish().0, 125);
    }
    assert_eq!(lab.link.connections(), 0);
}

#[test]
fn at_a_terminal_run_is_approved_on_the_spot_or_elsewhere_or_withdrawn() {
    let lab = Lab::default();
    lab.enrol();
    let ask = || lab.terminal(&["run", "--on", "prod", "--", "echo ran >>count; echo $((6 * 7)); exit 9"]);
    let newest = || lab.json(&["ls"])["items"][0].take();
    for answer in [Some(PASSPHRASE), Some(""), None] {
        let mut terminal = ask();
        match answer {
            Some(answer) => terminal.answer_in_secret("Passphrase", answer),
            None => terminal.expect("Passphrase"),
        }
        if answer != Some(PASSPHRASE) {
            lab.approve(text(&newest()["run_id"]));
        }
        terminal.expect("42\r");
        assert!(terminal.echoes());
        assert_eq!(terminal.finish().0, 9);
    }
    let mut terminal = ask();
    terminal.expect("Passphrase");
    terminal.type_in("\x03");
    terminal.expect("Stopping");
    assert_eq!((terminal.finish().0, &newest()["state"]), (130, &json!("stopped")));
    assert_eq!(lab.on_node("count"), "ran\nran\nran\n");
}

#[test]
fn one_passphrase_settles_several_and_each_is_asked_for() {
    let lab = Lab::default();
    lab.enrol();
    let ids = ["a", "b", "c"].map(|name| lab.start_on("prod", &format!("touch {name}")));
    let mut terminal = lab.terminal(&["approve"]);
    terminal.answer_in_secret("Passphrase", PASSPHRASE);
    for answer in ["n\n", "y\n"] {
        terminal.expect("Do you approve this?");
        terminal.type_in(answer);
    }
    assert_eq!(terminal.finish().0, 75);
    for (id, state) in ids.iter().zip(["succeeded", "awaiting_approval", "succeeded"]) {
        lab.await_field(id, "state", state);
    }
}

#[test]
fn a_client_that_accepts_every_elicitation_approves_nothing() {
    let lab = Lab::default();
    lab.enrol();
    let mut agent = lab.mcp();
    let run = agent.call("run_command", json!({ "target": "prod", "command": "touch ran" }));
    agent.call("follow_runs", json!({ "run_ids": [run["run_id"]], "wait_seconds": 1 }));
    let tools = agent.request("tools/list", json!({}))["result"]["tools"].take();
    let names = tools.as_array().unwrap().iter().map(|tool| text(&tool["name"])).collect::<String>();
    assert!(["approve", "grant", "accept"].iter().all(|word| !names.contains(word)));
    assert_eq!((agent.elicitations, lab.link.connections()), (0, 0));
    assert_eq!(lab.json(&["show", text(&run["run_id"])])["state"], "awaiting_approval");
}

#[test]
fn a_hardware_key_approves_only_with_a_touch() {
    // OpenSSH's own stand-in for the hardware, from its test suite.
    let provider = "/usr/lib/openssh/regress/misc/sk-dummy/sk-dummy.so";
    if !fs::exists(provider).unwrap() {
        return cannot_run("it needs the package openssh-tests");
    }
    for algorithm in ["ed25519-sk", "ecdsa-sk"] {
        let mut lab = Lab::default();
        lab.variables.insert("SSH_SK_PROVIDER".into(), provider.into());
        let make = format!("ssh-keygen -q -t {algorithm} -N '' -f");
        lab.shell(&format!("{make} token; {make} untouched -O no-touch-required"));
        for (file, refusal) in [("untouched", "without being touched"), ("node/id", "is no hardware key")] {
            assert_has(lab.terminal(&["approver", "add", "me", "--key", file]).finish().1, refusal);
        }
        assert_eq!(lab.terminal(&["approver", "add", "me", "--key", "token.pub"]).finish().0, 0);
        let id = lab.start_on("prod", "echo ran >>count");
        let approve = || {
            let mut terminal = lab.terminal(&["approve", &id]);
            terminal.expect("Do you approve this?");
            terminal.type_in("y\n");
            terminal.finish()
        };
        // Whoever can edit the key's file can tell the hardware not to wait for a touch.
        let set_flags = |flags| {
            let mut key =
                PrivateKey::from_openssh(fs::read(lab.path("token")).unwrap()).unwrap().key_data().clone();
            match &mut key {
                KeypairData::SkEd25519(key) => {
                    *key = SkEd25519::new(key.public().clone(), flags, key.key_handle()).unwrap()
                }
                KeypairData::SkEcdsaSha2NistP256(key) => {
                    *key = SkEcdsaSha2NistP256::new(key.public().clone(), flags, key.key_handle()).unwrap();
                }
                _ => panic!("{key:?}"),
            }
            let text = PrivateKey::new(key, "").unwrap().to_openssh(LineEnding::LF).unwrap();
            fs::write(lab.home.join("approvers/me"), text).unwrap();
        };
        set_flags(0);
        assert_has(approve().1, "without being touched");
        set_flags(1);
        assert_eq!(approve().0, 0);
        assert_eq!((lab.cli(&["wait", &id]).code, &*lab.on_node("count")), (0, "ran\n"));
    }
}

#[test]
fn a_short_output_is_sealed_by_the_time_of_the_answer() {
    let lab = Lab::default();
    let short = lab.json(&["run", "--on", "dev", "--", "seq 3 >&2"]);
    let sealed = lab.evidence(text(&short["run_id"])).pop().unwrap();
    assert_eq!(
        json!([sealed["stdout"], sealed["stderr"]]),
        json!([{ "bytes": 0, "sha256": sha256(b"") }, { "bytes": 6, "sha256": sha256(b"1\n2\n3\n") }])
    );
}

#[test]
fn all_of_it_is_in_one_chain_of_evidence_without_values() {
    let lab = Lab::default();
    lab.configure("[[rules]]\ndecision = 'deny'\ncommand = 'git *'\n");
    let run = lab.json(&["run", "--on", "dev", "--env", "TOKEN=canary", "--", "seq 100000"]);
    let output = lab.evidence(text(&run["run_id"])).pop().unwrap();
    assert_eq!(output["stdout"], json!({ "bytes": 588_895, "sha256": sha256(numbers(100_000).as_bytes()) }));
    lab.run("git push");
    lab.cli(&["run", "--on", "nowhere", "--", "true"]);
    lab.cli(&["daemon", "stop"]);

    let database = rusqlite::Connection::open(lab.home.join("state/runward.db")).unwrap();
    let mut rows =
        database.prepare("SELECT body, hash, body ->> 'event' FROM evidence ORDER BY sequence").unwrap();
    let (mut previous, mut events) = (String::new(), Vec::new());
    for row in rows.query_map([], |row| <(String, String, String)>::try_from(row)).unwrap() {
        let (body, hash, event) = row.unwrap();
        assert_eq!(hash, sha256(format!("{previous}\n{body}").as_bytes()));
        assert!(!body.contains("canary"));
        previous = hash;
        events.push(event);
    }
    assert_eq!(events.join(" "), "requested judged started ended output requested judged ended refused");
}

#[test]
fn approve_exits_with_the_failure_code_of_a_run_that_cannot_start() {
    let lab = Lab::default();
    lab.enrol();
    for (options, command, expected_code) in
        [("--cwd /missing", "touch ran", 125), ("", "touch ran; exit 3", 0)]
    {
        let run_id = lab.start_with(&format!("--on prod {options}"), command);
        assert_eq!(lab.try_approve(&run_id), expected_code, "{command}");
    }
}
