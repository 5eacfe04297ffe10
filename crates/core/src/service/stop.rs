//! Stopping runs. All runs of one call are stored in one commit, and stopped with one request for each target.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use crate::check::within;
use crate::ledger::{Live, Tracked, Unsaved};
use crate::text::count;
use crate::{
    Caller, Error, Event, Id, Kind, Outcome, Page, Plan, Process, Result, Runward, State, StopItem,
    StopReport, StopRequest, StopRunsRequest, Stopped, Target, limits, summary,
};

/// How long a call waits for a stop. The rest of an MCP client's time is for the final states.
const STOP_TIMEOUT: Duration = Duration::from_secs(limits::WAIT_SECONDS - 5);

type ReportSender = oneshot::Sender<Result<StopReport>>;

impl Runward {
    /// Sends TERM to every process of a run, KILL after the grace, and checks that none is left.
    ///
    /// The request is stored first. If the target does not answer, or the grace outlasts the call, `gone` is false and
    /// the stop is still carried out.
    pub async fn stop(&self, caller: &Caller, request: StopRequest) -> Result<Stopped> {
        self.stop_runs(caller, request.into()).await?.items.swap_remove(0).into_result()
    }

    /// Like [`Runward::stop`] for several runs, with one result for each entry of `run_ids`.
    pub async fn stop_runs(&self, caller: &Caller, request: StopRunsRequest) -> Result<Page<StopItem>> {
        within("the number of run_ids", request.run_ids.len(), 1..=limits::MAX_STOPPED_RUNS)?;
        if request.force && request.grace_seconds.is_some_and(|grace| grace > 0) {
            return Err(Error::invalid("force means no grace", "Leave out one of the two."));
        }
        let default = if request.force { 0 } else { limits::DEFAULT_GRACE_SECONDS };
        let grace_seconds = within(
            "the grace in seconds",
            request.grace_seconds.unwrap_or(default),
            0..=limits::GRACE_SECONDS,
        )?;
        let lookups: Vec<_> =
            request.run_ids.iter().map(|id_or_name| self.claim_run(caller, id_or_name)).collect();
        let runs: BTreeMap<_, _> =
            lookups.iter().flatten().map(|tracked| (&tracked.id, tracked.clone())).collect();
        let runs: Vec<_> = runs.into_values().collect();
        let results = match request.dry_run {
            true => join_all(runs.iter().map(|tracked| self.plan_stop(caller, tracked))).await,
            false => self.execute_stops(caller, &runs, grace_seconds).await,
        };
        let results: HashMap<_, _> = runs.iter().map(|tracked| &tracked.id).zip(results).collect();
        let items = request.run_ids.into_iter().zip(lookups).map(|(run_id, lookup)| {
            match lookup.and_then(|tracked| results[&tracked.id].clone()) {
                Ok(stopped) => StopItem::Run(Box::new(stopped)),
                Err(error) => StopItem::Error { run_id, error },
            }
        });
        Ok(Page { items: items.collect(), next_cursor: None })
    }

    async fn execute_stops(
        &self,
        caller: &Caller,
        runs: &[Arc<Tracked>],
        grace_seconds: u64,
    ) -> Vec<Result<Stopped>> {
        let recordings: Vec<_> =
            runs.iter().map(|tracked| self.record_stop(caller, tracked, grace_seconds)).collect();
        self.ledger.commit_deferred();
        let mut runs_on_targets = runs.to_vec();
        runs_on_targets.retain(|tracked| may_have_processes(&tracked.now()));
        let mut first_attempts = self.enforce_stops(runs_on_targets);
        let stops = runs.iter().zip(recordings).map(|(tracked, recording)| {
            let first_attempt = first_attempts.remove(&tracked.id);
            async move {
                recording?;
                match first_attempt {
                    Some(first_attempt) => self.wait_for_target_stop(caller, tracked, first_attempt).await,
                    None => Ok(self.wait_for_local_stop(caller, tracked).await),
                }
            }
        });
        let results = join_all(stops).await;
        self.ledger.commit_deferred();
        results
    }

    fn record_stop(&self, caller: &Caller, tracked: &Tracked, grace_seconds: u64) -> Result<()> {
        tracked.record(Unsaved::Defer, |run| {
            let mut events = vec![Event::StopRequested { caller: caller.label(), grace_seconds }];
            if run.state == State::AwaitingApproval {
                let outcome =
                    Outcome::without_exit(State::Stopped, self.ports.clock.now(), "It had not started.");
                events.push(Event::Ended(outcome));
            }
            Ok(events)
        })
    }

