//! The two ports, over one local runner and the sessions' sandboxes.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use runward_core::{
    Attention, Authorized, Caller, Changes, End, Ending, Error, ErrorCode, Executor, Id, Needs, Observer,
    Offsets, Process, Result, SANDBOX, Sandbox, Sandboxes, StopReport, Target, Tier,
};
use runward_runner::{Connector, RUNS, Runner, Shell};

use crate::engine::{Engines, Limits};
use crate::enter::{self, Order};
use crate::place::{Setup, workspace_path};
use crate::sessions::Sessions;
use crate::workspace::Detail;
use crate::{Settings, Vault, blocking, gate, launch, plan, told, visit, workspace};

const DEFAULT_TIMEOUT_SECONDS: u64 = 3600;

/// Runs commands in sandboxes on this machine, as the target `sandbox`.
pub struct SandboxExecutor {
    runner: Runner,
    sessions: Arc<Sessions>,
}

struct LocalShell {
    home: PathBuf,
    helper: PathBuf,
}

#[async_trait]
impl Connector for LocalShell {
    async fn connect(&self) -> Result<Shell> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.home).map_err(told)?;
        let mut command = tokio::process::Command::from(workspace::system_program("setsid"));
        command.arg("sh");
        command.env("HOME", &self.home).env("RUNWARD_HELPER", &self.helper).current_dir("/");
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut shell =
            spawned.map_err(|error| Error::unreachable(SANDBOX, format!("cannot run setsid: {error}")))?;
        let streams = shell.stdin.take().zip(shell.stdout.take()).zip(shell.stderr.take());
        let ((stdin, stdout), stderr) =
            streams.ok_or_else(|| Error::unreachable(SANDBOX, "its shell has no streams"))?;
        tokio::spawn(async move { shell.wait().await });
        Ok(Shell {
            stdin: Box::new(stdin),
            stdout: Box::new(stdout),
            stderr: Box::new(stderr),
            patience: Duration::from_secs(60),
            host_key: None,
        })
    }
}

impl SandboxExecutor {
    /// Keeps sandboxes, their runs and the [`Vault`] in `directory`, which must be absolute. `helper` is the `runward`
    /// binary. No sandbox sees `directory`, or any of the `private` ones.
    pub fn new(directory: PathBuf, helper: PathBuf, mut private: Vec<PathBuf>) -> Self {
        private.push(directory.clone());
        let runner = Runner::new(SANDBOX, LocalShell { home: directory.clone(), helper: helper.clone() });
        let (vault, engines) = (Vault(directory.join("secrets")), Engines::new(helper, private));
        let (settings, secrets, open, ahead, ending) = Default::default();
        let sessions = Sessions { directory, settings, vault, engines, secrets, open, ahead, ending };
        sessions.clear_ahead();
        Self { runner, sessions: Arc::new(sessions) }
    }

    /// Egress and credentials hold at once, and the rest for sandboxes that start from now on.
    pub fn configure(&self, settings: Settings) {
        *self.sessions.settings.lock() = Arc::new(settings);
    }

    /// The secrets that credentials name.
    pub fn vault(&self) -> &Vault {
        &self.sessions.vault
    }

    /// The way to start a shell in a sandbox, as transfers need it.
    pub fn connector(&self, sandbox: &Sandbox) -> Arc<dyn Connector> {
        Arc::new(visit::Inside(self.sessions.clone(), sandbox.clone()))
    }

    fn settings(&self) -> Arc<Settings> {
        self.sessions.settings.lock().clone()
    }

    fn directory_of(&self, run: &Id) -> PathBuf {
        self.sessions.directory.join(RUNS).join(run.as_str())
    }

