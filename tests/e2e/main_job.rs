use std::time::Duration;

use runward_tests::{Lab, PASSPHRASE, until};
use serde_json::json;

use crate::{assert_has, numbers, text};

const JOB: &str = "\
import os, sys, time
open('runs.txt', 'a').write('ran\\n')
for step in range(1, 3001):
    print(step)
    while step in (1000, 2000) and not os.path.exists(f'after{step}'):
        time.sleep(0.01)
open('finished', 'w').write('yes')
sys.exit(7)
";

#[test]
fn a_job_outlives_link_and_daemon_and_on_production_waits_for_a_person() {
    let lab = Lab::bare("", Duration::from_millis(10));
    lab.append("node/home/train.py", JOB);
    let mut terminal = lab.terminal(&["node", "add", "gpu1", "node", "--tier", "dev"]);
    terminal.expect(&lab.sshd.fingerprint());
    terminal.expect("Trust this key?");
    terminal.type_in("yes\n");
    terminal.answer_in_secret("New passphrase for tester", PASSPHRASE);
    terminal.answer_in_secret("again", PASSPHRASE);
    assert_eq!(terminal.finish().0, 0);
    assert_has(lab.signed(&["node", "add", "live", "node"]), "This could loosen: nodes.live");

    let mut agent = lab.mcp();
    let mut request = json!({ "target": "gpu1", "command": "python3 train.py", "wait_seconds": 0 });
    let run = agent.call("run_command", request.clone());
    let (mut cursor, mut stdout) = (run["cursor"].clone(), text(&run["stdout"]).to_owned());
    if !stdout.ends_with("\n1000\n") {
        agent.follow(&run["run_id"], &mut cursor, &mut stdout, |stdout| stdout.ends_with("\n1000\n"));
    }

    lab.link.cut();
    drop(agent);
    lab.kill_daemon();
    lab.signal("after1000");
    let mut agent = lab.mcp();
    let found = agent.call("get_overview", json!({}))["running"][0]["run_id"].take();
    assert_eq!(found, run["run_id"]);
    assert_eq!(lab.await_field(text(&found), "reachable", false)["state"], "running");
    lab.signal("after2000");
    until("the job has finished unobserved", || lab.on_node("finished") == "yes");
    lab.link.restore();
    let run = agent.follow(&found, &mut cursor, &mut stdout, |_| false);
    assert_eq!((&run["state"], &run["exit_code"]), (&json!("failed"), &json!(7)));
    assert_eq!(stdout, numbers(3000));
    assert_eq!(lab.on_node("runs.txt"), "ran\n");

    request["target"] = json!("live");
    let run = agent.call("run_command", request);
    let id = text(&run["run_id"]);
    assert_eq!(run["state"], "awaiting_approval");
    assert_eq!(lab.on_node("runs.txt"), "ran\n");
    assert_has(lab.approve(id), "python3 train.py");
    let waited = lab.cli(&["wait", id]);
    assert_eq!((waited.code, waited.stdout), (7, numbers(3000)));
    assert_eq!(lab.on_node("runs.txt"), "ran\nran\n");
    assert_eq!(lab.events(id), ["requested", "judged", "approved", "started", "ended", "output"]);
}
