//! Words for what a run waits for, and for what it has got.

use crate::text::clip;
use crate::{Job, Placement, Run, Wait};

impl Placement {
    /// Such as `GPUs 2, 3` or `Slurm job 7 on gpu04`.
    pub fn describe(&self) -> String {
        let cards = self.gpus.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        match (self.slurm_job, &self.slurm_nodes) {
            (Some(job), Some(nodes)) => format!("Slurm job {job} on {}", clip(nodes, 60)),
            (Some(job), None) => format!("Slurm job {job}"),
            (None, _) => format!("GPU{} {cards}", if self.gpus.len() == 1 { "" } else { "s" }),
        }
    }
}

/// Its target, with its cards or its job there.
pub(crate) fn place(run: &Run) -> String {
    let name = &run.action.target.name;
    run.placement.as_ref().map_or(name.clone(), |placement| format!("{name} ({})", placement.describe()))
}

pub(crate) fn waits_for(run: &Run, wait: &Wait) -> String {
    match wait {
        Wait::Cards(position) => {
            format!("{}, at position {position}", run.action.job.as_ref().map(Job::cards).unwrap_or_default())
        }
        Wait::Driver => "the node's GPU driver, which does not show the cards".into(),
        Wait::Run(id) => format!("run {id} to succeed"),
        Wait::Slurm(None) => "Slurm".into(),
        Wait::Slurm(Some(reason)) => match meaning(reason) {
            Some(meaning) => format!("Slurm ({reason}: {meaning})"),
            None => format!("Slurm ({reason})"),
        },
    }
}

fn meaning(reason: &str) -> Option<&'static str> {
    Some(match reason {
        "Resources" => "it is next, when there is room",
        "Priority" => "other jobs go first",
        "Dependency" => "an earlier run has not ended",
        "JobHeldUser" | "JobHeldAdmin" => "someone has put it on hold",
        "PartitionDown" | "PartitionInactive" => "its partition starts no jobs now",
        "PartitionNodeLimit" => "too few nodes of its partition are available",
        _ if reason.starts_with("ReqNodeNotAvail") => "the machines that it needs are down or reserved",
        _ if reason.starts_with("Assoc") || reason.starts_with("QOS") => {
            "a limit of the account holds it back"
        }
        _ => return None,
    })
}
