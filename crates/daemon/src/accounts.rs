//! The doctor's check for one account that is configured under two tiers.

use runward_core::{NodeIdentity, Tier};

use crate::host::Host;
use crate::{Finding, Severity};

impl Host {
    /// Reports each `production` node whose account a `dev` node also reaches. `selected_names` restricts the report
    /// to pairs with one of those nodes, unless it is empty.
    pub(crate) async fn check_shared_accounts(&self, selected_names: &[String]) -> Vec<Finding> {
        let Some(config) = self.config.last() else { return Vec::new() };
        let identities = config.clone().resolve_identities_in_background().await;
        let list_nodes =
            |tier| identities.iter().filter(|(name, _)| config.nodes[*name].tier == tier).collect::<Vec<_>>();
        let dev_nodes = list_nodes(Tier::Dev);
        let is_selected = |name| selected_names.is_empty() || selected_names.contains(name);
        let mut findings = Vec::new();
        for (name, identity) in list_nodes(Tier::Production) {
            for (dev_name, dev_identity) in &dev_nodes {
                if is_same_account(identity, dev_identity) && (is_selected(name) || is_selected(dev_name)) {
                    findings.push(Finding {
                        subject: name.clone(),
                        check: "tiers".into(),
                        status: Severity::Warning,
                        message: format!(
                            "its account {} is also the dev node {dev_name}, where commands run without approval",
                            identity.format_destination()
                        ),
                        fix: Some(format!(
                            "Give {dev_name} another account or the production tier. If the two are cloned machines, give each its own host key."
                        )),
                    });
                }
            }
        }
        findings
    }
}

/// One machine can have several addresses, and one private address can be several machines behind different jumps.
fn is_same_account(first: &NodeIdentity, second: &NodeIdentity) -> bool {
    let has_own_keys = |identity: &NodeIdentity| !identity.host_keys.is_empty() && !identity.has_authority;
    let is_same_machine = match has_own_keys(first) && has_own_keys(second) {
        true => first.host_keys.iter().any(|key| second.host_keys.contains(key)),
        false => first.host == second.host,
    };
    first.user == second.user && is_same_machine
}
