//! Starting runs, and finding them again.

use std::fs;
use std::time::Duration;

use runward_tests::{Lab, Outcome, is_alive, until};
use serde_json::{Value, json};

use crate::{assert_has, await_file, text};

#[test]
fn the_exit_code_alone_decides_the_state() {
    let lab = Lab::default();
    for (line, state, code, summary) in [
        ("echo w >&2", "succeeded", 0, "Succeeded"),
        ("exit 3", "failed", 3, "exit code 3"),
        ("exit 255", "failed", 255, "exit code 255"),
        ("python3 -c 'import os; os.kill(os.getpid(), 9)'", "failed", 137, "by signal KILL"),
        ("no-such-program", "failed", 127, "exit code 127"),
    ] {
        let run = lab.json(&["run", "--on", "dev", "--", line]);
        assert_eq!((text(&run["state"]), &run["exit_code"]), (state, &json!(code)), "{line}");
        assert_has(&run["summary"], summary);
        assert_eq!(lab.run(line).code, code);
    }
    let both = lab.run("echo o; echo e >&2; echo f >/dev/stderr");
    assert_eq!((&*both.stdout, &*both.stderr), ("o\n", "e\nf\n"));
}

#[test]
fn a_command_may_kill_itself_and_its_process_group() {
    let lab = Lab::default();
    for line in ["kill -9 $$", "kill -9 0"] {
        let run = lab.json(&["run", "--on", "dev", "--", line]);
        assert_eq!((text(&run["state"]), &run["exit_code"]), ("failed", &json!(137)), "{run}");
        assert_has(&run["summary"], "by signal KILL");
    }
    assert_eq!(lab.run("echo still here").stdout, "still here\n");
}

#[test]
fn what_is_left_running_is_mentioned_and_can_be_stopped() {
    let lab = Lab::default();
    for line in ["sleep 600 & echo $!", "setsid nohup sleep 600 >/dev/null 2>&1 & echo $!"] {
        let run = lab.json(&["run", "--on", "dev", "--", line]);
        let pid: u32 = text(&run["stdout"]).trim().parse().unwrap();
        assert_eq!((text(&run["state"]), &run["left_running"][0]["pid"]), ("succeeded", &json!(pid)));
        assert_has(&run["summary"], "left running");
        assert!(is_alive(pid));
        let stopped = lab.json(&["stop", text(&run["run_id"])]);
        assert_eq!((text(&stopped["state"]), &stopped["gone"]), ("succeeded", &json!(true)));
        assert!(!is_alive(pid));
    }
}

#[test]
fn the_time_limit_is_enforced_with_no_client() {
    let lab = Lab::default();
    let line = "sleep 300 & echo $! >pid; wait";
    let run = lab.json(&["run", "--on", "dev", "--detach", "--timeout", "3s", "--", line]);
    lab.link.cut();
    lab.kill_daemon();
    until("it is ended on the node", || lab.on_node("pid").trim().parse().is_ok_and(|pid| !is_alive(pid)));
    lab.link.restore();
    assert_eq!(lab.cli(&["wait", text(&run["run_id"])]).code, 124);
    assert_eq!(lab.json(&["show", text(&run["run_id"])])["state"], "timed_out");
}

#[test]
fn a_command_gets_a_clean_start() {
    let lab = Lab::default();
    assert_eq!(lab.run("read -r answer; echo \"$? [$answer]\"").stdout, "1 []\n");
    assert_eq!(lab.run("[ -t 0 ] || [ -t 1 ] || (: </dev/tty) 2>/dev/null || echo none").stdout, "none\n");
    assert_eq!(lab.run("ls /proc/self/fd").stdout, "0\n1\n2\n3\n");
    assert!(lab.run("grep SigIgn /proc/self/status").stdout.ends_with("000000\n"));
    assert_eq!(lab.run("env | grep '^_[a-z]'").stdout, "");
    assert_eq!(lab.run("umask").stdout, lab.over_ssh("umask"));
}

