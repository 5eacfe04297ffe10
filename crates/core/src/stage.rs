//! A run that consists of other runs. Each step takes the whole road by itself, and is found again by its key, so after a
//! restart the work is simply gone through again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::ledger::{Live, Tracked, Unsaved};
use crate::news::News;
use crate::resolve::Work;
use crate::{
    Action, Caller, Changes, Error, ErrorCode, Id, Model, Observer, Offsets, Ports, Result, Run, RunRequest,
    Runward, StopRequest, Stream, Tool, limits,
};

/// A command in the session of the run that it is a step of.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Its line, stdin, variables and time limit.
    pub request: RunRequest,
    /// The model that it may use.
    pub model: Option<Model>,
    /// A program of this machine that it gets.
    pub tool: Option<Tool>,
    /// Whether its workspace is read-only.
    pub read_only: bool,
}

/// What the conductor of such a run works with.
pub struct Stage {
    pub(crate) runward: Runward,
    pub(crate) tracked: Arc<Tracked>,
    pub(crate) news: Arc<News>,
    said: Mutex<u64>,
    pub(crate) has_timed_out: Mutex<bool>,
}

/// A step that has been admitted.
pub struct StepRun {
    runward: Runward,
    tracked: Arc<Tracked>,
    changes: watch::Receiver<Live>,
}

impl Stage {
    pub(crate) fn new(runward: &Runward, tracked: &Arc<Tracked>) -> Self {
        let news = Arc::new(News::new(tracked.clone(), runward.ports.clone(), None));
        let (said, has_timed_out) = Default::default();
        Self { runward: runward.clone(), tracked: tracked.clone(), news, said, has_timed_out }
    }

    fn caller(&self) -> Caller {
        Caller::of_label(&self.tracked.now().run.caller)
    }

    /// Whether someone has asked to stop the run. Its steps are stopped, and no other is started.
    pub fn is_stopping(&self) -> bool {
        self.tracked.now().run.stop_grace_seconds.is_some()
    }

    /// Returns once that is so.
    pub async fn stopping(&self) {
        self.tracked.until(|live| live.run.stop_grace_seconds.is_some()).await;
    }

    /// The world.
    pub fn ports(&self) -> &Ports {
        &self.runward.ports
    }

    /// Another run, to follow.
    pub fn watch(&self, run: &Id) -> Result<StepRun> {
        let tracked = self.runward.open_run(run)?;
        Ok(StepRun { runward: self.runward.clone(), changes: tracked.live.subscribe(), tracked })
    }

    /// Has the run end as `timed_out`.
    pub fn time_out(&self) {
        *self.has_timed_out.lock() = true;
    }

    /// The step of this key, which is started unless it was before. `None` if it was not, and the run is being stopped.
    pub async fn start(&self, key: &str, mut step: Step) -> Result<Option<StepRun>> {
        let (runward, own, caller) = (&self.runward, self.tracked.now().run, self.caller());
        let key = format!("{} {key}", self.remember("steps", async { Id::random() }).await?);
        let tracked = match runward.ports.store.run_with_key(&caller.key(&key))? {
            Some(id) => runward.open_run(&id)?,
            None => {
                (step.request.session_id, step.request.idempotency_key) =
                    (Some(own.session_id.to_string()), Some(key));
                if !self.await_room(&own).await? {
                    return Ok(None);
                }
                runward.admit(&caller, &step.request, Work::Step(&own.id, &step)).await?.done()?
            }
        };
        let step = StepRun { runward: runward.clone(), changes: tracked.live.subscribe(), tracked };
        if self.is_stopping() {
            step.stop().await?;
        }
        Ok(Some(step))
    }

    /// Waits while a quota on concurrent runs is full. False if the run is being stopped.
    async fn await_room(&self, own: &Run) -> Result<bool> {
        let (ports, mut was_told) = (&self.runward.ports, false);
        let step = Action { timeout_seconds: Some(1), ..Action::new(own.action.target.clone(), "") };
        while !self.is_stopping() {
            let Some(refusal) = ports.policy.ration(&step, &own.caller, &*self.runward.ledger)? else {
                return Ok(true);
            };
            if !std::mem::replace(&mut was_told, true) {
                self.warn(&format!("A step waits for room. {}", refusal.reason))?;
            }
            ports.clock.sleep(Duration::from_millis(500)).await;
        }
        Ok(false)
    }

