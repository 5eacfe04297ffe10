//! The verdict on an order about an app: the strictest of those on the order and on its shell lines, on each target.

use std::collections::BTreeMap;

use runward_core::{Action, Class, Decision, Deployment, Kind, Tier, Verdict, text};

use crate::paths::PathContext;
use crate::shell::{self, Part};
use crate::word::Word;
use crate::{TierPolicy, by_rule, evaluate_part, in_sandbox, verdict};

impl TierPolicy {
    pub(crate) fn judge_deployment(&self, action: &Action, deployment: &Deployment, caller: &str) -> Verdict {
        let order = Part::Command(action.command.split(' ').map(Word::plain).collect());
        let mut verdicts = Vec::new();
        for target in deployment.site.targets() {
            let (tier, action) = (target.tier, Action { target, ..action.clone() });
            let of_order = self.select_rules(&action, caller);
            let home_context = PathContext::new(&action.target.user, "~");
            let mut context = PathContext::new(&action.target.user, &action.cwd);
            verdicts.push(
                by_rule(&of_order, &home_context, &order)
                    .unwrap_or_else(|| by_class(&action, deployment, &order)),
            );
            verdicts.extend(self.unbound_secret(&action, caller));

            let command = Action { kind: Kind::Command, ..action.clone() };
            let mut of_lines: Vec<_> = (1..).zip(&self.rules).collect();
            of_lines.retain(|(_, rule)| rule.holds_for(&command, caller) || rule.holds_for(&action, caller));
            if deployment.site.hosted.is_some()
                || (tier == Tier::Sandbox
                    && of_lines.iter().all(|(_, rule)| rule.decision == Decision::Allow))
            {
                continue;
            }
            if deployment.release.as_ref().is_some_and(|release| release.recipe.dockerfile.is_some()) {
                let engines = shell::parts(
                    "docker build .; docker run IMAGE; podman build .; podman run IMAGE",
                    &BTreeMap::new(),
                    &[],
                );
                verdicts.extend(engines.iter().filter_map(|part| by_rule(&of_lines, &context, part)));
            }
            // What a production node adds is in the verdict on the order.
            let tier = if tier == Tier::Production { Tier::Dev } else { tier };
            let lines = deployment.release.iter().flat_map(|release| release.recipe.lines());
            let parts = lines.flat_map(|line| shell::parts(line, &BTreeMap::new(), &[]));
            verdicts.extend(parts.filter_map(|part| evaluate_part(&of_lines, tier, &mut context, &part)));
        }
        // An agent's sandbox does not show it these, and its app could.
        if let Some(file) = deployment.secret_files.first().filter(|_| runward_core::Caller::is_agent(caller))
        {
            let why = format!("would hand over {}, which holds secrets.", text::clip(file, 100));
            verdicts.push(verdict(Decision::Ask, "secret-files", &order, &why));
        }
        verdicts
            .into_iter()
            .reduce(|held, next| if next.decision > held.decision { next } else { held })
            .unwrap_or_else(in_sandbox)
    }
}

fn by_class(action: &Action, deployment: &Deployment, order: &Part) -> Verdict {
    let (decision, rule, why) = match (action.kind, action.target.tier) {
        (Kind::Inspect, _) => (Decision::Allow, "inspection", "only looks at an app."),
        (_, Tier::Sandbox) => return in_sandbox(),
        (Kind::Delete, _) => (Decision::Ask, "destructive", "deletes an app or its data."),
        _ if deployment.class == Class::Production => {
            (Decision::Ask, "production-environment", "changes a production environment.")
        }
        (_, Tier::Production) => (Decision::Ask, "production-tier", "changes a production node."),
        (_, Tier::Dev) => (Decision::Allow, "dev-tier", "changes no production environment or node."),
    };
    verdict(decision, rule, order, why)
}

/// The verdict on a push or pull, if it is of an app's data.
pub(crate) fn of_data(action: &Action, judged: Verdict) -> Verdict {
    let Some(deployment) = action.deployment.as_ref().filter(|_| judged.rule == "dev-tier") else {
        return judged;
    };
    let (rule, why) = match action.kind {
        Kind::Push => ("destructive", "changes the data of"),
        _ if deployment.class == Class::Production => {
            ("production-environment", "reads the data of the production environment")
        }
        _ => return judged,
    };
    Verdict::new(Decision::Ask, rule, format!("It {why} {}.", deployment.name()))
}
