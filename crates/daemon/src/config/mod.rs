//! Reads `config.toml`. The comments of its tables and their keys become `docs/settings.md`.

mod apps;
mod change;
mod delegate;
mod edit;
mod live;
mod loosening;
mod nodes;
mod rules;
mod sandbox;

pub use edit::{Changed, replace_file};
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use runward_core::{Error, ErrorCode, NodeIdentities, Result, SANDBOX};
use runward_policy::{Approver, TierPolicy};
use runward_project::document::{Document, nearest};
use runward_ssh_exec::Node;
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer};
use toml::Spanned;

pub use self::change::{AcceptConfig, ConfigChange};
pub(crate) use self::live::LiveConfig;
use crate::notify;
use crate::paths::expand_home;

const RETENTION_DAYS: u32 = 30;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub ssh_config: Option<PathBuf>,
    pub retention_days: u32,
    pub nodes: BTreeMap<String, Node>,
    pub policy: TierPolicy,
    pub sandbox: runward_sandbox::Settings,
    pub delegate: runward_delegate::Settings,
    pub deploy: runward_deploy::Settings,
    pub notify: notify::Settings,
}

/// The top of the file, before any table. See [Config and state](config.md).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    /// A file to use in place of `~/.ssh/config`.
    ssh_config: Option<String>,
    /// How long a finished run is kept. Default: 30.
    retention_days: Option<Spanned<u32>>,
    nodes: BTreeMap<Spanned<String>, nodes::NodeTable>,
    rules: Vec<rules::RuleTable>,
    quotas: Vec<Spanned<rules::QuotaTable>>,
    secrets: BTreeMap<Spanned<String>, rules::SecretTable>,
    notify: NotifyTable,
    approvers: BTreeMap<Spanned<String>, ApproverEntry>,
    sandbox: sandbox::SandboxTable,
    egress: sandbox::EgressTable,
    delegate: delegate::DelegateTable,
    apps: apps::AppTables,
    previews: apps::PreviewsTable,
    workers: BTreeMap<Spanned<String>, delegate::WorkerTable>,
    prices: BTreeMap<Spanned<String>, delegate::PriceTable>,
    credentials: BTreeMap<Spanned<String>, sandbox::CredentialTable>,
}

/// `[approvers.NAME]`. See [Approval](approval.md#approvers).
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the key key")]
struct ApproverEntry {
    /// Their public key.
    key: Spanned<String>,
}

/// `[notify]`. See [Approval](approval.md#notifications).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [notify] table")]
struct NotifyTable {
    /// A shell line to run for each notice.
    command: Option<String>,
    /// A URL to post each to.
    webhook: Option<Spanned<String>>,
    /// Of `waiting` and `finished`. Default: both.
    on: Option<Vec<AnyCase<notify::Occasion>>>,
    /// A run that ends sooner than this is not told of. Default: `1m`.
    after: Option<Spanned<String>>,
}

impl NotifyTable {
    fn settings(self) -> Located<notify::Settings> {
        let usual = notify::Settings::default();
        Ok(notify::Settings {
            command: self.command,
            webhook: read_value(self.webhook, |typed| notify::webhook(typed))?,
            on: self.on.map_or(usual.on, |on| on.into_iter().map(|occasion| occasion.0).collect()),
            after: read_value(self.after, |typed| runward_core::text::parse_duration(typed))?
                .unwrap_or(usual.after),
        })
    }
}

/// A name from a fixed set, however it is capitalised.
#[derive(Default)]
struct AnyCase<T>(T);

impl<'de, T: DeserializeOwned> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(String::deserialize(deserializer)?.trim().to_lowercase().into_deserializer()).map(Self)
    }
}

/// An error comes with its place in the file.
type Located<T> = Result<T, (Range<usize>, Error)>;

fn read_value<T, U>(
    value: Option<Spanned<T>>,
    parse: impl FnOnce(&T) -> Result<U, Error>,
) -> Located<Option<U>> {
    value.map(|value| parse(value.get_ref()).map_err(|error| (value.span(), error))).transpose()
}

fn within<T: PartialOrd + std::fmt::Display>(
    value: T,
    range: std::ops::RangeInclusive<T>,
) -> Result<T, Error> {
    let fix = format!("Keep it from {} to {}.", range.start(), range.end());
    if range.contains(&value) {
        Ok(value)
    } else {
        Err(Error::invalid(format!("{value} is out of range"), fix))
    }
}

fn seconds(typed: &str) -> Result<u64, Error> {
    within(runward_core::text::parse_duration(typed)?.as_secs(), 1..=runward_core::limits::TIMEOUT_SECONDS)
        .map_err(|_| {
            Error::invalid(format!("the duration {typed:?} is out of range"), "Keep it from 1s to 366d.")
        })
}

