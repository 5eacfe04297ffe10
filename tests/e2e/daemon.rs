//! One daemon owns the state.

use std::fs;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use runward_tests::{Lab, Outcome, built, is_alive, processes_with, stdout_of, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::{assert_has, await_file, text};

#[test]
fn twenty_clients_start_one_daemon() {
    let lab = Lab::default();
    for _ in 0..2 {
        let clients = [(); 20].map(|()| lab.spawn(&["run", "--on", "dev", "--", "echo hi"]));
        for client in clients {
            assert_eq!(Outcome::from(client.wait_with_output().unwrap()).to_string(), "hi\n[exit 0]\n");
        }
        let daemons = processes_with(&format!("HOME={}", lab.home.parent().unwrap().display()));
        assert_eq!(daemons, [lab.daemon().unwrap()]);
        lab.kill_daemon();
    }
    assert_eq!(lab.json(&["ls", "-n", "100"])["items"].as_array().unwrap().len(), 40);
}

fn assert_private(path: &Path) {
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", path.display());
    fs::read_dir(path).into_iter().flatten().for_each(|entry| assert_private(&entry.unwrap().path()));
}

#[test]
fn state_and_keys_are_private_whatever_the_umask() {
    let lab = Lab::default();
    stdout_of(
        lab.program("sh").args(["-c", "umask 0; \"$0\" run --on dev -- echo hi"]).arg(built("runward")),
    );
    lab.enrol();
    ["state", "approvers", "config.toml"].iter().for_each(|name| assert_private(&lab.home.join(name)));
    assert_eq!(lab.sshd.home().join(".runward/runs").metadata().unwrap().permissions().mode() & 0o077, 0);
}

#[test]
fn the_daemon_inherits_nothing_from_the_client_that_starts_it() {
    let lab = Lab::default();
    stdout_of(lab.command(&["status"]).env("SECRET", "canary"));
    let process = Path::new("/proc").join(lab.daemon().unwrap().to_string());
    assert!(!fs::read_to_string(process.join("environ")).unwrap().contains("canary"));
    assert_eq!(fs::read_link(process.join("cwd")).unwrap(), Path::new("/"));
}

#[test]
fn it_leaves_when_idle_but_not_while_a_run_goes_on() {
    let lab = Lab::default();
    let id = lab.start(&await_file("go"));
    lab.cli(&["daemon", "stop"]);
    let mut daemon = lab.spawn(&["daemon", "run", "--idle", "1s"]);
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!(daemon.try_wait().unwrap(), None);
    lab.signal("go");
    until("it leaves", || !is_alive(daemon.id()));
    assert!(daemon.wait().unwrap().success() && lab.daemon().is_none());
    assert_eq!(lab.json(&["ls"])["items"][0]["run_id"], id);
}

#[test]
fn a_newer_client_replaces_the_daemon_and_no_run_notices() {
    let lab = Lab::default();
    let follower = lab.spawn(&["wait", &lab.start(&format!("echo one; {}; echo two", await_file("go")))]);
    let old = lab.daemon().unwrap();
    // Copied by another process: a file that this one writes could be held open by a child of another test.
    stdout_of(lab.program("cp").arg(built("runward")).arg("newer"));
    fs::File::open(lab.path("newer"))
        .unwrap()
        .set_modified(SystemTime::now() + Duration::from_secs(60))
        .unwrap();
    until("the newer one serves", || {
        stdout_of(lab.program(lab.path("newer")).arg("status"));
        lab.daemon()
            .is_some_and(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok() == Some(lab.path("newer")))
    });
    let new = lab.daemon();
    lab.signal("go");
    assert_eq!(Outcome::from(follower.wait_with_output().unwrap()).to_string(), "one\ntwo\n[exit 0]\n");
    assert!(!is_alive(old) && lab.daemon() == new);
}

#[test]
fn gc_removes_finished_runs_on_both_sides_and_keeps_evidence() {
    let lab = Lab::default();
    let over = lab.start("echo hi");
    lab.cli(&["wait", &over]);
    let [running, leaver] = ["sleep 600", "sleep 600 &"].map(|line| lab.start(line));
    lab.cli(&["wait", &leaver]);
    let is_kept = |id: &str| {
        let on_node = lab.sshd.home().join(".runward/runs").join(id).exists();
        assert_eq!(lab.cli(&["show", id]).code == 0, on_node);
        on_node
    };
    assert_eq!(lab.json(&["gc"])["runs"], 0);
    assert_has(&lab.json(&["gc", "--older-than", "0s", "--dry-run"])["summary"], "Would remove 1 run ");
    assert!(is_kept(&over));
    let collected = lab.json(&["gc", "--older-than", "0s"]);
    assert_eq!((&collected["runs"], &collected["kept"]), (&json!(1), &json!(1)));
    assert_eq!([&over, &running, &leaver].map(|id| is_kept(id)), [false, true, true]);
    assert_eq!(fs::read_dir(lab.home.join("state/logs")).unwrap().count(), 0);
    assert_eq!(lab.events(&over), ["requested", "judged", "started", "ended", "output", "removed"]);
}

#[test]
fn a_broken_config_starts_nothing_and_keeps_runs_in_reach() {
    let lab = Lab::default();
    let id = lab.start("sleep 600");
    lab.configure("teir = 'dev'\n");
    let error = lab.json(&["run", "--on", "dev", "--", "true"])["error"].take();
    assert_has(text(&error["message"]), "line 7: unknown key `teir`");
    assert_has(text(&error["fix"]), "`tier`");
    assert_eq!(lab.json(&["stop", &id])["state"], "stopped");
}

#[test]
fn a_database_from_a_later_version_is_left_alone() {
    let lab = Lab::default();
    lab.run("true");
    lab.cli(&["daemon", "stop"]);
    let path = lab.home.join("state/runward.db");
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 99).unwrap();
    let before = fs::read(&path).unwrap();
    assert_has(lab.cli(&["ls"]), "schema version 99");
    assert!(fs::read(&path).unwrap() == before);
}

