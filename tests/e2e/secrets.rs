//! Secrets that runs are given.

use std::fs;
use std::process::Command;

use runward_tests::{Lab, until};
use serde_json::json;

use crate::{assert_has, await_file, text};

const CANARY: &str = "c4n'ary/[$e]\\cret.*é";

fn bind(lab: Lab) -> Lab {
    lab.configure("[secrets.TOKEN]\ntargets = ['dev', 'sandbox']\n");
    lab.set_secret("TOKEN", CANARY);
    lab
}

fn stars() -> String {
    "*".repeat(CANARY.len())
}

/// The lab's files that hold the secret, apart from the vault's own.
fn traces(lab: &Lab) -> String {
    let mut grep = Command::new("grep");
    grep.args(["-rlsF", "-D", "skip", &CANARY[4..12], "."]).current_dir(lab.path(""));
    String::from_utf8_lossy(&grep.output().unwrap().stdout)
        .replace("./runward/state/sandbox/secrets/TOKEN\n", "")
}

fn assert_in_no_arguments() {
    for process in fs::read_dir("/proc").unwrap().flatten() {
        let arguments = fs::read(process.path().join("cmdline")).unwrap_or_default();
        let arguments = String::from_utf8_lossy(&arguments);
        assert!(!arguments.contains(&CANARY[4..12]) || arguments.starts_with("grep\0-rlsF"), "{arguments}");
    }
}

#[test]
fn a_secret_reaches_its_run_and_is_found_nowhere_else() {
    let lab = bind(Lab::sandbox());
    let line = "printf %s \"$TOKEN\" | wc -c; printf '%s\\n' \"a $TOKEN b\"; printf %s \"$TOKEN\" >&2; sleep 600 & wait";
    for options in [&["--on", "dev"][..], &["--on", "dev", "--tty"], &[]] {
        let start = || {
            let run = lab.json(&[&["run", "--detach", "--secret", "TOKEN"], options, &["--", line]].concat());
            until("it has printed", || lab.cli(&["logs", text(&run["run_id"])]).stdout.contains(" b"));
            run
        };
        let run = std::thread::scope(|scope| {
            let starting = scope.spawn(start);
            while !starting.is_finished() {
                assert_in_no_arguments();
            }
            starting.join().unwrap()
        });
        assert_in_no_arguments();
        let id = text(&run["run_id"]);
        lab.cli(&["stop", id]);
        let logs = lab.cli(&["logs", id]);
        let output = (logs.stdout + &logs.stderr).replace('\r', "");
        assert!(output.starts_with(&format!("{}\na {1} b\n{1}", CANARY.len(), stars())), "{output}");
        assert_eq!(lab.evidence(id)[0]["secrets"], json!(["TOKEN"]));
        assert_eq!(traces(&lab), "");
    }
}

#[test]
fn a_secret_stays_masked_across_reads_a_restart_and_its_own_change() {
    let lab = bind(Lab::default());
    let line = format!(
        "printf 'one %.6s' \"$TOKEN\"; {}; printf '%s two %s' \"${{TOKEN#??????}}\" \"$TOKEN\"; {}; printf ' c4'",
        await_file("rest"),
        await_file("end")
    );
    let run = lab.mcp().call(
        "run_command",
        json!({ "target": "dev", "command": line, "secrets": ["TOKEN"], "wait_seconds": 0 }),
    );
    let id = text(&run["run_id"]);
    lab.await_field(id, "stdout", "one ");
    lab.set_secret("TOKEN", "another value");
    lab.kill_daemon();
    lab.signal("rest");
    lab.await_field(id, "stdout", format!("one {0} two {0}", stars()));
    lab.signal("end");
    assert_eq!(lab.cli(&["wait", id]).stdout, format!("one {0} two {0} c4", stars()));
}

#[test]
fn the_node_masks_its_own_copy_while_nobody_is_connected() {
    let lab = bind(Lab::default());
    let line = format!("{}; printf '\\0%s' \"$TOKEN\"", await_file("go"));
    let id = lab.json(&["run", "--on", "dev", "--detach", "--secret", "TOKEN", "--", &line])["run_id"].take();
    lab.kill_daemon();
    lab.signal("go");
    let log = format!(".runward/runs/{}/stdout", text(&id));
    until("the node has masked it", || lab.on_node(&log) == format!("\0{}", stars()));
}

#[test]
fn a_secret_is_given_only_where_it_is_bound_and_masked_in_other_runs_there() {
    let lab = bind(Lab::default());
    lab.configure(
        "[secrets.UNSET]\ntargets = ['dev']\n[secrets.OPS]\ntargets = ['prod']\ncallers = ['cli:*']\n",
    );
    lab.set_secret("OPS", "for people");
    let mut agent = lab.mcp();
    let mut ask = |target, name| {
        agent.call("run_command", json!({ "target": target, "command": "df", "secrets": [name] }))
    };
    for (target, name) in [("prod", "TOKEN"), ("prod", "OPS"), ("dev", "OTHER")] {
        assert_has(&ask(target, name)["summary"], &format!("The secret {name} is not bound to {target}"));
    }
    assert_has(&ask("dev", "UNSET")["error"]["fix"], "runward secret set UNSET");
    assert!(!ask("dev", "TOKEN=a-value").to_string().contains("a-value"));
    assert_eq!(lab.cli(&["run", "--on", "prod", "--secret", "OPS", "--", "df"]).code, 75);

    assert_eq!(lab.run("echo \"[$TOKEN]\"").stdout, "[]\n");
    lab.cli(&["run", "--on", "dev", "--secret", "TOKEN", "--", "printf %s \"$TOKEN\" >kept"]);
    assert_eq!((lab.on_node("kept"), lab.run("cat kept").stdout), (CANARY.into(), stars()));
}

#[test]
fn neither_colours_nor_the_end_of_a_run_split_a_secret_past_the_mask() {
    let lab = bind(Lab::default());
    let run = |line| lab.json(&["run", "--on", "dev", "--secret", "TOKEN", "--", line])["stdout"].take();
    assert_eq!(text(&run("printenv TOKEN | grep --color=always ary")).trim_start_matches('*'), "\n");
    assert_eq!(run("printf %.10s \"$TOKEN\"; sleep 600 &"), "**********");
    assert_eq!(run("printf basic; sleep 600 &"), "basic");
    let late =
        "printf %.2s \"$TOKEN\"; (until [ -e gate ]; do sleep 0.05; done; echo \"${TOKEN:2}\"; touch told) &";
    let late = lab.json(&["run", "--on", "dev", "--secret", "TOKEN", "--", late]);
    lab.run("touch gate; until [ -e told ]; do sleep 0.05; done");
    until("the rest is here, and masked", || {
        lab.cli(&["logs", text(&late["run_id"])]).stdout == format!("c4{}\n", &stars()[2..])
    });
}

#[test]
fn log_of_a_lost_run_leaves_no_secret_on_the_node() {
    let lab = bind(Lab::default());
    let run_id = lab.start_with("--on dev --secret TOKEN", "printf '%s\\n' \"$TOKEN\"; sleep 600");
    lab.await_field(&run_id, "stdout", format!("{}\n", stars()));
    lab.kill_daemon();
    lab.sshd.kill_everything();
    lab.await_field(&run_id, "state", "lost");
    until("no file has the secret", || traces(&lab).is_empty());
    assert_eq!(lab.cli(&["logs", &run_id]).stdout, format!("{}\n", stars()));
}
