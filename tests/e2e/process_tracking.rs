//! A stop and a timeout find every descendant of a command.

use std::fs::{File, TryLockError};
use std::path::Path;

use runward_tests::{Engine, Lab};
use serde_json::{Value, json};

use crate::ahead::with_each_shell;
use crate::text;

/// Commands that leave a process outside the run's session, environment and process tree. Each holds descriptor 9.
const ESCAPES: [&str; 3] = [
    "(env -i setsid sleep 999 &)",
    // The chains end by themselves after a minute.
    "(env -i setsid perl -e '$end = time + 60; while (time < $end) { select undef, undef, undef, 0.01; exit if fork }' &)",
    "(env -i perl -MPOSIX -e '$SIG{TERM} = q(IGNORE); $end = time + 60;
        while (time < $end) { setsid; select undef, undef, undef, 0.002; exit if fork }' &)",
];

/// The lock on `lock` is held for as long as any descendant lives, whatever its pid.
fn build_command(escape: &str, ending: &str) -> String {
    format!("exec 9>lock; flock 9; {{ {escape}; }} >/dev/null 2>&1; sleep 0.2; echo ready; {ending}")
}

fn is_locked(path: &Path) -> bool {
    matches!(File::open(path).unwrap().try_lock(), Err(TryLockError::WouldBlock))
}

fn stop_with_short_grace(lab: &Lab, run_id: &str) -> Value {
    lab.json(&["stop", run_id, "--grace", "1s"])
}

#[test]
fn stop_terminates_escaped_processes_under_each_shell() {
    with_each_shell(|lab| {
        let lock_path = lab.sshd.home().join("lock");
        let other_id = lab.start("(env -i setsid sleep 998 &) >/dev/null 2>&1; sleep 600");
        for escape in ESCAPES {
            let run_id = lab.start(&build_command(escape, "exec sleep 600 9>&-"));
            lab.await_field(&run_id, "stdout", "ready\n");
            assert!(is_locked(&lock_path));
            let stopped = stop_with_short_grace(lab, &run_id);
            assert!(stopped["gone"] == true && !is_locked(&lock_path), "{escape}: {stopped}");
        }
        let stopped = stop_with_short_grace(lab, &other_id);
        assert_eq!(stopped["processes"].as_array().unwrap().len(), 2, "{stopped}");
    });
}

#[test]
fn escaped_process_of_ended_run_is_reported_and_stopped() {
    let lab = Lab::default();
    for escape in ESCAPES {
        let run = lab.json(&["run", "--on", "dev", "--", &build_command(escape, "true")]);
        assert!(run["left_running"][0].is_object(), "{escape}: {run}");
        assert_eq!(stop_with_short_grace(&lab, text(&run["run_id"]))["gone"], true);
        assert!(!is_locked(&lab.sshd.home().join("lock")), "{escape}");
    }
}

#[test]
fn timeout_terminates_escaped_processes() {
    let lab = Lab::default();
    let escapes = ESCAPES[..2].join("; ");
    let run =
        lab.json(&["run", "--on", "dev", "--timeout", "1s", "--", &build_command(&escapes, "sleep 600")]);
    assert_eq!(json!([run["state"], run["stdout"]]), json!(["timed_out", "ready\n"]));
    assert!(!is_locked(&lab.sshd.home().join("lock")));
}

#[test]
fn process_with_newline_in_its_name_is_terminated() {
    let lab = Lab::default();
    let escape = r#"(env -i setsid perl -e '$0 = "a) Z\nb"; sleep 999' &)"#;
    let run_id = lab.start(&build_command(escape, "exec sleep 600 9>&-"));
    lab.await_field(&run_id, "stdout", "ready\n");
    assert!(is_locked(&lab.sshd.home().join("lock")));
    assert_eq!(stop_with_short_grace(&lab, &run_id)["gone"], true);
    assert!(!is_locked(&lab.sshd.home().join("lock")));
}

#[test]
fn stop_and_timeout_terminate_escaped_processes_in_sandbox() {
    for engine in [Engine::Bubblewrap, Engine::BubblewrapAsUser] {
        let Some(lab) = Lab::on(engine) else { continue };
        let session = lab.json(&["session", "new"])["session_id"].take();
        let run_in_session = |options: &[&str], command: &str| {
            lab.json(&[&["run", "--session", text(&session)], options, &["--", command]].concat())
        };
        let is_locked = || run_in_session(&[], "flock -n lock true")["exit_code"] == 1;
        for escape in ESCAPES {
            let run = run_in_session(&["-d"], &build_command(escape, "exec sleep 600 9>&-"));
            lab.await_field(text(&run["run_id"]), "stdout", "ready\n");
            assert!(is_locked());
            let stopped = stop_with_short_grace(&lab, text(&run["run_id"]));
            assert!(stopped["gone"] == true && !is_locked(), "{escape}: {stopped}");
        }
        let run = run_in_session(&["--timeout", "1s"], &build_command(ESCAPES[0], "sleep 600"));
        assert!(run["state"] == "timed_out" && !is_locked(), "{run}");
    }
}

#[test]
fn stop_terminates_process_of_nested_run() {
    let lab = Lab::default();
    // As the wrapper of a runward inside the command would, the inner shell sets another soft limit.
    let run_id = lab
        .start(&build_command("(ulimit -S -x 1000000000000000042; env -i setsid sleep 999 &)", "sleep 600"));
    lab.await_field(&run_id, "stdout", "ready\n");
    assert_eq!(stop_with_short_grace(&lab, &run_id)["gone"], true);
    assert!(!is_locked(&lab.sshd.home().join("lock")));
}

#[test]
fn stopped_sandbox_command_reports_its_own_exit_code() {
    let Some(lab) = Lab::on(Engine::Bubblewrap) else { return };
    let run_id = lab.start_with("", "trap 'sleep 0.3; exit 7' TERM; echo ready; sleep 600 & wait");
    lab.await_field(&run_id, "stdout", "ready\n");
    assert_eq!(lab.json(&["stop", &run_id])["exit_code"], 7);
}