    async fn order(&self, run: &Authorized) -> Result<Order> {
        let unfit = || Error::invalid("the run has no sandbox", "Start it in a new session.");
        let sandbox = run.action().sandbox.clone().ok_or_else(unfit)?;
        let place = self.sessions.place(&sandbox.session);
        if let Some(apply) = run.action().apply.clone() {
            return Ok(Order::Apply { place, sandbox, apply });
        }
        // Secrets are hidden by writing to the workspace, so that comes before it is made read-only.
        self.sessions
            .attach(&sandbox.session, Some(&Sandbox { read_only: false, ..sandbox.clone() }))
            .await?;
        if run.action().deployment.is_none() {
            self.sessions.start_ahead(&sandbox);
        }
        let (settings, sessions, fitted) = (self.settings(), self.sessions.clone(), sandbox.clone());
        let (mut launch, tokens) = launch::launch(run, &sandbox, &settings)?;
        let model = run.action().model.as_ref().map(|model| (model.provider.clone(), model.name.clone()));
        let budget = run.action().budget.clone().map(Box::new);
        let order = blocking(move || {
            let (setup, limits) = (place.load::<Setup>("setup")?, Limits::of(sandbox.resources));
            launch.processes = setup.filter(|setup| setup.counts_processes).map(|_| limits.processes);
            if setup.is_none_or(|setup| !setup.is_copy) {
                let hide = workspace::still_visible(&place, &settings, &sessions.secrets)?.into_iter();
                launch.hide = hide.map(|(path, text)| (workspace_path(&sandbox).join(path), text)).collect();
            }
            let committed: Vec<String> = place.load("committed")?.unwrap_or_default();
            launch.committed = committed.iter().map(|path| workspace_path(&sandbox).join(path)).collect();
            drop(std::fs::remove_file(place.join("committed")));
            if sandbox.read_only {
                enter::hide(&place, &launch)?;
                (launch.hide, launch.committed) = Default::default();
            }
            Ok(Order::Command { place, launch, memory: limits.memory, tokens, model, budget })
        })
        .await?;
        if fitted.read_only {
            self.sessions.attach(&fitted.session, Some(&fitted)).await?;
        }
        Ok(order)
    }

    /// An observer that also gives the run its way out.
    fn admit(&self, run: &Id, order: &Order, observer: Arc<dyn Observer>) -> (Option<Id>, Arc<dyn Observer>) {
        let Order::Command { place, tokens, model, budget, .. } = order else { return (None, observer) };
        let Some(session) = place.session() else { return (None, observer) };
        let admitted = self.sessions.get(&session).gate.admit(
            run,
            self.directory_of(run),
            tokens,
            model.clone(),
            budget.as_deref().cloned(),
            observer,
        );
        (Some(session), admitted)
    }
}

/// Undoes what an `apply` that was killed has left half done. If that fails, the next `apply` or `close` says why.
async fn clear_up(order: Order) {
    if let Order::Apply { place, sandbox, .. } = order {
        drop(blocking(move || workspace::recover(&place, &sandbox)).await);
    }
}

#[async_trait]
impl Executor for SandboxExecutor {
    fn targets(&self) -> Vec<String> {
        vec![SANDBOX.into()]
    }

    async fn locate(&self, name: &str) -> Result<Target> {
        if name != SANDBOX {
            return Err(Error::unknown_target(name, &self.targets()));
        }
        Ok(Target {
            name: SANDBOX.into(),
            tier: Tier::Sandbox,
            user: SANDBOX.into(),
            host: "localhost".into(),
        })
    }

    fn hurry(&self, _: &Target) {
        self.runner.hurry();
    }

    fn next_id(&self, _: &Target) -> Option<Id> {
        self.runner.next_id()
    }

    async fn start(&self, run: &Authorized, from: Offsets, observer: Arc<dyn Observer>) -> Result<()> {
        // A spare that is leaving has an empty record.
        if self.directory_of(run.id()).join("record").metadata().is_ok_and(|record| record.len() > 0) {
            return self.resume(&run.action().target, run.id(), from, observer).await;
        }
        let order = match self.order(run).await {
            Ok(order) => order,
            Err(error) => {
                observer.ended(Ending::new(End::NotStarted(error), from));
                return Ok(());
            }
        };
        let (_, observer) = self.admit(run.id(), &order, observer);
        let text = serde_json::to_string(&order).map_err(|error| told(error.into()))?;
        self.runner.start_helper(run, &text, from, observer).await?;
        clear_up(order).await;
        Ok(())
    }

