//! Checks the config, the engines and each node, and gives the fix for what it finds.

use std::process::Stdio;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use runward_core::text::{clip, count, duration, size};
use runward_core::{
    Caller, DelegateRequest, Delegator, Engine, Error, Executor, Id, Inventory, Needs, Page, Result, SANDBOX,
    Sandboxes,
};
use runward_ssh_exec::{Health, LoginEnvironment};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::host::Host;

/// Longer than a node waits for a driver that hangs.
const PATIENCE: Duration = Duration::from_secs(45);
const LITTLE_ROOM: u64 = 1_000_000_000;
const SKEW: Duration = Duration::from_secs(30);

/// How much a [`Finding`] matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Not at all.
    Ok,
    /// Some work will not go as expected.
    Warning,
    /// Work will fail.
    Problem,
}

/// The result of one check.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// `runward`, or a target's name.
    pub subject: String,
    /// What was checked.
    pub check: String,
    /// How much it matters.
    pub status: Severity,
    /// What was found.
    pub message: String,
    /// What to do, unless all is well.
    pub fix: Option<String>,
}

pub(crate) struct Report<'a> {
    subject: &'a str,
    pub findings: Vec<Finding>,
}

impl<'a> Report<'a> {
    pub fn on(subject: &'a str) -> Self {
        Self { subject, findings: Vec::new() }
    }

    fn add(&mut self, check: &str, status: Severity, message: impl Into<String>, fix: Option<&str>) {
        let (subject, check, message, fix) =
            (self.subject.into(), check.into(), message.into(), fix.map(Into::into));
        self.findings.push(Finding { subject, check, status, message, fix });
    }

    pub fn ok(&mut self, check: &str, message: impl Into<String>) {
        self.add(check, Severity::Ok, message, None);
    }

    pub fn warn(&mut self, check: &str, message: impl Into<String>, fix: &str) {
        self.add(check, Severity::Warning, message, Some(fix));
    }

    pub fn fail(&mut self, check: &str, message: impl Into<String>, fix: &str) {
        self.add(check, Severity::Problem, message, Some(fix));
    }
}

impl Host {
    /// Checks everything, or only the targets that are named.
    pub async fn doctor(&self, caller: &Caller, named: Vec<String>) -> Result<Page<Finding>> {
        let mut items = self.check_config();
        items.extend(self.check_state().await);
        items.extend(self.check_delegation(caller));
        let known = self.config.targets.targets();
        if let Some(unknown) = named.iter().find(|name| !known.contains(name) && self.config.last().is_some())
        {
            return Err(Error::unknown_target(unknown, &known));
        }
        let check = async |name: &String| match name.as_str() {
            SANDBOX => self.check_engines(caller).await,
            _ => self.check_node(caller, name).await,
        };
        let chosen = known.iter().filter(|name| named.is_empty() || named.contains(name));
        items.extend(join_all(chosen.map(check)).await.into_iter().flatten());
        items.extend(self.check_shared_accounts(&named).await);
        Ok(Page { items, next_cursor: None })
    }

    fn check_config(&self) -> Vec<Finding> {
        let mut report = Report::on("runward");
        match (self.config.current(), self.config.warning()) {
            (Err(error), _) => report.fail("config", error.message, &error.fix),
            (Ok(_), Some(warning)) => {
                report.warn("config", warning, "Run `runward config accept`, or undo the change.")
            }
            (Ok(config), None) => {
                report.ok(
                    "config",
                    format!("{}, with {}", self.paths.config.display(), count(config.nodes.len(), "node")),
                );
            }
        }
        match self.config.last().map(|config| config.policy.approvers.len()) {
            Some(0) => report.warn(
                "approvers",
                "there is none, so nothing that asks can run, and the config needs no signature",
                "Run `runward approver add NAME`.",
            ),
            Some(approvers) => report.ok("approvers", count(approvers, "approver")),
            None => {}
        }
        let case = "the daemon runs under your account: policy binds an agent that has only MCP or is in a sandbox, not one with your shell";
        let tokens = self.store.tokens().map_or(0, |tokens| tokens.len());
        let shared = format!(
            "; it binds the holders of {} if they have no access to this account",
            count(tokens, "token")
        );
        report.ok("boundary", format!("{case}{}", if tokens > 0 { &shared } else { "" }));
        report.findings
    }

