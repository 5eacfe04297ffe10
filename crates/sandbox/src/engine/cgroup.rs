//! Kernel limits for bubblewrap, where this account may make cgroups.

use std::fs;
use std::path::{Path, PathBuf};

use runward_core::Id;

use super::Limits;
use crate::place::Place;

const ROOT: &str = "/sys/fs/cgroup";
const PERIOD: u64 = 100_000;

fn is_unified() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

/// In version 1 it is below this process's own, so limits on that still hold. Version 2 allows no such thing.
fn directory(controller: &str, session: &Id) -> Option<PathBuf> {
    let name = format!("runward-{session}");
    if is_unified() {
        return Some(Path::new(ROOT).join(name));
    }
    let own = fs::read_to_string("/proc/self/cgroup").ok()?;
    let path = own.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    })?;
    Some(Path::new(ROOT).join(controller).join(path.trim_start_matches('/')).join(name))
}

/// Sets one of `memory`, `cpu` and `pids`, and gives the file through which a process comes under it.
pub(super) fn limit(controller: &str, session: &Id, limits: Limits) -> Option<PathBuf> {
    let quota = u64::from(limits.cpus) * PERIOD;
    let (file, value) = match (controller, is_unified()) {
        ("memory", true) => ("memory.max", limits.memory),
        ("memory", false) => ("memory.limit_in_bytes", limits.memory),
        ("cpu", true) => ("cpu.max", quota),
        ("cpu", false) => ("cpu.cfs_quota_us", quota),
        _ => ("pids.max", limits.processes.into()),
    };
    let directory = directory(controller, session)?;
    fs::create_dir_all(&directory).ok()?;
    // It must be there already: where the directory is no cgroup, writing would only make a file.
    fs::metadata(directory.join(file))
        .and_then(|_| fs::write(directory.join(file), value.to_string()))
        .ok()?;
    if controller == "memory" {
        drop(fs::write(
            directory.join(if is_unified() { "memory.swap.max" } else { "memory.swappiness" }),
            "0",
        ));
    }
    // Moving one thread is much quicker than moving a process.
    Some(directory.join(if is_unified() { "cgroup.procs" } else { "tasks" }))
}

/// Removes the cgroups of a sandbox that has ended.
pub(crate) fn release(place: &Place) {
    let of = |session: Id| ["memory", "cpu", "pids"].map(|controller| directory(controller, &session));
    for directory in place.session().into_iter().chain(place.born_as()).flat_map(of).flatten() {
        // Its last processes may still be on their way out.
        for _ in 0..50 {
            match fs::remove_dir(&directory) {
                Err(error) if error.kind() == std::io::ErrorKind::ResourceBusy => {
                    std::thread::sleep(std::time::Duration::from_millis(2))
                }
                _ => break,
            }
        }
    }
}
