//! A change of the config, or of what its nodes resolve to, that waits for an approver's signature.

use runward_core::{NodeIdentities, NodeIdentity, sha256};
use serde::{Deserialize, Serialize};

/// A change of the config file, ssh_config or known_hosts that waits for a signature.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConfigChange {
    /// The text that is in effect.
    pub accepted: String,
    /// The file's text.
    pub proposed: String,
    /// The keys whose change could loosen something.
    pub loosens: Vec<String>,
    /// The hash of the evidence entry of the last acceptance, so that a signature serves once.
    pub after: String,
    /// The identities that the nodes are bound to.
    #[serde(default)]
    pub accepted_nodes: NodeIdentities,
    /// The identities that the nodes are bound to once the change is accepted.
    #[serde(default)]
    pub proposed_nodes: NodeIdentities,
}

impl ConfigChange {
    /// Returns the name, the accepted identity and the proposed identity of each node that gets a new identity.
    pub fn list_changed_nodes(&self) -> impl Iterator<Item = (&str, Option<&NodeIdentity>, &NodeIdentity)> {
        let nodes = self
            .proposed_nodes
            .iter()
            .map(|(name, proposed)| (&**name, self.accepted_nodes.get(name), proposed));
        nodes.filter(|(_, accepted, proposed)| *accepted != Some(proposed))
    }

    /// The text that an approver signs. Version 1 binds no new identity, and `after` covers the existing ones.
    pub fn statement(&self, expires_at: jiff::Timestamp) -> String {
        let config_lines =
            format!("after {}\nconfig sha256:{}", self.after, sha256(self.proposed.as_bytes()));
        if self.list_changed_nodes().next().is_none() {
            return format!("runward config 1\n{config_lines}\nexpires {expires_at}\n");
        }
        #[expect(clippy::expect_used, reason = "JSON fails only for maps whose keys are not strings")]
        let nodes = serde_json::to_string(&self.proposed_nodes).expect("a map with string keys");
        format!("runward config 2\n{config_lines}\nnodes {nodes}\nexpires {expires_at}\n")
    }

    /// Sets `proposed_nodes` from the `current` resolution of the nodes in `node_names`. A node keeps its accepted
    /// identity if that includes the current one, or if the node does not resolve.
    pub(super) fn propose_nodes<'a>(
        &mut self,
        node_names: impl Iterator<Item = &'a String>,
        current: &NodeIdentities,
    ) {
        for name in node_names {
            let current = current.get(name);
            let accepted = self.accepted_nodes.get(name);
            let retained =
                accepted.filter(|accepted| current.is_none_or(|current| accepted.includes(current)));
            let Some(proposed) = retained.or(current) else { continue };
            let key = format!("nodes.{name}");
            if retained.is_none() && !self.loosens.contains(&key) {
                self.loosens.push(key);
            }
            self.proposed_nodes.insert(name.clone(), proposed.clone());
        }
    }
}

/// Submits an approver's signed acceptance of the [`ConfigChange`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AcceptConfig {
    /// The time in the signed statement, at most an hour ahead.
    pub expires_at: jiff::Timestamp,
    /// The signature over [`ConfigChange::statement`].
    pub signature: String,
}
