//! A command from request to result, through each interface.

use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::sync::Arc;

use runward_core::{Bytes, Caller, Executor, Files, Ports, RunRequest, Runward};
use runward_policy::TierPolicy;
use runward_store::{SqliteStore, SystemClock};
use runward_tests::{Lab, Mcp, stdout_of};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::peers::{self, Ssh};
use crate::table::Table;

pub fn embedded(lab: &Lab, executor: Arc<dyn Executor>, files: Option<Arc<dyn Files>>) -> (Runtime, Runward) {
    let (runtime, store) = (Runtime::new().unwrap(), SqliteStore::open(lab.path("embedded")).unwrap());
    let ports = Ports::new(executor, Arc::new(store), Arc::new(TierPolicy::default()), Arc::new(SystemClock));
    let runward = runtime.block_on(async { Runward::open(Ports { files, ..ports }).unwrap() });
    (runtime, runward)
}

/// runward embedded. Each call runs a request and gives its stdout.
pub fn library(
    lab: &Lab,
    executor: impl Executor + 'static,
    caller: Caller,
) -> impl Fn(RunRequest) -> String {
    let (runtime, runward) = embedded(lab, Arc::new(executor), None);
    move |request| runtime.block_on(runward.run(&caller, request)).unwrap().done().unwrap().stdout
}

fn call_peer(server: &mut Mcp, tool: &str, arguments: Value, expected: &str) {
    let result = server.call_raw(tool, arguments);
    assert!(result["isError"] != true && result["content"].to_string().contains(expected), "{result}");
}

pub fn small(lab: &Lab, table: &mut Table) {
    let ssh = Ssh::connect(lab);
    let (mut agent, library) = (lab.mcp(), library(lab, lab.ssh_executor(), Caller::library("bench")));
    let (mut ssh_mcp, mut awaitless) =
        (Mcp::connect(&mut peers::ssh_mcp(lab)), Mcp::connect(&mut ssh.awaitless()));
    table.race("One round trip", 40, &mut [("a line through `cat` over SSH", &mut ssh.round_trip())]);
    let pipeline = "cd /usr && ls -d bin lib share | sort -r | head -n 1 | tr a-z A-Z";
    for (work, line, output) in
        [("`echo hi`", "echo hi", "hi\n"), ("A pipeline of four programs", pipeline, "SHARE\n")]
    {
        table.race(
            work,
            30,
            &mut [
                ("**runward MCP**", &mut || {
                    assert_eq!(
                        agent.call("run_command", json!({ "target": "dev", "command": line }))["stdout"],
                        output
                    );
                }),
                ("**runward CLI**", &mut || assert_eq!(lab.run(line).stdout, output)),
                ("**runward library**", &mut || assert_eq!(library(RunRequest::new("dev", line)), output)),
                ("ssh, ControlMaster", &mut || assert_eq!(stdout_of(&mut ssh.command(line)), output)),
                ("ssh-mcp", &mut || {
                    call_peer(&mut ssh_mcp, "run-command", json!({ "command": line }), output.trim())
                }),
                ("awaitless-runner", &mut || {
                    let arguments =
                        json!({ "command": ["sh", "-c", line], "backend": "ssh", "host": "node" });
                    call_peer(&mut awaitless, "run", arguments, "succeeded");
                }),
            ],
        );
    }
    let mut by_mcp = || agent.call("run_command", json!({ "target": "dev", "command": "echo hi" }));
    table.race(
        "Ten of `echo hi` with no pause",
        9,
        &mut [
            ("**runward MCP**", &mut || (0..10).for_each(|_| assert_eq!(by_mcp()["stdout"], "hi\n"))),
            ("**runward CLI**", &mut || (0..10).for_each(|_| assert_eq!(lab.run("echo hi").stdout, "hi\n"))),
            ("ssh, ControlMaster", &mut || {
                (0..10).for_each(|_| assert_eq!(stdout_of(&mut ssh.command("echo hi")), "hi\n"))
            }),
        ],
    );
    table.race_after(
        "`echo hi` with no daemon or connection yet",
        15,
        || drop(lab.cli(&["daemon", "stop"])),
        &mut [
            ("**runward CLI**", &mut || assert_eq!(lab.run("echo hi").stdout, "hi\n")),
            ("ssh", &mut || assert_eq!(lab.over_ssh("echo hi"), "hi\n")),
        ],
    );
}

fn bytes_printed(command: &mut Command) -> u64 {
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let bytes = std::io::copy(&mut child.stdout.take().unwrap(), &mut std::io::sink()).unwrap();
    assert!(child.wait().unwrap().success());
    bytes
}

pub fn large(lab: &Lab, table: &mut Table) {
    let (ssh, mut agent, library) =
        (Ssh::connect(lab), lab.mcp(), library(lab, lab.ssh_executor(), Caller::library("bench")));
    let log: String = (0..2_000_000_u64)
        .map(|step| format!("step {step:>9} loss {:.16} lr 0.00030000\n", 1.0 / (step + 1) as f64))
        .collect();
    fs::write(lab.sshd.home().join("log"), &log[..100_000_000]).unwrap();
    let line = "cat ~/log; echo; echo end";
    table.race(
        "100 MB of output",
        3,
        &mut [
            ("**runward MCP**", &mut || {
                let run = agent.call("run_command", json!({ "target": "dev", "command": line }));
                assert!(run["stdout"].as_str().unwrap().ends_with("end\n"));
            }),
            ("**runward CLI**", &mut || {
                assert_eq!(bytes_printed(&mut lab.command(&["run", "--on", "dev", "--", line])), 100_000_005);
            }),
            ("**runward library**", &mut || {
                assert!(library(RunRequest::new("dev", line)).ends_with("end\n"))
            }),
            ("ssh, ControlMaster", &mut || assert_eq!(bytes_printed(&mut ssh.command(line)), 100_000_005)),
        ],
    );

    let (input, counted) = (&log[..1_000_000], "1000000\n");
    fs::write(lab.path("input"), input).unwrap();
    table.race(
        "1 MB of input",
        7,
        &mut [
            ("**runward MCP**", &mut || {
                let run =
                    agent.call("run_command", json!({ "target": "dev", "command": "wc -c", "stdin": input }));
                assert_eq!(run["stdout"], counted);
            }),
            ("**runward CLI**", &mut || {
                assert_eq!(
                    lab.cli(&["run", "--on", "dev", "--stdin", "input", "--", "wc -c"]).stdout,
                    counted
                );
            }),
            ("**runward library**", &mut || {
                let request =
                    RunRequest { stdin: Some(Bytes(input.into())), ..RunRequest::new("dev", "wc -c") };
                assert_eq!(library(request), counted);
            }),
            ("ssh, ControlMaster", &mut || {
                assert_eq!(
                    stdout_of(ssh.command("wc -c").stdin(File::open(lab.path("input")).unwrap())),
                    counted
                );
            }),
        ],
    );
}
