//! Approval given in advance: for some commands, on one target, for a limited time or count.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Action, Id, Kind};

/// Asks for the [`Terms`] of a new grant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GrantRequest {
    /// The target's name.
    pub target: String,
    /// Patterns of the commands, as in a rule.
    pub commands: Vec<String>,
    /// How long it lasts. Default: an hour.
    pub seconds: Option<u64>,
    /// How many runs it serves. Default: any number.
    pub count: Option<u32>,
}

/// What a person signs to give a grant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    /// The grant's id, which can be given once.
    pub grant_id: Id,
    /// The target's name.
    pub target: String,
    /// Its `user@host`.
    pub address: String,
    /// The fingerprints recorded for it.
    pub host_keys: Vec<String>,
    /// Patterns of the commands.
    pub commands: Vec<String>,
    /// How many runs it serves.
    pub count: Option<u32>,
    /// No run starts under it after this.
    pub expires_at: Timestamp,
}

impl Terms {
    /// The text that an approver signs.
    pub fn statement(&self) -> String {
        format!("runward grant 1\n{}\n", serde_json::json!(self))
    }

    pub(crate) fn is_about(&self, action: &Action) -> bool {
        let is_known = |key| self.host_keys.contains(key);
        (action.kind, &action.target.name, action.target.address())
            == (Kind::Command, &self.target, self.address.clone())
            && (self.host_keys.is_empty() || action.host_keys.iter().any(is_known))
    }
}

/// Terms with an approver's signature over their [`Terms::statement`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SignedTerms {
    /// The terms.
    #[serde(flatten)]
    pub terms: Terms,
    /// The signature.
    pub signature: String,
}

/// A grant that was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// What was signed.
    #[serde(flatten)]
    pub signed: SignedTerms,
    /// Who signed it.
    pub approver: String,
    /// How many runs it has served.
    pub used: u32,
    /// Those runs, if it has a count.
    pub runs: Vec<Id>,
    /// Whether it was taken back.
    pub revoked: bool,
}

impl Grant {
    /// Whether it can serve another run.
    pub(crate) fn is_live(&self, now: Timestamp) -> bool {
        let Terms { count, expires_at, .. } = self.signed.terms;
        !self.revoked && now < expires_at && count.is_none_or(|count| self.runs.len() < count as usize)
    }

    /// Whether `run`, which claims it, may still start.
    pub(crate) fn serves(&self, run: &Id, now: Timestamp) -> bool {
        let Terms { count, expires_at, .. } = self.signed.terms;
        let is_counted = |count| self.runs.iter().take(count as usize).any(|served| served == run);
        !self.revoked && now < expires_at && count.is_none_or(is_counted)
    }
}

/// Asks to take a grant back.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RevokeRequest {
    /// The grant's id, or a unique start of it.
    pub grant_id: String,
    /// Only say what would happen.
    pub dry_run: bool,
}
