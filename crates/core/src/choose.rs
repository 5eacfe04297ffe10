//! Picks a node for a request that names a tag, or `auto`.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use crate::resolve::Work;
use crate::{
    Action, Caller, Decision, Error, ErrorCode, Inventory, Result, RunRequest, Runward, SANDBOX, Usage,
};

/// The target that stands for any node.
pub const AUTO: &str = "auto";

/// How long the other nodes have to answer once one would do, and how long if none would.
const GRACE: Duration = Duration::from_millis(1500);
const PATIENCE: Duration = Duration::from_secs(20);

pub(crate) struct Candidate {
    action: Action,
    inventory: Inventory,
}

/// The nodes that could take a request. If none is left to ask, that one is named whose denial the caller should get.
pub(crate) enum Choice {
    Among(Vec<Candidate>),
    Denied(String),
}

impl Runward {
    /// Looks at the nodes that the request's target stands for, unless that is one target's own name.
    pub(crate) async fn canvass(&self, caller: &Caller, request: &RunRequest) -> Result<Option<Choice>> {
        let (executor, asked) = (&self.ports.executor, request.target.as_deref().unwrap_or(SANDBOX).trim());
        let mut names = executor.targets();
        if request.session_id.is_some() || names.iter().any(|name| name == asked) {
            return Ok(None);
        }
        let has_tag =
            |name: &str| executor.features(name).tags.iter().any(|tag| tag.eq_ignore_ascii_case(asked));
        names.retain(|name| name != SANDBOX && (asked == AUTO || has_tag(name)));
        if names.is_empty() {
            return Ok(None);
        }
        request.needs.check_for_node()?;
        let (mut judged, mut refusals) = (Vec::new(), Vec::new());
        let mut verdicts: FuturesUnordered<_> =
            names.iter().map(|name| self.judge_on(name, caller, request)).collect();
        while let Some(verdict) = verdicts.next().await {
            match verdict {
                Ok(verdict) => judged.push(verdict),
                Err(error) => refusals.push(error),
            }
        }
        for decision in [Decision::Allow, Decision::Ask] {
            let actions = judged.iter().filter(|judged| judged.0 == decision).map(|judged| judged.1.clone());
            let candidates = self.look_at(actions.collect(), &mut refusals).await;
            if !candidates.is_empty() {
                return Ok(Some(Choice::Among(candidates)));
            }
        }
        let denied =
            judged.iter().filter(|judged| judged.0 == Decision::Deny).map(|judged| &judged.1.target.name);
        match denied.min() {
            Some(name) if refusals.is_empty() => Ok(Some(Choice::Denied(name.clone()))),
            _ => Err(none_fits(asked, refusals, judged.iter().any(|judged| judged.0 == Decision::Deny))),
        }
    }

    async fn judge_on(
        &self,
        name: &str,
        caller: &Caller,
        request: &RunRequest,
    ) -> Result<(Decision, Action)> {
        // Listing the project's files once for each node would take long, and the node that is picked is judged with them.
        let request = RunRequest { target: Some(name.into()), sync: false, ..request.clone() };
        let (action, _) = self.resolve(caller, &request, Work::Command).await?;
        let (label, stdin) = (caller.label(), request.stdin_bytes());
        let judged = self.ports.policy.judge(&action, stdin, &label)?;
        Ok((self.weigh(&judged, &action, stdin, &label)?.0.decision, action))
    }

    async fn look_at(&self, actions: Vec<Action>, refusals: &mut Vec<Error>) -> Vec<Candidate> {
        let look = async |action: Action| {
            let (name, executor) = (&action.target.name, &self.ports.executor);
            let inventory = self
                .answer_within(PATIENCE, name, executor.inventory(&action.target, Duration::ZERO))
                .await?;
            action.job.iter().try_for_each(|job| {
                inventory
                    .check(name, job)
                    .and_then(|()| inventory.check_cluster(name, job, action.timeout_seconds))
            })?;
            Ok(Candidate { action, inventory })
        };
        let (mut looks, mut candidates) =
            (actions.into_iter().map(look).collect::<FuturesUnordered<_>>(), Vec::new());
        while candidates.is_empty()
            && let Some(looked) = looks.next().await
        {
            looked.map_or_else(|error| refusals.push(error), |candidate| candidates.push(candidate));
        }
        self.within(GRACE, async {
            while let Some(looked) = looks.next().await {
                candidates.extend(looked);
            }
        })
        .await;
        candidates
    }

    /// The name of the best. Runs that were admitted since the nodes were looked at count too.
    pub(crate) fn pick(&self, choice: Choice) -> String {
        let candidates = match choice {
            Choice::Among(candidates) => candidates,
            Choice::Denied(name) => return name,
        };
        let mut own = self.ledger.under_way();
        own.retain(|run| !run.is_held_back());
        let rank = |Candidate { action, inventory }: &Candidate| {
            let here = own.iter().filter(|run| run.action.target.address() == action.target.address());
            let job = action.job.clone().unwrap_or_default();
            let is_cluster = self.ports.executor.features(&action.target.name).slurm;
            let is_holder = |id| inventory.gpus.iter().any(|gpu| gpu.run_id.as_ref() == Some(id));
            let ahead = here
                .clone()
                .filter(|run| !is_holder(&run.id))
                .map(|run| run.action.gpus() as usize)
                .sum::<usize>()
                + inventory.queue.iter().filter(|id| own.iter().all(|run| run.id != **id)).count();
            let (free, all) =
                (inventory.suitable(&job).filter(|gpu| gpu.free).count(), inventory.suitable(&job).count());
            let short = if job.gpus == 0 || is_cluster {
                0
            } else {
                (ahead + job.gpus as usize).saturating_sub(free)
            };
            let load = (inventory.load.unwrap_or_default() + here.count() as f64)
                / f64::from(inventory.cpus.unwrap_or(1).max(1));
            let earlier = action.after.iter().filter_map(|id| self.ports.store.run(id).ok().flatten());
            let is_apart =
                earlier.into_iter().all(|earlier| earlier.action.target.name != action.target.name);
            // Where the files of the run before it are; else a node that has room now; else a cluster, whose wait is unknown; else the shortest queue for its size.
            (
                is_apart,
                short > 0,
                is_cluster,
                short * 1000 / all.max(1),
                (load * 1000.0) as u64,
                action.target.name.clone(),
            )
        };
        candidates.iter().map(rank).min().map(|rank| rank.5).unwrap_or_default()
    }
}

fn none_fits(asked: &str, mut refusals: Vec<Error>, is_any_denied: bool) -> Error {
    refusals.sort_by(|one, other| one.message.cmp(&other.message));
    refusals.dedup();
    if let ([only], false) = (&refusals[..], is_any_denied) {
        return only.clone();
    }
    let mut causes: Vec<_> = refusals.iter().take(8).map(|error| error.message.as_str()).collect();
    causes.extend(is_any_denied.then_some("policy denies it on the others"));
    let retryable = refusals.iter().any(|error| error.retryable);
    let code = if retryable { ErrorCode::Unreachable } else { ErrorCode::Unsupported };
    let message = format!("no node of {asked:?} can take it: {}", causes.join("; "));
    Error::new(code, message, "Look at the nodes, and ask for what one of them has.")
}
