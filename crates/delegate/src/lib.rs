//! The [`runward_core::Delegator`]: it hands a task to a worker agent, and judges the result by its own measure.
//!
//! The worker and each check are steps of the run, so they take the same road as any command, in whichever sandbox.

mod bounds;
mod checks;
mod conduct;
mod plan;
mod prompt;
mod settings;
mod work;
mod workers;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use runward_core::{
    Authorized, Budget, Caller, DelegateRequest, Delegated, Delegation, Delegator, Error, Result, Run, Stage,
};

pub use crate::settings::{Program, Provider, Settings, microdollars};

/// Delegates with the settings of [`Foreman::configure`].
#[derive(Default)]
pub struct Foreman {
    settings: Mutex<Arc<Settings>>,
}

impl Foreman {
    /// They hold for requests from now on.
    pub fn configure(&self, settings: Settings) {
        *self.settings.lock() = Arc::new(settings);
    }
}

#[async_trait]
impl Delegator for Foreman {
    fn plan(&self, caller: &Caller, request: &DelegateRequest, earlier: &[Run]) -> Result<Delegation> {
        plan::plan(&self.settings.lock().clone(), caller, request, earlier)
    }

    fn plan_budget(&self, credentials: &[String]) -> Option<Budget> {
        Some(plan::plan_budget(&self.settings.lock(), credentials))
    }

    fn lines(&self, delegation: &Delegation) -> Vec<String> {
        let (worker, _) = workers::of(&delegation.worker.name).invocation(delegation, None);
        [worker].into_iter().chain(delegation.checks.clone()).collect()
    }

    async fn conduct(&self, run: &Authorized, stage: &Stage) -> Result<Delegated> {
        let none = || Error::invalid("the run is no delegation", "Request it anew.");
        conduct::conduct(run.action().delegation.as_ref().ok_or_else(none)?, stage).await
    }
}
