//! A run that prints without end keeps the head and the tail of its output, and leaves disk space for other runs.

use std::time::Duration;

use runward_tests::Lab;
use serde_json::json;

use crate::ahead::with_each_shell;
use crate::faults::small_disk;
use crate::{assert_has, await_file, numbers, text};

const TAIL_BYTES: usize = 262_143;

/// Asserts that `stored` is a prefix of `printed`, one marker line and its tail. Returns the prefix's length.
#[track_caller]
fn assert_head_and_tail(stored: &str, printed: &str) -> usize {
    let (head, rest) = stored.split_once("\n[runward: output is omitted here").unwrap();
    let (_, tail) = rest.split_once("]\n").unwrap();
    assert!(printed.starts_with(head) && printed.ends_with(tail) && tail.len() >= TAIL_BYTES);
    // The `tail` of uutils 0.8 returns more bytes than it is asked for.
    assert!(tail.len() < 4 * TAIL_BYTES, "{}", tail.len());
    head.len()
}

#[test]
fn output_over_limit_keeps_head_and_tail_under_each_shell() {
    with_each_shell(|lab| {
        lab.reconfigure("tier = 'dev'", "tier = 'dev'\nmax_output = '1M'");
        let output = lab.run("seq 3000000; seq 100000 >&2");
        let head_bytes = assert_head_and_tail(&output.stdout, &numbers(3_000_000));
        assert!((1 << 20..(1 << 20) + (300 << 10)).contains(&head_bytes), "{head_bytes}");
        assert!(output.stderr.starts_with(&numbers(100_000)));
        assert_has(&output.stderr[numbers(100_000).len()..], "exceeded the limit of 1M");
        // A script that saves the output must not take it for complete.
        assert_eq!(output.code, 125);
        let run = lab.json(&["ls"])["items"][0].take();
        assert_eq!(
            json!([run["state"], run["exit_code"], run["output_dropped"]]),
            json!(["succeeded", 0, true])
        );
    });
}

#[test]
fn output_below_limit_is_exact() {
    let lab = Lab::default();
    lab.reconfigure("tier = 'dev'", "tier = 'dev'\nmax_output = '1M'");
    lab.shell("head -c 1040000 /dev/urandom >node/home/input");
    let output = lab.run("cat input");
    assert!(output.code == 0 && output.bytes == std::fs::read(lab.sshd.home().join("input")).unwrap());
}

#[test]
fn log_of_running_command_shows_that_limit_is_reached() {
    let lab = Lab::default();
    lab.reconfigure("tier = 'dev'", "tier = 'dev'\nmax_output = '1M'");
    let run_id = lab.start("seq 210000; sleep 600");
    runward_tests::until("the log has the marker", || {
        text(&lab.json(&["show", &run_id])["stdout"]).contains("omitted here")
    });
}

#[test]
fn command_survives_process_limit_of_its_account() {
    // The limit does not apply to root.
    let is_root = rustix::process::getuid().is_root();
    let change_account = if is_root { "setpriv --reuid=54321 --regid=54321 --clear-groups" } else { "" };
    for shell in ["sh", "busybox sh"] {
        let lab = Lab::with(&format!("ForceCommand exec {change_account} {shell}"), Duration::ZERO);
        lab.shell(if is_root { "chmod a+x . node; chown 54321 node/home" } else { "true" });
        let print_lines = "for line in $(seq 2 600); do echo $line; sleep 0.001; done";
        let run_id = lab.start(&format!("echo 1; {}; {print_lines}", await_file("go")));
        lab.await_field(&run_id, "stdout", "1\n");
        for copier in crate::ahead::list_output_copiers(&lab) {
            lab.shell(&format!(
                "{change_account} prlimit --nproc=1 --pid $(cut -d ' ' -f 4 /proc/{copier}/stat)"
            ));
        }
        lab.signal("go");
        let output = lab.cli(&["wait", &run_id]);
        assert!(output.code == 0 && output.stdout == numbers(600), "{shell}: {output}");
    }
}

#[test]
fn endless_output_leaves_reserve_for_other_runs() {
    let Some(disk) = small_disk("64m") else { return };
    let lab = Lab::with(&format!("ForceCommand exec {disk} \"$HOME\" sh"), Duration::ZERO);
    let quiet_id = lab.start(&format!("seq 1000; {}; seq 1001 50000", await_file("go")));
    let endless_ids = [(); 3].map(|()| lab.start("trap 'echo last words; exit' TERM; yes & wait"));
    for run_id in &endless_ids {
        runward_tests::until("output is omitted", || {
            text(&lab.json(&["show", run_id])["stdout"]).contains("omitted here")
        });
    }
    let free_kib: u64 =
        lab.run("touch go; df -k --output=avail ~ | tail -n 1").stdout.trim().parse().unwrap();
    assert!(free_kib > 1500, "{free_kib}");
    let quiet = lab.cli(&["wait", &quiet_id]);
    assert!(quiet.code == 0 && quiet.stdout == numbers(50_000));

    assert_eq!(lab.json(&["stop", &endless_ids[0]])["output_dropped"], true);
    assert_has(lab.cli(&["logs", &endless_ids[0], "--search", "last words"]), "last words");
    lab.cli(&["stop", &endless_ids[1], &endless_ids[2]]);
}
