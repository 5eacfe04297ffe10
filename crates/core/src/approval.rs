//! What policy and people decide.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Action, Id};

/// The namespace of approval signatures, as `ssh-keygen -Y` takes it with `-n`.
pub const SIGNATURE_NAMESPACE: &str = "runward-approval";

/// What policy says, ordered from loosest to strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// It runs.
    Allow,
    /// It waits for a person.
    Ask,
    /// It never runs.
    Deny,
}

impl Decision {
    /// The name in config and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Ask => "ask",
            Self::Deny => "deny",
        }
    }
}

/// A decision and what is responsible for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// What policy says.
    pub decision: Decision,
    /// The rule that said it.
    pub rule: String,
    /// Why, in one sentence.
    pub reason: String,
    /// For a refusal that need not be the last word: what the caller can do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instead: Option<String>,
}

impl Verdict {
    /// A verdict with no advice of its own.
    pub fn new(decision: Decision, rule: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { decision, rule: rule.into(), reason: reason.into(), instead: None }
    }
}

/// A person's signature over an [`approval_statement`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    /// The approver whose key made it.
    pub approver: String,
    /// The signature, as [`crate::Policy::verify`] takes it.
    pub signature: String,
    /// The run cannot start after this.
    pub expires_at: Timestamp,
}

/// Whether a signature that expires then counts now. None may last over an hour.
pub fn is_in_date(expires_at: Timestamp, now: Timestamp) -> bool {
    let ahead = now.duration_until(expires_at);
    ahead.is_positive() && ahead.unsigned_abs() <= crate::limits::START_WINDOW
}

/// The text that an approver signs. It names one run, so it cannot serve twice.
pub fn approval_statement(run: &Id, action: &Action, expires_at: Timestamp) -> String {
    format!("runward approval 1\nrun {run}\naction sha256:{}\nexpires {expires_at}\n", action.digest())
}
