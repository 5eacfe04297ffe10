//! Output is kept byte for byte, and answers stay small and readable.

use runward_tests::Lab;
use serde_json::json;

use crate::{assert_has, await_file, numbers, text};

#[test]
fn progress_shows_its_latest_frame_live_and_the_raw_log_is_kept() {
    let lab = Lab::default();
    let frames = r"for i in $(seq 10000); do printf '\r\033[32m%s\033[0m/10000' $i; done";
    let id = lab.start(&format!("{frames}; {}", await_file("go")));
    assert_eq!(lab.await_field(&id, "stdout", "10000/10000")["state"], "running");
    let followed = lab.mcp().call("follow_runs", json!({ "run_ids": [id] }));
    assert_eq!(followed["items"][0]["stdout"], "10000/10000");
    lab.signal("go");
    let raw: String = (1..=10_000).map(|frame| format!("\r\x1b[32m{frame}\x1b[0m/10000")).collect();
    assert!(lab.cli(&["wait", &id]).stdout == raw);
}

#[test]
fn python_is_seen_at_once_unless_told_otherwise() {
    let lab = Lab::default();
    let id = lab.start("python3 -c 'import time; print(\"ready\"); time.sleep(600)'");
    assert_eq!(lab.await_field(&id, "stdout", "ready\n")["state"], "running");
    let line = "echo \"[$PYTHONUNBUFFERED]\"";
    assert_eq!(lab.cli(&["run", "--on", "dev", "--env", "PYTHONUNBUFFERED=", "--", line]).stdout, "[]\n");
}

#[test]
fn bytes_are_kept_and_a_split_character_stays_whole() {
    let lab = Lab::default();
    assert_eq!(lab.run(r"printf 'a\200b\0c'").bytes, b"a\x80b\0c");
    let mut agent = lab.mcp();
    let run = agent.call("run_command", json!({ "target": "dev", "command": r"printf 'a\200b'" }));
    assert_eq!(run["stdout"], "a\u{fffd}b");

    let id = json!(lab.start(&format!(r"printf 'x\342\202'; {}; printf '\254y'", await_file("go"))));
    let (mut cursor, mut stdout) = (json!(null), String::new());
    agent.follow(&id, &mut cursor, &mut stdout, |stdout| !stdout.is_empty());
    lab.signal("go");
    agent.follow(&id, &mut cursor, &mut stdout, |_| false);
    assert_eq!(stdout, "x€y");
}

#[test]
fn huge_output_gives_head_tail_and_cursor() {
    let lab = Lab::default();
    let mut agent = lab.mcp();
    let filler = |bytes| format!("printf head; head -c {bytes} /dev/zero | tr '\\0' x; printf tail");
    for (stream, command, bytes) in [
        ("stdout", filler(5_000_000), 5_000_008),
        ("stderr", format!("({}) | fold -w 1000 >&2", filler(9_999_990)), 10_009_997),
    ] {
        let run = agent.call("run_command", json!({ "target": "dev", "command": command }));
        let shown = text(&run[stream]);
        assert!(shown.starts_with("headx") && shown.ends_with("xtail") && run["truncated"] == true, "{run}");
        assert!(run.to_string().len() < 8192);
        let page = agent.call("get_run", json!({ "run_id": run["run_id"], "cursor": run["cursor"] }));
        assert!(page.to_string().len() < 8192 && text(&page[stream]).contains("xxx"));
        let logs = lab.cli(&["logs", text(&run["run_id"])]);
        assert_eq!(logs.stdout.len() + logs.stderr.len(), bytes);
    }
}

#[test]
fn pages_add_up_to_the_log_and_a_search_leads_into_it() {
    let lab = Lab::default();
    let mut agent = lab.mcp();
    let id = agent.call("run_command", json!({ "target": "dev", "command": "seq 300000" }))["run_id"].take();
    let (mut page, mut whole) = (json!({ "cursor": "start", "truncated": true }), String::new());
    while page["truncated"] == true {
        page = agent.call("get_run", json!({ "run_id": id, "cursor": page["cursor"], "max_bytes": 200_000 }));
        whole += text(&page["stdout"]);
    }
    assert!(whole == numbers(300_000));

    assert_eq!(agent.call("get_run", json!({ "run_id": id, "lines": 2 }))["stdout"], "299999\n300000\n");
    let found = agent.call("get_run", json!({ "run_id": id, "search": "^2999(8|9)9$" }))["matches"].take();
    assert_eq!((&found[0]["line"], &found[1]["line"]), (&json!("299989"), &json!("299999")));
    let rest = agent.call("get_run", json!({ "run_id": id, "cursor": found[1]["cursor"] }));
    assert_eq!(rest["stdout"], "299999\n300000\n");
    assert_eq!(lab.cli(&["logs", text(&id), "--search", "7$"]).stdout.lines().count(), 30_000);
    let last = |lines: &str| lab.cli(&["logs", text(&id), "-n", lines]).stdout;
    assert_eq!((last("0"), last("2")), (String::new(), "299999\n300000\n".into()));
    assert!(last("200000").starts_with("100001\n") && last("900000") == whole);
    assert_eq!(lab.cli(&["logs", text(&id), "--search", "nan"]).code, 1);
    assert_has(lab.cli(&["logs", text(&id), "--search", "("]), "not a regular expression");
}

#[test]
fn output_cannot_command_a_terminal() {
    let lab = Lab::default();
    let line = r"printf '\033]52;c;eA==\007\033[31mred\033[0m\033[6n\n'";
    let (code, screen) = lab.terminal(&["run", "--on", "dev", "--", line]).finish();
    assert_eq!((code, &*screen), (0, "\x1b[31mred\x1b[0m\n"));
}
