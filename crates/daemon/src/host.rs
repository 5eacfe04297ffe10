//! Wires the parts together.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use runward_core::{
    Answer, Caller, Collected, Error, ErrorCode, GcRequest, Interface, Ports, Result, Runward,
};
use runward_sandbox::SandboxExecutor;
use runward_ssh_exec::SshExecutor;
use runward_store::{Audit, SqliteStore, SystemClock, Verified};
use runward_sync::Carrier;
use serde::{Deserialize, Serialize};

use crate::Paths;
use crate::config::LiveConfig;
use crate::notify::Messenger;
use crate::retention::RetentionStatus;
use crate::targets::Targets;

/// The addresses of the dashboard that this process serves.
pub(crate) struct Dashboard {
    /// For links.
    pub url: String,
    /// For logging in.
    pub home: String,
}

pub(crate) struct Host {
    pub paths: Paths,
    pub runward: Runward,
    pub config: Arc<LiveConfig>,
    pub store: Arc<SqliteStore>,
    pub dashboard: OnceLock<Dashboard>,
    messenger: Arc<Messenger>,
    pub retention: RetentionStatus,
    /// Held while the config file is edited.
    pub editing: Mutex<()>,
}

impl Host {
    pub fn new(paths: Paths, store: SqliteStore, program: PathBuf) -> Result<Self> {
        let private = vec![paths.state.clone(), paths.approver_keys(), paths.config.clone()];
        let sandbox = SandboxExecutor::new(paths.state.join("sandbox"), program, private.clone());
        let targets = Arc::new(Targets { ssh: SshExecutor::default(), sandbox });
        targets.ssh.keep_logins_in(paths.state.join("ssh"));
        targets.ssh.record_state_directories_in(paths.state.join("node-state-directories"));
        let nodes = targets.clone();
        let carrier = Carrier::new(paths.state.join("transfers"), private, move |action| {
            match action.deployment.as_ref().and_then(|deployment| deployment.site.sandbox.as_ref()) {
                Some(sandbox) => Ok(nodes.sandbox.connector(sandbox)),
                None => nodes.ssh.connector(&action.target),
            }
        })?;
        let store = Arc::new(store);
        let config = Arc::new(LiveConfig::new(paths.config.clone(), store.clone(), targets.clone()));
        // A broken config is reported to each caller; it must not keep the daemon from starting.
        drop(config.current());
        let messenger = Arc::new(Messenger::start(config.clone()));
        let ports = Ports {
            secrets: Some(config.clone()),
            files: Some(Arc::new(carrier)),
            delegator: Some(config.foreman.clone()),
            deployer: Some(config.steward.clone()),
            notifier: Some(messenger.clone()),
            ..Ports::new(targets, store.clone(), config.clone(), Arc::new(SystemClock))
        };
        Ok(Self {
            paths,
            runward: Runward::open(ports)?,
            config,
            store,
            dashboard: OnceLock::new(),
            messenger,
            retention: RetentionStatus::default(),
            editing: Mutex::default(),
        })
    }

    /// What a caller must hear, whatever they have asked.
    pub fn warnings(&self, caller: &Caller) -> Vec<String> {
        let mut warnings = Vec::from_iter(self.config.warning());
        if caller.interface == Interface::Cli && caller.others.is_none() {
            warnings.extend(self.messenger.take_failure());
            warnings.extend(self.retention.take_warning());
        }
        warnings
    }

    pub async fn verify(&self, _caller: &Caller, (): ()) -> Result<Verified> {
        let audit = Audit::State(self.paths.state.clone());
        let failed =
            |error| Error::new(ErrorCode::Daemon, format!("the check has failed: {error}"), "Ask again.");
        tokio::task::spawn_blocking(move || audit.verify(None)).await.map_err(failed)?
    }

    pub async fn gc(
        &self,
        caller: &Caller,
        Gc { older_than_seconds, outputs, dry_run }: Gc,
    ) -> Result<Answer<Collected>> {
        let retention = u64::from(self.config.current()?.retention_days) * 24 * 3600;
        let request =
            GcRequest { older_than_seconds: older_than_seconds.unwrap_or(retention), outputs, dry_run };
        let result = self.runward.gc(caller, request).await;
        self.retention.record_result(&result);
        result
    }
}

/// Asks to remove finished runs, here and on their nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gc {
    /// Only those that ended longer ago than this. Default: the config's retention.
    pub older_than_seconds: Option<u64>,
    /// Also those whose snapshots hold outputs that were never pulled.
    pub outputs: bool,
    /// Only say what would be removed.
    pub dry_run: bool,
}
