//! Long polls.

use runward_tests::{Lab, until};
use serde_json::{Value, json};

use crate::{assert_has, await_file, text};

fn states(answer: &Value) -> Vec<&str> {
    answer["items"].as_array().unwrap().iter().map(|run| run["state"].as_str().unwrap_or("error")).collect()
}

#[test]
fn one_call_follows_many_runs_with_an_error_for_each_bad_one() {
    let lab = Lab::default();
    let [first, second] = ["a", "b"].map(|name| lab.start(&format!("{}; echo {name}", await_file(name))));
    let mut agent = lab.mcp();
    let ids = json!([first, "nosuchrun", &second[..6]]);
    let quiet = agent.call("follow_runs", json!({ "run_ids": ids, "wait_seconds": 1 }));
    assert_eq!(states(&quiet), ["running", "error", "running"]);
    assert_eq!(quiet["items"][1]["run_id"], "nosuchrun");

    lab.signal("b");
    let one = agent.call("follow_runs", json!({ "run_ids": ids, "until": "any_end" }));
    assert_eq!(
        (states(&one), &one["items"][2]["stdout"]),
        (vec!["running", "error", "succeeded"], &json!("b\n"))
    );

    // The end that was seen already does not cut the next wait short.
    let request = json!({ "run_ids": ids, "until": "any_end", "cursor": one["cursor"] });
    let all = std::thread::scope(|scope| {
        let answer = scope.spawn(|| agent.call("follow_runs", request));
        lab.run("sleep 0.3; touch a");
        answer.join().unwrap()
    });
    assert_eq!(states(&all), ["succeeded", "error", "succeeded"]);
    assert_eq!((&all["items"][0]["stdout"], &all["items"][2]["stdout"]), (&json!("a\n"), &json!("")));
}

#[test]
fn a_pattern_is_found_behind_a_backlog_and_across_writes() {
    let lab = Lab::default();
    let id = lab.start("seq 500000; printf Listen >&2; sleep 0.3; echo 'ing on 80' >&2; sleep 600");
    let run =
        lab.mcp().call("follow_runs", json!({ "run_ids": [id], "pattern": "Listening" }))["items"][0].take();
    assert_eq!((text(&run["state"]), text(&run["matches"][0]["line"])), ("running", "Listening on 80"));
    assert_eq!(lab.cli(&["wait", &id, "--for", "on [0-9]+"]).stdout, "Listening on 80\n");
    assert_eq!(lab.cli(&["wait", &lab.start("echo no"), "--for", "yes"]).code, 1);
}

#[test]
fn a_match_is_told_once_wherever_the_cursor_stands() {
    let lab = Lab::default();
    let id =
        lab.start(&format!("printf Listen; {}; echo ing; seq 20000; echo Listening again", await_file("go")));
    let mut cursor = lab.await_field(&id, "stdout", "Listen")["cursor"].take();
    lab.signal("go");
    lab.cli(&["wait", &id]);
    let mut agent = lab.mcp();
    let told = ["Listening", "Listening", "Listening", "^20000"].map(|pattern| {
        let mut answer =
            agent.call("follow_runs", json!({ "run_ids": [id], "pattern": pattern, "cursor": cursor }));
        cursor = answer["cursor"].take();
        answer["items"][0]["matches"][0]["line"].clone()
    });
    assert_eq!(json!(told), json!(["Listening", "Listening again", null, "20000"]));
}

#[test]
fn what_is_printed_after_the_end_is_fetched_on_request() {
    let lab = Lab::default();
    let run =
        lab.json(&["run", "--on", "dev", "--", &format!("exec > >({}; cat); echo late", await_file("go"))]);
    assert_has(&run["summary"], "left running");
    lab.signal("go");
    until("it is all there", || lab.cli(&["wait", text(&run["run_id"])]).to_string() == "late\n[exit 0]\n");
}

