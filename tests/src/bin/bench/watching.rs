//! News of runs that are under way.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use runward_tests::Lab;
use serde_json::{Value, json};

use crate::peers::Ssh;
use crate::table::{Table, median};

/// Prints the time at uneven intervals. The node is this machine, so the clocks agree.
const CLOCK: &str = "python3 -uc 'import random, time
for _ in range(30): time.sleep(random.uniform(0.1, 0.25)); print(time.time())'";

fn age(line: &str) -> f64 {
    (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() - line.parse::<f64>().unwrap())
        * 1000.0
}

fn ages_of_lines(command: &mut Command) -> Vec<f64> {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let ages = BufReader::new(child.stdout.take().unwrap()).lines().map(|line| age(&line.unwrap())).collect();
    assert!(child.wait().unwrap().success());
    ages
}

pub fn line_latency(lab: &Lab, table: &mut Table) {
    let ages = std::cell::RefCell::new(Vec::new());
    lab.mcp().follow(&json!(lab.start(CLOCK)), &mut Value::Null, &mut String::new(), |stdout| {
        let mut ages = ages.borrow_mut();
        let whole = stdout.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let new: Vec<_> = whole.skip(ages.len()).map(age).collect();
        ages.extend(new);
        false
    });
    let all = [
        ("**runward MCP**", ages.into_inner()),
        ("**runward CLI**", ages_of_lines(&mut lab.command(&["run", "--on", "dev", "--", CLOCK]))),
        ("ssh, ControlMaster", ages_of_lines(&mut Ssh::connect(lab).command(CLOCK))),
    ];
    for (who, ages) in &all {
        table.add("A printed line reaches a follower, ms", who, median(ages.clone()));
    }
    for (who, ages) in all {
        table.add("The slowest of those 30 lines, ms", who, ages.into_iter().fold(0.0, f64::max));
    }
}

pub fn many_runs(lab: &Lab, table: &mut Table) {
    let ids: Vec<_> = (0..200).map(|_| lab.start("sleep 600")).collect();
    let (mut agent, mut other) = (lab.mcp(), lab.mcp());
    table.race(
        "The state of 200 running jobs, asked of the node",
        20,
        &mut [("**runward MCP**", &mut || {
            let answer = agent.call_raw("follow_runs", json!({ "run_ids": ids, "wait_seconds": 0 }));
            assert_eq!(answer["structuredContent"]["items"][199]["state"], "running");
        })],
    );
    table.race(
        "`echo hi` beside those 200 jobs",
        20,
        &mut [("**runward MCP**", &mut || {
            assert_eq!(
                other.call("run_command", json!({ "target": "dev", "command": "echo hi" }))["stdout"],
                "hi\n"
            );
        })],
    );
}
