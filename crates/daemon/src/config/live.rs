//! The config that holds. It follows the file, except that once there is an approver, a change that could loosen
//! anything waits for their signature.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use runward_core::{
    Action, Approval, Clock, Error, ErrorCode, NodeIdentities, Policy, Result, Usage, Verdict, sha256,
};
use runward_delegate::Foreman;
use runward_deploy::Steward;
use runward_store::{Accepted, SqliteStore, SystemClock};

use super::loosening::loosenings;
use super::{AcceptConfig, Config, ConfigChange, read};
use crate::targets::Targets;

struct Held {
    text: String,
    config: Arc<Config>,
    /// The identities that the nodes are bound to, once there is an approver.
    identities: Option<NodeIdentities>,
    /// The file's text, and why it does not hold, if it is valid and another.
    waiting: Option<(String, Vec<String>)>,
}

pub(crate) struct LiveConfig {
    path: PathBuf,
    store: Arc<SqliteStore>,
    pub targets: Arc<Targets>,
    pub foreman: Arc<Foreman>,
    pub steward: Arc<Steward>,
    held: Mutex<Option<Held>>,
}

impl LiveConfig {
    pub fn new(path: PathBuf, store: Arc<SqliteStore>, targets: Arc<Targets>) -> Self {
        Self {
            path,
            store,
            targets,
            foreman: Arc::default(),
            steward: Arc::default(),
            held: Mutex::default(),
        }
    }

    /// While the file is broken this is an error, so nothing starts; the nodes of the last good one stay connected.
    pub fn current(&self) -> Result<Arc<Config>> {
        self.follow(&mut self.held.lock()).map(|held| held.config.clone())
    }

    /// The last good config, without a look at the file.
    pub fn last(&self) -> Option<Arc<Config>> {
        self.held.lock().as_ref().map(|held| held.config.clone())
    }

    /// What the file says, whether or not it holds.
    pub fn written(&self) -> Result<Config> {
        Config::parse(&self.path, &read(&self.path)?)
    }

    /// Whether the nodes are known, from this config or from an earlier one.
    pub fn knows_nodes(&self) -> Result<()> {
        self.current().map(drop).or_else(|error| self.last().map(drop).ok_or(error))
    }

