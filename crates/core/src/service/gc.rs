//! Removing old runs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;

use crate::text::{clip, count, size};
use crate::{
    Answer, Caller, Collected, Error, Event, Evidence, GcRequest, Id, Plan, Result, Run, RunFilter, Runward,
    State, Target,
};

const BATCH_SIZE: usize = 200;
/// Failed removals after which the rest of a batch is left for the next collection.
const MAX_BATCH_FAILURES: usize = 20;
/// Failures in the result. The summary counts all.
const MAX_LISTED_FAILURES: usize = 20;

/// The state of one call of [`Runward::gc`].
struct Collector<'a> {
    runward: &'a Runward,
    caller: &'a Caller,
    request: GcRequest,
    collected: Collected,
    /// The removed runs whose snapshots had outputs that were never pulled.
    discarded_outputs: Vec<Id>,
    unreachable_targets: BTreeSet<String>,
}

impl Runward {
    /// Removes the records, logs and run directories of finished runs, and erases their variables and stdin.
    ///
    /// Evidence stays. So does a run whose target does not answer, whose processes are alive, that an unfinished run
    /// depends on or is the parent of, or whose snapshot holds outputs that were never pulled. An item that cannot be
    /// removed is listed in [`Collected::failures`], and does not affect the other items.
    pub async fn gc(&self, caller: &Caller, request: GcRequest) -> Result<Answer<Collected>> {
        let max_age = Duration::from_secs(request.older_than_seconds);
        let cutoff = self.ports.clock.now().checked_sub(max_age).unwrap_or(Timestamp::MIN);
        let is_dry_run = request.dry_run;
        let mut collector = Collector {
            runward: self,
            caller,
            request,
            collected: Collected::default(),
            discarded_outputs: Vec::new(),
            unreachable_targets: BTreeSet::new(),
        };
        if is_dry_run {
            collector.collect_runs(cutoff).await?;
            return Ok(Answer::Plan(Plan::ungoverned(collector.format_summary(0))));
        }
        if let Some(deployer) = &self.ports.deployer {
            let removed_previews = deployer.collect(&self.ports).await;
            let failures = collector.record_failure("expired previews", removed_previews);
            collector.collected.failures.extend(failures.into_iter().flatten());
        }
        let released = self.release_expired_inputs();
        collector.record_failure("the staged inputs of expired runs", released);
        let removed_runs = collector.collect_runs(cutoff).await;
        collector.record_failure("the remaining runs", removed_runs);
        let removed_sessions = self.collect_sessions(cutoff, &mut collector.collected.failures).await;
        let session_count = collector.record_failure("the remaining sessions", removed_sessions).unwrap_or(0);
        let purged = self.ports.store.purge_removed_data();
        collector.record_failure("the variables and stdin of removed runs", purged);

        let summary = collector.format_summary(session_count);
        collector.collected.failures.truncate(MAX_LISTED_FAILURES);
        Ok(Answer::Done(Collected { summary, ..collector.collected }))
    }

    /// Version 0.1.0 kept the inputs of a request that expired while no daemon was running.
    fn release_expired_inputs(&self) -> Result<()> {
        let expired = RunFilter { states: vec![State::Expired], ..RunFilter::default() };
        for (_, run) in self.ports.store.runs(&expired, None, usize::MAX)? {
            self.release_staged_inputs(&run.action);
        }
        Ok(())
    }
}

impl Error {
    /// This error as the cause of a failure to remove `subject`.
    pub fn into_removal_failure(self, subject: &str) -> Self {
        Self { message: format!("cannot remove {subject}: {}", self.message), ..self }
    }
}

