//! Cut links, reboots and full disks.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use runward_tests::{Lab, Outcome, built, cannot_run, eventually, is_alive, until};
use serde_json::{Value, json};

use crate::{assert_has, await_file, numbers, text};

#[test]
fn a_link_cut_between_launch_and_reply_runs_it_once() {
    let lab = Lab::default();
    for (round, kills_daemon) in [(1, false), (2, true)] {
        lab.run("true");
        lab.link.hold_replies();
        let client = lab.spawn(&["run", "--on", "dev", "--", "echo ran >>count; echo out; exit 4"]);
        until("it has run", || lab.on_node("count").lines().count() == round);
        lab.link.cut();
        if kills_daemon {
            lab.kill_daemon();
        }
        lab.link.restore();
        let outcome = Outcome::from(client.wait_with_output().unwrap());
        assert_eq!((outcome.code, &*outcome.stdout), (4, "out\n"), "{outcome}");
        assert_eq!(lab.on_node("count").lines().count(), round);
    }
}

#[test]
fn every_line_comes_once_through_many_cuts_and_kills() {
    let lab = Lab::default();
    let line = "i=0; until [ -e go ]; do seq $((i + 1)) $((i += 500)); sleep 0.01; done; echo $i >total";
    let client = lab.spawn(&["logs", "-f", &lab.start(line)]);
    let outcome = std::thread::spawn(|| Outcome::from(client.wait_with_output().unwrap()));
    for round in 0..6 {
        let connections = lab.link.connections();
        if round % 2 == 0 {
            lab.link.cut()
        } else {
            lab.kill_daemon()
        }
        lab.link.restore();
        until("it connects again", || lab.link.connections() > connections);
        std::thread::sleep(Duration::from_millis(120 * round));
    }
    lab.signal("go");
    assert!(outcome.join().unwrap().stdout == numbers(lab.on_node("total").trim().parse().unwrap()));
}

#[test]
fn a_silent_link_is_noticed_and_fails_nothing() {
    // A proxy command takes OpenSSH's client.
    for way in ["", "ProxyCommand busybox nc %h %p"] {
        let lab = Lab::default();
        lab.configure_ssh(&format!("ServerAliveInterval 1\nConnectTimeout 2\n{way}"));
        let id = lab.start(&format!("echo one; {}; echo two", await_file("go")));
        lab.link.go_silent();
        until("the silence is noticed", || lab.json(&["ls"])["items"][0]["reachable"] == false);
        assert_eq!(lab.json(&["ls"])["items"][0]["state"], "running");
        lab.signal("go");
        lab.link.restore();
        let waited = lab.cli(&["wait", &id]);
        assert_eq!((waited.code, &*waited.stdout), (0, "one\ntwo\n"));
    }
}

#[test]
fn an_unreachable_node_starts_nothing_later() {
    let lab = Lab::default();
    lab.link.cut();
    let error = lab.json(&["run", "--on", "dev", "--", "touch ran"])["error"].take();
    assert_eq!((text(&error["code"]), &error["retryable"]), ("unreachable", &json!(true)));
    lab.link.restore();
    assert_eq!(lab.run("ls").stdout, "");
}

#[test]
fn after_a_reboot_the_run_is_lost_and_the_pid_s_new_owner_is_spared() {
    let lab = Lab::default();
    let id = lab.start("echo up; sleep 600");
    lab.await_field(&id, "stdout", "up\n");
    lab.link.cut();
    lab.sshd.kill_everything();

    // The worst case: the stranger has the very pid and start time that the record holds, under another boot id.
    let mut stranger = Command::new("sleep").arg("600").spawn().unwrap();
    let stat = fs::read_to_string(format!("/proc/{}/stat", stranger.id())).unwrap();
    let process = format!("{}:{}", stranger.id(), stat.split(' ').nth(21).unwrap());
    let record = lab.sshd.home().join(format!(".runward/runs/{id}/record"));
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let before = fs::read_to_string(&record).unwrap().replace(boot.trim(), "an-earlier-boot");
    fs::write(&record, format!("{before}wrapper {process}\ncommand {process}\n")).unwrap();

    lab.json(&["stop", &id, "--force"]);
    lab.link.restore();
    let run = lab.await_field(&id, "state", "lost");
    assert_eq!((&run["exit_code"], text(&run["stdout"])), (&Value::Null, "up\n"));
    assert_eq!(lab.json(&["stop", &id, "--force"])["processes"], json!([]));
    assert!(is_alive(stranger.id()));
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
}

