//! Adds and removes nodes.

use runward_core::text::count;
use runward_core::{Answer, Caller, Error, ErrorCode, Executor, Plan, Result, TargetView, Tier};
use runward_ssh_exec::{HostKey, Node};
use serde::{Deserialize, Serialize};
use toml_edit::TableLike;

use crate::host::Host;
use crate::{Changed, check_name};

/// Asks to add a node, or to check the host key and login of one that is there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AddNode {
    /// Its name.
    pub name: String,
    /// An alias from ssh_config, or `user@host[:port]`. Default: the name.
    pub destination: Option<String>,
    /// Its tier. Default: production.
    pub tier: Option<Tier>,
    /// The fingerprint of its host key, which a person has checked.
    pub fingerprint: Option<String>,
    /// Only say what would happen.
    pub dry_run: bool,
}

/// What came of an [`AddNode`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum NodeAdded {
    /// The node is in the config, and logging in works.
    Added {
        /// The node.
        #[serde(flatten)]
        node: Box<TargetView>,
        /// Its host key.
        host_key: HostKey,
        /// What happened.
        summary: String,
    },
    /// Nothing was changed. Ask again with this key's fingerprint once a person has checked it.
    Unconfirmed(HostKey),
}

/// Asks to remove a node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RemoveNode {
    /// Its name.
    pub name: String,
    /// Give up its unfinished runs, which become `lost`.
    pub force: bool,
    /// Only say what would happen.
    pub dry_run: bool,
}

impl Host {
    pub async fn add_node(&self, _caller: &Caller, request: AddNode) -> Result<Answer<NodeAdded>> {
        let AddNode { name, destination, tier, fingerprint, dry_run } = request;
        check_name("node", &name).map_err(|error| Error {
            fix: format!("The address comes second: `runward node add NAME USER@HOST`. {}", error.fix),
            ..error
        })?;
        let present = self.config.written()?.nodes.get(&name).cloned();
        let node = Node {
            ssh: destination
                .or(present.as_ref().map(|node| node.ssh.clone()))
                .unwrap_or(name.clone())
                .trim()
                .into(),
            tier: tier.or(present.as_ref().map(|node| node.tier)).unwrap_or_default(),
            ..present.clone().unwrap_or_default()
        };
        if node.tier == Tier::Sandbox {
            return Err(Error::invalid("a node is no sandbox", "Make it dev or production."));
        }
        if let Some(other) = present.as_ref().filter(|other| **other != node) {
            let message = format!("there is a node {name} already: {}, {}", other.ssh, other.tier.name());
            return Err(Error::new(
                ErrorCode::Conflict,
                message,
                format!("Change it in {}, or remove it first.", self.paths.config.display()),
            ));
        }
        let ssh = &self.config.targets.ssh;
        let host_key = ssh
            .host_key(
                &name,
                &node,
                fingerprint
                    .map(|typed| format!("SHA256:{}", typed.trim().trim_start_matches("SHA256:")))
                    .filter(|_| !dry_run),
            )
            .await?;
        if dry_run {
            let known = if host_key.known { "known" } else { "new" };
            let summary = format!(
                "Would add {name} as a {} node. Its host key {} is {known}.",
                node.tier.name(),
                host_key.fingerprint
            );
            return Ok(Answer::Plan(Plan::ungoverned(summary)));
        }
        if !host_key.known {
            return Ok(Answer::Done(NodeAdded::Unconfirmed(host_key)));
        }
        if present.is_some() && self.has_unaccepted_identity(&name).await? {
            let summary = format!(
                "{name} resolves to an account or a host key that waits for `runward config accept`."
            );
            let node = Box::new(TargetView { target: name, tier: Some(node.tier), ..TargetView::default() });
            return Ok(Answer::Done(NodeAdded::Added { node, host_key, summary }));
        }
        let (target, reach) = ssh.try_node(&name, &node).await?;
        if present.is_none() {
            self.insert("nodes", &name, &[("ssh", &node.ssh), ("tier", node.tier.name())])?;
        }
        let verb = if present.is_none() { "Added" } else { "Checked" };
        let summary = format!("{verb} {name}: {}, a {} node.", target.address(), node.tier.name());
        let (host, user, tier) = (Some(target.host), Some(target.user), Some(target.tier));
        let node = TargetView {
            target: name,
            host,
            user,
            tier,
            reachable: Some(true),
            problem: reach.fragile,
            ..TargetView::default()
        };
        Ok(Answer::Done(NodeAdded::Added { node: Box::new(node), host_key, summary }))
    }

    /// Whether the node is in effect and no longer resolves to its accepted identity, so that a login may be refused.
    async fn has_unaccepted_identity(&self, name: &str) -> Result<bool> {
        let is_in_effect = self.config.current()?.nodes.contains_key(name);
        let change = self.config.find_change().await?.unwrap_or_default();
        Ok(is_in_effect && change.list_changed_nodes().any(|(changed_name, ..)| changed_name == name))
    }

    pub async fn remove_node(
        &self,
        caller: &Caller,
        RemoveNode { name, force, dry_run }: RemoveNode,
    ) -> Result<Answer<Changed>> {
        if !self.config.written()?.nodes.contains_key(&name) {
            return Err(Error::unknown_target(&name, &self.config.targets.ssh.targets()));
        }
        let remove = |nodes: &mut dyn TableLike| {
            nodes.remove(&name);
            Ok(())
        };
        self.edited("nodes", remove).map_err(|error| {
            let message = format!("the config still names {name}; without it, {}", error.message);
            Error::new(ErrorCode::Conflict, message, "Take it out of that place first.")
        })?;
        let unfinished = self.runward.unfinished(&name).len();
        let runs = count(unfinished, "unfinished run");
        if unfinished > 0 && !force {
            let fix = "Stop them first. If the machine is gone for good, --force gives them up as lost.";
            return Err(Error::new(ErrorCode::Conflict, format!("{name} has {runs}"), fix));
        }
        let given_up = if unfinished > 0 { format!(", giving up {runs}") } else { String::new() };
        if dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(format!("Would remove {name}{given_up}."))));
        }
        self.runward.give_up(caller, &name)?;
        self.edit("nodes", remove)?;
        Ok(Answer::Done(Changed {
            summary: format!("Removed {name}{given_up}. Its files and its host key are untouched."),
        }))
    }
}