    /// The result that [`Stage::remember`] has stored under `key`; see [`Run::read_journal`].
    pub fn read_journal<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.tracked.now().run.read_journal(key)
    }

    /// The result of `work`, which is not done again once it has one.
    pub async fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        if let Some(value) = self.read_journal(key)? {
            return Ok(value);
        }
        let value = work.await?;
        let json = serde_json::to_string(&value).map_err(|cause| {
            let message = format!("the journal entry {key:?} cannot be encoded: {cause}");
            Error::new(ErrorCode::Storage, message, "Check the effects of the step, then make a new request.")
        })?;
        self.tracked.record(Unsaved::Refuse, |run| {
            run.journal.insert(key.into(), json);
            Ok(Vec::new())
        })?;
        Ok(value)
    }

    /// Adds a line to the run's stdout, unless it is there from before a restart.
    pub fn say(&self, line: &str) -> Result<()> {
        let mut said = self.said.lock();
        self.news.output(Stream::Stdout, *said, format!("{line}\n").as_bytes())?;
        *said += line.len() as u64 + 1;
        Ok(())
    }

    /// Adds to its stdout, whatever is there from before a restart.
    pub fn print(&self, bytes: &[u8]) -> Result<()> {
        self.news.output(Stream::Stdout, self.news.end(Stream::Stdout), bytes)
    }

    /// Adds a line to its stderr.
    pub fn warn(&self, line: &str) -> Result<()> {
        self.news.output(Stream::Stderr, self.news.end(Stream::Stderr), format!("{line}\n").as_bytes())
    }

    /// Ends every process in the session's sandbox, and gives its changes with their lines counted.
    pub async fn measure(&self) -> Result<Changes> {
        match &self.tracked.now().run.action.sandbox {
            Some(sandbox) => self.runward.sandboxes()?.measure(sandbox).await,
            None => Ok(Changes::default()),
        }
    }

    pub(crate) async fn stop_steps(&self) {
        let grace_seconds = self.tracked.now().run.stop_grace_seconds.or(Some(0));
        let steps: Vec<_> = self
            .runward
            .ledger
            .unfinished()
            .filter(|run| run.parent.as_ref() == Some(&self.tracked.id))
            .collect();
        let (caller, request) = (self.caller(), |run: &Run| StopRequest {
            run_id: run.id.to_string(),
            grace_seconds,
            ..StopRequest::default()
        });
        join_all(steps.iter().map(|run| self.runward.stop(&caller, request(run)))).await;
    }

    /// Never returns. A second stop may have a shorter grace than the first.
    pub(crate) async fn heed_stops(&self) {
        let mut heeded = None;
        loop {
            let asked = self.tracked.now().run.stop_grace_seconds;
            let is_new = std::mem::replace(&mut heeded, asked) != asked;
            tokio::select! {
                () = self.stop_steps(), if is_new => {}
                () = self.tracked.until(|live| live.run.stop_grace_seconds != asked) => {}
            }
        }
    }
}

impl StepRun {
    /// Its record, and whether it is over with all of its output here. [`StepRun::news`] waits for what comes after this.
    pub fn now(&mut self) -> (Arc<Run>, bool) {
        let live = self.changes.borrow_and_update();
        (live.run.clone(), live.is_complete())
    }

    /// Waits for output or any other change, and says whether one came in time.
    pub async fn news(&mut self, patience: Duration) -> bool {
        let _attention = self.runward.ports.executor.attend(&self.tracked.now().run.action.target);
        self.runward.within(patience, self.changes.changed()).await.is_some()
    }

    /// Lets a stop come through while a backlog of output is read.
    pub async fn pause(&self) {
        tokio::task::yield_now().await;
    }

    /// The length of its output so far.
    pub fn printed(&self) -> Offsets {
        self.tracked.now().stored
    }

    /// Up to `most` bytes of that.
    pub fn read(&self, stream: Stream, from: u64, most: u64) -> Result<Vec<u8>> {
        self.tracked.now().read(&self.runward.ports, stream, from, most)
    }

    /// Ends it, with a short grace.
    pub async fn stop(&self) -> Result<()> {
        let run = self.tracked.now().run;
        if run.state.is_final() {
            return Ok(());
        }
        let request = StopRequest {
            run_id: run.id.to_string(),
            grace_seconds: Some(limits::STEP_GRACE_SECONDS),
            ..StopRequest::default()
        };
        self.runward.stop(&Caller::of_label(&run.caller), request).await.map(drop)
    }
}
