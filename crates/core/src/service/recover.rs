//! Adopting runs that the store has lost.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use crate::text::{clip, count};
use crate::{
    Action, Answer, Caller, Decision, Error, ErrorCode, Event, Evidence, Id, Plan, RecoverRequest, Recovered,
    Result, Run, Runward, Session, Target, UnknownRun, Verdict,
};

/// Runs that one call adopts. Each is followed like any run, so this bounds the load on the nodes.
const MAX_ADOPTED_RUNS: usize = 1000;
/// Runs in each list of the summary.
const MAX_LISTED_RUNS: usize = 40;

/// An unknown run, with the target that listed it.
struct Candidate {
    run: UnknownRun,
    target: Target,
    directory: Option<String>,
    is_followable: bool,
}

impl Runward {
    /// Creates records for runs that exist on nodes and that the store has lost, with one listing request per node.
    /// An adopted run can be shown, followed and stopped, and is never started. Nothing on a node is changed.
    pub async fn recover(&self, caller: &Caller, request: RecoverRequest) -> Result<Answer<Recovered>> {
        check_operator(caller)?;
        let mut recovered = Recovered::default();
        let candidates = self.search_targets(&request.targets, &mut recovered.failures).await?;
        let missing_ids =
            request.run_ids.iter().filter(|id| candidates.iter().all(|found| found.run.run_id != **id));
        recovered.failures.extend(missing_ids.map(|id| {
            let message =
                format!("run {id} is already recorded, or is on none of the nodes that were searched");
            Error::new(
                ErrorCode::NotFound,
                message,
                "List the unknown runs with `runward recover --dry-run`.",
            )
        }));
        let is_selected = |run: &UnknownRun| match request.run_ids.is_empty() {
            true => run.own || (request.all && !run.finished),
            false => request.run_ids.contains(&run.run_id),
        };
        let mut deferred_count = 0;
        for Candidate { run, target, directory, .. } in candidates {
            if !is_selected(&run) {
                recovered.skipped.extend((!run.finished).then_some(run));
            } else if recovered.adopted.len() == MAX_ADOPTED_RUNS {
                deferred_count += 1;
            } else {
                if !request.dry_run {
                    self.adopt_run(caller, &run, target, directory)?;
                    // Each adoption is a synchronous commit.
                    tokio::task::yield_now().await;
                }
                recovered.adopted.push(run);
            }
        }
        recovered.summary = format_summary(&recovered, deferred_count, request.dry_run);
        if request.dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(recovered.summary)));
        }
        let runs: Vec<_> = recovered.adopted.iter().filter_map(|run| self.ledger.get(&run.run_id)).collect();
        self.refresh(&runs).await;
        Ok(Answer::Done(recovered))
    }

    /// The runs on the node `target_name` that the store has no record of.
    pub async fn list_unknown_runs(&self, caller: &Caller, target_name: &str) -> Result<Vec<UnknownRun>> {
        check_operator(caller)?;
        Ok(self.search_target(target_name).await?.into_iter().map(|candidate| candidate.run).collect())
    }

    /// Each unknown run once, with the unfinished runs first.
    async fn search_targets(
        &self,
        target_names: &[String],
        failures: &mut Vec<Error>,
    ) -> Result<Vec<Candidate>> {
        let known_names = self.ports.executor.targets();
        if let Some(name) = target_names.iter().find(|name| !known_names.contains(name)) {
            return Err(Error::unknown_target(name, &known_names));
        }
        let names = known_names.iter().filter(|name| target_names.is_empty() || target_names.contains(name));
        let mut candidates = BTreeMap::<Id, Candidate>::new();
        for listing in join_all(names.map(|name| self.search_target(name))).await {
            for candidate in listing.map_err(|error| failures.push(error)).unwrap_or_default() {
                let earlier = candidates.get(&candidate.run.run_id);
                if earlier.is_none_or(|earlier| candidate.is_followable && !earlier.is_followable) {
                    candidates.insert(candidate.run.run_id.clone(), candidate);
                }
            }
        }
        let mut candidates: Vec<_> = candidates.into_values().collect();
        candidates.sort_by_key(|candidate| candidate.run.finished);
        Ok(candidates)
    }

    async fn search_target(&self, target_name: &str) -> Result<Vec<Candidate>> {
        let target = self.ports.executor.locate(target_name).await?;
        let listed_runs = self.in_time(target_name, self.ports.executor.list_runs(&target)).await?;
        // A script step of a deploy has a run directory and no record of its own.
        let mut step_ids = BTreeSet::new();
        for run in self.ledger.unfinished() {
            for host in run.action.deployment.iter().flat_map(|deployment| &deployment.site.hosts) {
                step_ids.extend(run.list_step_ids(&host.target.name)?);
            }
        }
        let mut candidates = Vec::new();
        for listed in listed_runs {
            if !step_ids.contains(&listed.id) && self.ports.store.run_ids(listed.id.as_str())?.is_empty() {
                let run = UnknownRun {
                    own: self.ports.store.has_started_run(&listed.id),
                    run_id: listed.id,
                    target: target.name.clone(),
                    command: listed.command,
                    finished: listed.is_finished,
                };
                candidates.push(Candidate {
                    run,
                    target: target.clone(),
                    directory: listed.directory,
                    is_followable: listed.is_followable,
                });
            }
        }
        Ok(candidates)
    }

    fn adopt_run(
        &self,
        caller: &Caller,
        unknown: &UnknownRun,
        target: Target,
        directory: Option<String>,
    ) -> Result<()> {
        let _guard = self.admission.lock();
        if self.ports.store.run(&unknown.run_id)?.is_some() {
            return Ok(());
        }
        let now = self.ports.clock.now();
        let action = Action { cwd: directory.unwrap_or_default(), ..Action::new(target, &unknown.command) };
        let session = Session {
            id: Id::random()?,
            target: unknown.target.clone(),
            cwd: action.cwd.clone(),
            env: BTreeMap::new(),
            created_at: now,
            named: false,
            closed: true,
            sandbox: None,
            caller: caller.label(),
        };
        let event = Event::Recovered {
            caller: caller.label(),
            target: unknown.target.clone(),
            address: action.target.address(),
            command: unknown.command.clone(),
            own: unknown.own,
        };
        let reason = "The run was adopted from its node. Its request and its approval are unknown.";
        let verdict = Verdict::new(Decision::Allow, "recovery", reason);
        let run = Run {
            detached: true,
            // The supervisor only follows an enqueued run, and never sends its start.
            enqueued: true,
            is_adopted: true,
            is_foreign: !unknown.own,
            ..Run::new(unknown.run_id.clone(), &session, action, verdict, now)
        };
        let evidence = Evidence { at: now, run_id: Some(run.id.clone()), event };
        self.ports.store.create_run(&run, &[], &session, &[evidence])?;
        self.open_run(&run.id).map(drop)
    }
}

