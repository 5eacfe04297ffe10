//! Holds a sandbox to its memory limit also where the kernel is not told of it, and knows when memory was the cause.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

/// How many processes were killed for memory so far.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kills {
    in_sandbox: u64,
    on_machine: u64,
}

pub(super) struct Watchdog {
    limit: u64,
    own_kills: u64,
}

pub(super) fn pids() -> impl Iterator<Item = i32> {
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// The number after `name` in a file of the kernel's.
fn figure(path: &str, name: &str) -> Option<u64> {
    fs::read_to_string(path)
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// Bytes that a process holds and no file backs. What it shares since a fork counts in full.
fn rough_size(pid: i32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let sizes = status.lines().filter(|line| line.starts_with("RssAnon:") || line.starts_with("RssShmem:"));
    Some(sizes.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>() << 10)
}

/// Its fair share of those, which takes longer to find.
fn share(pid: i32) -> Option<u64> {
    let path = format!("/proc/{pid}/smaps_rollup");
    Some((figure(&path, "Pss_Anon:")? + figure(&path, "Pss_Shmem:")?) << 10)
}

impl Watchdog {
    pub fn new(limit: u64) -> Self {
        Self { limit, own_kills: 0 }
    }

    pub fn kills(&self) -> Kills {
        let by_cgroup = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]
            .iter()
            .find_map(|path| figure(path, "oom_kill "));
        Kills {
            in_sandbox: self.own_kills + by_cgroup.unwrap_or(0),
            on_machine: figure("/proc/vmstat", "oom_kill ").unwrap_or(0),
        }
    }

    /// Whether a command that started at `before` and ended with `code` lost a process for memory.
    pub fn is_to_blame(&self, before: Kills, code: u8) -> bool {
        let now = self.kills();
        now.in_sandbox > before.in_sandbox || (code == 137 && now.on_machine > before.on_machine)
    }

    /// Kills the largest process if all together are past the limit.
    pub fn look(&mut self) {
        let mut sizes: Vec<_> =
            pids().filter(|pid| *pid != 1).filter_map(|pid| Some((rough_size(pid)?, pid))).collect();
        let is_past = |sizes: &[(u64, i32)]| sizes.iter().map(|size| size.0).sum::<u64>() > self.limit;
        if !is_past(&sizes) {
            return;
        }
        sizes
            .iter_mut()
            .for_each(|(size, pid)| *size = share(*pid).or_else(|| rough_size(*pid)).unwrap_or(0));
        if let Some(largest) =
            sizes.iter().max().filter(|_| is_past(&sizes)).and_then(|largest| Pid::from_raw(largest.1))
        {
            self.own_kills += u64::from(kill_process(largest, Signal::KILL).is_ok());
        }
    }
}
