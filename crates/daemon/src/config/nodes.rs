//! The `[nodes]` of the config.

use std::collections::BTreeMap;
use std::time::Duration;

use runward_core::{Error, Features, Tier, limits, text};
use runward_ssh_exec::{Node, ShellSettings};
use serde::Deserialize;
use toml::Spanned;

use super::{AnyCase, Located, read_value, seconds};
use crate::check_name;

/// `[nodes.NAME]`. See [Nodes](nodes.md).
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with the keys ssh and tier")]
pub(super) struct NodeTable {
    /// An alias of ssh_config, or `user@host[:port]`. Required.
    ssh: String,
    /// `dev` or `production`, the default.
    #[serde(default)]
    tier: AnyCase<NodeTier>,
    /// A shell line that prepares the environment, such as `conda activate train`.
    setup: Option<String>,
    /// `slurm`, for a login node.
    scheduler: Option<AnyCase<Scheduler>>,
    /// Names under which it can be picked.
    #[serde(default)]
    tags: Vec<Spanned<String>>,
    /// Directories that its containers see besides the home.
    #[serde(default)]
    mounts: Vec<Spanned<String>>,
    /// The directory of its run records and GPU queue. Default: `~/.runward`.
    state_dir: Option<Spanned<String>>,
    /// The limit on a run's stdout, and on its stderr. Past it, only the tail is stored. Default: `10G`.
    max_output: Option<Spanned<String>>,
    /// How long its login and `setup` may take. Default: `2m`.
    login_timeout: Option<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum NodeTier {
    Dev,
    #[default]
    Production,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Scheduler {
    Slurm,
}

fn each(values: Vec<Spanned<String>>, read: impl Fn(&str) -> Result<String, Error>) -> Located<Vec<String>> {
    values.iter().map(|value| read(value.get_ref().trim()).map_err(|error| (value.span(), error))).collect()
}

fn mount(path: &str) -> Result<String, Error> {
    let path = path.trim_end_matches('/');
    if path.starts_with('/') && !path.contains([':', '\0']) {
        return Ok(path.into());
    }
    let message = format!("{:?} cannot be mounted", text::clip(path, 100));
    Err(Error::invalid(message, "Give an absolute path on the node, without a colon."))
}

fn parse_state_directory(input: &str) -> Result<String, Error> {
    let path = input.trim().trim_end_matches('/');
    if (path.starts_with('/') || path.starts_with("~/"))
        && !path.contains(|character: char| character.is_control() || character == '$')
    {
        return Ok(path.into());
    }
    let message = format!("{:?} cannot be a state_dir", text::clip(input, 100));
    Err(Error::invalid(message, "Give an absolute path on the node, or one below `~/`, without variables."))
}

pub(super) fn read(tables: BTreeMap<Spanned<String>, NodeTable>) -> Located<BTreeMap<String, Node>> {
    let names: Vec<_> = tables.keys().map(|name| name.get_ref().to_lowercase()).collect();
    let tag = |typed: &str| {
        let tag = typed.to_lowercase();
        check_name("tag", &tag)?;
        if names.contains(&tag) {
            return Err(Error::invalid(
                format!("the tag {tag} is a node's name"),
                "Give one of the two another.",
            ));
        }
        Ok(tag)
    };
    let node = |(name, table): (Spanned<String>, NodeTable)| {
        check_name("node", name.get_ref()).map_err(|error| (name.span(), error))?;
        let NodeTable { ssh, tier, setup, scheduler, tags, mounts, state_dir, max_output, login_timeout } =
            table;
        let tier = match tier.0 {
            NodeTier::Dev => Tier::Dev,
            NodeTier::Production => Tier::Production,
        };
        let features =
            Features { tags: each(tags, tag)?, slurm: scheduler.is_some(), mounts: each(mounts, mount)? };
        let shell_settings = ShellSettings {
            state_directory: read_value(state_dir, |input| parse_state_directory(input))?,
            previous_state_directories: Vec::new(),
            max_output_bytes: read_value(max_output, |input| text::parse_size(input))?
                .unwrap_or(limits::DEFAULT_STREAM_BYTES),
            login_timeout: read_value(login_timeout, |input| seconds(input))?
                .map_or(limits::DEFAULT_LOGIN_TIMEOUT, Duration::from_secs),
        };
        Ok((name.into_inner(), Node { ssh: ssh.trim().into(), tier, setup, features, shell_settings }))
    };
    tables.into_iter().map(node).collect()
}
