//! The limits on a run's requests to models, for a delegation's worker and for an agent's command alike.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Action, Model, Price, Spent};

/// How much one run may request from models, through all of its credentials together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// The maximum number of requests.
    pub steps: u32,
    /// No request is sent once this many tokens are used.
    pub tokens: Option<u64>,
    /// No request is sent once this much is spent.
    pub microdollars: Option<u64>,
    /// The run's credentials that are known to serve models, with the configured price of each model.
    pub providers: BTreeMap<String, BTreeMap<String, Price>>,
}

impl Budget {
    /// Returns the limit that `spent` has reached: `steps`, `tokens`, `cost` or `unknown cost`.
    pub fn find_exhausted_limit(&self, spent: &Spent) -> Option<&'static str> {
        let is_cost_unknown = spent.microdollars.is_none() && spent.tokens() > 0 && !spent.estimated;
        if self.microdollars.is_some() && is_cost_unknown {
            return Some("unknown cost");
        }
        let limits = [
            ("steps", Some(self.steps.into()), spent.steps.into()),
            ("tokens", self.tokens, spent.tokens()),
            ("cost", self.microdollars, spent.microdollars.unwrap_or(0)),
        ];
        limits
            .into_iter()
            .find(|(_, limit, used)| limit.is_some_and(|limit| *used >= limit))
            .map(|(name, ..)| name)
    }
}

impl From<&Model> for Budget {
    fn from(model: &Model) -> Self {
        Self { steps: model.steps, tokens: model.tokens, microdollars: model.microdollars, ..Self::default() }
    }
}

impl Action {
    /// The limits on its requests to models, if it has any.
    pub(crate) fn model_budget(&self) -> Option<Budget> {
        self.model.as_ref().map(Budget::from).or_else(|| self.budget.clone())
    }
}
