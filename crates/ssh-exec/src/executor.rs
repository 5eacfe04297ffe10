//! Nodes by name, each with its settings and its [`Runner`].

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use runward_core::{
    Attention, Authorized, Error, ErrorCode, Executor, Features, Id, Inventory, NodeIdentities, Observer,
    Offsets, Process, Reach, Result, Sample, StopReport, Target, Tier, sha256,
};
use runward_runner::{Connector, Health, Runner, ShellSettings};

use crate::dialer::{Dialer, LastStart, PresentedKey, blocking};
use crate::known_hosts::{self, HostKey, KnownHosts};
use crate::settings::{self, Settings, Sources};
use crate::{connect, openssh};

/// Settings are resolved again when one of their files changes, and at least this often.
const FRESH: Duration = Duration::from_secs(300);
const AGENTS: usize = 4;

/// An SSH node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// An alias from ssh_config, or `user@host[:port]`.
    pub ssh: String,
    /// Its tier.
    pub tier: Tier,
    /// A shell line, such as `conda activate train`, whose changes to a login's environment all commands get.
    pub setup: Option<String>,
    /// Its tags, its scheduler and what its containers see.
    pub features: Features,
    /// Its state directory and its limits.
    pub shell_settings: ShellSettings,
}

struct Resolved {
    settings: Settings,
    sources: Sources,
    at: Instant,
}

#[derive(Clone)]
struct Line {
    runner: Arc<Runner>,
    last_start: LastStart,
    presented_key: PresentedKey,
    settings: Arc<Mutex<Settings>>,
}

#[derive(Default)]
struct State {
    ssh_config: Option<PathBuf>,
    logins: Option<PathBuf>,
    state_directory_list: Option<PathBuf>,
    nodes: BTreeMap<String, Node>,
    identities: Option<NodeIdentities>,
    /// By destination. The lock is held while resolving, so that many callers share one `ssh -G`.
    resolved: HashMap<String, Arc<tokio::sync::Mutex<Option<Resolved>>>>,
    /// By name and address: runs stay with their machine when the name moves on.
    lines: HashMap<(String, String), Line>,
}

/// Runs commands on SSH nodes. It has none until [`SshExecutor::configure`] is called.
#[derive(Default)]
pub struct SshExecutor {
    state: Mutex<State>,
    agents: Arc<Mutex<Vec<PathBuf>>>,
}

impl SshExecutor {
    /// Sets the nodes, and the ssh_config that replaces the usual ones, as with `ssh -F`. Connections stay open,
    /// unless their node has another setup, scheduler or shell settings.
    pub fn configure(&self, ssh_config: Option<PathBuf>, nodes: BTreeMap<String, Node>) {
        let mut state = self.state.lock();
        let State { lines, nodes: before, .. } = &mut *state;
        let of_line = |node: &Node| (node.setup.clone(), node.features.slurm, node.shell_settings.clone());
        lines.retain(|(name, _), _| {
            nodes
                .get(name)
                .is_some_and(|node| of_line(node) == before.get(name).map(of_line).unwrap_or_default())
        });
        state.resolved.clear();
        (state.ssh_config, state.nodes) = (ssh_config, nodes);
    }

    /// With `Some`, a configured node is reached only at its identity in `identities`, whatever ssh_config and
    /// known_hosts say later. See [`crate::resolve_identities`].
    pub fn bind_identities(&self, identities: Option<NodeIdentities>) {
        self.state.lock().identities = identities;
    }

    /// Offers an agent for later logins. The executor never reads `SSH_AUTH_SOCK` by itself.
    pub fn use_agent(&self, socket: &Path) {
        let mut agents = self.agents.lock();
        if !agents.iter().any(|known| known == socket) {
            agents.retain(|known| known.exists());
            agents.insert(0, socket.into());
            agents.truncate(AGENTS);
            self.state.lock().lines.values().for_each(|line| line.runner.hurry());
        }
    }

    async fn settings(&self, destination: &str) -> Result<Settings> {
        let (config, logins, slot) = {
            let mut state = self.state.lock();
            (
                state.ssh_config.clone(),
                state.logins.clone(),
                state.resolved.entry(destination.into()).or_default().clone(),
            )
        };
        let mut slot = slot.lock().await;
        if let Some(resolved) =
            slot.as_ref().filter(|resolved| resolved.at.elapsed() < FRESH && resolved.sources.are_unchanged())
        {
            return Ok(resolved.settings.clone());
        }
        let (mut settings, sources) = settings::resolve(config.as_deref(), destination).await?;
        // Two destinations may have one address, behind different jumps.
        let name = sha256(format!("{destination} {}@{}", settings.user, settings.place()).as_bytes());
        settings.login = logins.map(|directory| directory.join(&name[..12]));
        *slot = Some(Resolved { settings: settings.clone(), sources, at: Instant::now() });
        Ok(settings)
    }

