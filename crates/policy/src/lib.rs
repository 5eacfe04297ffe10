//! runward's [`Policy`]: the tiers, the operator's rules, and approval by SSH signature.
//!
//! A shell line is parsed into its simple commands, each is judged, and the strictest verdict wins. What cannot be
//! understood asks.

mod arity;
mod catalog;
mod deployment;
mod git_guard;
mod launcher;
mod paths;
mod quota;
mod rule;
mod shell;
mod signature;
mod word;

use std::collections::BTreeMap;

use runward_core::{
    Action, Decision, Engine, Error, Job, Kind, Policy, Result, Tier, Transfer, Usage, Verdict, text,
};

use crate::catalog::CATALOG;
use crate::paths::PathContext;
pub use crate::quota::Quota;
pub use crate::rule::{Pattern, Rule, Scope};
use crate::shell::Part;
pub use crate::signature::Approver;
use crate::word::Word;

/// The policy. With no rules the tiers alone decide; with no approvers nothing that asks can ever run.
#[derive(Clone, Debug, Default)]
pub struct TierPolicy {
    /// The operator's rules. One that matches a command replaces the tier's verdict on it.
    pub rules: Vec<Rule>,
    /// Limits on how much runs, which no rule, grant or approval lifts.
    pub quotas: Vec<Quota>,
    /// For each secret's name, the runs that may have it.
    pub secrets: BTreeMap<String, Scope>,
    /// For each credential that is restricted, the runs that may use it.
    pub credentials: BTreeMap<String, Scope>,
    /// The people whose signature counts.
    pub approvers: Vec<Approver>,
}

impl Policy for TierPolicy {
    fn judge(&self, action: &Action, stdin: &[u8], caller: &str) -> Result<Verdict> {
        Ok(self.judge_with(&[], action, stdin, caller))
    }

    fn build_prelude(&self, action: &Action, stdin: &[u8], caller: &str) -> Result<Option<String>> {
        if action.kind != Kind::Command || action.target.tier != Tier::Production {
            return Ok(None);
        }
        let rules = self.select_rules(action, caller);
        let context = PathContext::new(&action.target.user, &action.cwd);
        let parts = shell::parts(&action.command, &action.env, stdin);
        Ok(git_guard::build_prelude(parts.iter().filter(|part| by_rule(&rules, &context, part).is_none())))
    }

    fn verify(&self, statement: &str, signature: &str) -> Result<String> {
        signature::verify(&self.approvers, statement, signature)
    }

    fn time_limit(&self, action: &Action, caller: &str) -> Result<Option<u64>> {
        Ok(self.quotas_of(action, caller).filter_map(|(_, quota)| quota.run_seconds).min())
    }

    fn ration(&self, action: &Action, caller: &str, usage: &dyn Usage) -> Result<Option<Verdict>> {
        let mut refusals =
            self.quotas_of(action, caller).map(|(number, quota)| quota.ration(number, action, caller, usage));
        refusals.find_map(Result::transpose).transpose()
    }

    fn withheld(&self, action: &Action, caller: &str, is_approved: bool) -> Result<Vec<String>> {
        let action = moving(action);
        let least = if is_approved { Decision::Deny } else { Decision::Ask };
        let rules = self.rules.iter().filter(|rule| {
            rule.command.is_none() && rule.decision >= least && rule.holds_for(&action, caller)
        });
        // Further down, a file named like a guarded one is the project's own.
        let is_above_guarded = ["~", "/", "/root", "/home"].contains(&&*action.cwd)
            || action.cwd.strip_prefix("/home/").is_some_and(|account| !account.contains('/'));
        let guarded =
            CATALOG.guarded_paths().filter(|_| action.kind == Kind::Push && !is_approved && is_above_guarded);
        let context = PathContext::new(&action.target.user, "~");
        let paths = rules.flat_map(|rule| &rule.paths).flat_map(|pattern| context.list_spellings(pattern));
        Ok(paths.chain(guarded).collect())
    }

    fn check_pattern(&self, pattern: &str) -> Result<()> {
        let fix = "Write one program and its arguments, such as 'systemctl restart app*'.";
        Pattern::new(pattern).map(drop).map_err(|flaw| Error::invalid(format!("the pattern {flaw}"), fix))
    }

    fn is_answered_by(
        &self,
        patterns: &[String],
        action: &Action,
        stdin: &[u8],
        caller: &str,
    ) -> Result<bool> {
        let granted: Vec<_> = patterns.iter().filter_map(|pattern| Pattern::new(pattern).ok()).collect();
        Ok(self.judge_with(&granted, action, stdin, caller).decision == Decision::Allow)
    }
}

impl TierPolicy {
    fn quotas_of(&self, action: &Action, caller: &str) -> impl Iterator<Item = (usize, &Quota)> {
        (1..).zip(&self.quotas).filter(move |(_, quota)| quota.counts(action, caller))
    }