/// An agent could otherwise read and stop the runs of the account's other clients.
fn check_operator(caller: &Caller) -> Result<()> {
    if Caller::is_agent(&caller.label()) {
        let message = format!("{} may not list or adopt unknown runs", caller.label());
        return Err(Error::new(ErrorCode::Forbidden, message, "Have the operator run `runward recover`."));
    }
    Ok(())
}

fn format_summary(recovered: &Recovered, deferred_count: usize, is_dry_run: bool) -> String {
    let format_run = |run: &UnknownRun| {
        let state = if run.finished { "finished" } else { "unfinished" };
        format!("  {} on {} ({state}): {}", run.run_id, run.target, clip(&run.command, 80))
    };
    let verb = if is_dry_run { "Would adopt" } else { "Adopted" };
    let mut lines = vec![format!("{verb} {}.", count(recovered.adopted.len(), "run"))];
    lines.extend(recovered.adopted.iter().take(MAX_LISTED_RUNS).map(format_run));
    if deferred_count > 0 {
        lines.push(format!(
            "One call adopts at most {MAX_ADOPTED_RUNS} runs. Repeat it for the other {deferred_count}."
        ));
    }
    if !recovered.skipped.is_empty() {
        lines.push(format!(
            "Skipped {} that may belong to another client of the account. `runward recover RUN` or `--all` adopts them.",
            count(recovered.skipped.len(), "unfinished run")
        ));
        lines.extend(recovered.skipped.iter().take(MAX_LISTED_RUNS).map(format_run));
    }
    lines.extend(recovered.failures.iter().map(|failure| format!("Failed: {failure}. {}", failure.fix)));
    lines.join("\n")
}
