//! Tells which differences between two configs could let more happen. Whatever is not known to be safe could.

use std::collections::BTreeSet;

use toml::{Table, Value};

/// Keys that only explain or test a rule.
const REMARKS: [&str; 3] = ["reason", "matches", "not_matches"];

/// The keys, such as `rules` or `nodes.gpu1`, whose change needs a signature. Both texts must be valid configs.
pub(super) fn loosenings(old: &str, new: &str) -> Vec<String> {
    let (Ok(old), Ok(new)) = (old.parse::<Table>(), new.parse::<Table>()) else { return vec!["all".into()] };
    let names_tiers = |key| {
        [&old, &new].iter().flat_map(|config| list(config.get(key))).any(|entry| entry.get("tiers").is_some())
    };
    let tiers_are_ordered = !names_tiers("rules") && !names_tiers("quotas");
    let mut found = Vec::new();
    for (key, before, after) in differences(&old, &new) {
        let is_safe = match key {
            "rules" => {
                let of_kind = |rules, allowing| {
                    list(rules)
                        .into_iter()
                        .filter(move |rule| says(rule, "decision", "allow") == allowing)
                        .collect::<Vec<_>>()
                };
                includes(&of_kind(after, false), &of_kind(before, false))
                    && includes(&of_kind(before, true), &of_kind(after, true))
            }
            "quotas" => includes(&list(after), &list(before)),
            // Without any approver, no later change would need a signature.
            "approvers" if table(after).is_empty() => false,
            "nodes" | "approvers" | "credentials" | "secrets" | "egress" | "sandbox" => {
                for (name, before, after) in differences(&table(before), &table(after)) {
                    let is_safe = match (key, name, before, after) {
                        ("egress", "allow", ..) | ("sandbox", "expose", ..) => {
                            includes(&list(before), &list(after))
                        }
                        ("sandbox", ..) => false,
                        (.., None) => true,
                        ("nodes", _, Some(before), Some(after)) => {
                            // Policy judges the node that a tag has led to.
                            differences(&table(Some(before)), &table(Some(after))).iter().all(|(key, ..)| {
                                *key == "tags"
                                    || (*key == "tier" && !says(after, "tier", "dev") && tiers_are_ordered)
                            })
                        }
                        ("credentials", _, Some(before), Some(after)) => only_narrows_callers(before, after),
                        _ => false,
                    };
                    found.extend((!is_safe).then(|| format!("{key}.{name}")));
                }
                true
            }
            _ => false,
        };
        found.extend((!is_safe).then(|| key.to_owned()));
    }
    found
}

fn only_narrows_callers(old_credential: &Value, new_credential: &Value) -> bool {
    differences(&table(Some(old_credential)), &table(Some(new_credential))).iter().all(
        |(key, before, after)| {
            *key == "callers"
                && after.is_some()
                && (before.is_none() || includes(&list(*before), &list(*after)))
        },
    )
}

fn differences<'a>(old: &'a Table, new: &'a Table) -> Vec<(&'a str, Option<&'a Value>, Option<&'a Value>)> {
    let keys: BTreeSet<_> = old.keys().chain(new.keys()).collect();
    let all = keys.into_iter().map(|key| (key.as_str(), old.get(key), new.get(key)));
    all.filter(|(_, before, after)| before != after).collect()
}

fn table(value: Option<&Value>) -> Table {
    value.and_then(Value::as_table).cloned().unwrap_or_default()
}

fn list(value: Option<&Value>) -> Vec<Value> {
    let mut entries = value.and_then(Value::as_array).cloned().unwrap_or_default();
    entries
        .iter_mut()
        .filter_map(Value::as_table_mut)
        .for_each(|entry| entry.retain(|key, _| !REMARKS.contains(&key)));
    entries
}

fn includes(all: &[Value], some: &[Value]) -> bool {
    some.iter().all(|entry| all.contains(entry))
}

fn says(entry: &Value, key: &str, word: &str) -> bool {
    entry.get(key).and_then(Value::as_str).is_some_and(|typed| typed.trim().to_lowercase() == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIG: &str = "\
egress = { allow = ['pypi.org', 'crates.io'] }
sandbox = { memory = '1G' }
quotas = [{ concurrent_runs = 2 }]
rules = [{ decision = 'deny', command = 'a', reason = 'No.' }, { decision = ' Allow', command = 'b' }]
nodes = { one = { ssh = 'one', tier = 'dev' }, two = { ssh = 'two' } }
secrets = { TOKEN = { targets = ['one'] } }
approvers = { me = { key = 'mine' }, you = { key = 'yours' } }
";

    #[test]
    fn only_what_is_known_to_tighten_passes() {
        for (old, new, expected) in [
            ("'No.'", "'Never.'", ""),
            ("egress", "# A remark.\negress", ""),
            (", 'crates.io'", "", ""),
            ("rules = [", "rules = [{ decision = 'ask', command = 'c' }, ", ""),
            (", { decision = ' Allow', command = 'b' }", "", ""),
            ("quotas = [", "quotas = [{ run_time = '1h' }, ", ""),
            ("'dev'", "'production'", ""),
            (", two = { ssh = 'two' }", "", ""),
            (", you = { key = 'yours' }", "", ""),
            ("'crates.io'", "'example.org'", "egress.allow"),
            ("memory = '1G'", "", "sandbox.memory"),
            ("runs = 2", "runs = 3", "quotas"),
            ("'deny'", "'ask'", "rules"),
            ("'a'", "'a', targets = ['one']", "rules"),
            ("'b'", "'*'", "rules"),
            ("'two' }", "'two', tier = 'DEV' }", "nodes.two"),
            ("ssh = 'one'", "ssh = 'two'", "nodes.one"),
            ("'two' }", "'two', setup = 'x' }", "nodes.two"),
            ("'two' }", "'two', mounts = ['/'] }", "nodes.two"),
            ("'two' }", "'two', scheduler = 'slurm' }", "nodes.two"),
            ("'dev' }", "'dev', tags = ['a100'] }", ""),
            ("nodes = { ", "nodes = { three = { ssh = 'x' }, ", "nodes.three"),
            ("['one']", "['one', 'two']", "secrets.TOKEN"),
            ("'yours'", "'theirs'", "approvers.you"),
            ("approvers", "# approvers", "approvers"),
            (
                "egress",
                "ssh_config = 'x'\nnotify.command = 'x'\ncredentials.openai = {}\negress",
                "credentials.openai notify ssh_config",
            ),
        ] {
            assert!(CONFIG.contains(old));
            assert_eq!(
                loosenings(CONFIG, &CONFIG.replacen(old, new, 1)).join(" "),
                expected,
                "{old} to {new}"
            );
        }
    }

    #[test]
    fn narrowing_credential_callers_needs_no_signature() {
        let configs = ["", "callers = ['cli:*', 'token:ci']", "callers = ['cli:*']"]
            .map(|callers| format!("[credentials.openai]\n{callers}"));
        for [wider, narrower] in configs.array_windows() {
            assert_eq!(loosenings(wider, narrower), [""; 0]);
            assert_eq!(loosenings(narrower, wider), ["credentials.openai"]);
        }
    }

    #[test]
    fn a_stricter_tier_can_escape_a_rule_for_the_other() {
        let config = CONFIG.replace("'a'", "'a', tiers = ['dev']");
        assert_eq!(
            loosenings(&config, &config.replace("tier = 'dev'", "tier = 'production'")),
            ["nodes.one"]
        );
    }
}
