//! Runs that are in use, in memory: one shared copy each, changed only through [`Tracked::record`].

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use jiff::Timestamp;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, watch};

use crate::samples::Activity;
use crate::{
    Error, Event, Evidence, Id, Offsets, Ports, Process, Progress, Result, Run, RunFilter, State, Stream,
    Usage, Wait, limits,
};

/// Whether news of a run is getting through.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Contact {
    /// Its supervisor is asking.
    Pending,
    Good,
    Broken(Error),
}

/// A run and what is known of it only in memory.
#[derive(Clone, Debug)]
pub(crate) struct Live {
    pub run: Arc<Run>,
    /// The output that the store holds.
    pub stored: Offsets,
    pub contact: Contact,
    /// Why the output is not being stored.
    pub output_trouble: Option<Error>,
    /// Why the store is behind `run`, and the evidence that it still lacks.
    pub unsaved: Option<(Error, Vec<Evidence>)>,
    /// The evidence of changes that wait for [`Ledger::commit_deferred`].
    pub deferred: Vec<Evidence>,
    /// Why the run would not outlive its connection.
    pub fragile: Option<Error>,
    /// False only where it is certain that no start was ever sent.
    pub maybe_sent: bool,
    pub supervised: bool,
    pub progress: Option<Progress>,
    /// It only counts while the run is queued.
    pub wait: Option<Wait>,
    pub is_suspended: bool,
    /// Unknown until its samples are first fetched.
    pub activity: Option<Activity>,
}

impl Live {
    pub fn new(run: Run, stored: Offsets) -> Self {
        Self {
            maybe_sent: run.state != State::AwaitingApproval && !run.is_held_back(),
            run: Arc::new(run),
            stored,
            contact: Contact::Good,
            output_trouble: None,
            unsaved: None,
            deferred: Vec::new(),
            fragile: None,
            supervised: false,
            progress: None,
            wait: None,
            is_suspended: false,
            activity: None,
        }
    }

    /// Over, with all of its output here.
    pub fn is_complete(&self) -> bool {
        self.run.outcome.as_ref().is_some_and(|outcome| self.stored.covers(outcome.output))
    }

    /// Over, with all of its output here that can be had for now.
    pub fn is_settled(&self) -> bool {
        self.is_complete() || (self.run.state.is_final() && self.trouble().is_some())
    }

    /// The evidence that the store lacks, oldest first.
    fn list_unstored_evidence(&self) -> Vec<Evidence> {
        self.unsaved.iter().flat_map(|(_, evidence)| evidence).chain(&self.deferred).cloned().collect()
    }

    pub fn waits_for(&self) -> Option<&Wait> {
        self.wait.as_ref().filter(|_| self.run.state == State::Queued)
    }

    /// Up to `most` stored bytes at `from`.
    pub fn read(&self, ports: &Ports, stream: Stream, from: u64, most: u64) -> Result<Vec<u8>> {
        match self.stored[stream].saturating_sub(from).min(most) {
            0 => Ok(Vec::new()),
            length => ports.store.read_output(&self.run.id, stream, from, length as usize),
        }
    }

    pub fn trouble(&self) -> Option<&Error> {
        match &self.contact {
            Contact::Broken(error) => Some(error),
            _ => self.output_trouble.as_ref(),
        }
    }
}

/// What to do when the store refuses a change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unsaved {
    /// A decision that is not stored was not made.
    Refuse,
    /// A fact holds all the same, and is stored when that becomes possible.
    Keep,
    /// Like `Keep`, but the change is stored by [`Ledger::commit_deferred`] or by the run's next change. A synced
    /// commit takes milliseconds, which is too long for each of a thousand runs that change together.
    Defer,
}

pub(crate) struct Tracked {
    pub id: Id,
    pub live: watch::Sender<Live>,
    /// Cuts the supervisor's pause short.
    pub retry: Notify,
    /// See [`Ledger::commit_guard`].
    commit_guard: Arc<RwLock<()>>,
    ports: Ports,
}

impl Tracked {
    pub fn now(&self) -> Live {
        self.live.borrow().clone()
    }

    /// Applies the events that `decide` gives for the current record, and stores them as evidence with it.
    pub fn record(
        &self,
        unsaved: Unsaved,
        decide: impl FnOnce(&mut Run) -> Result<Vec<Event>>,
    ) -> Result<()> {
        let _guard = (unsaved != Unsaved::Defer).then(|| self.commit_guard.read());
        let mut result = Ok(());
        self.live.send_if_modified(|live| {
            let changed = self.change(live, unsaved, decide);
            result = changed.clone().map(drop);
            changed.unwrap_or(false)
        });
        result
    }

    fn change(
        &self,
        live: &mut Live,
        unsaved: Unsaved,
        decide: impl FnOnce(&mut Run) -> Result<Vec<Event>>,
    ) -> Result<bool> {
        let mut run = Run::clone(&live.run);
        let mut new_evidence = Vec::new();
        for event in decide(&mut run)? {
            run.apply(&event)?;
            new_evidence.push(Evidence { at: self.ports.clock.now(), run_id: Some(self.id.clone()), event });
        }
        if unsaved == Unsaved::Defer {
            // Only a change with an event can be deferred.
            if new_evidence.is_empty() {
                return Ok(false);
            }
            live.deferred.extend(new_evidence);
        } else {
            let evidence = [live.list_unstored_evidence(), new_evidence].concat();
            if evidence.is_empty() && live.unsaved.is_none() && run == *live.run {
                return Ok(false);
            }
            live.unsaved = match self.ports.store.update_run(&run, &evidence) {
                Ok(()) => None,
                Err(error) if unsaved != Unsaved::Refuse => Some((error, evidence)),
                Err(error) => return Err(error),
            };
            live.deferred.clear();
        }
        if run.state.is_final() && !live.run.state.is_final() {
            self.ports.notify(&run);
        }
        live.run = Arc::new(run);
        Ok(true)
    }