#[test]
fn a_terminal_is_there_on_request() {
    let lab = Lab::default();
    let mut agent = lab.mcp();
    let command = "stty size; read -r answer </dev/tty; echo \"got '$answer'\" >&2; exit 4";
    let mut request = json!({ "target": "dev", "command": command, "terminal": true, "stdin": "yes\n" });
    let run = agent.call("run_command", request.clone());
    assert!(text(&run["stdout"]).ends_with("40 120\ngot 'yes'\n") && run["exit_code"] == 4, "{run}");
    assert_eq!(lab.cli(&["run", "--on", "dev", "--tty", "--", command]).stdout, "40 120\r\ngot ''\r\n");
    (request["target"], request["command"]) = (json!("prod"), json!("systemctl list-units"));
    assert_eq!(agent.call("run_command", request)["state"], "awaiting_approval");

    let line = "trap 'sleep 2.5; echo saved; exit' TERM; echo up; sleep 600 & wait";
    let id = lab.json(&["run", "--on", "dev", "--tty", "--detach", "--", line])["run_id"].take();
    lab.await_field(text(&id), "stdout", "up\n");
    assert_eq!(lab.json(&["stop", text(&id)])["state"], "stopped");
    assert_has(lab.cli(&["logs", text(&id)]), "saved");
}

#[test]
fn arguments_variables_and_stdin_arrive_as_given() {
    let lab = Lab::default();
    let awkward = "a 'b' \"c\" $(touch x) `d` \\n !e %s\n-é\t";
    let printed = lab.cli(&["run", "--on", "dev", "--", "printf", "[%s]", awkward, "", "*"]);
    assert_eq!(printed.stdout, format!("[{awkward}][][*]"));
    let variable = format!("TEXT={awkward}");
    let line = "printf %s \"$TEXT\" \"$_id\"";
    let printed = lab.cli(&["run", "--on", "dev", "--env", &variable, "--env", "_id=mine", "--", line]);
    assert_eq!(printed.stdout, format!("{awkward}mine"));

    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    fs::write(lab.path("input"), &bytes).unwrap();
    assert!(lab.cli(&["run", "--on", "dev", "--stdin", "input", "--", "cat"]).bytes == bytes);
    fs::write(lab.path("input"), vec![0; (8 << 20) + 1]).unwrap();
    assert_has(lab.cli(&["run", "--on", "dev", "--stdin", "input", "--", "cat"]), "limit of 8 MiB");
}

#[test]
fn a_missing_directory_starts_nothing() {
    let lab = Lab::default();
    let run = lab.json(&["run", "--on", "dev", "--cwd", "nowhere", "--", "touch ~/ran"]);
    assert_eq!((text(&run["state"]), &run["exit_code"]), ("failed", &Value::Null));
    assert_has(&run["summary"], "directory");
    assert!(!lab.sshd.home().join("ran").exists());
}

#[test]
fn a_session_keeps_its_directory_and_variables() {
    let lab = Lab::default();
    let work = lab.sshd.home().join("my work");
    fs::create_dir_all(work.join("below")).unwrap();
    let made =
        lab.cli(&["session", "new", "--on", "dev", "--cwd", "~/my work", "--env", "A=1", "--env", "B=2"]);
    let session = made.stdout.trim();
    let run =
        |more: &[&str]| lab.cli(&[&["run", "--session", session], more, &["--", "echo $PWD $A$B"]].concat());
    assert_eq!(run(&["--cwd", "below", "--env", "B=3"]).stdout, format!("{}/below 13\n", work.display()));
    lab.kill_daemon();
    assert_eq!(run(&[]).stdout, format!("{} 12\n", work.display()));
    assert_has(run(&["--on", "prod"]), "not on \"prod\"");
}