    /// For a run that has no process of its own on a target, and that its supervisor ends.
    async fn wait_for_local_stop(&self, caller: &Caller, tracked: &Tracked) -> Stopped {
        tracked.retry.notify_one();
        // A workflow ends when its steps have.
        let has_steps = tracked.now().run.action.kind.has_steps();
        let timeout = if has_steps { STOP_TIMEOUT } else { super::REFRESH };
        let has_ended = self.within(timeout, tracked.until(|live| live.run.state.is_final())).await.is_some();
        self.stopped(caller, &tracked.now(), has_ended || !has_steps, StopReport::default())
    }

    async fn wait_for_target_stop(
        &self,
        caller: &Caller,
        tracked: &Arc<Tracked>,
        first_attempt: oneshot::Receiver<Result<StopReport>>,
    ) -> Result<Stopped> {
        let error = match self.within(STOP_TIMEOUT, first_attempt).await {
            Some(Ok(Ok(report))) => return Ok(self.report_stop(caller, tracked, report).await),
            Some(Ok(Err(error))) if tracked.now().run.state.is_final() => return Err(error),
            Some(Ok(Err(error))) => Some(error),
            // The target may be waiting only for another run of the request.
            _ if self.has_ended_without_processes(tracked).await => {
                return Ok(self.report_stop(caller, tracked, StopReport::default()).await);
            }
            _ => None,
        };
        let mut stopped = self.stopped(caller, &tracked.now(), false, StopReport::default());
        if let Some(error) = error {
            stopped.brief.reachable = false;
            stopped.brief.summary = format!("Not stopped yet: {}", summary::sentence(&error.message));
        }
        stopped.brief.next =
            "The stop is recorded and will be carried out. Follow the run to see it end.".into();
        Ok(stopped)
    }

    async fn has_ended_without_processes(&self, tracked: &Tracked) -> bool {
        tracked.now().run.state.is_final()
            && matches!(self.within(super::REFRESH, self.list_processes(tracked)).await, Some(Ok(found)) if found.is_empty())
    }

    async fn list_processes(&self, tracked: &Tracked) -> Result<Vec<Process>> {
        let target = self.locate_processes(&tracked.now().run).await?;
        self.ports.executor.processes(&target, &tracked.id).await
    }

    /// Carries out stored stops, however long a target is unreachable. Each receiver gets its first attempt's result.
    pub(super) fn enforce_stops(
        &self,
        mut runs: Vec<Arc<Tracked>>,
    ) -> HashMap<Id, oneshot::Receiver<Result<StopReport>>> {
        // Removing a queue's last run first wakes none of the others.
        runs.sort_by_cached_key(|tracked| Reverse(tracked.now().run.created_at));
        let mut receivers = HashMap::new();
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for tracked in runs {
            let run = tracked.now().run;
            let (sender, receiver) = oneshot::channel();
            receivers.insert(run.id.clone(), receiver);
            let key = (run.action.target.name.clone(), run.action.target.address(), run.stop_grace_seconds);
            batches.entry(key).or_default().push((tracked, Some(sender)));
        }
        for batch in batches.into_values() {
            let runward = self.clone();
            self.spawn(async move { runward.stop_until_confirmed(batch).await });
        }
        receivers
    }

    /// The runs of `batch` have the same target and address.
    async fn stop_until_confirmed(&self, mut batch: Vec<(Arc<Tracked>, Option<ReportSender>)>) {
        batch
            .first()
            .iter()
            .for_each(|(tracked, _)| self.ports.executor.hurry(&tracked.now().run.action.target));
        loop {
            let runs: Vec<_> = batch.iter().map(|(tracked, _)| tracked.now().run).collect();
            let grace =
                Duration::from_secs(runs.iter().filter_map(|run| run.stop_grace_seconds).min().unwrap_or(0));
            let targets = join_all(runs.iter().map(|run| self.locate_processes(run))).await;
            let located_runs = runs.iter().zip(&targets).filter(|(_, target)| target.is_ok());
            let run_ids: Vec<_> = located_runs.map(|(run, _)| run.id.clone()).collect();
            let reports = match targets.iter().flatten().next() {
                Some(target) => self.ports.executor.stop_runs(target, &run_ids, grace).await,
                None => Vec::new(),
            };
            let mut reports = reports.into_iter();
            let unanswered =
                |target: Target| Err(Error::unreachable(&target.name, "it did not report on this run"));
            let mut results = targets.into_iter().map(|target| {
                let target = target?;
                reports.next().unwrap_or_else(|| unanswered(target))
            });
            batch.retain_mut(|(tracked, first_attempt)| {
                let Some(result) = results.next() else { return true };
                let needs_retry = result.is_err() && !tracked.now().run.state.is_final();
                drop(first_attempt.take().map(|sender| sender.send(result)));
                needs_retry
            });
            if batch.is_empty() {
                return;
            }
            self.ports.clock.sleep(Duration::from_secs(1)).await;
        }
    }

