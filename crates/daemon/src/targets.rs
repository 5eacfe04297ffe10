//! One executor of two: the sandbox by its name, and nodes by any other.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use runward_core::{
    AUTO, Attention, Authorized, Error, ErrorCode, Executor, Features, Id, Inventory, ListedRun, Observer,
    Offsets, Process, Reach, Result, SANDBOX, Sample, Sandboxes, StopReport, Target,
};
use runward_sandbox::SandboxExecutor;
use runward_ssh_exec::SshExecutor;

pub(crate) struct Targets {
    pub ssh: SshExecutor,
    pub sandbox: SandboxExecutor,
}

impl Targets {
    fn of(&self, name: &str) -> &dyn Executor {
        if name == SANDBOX { &self.sandbox } else { &self.ssh }
    }
}

#[async_trait]
impl Executor for Targets {
    fn targets(&self) -> Vec<String> {
        [self.ssh.targets(), self.sandbox.targets()].concat()
    }

    async fn locate(&self, name: &str) -> Result<Target> {
        let with_all = |error: Error| {
            if error.code == ErrorCode::NotFound {
                let tags: BTreeSet<_> =
                    self.ssh.targets().iter().flat_map(|node| self.features(node).tags).collect();
                if name == AUTO || tags.contains(name) {
                    let message =
                        format!("{name} stands for a node that is picked for a run, and this needs one node");
                    return Error::new(
                        ErrorCode::NotFound,
                        message,
                        Error::unknown_target(name, &self.ssh.targets()).fix,
                    );
                }
                Error::unknown_target(name, &[self.targets(), tags.into_iter().collect()].concat())
            } else {
                error
            }
        };
        self.of(name).locate(name).await.map_err(with_all)
    }

    fn features(&self, name: &str) -> Features {
        self.of(name).features(name)
    }

    fn host_keys(&self, target: &Target) -> Result<Vec<String>> {
        self.of(&target.name).host_keys(target)
    }

    async fn reach(&self, target: &Target) -> Result<Reach> {
        self.of(&target.name).reach(target).await
    }

    fn hurry(&self, target: &Target) {
        self.of(&target.name).hurry(target);
    }

    fn next_id(&self, target: &Target) -> Option<Id> {
        self.of(&target.name).next_id(target)
    }

    async fn start(&self, run: &Authorized, from: Offsets, observer: Arc<dyn Observer>) -> Result<()> {
        self.of(&run.action().target.name).start(run, from, observer).await
    }

    async fn resume(
        &self,
        target: &Target,
        run: &Id,
        from: Offsets,
        observer: Arc<dyn Observer>,
    ) -> Result<()> {
        self.of(&target.name).resume(target, run, from, observer).await
    }

    async fn stop(&self, target: &Target, run: &Id, grace: Duration) -> Result<StopReport> {
        self.of(&target.name).stop(target, run, grace).await
    }

    async fn stop_runs(&self, target: &Target, run_ids: &[Id], grace: Duration) -> Vec<Result<StopReport>> {
        self.of(&target.name).stop_runs(target, run_ids, grace).await
    }

    async fn processes(&self, target: &Target, run: &Id) -> Result<Vec<Process>> {
        self.of(&target.name).processes(target, run).await
    }

    async fn refresh(&self, target: &Target) -> Result<()> {
        self.of(&target.name).refresh(target).await
    }

    async fn inventory(&self, target: &Target, max_age: Duration) -> Result<Inventory> {
        self.of(&target.name).inventory(target, max_age).await
    }

    async fn samples(&self, target: &Target, run: &Id, seconds: u64) -> Result<Vec<Sample>> {
        self.of(&target.name).samples(target, run, seconds).await
    }

    fn attend(&self, target: &Target) -> Attention {
        self.of(&target.name).attend(target)
    }

    async fn discard(&self, target: &Target, runs: &[Id]) -> Result<()> {
        self.of(&target.name).discard(target, runs).await
    }

    async fn list_runs(&self, target: &Target) -> Result<Vec<ListedRun>> {
        self.of(&target.name).list_runs(target).await
    }

    fn sandboxes(&self) -> Option<&dyn Sandboxes> {
        self.sandbox.sandboxes()
    }
}