/// Checks the name of a node or an approver, which is also safe as a file name.
pub fn check_name(noun: &str, name: &str) -> Result<()> {
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.len() <= 64
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain && !["sandbox", "auto"].contains(&name) {
        return Ok(());
    }
    let fix = "Use up to 64 letters, digits, dots, dashes and underscores; sandbox and auto are reserved.";
    Err(Error::invalid(format!("{:?} cannot be the {noun}'s name", runward_core::text::clip(name, 80)), fix))
}

/// The text of the config file. A missing file is an empty one.
pub(crate) fn read(path: &Path) -> Result<String> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => {
            let message = format!("cannot read {}: {error}", path.display());
            Err(Error::new(ErrorCode::Config, message, "Make it a readable file, saved as UTF-8."))
        }
    }
}

impl Config {
    /// Returns what the nodes resolve to now. This runs `ssh -G` for each node, and blocks.
    pub fn resolve_identities(&self) -> NodeIdentities {
        runward_ssh_exec::resolve_identities(self.ssh_config.as_deref(), &self.nodes)
    }

    pub async fn resolve_identities_in_background(self: Arc<Self>) -> NodeIdentities {
        tokio::task::spawn_blocking(move || self.resolve_identities()).await.unwrap_or_default()
    }

    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        let document = Document { path, text, manual: "docs/config.md" };
        let at = |span, message: &str, fix: &str| document.error(span, message, fix);
        let mut file: File = document.parse(|key| match key {
            "ssh_config" | "retention_days" => {
                Some("Move it out of this table to the top, above the first [table].")
            }
            "slurm" => Some("For a cluster's login node, write scheduler = \"slurm\"."),
            "partition" | "account" | "gpus" => {
                Some("Remove it. Each run asks for that with the option of this name.")
            }
            "domain" => Some("Have your web server pass it on to `listen`, and give it as `url`."),
            "value" => Some("Remove it. `runward secret set NAME` stores a secret's value."),
            _ => None,
        })?;

        let located = |(span, error): (_, Error)| at(span, &error.message, &error.fix);
        let nodes = nodes::read(file.nodes).map_err(located)?;
        let mut targets: Vec<_> = nodes.keys().map(String::as_str).collect();
        let deploy = apps::settings(file.apps, file.previews, &targets).map_err(located)?;
        let environments = deploy.environments.values().flat_map(BTreeMap::values);
        targets.extend(
            environments
                .filter_map(|environment| Some(&*environment.site.hosted.as_ref()?.provider))
                .chain([SANDBOX]),
        );
        let rules = file.rules.into_iter().map(|table| rules::rule(table, &targets).map_err(located));
        let quotas = file.quotas.into_iter().map(|table| rules::quota(table, &targets).map_err(located));
        let secrets = file
            .secrets
            .into_iter()
            .map(|(name, table)| rules::binding(name, table, &targets).map_err(located));
        let mut policy = TierPolicy {
            rules: rules.collect::<Result<_>>()?,
            quotas: quotas.collect::<Result<_>>()?,
            secrets: secrets.collect::<Result<_>>()?,
            credentials: sandbox::take_credential_scopes(&mut file.credentials).map_err(located)?,
            approvers: Vec::new(),
        };
        for (name, ApproverEntry { key }) in file.approvers {
            let approver = Approver::new(name.get_ref(), key.get_ref());
            policy.approvers.push(approver.map_err(|error| at(key.span(), &error.message, &error.fix))?);
        }
        if let Some(days) = file.retention_days.as_ref().filter(|days| *days.get_ref() == 0) {
            return Err(at(
                days.span(),
                "retention_days cannot be 0",
                "Keep runs for a day at least, and use `runward gc` for less.",
            ));
        }
        let directory = path.parent().unwrap_or(path);
        let sandbox =
            sandbox::settings(directory, file.sandbox, file.egress, file.credentials).map_err(located)?;
        Ok(Self {
            delegate: delegate::settings(directory, file.delegate, file.workers, file.prices, &sandbox)
                .map_err(located)?,
            sandbox,
            deploy,
            notify: file.notify.settings().map_err(located)?,
            ssh_config: file.ssh_config.map(|written| directory.join(expand_home(written.trim().into()))),
            retention_days: file.retention_days.map_or(RETENTION_DAYS, Spanned::into_inner),
            nodes,
            policy,
        })
    }
}

#[cfg(test)]
mod tests {
    use runward_core::Tier;

    use super::*;

