//! Turns what an executor says of a run into events and stored output.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::findings::Scanner;
use crate::ledger::{Contact, Live, Tracked, Unsaved};
use crate::mask::BY_CHANCE;
use crate::{
    End, Ending, Error, Event, Evidence, Kind, Mask, ModelUse, Observer, Offsets, Outcome, Placement, Ports,
    Result, Run, State, Stream, Wait, seal,
};

pub(crate) struct News {
    tracked: Arc<Tracked>,
    ports: Ports,
    /// How the run ends if the target has no record of it.
    pub unstarted: Option<(State, String)>,
    /// Set when the answer comes from another address than the run's, where having no record proves nothing.
    pub moved: Option<Error>,
    /// One for each stream, made at its first output. What one holds back is not stored, so a later attempt to follow
    /// the run fetches it again.
    masks: Mutex<[Option<Mask>; 2]>,
    scanners: Mutex<[Scanner; 2]>,
}

impl News {
    pub fn new(tracked: Arc<Tracked>, ports: Ports, moved: Option<Error>) -> Self {
        Self { tracked, ports, unstarted: None, moved, masks: Mutex::default(), scanners: Mutex::default() }
    }

    fn mask(&self, live: &Live, stream: Stream) -> Result<Mask> {
        let (run, from) = (&live.run, live.stored[stream].saturating_sub(BY_CHANCE as u64));
        let hidden =
            |secrets: &Arc<dyn crate::Secrets>| secrets.hidden(&run.action.target.name, Some(&run.id));
        let mask = Mask::new(self.ports.secrets.as_ref().map(hidden).unwrap_or_default());
        Ok(mask.after(&live.read(&self.ports, stream, from, BY_CHANCE as u64)?))
    }

    /// Stores what follows the bytes that `mask` has taken.
    fn keep(&self, stream: Stream, mask: &mut Mask, new: &[u8]) -> Result<()> {
        let live = self.tracked.now();
        let (stored, end) =
            (live.stored[stream], live.run.outcome.as_ref().map(|outcome| outcome.output[stream]));
        let is_last = end.is_some_and(|end| stored + (mask.held() + new.len()) as u64 >= end);
        let masked = (!mask.is_blank()).then(|| match is_last && live.run.has_leftovers() {
            true => [mask.next(new, false), mask.give_up()].concat(),
            false => mask.next(new, is_last),
        });
        let new = masked.as_deref().unwrap_or(new);
        if live.run.action.kind == Kind::Command {
            self.scan(&live.run, stream, new);
        }
        let written = self.ports.store.write_output(&self.tracked.id, stream, stored, new);
        self.tracked.live.send_modify(|live| {
            live.output_trouble = written.clone().err();
            if written.is_ok() {
                live.stored[stream] = stored + new.len() as u64;
            }
        });
        written
    }

    /// The offset of a stream's next byte.
    pub fn end(&self, stream: Stream) -> u64 {
        self.tracked.now().stored[stream]
            + self.masks.lock()[stream as usize].as_ref().map_or(0, Mask::held) as u64
    }

    fn scan(&self, run: &Run, stream: Stream, masked: &[u8]) {
        let mut findings = run.findings.clone();
        self.scanners.lock()[stream as usize].read(masked, &mut findings);
        if findings != run.findings {
            drop(self.tracked.record(Unsaved::Keep, |run| {
                run.findings = findings;
                Ok(Vec::new())
            }));
        }
    }

    fn ago(&self, age: Option<Duration>) -> Timestamp {
        let now = self.ports.clock.now();
        now.checked_sub(age.unwrap_or_default()).unwrap_or(now)
    }

    fn events(&self, run: &Run, ending: Ending, stored: Offsets) -> Vec<Event> {
        let started_at = run.started_at.unwrap_or_else(|| self.ago(ending.age.or(ending.elapsed)));
        let has_run = !matches!(ending.end, End::Absent | End::Withdrawn(_) | End::NotStarted(_));
        let mut output = ending.output;
        let (state, exit_code, cause) = match ending.end {
            End::Exited(0) => (State::Succeeded, Some(0), None),
            End::Exited(code) => (State::Failed, Some(code), None),
            End::Stopped(code) => (State::Stopped, code, None),
            End::TimedOut(code) => (State::TimedOut, code, None),
            End::NotStarted(error) => (State::Failed, None, Some(crate::summary::explain(&error))),
            End::Withdrawn(cause) => (State::Stopped, None, Some(cause)),
            End::Vanished => (
                State::Lost,
                None,
                Some("Its process is gone and left no exit record, as after a reboot.".into()),
            ),
            End::Absent => {
                output = stored;
                let lost = (
                    State::Lost,
                    "The target has no record of it: its files were removed, or lost in a crash.".into(),
                );
                let stopped = run.stop_grace_seconds.map(|_| (State::Stopped, "It had not started.".into()));
                let unstarted = self.unstarted.clone().or(stopped).filter(|_| run.state == State::Queued);
                let (state, cause) = unstarted.unwrap_or(lost);
                (state, None, Some(cause))
            }
        };
        let now = self.ports.clock.now();
        let ended_at = ending
            .elapsed
            .and_then(|elapsed| started_at.checked_add(elapsed).ok())
            .map_or(now, |end| end.min(now));
        let Ending { output_dropped, left_running, mut notes, .. } = ending;
        if exit_code == Some(127) && run.action.sandbox.is_none() {
            let is_variable = run
                .action
                .command
                .strip_prefix('\'')
                .and_then(|line| line.split_once('='))
                .is_some_and(|(name, _)| crate::quote::is_variable(name));
            notes.push(if is_variable { "Its first word was taken for a program. Give a variable with --env, or quote the whole line.".into() } else { "That code means a program was not found. Commands get the PATH of a login, so activate the program's environment first, or in the node's `setup`.".into() });
        }
        let outcome =
            Outcome { state, ended_at, exit_code, cause, output, output_dropped, left_running, notes };
        let started = (has_run && run.state == State::Queued).then_some(Event::Started { started_at });
        started.into_iter().chain([Event::Ended(outcome)]).collect()
    }
}