    /// Only if the config names a model for it.
    fn check_delegation(&self, caller: &Caller) -> Vec<Finding> {
        let mut report = Report::on("runward");
        if self.config.last().is_some_and(|config| config.delegate.model.is_some()) {
            let planned = self.config.foreman.plan(caller, &DelegateRequest::default(), &[]);
            let sandboxes = &self.config.targets.sandbox;
            match planned.and_then(|plan| sandboxes.check_credential(&plan.model.provider).map(|()| plan)) {
                Ok(plan) => report.ok("delegate", plan.describe()),
                Err(error) => report.fail("delegate", error.message, &error.fix),
            }
        }
        report.findings
    }

    async fn check_engines(&self, caller: &Caller) -> Vec<Finding> {
        let (mut report, configured) =
            (Report::on(SANDBOX), self.config.last().and_then(|config| config.sandbox.engine));
        if !cfg!(target_os = "linux") {
            report.warn("engines", "sandboxes need Linux", "Use nodes, or a shared server on Linux.");
            return report.findings;
        }
        let results = join_all(Engine::ALL.map(|engine| async move {
            let result = if engine == Engine::Bubblewrap {
                self.try_sandbox(caller).await
            } else {
                ask(engine, caller).await
            };
            (engine, result)
        }))
        .await;
        let is_any_working = results.iter().any(|(_, result)| result.is_ok());
        for (engine, result) in results {
            match result {
                Ok(()) => report.ok(engine.name(), "works"),
                Err(error) if configured == Some(engine) || !is_any_working => {
                    report.fail(engine.name(), error.message, &error.fix)
                }
                Err(error) if engine == Engine::Bubblewrap => {
                    report.warn(engine.name(), error.message, &error.fix)
                }
                Err(error) => report.ok(engine.name(), format!("not needed; {}", error.message)),
            }
        }
        report.findings
    }

    /// Starts an empty sandbox, and runs nothing in it.
    async fn try_sandbox(&self, caller: &Caller) -> Result<()> {
        let sandboxes = &self.config.targets.sandbox;
        let needs = Needs { empty: true, engine: Some(Engine::Bubblewrap), ..Needs::default() };
        let sandbox = sandboxes.plan(&Id::random()?, caller, &needs)?;
        let opened = sandboxes.open(&sandbox).await;
        opened.and(sandboxes.close(&sandbox).await)
    }

    async fn check_node(&self, caller: &Caller, name: &str) -> Vec<Finding> {
        let (ssh, mut report) = (&self.config.targets.ssh, Report::on(name));
        let look = async {
            let target = ssh.locate(name).await?;
            let has_slurm = ssh.features(name).slurm;
            ssh.refresh(&target).await?;
            report.ok("login", target.address());
            if let unused @ [_, ..] = &ssh.unused_settings(&target)[..] {
                report.warn(
                    "ssh_config",
                    format!("its runs do without {}", unused.join(", ")),
                    "A run outlives its connection, so give it what it needs on the node, or as a secret. `runward node login` holds a login.",
                );
            }
            match ssh.reach(&target).await?.fragile {
                Some(_) if has_slurm => {
                    report.ok("logout", "jobs outlive the connection; commands on the login node do not")
                }
                Some(error) => report.fail("logout", error.message, &error.fix),
                None => report.ok("logout", "runs outlive the connection"),
            }
            let asked = Timestamp::now();
            let health = ssh.health(&target).await?;
            check_health(&mut report, &health, has_slurm, asked);
            check_inventory(&mut report, &ssh.inventory(&target, Duration::ZERO).await?, has_slurm);
            self.check_unknown_runs(caller, &mut report, name).await
        };
        let silent =
            |_| Err(Error::unreachable(name, format!("no answer in {} seconds", PATIENCE.as_secs())));
        if let Err(error) = timeout(PATIENCE, look).await.unwrap_or_else(silent) {
            report.fail(
                if report.findings.is_empty() { "login" } else { "answers" },
                error.message,
                &error.fix,
            );
        }
        report.findings
    }
}