    #[test]
    fn a_file_as_people_type_it_reads_like_a_clean_one() {
        let text = "ssh_config = ' lab '\r\n[nodes.a]\r\nssh = ' me@a '\r\ntier = ' Dev'\r\n[nodes.b]\r\nssh = 'b'\r\n";
        let config = Config::parse(Path::new("/c/config.toml"), text).unwrap();
        assert_eq!(config.ssh_config, Some("/c/lab".into()));
        assert_eq!(config.nodes["a"], Node { ssh: "me@a".into(), tier: Tier::Dev, ..Node::default() });
        assert_eq!(config.nodes["b"].tier, Tier::Production);
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_fix() {
        for (lines, message, fix) in [
            ("teir = 'dev'", "line 3: unknown key `teir`", "Did you mean `tier`?"),
            ("tier = 'prod'", "line 3: unknown value `prod`", "Did you mean `production`?"),
            ("scheduler = 'pbs'", "line 3: unknown value `pbs`", ""),
            ("tags = ['GPU1']", "line 3: the tag gpu1 is a node's name", "Give"),
            ("tags = ['a b']", "line 3: \"a b\" cannot be the tag's name", "Use"),
            ("mounts = ['data']", "line 3: \"data\" cannot be mounted", "Give"),
            ("[node.b]", "line 3: unknown key `node`", "Did you mean `nodes`?"),
            ("[[rules]]\ncommand = 'x'", "line 3: the key `decision` is missing", "Add it"),
            (
                "[[rules]]\ndecision = 'deny'\ncommand = 'x'\ntargets = ['GPU1']",
                "line 6: the target `GPU1`",
                "Did you mean `gpu1`?",
            ),
            ("retention_days = 7", "line 3: unknown key `retention_days`", "Move it"),
            ("[sandbox]\nmemory = '512'", "line 4: \"512\" is not a size", "Write it with"),
            ("[sandbox]\nengine = 'podmen'", "line 4: unknown value", "Did you mean `podman`"),
            (
                "[credentials.openai]\nsecret = 'sk-made-up-123'",
                "line 3: the secret of openai looks like",
                "Write a name",
            ),
            (
                "[egress]\nallow = [\n'https://pypi.org']",
                "line 5: \"https://pypi.org\" is not a host",
                "Write a host",
            ),
            ("[credentials.models]", "line 3: \"models\" is no preset", "Give a url"),
            (
                "[[rules]]\ndecision = 'allow'\ncallers = ['mcp:*']",
                "line 4: the key `command` is missing",
                "Add it",
            ),
            (
                "[[rules]]\ndecision = 'deny'\ncallers = ['claude']",
                "line 5: `claude` is no caller",
                "Write it like",
            ),
            (
                "[[rules]]\ndecision = 'deny'\npaths = ['data']",
                "line 5: the rule's path `data` is relative",
                "Start it",
            ),
            (
                "[[rules]]\ndecision = 'allow'\ncommand = 'x'\ntiers = []",
                "line 6: the list is empty",
                "Fill it",
            ),
            (
                "[[rules]]\ndecision = 'deny'\ncommand = 'git push'\nmatches = ['git push -f']",
                "line 6: the rule does not match",
                "Mend",
            ),
            (
                "[[rules]]\ndecision = 'allow'\ncommand = 'git *'\nnot_matches = ['git push']",
                "line 6: the rule matches",
                "Mend",
            ),
            ("[[quotas]]\ntargets = ['gpu1']", "line 3: the quota limits nothing", "Add concurrent_runs"),
            ("[[quotas]]\nconcurrent = 1", "line 4: unknown key", "Did you mean `concurrent_runs`"),
            ("[[quotas]]\ngpu_hours_per_day = nan", "line 4: NaN is out of range", "Keep it"),
            ("[secrets.TOKEN]", "line 3: the key `targets` is missing", "Add it"),
            ("[secrets.TOKEN]\ntargets = []", "line 4: the secret has no target", "Name one"),
            ("[notify]\nwebhook = 'example.org/x'", "line 4: the webhook is no", "Write it"),
            ("[notify]\non = ['finish']", "line 4: unknown value", "Did you mean `finished`"),
            ("[rules]", "line 3: invalid type", "Head each such table"),
            (
                "[[rules]]\ndecision = 'deny'\ncommand = 'a | b'",
                "line 5: the rule's command holds",
                "Write one",
            ),
            ("[nodes.sandbox]\nssh = 'x'", "line 3: \"sandbox\" cannot be", "Use"),
            ("[approvers.me]\nkey = 'x'", "line 4: the key of approver me", "Remove"),
        ] {
            let error =
                Config::parse(Path::new("c"), &format!("[nodes.gpu1]\nssh = 'a'\n{lines}")).unwrap_err();
            assert!(error.message.contains(message) && error.fix.starts_with(fix), "{error:?}");
        }
    }
}
