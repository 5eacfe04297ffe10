//! What the callers do. Each command tells `~/witness` on the node of its start and its end.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use runward_core::DenyRequest;
use runward_daemon::{Key, Signer};
use runward_tests::{Lab, Mcp, Outcome, PASSPHRASE, eventually, format_uutils_settings};
use serde_json::{Value, json};

use crate::Storm;

const SWEEP_RUN_COUNT: usize = 12;
/// The parent directories of two projects with one name.
const TWIN_OWNERS: [&str; 2] = ["first", "second"];

pub fn lab(has_uutils: bool) -> Lab {
    let sshd_settings = if has_uutils { format_uutils_settings() } else { String::new() };
    let lab = Lab::with(&sshd_settings, Duration::ZERO).in_project();
    lab.sshd.give_gpus(2);
    for owner in TWIN_OWNERS {
        lab.write(&[(&format!("{owner}/app/runward.toml"), "[sync]\nshared = ['checkpoints']\n")]);
    }
    lab.configure_ssh("ServerAliveInterval 1\nConnectTimeout 2");
    lab.configure("[[rules]]\ndecision = 'deny'\ncommand = 'true forbidden'\n");
    lab.write(&[(
        "site/runward.toml",
        "[app]\nname = 'site'\nstatic = '.'\nbuild = 'echo start $(cat index.html) >>~/witness'\n",
    )]);
    lab
}

pub fn signer(storm: &Storm) -> Signer {
    Key::find(storm.client.paths(), vec!["operator".into()], None, "").unwrap().unlock(PASSPHRASE).unwrap()
}

/// What the command of this number prints on each of its streams, and its exit code.
pub fn expected(storm: &Storm, number: usize) -> ([usize; 2], i32) {
    let mut dice = storm.dice(1, number);
    let lines = if dice.u8(..20) == 0 { 30_000 } else { 300 };
    ([dice.usize(2..lines), dice.usize(..20)], [0, 0, 1, 3, 42, 255][dice.usize(..6)])
}

fn line(storm: &Storm, number: usize, meanwhile: &str) -> String {
    let ([out, err], code) = expected(storm, number);
    format!(
        "echo start {number} >>~/witness; seq {}; {meanwhile}; seq {} {out}; seq {err} >&2; echo end {number} >>~/witness; exit {code}",
        out / 2,
        out / 2 + 1
    )
}

struct Caller<'a> {
    storm: &'a Storm,
    agent: Mcp,
    number: usize,
}

