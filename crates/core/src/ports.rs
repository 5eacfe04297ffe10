//! The ports for storage, policy and time. [`Executor`] has a file of its own.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::{
    Action, App, Delegator, Deployer, Entry, Error, ErrorCode, Evidence, Executor, Files, Grant, Id, Kind,
    Offsets, Result, Run, RunBrief, Sample, Secret, Session, State, Stream, Verdict,
};

/// All that core needs from the world.
#[derive(Clone)]
pub struct Ports {
    /// Does the work.
    pub executor: Arc<dyn Executor>,
    /// Remembers.
    pub store: Arc<dyn Store>,
    /// Decides.
    pub policy: Arc<dyn Policy>,
    /// Tells the time.
    pub clock: Arc<dyn Clock>,
    /// Keeps the secrets that runs may ask for.
    pub secrets: Option<Arc<dyn Secrets>>,
    /// Pushes and pulls.
    pub files: Option<Arc<dyn Files>>,
    /// Sees delegations through.
    pub delegator: Option<Arc<dyn Delegator>>,
    /// Deploys apps.
    pub deployer: Option<Arc<dyn Deployer>>,
    /// Tells a person what waits and what has ended.
    pub notifier: Option<Arc<dyn Notifier>>,
}

impl Ports {
    /// The ports that cannot be done without.
    pub fn new(
        executor: Arc<dyn Executor>,
        store: Arc<dyn Store>,
        policy: Arc<dyn Policy>,
        clock: Arc<dyn Clock>,
    ) -> Self {
        Self {
            executor,
            store,
            policy,
            clock,
            secrets: None,
            files: None,
            delegator: None,
            deployer: None,
            notifier: None,
        }
    }
}

/// Decides what may run, and whose signature counts.
pub trait Policy: Send + Sync {
    /// The verdict on `action` with this standard input, for the caller of this label. It is asked again before each attempt to start.
    fn judge(&self, action: &Action, stdin: &[u8], caller: &str) -> Result<Verdict>;

    /// Shell code that must run before the command, in the same shell, for a verdict without an approval to be safe.
    fn build_prelude(&self, _action: &Action, _stdin: &[u8], _caller: &str) -> Result<Option<String>> {
        Ok(None)
    }

    /// The name of the approver who made `signature` over `statement`, or why it does not count.
    fn verify(&self, statement: &str, signature: &str) -> Result<String>;

    /// The longest that `action` may run. It gets this limit if it names none.
    fn time_limit(&self, _action: &Action, _caller: &str) -> Result<Option<u64>> {
        Ok(None)
    }

    /// A refusal, if `action` would exceed a quota. No other run is admitted while this is asked.
    fn ration(&self, _action: &Action, _caller: &str, _usage: &dyn Usage) -> Result<Option<Verdict>> {
        Ok(None)
    }

    /// Patterns of paths on the target, with `*` and `?`, that a transfer must leave out with all below them.
    fn withheld(&self, _action: &Action, _caller: &str, _is_approved: bool) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Checks that a grant can hold this pattern of commands.
    fn check_pattern(&self, _pattern: &str) -> Result<()> {
        Err(Error::new(ErrorCode::Unsupported, "this policy has no grants", "Approve each run."))
    }

    /// Whether a grant of these patterns settles all that [`Policy::judge`] asks about.
    fn is_answered_by(
        &self,
        _patterns: &[String],
        _action: &Action,
        _stdin: &[u8],
        _caller: &str,
    ) -> Result<bool> {
        Ok(false)
    }
}

/// What quotas are counted from.
pub trait Usage {
    /// The present.
    fn now(&self) -> Timestamp;

    /// The runs that are queued or running.
    fn under_way(&self) -> Vec<Arc<Run>>;

    /// The runs that held GPUs and ended at or after `since`.
    fn ended_with_gpus(&self, since: Timestamp) -> Result<Vec<Run>>;
}

/// The values of secrets. Policy says which run may have which.
pub trait Secrets: Send + Sync {
    /// Checks that the secret is set.
    fn check(&self, name: &str) -> Result<()>;

    /// The value for `run`. It stays the same until [`Secrets::release`], across restarts and changes of the secret.
    fn lend(&self, run: &Id, name: &str) -> Result<Secret>;

    /// All that must be masked in what comes from `target`: what runs there may have, and what `run` was lent.
    fn hidden(&self, target: &str, run: Option<&Id>) -> Vec<Secret>;

    /// Keeps any text for `owner` as it keeps a secret, until [`Secrets::release`].
    fn keep(&self, owner: &Id, text: &Secret) -> Result<()>;

    /// That text.
    fn kept(&self, owner: &Id) -> Result<Secret>;

    /// Forgets what `run` was lent, or has had kept.
    fn release(&self, run: &Id);

    /// Calls [`Secrets::release`] for each owner that `is_orphan` selects.
    fn release_orphans(&self, _is_orphan: crate::OrphanFilter<'_>) {}
}

/// Gets a person's attention.
pub trait Notifier: Send + Sync {
    /// A run has begun to wait for approval, or has ended. It must return at once, and call nothing in core.
    fn tell(&self, run: &RunBrief, caller: &str);
}

/// The time.
#[async_trait]
pub trait Clock: Send + Sync {
    /// The wall clock.
    fn now(&self) -> Timestamp;