impl Collector<'_> {
    fn record_failure<T>(&mut self, subject: &str, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.collected.failures.push(error.into_removal_failure(subject))).ok()
    }

    async fn collect_runs(&mut self, cutoff: Timestamp) -> Result<()> {
        let store = &self.runward.ports.store;
        // The store decides, because a restart resumes a run whose end could not be stored.
        let unfinished = RunFilter { states: State::OPEN.into(), ..RunFilter::default() };
        let unfinished_runs = store.runs(&unfinished, None, usize::MAX)?;
        let unfinished_ids: BTreeSet<_> = unfinished_runs.iter().map(|(_, run)| &run.id).collect();
        let dependency_ids: BTreeSet<_> =
            unfinished_runs.iter().flat_map(|(_, run)| &run.action.after).collect();
        let is_collectable = |run: &Run| {
            run.outcome.as_ref().is_some_and(|outcome| outcome.ended_at < cutoff)
                && !dependency_ids.contains(&run.id)
                // A parent finds its child runs by key after a restart, and would start a missing child again.
                && run.parent.as_ref().is_none_or(|parent| !unfinished_ids.contains(parent))
        };
        let filter = RunFilter { until: Some(cutoff), ..RunFilter::default() };
        let mut before = None;
        loop {
            let batch = store.runs(&filter, before, BATCH_SIZE)?;
            let Some((position, _)) = batch.last() else { return Ok(()) };
            before = Some(*position);
            let mut runs_by_target = BTreeMap::<_, Vec<_>>::new();
            for (_, run) in batch.into_iter().filter(|(_, run)| is_collectable(run)) {
                runs_by_target.entry(run.action.target.name.clone()).or_default().push(run);
            }
            for (target_name, runs) in runs_by_target {
                self.collect_batch(&target_name, &runs).await;
            }
        }
    }

    async fn collect_batch(&mut self, target_name: &str, runs: &[Run]) {
        let mut unpulled_ids = Vec::new();
        let released_runs = self.release_on_target(target_name, runs, &mut unpulled_ids).await;
        let removed_ids = self.remove_records(&released_runs);
        self.discarded_outputs.extend(unpulled_ids.extract_if(.., |id| removed_ids.contains(id)));
        self.collected.runs += removed_ids.len() as u64;
        self.collected.kept += (runs.len() - removed_ids.len() - unpulled_ids.len()) as u64;
        self.collected.unpulled.extend(unpulled_ids);
    }

    /// Removes from the target those of `runs` that nothing uses, and returns them.
    async fn release_on_target<'r>(
        &mut self,
        target_name: &str,
        runs: &'r [Run],
        unpulled_ids: &mut Vec<Id>,
    ) -> Vec<&'r Run> {
        let executor = &self.runward.ports.executor;
        if !executor.targets().iter().any(|name| name == target_name) {
            return runs.iter().collect();
        }
        let Ok(target) = executor.locate(target_name).await else {
            self.unreachable_targets.insert(target_name.into());
            return Vec::new();
        };
        let directories_in_use = self.runward.directories_in_use();
        // Concurrent calls share one scan of the target's processes.
        let process_checks = join_all(runs.iter().map(|run| self.has_live_processes(&target, run))).await;
        let mut unused_runs = Vec::new();
        for (run, has_live_processes) in runs.iter().zip(process_checks) {
            if self.unreachable_targets.contains(target_name) {
                return Vec::new();
            }
            let is_unused = match has_live_processes {
                Ok(false) => self.release_snapshot(&target, run, &directories_in_use, unpulled_ids).await,
                live_or_failed => live_or_failed.map(|_| false),
            };
            match is_unused {
                Ok(is_unused) => unused_runs.extend(is_unused.then_some(run)),
                Err(_) if !self.check_reachable(&target).await => {}
                Err(error) => {
                    self.collected.failures.push(error.into_removal_failure(&format!("run {}", run.id)))
                }
            }
        }
        if self.request.dry_run {
            return unused_runs;
        }
        self.discard_steps(&unused_runs).await;
        self.discard_directories(&target, unused_runs).await
    }

    /// Tells an error of one item from a target that does not answer.
    async fn check_reachable(&mut self, target: &Target) -> bool {
        let runward = self.runward;
        let is_reachable = runward.in_time(&target.name, runward.ports.executor.reach(target)).await.is_ok();
        self.unreachable_targets.extend((!is_reachable).then(|| target.name.clone()));
        is_reachable
    }

    /// Under a new address, finding no process proves nothing.
    async fn has_live_processes(&self, target: &Target, run: &Run) -> Result<bool> {
        Ok(run.has_leftovers()
            && (target.address() != run.action.target.address()
                || !self.runward.ports.executor.processes(target, &run.id).await?.is_empty()))
    }

    /// Removes the run's snapshot, if it has one. Returns `false` if the run must be kept.
    async fn release_snapshot(
        &self,
        target: &Target,
        run: &Run,
        directories_in_use: &[String],
        unpulled_ids: &mut Vec<Id>,
    ) -> Result<bool> {
        let runward = self.runward;
        let has_same_address = target.address() == run.action.target.address();
        let is_output_pending =
            runward.ledger.get(&run.id).is_some_and(|tracked| !tracked.now().is_settled());
        if is_output_pending || directories_in_use.iter().any(|directory| run.has_in_snapshot(directory)) {
            return Ok(false);
        }
        if !run.has_snapshot() || !has_same_address {
            return Ok(true);
        }
        // Outputs that cannot be listed can still be discarded.
        let assume_unpulled = |error| if self.request.outputs { Ok(true) } else { Err(error) };
        if run.transferred.is_some()
            && runward.files()?.has_unpulled(&run.action).await.or_else(assume_unpulled)?
        {
            unpulled_ids.push(run.id.clone());
            if !self.request.outputs {
                return Ok(false);
            }
        }
        if !self.request.dry_run {
            runward.files()?.discard(&run.action).await?;
        }
        Ok(true)
    }

    /// Removes the directories of the script steps of `runs`, with one request for each host.
    async fn discard_steps(&mut self, runs: &[&Run]) {
        let mut steps_by_host = BTreeMap::<_, (&Target, Vec<Id>)>::new();
        for run in runs {
            for host in run.action.deployment.iter().flat_map(|deployment| &deployment.site.hosts) {
                let step_ids = run.list_step_ids(&host.target.name);
                let step_ids = self.record_failure(&format!("the steps of run {}", run.id), step_ids);
                let key = (&host.target.name, host.target.address());
                steps_by_host
                    .entry(key)
                    .or_insert((&host.target, Vec::new()))
                    .1
                    .extend(step_ids.into_iter().flatten());
            }
        }
        for (target, step_ids) in steps_by_host.into_values().filter(|(_, step_ids)| !step_ids.is_empty()) {
            // A further host that is unreachable or was removed must not keep the run.
            let discarded = self.runward.ports.executor.discard(target, &step_ids).await;
            if discarded.is_err() && self.check_reachable(target).await {
                self.record_failure(&format!("deploy steps on {}", target.name), discarded);
            }
        }
    }

    /// Removes the run directories with one request, and bisects `runs` if it fails. Returns the runs that are done.
    async fn discard_directories<'r>(&mut self, target: &Target, runs: Vec<&'r Run>) -> Vec<&'r Run> {
        let mut discarded_runs = Vec::new();
        let mut failure_count = 0;
        let mut pending_chunks = vec![&runs[..]];
        while let Some(chunk) = pending_chunks.pop()
            && failure_count < MAX_BATCH_FAILURES
            && !self.unreachable_targets.contains(&target.name)
        {
            // Another client may still need the directory of a foreign run.
            let ids: Vec<_> = chunk.iter().filter(|run| !run.is_foreign).map(|run| run.id.clone()).collect();
            let discarded = match ids.is_empty() {
                true => Ok(()),
                false => self.runward.ports.executor.discard(target, &ids).await,
            };
            match discarded {
                Ok(()) => discarded_runs.extend(chunk),
                Err(_) if !self.check_reachable(target).await => {}
                Err(_) if chunk.len() > 1 => pending_chunks.extend(chunk.chunks(chunk.len().div_ceil(2))),
                Err(error) => {
                    failure_count += 1;
                    let fix =
                        format!("Delete that directory on {}, then run `runward gc` again.", target.name);
                    let subject = format!("the directory of run {}", ids[0]);
                    self.collected.failures.push(Error { fix, ..error }.into_removal_failure(&subject));
                }
            }
        }
        discarded_runs
    }

    /// Removes `runs` on this machine, in one transaction or else one by one. Returns the ids of the removed runs.
    fn remove_records(&mut self, runs: &[&Run]) -> Vec<Id> {
        let ports = &self.runward.ports;
        let get_log_bytes =
            |run: &&Run| ports.store.output_length(&run.id).map_or(0, |log| log.stdout + log.stderr);
        let log_bytes: Vec<_> = runs.iter().map(get_log_bytes).collect();
        let is_batch_removed = self.request.dry_run || self.remove_from_store(runs).is_ok();
        let mut removed_ids = Vec::new();
        for (run, byte_count) in runs.iter().zip(log_bytes) {
            let removed = if is_batch_removed { Ok(()) } else { self.remove_from_store(&[run]) };
            if self.record_failure(&format!("run {}", run.id), removed).is_some() {
                self.collected.bytes += byte_count;
                removed_ids.push(run.id.clone());
            }
        }
        removed_ids
    }

    fn remove_from_store(&self, runs: &[&Run]) -> Result<()> {
        let ports = &self.runward.ports;
        // The record is the only reference to these inputs, so they are released first.
        for run in runs {
            self.runward.release_staged_inputs(&run.action);
            ports.secrets.iter().for_each(|secrets| secrets.release(&run.id));
        }
        let ids: Vec<_> = runs.iter().map(|run| run.id.clone()).collect();
        let build_evidence = |id: &Id| Evidence {
            at: ports.clock.now(),
            run_id: Some(id.clone()),
            event: Event::Removed { caller: self.caller.label() },
        };
        ports.store.remove_runs(&ids, &ids.iter().map(build_evidence).collect::<Vec<_>>())
    }

    fn format_summary(&self, session_count: usize) -> String {
        let collected = &self.collected;
        let (removed, kept) =
            if self.request.dry_run { ("Would remove", "Would keep") } else { ("Removed", "Kept") };
        let format_unpulled = |ids: &[Id]| {
            let list = clip(&ids.iter().map(Id::as_str).collect::<Vec<_>>().join(", "), 280);
            format!("{} with outputs that were never pulled: {list}.", count(ids.len(), "run"))
        };
        let sessions =
            if session_count > 0 { format!("{}, ", count(session_count, "session")) } else { String::new() };
        let mut summary = format!(
            "{removed} {sessions}{} and {} of logs.",
            count(collected.runs as usize, "run"),
            size(collected.bytes)
        );
        if !self.discarded_outputs.is_empty() {
            summary += &format!(" Among them, {}", format_unpulled(&self.discarded_outputs));
        }
        if collected.kept > 0 {
            let names = self.unreachable_targets.iter().cloned().collect::<Vec<_>>().join(", ");
            let unreachable = if names.is_empty() { names } else { format!(" (no answer from {names})") };
            summary += &format!(
                " {kept} {} whose processes or files could not be removed{unreachable}.",
                collected.kept
            );
        }
        if !collected.unpulled.is_empty() {
            summary += &format!(
                " {kept} {} `runward pull --run RUN` fetches them, and `runward gc --outputs` discards them.",
                format_unpulled(&collected.unpulled)
            );
        }
        if !collected.failures.is_empty() {
            summary += &format!(" {} failed.", count(collected.failures.len(), "removal"));
        }
        summary
    }
}