impl Caller<'_> {
    /// Asks as an agent is told to: again with the same key, until there is a run.
    fn ask(&mut self, tool: &str, mut arguments: Value) -> Value {
        arguments["idempotency_key"] = json!(format!("{tool} {}", self.number));
        let mut last = Value::Null;
        for _ in 0..600 {
            last = self.agent.call(tool, arguments.clone());
            if let Some(id) = last["run_id"].as_str() {
                self.storm.seen().answered.insert(id.into());
                return last;
            }
            sleep(Duration::from_millis(100));
        }
        self.complain(format!("none is forgotten: {tool} got no run: {last}"));
        last
    }

    fn run(&mut self, target: &str, meanwhile: &str, mut more: Value) -> Value {
        (more["target"], more["name"]) = (json!(target), json!(self.number.to_string()));
        more["command"] = json!(line(self.storm, self.number, meanwhile));
        self.ask("run_command", more)
    }

    fn complain(&self, finding: String) {
        self.storm.seen().findings.push(format!("{finding} (request {})", self.number));
    }

    /// Follows a run to its end, and gives it with all its stdout.
    fn follow(&mut self, run: &Value) -> (Value, String) {
        let (mut cursor, mut stdout) = (Value::Null, String::new());
        eventually("a followed run ends", || {
            let mut answer = self.agent.call("follow_runs", json!({ "run_ids": [run["run_id"]], "cursor": cursor, "max_bytes": 100_000, "wait_seconds": 5 }));
            stdout += answer["items"][0]["stdout"].as_str()?;
            cursor = answer["cursor"].take();
            cursor.as_str()?.ends_with(".end").then(|| (answer["items"][0].take(), stdout.clone()))
        })
    }

    fn followed_job(&mut self) {
        let job = self.run("dev", "sleep 0.3", json!({ "wait_seconds": 0 }));
        let (run, stdout) = self.follow(&job);
        let ([lines, _], code) = expected(self.storm, self.number);
        if run["exit_code"] == code && run["output_dropped"] != true && stdout != crate::audit::numbers(lines)
        {
            self.complain(format!("every log byte once: a follower of {} got other bytes", run["run_id"]));
        }
    }

    fn approval(&mut self, signer: &Signer, choice: u8) {
        let id = self.run("prod", ":", json!({}))["run_id"].as_str().unwrap_or_default().to_owned();
        let Storm { client, runtime, .. } = self.storm;
        if choice > 1 {
            self.storm.seen().approved.insert(self.number.to_string());
            drop(
                runtime.block_on(async { client.approve(signer.approve(&client.pending(id).await?)?).await }),
            );
        } else {
            drop(runtime.block_on(client.deny(DenyRequest { run_id: id, ..DenyRequest::default() })));
        }
    }

    fn round_trip(&mut self, worker: usize) {
        let (lab, number) = (&self.storm.lab, self.number);
        let (content, local, back) =
            (format!("{number}\n").repeat(20_000), format!("files{worker}"), format!("back{worker}"));
        lab.write(&[(&format!("{local}/data"), &content)]);
        let remote = format!("~/{local}");
        let pushed = self.ask(
            "push_files",
            json!({ "target": "dev", "local": local, "remote": remote, "overwrite": true }),
        );
        if self.follow(&pushed).0["state"] != "succeeded" {
            return;
        }
        let pulled = self.ask(
            "pull_files",
            json!({ "target": "dev", "local": back, "remote": remote, "overwrite": true }),
        );
        let is_back = self.follow(&pulled).0["state"] == "succeeded";
        if lab.on_node(&format!("{local}/data")) != content
            || (is_back && lab.read(&format!("{back}/data")) != content)
        {
            self.complain("every exit code is true: a transfer has succeeded, and the file differs".into());
        }
    }

    /// Queues GPU jobs that each hide a process, and stops them with one request.
    fn stop_sweep(&mut self) {
        let hide_process = "(env -i LAB_NODE=$LAB_NODE setsid sleep 600 >/dev/null 2>&1 &); sleep 20";
        let mut run_ids = Vec::new();
        for index in 0..SWEEP_RUN_COUNT {
            if index > 0 {
                self.number = self.storm.begun.fetch_add(1, SeqCst);
            }
            run_ids.push(
                self.run("dev", hide_process, json!({ "wait_seconds": 0, "gpus": 1 }))["run_id"].take(),
            );
        }
        eventually("every run of a sweep is gone", || {
            let page = self.agent.call("stop_run", json!({ "run_ids": run_ids, "grace_seconds": 1 }));
            page["items"].as_array()?.iter().all(|item| item["gone"] == true).then_some(())
        });
    }

    /// Two projects named `app` use one idempotency key and write one shared file. Each must get its own back.
    fn use_projects_with_one_name(&self) {
        let lab = &self.storm.lab;
        let key = format!("twin {}", self.number);
        let execute = |owner: &str, arguments: &[&str]| {
            let output = lab.command(arguments).current_dir(lab.current.join(owner).join("app")).output();
            Outcome::from(output.unwrap())
        };
        let mut written = Vec::new();
        for owner in TWIN_OWNERS {
            let content = format!("{owner} {}\n", self.number);
            lab.write(&[(&format!("{owner}/app/input"), &content)]);
            let command = "tee checkpoints/last <input";
            let run = execute(owner, &["run", "--on", "dev", "--sync", "--key", &key, "--", command]);
            if run.code == 0 && run.stdout != content {
                self.complain(format!("projects are separate: {owner} got the result {:?}", run.stdout));
            }
            written.extend((run.code == 0).then_some((owner, content)));
        }
        for (owner, content) in written {
            let pull = execute(owner, &["pull", "--on", "dev", "--overwrite", "checkpoints/last"]);
            if pull.code == 0 && lab.read(&format!("{owner}/app/checkpoints/last")) != content {
                self.complain(format!("projects are separate: {owner} pulled another checkpoint"));
            }
        }
    }

    fn deploy(&mut self) {
        self.storm.lab.write(&[("site/index.html", &format!("release{}", self.number))]);
        let run = self.ask(
            "deploy_app",
            json!({ "target": "dev", "project": "site", "reason": format!("release{}", self.number) }),
        );
        self.follow(&run);
    }
}

pub fn work(storm: &Storm, worker: usize, signer: &Signer, start: Instant) {
    let mut caller = Caller { storm, agent: storm.lab.mcp(), number: 0 };
    let holds_card = "exec 9>>~/card-$CUDA_VISIBLE_DEVICES; flock -n 9 || echo shared $CUDA_VISIBLE_DEVICES >>~/witness; sleep 0.1";
    for number in
        std::iter::repeat_with(|| storm.begun.fetch_add(1, SeqCst)).take_while(|number| *number < storm.runs)
    {
        sleep(
            storm
                .spread
                .map_or(Duration::ZERO, |time| time.mul_f64(number as f64 / storm.runs as f64))
                .saturating_sub(start.elapsed()),
        );
        caller.number = number;
        let mut dice = storm.dice(0, number);
        match dice.u8(..100) {
            0..8 => caller.followed_job(),
            8..14 => drop(caller.run("dev", holds_card, json!({ "wait_seconds": 0, "gpus": 1 }))),
            14..17 => {
                let job = caller.run("dev", "sleep 20", json!({ "wait_seconds": 0 }));
                caller.agent.call("stop_run", json!({ "run_id": job["run_id"], "grace_seconds": 1 }));
            }
            17..27 => caller.approval(signer, dice.u8(..5)),
            27..30 => drop(caller.run("dev", "true forbidden", json!({}))),
            30..35 => caller.round_trip(worker),
            35..43 if worker == 0 => caller.deploy(),
            35..47 if worker == 1 => caller.use_projects_with_one_name(),
            47 | 48 => caller.stop_sweep(),
            _ => drop(caller.run("dev", ":", json!({}))),
        }
    }
}
