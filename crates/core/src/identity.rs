//! The account and the machine that a node's name refers to.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The identities of nodes, by node name.
pub type NodeIdentities = BTreeMap<String, NodeIdentity>;

/// What a node's SSH destination resolves to. An accepted config binds each node to one identity. The route, such as a
/// jump host, is not part of the identity, because the host key authenticates the machine at the end of any route.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeIdentity {
    /// The account.
    pub user: String,
    /// The host, with its port unless that is 22.
    pub host: String,
    /// The fingerprints of the host's keys and of the certificate authorities for the host, sorted.
    pub host_keys: Vec<String>,
    /// Whether `host_keys` includes a certificate authority, which other machines may have in common with this one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_authority: bool,
    /// ssh_config's `HostKeyAlias`, which is the name that a host certificate must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_key_alias: Option<String>,
    /// ssh_config's `KnownHostsCommand`, which authenticates a host that has no key in a known_hosts file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub known_hosts_command: Option<String>,
}

impl NodeIdentity {
    /// Whether everything but the host keys is equal.
    pub fn has_same_destination(&self, other: &Self) -> bool {
        self.user == other.user
            && self.host == other.host
            && self.host_key_alias == other.host_key_alias
            && self.known_hosts_command == other.known_hosts_command
    }

    /// Whether `current` has the same destination and no additional host key.
    pub fn includes(&self, current: &Self) -> bool {
        self.has_same_destination(current) && current.host_keys.iter().all(|key| self.host_keys.contains(key))
    }

    /// Whether the machine may authenticate with the key of this `fingerprint`.
    pub fn accepts_host_key(&self, fingerprint: &str) -> bool {
        let is_delegated = self.host_keys.is_empty() && self.known_hosts_command.is_some();
        is_delegated || self.host_keys.iter().any(|key| key == fingerprint)
    }

    /// Formats the identity without its host keys, on one line.
    pub fn format_destination(&self) -> String {
        let settings =
            [("HostKeyAlias", &self.host_key_alias), ("KnownHostsCommand", &self.known_hosts_command)];
        let settings =
            settings.iter().filter_map(|(key, value)| Some(format!(" ({key} {})", value.as_ref()?)));
        crate::text::clip(&format!("{}@{}{}", self.user, self.host, settings.collect::<String>()), usize::MAX)
    }
}
