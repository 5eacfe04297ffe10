//! Holds what runward says against what the node has seen. Each finding starts with the promise that is broken.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use runward_core::{Kind, ListRequest, ReadRequest, RunBrief, State};
use runward_tests::get;

use crate::Storm;
use crate::work::expected;

pub fn numbers(last: usize) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

/// Newest first.
pub fn runs(storm: &Storm, state: &[State]) -> Vec<RunBrief> {
    let (mut all, mut next_cursor) = (Vec::new(), None);
    loop {
        let request =
            ListRequest { state: state.into(), limit: Some(1000), next_cursor, ..ListRequest::default() };
        let page = storm.runtime.block_on(storm.client.list(request)).unwrap();
        all.extend(page.items);
        next_cursor = page.next_cursor;
        if next_cursor.is_none() {
            return all;
        }
    }
}

fn within(seconds: u64, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed().as_secs() >= seconds {
            return false;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    true
}

/// Lets the last runs end, and checks the app before it is deleted.
pub fn settle(storm: &Storm) -> Vec<String> {
    let (lab, mut findings) = (&storm.lab, std::mem::take(&mut storm.seen().findings));
    within(120, || runs(storm, &[State::Queued, State::Running]).is_empty());
    let deployed = runs(storm, &[State::Succeeded]).into_iter().find(|run| run.kind == Kind::Deploy);
    if let Some(last) = deployed {
        // As the node does when it has booted.
        lab.over_ssh("sh ~/.runward/apps/site/*/app.sh revive </dev/null >/dev/null 2>&1");
        let (url, release) = (
            lab.json(&["app", "ls"])["items"][0]["url"].take(),
            lab.evidence(last.run_id.as_str())[0]["reason"].take(),
        );
        let served = || get(url.as_str().unwrap()).1;
        if !within(20, || release == served()) {
            findings.push(format!(
                "every exit code is true: the last deploy made {release} live, and the node serves {:?}",
                served()
            ));
        }
    }
    let id = lab.json(&["app", "delete", "--app", "site", "-d"])["run_id"].take();
    if let Some(id) = id.as_str() {
        lab.approve(id);
        lab.cli(&["wait", id]);
    }
    findings
}

fn output(storm: &Storm, run: &RunBrief) -> [Vec<u8>; 2] {
    let (mut bytes, mut cursor) = ([Vec::new(), Vec::new()], None);
    loop {
        let request = ReadRequest { run_id: run.run_id.to_string(), cursor, ..ReadRequest::default() };
        let read = storm.runtime.block_on(storm.client.read(request)).unwrap();
        bytes[0].extend(read.stdout.0);
        bytes[1].extend(read.stderr.0);
        if !read.truncated {
            return bytes;
        }
        cursor = Some(read.cursor);
    }
}

fn check_command(
    storm: &Storm,
    run: &RunBrief,
    number: usize,
    (has_started, has_ended): (bool, bool),
) -> Vec<&'static str> {
    let (lines, code) = expected(storm, number);
    let (is_approved, outages) = {
        let seen = storm.seen();
        (seen.approved.contains(&number.to_string()), seen.outages.clone())
    };
    let met_outage = || {
        let ended =
            storm.lab.evidence(run.run_id.as_str()).into_iter().find(|entry| entry["event"] == "ended");
        let ended: Timestamp = ended.and_then(|entry| entry["at"].as_str()?.parse().ok()).unwrap_or_default();
        outages.iter().any(|(start, end)| run.created_at <= *end && *start <= ended)
    };
    let is_true = match (run.state, run.exit_code) {
        // A stop or a power cut may be what ended it.
        (State::Stopped, _) => true,
        (State::Lost, _) | (State::Failed, Some(137)) => met_outage(),
        (state, Some(said)) => has_ended && said == code && (state == State::Succeeded) == (code == 0),
        (_, None) => !has_started,
    };
    let (told, directory) =
        (output(storm, run), storm.lab.sshd.home().join(".runward/runs").join(run.run_id.as_str()));
    let there = ["stdout", "stderr"].map(|name| fs::read(directory.join(name)).unwrap_or_default());
    let is_whole = run.exit_code != Some(code)
        || run.output_dropped
        || told == lines.map(|last| numbers(last).into_bytes());
    let has_authority = if run.target == "prod" { is_approved } else { run.state != State::Denied };
    let promises = [
        ("none starts without authority", !has_started || has_authority),
        ("none is forgotten", run.state.is_final() || run.state == State::AwaitingApproval),
        ("every exit code is true", is_true),
        ("every log byte once", told == there && is_whole),
    ];
    promises.into_iter().filter(|(_, is_kept)| !is_kept).map(|(promise, _)| promise).collect()
}

pub fn audit(storm: &Storm, tells: bool) -> Vec<String> {
    let (lab, mut findings) = (&storm.lab, Vec::new());
    let (witness, mut told) = (lab.on_node("witness"), BTreeMap::<_, usize>::new());
    witness.lines().for_each(|line| *told.entry(line).or_default() += 1);
    findings.extend(
        told.iter().filter(|(_, times)| **times > 1).map(|(line, _)| format!("none starts twice: {line}")),
    );
    findings.extend(
        told.keys().filter(|line| line.starts_with("shared")).map(|line| format!("no lease leaks: {line}")),
    );

    let (all, mut states) = (runs(storm, &[]), BTreeMap::<_, usize>::new());
    for run in &all {
        *states.entry(format!("{} {}", run.kind.name(), run.state.name())).or_default() += 1;
        let broken = match &run.name {
            Some(name) => {
                let has = |word| told.contains_key(&*format!("{word} {name}"));
                check_command(storm, run, name.parse().unwrap(), (has("start"), has("end")))
            }
            None => (!run.state.is_final()).then_some("none is forgotten").into_iter().collect(),
        };
        findings.extend(broken.iter().map(|promise| {
            let record = lab.on_node(&format!(".runward/runs/{}/record", run.run_id));
            let bytes = output(storm, run).map(|bytes| bytes.len());
            format!(
                "{promise}: {} of request {:?}: {} Bytes {bytes:?}, record {record:?}",
                run.run_id, run.name, run.summary
            )
        }));
    }
    let known: BTreeSet<_> =
        all.iter().flat_map(|run| [Some(run.run_id.as_str()), run.name.as_deref()]).flatten().collect();
    let started = told
        .keys()
        .filter_map(|line| line.strip_prefix("start "))
        .filter(|name| !name.starts_with("release"));
    let answered = storm.seen().answered.clone();
    findings.extend(
        started
            .chain(answered.iter().map(String::as_str))
            .filter(|run| !known.contains(run))
            .map(|run| format!("none is forgotten: {run}")),
    );

    let node = lab.json(&["node", "ls"])["items"][0].take();
    if node["gpus"].as_array().unwrap().iter().any(|gpu| gpu["free"] != true) || node["queue"][0].is_string()
    {
        findings.push(format!("no lease leaks: {node}"));
    }
    lab.cli(&["daemon", "stop"]);
    if !within(if tells { 20 } else { 2 }, || lab.sshd.processes().is_empty()) {
        let command =
            |pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default().replace('\0', " ");
        findings.push(format!(
            "no process leaks: {:?}",
            lab.sshd.processes().into_iter().map(command).collect::<Vec<_>>()
        ));
    }
    let verified = lab.json(&["audit", "verify"]);
    findings.extend((verified["intact"] != true).then(|| format!("the evidence verifies: {verified}")));
    if tells {
        println!("{} runs: {states:?}\n{} entries of evidence", all.len(), verified["entries"]);
    }
    findings
}