    pub fn set_leftovers(&self, mut processes: Vec<Process>) {
        processes.truncate(limits::LISTED_PROCESSES);
        // Without a change, this must not commit the run's deferred changes on their own.
        if self.live.borrow().run.outcome.as_ref().is_none_or(|outcome| outcome.left_running == processes) {
            return;
        }
        drop(self.record(Unsaved::Keep, |run| {
            if let Some(outcome) = &mut run.outcome {
                outcome.left_running = processes;
            }
            Ok(Vec::new())
        }));
    }

    pub fn set_contact(&self, contact: Contact) {
        self.live.send_if_modified(|live| std::mem::replace(&mut live.contact, contact) != live.contact);
    }

    pub fn set_wait(&self, wait: Option<Wait>) {
        self.live.send_if_modified(|live| std::mem::replace(&mut live.wait, wait) != live.wait);
    }

    pub fn progress_sink(self: &Arc<Self>) -> Arc<dyn Fn(Progress) + Send + Sync> {
        let tracked = self.clone();
        Arc::new(move |progress| tracked.live.send_modify(|live| live.progress = Some(progress)))
    }

    /// Returns once `ready` holds.
    pub async fn until(&self, ready: impl FnMut(&Live) -> bool) {
        // It cannot fail, since `self` holds the sender.
        drop(self.live.subscribe().wait_for(ready).await);
    }
}

pub(crate) struct Ledger {
    runs: Mutex<HashMap<Id, Weak<Tracked>>>,
    /// Keeps a run's own commit from overtaking [`Ledger::commit_deferred`], which would then store an older record.
    commit_guard: Arc<RwLock<()>>,
    ports: Ports,
}

impl Ledger {
    pub fn new(ports: Ports) -> Self {
        Self { runs: Mutex::default(), commit_guard: Arc::default(), ports }
    }

    /// The shared copy of a run, made by `load` if nobody holds one.
    pub fn track(&self, id: &Id, load: impl FnOnce() -> Result<Live>) -> Result<Arc<Tracked>> {
        let mut runs = self.runs.lock();
        if let Some(tracked) = runs.get(id).and_then(Weak::upgrade) {
            return Ok(tracked);
        }
        let live = watch::Sender::new(load()?);
        let tracked = Arc::new(Tracked {
            id: id.clone(),
            live,
            retry: Notify::new(),
            commit_guard: self.commit_guard.clone(),
            ports: self.ports.clone(),
        });
        if runs.len() == runs.capacity() {
            runs.retain(|_, run| run.strong_count() > 0);
        }
        runs.insert(id.clone(), Arc::downgrade(&tracked));
        Ok(tracked)
    }

    /// Stores all deferred changes in one transaction. If that fails, they stay in memory as with [`Unsaved::Keep`].
    pub fn commit_deferred(&self) {
        let _guard = self.commit_guard.write();
        let mut changed_runs = self.all();
        changed_runs.retain(|tracked| !tracked.live.borrow().deferred.is_empty());
        if changed_runs.is_empty() {
            return;
        }
        let snapshots: Vec<_> = changed_runs.iter().map(|tracked| tracked.now()).collect();
        let runs: Vec<_> = snapshots.iter().map(|live| live.run.clone()).collect();
        let evidence: Vec<_> = snapshots.iter().flat_map(Live::list_unstored_evidence).collect();
        let error = self.ports.store.update_runs(&runs, &evidence).err();
        for (tracked, snapshot) in changed_runs.iter().zip(snapshots) {
            tracked.live.send_modify(|live| {
                live.deferred.drain(..snapshot.deferred.len());
                live.unsaved = error.clone().map(|error| (error, snapshot.list_unstored_evidence()));
            });
        }
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Tracked>> {
        self.runs.lock().get(id).and_then(Weak::upgrade)
    }

    pub fn all(&self) -> Vec<Arc<Tracked>> {
        self.runs.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub fn unfinished(&self) -> impl Iterator<Item = Arc<Run>> + use<> {
        self.all().into_iter().map(|tracked| tracked.now().run).filter(|run| !run.state.is_final())
    }
}

impl Usage for Ledger {
    fn now(&self) -> Timestamp {
        self.ports.clock.now()
    }

    fn under_way(&self) -> Vec<Arc<Run>> {
        self.unfinished().filter(|run| run.state != State::AwaitingApproval).collect()
    }

    fn ended_with_gpus(&self, since: Timestamp) -> Result<Vec<Run>> {
        let filter = RunFilter { gpus_since: Some(since), ..RunFilter::default() };
        Ok(self.ports.store.runs(&filter, None, usize::MAX)?.into_iter().map(|(_, run)| run).collect())
    }
}
