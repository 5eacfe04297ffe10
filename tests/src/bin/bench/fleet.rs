//! Many nodes, many runs, and the queue for GPUs. `nvidia-smi` is scripted.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use runward_core::{Caller, Needs, RunRequest};
use runward_tests::{Cluster, Lab, Link, Sshd, stdout_of, until};
use serde_json::json;

use crate::commands::library;
use crate::footprint::peak_megabytes;
use crate::peers::Ssh;
use crate::table::{Table, median};

/// Longer than any pause of a quiet run, so that all periodic work is counted.
const QUIET: Duration = Duration::from_secs(65);
const ASK: &str = "bin/nvidia-smi --query-gpu=index,uuid,memory.total,memory.used,utilization.gpu,name --format=csv,noheader,nounits";

/// Nodes `n0` and so on, each with this many cards and with the round trip that its number gives.
fn fleet(count: usize, cards: usize, round_trip: impl Fn(usize) -> u64) -> (Lab, Vec<(Sshd, Link)>) {
    let lab = Lab::bare("", Duration::ZERO);
    let node = |number| {
        let sshd = Sshd::start(&lab.path(&format!("n{number}")), "");
        let link = Link::to(sshd.port, Duration::from_millis(round_trip(number)));
        sshd.give_gpus(cards);
        lab.add_node(&format!("n{number}"), &sshd, link.port, "tier = 'dev'");
        (sshd, link)
    };
    let nodes = (0..count).map(node).collect();
    (lab, nodes)
}

/// The percent of a core that these processes and their children take while all is quiet.
fn cost(processes: &[u32]) -> f64 {
    let ticks = |pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        Some(stat.rsplit(") ").next()?.split(' ').skip(11).take(4).flat_map(str::parse::<f64>).sum::<f64>())
    };
    let before: Vec<_> = processes.iter().map(ticks).collect();
    sleep(QUIET);
    let spent = processes.iter().zip(before).filter_map(|(pid, before)| Some(ticks(pid)? - before?));
    spent.sum::<f64>() / QUIET.as_secs_f64()
}

pub fn inventory(table: &mut Table) {
    let ((lab, nodes), (alone, node)) =
        (fleet(50, 8, |number| if number == 0 { 300 } else { 40 }), fleet(1, 8, |_| 300));
    let list = |lab: &Lab, last: usize| {
        assert_eq!(lab.json(&["node", "ls"])["items"][last]["gpus"][7]["free"], true)
    };
    let (mut agent, shared) =
        (lab.mcp(), ["-Fssh_config", "-oControlMaster=auto", "-Scontrol.%n", "-oControlPersist=20"]);
    table.race(
        "The GPUs of 50 nodes, one 300 ms away and the rest 40",
        7,
        &mut [
            ("**runward CLI**", &mut || list(&lab, 49)),
            ("**runward MCP**", &mut || {
                assert_eq!(agent.call("list_targets", json!({}))["items"][49]["gpus"][7]["free"], true)
            }),
            ("**runward CLI**, the slowest alone", &mut || list(&alone, 0)),
            ("50 ssh at once, ControlMaster, one `nvidia-smi` each", &mut || {
                let ask = |number| {
                    lab.program("ssh")
                        .args(shared)
                        .arg(format!("n{number}"))
                        .arg(format!("~/{ASK}"))
                        .stdout(Stdio::null())
                        .spawn()
                        .unwrap()
                };
                (0..50)
                    .map(ask)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|mut ssh| assert!(ssh.wait().unwrap().success()));
            }),
        ],
    );
    for (sshd, _) in [&nodes[0], &node[0]] {
        let script = sshd.read("home/bin/nvidia-smi");
        sshd.install("nvidia-smi", &script.replacen("\nhere=", "\nsleep 0.5; here=", 1));
    }
    table.race(
        "The same where the far one's `nvidia-smi` takes 0.5 s",
        7,
        &mut [
            ("**runward CLI**", &mut || list(&lab, 49)),
            ("**runward CLI**, the slowest alone", &mut || list(&alone, 0)),
        ],
    );
}