    /// Returns after `duration`.
    async fn sleep(&self, duration: Duration);
}

/// Which runs to list. Every field that is set must match.
#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    /// Of this session.
    pub session: Option<Id>,
    /// Requested by the caller of this label.
    pub caller: Option<String>,
    /// With this [`Run::name`], ignoring spaces around it.
    pub name: Option<String>,
    /// On the target of this name.
    pub target: Option<String>,
    /// In one of these states; empty for any.
    pub states: Vec<State>,
    /// Of this kind.
    pub kind: Option<Kind>,
    /// Requested at or after this time.
    pub since: Option<Timestamp>,
    /// Requested before this time.
    pub until: Option<Timestamp>,
    /// Without the steps of other runs, unless they wait for a person.
    pub without_steps: bool,
    /// Only those that [`Run::is_unsealed`].
    pub unsealed: bool,
    /// Whose [`Run::gpus_until`] is at or after this time.
    pub gpus_since: Option<Timestamp>,
}

/// Keeps runs, sessions, output and evidence for one [`crate::Runward`] at a time.
///
/// A method that takes evidence writes it together with its change, durably, or writes nothing. Lists are newest
/// first; each item comes with a position, and `before` takes one to go on from.
pub trait Store: Send + Sync {
    /// Adds a run with its standard input, and its session if that is new.
    fn create_run(&self, run: &Run, stdin: &[u8], session: &Session, evidence: &[Evidence]) -> Result<()>;

    /// Replaces a run's record.
    fn update_run(&self, run: &Run, evidence: &[Evidence]) -> Result<()>;

    /// Replaces the records of `runs` and appends `evidence`. A store should do this in one transaction.
    fn update_runs(&self, runs: &[Arc<Run>], evidence: &[Evidence]) -> Result<()> {
        runs.iter().try_for_each(|run| self.update_run(run, &[]))?;
        self.record(evidence)
    }

    /// Removes runs with their input, output and samples. Their evidence stays.
    fn remove_runs(&self, runs: &[Id], evidence: &[Evidence]) -> Result<()>;

    /// Erases what its files still hold of the variables and stdin of removed runs and sessions.
    fn purge_removed_data(&self) -> Result<()> {
        Ok(())
    }

    /// Whether it has a trace of this run that outlasts a loss of its records.
    fn has_started_run(&self, _id: &Id) -> bool {
        false
    }

    /// The run with this id.
    fn run(&self, id: &Id) -> Result<Option<Run>>;

    /// The run that was requested with this idempotency key.
    fn run_with_key(&self, key: &str) -> Result<Option<Id>>;

    /// Up to two ids of runs that start with `prefix`.
    fn run_ids(&self, prefix: &str) -> Result<Vec<Id>>;

    /// Up to `limit` runs that match.
    fn runs(&self, filter: &RunFilter, before: Option<u64>, limit: usize) -> Result<Vec<(u64, Run)>>;

    /// Adds a session, or replaces its record.
    fn save_session(&self, session: &Session) -> Result<()>;

    /// Removes a session, unless it has a run.
    fn remove_session(&self, id: &Id) -> Result<()>;

    /// The session with this id.
    fn session(&self, id: &Id) -> Result<Option<Session>>;

    /// Up to two ids of sessions that start with `prefix`.
    fn session_ids(&self, prefix: &str) -> Result<Vec<Id>>;

    /// Up to `limit` sessions.
    fn sessions(&self, before: Option<u64>, limit: usize) -> Result<Vec<(u64, Session)>>;

    /// Adds a grant, or replaces its record.
    fn save_grant(&self, grant: &Grant, evidence: &[Evidence]) -> Result<()>;

    /// The grants that expire after `now`, revoked and used-up ones too.
    fn grants(&self, now: Timestamp) -> Result<Vec<Grant>>;

    /// Adds an app's record for one environment, or replaces it.
    fn save_app(&self, app: &App) -> Result<()>;

    /// Removes it.
    fn remove_app(&self, app: &App) -> Result<()>;

    /// The records of the app of this name, or of all, by name and environment.
    fn apps(&self, name: Option<&str>) -> Result<Vec<App>>;

    /// The standard input of a run that has one.
    fn stdin(&self, run: &Id) -> Result<Vec<u8>>;

    /// Writes output at `offset`, which is never past the stream's length.
    fn write_output(&self, run: &Id, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()>;

    /// Exactly `length` bytes of output at `offset`.
    fn read_output(&self, run: &Id, stream: Stream, offset: u64, length: usize) -> Result<Vec<u8>>;

    /// How much output is kept.
    fn output_length(&self, run: &Id) -> Result<Offsets>;

    /// Adds samples of a run's cards. Those that it has already are left as they are.
    fn add_samples(&self, run: &Id, samples: &[Sample]) -> Result<()>;

    /// The samples of a run's cards, oldest first.
    fn samples(&self, run: &Id) -> Result<Vec<Sample>>;

    /// Adds evidence that comes with no change.
    fn record(&self, evidence: &[Evidence]) -> Result<()>;

    /// Up to `limit` entries, of one run or of all. An entry's position is its sequence number.
    fn evidence(&self, run: Option<&Id>, before: Option<u64>, limit: usize) -> Result<Vec<Entry>>;
}
