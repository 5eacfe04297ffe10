//! Embeds runward with no daemon, and with an executor of its own: one target, which turns text into capitals.
//!
//!     cargo run --example own_executor
#![expect(clippy::print_stdout, reason = "an example shows its results")]

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use runward_core::{
    Authorized, Caller, End, Ending, Error, Executor, Id, Observer, Offsets, Ports, Process, Result,
    RunRequest, Runward, StopReport, Stream, Target, Tier,
};
use runward_policy::TierPolicy;
use runward_store::{SqliteStore, SystemClock};
use tokio::sync::Mutex;

/// The target holds the truth about its runs: here, the output of each id that was claimed.
#[derive(Default)]
struct Capitals {
    runs: Mutex<HashMap<Id, Option<Vec<u8>>>>,
}

#[async_trait]
impl Executor for Capitals {
    fn targets(&self) -> Vec<String> {
        vec!["capitals".into()]
    }

    async fn locate(&self, name: &str) -> Result<Target> {
        if name != "capitals" {
            return Err(Error::unknown_target(name, &self.targets()));
        }
        Ok(Target { name: name.into(), tier: Tier::Dev, user: "example".into(), host: "memory".into() })
    }

    async fn start(&self, run: &Authorized, from: Offsets, observer: Arc<dyn Observer>) -> Result<()> {
        // It may be called again for the same id, and must then not do the work again.
        let work = || Some(format!("{}\n", run.action().command.to_uppercase()).into_bytes());
        self.runs.lock().await.entry(run.id().clone()).or_insert_with(work);
        self.resume(&run.action().target, run.id(), from, observer).await
    }

    async fn resume(&self, _: &Target, run: &Id, from: Offsets, observer: Arc<dyn Observer>) -> Result<()> {
        match self.runs.lock().await.entry(run.clone()).or_default() {
            None => observer.ended(Ending::new(End::Absent, Offsets::default())),
            Some(output) => {
                observer
                    .ended(Ending::new(End::Exited(0), Offsets { stdout: output.len() as u64, stderr: 0 }));
                observer.output(
                    Stream::Stdout,
                    from.stdout,
                    output.get(from.stdout as usize..).unwrap_or_default(),
                )?;
            }
        }
        Ok(())
    }

    /// Its runs are over at once, so all that a stop can do is keep one from starting.
    async fn stop(&self, _: &Target, run: &Id, _: Duration) -> Result<StopReport> {
        self.runs.lock().await.entry(run.clone()).or_default();
        Ok(StopReport::default())
    }

    async fn processes(&self, _: &Target, _: &Id) -> Result<Vec<Process>> {
        Ok(Vec::new())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let state = tempfile::tempdir()?;
    let runward = Runward::open(Ports::new(
        Arc::new(Capitals::default()),
        Arc::new(SqliteStore::open(state.path())?),
        Arc::new(TierPolicy::default()),
        Arc::new(SystemClock),
    ))?;
    let caller = Caller::library("example");

    // The first is allowed. The second is destructive, so it never reaches the executor.
    for command in ["hello there", "rm -rf everything"] {
        let run = runward.run(&caller, RunRequest::new("capitals", command)).await?.done()?;
        println!("{command}: {} {:?}", run.brief.state.name(), run.stdout);
    }
    runward.close().await;
    Ok(())
}
