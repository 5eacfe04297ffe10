//! What the operator decides about delegations.

use std::collections::BTreeMap;
use std::path::PathBuf;

use runward_core::{Api, Price};

/// The operator's settings. Each bound is the default, and but for `idle_seconds` the most that an agent can ask for.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// `provider/model`, where a request names none.
    pub model: Option<String>,
    /// Likewise. Default: `opencode`.
    pub worker: Option<String>,
    /// The time for a worker and its checks.
    pub timeout_seconds: Option<u64>,
    /// How long a worker may be silent.
    pub idle_seconds: Option<u64>,
    /// Requests to the model.
    pub steps: Option<u32>,
    /// Tokens.
    pub tokens: Option<u64>,
    /// The cost.
    pub microdollars: Option<u64>,
    /// Where a known worker is, and the plain commands that are workers too.
    pub workers: BTreeMap<String, Program>,
    /// The credentials, by name.
    pub providers: BTreeMap<String, Provider>,
    /// By `provider/model`.
    pub prices: BTreeMap<String, Price>,
}

/// A worker's program.
#[derive(Clone, Debug, Default)]
pub struct Program {
    /// A path, or a name to find on the caller's PATH. Default: the worker's name.
    pub program: Option<PathBuf>,
    /// Further arguments.
    pub arguments: Vec<String>,
    /// Further variables.
    pub env: BTreeMap<String, String>,
}

/// What a credential's upstream is like.
#[derive(Clone, Copy, Debug)]
pub struct Provider {
    /// What it speaks.
    pub api: Api,
    /// Whether it says what each answer has cost.
    pub reports_cost: bool,
    /// Whether it is one of the model providers that have a preset.
    pub has_preset: bool,
}

/// Dollars in millionths.
pub fn microdollars(dollars: f64) -> u64 {
    (dollars * 1e6).round() as u64
}