#[test]
fn one_key_is_one_run() {
    let lab = Lab::default();
    let request = ["--json", "run", "--on", "dev", "--key", "once", "--", "echo ran >>count"];
    let ids = std::thread::scope(|scope| {
        [(); 8]
            .map(|()| scope.spawn(|| lab.cli(&request).json()["run_id"].take()))
            .map(|id| id.join().unwrap())
    });
    lab.kill_daemon();
    let again = lab.cli(&request).json();
    assert!(ids.iter().all(|id| *id == again["run_id"]));
    assert_eq!(lab.on_node("count"), "ran\n");
    assert_eq!(lab.json(&["run", "--on", "dev", "--key", "once", "--", "true"])["error"]["code"], "conflict");
}

#[test]
fn many_runs_share_one_connection_and_one_channel() {
    let lab = Lab::with("MaxSessions 1", Duration::ZERO);
    let line = |number| format!("touch here{number}; {}; echo {number}", await_file("go"));
    let children: Vec<_> =
        (0..15).map(|number| lab.spawn(&["run", "--on", "dev", "--", &line(number)])).collect();
    until("all run at once", || (0..15).all(|number| lab.sshd.home().join(format!("here{number}")).exists()));
    lab.signal("go");
    for (number, child) in children.into_iter().enumerate() {
        assert_eq!(Outcome::from(child.wait_with_output().unwrap()).stdout, format!("{number}\n"));
    }
    assert_eq!(lab.link.connections(), 1);
}

#[test]
fn lists_filter_and_page_without_the_node() {
    let lab = Lab::default();
    let runs = ["true", "false", "echo 3"].map(|line| lab.json(&["run", "--on", "dev", "--", line]));
    lab.start_on("prod", "touch x");
    lab.link.cut();
    lab.kill_daemon();
    let connections = lab.link.connections();
    let commands = |filter: &[&str]| -> Vec<String> {
        let page = lab.json(&[&["ls"], filter].concat());
        page["items"].as_array().unwrap().iter().map(|run| text(&run["command"]).into()).collect()
    };
    assert_eq!(commands(&["--kind", "command", "--since", "1h"]), ["touch x", "echo 3", "false", "true"]);
    assert_eq!(commands(&["--state", "Failed,awaiting_approval"]), ["touch x", "false"]);
    assert_eq!(commands(&["--on", "prod"]), ["touch x"]);
    assert_eq!(commands(&["--session", text(&runs[1]["session_id"])]), ["false"]);
    assert!(commands(&["--until", "2020-01-01"]).is_empty());
    let first = lab.json(&["ls", "-n", "3"]);
    assert_eq!(commands(&["--next-cursor", text(&first["next_cursor"])]), ["true"]);
    assert_eq!(lab.json(&["ls", "--on", "deb"])["error"]["code"], "not_found");
    assert_eq!(lab.link.connections(), connections);
}

#[test]
fn a_run_is_found_by_its_name_unless_that_is_taken_twice() {
    let lab = Lab::default();
    let named = || lab.json(&["run", "--on", "dev", "--name", "baseline", "--", "echo hi"])["run_id"].take();
    named();
    assert_eq!(lab.cli(&["logs", "baseline"]).stdout, "hi\n");
    let other = lab.start("echo other");
    let namesake = lab.start_with(&format!("--on dev --name {}", &other[..2]), "echo named");
    assert_eq!(lab.json(&["wait", &other[..2]])["run_id"], namesake);
    assert_eq!(lab.json(&["audit", "ls", &other[..2]])["items"][0]["run_id"], namesake);
    let newest = named();
    assert_has(lab.cli(&["stop", "baseline"]), &format!("the newest is {}", text(&newest)));
}

#[test]
fn the_first_list_after_a_restart_has_what_has_ended_meanwhile() {
    let lab = Lab::default();
    let id = lab.start(&await_file("go"));
    lab.kill_daemon();
    lab.signal("go");
    until("it has ended", || lab.on_node(&format!(".runward/runs/{id}/record")).contains("done"));
    assert_eq!(lab.json(&["ls"])["items"][0]["state"], "succeeded");
}