    /// Returns the rules that apply to `action`, each with its number in the config.
    fn select_rules(&self, action: &Action, caller: &str) -> Vec<(i32, &Rule)> {
        (1..).zip(&self.rules).filter(|(_, rule)| rule.holds_for(action, caller)).collect()
    }

    fn check_credential_callers(&self, action: &Action, caller: &str) -> Option<Verdict> {
        let is_restricted =
            |name: &&String| self.credentials.get(*name).is_some_and(|scope| !scope.admits(action, caller));
        let name = action.credentials.iter().find(is_restricted)?;
        let reason = format!("The caller {caller} is not among the `callers` of the credential {name}.");
        let instead =
            format!("Use another credential, or have an approver add the caller to [credentials.{name}].");
        Some(Verdict { instead: Some(instead), ..Verdict::new(Decision::Deny, "credentials", reason) })
    }

    fn unbound_secret(&self, action: &Action, caller: &str) -> Option<Verdict> {
        let is_bound =
            |name: &&String| self.secrets.get(*name).is_some_and(|scope| scope.admits(action, caller));
        let name = action.secrets.iter().find(|name| !is_bound(name))?;
        let bound: Vec<_> = self.secrets.keys().filter(is_bound).map(String::as_str).collect();
        let bound = if bound.is_empty() { "none".into() } else { bound.join(", ") };
        let reason = format!("The secret {name} is not bound to {} for {caller}.", action.target.name);
        let instead = format!(
            "Bound here: {bound}. A person adds [secrets.{name}] with targets = [{:?}] to the config, and accepts that.",
            action.target.name
        );
        Some(Verdict { instead: Some(instead), ..Verdict::new(Decision::Deny, "secrets", reason) })
    }

    /// The verdict, where commands that match `granted` need not ask.
    fn judge_with(&self, granted: &[Pattern], action: &Action, stdin: &[u8], caller: &str) -> Verdict {
        if let Some(deployment) = action.deployment.as_ref().filter(|_| action.transfer.is_none()) {
            return self.judge_deployment(action, deployment, caller);
        }
        let of_files =
            action.transfer.as_ref().map(|transfer| self.judge_transfer(&moving(action), transfer, caller));
        match of_files {
            Some(verdict) if action.kind.is_transfer() => deployment::of_data(action, verdict),
            of_files => {
                let verdict = self.judge_line(granted, action, stdin, caller);
                of_files.filter(|of_files| of_files.decision > verdict.decision).unwrap_or(verdict)
            }
        }
    }

    fn judge_transfer(&self, action: &Action, transfer: &Transfer, caller: &str) -> Verdict {
        let rules = self.select_rules(action, caller);
        let part = Part::Transfer(action.kind, Word::plain(&transfer.remote));
        let judged = by_rule(&rules, &PathContext::new(&action.target.user, "~"), &part)
            .or_else(|| by_tier(action.target.tier, &part))
            .unwrap_or_else(in_sandbox);
        match transfer.listed().and_then(|listed| listed.secret_files.first()) {
            // An agent's sandbox does not show it these, and on a node it could read them.
            Some(file) if judged.decision == Decision::Allow && runward_core::Caller::is_agent(caller) => {
                verdict(
                    Decision::Ask,
                    "secret-files",
                    &part,
                    &format!("would send {}, which holds secrets.", text::clip(file, 100)),
                )
            }
            _ => judged,
        }
    }

    fn judge_line(&self, granted: &[Pattern], action: &Action, stdin: &[u8], caller: &str) -> Verdict {
        if let Some(refusal) =
            self.unbound_secret(action, caller).or_else(|| self.check_credential_callers(action, caller))
        {
            return refusal;
        }
        let rules = self.select_rules(action, caller);
        let tier = action.target.tier;
        if tier == Tier::Sandbox && rules.iter().all(|(_, rule)| rule.decision == Decision::Allow) {
            return in_sandbox();
        }
        let mut parts = shell::parts(&action.command, &action.env, stdin);
        if parts.is_empty() && rules.iter().any(|(_, rule)| rule.is_blanket()) {
            parts.push(Part::Other(action.command.clone()));
        }
        if action.terminal && !stdin.is_empty() {
            // On a terminal even inspection may start a pager, and keys can make that start a shell.
            parts.push(Part::Other("typing into a terminal".into()));
        }
        if let Some((job, image)) = action.job.as_ref().and_then(|job| Some((job, job.image.as_ref()?))) {
            // Its programs are the image's, whatever they are called.
            parts.push(Part::Command(
                [job.engine.map_or("docker", Engine::name), "run", image].map(Word::plain).into(),
            ));
        }
        let excused = shell::covered(&parts, |words| {
            granted.iter().any(|pattern| pattern.matches(words, Decision::Allow))
        });
        let mut context = PathContext::new(&action.target.user, &action.cwd);
        let verdicts = parts.iter().zip(excused).filter_map(|(part, is_excused)| {
            let verdict = evaluate_part(&rules, tier, &mut context, part)?;
            let is_answered = is_excused && verdict.decision == Decision::Ask;
            Some(if is_answered { Verdict::new(Decision::Allow, "grant", "") } else { verdict })
        });
        // Of those that allow, one that is more than inspection says best what the line does.
        let weight = |verdict: &Verdict| (verdict.decision, verdict.rule != "inspection");
        let strictest = verdicts.reduce(|held, next| if weight(&next) > weight(&held) { next } else { held });
        let verdict = strictest.unwrap_or(Verdict::new(Decision::Allow, "inspection", "It runs no command."));
        // Inspection needs no secret and no share of the node, so whoever asks for one with it is after that.
        let secret = action.secrets.first().map(|name| format!("--secret {name}"));
        let more = secret.or(action.job.as_ref().map(Job::describe)).filter(|_| verdict.rule == "inspection");
        more.and_then(|more| by_tier(tier, &Part::Other(more))).unwrap_or(verdict)
    }
}