/// From the last act of one job to the first of the next, while the client is away.
fn handovers(lab: &Lab, gpus: usize) -> Vec<f64> {
    let options = format!("--on dev --gpus {gpus}");
    lab.start_with(&options, "until [ -e go ]; do sleep 0.1; done; date +%s.%N >>times");
    (0..20)
        .for_each(|_| drop(lab.start_with(&options, "date +%s.%N >>times; sleep 0.3; date +%s.%N >>times")));
    lab.kill_daemon();
    lab.signal("go");
    until("all have run", || lab.on_node("times").lines().count() == 41);
    let times: Vec<f64> = lab.on_node("times").lines().map(|time| time.parse().unwrap()).collect();
    times.as_chunks::<2>().0.iter().map(|pair| (pair[1] - pair[0]) * 1000.0).collect()
}

pub fn queue(table: &mut Table) {
    let own = handovers(&Lab::with_gpus(8), 8);
    let work = "A freed card is in use by the next job, ms";
    table.add(work, "**runward**, the median of 20", median(own.clone()));
    table.add(work, "**runward**, the slowest", own.into_iter().fold(0.0, f64::max));
    if let Some(cluster) = Cluster::start("", false) {
        table.add(work, "runward's jobs in Slurm, the median", median(handovers(&cluster.lab, 2)));
    }

    let lab = Lab::with_gpus(8);
    lab.start_with("--on dev --gpus 8", "sleep 600");
    let queued = [(); 200].map(|()| lab.start_with("--on dev --gpus 1", "true"));
    lab.await_field(&queued[199], "queue_position", 200);
    sleep(Duration::from_secs(10));
    let work = "200 queued runs and a running one cost their node, % of a core";
    table.add(work, "**runward**, connected", cost(&lab.sshd.processes()));
    lab.kill_daemon();
    table.add(work, "**runward**, with no client", cost(&lab.sshd.processes()));
}

pub fn lease(lab: &Lab, table: &mut Table) {
    lab.sshd.give_gpus(8);
    let (line, ssh) = ("echo $CUDA_VISIBLE_DEVICES", Ssh::connect(lab));
    let (mut agent, library) = (lab.mcp(), library(lab, lab.ssh_executor(), Caller::library("bench")));
    let request =
        RunRequest { needs: Needs { gpus: Some(1), ..Needs::default() }, ..RunRequest::new("dev", line) };
    table.race(
        "A command on a free card",
        20,
        &mut [
            ("**runward MCP**", &mut || assert_eq!(agent.call("run_command", json!({ "target": "dev", "command": line, "gpus": 1 }))["stdout"], "0\n")),
            ("**runward CLI**", &mut || assert_eq!(lab.cli(&["run", "--on", "dev", "--gpus", "1", "--", line]).stdout, "0\n")),
            ("**runward library**", &mut || assert_eq!(library(request.clone()), "0\n")),
            ("ssh, ControlMaster: `nvidia-smi`, then the command", &mut || {
                assert!(stdout_of(&mut ssh.command(&format!("~/{ASK}"))).starts_with("0,"));
                assert_eq!(stdout_of(&mut ssh.command(&format!("CUDA_VISIBLE_DEVICES=0; {line}"))), "0\n");
            }),
        ],
    );
}

pub fn live(table: &mut Table) {
    let (lab, _nodes) = fleet(20, 8, |_| 40);
    let mut agent = lab.mcp();
    let start = |number: usize| {
        let (target, gpus) = (format!("n{}", number % 20), usize::from(number < 160));
        agent.call(
            "run_command",
            json!({ "target": target, "gpus": gpus, "command": "echo up; sleep 3600", "wait_seconds": 0 }),
        )["run_id"]
            .take()
    };
    let ids: Vec<_> = (0..1000).map(start).collect();
    let follow = json!({ "run_ids": ids, "until": "end", "wait_seconds": 45 });
    let daemon = lab.daemon().unwrap();
    let spent = std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in 0..2 {
                let answer = agent.call_raw("follow_runs", follow.clone());
                assert_eq!(answer["structuredContent"]["items"][999]["state"], "running");
            }
        });
        sleep(Duration::from_secs(5));
        cost(&[daemon])
    });
    let work = "1,000 quiet runs on 20 nodes, 160 with a card, all followed by an agent";
    table.add(work, "**runward** daemon, % of a core", spent);
    table.add(work, "**runward** daemon, peak MB", peak_megabytes(daemon));
}