    /// The key that a node presents, without logging in. A changed or revoked key is an error.
    ///
    /// A new key is added to known_hosts if its fingerprint is `accept`, and refused if `accept` is another.
    pub async fn host_key(&self, name: &str, node: &Node, accept: Option<String>) -> Result<HostKey> {
        let settings = self.settings(&node.ssh).await?;
        let (agents, own) = (self.agents.lock().clone(), settings.clone());
        let mut seen = None;
        if !openssh::is_needed(&settings)? {
            seen = Some(
                blocking(name, move |name| connect::handshake(name, &own).map(|(_, key, blob)| (key, blob)))
                    .await,
            );
        }
        let (mut key, blob) = match seen {
            None | Some(Err(Error { code: ErrorCode::Unsupported, .. })) => {
                openssh::host_key(name, &settings, &agents).await?
            }
            Some(seen) => seen?,
        };
        match accept {
            Some(accepted) if accepted != key.fingerprint => {
                let message = format!("{name} presents the host key {}, not {accepted:?}", key.fingerprint);
                let fix = format!(
                    "Compare with the machine's {} key: `ssh-keygen -lf /etc/ssh/ssh_host_TYPE_key.pub` there.",
                    key.algorithm
                );
                return Err(Error::new(ErrorCode::HostKeyUnknown, message, fix));
            }
            Some(_) if !key.known => key.known = known_hosts::remember(&settings, &blob).map(|()| true)?,
            _ => {}
        }
        Ok(key)
    }

    /// Lets a person log in for this executor. The sockets of their connections go in `directory`, whose path must be short.
    pub fn keep_logins_in(&self, directory: PathBuf) {
        self.state.lock().logins = Some(directory);
    }

    /// Lists each state directory that a node has had in `file`, so that a change of directory loses no run.
    pub fn record_state_directories_in(&self, file: PathBuf) {
        self.state.lock().state_directory_list = Some(file);
    }

    async fn login_of(&self, node: &Node) -> Result<(Settings, PathBuf)> {
        let settings = self.settings(&node.ssh).await?;
        let none =
            || Error::new(ErrorCode::Unsupported, "no logins are kept here", "Call keep_logins_in first.");
        settings.login.clone().ok_or_else(none).map(|socket| (settings, socket))
    }

    /// The arguments of an `ssh` for a person to run at their terminal, which then holds its connection for this
    /// executor; or `None` if one is held already.
    pub async fn login_arguments(&self, node: &Node) -> Result<Option<Vec<OsString>>> {
        let (settings, socket) = self.login_of(node).await?;
        if openssh::tell_login(&socket, "check").await {
            return Ok(None);
        }
        drop(DirBuilder::new().recursive(true).mode(0o700).create(socket.parent().unwrap_or(&socket)));
        [openssh::login_log(&socket), socket.clone()].iter().for_each(|stale| drop(fs::remove_file(stale)));
        Ok(Some(openssh::login_arguments(&settings, &socket)))
    }

    /// Says why that `ssh` has failed, if it has.
    pub async fn check_login(&self, name: &str, node: &Node) -> Result<()> {
        let (settings, socket) = self.login_of(node).await?;
        if openssh::tell_login(&socket, "check").await {
            self.state.lock().lines.values().for_each(|line| line.runner.hurry());
            return Ok(());
        }
        Err(openssh::explain(
            name,
            &settings,
            &[String::new(), fs::read_to_string(openssh::login_log(&socket)).unwrap_or_default()],
        ))
    }

    /// Ends the connection that a person has logged in to, and says whether there was one.
    pub async fn end_login(&self, node: &Node) -> Result<bool> {
        Ok(openssh::tell_login(&self.login_of(node).await?.1, "exit").await)
    }

    /// Logs in to a node that need not be configured yet, and keeps the connection for when it is.
    pub async fn try_node(&self, name: &str, node: &Node) -> Result<(Target, Reach)> {
        let is_configured = self.state.lock().nodes.contains_key(name);
        let target = self.prepare(name, node, is_configured).await?;
        self.hurry(&target);
        let reach = self.reach(&target).await?;
        Ok((target, reach))
    }

    async fn prepare(&self, name: &str, node: &Node, is_configured: bool) -> Result<Target> {
        let mut settings = self.settings(&node.ssh).await?;
        let target = Target {
            name: name.into(),
            tier: node.tier,
            user: settings.user.clone(),
            host: settings.place(),
        };
        let mut state = self.state.lock();
        if let Some(identities) = state.identities.as_ref().filter(|_| is_configured) {
            settings.bind(name, identities.get(name))?;
        }
        let key = (name.to_owned(), target.address());
        // A connection that was opened before the node was bound may lead to another machine.
        let presented_key = state.lines.get(&key).and_then(|line| line.presented_key.lock().clone());
        if presented_key.is_some_and(|fingerprint| settings.check_host_key(name, &fingerprint).is_err()) {
            state.lines.remove(&key);
        }
        let state_directory_list = state.state_directory_list.clone();
        let line = state.lines.entry(key).or_insert_with(|| {
            let presented_key = PresentedKey::default();
            let settings = Arc::<Mutex<Settings>>::default();
            let dialer = Dialer {
                target: name.into(),
                settings: settings.clone(),
                presented_key: presented_key.clone(),
                agents: self.agents.clone(),
                beside: None,
                setup: Some(node.setup.clone().unwrap_or_default()),
                has_slurm: node.features.slurm,
                shell_settings: node.shell_settings.clone(),
                state_directory_list,
            };
            Line {
                runner: Arc::new(Runner::new(name, dialer)),
                last_start: LastStart::default(),
                presented_key,
                settings,
            }
        });
        let mut current = line.settings.lock();
        if *current != settings {
            *current = settings;
            line.runner.hurry();
        }
        Ok(target)
    }