async fn ask(engine: Engine, caller: &Caller) -> Result<()> {
    let name = engine.name();
    let mut info = tokio::process::Command::new(name);
    info.arg("ps").envs(&caller.variables).stdin(Stdio::null()).kill_on_drop(true);
    let cause = match timeout(PATIENCE, info.output()).await {
        Ok(Ok(output)) if output.status.success() => return Ok(()),
        Ok(Ok(output)) => {
            clip(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("it fails"), 200)
        }
        Ok(Err(_)) => "it is not installed".into(),
        Err(_) => "it does not answer".into(),
    };
    Err(Error::invalid(cause, format!("Install it and start it, until `{name} ps` works for this account.")))
}

fn check_health(report: &mut Report, health: &Health, has_slurm: bool, asked: Timestamp) {
    let missing = |tools: &[&'static str]| -> Vec<_> {
        tools.iter().copied().filter(|tool| health.tools.iter().all(|found| found != tool)).collect()
    };
    match (&health.broken_setup, health.login) {
        (Some(error), _) => report.fail("environment", &error.message, &error.fix),
        _ if let Some(warning) = &health.login_warning => report.warn(
            "environment",
            format!("a startup file is read only up to an error: {warning}"),
            "Correct that file on the node.",
        ),
        (_, LoginEnvironment::Absent) => report.warn(
            "environment",
            "it has no bash, so commands run in sh, after /etc/profile and ~/.profile",
            "Install bash there, if commands need it.",
        ),
        _ => report.ok("environment", "commands get the environment of a login"),
    }
    match &missing(&["tar", "find", "script"])[..] {
        [] => report.ok("tools", "all are there"),
        lacking => report.warn(
            "tools",
            format!(
                "it has no {}; transfers need tar and find, and a terminal needs script",
                lacking.join(", ")
            ),
            "Install them there; script is in util-linux.",
        ),
    }
    match (has_slurm, &missing(&["sbatch", "squeue", "scancel", "sinfo"])[..], &health.slurm_problem) {
        (false, [], _) => report.warn(
            "slurm",
            "it has Slurm, and runs do not go through it",
            "If it is a login node, set scheduler = \"slurm\" in the config.",
        ),
        (false, ..) => {}
        (true, [], None) => report.ok("slurm", "its controller answers"),
        (true, [], Some(problem)) => {
            report.fail("slurm", problem, "Try `squeue` there, and tell the cluster's administrator.")
        }
        (true, lacking, _) => report.fail(
            "slurm",
            format!("it has no {}", lacking.join(", ")),
            "Put Slurm on the PATH with the node's `setup`, such as `module load slurm`.",
        ),
    }
    // It read its clock at some time between the question and now.
    let (earliest, latest) = (asked.as_second(), Timestamp::now().as_second());
    let skew = health.clock.map(|clock| (clock.abs_diff(clock.clamp(earliest, latest)), clock > latest));
    match skew.map(|(seconds, is_ahead)| (Duration::from_secs(seconds), is_ahead)) {
        Some((skew, _)) if skew < SKEW => report.ok("clock", "agrees with this machine's"),
        Some((skew, is_ahead)) => report.warn(
            "clock",
            format!(
                "it is {} {} this machine's, so times in logs and of files mislead",
                duration(skew),
                if is_ahead { "ahead of" } else { "behind" }
            ),
            "Have NTP turned on where it is wrong: `timedatectl set-ntp true`.",
        ),
        None => report.warn("clock", "it cannot be read", "Install `date` there."),
    }
}

fn check_inventory(report: &mut Report, inventory: &Inventory, has_slurm: bool) {
    match inventory.disk_free_bytes {
        Some(free) if free >= LITTLE_ROOM => report.ok("disk", format!("{} free in the home", size(free))),
        Some(free) => report.warn(
            "disk",
            format!("only {} is free in the home, where logs are kept", size(free)),
            "Free some room, for example with `runward gc`.",
        ),
        None => report.warn("disk", "its free room cannot be read", "Try `stat -f ~` there."),
    }
    let free = inventory.gpus.iter().filter(|gpu| gpu.free).count();
    match (&inventory.gpu_problem, inventory.gpus.len()) {
        _ if has_slurm => {}
        (Some(problem), _) => report.fail(
            "driver",
            problem,
            "Tell its administrator: the driver must be installed anew, or the machine restarted.",
        ),
        (None, 0) => report.ok("driver", "it has no nvidia-smi, rocm-smi or amd-smi, so no GPUs"),
        (None, all) => report.ok("driver", format!("{}, {free} free", count(all, "GPU"))),
    }
}
