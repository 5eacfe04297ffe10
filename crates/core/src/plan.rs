//! Dry runs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::report::route;
use crate::text::clip;
use crate::{
    Action, Caller, Decision, Error, Interface, Kind, Preview, Readiness, Result, Run, Runward, Verdict,
    limits, quote,
};

/// What a dry run would have done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Plan {
    /// What policy says.
    #[serde(flatten)]
    pub verdict: Verdict,
    /// What would happen.
    pub summary: String,
    /// What would become of its files.
    #[serde(flatten)]
    pub preview: Option<Box<Preview>>,
    /// What an order about an app would meet in each environment.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub environments: Vec<Readiness>,
}

impl Plan {
    /// A plan that is about no files.
    pub fn new(verdict: Verdict, summary: impl Into<String>) -> Self {
        Self { verdict, summary: summary.into(), preview: None, environments: Vec::new() }
    }

    /// The plan of an action that policy has no say in.
    pub fn ungoverned(summary: impl Into<String>) -> Self {
        let reason = "This starts nothing on a target, so it needs no approval.";
        Self::new(Verdict::new(Decision::Allow, "management", reason), summary)
    }
}

/// The result of an action, or its plan if it was a dry run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Answer<T> {
    /// It was a dry run.
    Plan(Plan),
    /// It was done.
    Done(T),
}

impl<T> Answer<T> {
    /// The result, or an error for a dry run.
    pub fn done(self) -> Result<T> {
        match self {
            Self::Done(result) => Ok(result),
            Self::Plan(plan) => Err(Error::invalid(plan.summary, "Ask again without dry_run.")),
        }
    }
}

impl Runward {
    /// A dry run's answer. To list a transfer's changes it looks at the node, if policy lets this caller do so.
    pub(crate) async fn plan(&self, caller: &Caller, action: &Action, verdict: Verdict) -> Result<Plan> {
        let (policy, label) = (&self.ports.policy, caller.label());
        let Some(transfer) = action.transfer.as_ref().filter(|_| verdict.decision != Decision::Deny) else {
            let mut plan = describe(action, verdict, None);
            if action.kind == Kind::Command
                && action.job.is_none()
                && self.ports.executor.features(&action.target.name).slurm
            {
                plan.summary += " That is the login node, where it may take 10 minutes at most.";
            }
            return Ok(plan);
        };
        let look = Action::new(action.target.clone(), quote::line(&["ls", &transfer.remote]));
        if verdict.decision == Decision::Ask && policy.judge(&look, &[], &label)?.decision != Decision::Allow
        {
            return Ok(describe(action, verdict, None));
        }
        self.ports.executor.hurry(&action.target);
        self.in_time(&action.target.name, self.ports.executor.reach(&action.target)).await?;
        let withheld = policy.withheld(action, &label, verdict.decision == Decision::Ask)?;
        let mut preview = self.files()?.preview(action, withheld).await?;
        if caller.interface == Interface::Mcp && preview.changes.len() > limits::LISTED_FILES {
            let more = format!("and {} more", preview.changes.len() - limits::LISTED_FILES);
            preview.changes.splice(limits::LISTED_FILES.., [more]);
        }
        Ok(describe(action, verdict, Some(preview)))
    }
}

pub(crate) fn would(decision: Decision, what: &str) -> String {
    match decision {
        Decision::Allow => format!("Would {what}."),
        Decision::Ask => format!("Would wait for a person's approval, then {what}."),
        Decision::Deny => format!("Would refuse to {what}."),
    }
}

fn describe(action: &Action, verdict: Verdict, preview: Option<Preview>) -> Plan {
    let what = format!(
        "`{}` on {} ({}) in {}",
        clip(&action.command, 100),
        action.target.name,
        action.target.address(),
        clip(&action.cwd, 200)
    );
    let project =
        action.apply.as_ref().and(action.sandbox.as_ref()).and_then(|sandbox| sandbox.project.as_ref());
    let what = project.map_or(what, |project| format!("`{}` for {project}", clip(&action.command, 100)));
    let what = match &action.transfer {
        None => format!("run {what}"),
        Some(transfer) => {
            let unseen = || format!("files {}", route(action, &transfer.local, &transfer.remote));
            let load = preview.as_ref().map_or_else(unseen, |preview| preview.transfer.load(action));
            match action.kind {
                Kind::Command => {
                    format!("push {load}, and run `{}` in a snapshot", clip(&action.command, 100))
                }
                kind => format!("{} {load}", kind.name()),
            }
        }
    };
    let rest = preview.as_ref().map(|preview| preview.transfer.rest()).unwrap_or_default();
    let rest = rest
        + &action.job.as_ref().map(|job| format!(" It asks for {}.", job.describe())).unwrap_or_default();
    let rest = rest
        + &action
            .delegation
            .as_ref()
            .map(|delegation| format!(" {}.", delegation.describe()))
            .unwrap_or_default();
    let summary =
        would(verdict.decision, &what) + if verdict.decision == Decision::Deny { "" } else { &rest };
    Plan { preview: preview.map(Box::new), ..Plan::new(verdict, summary) }
}

pub(crate) fn repeat(earlier: &Run) -> Plan {
    let summary = format!("Would start nothing: run {} has this idempotency key.", earlier.id);
    Plan::new(earlier.verdict.clone(), summary)
}
