//! Stopping a full GPU queue with one request. `nvidia-smi` is scripted.

use std::fs;
use std::path::Path;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use runward_core::{Caller, StopRunsRequest};
use runward_daemon::{Client, Paths};
use runward_tests::{Cluster, Lab, built, stdout_of, until};
use serde_json::{Value, json};

use crate::peers::Ssh;
use crate::table::Table;

fn read_last_pid() -> u32 {
    fs::read_to_string("/proc/loadavg").unwrap().split_whitespace().last().unwrap().parse().unwrap()
}

/// Returns the milliseconds that `stop` takes, and the peak number of processes and threads on this machine that were
/// created since its start. The client's own are included.
fn measure_stop(stop: impl FnOnce() + Send) -> (f64, f64) {
    let max_pid: u32 = fs::read_to_string("/proc/sys/kernel/pid_max").unwrap().trim().parse().unwrap();
    let is_alive = |pid: &u32| Path::new(&format!("/proc/{pid}")).exists();
    let mut inspected_pid = read_last_pid();
    scope(|scope| {
        let stopper = scope.spawn(|| {
            let start_time = Instant::now();
            stop();
            start_time.elapsed().as_secs_f64() * 1000.0
        });
        let existing_pids: Vec<u32> = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        let mut new_pids = Vec::new();
        let mut peak_count = 0;
        while !stopper.is_finished() {
            let last_pid = read_last_pid();
            while inspected_pid != last_pid {
                inspected_pid = (inspected_pid + 1) % max_pid;
                // After a wrap-around, the kernel skips the pids that are in use.
                new_pids.extend(
                    (inspected_pid >= 300 && !existing_pids.contains(&inspected_pid))
                        .then_some(inspected_pid),
                );
            }
            new_pids.retain(is_alive);
            peak_count = peak_count.max(new_pids.len());
            sleep(Duration::from_millis(1));
        }
        (stopper.join().unwrap(), peak_count as f64)
    })
}

fn fill_queue(lab: &Lab, run_count: usize) -> Vec<String> {
    let mut agent = lab.mcp();
    let request = json!({ "target": "dev", "gpus": 1, "command": "true", "wait_seconds": 0 });
    let run_ids: Vec<String> = (0..run_count)
        .map(|_| agent.call("run_command", request.clone())["run_id"].as_str().unwrap().into())
        .collect();
    lab.await_field(&run_ids[run_count - 1], "queue_position", run_count);
    // The node stops streaming five seconds after the last waiter has left.
    sleep(Duration::from_secs(7));
    run_ids
}

fn assert_all_stopped(page: &Value, run_count: usize) {
    let items = page["items"].as_array().unwrap();
    assert_eq!(
        items.iter().filter(|item| item["gone"] == true && item["state"] == "stopped").count(),
        run_count
    );
}

pub fn measure_mass_stop(table: &mut Table) {
    let lab = crate::without_relay(Lab::with_gpus(1));
    lab.start_with("--on dev --gpus 1", "sleep 3600");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = Client::new(Paths::in_home(&lab.home), built("runward"), Caller::library("bench"));
    let mut agent = lab.mcp();
    for run_count in [10, 1000] {
        let mut figures = Vec::new();
        let mut measure = |tool: &'static str, stop: &mut (dyn FnMut(Vec<String>) -> Value + Send)| {
            let run_ids = fill_queue(&lab, run_count);
            figures.push((tool, measure_stop(|| assert_all_stopped(&stop(run_ids), run_count))));
        };
        measure("**runward CLI**", &mut |run_ids| {
            lab.json(&["stop"].into_iter().chain(run_ids.iter().map(String::as_str)).collect::<Vec<_>>())
        });
        measure("**runward MCP**", &mut |run_ids| {
            agent.call_raw("stop_run", json!({ "run_ids": run_ids }))["structuredContent"].take()
        });
        measure("**runward library**, through the daemon", &mut |run_ids| {
            json!(
                runtime
                    .block_on(client.stop_runs(StopRunsRequest { run_ids, ..Default::default() }))
                    .unwrap()
            )
        });
        figures.extend(
            measure_scancel(run_count)
                .map(|figure| ("Slurm's `scancel` over ssh with ControlMaster", figure)),
        );
        for (tool, (milliseconds, _)) in &figures {
            table.add(&format!("Stop {run_count} queued runs, ms"), tool, *milliseconds);
        }
        for (tool, (_, process_count)) in &figures {
            table.add(
                &format!("Stop {run_count} queued runs, peak of new processes and threads"),
                tool,
                *process_count,
            );
        }
    }
}

fn measure_scancel(job_count: usize) -> Option<(f64, f64)> {
    let cluster = Cluster::start("", false)?;
    let ssh = Ssh::connect(&cluster.lab);
    let submit =
        format!("for job in $(seq {job_count}); do sbatch --parsable --hold --wrap true; done | xargs");
    let job_numbers = stdout_of(&mut ssh.command(&submit));
    Some(measure_stop(|| {
        let mut cancel = ssh.command(&format!("scancel {}; squeue --noheader", job_numbers.trim()));
        until("Slurm's queue is empty", || stdout_of(&mut cancel).is_empty());
    }))
}
