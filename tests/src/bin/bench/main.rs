//! Times runward beside its peers, and prints Markdown tables.
//! Arguments choose the groups of rows; with none, all run.
#![expect(clippy::print_stdout, reason = "the benchmark prints its results")]

mod apps;
mod commands;
mod delegation;
mod everything;
mod files;
mod fleet;
mod footprint;
mod governance;
mod mass_stop;
mod peers;
mod sandboxes;
mod serving;
mod table;
mod watching;

use std::time::Duration;

use runward_tests::{Lab, Link};

use crate::table::Table;

type OnNode = fn(&Lab, &mut Table);
type Local = fn(&mut Table);

const ON_NODES: [(&str, OnNode); 10] = [
    ("commands", commands::small),
    ("bulk", commands::large),
    ("latency", watching::line_latency),
    ("many", watching::many_runs),
    ("lease", fleet::lease),
    ("footprint", footprint::start_and_memory),
    ("deploy", apps::on_node),
    ("files", files::many),
    ("rclone", files::rclone),
    ("large", files::large),
];
const LOCAL: [(&str, Local); 15] = [
    ("inventory", fleet::inventory),
    ("queue", fleet::queue),
    ("stop", mass_stop::measure_mass_stop),
    ("live", fleet::live),
    ("sandbox", sandboxes::commands),
    ("project", sandboxes::large_project),
    ("delegate", delegation::overhead),
    ("preview", apps::preview),
    ("proxy", sandboxes::proxy),
    ("policy", governance::verdicts),
    ("evidence", governance::evidence),
    ("http", serving::calls),
    ("followers", serving::followers),
    ("pages", serving::pages),
    ("huge", files::memory),
];

fn without_relay(mut lab: Lab) -> Lab {
    lab.link = Link::direct(lab.sshd.port);
    lab.configure_ssh("");
    lab.trust(&lab.sshd.read("host_ed25519.pub"));
    lab
}

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).collect();
    let names: Vec<_> = ON_NODES
        .iter()
        .map(|group| group.0)
        .chain(LOCAL.iter().map(|group| group.0))
        .chain(["everything"])
        .collect();
    assert!(chosen.iter().all(|name| names.contains(&name.as_str())), "the groups are {names:?}");
    let is_chosen = |name: &str| chosen.is_empty() || chosen.iter().any(|chosen| chosen == name);

    let mut table = Table::new(&["Loopback", "40 ms link"]);
    for (_, group) in ON_NODES.iter().filter(|group| is_chosen(group.0)) {
        let slow = || Lab::with("Subsystem sftp internal-sftp", Duration::from_millis(40));
        group(&without_relay(slow()), &mut table);
        group(&slow(), &mut table);
    }
    print!("{table}");
    let mut table = Table::new(&["Figure"]);
    LOCAL.iter().filter(|group| is_chosen(group.0)).for_each(|(_, group)| group(&mut table));
    print!("{table}");
    if is_chosen("everything") {
        print!("{}", everything::sizes());
    }
}