    async fn report_stop(&self, caller: &Caller, tracked: &Arc<Tracked>, report: StopReport) -> Stopped {
        tracked.retry.notify_one();
        let _attention = self.ports.executor.attend(&tracked.now().run.action.target);
        self.within(super::REFRESH, tracked.until(|live| live.run.state.is_final())).await;
        self.refresh_leftovers(std::slice::from_ref(tracked)).await;
        tracked.set_leftovers(report.survivors.clone());
        let run = tracked.now().run;
        let result = match (report.found.len(), report.killed.len(), report.survivors.as_slice()) {
            _ if run.action.batch().is_some() => "Slurm has let go of its job.".into(),
            (.., []) if run.enqueued && run.started_at.is_none() => "It has left the queue.".into(),
            (0, _, []) => "No process of it was left.".into(),
            (found, 0, []) => format!("Ended {}; none is left.", count(found, "process")),
            (found, killed, []) => {
                format!("Ended {}, {killed} with KILL; none is left.", count(found.max(killed), "process"))
            }
            (_, _, survivors) => format!("Still there after KILL: {}.", summary::processes(survivors)),
        };
        let mut stopped = self.stopped(caller, &tracked.now(), report.survivors.is_empty(), report);
        stopped.brief.summary = format!("{} {result}", stopped.brief.summary);
        if !stopped.gone {
            stopped.brief.next =
                "They belong to another account or hang in the kernel: tell the node's administrator.".into();
        }
        stopped
    }

    async fn plan_stop(&self, caller: &Caller, tracked: &Tracked) -> Result<Stopped> {
        let live = tracked.now();
        let mut found = Vec::new();
        if may_have_processes(&live) {
            found = self.in_time(&live.run.action.target.name, self.list_processes(tracked)).await?;
        }
        let Plan { verdict, summary, .. } =
            Plan::ungoverned(match (found.as_slice(), live.run.state.is_final()) {
                ([], true) => "Would do nothing: the run is over and no process of it is left.".into(),
                (_, false) if live.run.state != State::Running => {
                    "Would withdraw the run, which has not started.".into()
                }
                (_, false) if live.run.action.kind == Kind::Delegate => {
                    "Would end its worker or check, and all processes of its sandbox.".into()
                }
                (_, false) if live.run.action.kind.makes_live() => {
                    "Would end its step, and bring the live release back.".into()
                }
                (_, false) if live.run.action.batch().is_some() => "Would end its Slurm job.".into(),
                ([], false) => "Would end the run, which has no process at the moment.".into(),
                (found, _) => {
                    format!("Would end {}: {}.", count(found.len(), "process"), summary::processes(found))
                }
            });
        let mut stopped = self.stopped(caller, &live, false, StopReport { found, ..StopReport::default() });
        (stopped.decision, stopped.rule) = (Some(verdict.decision), Some(verdict.rule));
        (stopped.brief.summary, stopped.brief.next) =
            (summary, "Ask again without the dry run to do it.".into());
        Ok(stopped)
    }

    fn stopped(&self, caller: &Caller, live: &Live, gone: bool, report: StopReport) -> Stopped {
        let (processes, survivors) = (listed(report.found), listed(report.survivors));
        Stopped { brief: self.brief(caller, live), decision: None, rule: None, gone, processes, survivors }
    }
}

fn may_have_processes(live: &Live) -> bool {
    let run = &live.run;
    run.action.kind.is_on_target()
        && !run.is_held_back()
        && (run.state == State::Queued || run.started_at.is_some())
}

fn listed(mut processes: Vec<Process>) -> Vec<Process> {
    processes.truncate(limits::LISTED_PROCESSES);
    processes
}
