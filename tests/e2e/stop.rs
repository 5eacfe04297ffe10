use std::time::Duration;

use runward_tests::{Lab, eventually, is_alive};
use serde_json::json;

use crate::{assert_has, await_file, text};

fn pid_in(lab: &Lab, file: &str) -> u32 {
    eventually("the pid is written", || lab.on_node(file).trim().parse().ok())
}

#[test]
fn a_worker_that_hides_and_ignores_term_is_ended_and_a_neighbour_is_not() {
    let lab = Lab::default();
    let neighbour = lab.start("sleep 600");
    let hider =
        "(setsid sh -c 'trap \"\" TERM; echo $$ >hider; while sleep 1; do :; done' >/dev/null 2>&1 &)";
    let id = lab.start(&format!("{hider}; (env -i sleep 600 & echo $! >bare); sleep 600"));
    let pids = [pid_in(&lab, "hider"), pid_in(&lab, "bare")];

    let plan = lab.json(&["stop", &id, "--dry-run"]);
    assert_eq!((text(&plan["decision"]), text(&plan["state"])), ("allow", "running"));
    pids.iter().for_each(|pid| assert_has(&plan["processes"], &format!("\"pid\":{pid},")));
    assert!(pids.into_iter().all(is_alive));

    let stopped = lab.json(&["stop", &id, "--grace", "1s"]);
    assert_eq!(
        (text(&stopped["state"]), &stopped["gone"], &stopped["survivors"]),
        ("stopped", &json!(true), &json!([]))
    );
    assert_has(&stopped["summary"], "with KILL");
    assert!(!pids.into_iter().any(is_alive));
    assert_eq!(lab.json(&["stop", &id])["gone"], true);
    assert_eq!(lab.json(&["show", &neighbour])["state"], "running");
}

#[test]
fn the_grace_leaves_time_for_a_checkpoint_and_force_does_not() {
    let lab = Lab::default();
    for (options, saved) in [(&[][..], "saved\n"), (&["--force"], "")] {
        let id = lab.start("trap 'sleep 0.3; echo saved; exit 0' TERM; echo up; sleep 600 & wait");
        lab.await_field(&id, "stdout", "up\n");
        assert_eq!(lab.json(&[&["stop", &id], options].concat())["state"], "stopped");
        assert_eq!(lab.cli(&["logs", &id]).stdout, format!("up\n{saved}"));
    }
}

#[test]
fn a_stop_is_carried_out_when_the_node_is_back() {
    let lab = Lab::default();
    let id = lab.start("echo $$ >pid; sleep 600");
    let pid = pid_in(&lab, "pid");
    lab.link.cut();
    let stopped = lab.json(&["stop", &id]);
    assert_eq!((text(&stopped["state"]), &stopped["gone"]), ("running", &json!(false)));
    lab.kill_daemon();
    lab.link.restore();
    lab.await_field(&id, "state", "stopped");
    assert!(!is_alive(pid));
}

#[test]
fn a_flood_of_output_does_not_keep_a_stop_out() {
    // This link carries 10 MB a second, a window of 2 MB each round trip.
    let lab = Lab::with("", Duration::from_millis(200));
    let id = lab.start("head -c 400000000 /dev/zero; echo $$ >pid; sleep 600");
    pid_in(&lab, "pid");
    assert_eq!(lab.json(&["stop", &id])["gone"], true);
    assert!(lab.json(&["show", &id])["details"]["output_bytes"]["stdout"].as_u64() < Some(400_000_000));
}

#[test]
fn another_machine_under_the_node_s_name_cannot_vouch_for_a_stop() {
    let Some(_) = crate::faults::small_disk("1m") else { return };
    let lab = Lab::default();
    // Both nodes are this machine, so the second gets a process namespace of its own.
    let other = Lab::with("ForceCommand exec unshare -Urpf --mount-proc sh", Duration::ZERO);
    let id = lab.start("echo $$ >pid; sleep 600");
    let pid = pid_in(&lab, "pid");
    let (key, hosts) = (other.path("node/id"), other.path("known_hosts"));
    lab.configure_ssh(&format!(
        "Port {}\nIdentityFile {key:?}\nUserKnownHostsFile {hosts:?}",
        other.link.port
    ));
    let stopped = lab.json(&["stop", &id]);
    assert!(stopped["gone"] == false && is_alive(pid), "{stopped}");
    assert_has(&stopped["summary"], "now stands for");
    lab.configure_ssh("");
    lab.await_field(&id, "state", "stopped");
}

#[test]
fn a_stop_does_not_rest_on_an_earlier_refused_login() {
    let lab = Lab::default();
    let id = lab.start("sleep 600");
    std::fs::write(lab.path("node/authorized_keys"), "").unwrap();
    lab.kill_daemon();
    assert_has(&lab.await_field(&id, "reachable", false)["summary"], "cannot log in");
    lab.append("node/authorized_keys", &lab.sshd.read("id.pub"));
    assert_eq!(lab.json(&["stop", &id])["state"], "stopped");
}

#[test]
fn ctrl_c_stops_a_foreground_run_but_not_a_followed_one() {
    let lab = Lab::default();
    let mut terminal = lab.terminal(&["run", "--on", "dev", "--", "echo $$ >pid; echo up; sleep 600"]);
    terminal.expect("up");
    terminal.type_in("\x03");
    assert_eq!(terminal.finish().0, 130);
    assert!(!is_alive(pid_in(&lab, "pid")));
    assert_eq!(lab.json(&["ls"])["items"][0]["state"], "stopped");

    let id = lab.start(&format!("echo up; {}", await_file("go")));
    let mut terminal = lab.terminal(&["logs", "-f", &id]);
    terminal.expect("up");
    terminal.type_in("\x03");
    terminal.finish();
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", &id]).code, 0);
}

#[test]
fn a_killed_client_leaves_its_run_going() {
    let lab = Lab::default();
    let mut client = lab.spawn(&["run", "--on", "dev", "--", &format!("echo $$ >pid; {}", await_file("go"))]);
    pid_in(&lab, "pid");
    client.kill().and_then(|()| client.wait()).unwrap();
    lab.signal("go");
    assert_eq!(lab.cli(&["wait", text(&lab.json(&["ls"])["items"][0]["run_id"])]).code, 0);
}
