//! Resolves what nodes refer to, and enforces the identity that an accepted config binds each node to.

use std::collections::BTreeMap;
use std::path::Path;

use runward_core::{Error, ErrorCode, NodeIdentities, NodeIdentity, Result, text};
use tokio::task::JoinSet;

use crate::Node;
use crate::known_hosts::KnownHosts;
use crate::settings::{self, Settings};

const MAX_CONCURRENT_RESOLUTIONS: usize = 16;
const ACCEPT_FIX: &str = "Undo the change of ssh_config or known_hosts, or have an approver review it with `runward config accept`.";

/// Resolves each node's identity from ssh_config and known_hosts, without connecting. The result omits a node whose
/// destination does not resolve. This blocks, on a runtime of its own, so synchronous code can call it.
pub fn resolve_identities(ssh_config: Option<&Path>, nodes: &BTreeMap<String, Node>) -> NodeIdentities {
    let resolve_all = async {
        let mut identities = NodeIdentities::new();
        let mut tasks = JoinSet::new();
        let mut remaining_nodes = nodes.iter();
        loop {
            for (name, node) in remaining_nodes.by_ref().take(MAX_CONCURRENT_RESOLUTIONS - tasks.len()) {
                tasks.spawn(resolve_identity(ssh_config.map(Into::into), name.clone(), node.ssh.clone()));
            }
            let Some(result) = tasks.join_next().await else { return identities };
            identities.extend(result.ok().and_then(Result::ok));
        }
    };
    let run_to_completion = || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        runtime.map(|runtime| runtime.block_on(resolve_all)).unwrap_or_default()
    };
    std::thread::scope(|scope| scope.spawn(run_to_completion).join()).unwrap_or_default()
}

async fn resolve_identity(
    ssh_config: Option<Box<Path>>,
    name: String,
    destination: String,
) -> Result<(String, NodeIdentity)> {
    // OpenSSH's defaults only decide which client connects.
    let (settings, _) =
        settings::resolve_with_defaults(ssh_config.as_deref(), &destination, async { "" }).await?;
    let known_hosts = KnownHosts::read(&settings)?;
    Ok((
        name,
        NodeIdentity {
            host_keys: known_hosts.fingerprints(),
            has_authority: known_hosts.has_authority(),
            ..settings.to_identity()
        },
    ))
}

/// `ssh` reads ssh_config again when it connects, so its debug `log` must show the destination that `ssh -G` resolved.
pub(crate) fn check_destination(node_name: &str, settings: &Settings, log: &str) -> Result<()> {
    let is_unexpected = |line: &&str| {
        if let Some(alias) = line.strip_prefix("debug1: using hostkeyalias: ") {
            return settings
                .host_key_alias
                .as_ref()
                .is_none_or(|expected| !expected.eq_ignore_ascii_case(alias));
        }
        let login =
            line.strip_prefix("debug1: Authenticating to ").and_then(|login| login.split_once(" as "));
        login.is_some_and(|(address, user)| {
            !address.eq_ignore_ascii_case(&format!("{}:{}", settings.host, settings.port))
                || user != format!("'{}'", settings.user)
        })
    };
    log.lines().map(str::trim_end).find(is_unexpected).map_or(Ok(()), |line| {
        let message = format!(
            "{node_name} resolves to {}, but ssh reports `{}`",
            settings.to_identity().format_destination(),
            text::clip(line.trim_start_matches("debug1: "), 200)
        );
        Err(Error::new(
            ErrorCode::Config,
            message,
            "Make ssh_config resolve to the same destination each time.",
        ))
    })
}

impl Settings {
    /// The identity without its host keys, which are in known_hosts.
    fn to_identity(&self) -> NodeIdentity {
        NodeIdentity {
            user: self.user.clone(),
            host: self.place(),
            host_key_alias: self.host_key_alias.clone(),
            known_hosts_command: self.known_hosts_command.clone(),
            ..NodeIdentity::default()
        }
    }

    /// Restricts connections to `accepted`, which is the identity that the accepted config binds the node to.
    pub(crate) fn bind(&mut self, node_name: &str, accepted: Option<&NodeIdentity>) -> Result<()> {
        let current = self.to_identity();
        if let Some(accepted) = accepted.filter(|accepted| accepted.has_same_destination(&current)) {
            self.accepted_identity = Some(accepted.clone());
            return Ok(());
        }
        let message = format!(
            "{node_name} resolves to {}, but the accepted config binds it to {}",
            current.format_destination(),
            accepted.map_or("no account".into(), NodeIdentity::format_destination)
        );
        Err(Error::new(ErrorCode::Config, message, ACCEPT_FIX))
    }

    pub(crate) fn check_host_key(&self, node_name: &str, fingerprint: &str) -> Result<()> {
        if self.accepted_identity.as_ref().is_none_or(|identity| identity.accepts_host_key(fingerprint)) {
            return Ok(());
        }
        let message =
            format!("{node_name} presents the host key {fingerprint}, which is not in the accepted config");
        Err(Error::new(ErrorCode::HostKeyChanged, message, ACCEPT_FIX))
    }
}
