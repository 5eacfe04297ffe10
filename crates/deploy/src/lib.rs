//! The [`runward_core::Deployer`]: it builds, starts, checks and rolls back apps.
//!
//! A node and a sandbox get the same script, in `src/node`, as errands of the run. The switch to a release is one
//! errand with its checks and its undoing, so it ends well whether or not the client is still there.

mod differences;
mod hosted;
mod look;
mod outcome;
mod place;
mod plan;
mod record;
mod release;
mod remove;
mod roll;
mod script;
mod settings;
mod values;
mod words;

use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use runward_core::{
    AppRequest, Authorized, Caller, DeployRequest, Deployed, Deployer, Deployment, Draft, Error, Operation,
    Ports, Result, Stage,
};

use crate::plan::Planner;
pub use crate::settings::{Environment, PROVIDERS, Settings};

/// Deploys with the settings of [`Steward::configure`].
#[derive(Default)]
pub struct Steward {
    settings: Mutex<Arc<Settings>>,
    /// Held while a run takes an app's record for itself.
    claiming: Mutex<()>,
}

/// An order that is being carried out.
#[derive(Clone, Copy)]
struct Work<'a> {
    run: &'a Authorized,
    stage: &'a Stage,
    deployment: &'a Deployment,
}

impl Steward {
    /// They hold for requests from now on.
    pub fn configure(&self, settings: Settings) {
        *self.settings.lock() = Arc::new(settings);
    }

    fn planner<'a>(&self, ports: &'a Ports, caller: &'a Caller) -> Planner<'a> {
        Planner { settings: self.settings.lock().clone(), ports, caller }
    }
}

#[async_trait]
impl Deployer for Steward {
    async fn plan(
        &self,
        ports: &Ports,
        caller: &Caller,
        request: &AppRequest,
        is_dry: bool,
    ) -> Result<Draft> {
        self.planner(ports, caller).plan(request, is_dry).await
    }

    fn environments(&self, ports: &Ports, caller: &Caller, request: &DeployRequest) -> Result<Vec<String>> {
        self.planner(ports, caller).environments(request)
    }

    async fn conduct(&self, run: &Authorized, stage: &Stage) -> Result<Deployed> {
        let none = || Error::invalid("the run is about no app", "Request it anew.");
        let deployment = run.action().deployment.as_deref().ok_or_else(none)?;
        let work = Work { run, stage, deployment };
        match &deployment.operation {
            Operation::Deploy | Operation::Rollback => {
                let app = self.claim(work).await?;
                if deployment.site.hosted.is_some() {
                    hosted::ship(work, app).await
                } else {
                    roll::roll(work, app).await
                }
            }
            Operation::Delete(with_data) => remove::app(work, self.claim(work).await?, *with_data).await,
            Operation::DeleteData(paths) => remove::data(work, paths).await,
            Operation::Logs { build, lines, follow } => look::logs(work, *build, *lines, *follow).await,
            Operation::ListData(path) => look::data(work, path).await,
            Operation::Inspect | Operation::Verify | Operation::MoveData => look::state(work).await,
        }
    }

    fn release(&self, ports: &Ports, deployment: &Deployment) {
        record::release(ports, deployment);
    }

    async fn collect(&self, ports: &Ports) -> Result<Vec<Error>> {
        self.forget_old_previews(ports).await
    }

    fn preview_limit(&self) -> usize {
        self.settings.lock().preview_limit
    }
}
