//! Shows a sandbox on a throwaway project, and the main job on a throwaway node.
#![expect(clippy::print_stdout, reason = "the demo prints its steps")]

use std::time::Duration;

use runward_core::quote;
use runward_tests::Lab;
use serde_json::json;

const JOB: &str = "\
import sys, time
for step in range(1, 13):
    print(f'step {step}/12  loss={1 / step:.3f}')
    time.sleep(0.4)
open('runs.txt', 'a').write('ran\\n')
sys.exit(3)
";

fn show(lab: &Lab, arguments: &[&str]) {
    let outcome = lab.cli(arguments);
    print!("$ runward {}\n{}{}", quote::line(arguments), outcome.stdout, outcome.stderr);
}

fn main() {
    sandbox();
    node();
}

fn sandbox() {
    let lab = Lab::sandbox();
    lab.write(&[("notes.txt", "draft\n"), (".env", "KEY=secret\n")]);
    println!("\n# A throwaway project with notes.txt and .env, in {}\n", lab.current.display());
    let opened = lab.cli(&["session", "new"]);
    if opened.code != 0 {
        return print!("# This machine gives no sandbox yet.\n{}", opened.stderr);
    }
    let session = opened.stdout.trim();
    println!("$ runward session new\n{session}");
    show(&lab, &["run", "--session", session, "--", "ls -A; echo final >notes.txt"]);
    assert_eq!(lab.read("notes.txt"), "draft\n");
    println!("\n# The sandbox saw no .env, and the project is as it was until the change is applied.\n");
    show(&lab, &["diff", session]);
    show(&lab, &["apply", session]);
    assert_eq!(lab.read("notes.txt"), "final\n");
}

fn node() {
    let lab = Lab::bare("", Duration::ZERO);
    lab.append("node/home/train.py", JOB);
    println!("\n# A throwaway sshd, config and state, all in {}\n", lab.path("").display());
    show(&lab, &["node", "add", "gpu1", "node", "--tier", "dev", "--fingerprint", &lab.sshd.fingerprint()]);
    show(&lab, &["node", "add", "live", "node"]);
    show(&lab, &["node", "ls"]);

    println!("\n# An agent starts a Python job over MCP and follows it.\n");
    let mut agent = lab.mcp();
    let run = agent
        .call("run_command", json!({ "target": "gpu1", "command": "python3 train.py", "wait_seconds": 0 }));
    let (mut cursor, mut before, mut after) =
        (run["cursor"].clone(), run["stdout"].as_str().unwrap().to_owned(), String::new());
    agent.follow(&run["run_id"], &mut cursor, &mut before, |stdout| {
        stdout.contains("step 4") && stdout.ends_with('\n')
    });
    print!("{before}");

    println!("\n# The link is cut, the agent is gone, and the daemon is killed with SIGKILL.");
    lab.link.cut();
    drop(agent);
    lab.kill_daemon();
    std::thread::sleep(Duration::from_secs(1));
    lab.link.restore();

    println!("# A new agent finds the job, and gets the remaining lines and the true exit code.\n");
    let mut agent = lab.mcp();
    let found = agent.call("get_overview", json!({}))["running"][0]["run_id"].take();
    let run = agent.follow(&found, &mut cursor, &mut after, |_| false);
    println!("{after}{}", run["summary"].as_str().unwrap());
    assert_eq!(((before + &after).lines().count(), &run["exit_code"]), (12, &json!(3)));

    println!("\n# On the production node the same command waits for a person.\n");
    let run = agent.call("run_command", json!({ "target": "live", "command": "python3 train.py" }));
    let id = run["run_id"].as_str().unwrap();
    println!("{}", run["summary"].as_str().unwrap());
    println!("\n# The demo plays the person, with a throwaway passphrase.\n");
    lab.enrol();
    println!("$ runward approve {id}{}", anstream::adapter::strip_str(&lab.approve(id)));
    lab.cli(&["wait", id]);
    show(&lab, &["ls"]);
    show(&lab, &["audit", "ls", id]);
    assert_eq!(lab.on_node("runs.txt"), "ran\nran\n");
    println!("\n# The job ran once on each node. Everything is removed now.");
}
