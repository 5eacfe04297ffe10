//! What an MCP server costs to start and to keep.

use std::process::Command;

use runward_tests::{Lab, Mcp};
use serde_json::json;

use crate::peers::{self, Ssh};
use crate::table::Table;

fn megabytes(pid: u32, file: &str, field: &str) -> f64 {
    let lines = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let figures = lines
        .lines()
        .filter(|line| line.starts_with(field))
        .filter_map(|line| line.split_whitespace().nth(1));
    figures.map(|kibibytes| kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6).sum()
}

/// The most resident memory that the process has ever had.
pub fn peak_megabytes(pid: u32) -> f64 {
    megabytes(pid, "status", "VmHWM:")
}

fn add_ours(table: &mut Table, work: &str, [server, daemon]: [u32; 2]) {
    let (own, both) =
        (megabytes(server, "smaps_rollup", "Private_"), peak_megabytes(server) + peak_megabytes(daemon));
    let shared = megabytes(server, "smaps_rollup", "Rss:") - own;
    table.add(work, "**runward MCP** and daemon", both);
    table.add(work, "**runward MCP** and daemon, shared pages once", both - shared);
}

fn list_tools(server: &mut Command) {
    assert!(Mcp::connect(server).request("tools/list", json!({}))["result"]["tools"].is_array());
}

pub fn start_and_memory(lab: &Lab, table: &mut Table) {
    let ssh = Ssh::connect(lab);
    let (mut ssh_mcp, mut awaitless) = (peers::ssh_mcp(lab), ssh.awaitless());
    table.race(
        "Start, handshake and tool list",
        7,
        &mut [
            ("**runward MCP**", &mut || list_tools(&mut lab.command(&["mcp"]))),
            ("ssh-mcp", &mut || list_tools(&mut ssh_mcp)),
            ("awaitless-runner", &mut || list_tools(&mut awaitless)),
        ],
    );

    let (mut agent, mut ssh_mcp, mut awaitless) =
        (lab.mcp(), Mcp::connect(&mut ssh_mcp), Mcp::connect(&mut awaitless));
    agent.request("tools/list", json!({}));
    agent.call("run_command", json!({ "target": "dev", "command": "echo hi" }));
    ssh_mcp.call_raw("run-command", json!({ "command": "echo hi" }));
    awaitless.call_raw("run", json!({ "command": ["echo", "hi"], "backend": "ssh", "host": "node" }));
    let ours = [agent.pid(), lab.daemon().unwrap()];
    let work = "Peak memory after one command, MB";
    add_ours(table, work, ours);
    table.add(work, "ssh-mcp", peak_megabytes(ssh_mcp.pid()));
    table.add(work, "awaitless-runner", peak_megabytes(awaitless.pid()));

    let flood = "yes 'step 123456 loss 0.12345678 lr 0.0003 tokens/s 12345' | head -c 2000000000";
    let mut run = agent.call("run_command", json!({ "target": "dev", "command": flood, "wait_seconds": 1 }));
    while run["details"]["output_bytes"]["stdout"] != 2_000_000_000 {
        agent.call(
            "follow_runs",
            json!({ "run_ids": [run["run_id"]], "pattern": "loss nan", "wait_seconds": 5 }),
        );
        run = agent.call("get_run", json!({ "run_id": run["run_id"] }));
    }
    let work = "Peak memory while following and searching 2 GB, MB";
    add_ours(table, work, ours);
}
