//! A run's use of a model through the proxy, and the budget that holds it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Budget;

/// What an upstream speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Api {
    /// Anthropic's messages.
    Anthropic,
    /// OpenAI's own, with responses.
    OpenAi,
    /// Chat completions at least.
    Compatible,
}

/// Millionths of a dollar for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    /// Of input.
    pub input: u64,
    /// Of input that is read from the provider's cache.
    pub cached: u64,
    /// Of output.
    pub output: u64,
}

/// The one model that a run may use, and how much.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Model {
    /// The credential that reaches it.
    pub provider: String,
    /// The provider's name for it.
    pub name: String,
    /// What the provider speaks.
    pub api: Api,
    /// For a provider that does not say what an answer has cost.
    pub price: Option<Price>,
    /// The most answers.
    pub steps: u32,
    /// No request is sent once this many tokens are used.
    pub tokens: Option<u64>,
    /// Or this much is spent.
    pub microdollars: Option<u64>,
}

/// What the proxy saw of one answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelUse {
    /// The provider's status and words, if it refused or failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<(u16, String)>,
    /// All tokens of input.
    pub input: u64,
    /// Those of them that were read from a cache.
    pub cache_read: u64,
    /// Those that were written to one.
    pub cache_written: u64,
    /// Tokens of output.
    pub output: u64,
    /// What the provider says that it has cost.
    pub microdollars: Option<u64>,
    /// Whether the provider gave no counts, so that these go by the bytes.
    pub estimated: bool,
}

impl ModelUse {
    /// How the words of a failure start if the provider was not reached. Its address and the cause follow.
    pub const NO_ANSWER: &str = "The proxy got no answer from ";
}

/// What a run has used of its model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spent {
    /// Requests to the model, without those that failed.
    pub steps: u32,
    /// Tokens of input, cached ones too.
    pub input_tokens: u64,
    /// Tokens of output.
    pub output_tokens: u64,
    /// The cost in millionths of a dollar, if it is known.
    pub microdollars: Option<u64>,
    /// Present if the provider left some tokens uncounted, so that they are estimated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

/// How a run's use of its model stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meter {
    /// So far.
    pub spent: Spent,
    /// The provider's failures since its last answer.
    pub failures: Vec<(u16, String)>,
    /// Whether no request has been sent since the last of them.
    pub has_just_failed: bool,
    /// The part of the budget for which a request was refused: `steps`, `tokens`, `cost`, or `unknown cost`.
    pub exhausted: Option<String>,
}

impl Spent {
    /// Input and output.
    pub fn tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// Adds `other`.
    pub fn add(&mut self, other: &Self) {
        self.steps = self.steps.saturating_add(other.steps);
        self.input_tokens = self.input_tokens.saturating_add(other.input_tokens);
        self.output_tokens = self.output_tokens.saturating_add(other.output_tokens);
        self.microdollars =
            self.microdollars.into_iter().chain(other.microdollars).reduce(u64::saturating_add);
        self.estimated |= other.estimated;
    }
}

impl Model {
    /// The part of the budget that `spent` has used up, if any.
    pub fn exhausted_by(&self, spent: &Spent) -> Option<&'static str> {
        Budget::from(self).find_exhausted_limit(spent)
    }

    /// The same with what is left of its budget.
    pub fn after(&self, spent: &Spent) -> Self {
        Self {
            steps: self.steps.saturating_sub(spent.steps),
            tokens: self.tokens.map(|most| most.saturating_sub(spent.tokens())),
            microdollars: self.microdollars.map(|most| most.saturating_sub(spent.microdollars.unwrap_or(0))),
            ..self.clone()
        }
    }
}

impl Price {
    /// Returns the cost of `used` in microdollars. Writing to a cache costs a quarter more than plain input.
    pub fn compute_cost(self, used: &ModelUse) -> u64 {
        let Self { input, cached, output } = self;
        let fresh = used.input.saturating_sub(used.cache_read).saturating_add(used.cache_written / 4);
        let parts = [(fresh, input), (used.cache_read, cached), (used.output, output)];
        let sum: u128 =
            parts.into_iter().map(|(tokens, price)| u128::from(tokens) * u128::from(price) / 1_000_000).sum();
        sum.try_into().unwrap_or(u64::MAX)
    }
}

impl Meter {
    pub(crate) fn ask(&mut self) {
        (self.spent.steps, self.has_just_failed) = (self.spent.steps.saturating_add(1), false);
    }

    pub(crate) fn add(&mut self, used: &ModelUse, model: Option<&Model>) {
        self.has_just_failed = used.failure.is_some();
        match &used.failure {
            Some(failure) => {
                self.spent.steps = self.spent.steps.saturating_sub(1);
                // Only a delegation reads the failures, and it ends after a few. A command may retry without end.
                self.failures.extend(model.map(|_| failure.clone()));
            }
            None => self.failures.clear(),
        }
        self.spent.add(&Spent {
            steps: 0,
            input_tokens: used.input,
            output_tokens: used.output,
            microdollars: used.microdollars.or_else(|| Some(model?.price?.compute_cost(used))),
            estimated: used.estimated,
        });
    }
}
