//! Policy and evidence, with no target in the way.

use std::time::Instant;

use runward_core::{Action, Clock, Decision, Event, Evidence, Id, Policy, Store, Target, Tier};
use runward_policy::{Pattern, Rule, TierPolicy};
use runward_store::{SqliteStore, SystemClock};
use runward_tests::Lab;

use crate::table::{Table, median};

pub fn verdicts(table: &mut Table) {
    let programs =
        ["git", "python", "docker", "kubectl", "make", "npm", "cargo", "systemctl", "aws", "conda"];
    let rule = |number: usize| Rule {
        command: Pattern::new(&format!("{} verb{number} *", programs[number % programs.len()])).ok(),
        ..Rule::new([Decision::Allow, Decision::Ask, Decision::Deny][number % 3])
    };
    let lines = include_str!("../../../../crates/policy/tests/commands.txt")
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with(['#', '[']));
    let actions: Vec<_> = lines.map(|line| action(&line.replace("<newline>", "\n"))).collect();
    for rules in [0, 1000] {
        let policy = TierPolicy { rules: (0..rules).map(rule).collect(), ..TierPolicy::default() };
        let time = |action: &Action| {
            let start = Instant::now();
            (0..20).for_each(|_| drop(policy.judge(action, &[], "mcp:bench").unwrap()));
            start.elapsed().as_secs_f64() * 1e6 / 20.0
        };
        let mut times: Vec<_> = actions.iter().map(time).collect();
        times.sort_by(f64::total_cmp);
        let work = format!("A verdict with {rules} rules, µs");
        table.add(&work, "**runward**, the median command", median(times.clone()));
        table.add(&work, "**runward**, the 95th percentile", times[times.len() * 95 / 100]);
    }
}

pub fn evidence(table: &mut Table) {
    let lab = Lab::default();
    let verdict =
        TierPolicy::default().judge(&action("python train.py --lr 3e-4"), &[], "mcp:bench").unwrap();
    let entry = Evidence { at: SystemClock.now(), run_id: Id::random().ok(), event: Event::Judged(verdict) };
    SqliteStore::open(lab.home.join("state")).unwrap().record(&vec![entry; 100_000]).unwrap();
    std::fs::write(lab.path("export"), lab.cli(&["audit", "export"]).bytes).unwrap();
    let verify = |file: &[&str]| {
        assert!(
            lab.cli(&[&["audit", "verify"], file].concat()).stdout.starts_with("Intact up to entry 100000")
        )
    };
    table.race(
        "100,000 entries of evidence are verified",
        5,
        &mut [
            ("**runward CLI**, the log", &mut || verify(&[])),
            ("**runward CLI**, an export", &mut || verify(&["export"])),
        ],
    );
}

fn action(command: &str) -> Action {
    Action::new(
        Target { name: "node".into(), tier: Tier::Dev, user: "user".into(), host: "host".into() },
        command,
    )
}