/// The push or pull in `action`. A command that has files is a push first.
fn moving(action: &Action) -> Action {
    let kind = if action.kind == Kind::Pull { Kind::Pull } else { Kind::Push };
    let cwd = action.transfer.as_ref().map_or(&action.cwd, |transfer| &transfer.remote).clone();
    Action { kind, cwd, deployment: action.deployment.clone(), ..Action::new(action.target.clone(), "") }
}

/// Evaluates the next part of a line. Returns `None` if the part needs no permission of its own.
fn evaluate_part(
    rules: &[(i32, &Rule)],
    tier: Tier,
    context: &mut PathContext,
    part: &Part,
) -> Option<Verdict> {
    let verdict = by_rule(rules, context, part).or_else(|| by_tier(tier, part));
    context.track_directory_change(part);
    verdict
}

fn by_rule(rules: &[(i32, &Rule)], context: &PathContext, part: &Part) -> Option<Verdict> {
    let matching = rules.iter().filter(|(_, rule)| rule.matches(context, part));
    let (number, rule) = matching.max_by_key(|(number, rule)| (rule.decision, -number))?;
    let what = match (&rule.command, rule.paths.is_empty()) {
        (Some(pattern), true) => format!("matches `{}`", pattern.as_str()),
        (_, false) => format!("names a path of {}", rule.paths.join(", ")),
        (None, true) => "falls under it".into(),
    };
    let why = format!("{what}. {}", rule.reason.as_deref().unwrap_or_default());
    Some(verdict(rule.decision, &format!("rules[{number}]"), part, why.trim_end()))
}

fn by_tier(tier: Tier, part: &Part) -> Option<Verdict> {
    let harm = match part {
        Part::Wrapper(_) => return None,
        // A sandbox's line is taken apart only where a rule may hold it up, and this could hide what that is about.
        Part::Unknown { why, .. } => {
            return Some(verdict(Decision::Ask, "not-understood", part, &format!("{why}.")));
        }
        _ if tier == Tier::Sandbox => None,
        Part::Launched { words, .. } => Some(CATALOG.harm(words)?),
        Part::Command(words)
            if CATALOG.is_inspection(words)
                || (tier == Tier::Production && git_guard::is_guarded_inspection(words)) =>
        {
            return Some(verdict(Decision::Allow, "inspection", part, "only inspects."));
        }
        Part::Command(words) => CATALOG.harm(words),
        Part::Write(path) => CATALOG.guards(path).then_some("overwrites a system file"),
        Part::Transfer(Kind::Push, path) => CATALOG
            .guards(&Word::plain(format!("{}/", path.text)))
            .then_some("writes among the system's files"),
        Part::Read(_) | Part::Transfer(..) | Part::Other(_) => None,
    };
    Some(match (harm, tier) {
        (_, Tier::Sandbox) => in_sandbox(),
        (Some(harm), _) => verdict(Decision::Ask, "destructive", part, &format!("{harm}.")),
        (None, Tier::Dev) => {
            verdict(Decision::Allow, "dev-tier", part, "is not known to be destructive, on a dev node.")
        }
        (None, Tier::Production) => {
            verdict(Decision::Ask, "production-tier", part, "is more than inspection, on a production node.")
        }
    })
}

fn in_sandbox() -> Verdict {
    Verdict::new(Decision::Allow, "sandbox-tier", "In a sandbox, all is allowed that no rule holds up.")
}

fn verdict(decision: Decision, rule: &str, part: &Part, why: &str) -> Verdict {
    Verdict::new(decision, rule, format!("`{}` {why}", text::clip(&part.shown(), 80)))
}
