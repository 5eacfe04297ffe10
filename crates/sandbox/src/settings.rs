//! What the operator decides about sandboxes.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use runward_core::{Engine, Resources};
use runward_proxy::{Credential, Egress};

/// The operator's settings. The default gives no network and no credential.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The engine, where a request names none. Default: the first that works.
    pub engine: Option<Engine>,
    /// The image, where a request names none. Default: the host's own programs.
    pub image: Option<String>,
    /// The limits, where a request names none. An agent that has only MCP cannot raise them.
    pub resources: Resources,
    /// The time limit of a run that names none. Default: an hour.
    pub timeout_seconds: Option<u64>,
    /// How long what runs have left running may live on in a sandbox that has no run. Default: 30 minutes.
    pub idle_seconds: Option<u64>,
    /// Further directories of the host that bubblewrap shows, read-only.
    pub expose: Vec<PathBuf>,
    /// Patterns of the project's files that stay visible although they look like secrets.
    pub reveal: Vec<String>,
    /// The hosts that sandboxes may reach.
    pub egress: Arc<Egress>,
    /// The upstreams that runs may ask for, by name.
    pub credentials: BTreeMap<String, Arc<Credential>>,
}
