//! Apps: what is kept of them, what is asked and told, and the port that deploys them.

mod record;
mod request;
mod view;

use async_trait::async_trait;

pub use self::record::*;
pub use self::request::*;
pub use self::view::*;
use crate::{Authorized, Caller, Error, Ports, Result, Stage};

/// A request with every default filled in, and what stands in its way.
#[derive(Clone, Debug)]
pub struct Draft {
    /// What would be done.
    pub deployment: Deployment,
    /// Why it cannot be.
    pub blockers: Vec<Error>,
}

/// Knows the operator's environments, and takes an order about an app through its steps.
#[async_trait]
pub trait Deployer: Send + Sync {
    /// Checks a request and fills in its defaults. What it sets aside for the run stays until [`Deployer::release`].
    /// Unless it is for a dry run, it waits a while for a run that is changing the app.
    async fn plan(&self, ports: &Ports, caller: &Caller, request: &AppRequest, is_dry: bool)
    -> Result<Draft>;

    /// The environments that a request could name, the default first.
    fn environments(&self, ports: &Ports, caller: &Caller, request: &DeployRequest) -> Result<Vec<String>>;

    /// It is called again after a restart or a lost connection, and then finds its steps by their keys.
    async fn conduct(&self, run: &Authorized, stage: &Stage) -> Result<Deployed>;

    /// Lets go of what was set aside for a request that is over, unless its app has it now.
    fn release(&self, ports: &Ports, deployment: &Deployment);

    /// Removes the previews that ended long ago. Returns an error for each preview that cannot be removed.
    async fn collect(&self, ports: &Ports) -> Result<Vec<Error>>;

    /// How many previews may be live at once.
    fn preview_limit(&self) -> usize;
}
