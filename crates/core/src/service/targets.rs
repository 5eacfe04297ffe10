//! Targets, and the overview.

use std::time::Duration;

use futures_util::future::join_all;

use crate::ledger::Unsaved;
use crate::text::count;
use crate::{
    Caller, Counts, Error, ErrorCode, Event, Features, Id, Interface, Outcome, Overview, Page, Result,
    RunBrief, RunFilter, Runward, SessionRequest, State, TargetView, Tier,
};

/// How long a target has to answer a check.
const CHECK: Duration = Duration::from_secs(8);

impl Runward {
    /// Checks all targets at once, and takes their inventories.
    pub async fn targets(&self, _caller: &Caller, (): ()) -> Result<Page<TargetView>> {
        Ok(Page { items: self.describe_targets(true).await, next_cursor: None })
    }

    async fn describe_targets(&self, check: bool) -> Vec<TargetView> {
        join_all(self.ports.executor.targets().into_iter().map(|name| self.describe(name, check))).await
    }

    async fn describe(&self, name: String, check: bool) -> TargetView {
        let executor = &self.ports.executor;
        let Features { tags, slurm, .. } = executor.features(&name);
        let mut view = TargetView {
            target: name,
            tags,
            scheduler: slurm.then(|| "slurm".into()),
            ..TargetView::default()
        };
        let look = async {
            let target = executor.locate(&view.target).await?;
            (view.host, view.user, view.tier) =
                (Some(target.host.clone()), Some(target.user.clone()), Some(target.tier));
            if check {
                let reach = async {
                    executor.refresh(&target).await?;
                    (view.problem, view.reachable) = (executor.reach(&target).await?.fragile, Some(true));
                    Ok(())
                };
                let (_, inventory) = tokio::try_join!(reach, executor.inventory(&target, Duration::ZERO))?;
                view.inventory = (target.tier != Tier::Sandbox).then_some(inventory);
            }
            Ok(())
        };
        let late = format!("no answer in {} seconds", CHECK.as_secs());
        match (self.within(CHECK, look).await, view.reachable) {
            (Some(Ok(())), _) => {}
            (None, Some(true)) => {
                let message =
                    format!("{} takes commands, but of its GPUs, disk or Slurm there is {late}", view.target);
                view.problem = Some(Error::new(
                    ErrorCode::Unreachable,
                    message,
                    "`runward doctor` waits longer, and says which.",
                ));
            }
            (failed, _) => {
                view.problem = failed.unwrap_or_else(|| Err(Error::unreachable(&view.target, late))).err();
                view.reachable = check.then_some(false);
            }
        }
        view
    }

    /// Who the caller is, the targets, and what runs or waits. It contacts no target.
    pub async fn overview(&self, caller: &Caller, (): ()) -> Result<Overview> {
        self.await_first_news().await;
        let newest = |states: &[State], most| -> Result<Vec<RunBrief>> {
            let filter = RunFilter {
                states: states.into(),
                caller: caller.confined(),
                without_steps: true,
                ..RunFilter::default()
            };
            Ok(self
                .ports
                .store
                .runs(&filter, None, most)?
                .into_iter()
                .map(|(_, run)| self.listed(caller, run))
                .collect())
        };
        let states: Vec<_> = self
            .ledger
            .all()
            .iter()
            .filter(|tracked| caller.sees(&tracked.now().run.caller))
            .filter_map(|tracked| {
                Some(self.expire_if_due(tracked))
                    .filter(|state| *state == State::AwaitingApproval || tracked.now().run.parent.is_none())
            })
            .collect();
        let waiting = states.iter().filter(|state| **state == State::AwaitingApproval).count();
        let running = states.iter().filter(|state| !state.is_final()).count() - waiting;
        let queued = states.iter().filter(|state| **state == State::Queued).count();
        let counts = Counts { awaiting_approval: waiting, queued, running: running - queued };
        let queued = match queued {
            0 => String::new(),
            queued => format!(" ({queued} of them queued)"),
        };
        let targets = self.describe_targets(false).await;
        let next = match caller.interface {
            _ if targets.is_empty() => "A person adds a node with `runward node add NAME USER@HOST`.",
            _ if waiting > 0 => "A person settles what waits with `runward approve` in their terminal.",
            Interface::Cli if running > 0 => "Follow a run with `runward logs RUN -f`.",
            Interface::Cli => "Run a command with `runward run [--on NODE] -- COMMAND`.",
            _ if running > 0 => "Follow the running work that is yours instead of starting it again.",
            _ => "Run a command on one of the targets.",
        };
        Ok(Overview {
            caller: caller.label(),
            summary: format!(
                "{}, {running} running{queued}, {waiting} waiting for approval.",
                count(targets.len(), "target")
            ),
            targets,
            running: newest(&[State::Queued, State::Running], 8)?,
            awaiting_approval: newest(&[State::AwaitingApproval], 4)?,
            recent: newest(&State::ALL[State::OPEN.len()..], 3)?,
            project: self
                .draft_session(caller, &SessionRequest::default())
                .await
                .ok()
                .and_then(|session| session.sandbox?.project),
            counts,
            previews: self.previews().ok(),
            next: next.into(),
        })
    }

    /// The runs on the target of this name that have not ended.
    pub fn unfinished(&self, target: &str) -> Vec<Id> {
        self.ledger
            .unfinished()
            .filter(|run| run.action.target.name == target)
            .map(|run| run.id.clone())
            .collect()
    }

    /// Ends the records of a target that is gone for good. Nothing is signalled: what may still run there is `lost`.
    pub fn give_up(&self, caller: &Caller, target: &str) -> Result<()> {
        for id in self.unfinished(target) {
            self.open_run(&id)?.record(Unsaved::Refuse, |run| {
                let state = if run.state == State::AwaitingApproval { State::Stopped } else { State::Lost };
                let cause = format!("Its target was given up by {}.", caller.label());
                let outcome = Outcome::without_exit(state, self.ports.clock.now(), cause);
                Ok((!run.state.is_final()).then_some(Event::Ended(outcome)).into_iter().collect())
            })?;
        }
        Ok(())
    }
}
