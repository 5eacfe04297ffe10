//! The API. Each verb has a file.

mod approve;
mod apps;
mod changes;
mod delegate;
mod files;
mod follow;
mod gc;
mod get;
mod grant;
mod list;
mod log;
mod recover;
mod run;
mod session;
mod stop;
mod targets;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::watch::Sender;

pub use self::watch::{GlanceRequest, Plots, WatchRequest, Watched, Window};
use crate::ledger::{Contact, Ledger, Live, Tracked};
use crate::{
    Caller, Error, ErrorCode, Event, Evidence, Id, Ports, Result, RunBrief, RunFilter, State, id, summary,
};

/// How long a call that does not wait gives a target to say its latest.
const REFRESH: Duration = Duration::from_secs(3);
const ANSWER: Duration = Duration::from_secs(30);

/// runward's one API, for the library, the CLI and MCP alike. Clones share everything.
///
/// Dropping a call's future never affects a run. Wherever a method takes a run's or a session's id, a unique start
/// of it will do, and so will a run's name.
#[derive(Clone)]
pub struct Runward {
    pub(crate) ports: Ports,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) admission: Arc<Mutex<()>>,
    /// Held from picking a node until the run counts against it.
    pub(crate) choosing: Arc<tokio::sync::Mutex<()>>,
    opened_at: jiff::Timestamp,
    closed: Sender<bool>,
}

impl Runward {
    /// Takes up every unfinished run in the store. It must be called inside a tokio runtime.
    pub fn open(ports: Ports) -> Result<Self> {
        let ledger = Arc::new(Ledger::new(ports.clone()));
        let runward = Self {
            opened_at: ports.clock.now(),
            ports,
            ledger,
            admission: Arc::default(),
            choosing: Arc::default(),
            closed: Sender::new(false),
        };
        let mut stopping_runs = Vec::new();
        let unfinished = RunFilter { states: State::OPEN.into(), ..RunFilter::default() };
        for (_, run) in runward.ports.store.runs(&unfinished, None, usize::MAX)?.into_iter().rev() {
            let tracked = runward.open_run(&run.id)?;
            if run.stop_grace_seconds.is_some() && run.action.kind.is_on_target() {
                stopping_runs.push(tracked);
            }
        }
        runward.enforce_stops(stopping_runs);
        for (_, run) in runward.ports.store.runs(
            &RunFilter { unsealed: true, ..RunFilter::default() },
            None,
            usize::MAX,
        )? {
            runward.open_run(&run.id)?;
        }
        // A damaged record must not keep runs from being followed. The sweep is repeated at the next start.
        drop(runward.release_orphaned_inputs());
        Ok(runward)
    }

    /// Ends the background tasks and returns when they have let go of the ports. Runs go on at their targets, and
    /// the next [`Runward::open`] finds them.
    pub async fn close(self) {
        self.closed.send_replace(true);
        self.closed.closed().await;
    }