impl Observer for News {
    fn queued(&self, wait: Wait) {
        let is_new = |run: &Run| run.state == State::Queued && !run.enqueued;
        if is_new(&self.tracked.now().run) {
            drop(self.tracked.record(Unsaved::Keep, |run| {
                Ok(is_new(run).then_some(Event::Enqueued).into_iter().collect())
            }));
        }
        self.tracked.set_wait(Some(wait));
        self.tracked.set_contact(Contact::Good);
    }

    fn suspended(&self, is_suspended: bool) {
        self.tracked
            .live
            .send_if_modified(|live| std::mem::replace(&mut live.is_suspended, is_suspended) != is_suspended);
    }

    fn placed(&self, placement: Placement) {
        drop(self.tracked.record(Unsaved::Keep, |run| {
            let is_new = !run.state.is_final() && run.placement.as_ref() != Some(&placement);
            Ok(is_new.then_some(Event::Placed(placement)).into_iter().collect())
        }));
    }

    fn running(&self, age: Duration) {
        let started = Event::Started { started_at: self.ago(Some(age)) };
        drop(self.tracked.record(Unsaved::Keep, |run| {
            Ok((run.state == State::Queued).then_some(started).into_iter().collect())
        }));
        self.tracked.set_contact(Contact::Good);
    }

    fn output(&self, stream: Stream, offset: u64, bytes: &[u8]) -> Result<()> {
        let (live, mut masks) = (self.tracked.now(), self.masks.lock());
        let mask = match &mut masks[stream as usize] {
            Some(mask) => mask,
            none => none.insert(self.mask(&live, stream)?),
        };
        let Some(known) = (live.stored[stream] + mask.held() as u64).checked_sub(offset) else {
            return Err(Error::unreachable(&live.run.action.target.name, "it sent output with a gap"));
        };
        let new = usize::try_from(known).ok().and_then(|known| bytes.get(known..));
        new.map_or(Ok(()), |new| self.keep(stream, mask, new))
    }

    fn uses(&self, credential: &str, request: &str) -> Result<()> {
        let event = Event::CredentialUsed { credential: credential.into(), request: request.into() };
        self.ports.store.record(&[Evidence {
            at: self.ports.clock.now(),
            run_id: Some(self.tracked.id.clone()),
            event,
        }])
    }

    fn record_model_request(&self, credential: &str, request: &str) -> Result<()> {
        let Some(budget) = self.tracked.now().run.action.model_budget() else {
            return self.uses(credential, request);
        };
        let event = Event::CredentialUsed { credential: credential.into(), request: request.into() };
        let mut exhausted_limit = None;
        self.tracked.record(Unsaved::Refuse, |run| {
            exhausted_limit = budget.find_exhausted_limit(&run.meter.spent);
            run.meter.exhausted = exhausted_limit.map(Into::into).or(run.meter.exhausted.take());
            Ok(exhausted_limit.is_none().then_some(event).into_iter().collect())
        })?;
        exhausted_limit.map_or(Ok(()), |limit| {
            Err(Error::invalid(format!("the run has reached its limit on {limit} for model requests"), ""))
        })
    }

    fn spends(&self, used: ModelUse) {
        drop(self.tracked.record(Unsaved::Keep, |_| Ok(vec![Event::ModelAnswered(used)])));
    }

    fn ended(&self, ending: Ending) {
        if let Some(error) = self.moved.clone().filter(|_| ending.end == End::Absent) {
            return self.tracked.set_contact(Contact::Broken(error));
        }
        let Live { run, stored, .. } = self.tracked.now();
        // A whole queue can end at once. After a crash, its node or its stored stop gives each run the same end again.
        let is_unstarted = matches!(ending.end, End::Absent | End::Withdrawn(_) | End::NotStarted(_));
        let is_repeatable = run.state == State::Queued && (run.enqueued || run.stop_grace_seconds.is_some());
        let on_write = if is_unstarted && is_repeatable { Unsaved::Defer } else { Unsaved::Keep };
        drop(self.tracked.record(on_write, |run| match &mut run.outcome {
            None => {
                let mut events = self.events(run, ending, stored);
                events.extend(seal::with_end(&self.ports, run, &events, stored));
                Ok(events)
            }
            // Asked again: what it left running has printed more, or the target no longer has what is missing here.
            Some(outcome) => {
                outcome.output_dropped |=
                    !ending.output.covers(outcome.output) && !stored.covers(outcome.output);
                for stream in Stream::BOTH {
                    outcome.output[stream] = ending.output[stream].max(stored[stream]);
                }
                Ok(Vec::new())
            }
        }));
        for (stream, mask) in Stream::BOTH.into_iter().zip(self.masks.lock().iter_mut()) {
            // If it cannot be stored, the run is not complete, and is asked about again.
            drop(mask.as_mut().filter(|mask| mask.held() > 0).map(|mask| self.keep(stream, mask, &[])));
        }
        self.tracked.set_contact(Contact::Good);
    }
}