    /// The way to further shells on a target that was located, each on a connection of its own.
    pub fn connector(&self, target: &Target) -> Result<Arc<dyn Connector>> {
        let Line { settings, last_start, presented_key, .. } = self.line(target)?;
        Ok(Arc::new(Dialer {
            target: target.name.clone(),
            settings,
            presented_key,
            agents: self.agents.clone(),
            beside: Some(last_start),
            setup: None,
            has_slurm: false,
            shell_settings: ShellSettings::default(),
            state_directory_list: None,
        }))
    }

    /// What a doctor wants to know of a target that was located.
    pub async fn health(&self, target: &Target) -> Result<Health> {
        self.runner(target)?.health().await
    }

    /// The settings of ssh_config that `ssh` uses for a target that was located, and runward does not.
    pub fn unused_settings(&self, target: &Target) -> Vec<&'static str> {
        self.line(target).map(|line| line.settings.lock().unused.clone()).unwrap_or_default()
    }

    fn runner(&self, target: &Target) -> Result<Arc<Runner>> {
        self.line(target).map(|line| line.runner)
    }

    fn line(&self, target: &Target) -> Result<Line> {
        let line = self.state.lock().lines.get(&(target.name.clone(), target.address())).cloned();
        line.ok_or_else(|| {
            let fix =
                format!("Point it back, or give its runs up with `runward node rm {} --force`.", target.name);
            Error::new(
                ErrorCode::Config,
                format!("{} no longer stands for {}", target.name, target.address()),
                fix,
            )
        })
    }
}

#[async_trait]
impl Executor for SshExecutor {
    fn targets(&self) -> Vec<String> {
        self.state.lock().nodes.keys().cloned().collect()
    }

    async fn locate(&self, name: &str) -> Result<Target> {
        let node = self.state.lock().nodes.get(name).cloned();
        self.prepare(name, &node.ok_or_else(|| Error::unknown_target(name, &self.targets()))?, true).await
    }

    fn features(&self, name: &str) -> Features {
        self.state.lock().nodes.get(name).map(|node| node.features.clone()).unwrap_or_default()
    }

    fn host_keys(&self, target: &Target) -> Result<Vec<String>> {
        Ok(KnownHosts::read(&self.line(target)?.settings.lock())?.fingerprints())
    }

    async fn reach(&self, target: &Target) -> Result<Reach> {
        self.runner(target)?.reach().await
    }

    fn hurry(&self, target: &Target) {
        self.runner(target).iter().for_each(|runner| runner.hurry());
    }

    fn next_id(&self, target: &Target) -> Option<Id> {
        self.runner(target).ok()?.next_id()
    }

    async fn start(&self, run: &Authorized, from: Offsets, observer: Arc<dyn Observer>) -> Result<()> {
        let line = self.line(&run.action().target)?;
        *line.last_start.lock() = Some(Instant::now());
        line.runner.start(run, from, observer).await
    }

    async fn resume(
        &self,
        target: &Target,
        run: &Id,
        from: Offsets,
        observer: Arc<dyn Observer>,
    ) -> Result<()> {
        self.runner(target)?.resume(run, from, observer).await
    }

    async fn stop(&self, target: &Target, run: &Id, grace: Duration) -> Result<StopReport> {
        self.runner(target)?.stop(run, grace).await
    }

    async fn stop_runs(&self, target: &Target, run_ids: &[Id], grace: Duration) -> Vec<Result<StopReport>> {
        match self.runner(target) {
            Ok(runner) => runner.stop_runs(run_ids, grace).await,
            Err(error) => vec![Err(error); run_ids.len()],
        }
    }

    async fn processes(&self, target: &Target, run: &Id) -> Result<Vec<Process>> {
        self.runner(target)?.processes(run).await
    }

    async fn refresh(&self, target: &Target) -> Result<()> {
        self.runner(target)?.refresh().await
    }

    async fn inventory(&self, target: &Target, max_age: Duration) -> Result<Inventory> {
        self.runner(target)?.inventory(max_age).await
    }

    async fn samples(&self, target: &Target, run: &Id, seconds: u64) -> Result<Vec<Sample>> {
        self.runner(target)?.samples(run, seconds).await
    }

    fn attend(&self, target: &Target) -> Attention {
        self.runner(target).map_or(Box::new(()), |runner| runner.attend())
    }

    async fn list_runs(&self, target: &Target) -> Result<Vec<runward_core::ListedRun>> {
        self.runner(target)?.list_runs().await
    }

    async fn discard(&self, target: &Target, runs: &[Id]) -> Result<()> {
        self.runner(target)?.discard(runs).await
    }
}
