//! Runs mixed work through seeded faults, and then checks runward's promises from the node's side.
//!
//! `storm SEED RUNS FAULTS [--minutes N] [--sabotage] [--uutils]`, as root. With `--minutes` the work is spread over that time, the
//! daemon is spared, and it must not grow. With `--sabotage` each promise is then broken, and that must be noticed.
//! With `--uutils` the node has uutils coreutils.
#![expect(clippy::print_stdout, reason = "the fault test prints its results")]

mod audit;
mod faults;
mod growth;
mod sabotage;
mod work;

use std::collections::BTreeSet;
use std::process::{Command, ExitCode};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use runward_core::Caller;
use runward_daemon::{Client, Paths};
use runward_tests::{Lab, built};
use tokio::runtime::Runtime;

const WORKERS: usize = 4;

struct Storm {
    lab: Lab,
    /// For what no tool does: approving, and reading exact bytes.
    client: Client,
    runtime: Runtime,
    seed: u64,
    runs: usize,
    spread: Option<Duration>,
    begun: AtomicUsize,
    seen: Mutex<Seen>,
}

/// What the callers and the weather know.
#[derive(Default)]
struct Seen {
    answered: BTreeSet<String>,
    approved: BTreeSet<String>,
    /// From when to when the node could lose a run.
    outages: Vec<(Timestamp, Timestamp)>,
    findings: Vec<String>,
}

impl Storm {
    /// The same choices for the same seed, whichever thread asks.
    fn dice(&self, purpose: u64, number: usize) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed << 32 ^ purpose << 28 ^ number as u64)
    }

    fn seen(&self) -> std::sync::MutexGuard<'_, Seen> {
        self.seen.lock().unwrap()
    }
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if std::env::var_os("STORM_HAS_MOUNTS").is_none() {
        let (home, mut again) = (tempfile::tempdir().unwrap(), Command::new("unshare"));
        again
            .arg("--mount")
            .arg(built("storm"))
            .args(&arguments)
            .env("STORM_HAS_MOUNTS", "1")
            .env("HOME", home.path());
        return ExitCode::from(u8::from(!again.status().unwrap().success()));
    }
    let number = |index: usize| arguments[index].parse::<usize>().unwrap();
    let option = |name: &str| arguments.iter().position(|argument| argument == name);
    let spread = option("--minutes").map(|index| Duration::from_secs(60 * number(index + 1) as u64));
    let lab = work::lab(option("--uutils").is_some());
    let disks = faults::Disks::of(&lab);
    lab.enrol();
    let client = Client::new(Paths::in_home(&lab.home), built("runward"), Caller::library("storm"));
    let (seed, runs, runtime) = (number(0) as u64, number(1), Runtime::new().unwrap());
    let storm = Storm {
        lab,
        client,
        runtime,
        seed,
        runs,
        spread,
        begun: AtomicUsize::new(0),
        seen: Mutex::default(),
    };

    let (start, signer) = (Instant::now(), work::signer(&storm));
    std::thread::scope(|scope| {
        (0..WORKERS).for_each(|worker| {
            let (storm, signer) = (&storm, &signer);
            drop(scope.spawn(move || work::work(storm, worker, signer, start)));
        });
        scope.spawn(|| faults::afar(&storm, number(2) / 2));
        scope.spawn(|| faults::within(&storm, &disks, number(2) - number(2) / 2));
        if spread.is_some() {
            scope.spawn(|| growth::watch(&storm));
        }
    });
    println!(
        "{} requests and {} faults in {:.0?}",
        storm.begun.load(SeqCst).min(runs),
        number(2),
        start.elapsed()
    );
    let mut findings = audit::settle(&storm);
    findings.extend(audit::audit(&storm, true));
    if option("--sabotage").is_some() && findings.is_empty() {
        findings = sabotage::unnoticed(&storm);
    }
    findings.iter().for_each(|finding| println!("BROKEN {finding}"));
    ExitCode::from(u8::from(!findings.is_empty()))
}
