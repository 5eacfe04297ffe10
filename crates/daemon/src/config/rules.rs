//! The config's tables for policy: `[[rules]]`, `[[quotas]]` and `[secrets]`.

use runward_core::{Decision, Error, Kind, Tier, quote};
use runward_policy::{Pattern, Quota, Rule, Scope};
use runward_project::app_name;
use serde::Deserialize;
use toml::Spanned;

use super::{AnyCase, Located, nearest, read_value, within};

pub(super) type List<T> = Option<Spanned<Vec<T>>>;

/// `[[rules]]`. See [Policy](policy.md#rules).
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[rules]] table")]
pub(super) struct RuleTable {
    /// `allow`, `ask` or `deny`. Required.
    decision: Spanned<AnyCase<Decision>>,
    /// A pattern of a simple command.
    command: Option<Spanned<String>>,
    /// Files or directories that the command names.
    paths: List<Spanned<String>>,
    /// Only for these kinds of run.
    kinds: List<AnyCase<Kind>>,
    /// Only on these nodes, providers or `sandbox`.
    targets: List<Spanned<String>>,
    /// Only on these tiers: `sandbox`, `dev`, `production`.
    tiers: List<AnyCase<Tier>>,
    /// Only for these callers, such as `mcp:*` or `token:ci`.
    callers: List<Spanned<String>>,
    /// Only for orders about these apps.
    apps: List<Spanned<String>>,
    /// Shown with the verdict.
    reason: Option<String>,
    /// Shell lines that it must match.
    #[serde(default)]
    matches: Vec<Spanned<String>>,
    /// Shell lines that it must not.
    #[serde(default)]
    not_matches: Vec<Spanned<String>>,
}

/// `[[quotas]]`. See [Policy](policy.md#quotas).
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[quotas]] table")]
pub(super) struct QuotaTable {
    /// Only on these nodes, providers or `sandbox`.
    targets: List<Spanned<String>>,
    /// Only on these tiers: `sandbox`, `dev`, `production`.
    tiers: List<AnyCase<Tier>>,
    /// Only for these callers, such as `mcp:*` or `token:ci`.
    callers: List<Spanned<String>>,
    /// How many may be queued or running.
    concurrent_runs: Option<Spanned<u32>>,
    /// The longest time limit.
    run_time: Option<Spanned<String>>,
    /// GPU-hours in a day.
    gpu_hours_per_day: Option<Spanned<f64>>,
    /// Whether each caller has these limits to themselves. Default: no.
    #[serde(default)]
    per_caller: bool,
    /// Shown with a refusal.
    reason: Option<String>,
}

/// `[secrets.NAME]`. See [Policy](policy.md#secrets).
#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [secrets.NAME], whose value `runward secret set` takes"
)]
pub(super) struct SecretTable {
    /// Where runs may have it. Required.
    targets: Spanned<Vec<Spanned<String>>>,
    /// Only for orders about these apps.
    apps: List<Spanned<String>>,
    /// Only for these callers, such as `mcp:*` or `token:ci`.
    callers: List<Spanned<String>>,
}

/// An empty list would read as no condition, and so switch a permission on everywhere.
fn items<T>(list: List<T>) -> Located<Vec<T>> {
    match list {
        Some(list) if list.get_ref().is_empty() => {
            Err((list.span(), Error::invalid("the list is empty", "Fill it, or leave the key out for all.")))
        }
        list => Ok(list.map(Spanned::into_inner).unwrap_or_default()),
    }
}

/// A mistyped entry would silently switch a refusal off, so `flaw` must find none in any.
fn checked(list: List<Spanned<String>>, flaw: impl Fn(&str) -> Option<Error>) -> Located<Vec<String>> {
    let check = |entry: Spanned<String>| {
        let text = entry.get_ref().trim();
        flaw(text).map_or(Ok(text.into()), |error| Err((entry.span(), error)))
    };
    items(list)?.into_iter().map(check).collect()
}

pub(super) fn scope(
    targets: List<Spanned<String>>,
    tiers: List<AnyCase<Tier>>,
    callers: List<Spanned<String>>,
    apps: List<Spanned<String>>,
    known_targets: &[&str],
) -> Located<Scope> {
    Ok(Scope {
        targets: checked(targets, |name| {
            let message = format!("the target `{name}` is no node");
            let fix = match name.contains('*') {
                true => "Name each target. In a rule or quota, leaving the key out means all.".into(),
                false => format!(
                    "{} For a new node, leave this out until `runward node add` has added it.",
                    nearest(name, known_targets.iter().copied())
                ),
            };
            (!known_targets.contains(&name)).then(|| Error::invalid(message, fix))
        })?,
        tiers: items(tiers)?.into_iter().map(|tier| tier.0).collect(),
        apps: checked(apps, |name| app_name("an app", name).err())?
            .iter()
            .map(|name| name.to_lowercase())
            .collect(),
        callers: checked(callers, |caller| {
            let is_label = ["cli:", "mcp:", "library:", "token:", "*"]
                .iter()
                .any(|start| caller.to_lowercase().starts_with(start));
            let fix = "Write it like mcp:*, mcp:claude-code, cli:alice or token:ci.";
            (!is_label).then(|| Error::invalid(format!("`{caller}` is no caller"), fix))
        })?,
    })
}