#[test]
fn without_runward_home_it_follows_xdg_even_on_a_long_path() {
    let lab = Lab::default();
    let state = lab.path(&"long".repeat(40));
    let cli = |arguments: &[&str]| {
        stdout_of(lab.command(arguments).env_remove("RUNWARD_HOME").env("XDG_STATE_HOME", &state))
    };
    cli(&["status"]);
    assert_has(cli(&["daemon", "status"]), &lab.path(".config/runward/config.toml").to_string_lossy());
    assert_has(cli(&["daemon", "stop"]), "Stopped");
    assert!(state.join("runward/runward.db").exists());
}

/// Keeps the daemon suspended until it is dropped.
struct Suspension(Pid);

impl Suspension {
    fn start(daemon_pid: u32) -> Self {
        let pid = Pid::from_raw(daemon_pid.cast_signed()).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        Self(pid)
    }
}

impl Drop for Suspension {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::CONT);
    }
}

#[test]
fn suspended_daemon_gives_a_timeout_that_names_its_pid() {
    let lab = Lab::default();
    let run_id = lab.start(&format!("echo started; {}", await_file("go")));
    let daemon_pid = lab.daemon().unwrap();
    let mut mcp = lab.mcp();
    let mut waiter = lab.spawn(&["wait", &run_id]);
    waiter.stdout.as_mut().unwrap().read_exact(&mut [0; "started\n".len()]).unwrap();
    // This request exceeds the socket's buffer, so its client blocks while writing.
    lab.append("input", &"x".repeat(4 << 20));

    let suspension = Suspension::start(daemon_pid);
    let commands: [&[&str]; 6] = [
        &["ls"],
        &["doctor"],
        &["daemon", "status"],
        &["daemon", "stop"],
        &["run", "--on", "dev", "--", "touch ~/late"],
        &["run", "--on", "dev", "--stdin", "input", "--", "touch ~/late"],
    ];
    let clients = commands.map(|arguments| lab.spawn(arguments));
    let error = mcp.call("get_run", json!({ "run_id": run_id }))["error"].take();
    assert_eq!(error["code"], "daemon");
    assert_has(&error["message"], &format!("pid {daemon_pid}"));
    for client in clients.into_iter().chain([waiter]) {
        let outcome = Outcome::from(client.wait_with_output().unwrap());
        assert_eq!(outcome.code, 125, "{outcome}");
        assert_has(&outcome.stderr, &format!("pid {daemon_pid}"));
    }

    // The requests that timed out are not executed later.
    drop(suspension);
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &run_id]).code, 0);
    assert_eq!(lab.json(&["ls"])["items"].as_array().unwrap().len(), 1);
    assert_eq!(lab.daemon(), Some(daemon_pid));
}