    /// Brings `slot` up to date with the file.
    fn follow<'a>(&self, slot: &'a mut Option<Held>) -> Result<&'a mut Held> {
        let held = match slot {
            Some(held) => held,
            None => slot.insert(self.load()?),
        };
        let text = read(&self.path)?;
        if held.text == text {
            held.waiting = None;
        } else if held.waiting.as_ref().is_none_or(|(waiting, _)| *waiting != text) {
            let config = Config::parse(&self.path, &text)?;
            let is_guarded = !held.config.policy.approvers.is_empty();
            let loosens = if is_guarded { loosenings(&held.text, &text) } else { Vec::new() };
            if loosens.is_empty() {
                *held = self.adopt(config, text, held.identities.clone())?;
            } else {
                held.waiting = Some((text, loosens));
            }
        }
        Ok(held)
    }

    fn load(&self) -> Result<Held> {
        let accepted = self.store.accepted_config()?;
        let text = accepted.as_ref().map_or_else(|| read(&self.path), |accepted| self.text_of(accepted))?;
        let config = Config::parse(&self.path, &text)?;
        match accepted.and_then(|accepted| accepted.nodes) {
            Some(identities) => Ok(self.install(config, text, Some(identities))),
            None => self.adopt(config, text, None),
        }
    }

    /// Puts a config into effect without a signature. Its nodes keep their `identities`. There are none at the first
    /// enrolment, and after an upgrade from a version that bound none; the nodes are then bound to what they resolve to.
    fn adopt(&self, config: Config, text: String, identities: Option<NodeIdentities>) -> Result<Held> {
        // A config with no approver guards nothing, so it need not be stored.
        if config.policy.approvers.is_empty() {
            return Ok(self.install(config, text, None));
        }
        let mut identities = identities.unwrap_or_else(|| config.resolve_identities());
        identities.retain(|name, _| config.nodes.contains_key(name));
        self.store.accept_config(&text, &identities, None)?;
        Ok(self.install(config, text, Some(identities)))
    }

    fn text_of(&self, accepted: &Accepted) -> Result<String> {
        let from_file = || read(&self.path).ok().filter(|text| sha256(text.as_bytes()) == accepted.sha256);
        accepted.text.clone().or_else(from_file).ok_or_else(|| {
            let message = "the database's copy of the accepted config was changed or removed";
            let fix =
                format!("Restore {} to the text with the SHA-256 {}.", self.path.display(), accepted.sha256);
            Error::new(ErrorCode::Config, message, fix)
        })
    }

    fn install(&self, config: Config, text: String, identities: Option<NodeIdentities>) -> Held {
        // The last approver may have been removed.
        let identities = identities.filter(|_| !config.policy.approvers.is_empty());
        self.targets.ssh.bind_identities(identities.clone());
        self.targets.ssh.configure(config.ssh_config.clone(), config.nodes.clone());
        self.targets.sandbox.configure(config.sandbox.clone());
        self.foreman.configure(config.delegate.clone());
        self.steward.configure(config.deploy.clone());
        Held { text, config: Arc::new(config), identities, waiting: None }
    }

    /// What every caller is told while a change waits.
    pub fn warning(&self) -> Option<String> {
        let held = self.held.lock();
        let (_, loosens) = held.as_ref()?.waiting.as_ref()?;
        Some(format!(
            "The config file is not in effect, since it changes {}. The accepted config holds until a person runs `runward config accept`.",
            runward_core::text::clip(&loosens.join(", "), 300)
        ))
    }

    fn read_last_acceptance_hash(&self) -> Result<String> {
        Ok(self.store.accepted_config()?.map(|accepted| accepted.entry).unwrap_or_default())
    }

    /// Returns the difference between what is accepted and the config file, ssh_config and known_hosts as they are now.
    pub async fn find_change(&self) -> Result<Option<ConfigChange>> {
        let mut change = {
            let mut slot = self.held.lock();
            let held = self.follow(&mut slot)?;
            let Some(accepted_nodes) = held.identities.clone() else { return Ok(None) };
            let (proposed, loosens) = held.waiting.clone().unwrap_or_else(|| (held.text.clone(), Vec::new()));
            let after = self.read_last_acceptance_hash()?;
            ConfigChange {
                accepted: held.text.clone(),
                proposed,
                loosens,
                after,
                accepted_nodes,
                ..Default::default()
            }
        };
        let config = Arc::new(Config::parse(&self.path, &change.proposed)?);
        change.propose_nodes(config.nodes.keys(), &config.clone().resolve_identities_in_background().await);
        Ok(Some(change).filter(|change| !change.loosens.is_empty()))
    }

    /// Only an approver of the config that is in effect can accept the next. Returns the approver's name.
    pub async fn accept(&self, AcceptConfig { expires_at, signature }: AcceptConfig) -> Result<String> {
        let invalid = |message: String| {
            Error::new(
                ErrorCode::ApprovalInvalid,
                message,
                "Run `runward config accept` again, to see the file as it is now.",
            )
        };
        let change = self.find_change().await?.ok_or_else(|| invalid("no change waits any more".into()))?;
        let mut slot = self.held.lock();
        let held = self.follow(&mut slot)?;
        if self.read_last_acceptance_hash()? != change.after {
            return Err(invalid("another config was accepted in the meantime".into()));
        }
        if !runward_core::is_in_date(expires_at, SystemClock.now()) {
            return Err(invalid("the signature has expired, or would last over an hour".into()));
        }
        let approver = held.config.policy.verify(&change.statement(expires_at), &signature);
        let approver = approver.map_err(|error| invalid(error.message))?;
        let config = Config::parse(&self.path, &change.proposed)?;
        let approval = Approval { approver: approver.clone(), signature, expires_at };
        self.store.accept_config(&change.proposed, &change.proposed_nodes, Some(approval))?;
        *held = self.install(config, change.proposed, Some(change.proposed_nodes));
        Ok(approver)
    }
}

impl Policy for LiveConfig {
    fn judge(&self, action: &Action, stdin: &[u8], caller: &str) -> Result<Verdict> {
        self.current()?.policy.judge(action, stdin, caller)
    }

    fn build_prelude(&self, action: &Action, stdin: &[u8], caller: &str) -> Result<Option<String>> {
        self.current()?.policy.build_prelude(action, stdin, caller)
    }

    fn verify(&self, statement: &str, signature: &str) -> Result<String> {
        self.current()?.policy.verify(statement, signature)
    }

    fn time_limit(&self, action: &Action, caller: &str) -> Result<Option<u64>> {
        self.current()?.policy.time_limit(action, caller)
    }

    fn ration(&self, action: &Action, caller: &str, usage: &dyn Usage) -> Result<Option<Verdict>> {
        self.current()?.policy.ration(action, caller, usage)
    }

    fn withheld(&self, action: &Action, caller: &str, is_approved: bool) -> Result<Vec<String>> {
        self.current()?.policy.withheld(action, caller, is_approved)
    }

    fn check_pattern(&self, pattern: &str) -> Result<()> {
        self.current()?.policy.check_pattern(pattern)
    }

    fn is_answered_by(
        &self,
        patterns: &[String],
        action: &Action,
        stdin: &[u8],
        caller: &str,
    ) -> Result<bool> {
        self.current()?.policy.is_answered_by(patterns, action, stdin, caller)
    }
}