pub(super) fn quota(table: Spanned<QuotaTable>, known_targets: &[&str]) -> Located<Quota> {
    let span = table.span();
    let QuotaTable {
        targets,
        tiers,
        callers,
        concurrent_runs,
        run_time,
        gpu_hours_per_day,
        per_caller,
        reason,
    } = table.into_inner();
    if concurrent_runs.is_none() && run_time.is_none() && gpu_hours_per_day.is_none() {
        let fix = "Add concurrent_runs, run_time or gpu_hours_per_day.";
        return Err((span, Error::invalid("the quota limits nothing", fix)));
    }
    Ok(Quota {
        scope: scope(targets, tiers, callers, None, known_targets)?,
        concurrent_runs: read_value(concurrent_runs, |most| within(*most as usize, 1..=1_000_000))?,
        run_seconds: read_value(run_time, |typed| super::seconds(typed))?,
        gpu_hours_per_day: read_value(gpu_hours_per_day, |most| within(*most, 0.0..=1e7))?,
        per_caller,
        reason,
    })
}

pub(super) fn binding(
    name: Spanned<String>,
    table: SecretTable,
    known_targets: &[&str],
) -> Located<(String, Scope)> {
    if !quote::is_secret_name(name.get_ref()) {
        let fix = "It becomes a variable, so use up to 100 letters, digits and _.";
        return Err((name.span(), Error::invalid("that cannot be the name of a secret for runs", fix)));
    }
    if table.targets.get_ref().is_empty() {
        return Err((
            table.targets.span(),
            Error::invalid("the secret has no target", "Name one, or remove the table."),
        ));
    }
    Ok((name.into_inner(), scope(Some(table.targets), None, table.callers, table.apps, known_targets)?))
}

pub(super) fn rule(table: RuleTable, known_targets: &[&str]) -> Located<Rule> {
    let RuleTable {
        decision,
        command,
        paths,
        kinds,
        targets,
        tiers,
        callers,
        apps,
        reason,
        matches,
        not_matches,
    } = table;
    let pattern = |command: Spanned<String>| {
        let fix = "Write one program and its arguments, such as git push *.";
        Pattern::new(command.get_ref())
            .map_err(|flaw| (command.span(), Error::invalid(format!("the rule's command {flaw}"), fix)))
    };
    let paths = checked(paths, |path| {
        let fix = "Start it with /, ~ or *.";
        (!path.starts_with(['/', '~', '*']))
            .then(|| Error::invalid(format!("the rule's path `{path}` is relative"), fix))
    })?;
    let rule = Rule {
        decision: decision.get_ref().0,
        command: command.map(pattern).transpose()?,
        paths: paths
            .iter()
            .map(|path| if path == "/" { path } else { path.trim_end_matches('/') }.into())
            .collect(),
        kinds: items(kinds)?.into_iter().map(|kind| kind.0).collect(),
        scope: scope(targets, tiers, callers, apps, known_targets)?,
        reason,
    };
    if rule.command.is_none()
        && (rule.decision == Decision::Allow
            || (rule.paths.is_empty()
                && rule.kinds.is_empty()
                && rule.scope.callers.is_empty()
                && rule.scope.apps.is_empty()))
    {
        let fix = "Add it; * matches every command. A rule that asks or denies may have paths, kinds or callers instead.";
        return Err((decision.span(), Error::invalid("the key `command` is missing", fix)));
    }
    if rule.kinds.contains(&Kind::Apply) && !rule.paths.is_empty() {
        let fix = "Ask for every apply, with kinds alone.";
        return Err((
            decision.span(),
            Error::invalid("paths are matched in commands, and not in the files of an apply", fix),
        ));
    }
    let mut examples =
        matches.iter().map(|line| (line, true)).chain(not_matches.iter().map(|line| (line, false)));
    match examples.find(|(line, should)| rule.matches_example(line.get_ref()) != *should) {
        Some((line, should)) => {
            let message = format!(
                "the rule {} its example `{}`",
                if should { "does not match" } else { "matches" },
                line.get_ref()
            );
            Err((line.span(), Error::invalid(message, "Mend the rule or the example.")))
        }
        None => Ok(rule),
    }
}