    async fn resume(
        &self,
        _: &Target,
        run: &Id,
        from: Offsets,
        mut observer: Arc<dyn Observer>,
    ) -> Result<()> {
        let order = Order::read(&self.directory_of(run));
        if let Ok(order) = &order {
            let session;
            (session, observer) = self.admit(run, order, observer);
            if let Some(session) = session {
                // Without its proxy a run can still be followed.
                drop(self.sessions.attach(&session, None).await);
            }
        }
        self.runner.resume(run, from, observer).await?;
        if let Ok(order) = order {
            clear_up(order).await;
        }
        Ok(())
    }

    async fn stop(&self, _: &Target, run: &Id, grace: Duration) -> Result<StopReport> {
        self.runner.stop(run, grace).await
    }

    async fn stop_runs(&self, _: &Target, run_ids: &[Id], grace: Duration) -> Vec<Result<StopReport>> {
        self.runner.stop_runs(run_ids, grace).await
    }

    async fn processes(&self, _: &Target, run: &Id) -> Result<Vec<Process>> {
        self.runner.processes(run).await
    }

    async fn refresh(&self, _: &Target) -> Result<()> {
        self.runner.refresh().await
    }

    fn attend(&self, _: &Target) -> Attention {
        self.runner.attend()
    }

    async fn discard(&self, _: &Target, runs: &[Id]) -> Result<()> {
        self.runner.discard(runs).await
    }

    fn sandboxes(&self) -> Option<&dyn Sandboxes> {
        Some(self)
    }
}

#[async_trait]
impl Sandboxes for SandboxExecutor {
    fn plan(&self, session: &Id, caller: &Caller, request: &Needs) -> Result<Sandbox> {
        if !cfg!(target_os = "linux") {
            return Err(Error::new(
                ErrorCode::Unsupported,
                "sandboxes need Linux, so nothing ran",
                "Name a node as the target, or use a shared server on Linux (docs/server.md).",
            ));
        }
        plan::plan(session, caller, request, &self.settings(), self.sessions.engines.private())
    }

    fn default_timeout_seconds(&self) -> u64 {
        self.settings().timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS)
    }

    fn check_credential(&self, name: &str) -> Result<()> {
        gate::credential(&self.settings(), name)?
            .secret
            .iter()
            .try_for_each(|secret| self.vault().get(secret).map(drop))
    }

    async fn open(&self, sandbox: &Sandbox) -> Result<()> {
        self.sessions.attach(&sandbox.session, Some(sandbox)).await
    }

    async fn changes(&self, sandbox: &Sandbox, paths: &[String], max_bytes: usize) -> Result<Changes> {
        let (place, sandbox, paths) =
            (self.sessions.place(&sandbox.session), sandbox.clone(), paths.to_vec());
        blocking(move || workspace::describe(&place, &sandbox, &paths, Detail::Patch(max_bytes))).await
    }

    async fn measure(&self, sandbox: &Sandbox) -> Result<Changes> {
        self.sessions.halt(&sandbox.session).await?;
        let (place, sandbox) = (self.sessions.place(&sandbox.session), sandbox.clone());
        blocking(move || workspace::describe(&place, &sandbox, &[], Detail::Lines)).await
    }

    async fn unapplied(&self, sandbox: &Sandbox) -> Result<usize> {
        let (place, sandbox) = (self.sessions.place(&sandbox.session), sandbox.clone());
        blocking(move || workspace::unapplied(&place, &sandbox)).await
    }

    async fn check_apply(&self, sandbox: &Sandbox, branch: Option<&str>) -> Result<()> {
        let (place, sandbox, branch) =
            (self.sessions.place(&sandbox.session), sandbox.clone(), branch.map(str::to_owned));
        blocking(move || workspace::check_apply(&place, &sandbox, branch.as_deref())).await
    }

    async fn publish(&self, sandbox: &Sandbox, route: &str, wish: Option<u16>) -> Result<u16> {
        self.open(sandbox).await?;
        let (place, sandbox, route) =
            (self.sessions.place(&sandbox.session), sandbox.clone(), route.to_owned());
        blocking(move || visit::publish(&place, &sandbox, &route, wish)).await
    }

    async fn close(&self, sandbox: &Sandbox) -> Result<()> {
        self.sessions.close(sandbox).await
    }
}