#[test]
fn a_crash_between_the_exit_and_the_last_output_is_not_passed_off_as_whole() {
    let lab = Lab::default();
    // The second has a spare.
    for go in ["first", "second"] {
        let id = lab.start(&format!("echo one; {}; echo two; exit 42", await_file(go)));
        lab.await_field(&id, "stdout", "one\n");
        lab.link.cut();
        let copies: Vec<_> = crate::ahead::list_output_copiers(&lab).iter().map(u32::to_string).collect();
        lab.shell(&format!("kill -STOP {} || true", copies.join(" ")));
        lab.signal(go);
        until("it has exited", || lab.on_node(&format!(".runward/runs/{id}/record")).contains("exit 42"));
        lab.sshd.kill_everything();
        lab.link.restore();
        let run = lab.await_field(&id, "exit_code", 42);
        assert_eq!((text(&run["stdout"]), &run["output_dropped"]), ("one\n", &json!(true)));
        assert_eq!(lab.run("true").to_string(), "[exit 0]\n");
    }
}

#[test]
fn a_start_is_not_repeated_on_a_node_that_has_crashed_since() {
    if !Command::new("unshare").args(["-UrT", "true"]).output().unwrap().status.success() {
        return cannot_run("it needs user and time namespaces");
    }
    // To each connection it looks as if the machine had just booted.
    let just_booted = "ForceCommand exec unshare -UrTf --boottime -$(cut -d. -f1 /proc/uptime) sh";
    let lab = Lab::with(just_booted, Duration::ZERO);
    lab.run("true");
    lab.link.hold_replies();
    let client = lab.spawn(&["--json", "run", "--on", "dev", "--", "echo ran >>count"]);
    until("it has run", || lab.on_node("count") == "ran\n");
    lab.link.cut();
    lab.sshd.kill_everything();
    fs::remove_dir_all(lab.sshd.home().join(".runward")).unwrap();
    std::thread::sleep(Duration::from_secs(4));
    lab.link.restore();
    assert_eq!(Outcome::from(client.wait_with_output().unwrap()).json()["state"], "lost");
    assert_eq!(lab.on_node("count"), "ran\n");
}

#[test]
fn a_link_cut_during_the_login_is_tried_again() {
    let lab = Lab::with("LogLevel DEBUG1", Duration::from_millis(300));
    let id = lab.start(&await_file("go"));
    let logins = || lab.sshd.read("sshd.log").matches("method publickey").count();
    let before = logins();
    lab.link.cut();
    lab.link.restore();
    until("it offers its key", || logins() > before);
    lab.link.cut();
    lab.link.restore();
    lab.signal("go");
    until("it is back by itself", || lab.json(&["ls"])["items"][0]["state"] == "succeeded");
    assert_eq!(lab.cli(&["wait", &id]).code, 0);
}

#[test]
fn no_exit_record_is_never_success() {
    let lab = Lab::default();
    let [killed, removed] = [(); 2].map(|()| lab.start("sleep 600"));
    lab.link.cut();
    lab.sshd.kill_everything();
    fs::remove_dir_all(lab.sshd.home().join(format!(".runward/runs/{removed}"))).unwrap();
    lab.link.restore();
    for id in [killed, removed] {
        assert_eq!(lab.cli(&["wait", &id]).code, 125);
        assert_eq!(lab.json(&["show", &id])["state"], "lost");
    }
}

#[test]
fn a_run_whose_directory_is_removed_can_still_be_stopped() {
    let lab = Lab::default();
    let id = lab.start("echo $$; exec sleep 600");
    let pid = eventually("it prints", || lab.cli(&["logs", &id]).stdout.trim().parse().ok());
    fs::remove_dir_all(lab.sshd.home().join(".runward/runs").join(&id)).unwrap();
    let run = lab.await_field(&id, "left_running", json!([{ "pid": pid, "name": "sleep" }]));
    assert_eq!((text(&run["state"]), &lab.json(&["stop", &id])["gone"]), ("lost", &json!(true)));
    assert!(!is_alive(pid));
}

#[test]
fn a_search_of_a_log_that_is_behind_says_so() {
    let lab = Lab::default();
    let id = lab.start("sleep 600");
    lab.link.cut();
    assert_eq!(lab.cli(&["logs", &id, "--search", "Traceback"]).code, 125);
    assert_has(lab.cli(&["logs", &id, "-n", "5"]), "cannot be reached");
}

