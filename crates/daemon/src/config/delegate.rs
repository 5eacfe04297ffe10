//! The config's tables for delegations: `[delegate]`, `[workers]` and `[prices]`.

use std::collections::BTreeMap;
use std::path::Path;

use runward_core::{Error, Price, limits};
use runward_delegate::{Program, Provider, Settings, microdollars};
use serde::Deserialize;
use toml::Spanned;

use super::{Located, read_value, seconds, within};
use crate::check_name;
use crate::paths::expand_home;

/// `[delegate]`. See [Delegation](delegation.md#bounds).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [delegate] table")]
pub(super) struct DelegateTable {
    /// `PROVIDER/MODEL`, whose provider is a credential.
    model: Option<String>,
    /// Default: `opencode`.
    worker: Option<String>,
    /// For the worker and the checks together. Default: `30m`.
    timeout: Option<Spanned<String>>,
    /// How long a worker may be silent. Default: `10m`.
    idle: Option<Spanned<String>>,
    /// The most requests to the model. Default: 100.
    max_steps: Option<Spanned<u32>>,
    /// The most tokens.
    max_tokens: Option<Spanned<u32>>,
    /// The most dollars.
    max_cost: Option<Spanned<f64>>,
}

/// `[workers.NAME]`. See [Delegation](delegation.md#workers-and-providers).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [workers.NAME]")]
pub(super) struct WorkerTable {
    /// Its program. Default: its name, on `PATH`.
    program: Option<String>,
    /// Further words for it.
    arguments: Vec<String>,
    /// Further variables.
    env: BTreeMap<String, String>,
}

/// `[prices."PROVIDER/MODEL"]`. See [Delegation](delegation.md#bounds).
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [prices.\"provider/model\"]")]
pub(super) struct PriceTable {
    /// Dollars for a million tokens of input. Required.
    input: f64,
    /// Likewise of output. Required.
    output: f64,
    /// Likewise of input that is read from a cache.
    cached: Option<f64>,
}

/// `directory` is where relative paths start.
pub(super) fn settings(
    directory: &Path,
    table: DelegateTable,
    workers: BTreeMap<Spanned<String>, WorkerTable>,
    prices: BTreeMap<Spanned<String>, PriceTable>,
    sandbox: &runward_sandbox::Settings,
) -> Located<Settings> {
    let providers = sandbox.credentials.iter().map(|(name, credential)| {
        (
            name.clone(),
            Provider {
                api: credential.api,
                reports_cost: credential.reports_cost,
                has_preset: credential.has_preset,
            },
        )
    });
    let mut settings = Settings {
        model: table.model,
        worker: table.worker,
        timeout_seconds: read_value(table.timeout, |typed| seconds(typed))?,
        idle_seconds: read_value(table.idle, |typed| seconds(typed))?,
        steps: read_value(table.max_steps, |steps| within(*steps, 1..=limits::STEPS))?,
        tokens: read_value(table.max_tokens, |tokens| within(*tokens, 1..=u32::MAX).map(u64::from))?,
        microdollars: read_value(table.max_cost, |cost| within(*cost, limits::DOLLARS).map(microdollars))?,
        providers: providers.collect(),
        ..Settings::default()
    };
    for (name, WorkerTable { program, arguments, env }) in workers {
        let path = |typed: &str| {
            if typed.contains('/') { directory.join(expand_home(typed.into())) } else { typed.into() }
        };
        let program = Program { program: program.map(|typed| path(typed.trim())), arguments, env };
        settings.workers.extend(read_value(Some(name), |name| {
            check_name("worker", name).map(|()| (name.to_lowercase(), program))
        })?);
    }
    for (name, PriceTable { input, output, cached }) in prices {
        let price = |name: &String| {
            if !name.contains('/') {
                return Err(Error::invalid(
                    "a price is for a provider and a model",
                    "Write it like [prices.\"anthropic/claude-haiku-4-5\"].",
                ));
            }
            let [input, cached, output] = [input, cached.unwrap_or(input), output]
                .map(|dollars| within(dollars, 0.0..=10_000.0).map(microdollars));
            Ok((name.trim().into(), Price { input: input?, cached: cached?, output: output? }))
        };
        settings.prices.extend(read_value(Some(name), price)?);
    }
    Ok(settings)
}
