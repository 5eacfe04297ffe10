//! The config's tables for sandboxes: `[sandbox]`, `[egress]` and `[credentials]`.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use runward_core::{Engine, Error, Resources, limits, text};
use runward_policy::Scope;
use runward_proxy::{Credential, CredentialEntry, Egress};
use runward_sandbox::Settings;
use serde::Deserialize;
use toml::Spanned;

use super::rules::{self, List};
use super::{AnyCase, Located, read_value, seconds, within};
use crate::check_name;
use crate::paths::expand_home;

/// `[sandbox]`. See [Sandboxes](sandbox.md).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [sandbox] table")]
pub(super) struct SandboxTable {
    /// `bubblewrap`, `docker` or `podman`. Default: the first that works.
    engine: Option<AnyCase<Engine>>,
    /// The image for Docker and Podman.
    image: Option<String>,
    /// Its memory, such as `8G`.
    memory: Option<Spanned<String>>,
    /// Its cores.
    cpus: Option<Spanned<u32>>,
    /// Its most processes.
    processes: Option<Spanned<u32>>,
    /// A run's time limit. Default: `1h`.
    timeout: Option<Spanned<String>>,
    /// How long an unused one keeps its processes.
    idle: Option<Spanned<String>>,
    /// Directories that bubblewrap shows read-only.
    expose: Vec<Spanned<String>>,
    /// Files of the project to show though they look like secrets.
    reveal: Vec<String>,
}

/// `[egress]`. See [The proxy](proxy.md).
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [egress] table")]
pub(super) struct EgressTable {
    /// Hosts that sandboxes may reach, or `registries`. Default: none.
    allow: Vec<Spanned<String>>,
}

/// `[credentials.NAME]`. See [The proxy](proxy.md).
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [credentials.NAME]")]
pub(super) struct CredentialTable {
    /// `anthropic`, `openai` or `openrouter`. Default: its name.
    preset: Option<String>,
    /// The upstream, or one git repository.
    url: Option<String>,
    /// Whether the upstream needs no secret.
    #[serde(default)]
    keyless: bool,
    /// The secret's name. Default: `NAME_API_KEY`.
    secret: Option<String>,
    /// How the secret is sent. Default: `Authorization: Bearer {}`.
    header: Option<String>,
    /// The branches that may be pushed. Default: none.
    push_branches: Option<Vec<String>>,
    /// The certificate of the upstream's authority.
    ca_file: Option<String>,
    /// Only for these callers, such as `cli:*` or `token:ci`. Default: all.
    callers: List<Spanned<String>>,
}

/// Takes the `callers` out of each table, since policy enforces them.
pub(super) fn take_credential_scopes(
    tables: &mut BTreeMap<Spanned<String>, CredentialTable>,
) -> Located<BTreeMap<String, Scope>> {
    let take_scope = |(name, table): (&Spanned<String>, &mut CredentialTable)| {
        Ok((name.get_ref().clone(), rules::scope(None, None, table.callers.take(), None, &[])?))
    };
    tables.iter_mut().map(take_scope).collect()
}

/// `directory` is where relative paths start.
pub(super) fn settings(
    directory: &Path,
    table: SandboxTable,
    EgressTable { allow }: EgressTable,
    credentials: BTreeMap<Spanned<String>, CredentialTable>,
) -> Located<Settings> {
    let SandboxTable { engine, image, memory, cpus, processes, timeout, idle, expose, reveal } = table;
    let path = |typed: &String| directory.join(expand_home(typed.trim().into()));
    let trim = |all: Vec<String>| all.iter().map(|text| text.trim().to_owned()).collect();
    let mut settings = Settings {
        engine: engine.map(|engine| engine.0),
        image: image.map(|image| image.trim().into()),
        resources: Resources {
            memory: read_value(memory, |typed| text::parse_size(typed))?,
            cpus: read_value(cpus, |cpus| within(*cpus, 1..=limits::CPUS))?,
            processes: read_value(processes, |processes| within(*processes, limits::PROCESSES))?,
        },
        timeout_seconds: read_value(timeout, |typed| seconds(typed))?,
        idle_seconds: read_value(idle, |typed| seconds(typed))?,
        reveal: reveal.iter().map(|pattern| pattern.trim().trim_start_matches("./").into()).collect(),
        ..Settings::default()
    };
    for typed in expose {
        let narrow =
            |typed: &String| match std::env::home_dir().is_some_and(|home| home.starts_with(path(typed))) {
                true => Err(Error::invalid(
                    "exposing that would show the whole home directory",
                    "Name the directories that are needed.",
                )),
                false => Ok(path(typed).components().collect()),
            };
        settings.expose.extend(read_value(Some(typed), narrow)?);
    }
    let mut egress = Egress::default();
    allow.into_iter().try_for_each(|entry| read_value(Some(entry), |entry| egress.allow(entry)).map(drop))?;
    settings.egress = Arc::new(egress);
    for (name, CredentialTable { preset, url, keyless, secret, header, push_branches, ca_file, .. }) in
        credentials
    {
        let entry = CredentialEntry {
            preset,
            url,
            keyless,
            secret,
            header,
            push_branches: push_branches.map(trim),
            ca_file: ca_file.as_ref().map(path),
        };
        let make = |name: &String| {
            check_name("credential", name)?;
            Ok((name.clone(), Arc::new(Credential::new(name, entry)?)))
        };
        settings.credentials.extend(read_value(Some(name), make)?);
    }
    Ok(settings)
}