/// Runs what follows with a disk of its own on the directory `$0`.
pub fn small_disk(size: &str) -> Option<String> {
    let line = format!("unshare -Urm sh -c 'mount -t tmpfs -o size={size} none \"$0\" && exec \"$@\"'");
    let tried = Command::new("sh").args(["-c", &format!("{line} /tmp true")]).output().unwrap();
    if !tried.status.success() {
        cannot_run("it needs user namespaces for a small disk");
    }
    tried.status.success().then_some(line)
}

#[test]
fn a_full_disk_on_the_node_leaves_true_states() {
    let Some(disk) = small_disk("1m") else { return };
    let lab = Lab::with(&format!("ForceCommand exec {disk} \"$HOME\" sh"), Duration::ZERO);
    let run = lab.json(&["run", "--on", "dev", "--", "seq 1000000; exit 6"]);
    assert_eq!(
        (text(&run["state"]), &run["exit_code"], &run["output_dropped"]),
        ("failed", &json!(6), &json!(true))
    );
    assert_has(&run["summary"], "disk was full");

    let refused = lab.json(&["run", "--on", "dev", "--", "echo hi"]);
    assert_eq!((text(&refused["state"]), &refused["exit_code"]), ("failed", &Value::Null));
    assert_has(&refused["summary"], "disk is full");
    assert!(lab.cli(&["logs", text(&run["run_id"])]).stdout.starts_with(&numbers(1000)));
    lab.cli(&["gc", "--older-than", "0s"]);
    assert_eq!(lab.run("echo hi").stdout, "hi\n");
}

#[test]
fn a_full_disk_here_starts_nothing_and_loses_nothing() {
    let Some(disk) = small_disk("8m") else { return };
    let mut lab = Lab::default();
    // In its namespace the daemon takes itself for root.
    lab.configure_ssh(&format!("User {}", lab.over_ssh("id -un").trim()));
    let mut daemon = lab.program("sh");
    daemon.args(["-c", &format!("mkdir -p \"$0\" && exec {disk} \"$0\" \"$1\" daemon run")]);
    let state = lab.home.join("state");
    let mut daemon = daemon.arg(&state).arg(built("runward")).stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(daemon.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    lab.home = format!("/proc/{}/root{}", daemon.id(), lab.home.display()).into();

    let id = lab.start(&format!("echo 1; {}; seq 2 100000; exit 5", await_file("go")));
    let filler = lab.home.join("state/filler");
    assert!(fs::write(&filler, vec![0; 8 << 20]).is_err());
    let refused = lab.json(&["run", "--on", "dev", "--", "touch ran"]);
    assert_eq!(refused["error"]["code"], "disk_full", "{refused}");
    lab.signal("go");
    let run = lab.await_field(&id, "state", "failed");
    assert_eq!(run["exit_code"], 5);
    assert_has(&run["summary"], "full");

    fs::remove_file(filler).unwrap();
    until("all output is here", || lab.cli(&["logs", &id]).stdout == numbers(100_000));
    until("the outcome is stored", || {
        lab.events(&id) == ["requested", "judged", "started", "ended", "output"]
    });
    assert!(!lab.sshd.home().join("ran").exists());
    lab.cli(&["daemon", "stop"]);
    daemon.wait().unwrap();
}

#[test]
fn mixed_work_keeps_every_promise_through_a_storm_of_faults() {
    if !rustix::process::getuid().is_root() {
        return cannot_run("it needs root for disks of its own");
    }
    let outcome =
        Outcome::from(Command::new(built("storm")).args(["1", "200", "20", "--sabotage"]).output().unwrap());
    assert!(outcome.code == 0 && outcome.stdout.contains("noticed 8 of 8"), "{outcome}");
}

#[test]
fn fault_test_passes_on_uutils_node() {
    if !rustix::process::getuid().is_root() {
        return cannot_run("it needs root for disks of its own");
    }
    let output =
        Outcome::from(Command::new(built("storm")).args(["2", "120", "10", "--uutils"]).output().unwrap());
    assert!(output.code == 0, "{output}");
}

#[test]
fn a_home_that_is_full_at_the_login_does_not_cost_its_environment() {
    let Some(disk) = small_disk("1m") else { return };
    let fill = "mkdir -p .runward/runs; echo export FROM_LOGIN=yes >.bash_profile; cat /dev/zero >filler";
    let shell = format!("sh -c 'cd; {fill} 2>/dev/null; (sleep 1; rm filler) >/dev/null 2>&1 & exec sh'");
    let lab = Lab::with(&format!("ForceCommand exec {disk} \"$HOME\" {shell}"), Duration::ZERO);
    until("it runs in the environment of a login", || lab.run("echo $FROM_LOGIN").stdout == "yes\n");
}