    /// Whether nothing is running, arriving or waiting to be stored.
    pub fn is_idle(&self) -> bool {
        let at_rest = |live: Live| {
            live.unsaved.is_none() && (live.run.state == State::AwaitingApproval || live.is_settled())
        };
        self.ledger.all().iter().all(|tracked| at_rest(tracked.now()))
    }

    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut closed = self.closed.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                _ = closed.wait_for(|closed| *closed) => {}
                () = task => {}
            }
        });
    }

    pub(crate) fn open_run(&self, id: &Id) -> Result<Arc<Tracked>> {
        let store = &self.ports.store;
        let removed =
            || Error::new(ErrorCode::NotFound, format!("run {id} was removed"), "Its evidence remains.");
        let tracked = self
            .ledger
            .track(id, || Ok(Live::new(store.run(id)?.ok_or_else(removed)?, store.output_length(id)?)))?;
        // A run that is final gets no supervisor, which would otherwise release its inputs.
        if tracked.now().run.state == State::AwaitingApproval && self.expire_if_due(&tracked).is_final() {
            self.release_staged_inputs(&tracked.now().run.action);
        }
        self.supervise(&tracked, false);
        Ok(tracked)
    }

    /// A run that the caller may see.
    pub(crate) fn find_run(&self, caller: &Caller, typed: &str) -> Result<Arc<Tracked>> {
        let tracked = self.open_run(&self.find_run_id(caller, typed)?)?;
        if caller.sees(&tracked.now().run.caller) { Ok(tracked) } else { Err(id::unknown("run", typed)) }
    }

    /// Runs that were under way before this process began are known only as they were then, until their targets answer.
    async fn await_first_news(&self) {
        let is_stale = |live: &Live| live.maybe_sent && live.supervised && live.contact == Contact::Pending;
        let rest = Duration::try_from(self.ports.clock.now().duration_until(self.opened_at + REFRESH));
        if let Ok(rest) = rest {
            let runs = self.ledger.all();
            self.within(rest, join_all(runs.iter().map(|run| run.until(|live| !is_stale(live))))).await;
        }
    }

    /// A run that the caller may change.
    fn claim_run(&self, caller: &Caller, typed: &str) -> Result<Arc<Tracked>> {
        let tracked = self.find_run(caller, typed)?;
        caller.check_manages(&tracked.now().run.caller).map(|()| tracked)
    }

    fn brief(&self, caller: &Caller, live: &Live) -> RunBrief {
        summary::brief(caller, live, self.ports.clock.now())
    }

    /// Records evidence of a refusal. If that fails too, the refusal is still what the caller needs to hear.
    pub(crate) fn note(&self, run_id: Option<Id>, event: Event) {
        drop(self.ports.store.record(&[Evidence { at: self.ports.clock.now(), run_id, event }]));
    }

    /// The result of `work`, unless it takes longer than `limit`.
    pub(crate) async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            result = work => Some(result),
            () = self.ports.clock.sleep(limit) => None,
        }
    }

    /// The answer of a target, which gets less time than an MCP client gives a call.
    pub(crate) async fn in_time<T>(&self, target: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.answer_within(ANSWER, target, work).await
    }

    pub(crate) async fn answer_within<T>(
        &self,
        limit: Duration,
        target: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let silent = || Err(Error::unreachable(target, format!("no answer in {} seconds", limit.as_secs())));
        self.within(limit, work).await.unwrap_or_else(silent)
    }

    /// What a run has left running may print after its end, and nobody is watching then.
    async fn refresh_leftovers(&self, runs: &[Arc<Tracked>]) {
        let runs: Vec<_> = runs.iter().filter(|tracked| tracked.now().run.has_leftovers()).cloned().collect();
        self.refresh(&runs).await;
    }

    /// Brings the runs up to date, with one round trip to each of their targets.
    async fn refresh(&self, runs: &[Arc<Tracked>]) {
        let mut by_target = HashMap::<_, Vec<_>>::new();
        for tracked in runs {
            let live = tracked.now();
            if live.run.has_leftovers() {
                self.supervise(tracked, true);
            } else if live.is_complete()
                || live.run.state == State::AwaitingApproval
                || live.run.action.is_hosted()
            {
                continue;
            }
            by_target.entry(live.run.action.target.name.clone()).or_default().push(tracked);
        }
        let refreshes = by_target.iter().map(|(name, runs)| async move {
            let executor = &self.ports.executor;
            let answer = async { executor.refresh(&executor.locate(name).await?).await }.await;
            for tracked in runs {
                match (&answer, tracked.now()) {
                    (Err(error), live) if !live.is_complete() => {
                        tracked.set_contact(Contact::Broken(error.clone()))
                    }
                    (Ok(()), Live { contact: Contact::Broken(_), supervised: true, .. }) => {
                        tracked.set_contact(Contact::Pending);
                        tracked.retry.notify_one();
                    }
                    _ => {}
                }
            }
            for tracked in runs {
                let is_current = |live: &Live| {
                    let is_asking = live.supervised && live.run.has_leftovers() && live.trouble().is_none();
                    live.contact != Contact::Pending
                        && !is_asking
                        && (!live.run.state.is_final() || live.is_settled())
                };
                tracked.until(is_current).await;
            }
        });
        self.within(REFRESH, join_all(refreshes)).await;
    }
}
