//! Tells the proxy what the operator allows, and which runs are under way.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use runward_core::{Budget, Ending, Error, ErrorCode, Id, Observer, Result, Stream, sha256, text};
use runward_proxy::{Credential, Egress, Grant, Keeper, ModelAccess, Tether};
use tokio::sync::watch;

use crate::launch::proxy_address;
use crate::{Settings, Vault, notes};

pub(crate) type LiveSettings = Arc<Mutex<Arc<Settings>>>;

pub(crate) fn credential(settings: &Settings, name: &str) -> Result<Arc<Credential>> {
    settings.credentials.get(name).cloned().ok_or_else(|| {
        let (name, known) = (
            text::clip(name, 64),
            settings.credentials.keys().map(String::as_str).collect::<Vec<_>>().join(", "),
        );
        let known = if known.is_empty() { known } else { format!("Name one of: {known}. ") };
        let fix = format!("{known}A person adds one as [credentials.{name}] in runward's config.");
        Error::new(ErrorCode::NotFound, format!("there is no credential named {name:?}"), fix)
    })
}

struct Passenger {
    directory: PathBuf,
    /// Digests of its tokens, so that comparing one takes no telling time.
    tokens: BTreeMap<String, String>,
    /// The credential that reaches only one model, and that model.
    model: Option<(String, String)>,
    budget: Option<Budget>,
    observer: Arc<dyn Observer>,
    life: watch::Sender<()>,
}

/// One sandbox's way out.
pub(crate) struct Gate {
    settings: LiveSettings,
    vault: Vault,
    runs: Mutex<HashMap<Id, Passenger>>,
}

impl Gate {
    pub fn new(settings: LiveSettings, vault: Vault) -> Self {
        Self { settings, vault, runs: Mutex::default() }
    }

    /// Honours the run's tokens until the returned observer is told of its end, or is dropped.
    pub fn admit(
        self: &Arc<Self>,
        run: &Id,
        directory: PathBuf,
        tokens: &BTreeMap<String, String>,
        model: Option<(String, String)>,
        budget: Option<Budget>,
        observer: Arc<dyn Observer>,
    ) -> Arc<dyn Observer> {
        let tokens = tokens.iter().map(|(name, token)| (name.clone(), sha256(token.as_bytes()))).collect();
        let passenger = Passenger {
            directory: directory.clone(),
            tokens,
            model,
            budget,
            observer: observer.clone(),
            life: watch::Sender::new(()),
        };
        self.runs.lock().insert(run.clone(), passenger);
        Arc::new(Admitted { gate: self.clone(), run: run.clone(), directory, observer })
    }
}

impl Keeper for Gate {
    fn egress(&self) -> Arc<Egress> {
        self.settings.lock().egress.clone()
    }

    fn blocked(&self, via: IpAddr, sentence: &str) {
        let runs = self.runs.lock();
        // A request of what an earlier run left running is news to those that are under way.
        let own = runs.keys().find(|run| proxy_address(run) == via);
        for (_, passenger) in runs.iter().filter(|(run, _)| own.is_none_or(|own| own == *run)) {
            notes::add(&passenger.directory, sentence);
        }
    }

    fn grant(&self, name: &str, token: &str) -> Result<Option<Grant>> {
        let (runs, digest) = (self.runs.lock(), sha256(token.as_bytes()));
        let Some(holder) = runs.values().find(|run| run.tokens.get(name) == Some(&digest)) else {
            return Ok(None);
        };
        let (credential, observer, name) =
            (credential(&self.settings.lock(), name)?, holder.observer.clone(), name.to_owned());
        let access = match &holder.model {
            Some((provider, model)) => (*provider == name).then(|| ModelAccess::Only(model.clone())),
            None => holder.budget.clone().map(ModelAccess::Budgeted),
        };
        let tether = access.map(|access| {
            let request_observer = observer.clone();
            let usage_observer = observer.clone();
            let name = name.clone();
            Tether {
                access,
                record: Box::new(move |request| request_observer.record_model_request(&name, &request)),
                report: Box::new(move |used| usage_observer.spends(used)),
            }
        });
        let record = Box::new(move |request: String| observer.uses(&name, &request));
        Ok(Some(Grant {
            secret: credential.secret.as_deref().map(|secret| self.vault.get(secret)).transpose()?,
            tether,
            credential,
            record,
            life: holder.life.subscribe(),
        }))
    }
}

struct Admitted {
    gate: Arc<Gate>,
    run: Id,
    directory: PathBuf,
    observer: Arc<dyn Observer>,
}

impl Observer for Admitted {
    fn running(&self, age: Duration) {
        self.observer.running(age);
    }

    fn output(&self, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()> {
        self.observer.output(stream, offset, bytes)
    }

    fn ended(&self, ending: Ending) {
        self.gate.runs.lock().remove(&self.run);
        self.observer.ended(Ending { notes: notes::read(&self.directory), ..ending });
    }
}

impl Drop for Admitted {
    fn drop(&mut self) {
        self.gate.runs.lock().remove(&self.run);
    }
}
