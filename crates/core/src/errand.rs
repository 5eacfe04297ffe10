//! The steps of an order about an app. They are what was judged and approved with it, so they are no runs of their
//! own: each starts under its run's authority, once, and leaves its output and evidence there.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::ledger::Unsaved;
use crate::news::News;
use crate::{
    Action, Authorized, End, Ending, Error, ErrorCode, Event, Host, Id, Input, Observer, Offsets, Result,
    Run, Secret, Stage, Stream, Transfer, Transferred, check_host_key, limits,
};

/// Bytes of an errand's stderr that are kept.
const FACTS: usize = 256 << 10;
const BEGUN: &str = "begun ";

/// A shell line for one of a deployment's targets. Its stdout goes to the run's, and its stderr to the conductor.
#[derive(Clone, Debug, Default)]
pub struct Errand {
    /// What it is called in the evidence. With its target, this finds it again.
    pub name: String,
    /// The line.
    pub line: String,
    /// Its input.
    pub stdin: Vec<u8>,
    /// Variables whose values must be stored nowhere.
    pub secrets: Vec<(String, Secret)>,
    /// Its time limit.
    pub timeout_seconds: Option<u64>,
    /// Whether it puts things back in order, and so runs although the run is being stopped.
    pub is_undoing: bool,
}

/// What has come of an [`Errand`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Returned {
    /// Its exit code, or why it has none of its own.
    pub exit: Option<Result<i32, String>>,
    /// Its stderr.
    pub facts: String,
    /// What its sandbox has blocked or killed.
    pub notes: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Begun {
    id: Id,
    target: String,
    at: Timestamp,
    /// Where its output starts in the run's.
    offset: u64,
}

struct Listener {
    news: Arc<News>,
    offset: u64,
    facts: Mutex<Vec<u8>>,
    ending: Mutex<Option<Ending>>,
}

impl Observer for Listener {
    fn running(&self, _age: Duration) {
        self.news.running(Duration::ZERO);
    }

    fn output(&self, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()> {
        if stream == Stream::Stdout {
            return self.news.output(stream, self.offset + offset, bytes);
        }
        let mut facts = self.facts.lock();
        let (known, room) = ((facts.len() as u64).saturating_sub(offset), FACTS.saturating_sub(facts.len()));
        facts.extend(bytes.iter().skip(known as usize).take(room));
        Ok(())
    }

    fn ended(&self, ending: Ending) {
        *self.ending.lock() = Some(ending);
    }
}

impl Run {
    /// The ids of its script steps on the target `target_name`.
    pub(crate) fn list_step_ids(&self, target_name: &str) -> Result<Vec<Id>> {
        let mut step_ids = Vec::new();
        for key in self.journal.keys().filter(|key| key.starts_with(BEGUN)) {
            let step = self.read_journal::<Begun>(key)?;
            step_ids.extend(step.filter(|step| step.target == target_name).map(|step| step.id));
        }
        Ok(step_ids)
    }
}

impl Stage {
    /// Checks that a target is one of the deployment's, is still what was judged, and answers.
    pub async fn reach(&self, run: &Authorized, Host { target, host_keys }: &Host) -> Result<()> {
        let (executor, name) = (&self.ports().executor, &target.name);
        let refuse =
            |message| Err(Error::new(ErrorCode::Conflict, message, "Check the node, and request it again."));
        let mut hosts = run.action().deployment.iter().flat_map(|deployment| &deployment.site.hosts);
        if !hosts.any(|host| host.target == *target && host.host_keys == *host_keys)
            || executor.locate(name).await? != *target
        {
            return refuse(format!("{name} is no longer the target that was judged"));
        }
        let reach = self.runward.in_time(name, executor.reach(target)).await?;
        check_host_key(name, reach.host_key.as_deref(), host_keys).or_else(|error| refuse(error.message))?;
        reach.fragile.filter(|_| run.action().kind.makes_live()).map_or(Ok(()), Err)
    }