#[test]
fn a_wait_that_runs_out_gives_the_id_and_leaves_the_run_going() {
    let lab = Lab::default();
    let command = format!("echo one; {}; echo two", await_file("go"));
    let mut agent = lab.mcp();
    let mut run =
        agent.call("run_command", json!({ "target": "dev", "command": command, "wait_seconds": 1 }));
    assert_eq!(run["state"], "running");
    assert_has(&run["next"], "cursor");
    lab.signal("go");
    let mut stdout = text(&run["stdout"]).to_owned();
    let ended = agent.follow(&run["run_id"].take(), &mut run["cursor"], &mut stdout, |_| false);
    assert_eq!((&*stdout, text(&ended["state"])), ("one\ntwo\n", "succeeded"));
    assert!(ended["elapsed_seconds"].as_f64().unwrap() > 0.0);
}

#[test]
fn waiting_for_several_gives_the_first_failure() {
    let lab = Lab::default();
    let [a, b, c] = ["echo a", "echo b; exit 4", "echo c; exit 5"].map(|line| lab.start(line));
    let waited = lab.cli(&["wait", &a, &b, &c]);
    assert_eq!((waited.code, &*waited.stdout), (4, "a\nb\nc\n"));
    assert_eq!(states(&lab.json(&["wait", &a, &b])), ["succeeded", "failed"]);
}

#[test]
fn two_hundred_runs_are_followed_at_once() {
    let lab = Lab::default();
    let mut agent = lab.mcp();
    lab.run("mkfifo gate");
    let start = |number| {
        let command = format!("read -r _ <>gate; echo {number}");
        agent.call("run_command", json!({ "target": "dev", "command": command, "wait_seconds": 0 }))["run_id"]
            .take()
    };
    let ids: Vec<_> = (0..200).map(start).collect();
    lab.kill_daemon();
    assert_eq!(
        states(&agent.call("follow_runs", json!({ "run_ids": ids, "wait_seconds": 0 }))),
        ["running"; 200]
    );
    let _opener = lab.start("while sleep 0.1; do yes '' | head -n 200 1<>gate; done");
    let ended = agent.call("follow_runs", json!({ "run_ids": ids, "until": "end", "wait_seconds": 45 }));
    for (number, run) in ended["items"].as_array().unwrap().iter().enumerate() {
        assert_eq!((text(&run["state"]), text(&run["stdout"])), ("succeeded", &*format!("{number}\n")));
    }
}

#[test]
fn following_several_runs_gives_the_end_of_each_log_within_max_bytes() {
    let lab = Lab::default();
    let commands = ["seq 5000; echo FINAL", "seq 5000 >&2; seq 5000; echo FINAL"];
    let mut run_ids: Vec<_> = commands.iter().cycle().take(4).map(|command| lab.start(command)).collect();
    run_ids.push(lab.start("echo short"));
    let mut agent = lab.mcp();
    let mut follow = |max_bytes: usize, cursor: &Value| {
        let request = json!({ "run_ids": run_ids, "until": "end", "max_bytes": max_bytes, "cursor": cursor });
        let answer = agent.call("follow_runs", request);
        let outputs = answer["items"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|run| ["stdout", "stderr", "latest"].map(|field| &run[field]));
        assert!(outputs.filter_map(Value::as_str).map(str::len).sum::<usize>() <= max_bytes, "{answer}");
        answer
    };
    for max_bytes in [300, 6000] {
        let answer = follow(max_bytes, &Value::Null);
        (0..4).for_each(|index| assert_has(text(&answer["items"][index]["latest"]), "FINAL\n"));
        assert_eq!(
            json!([answer["items"][4]["stdout"], answer["items"][4]["latest"]]),
            json!(["short\n", null])
        );
    }

    // Every run advances and no line is skipped, even where `max_bytes` is too small for all runs at once.
    let mut cursor = Value::Null;
    let mut outputs = <[String; 4]>::default();
    for max_bytes in [100, 100, 100, 100, 100, 100, 1 << 20] {
        assert!(max_bytes == 100 || outputs.iter().all(|output| !output.is_empty()), "{outputs:?}");
        let mut answer = follow(max_bytes, &cursor);
        for (index, output) in outputs.iter_mut().enumerate() {
            *output += text(&answer["items"][index]["stdout"]);
        }
        cursor = answer["cursor"].take();
    }
    let expected = (1..=5000).map(|number| format!("{number}\n")).collect::<String>() + "FINAL\n";
    assert!(outputs.iter().all(|output| *output == expected));
}