    /// Puts a release's files in a snapshot on a target. `None` if the run is being stopped.
    pub async fn upload(
        &self,
        run: &Authorized,
        host: &Host,
        files: &Transfer,
    ) -> Result<Option<Transferred>> {
        self.reach(run, host).await?;
        let Host { target, host_keys } = host.clone();
        let action = Action { target, host_keys, transfer: Some(files.clone()), ..run.action().clone() };
        let own = self.tracked.now().run;
        let withheld = self.ports().policy.withheld(&action, &own.caller, own.approval.is_some())?;
        let step =
            run.step(run.id().clone(), action, Vec::new(), Vec::new(), Duration::ZERO).withholding(withheld);
        let progress = self.tracked.progress_sink();
        let carried = tokio::select! {
            biased;
            () = self.stopping() => Ok(None),
            carried = self.runward.files()?.carry(&step, progress) => carried.map(|(report, _)| Some(report)),
        };
        self.tracked.live.send_modify(|live| live.progress = None);
        carried
    }

    /// Does an errand unless it was done before. One that a stop has kept from starting has no `exit`.
    pub async fn send(&self, run: &Authorized, host: &Host, errand: Errand) -> Result<Returned> {
        let (ports, target) = (self.ports(), &host.target);
        let key = format!("{} on {}", errand.name, target.name);
        if let Some(returned) = self.read_journal(&key)? {
            return Ok(returned);
        }
        let (begun_key, now) = (format!("{BEGUN}{key}"), ports.clock.now());
        if self.is_stopping() && !errand.is_undoing && self.read_journal::<Begun>(&begun_key)?.is_none() {
            return Ok(Returned::default());
        }
        self.reach(run, host).await?;
        let end = self.news.end(Stream::Stdout);
        let begin =
            async { Ok(Begun { id: Id::random()?, target: target.name.clone(), at: now, offset: end }) };
        let Begun { id, at, offset, .. } = self.remember(&begun_key, begin).await?;
        let action = Action {
            stdin: Input::of(&errand.stdin),
            timeout_seconds: errand.timeout_seconds,
            sandbox: run.action().deployment.as_ref().and_then(|deployment| deployment.site.sandbox.clone()),
            deployment: run.action().deployment.clone(),
            ..Action::new(target.clone(), errand.line)
        };
        let step =
            run.step(id.clone(), action, errand.stdin, errand.secrets, at.duration_until(now).unsigned_abs());
        let (facts, ending) = Default::default();
        let listener = Arc::new(Listener { news: self.news.clone(), offset: offset.min(end), facts, ending });
        let _attention = ports.executor.attend(target);
        let stop = async {
            self.stopping().await;
            ports.executor.stop(target, &id, Duration::from_secs(limits::STEP_GRACE_SECONDS)).await?;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            started = ports.executor.start(&step, Offsets::default(), listener.clone()) => started,
            failed = stop, if !errand.is_undoing => failed,
        }?;
        let silent = || Error::unreachable(&target.name, "it did not say how a step has ended");
        let Ending { end, notes, .. } = listener.ending.lock().take().ok_or_else(silent)?;
        let exit = match end {
            End::Exited(code) => Ok(code),
            End::TimedOut(_) => Err("its time is up".into()),
            End::Stopped(_) | End::Withdrawn(_) => Err("it was stopped".into()),
            End::Vanished | End::Absent => Err("its process is gone, as after a reboot".into()),
            End::NotStarted(error) => Err(format!("{error}. {}", error.fix.trim_end_matches('.'))),
        };
        self.attest(&errand.name, &target.name, exit == Ok(0))?;
        let facts = String::from_utf8_lossy(&listener.facts.lock()).into_owned();
        self.remember(&key, async { Ok(Returned { exit: Some(exit), facts, notes }) }).await
    }

    /// Puts a step in the evidence.
    pub fn attest(&self, step: &str, target: &str, succeeded: bool) -> Result<()> {
        let event = Event::Stepped { step: step.into(), target: target.into(), succeeded };
        self.tracked.record(Unsaved::Refuse, |_| Ok(vec![event]))
    }
}
