//! The supervisor's part in a push, a pull, or the push before a command.

use std::sync::Arc;
use std::time::Duration;

use crate::gate::Gate;
use crate::ledger::{Contact, Tracked, Unsaved};
use crate::news::News;
use crate::{
    End, Ending, Error, ErrorCode, Event, Kind, Observer, Reach, Result, Run, Runward, State, Stream, Target,
    Transferred,
};

enum Carried {
    Done(Box<Transferred>, String),
    Shut(State, String),
    Failed(Error),
}

impl Runward {
    /// One attempt to move the run's files. It ends the run, unless its command is to start now.
    pub(crate) async fn carry(&self, tracked: &Arc<Tracked>, target: &Target) -> Result<()> {
        let mut news = News::new(tracked.clone(), self.ports.clone(), None);
        let carried = tokio::select! {
            biased;
            () = tracked.until(|live| live.run.stop_grace_seconds.is_some()) => {
                Ok(Carried::Shut(State::Stopped, "It had not started.".into()))
            }
            carried = self.try_to_carry(tracked, target, &news) => carried,
        };
        tracked.live.send_modify(|live| live.progress = None);
        let live = tracked.now();
        let mut output = live.stored;
        let end = match carried? {
            Carried::Done(report, _) if live.run.action.kind == Kind::Command => {
                // Were this lost, a restart would make the snapshot anew under the running command.
                return tracked.record(Unsaved::Refuse, |_| Ok(vec![Event::Transferred(*report)]));
            }
            Carried::Done(report, lines) => {
                let code = i32::from(report.conflicts + report.failed > 0);
                drop(tracked.record(Unsaved::Keep, |_| Ok(vec![Event::Transferred(*report)])));
                if news.output(Stream::Stdout, output.stdout, lines.as_bytes()).is_ok() {
                    output.stdout += lines.len() as u64;
                }
                End::Exited(code)
            }
            Carried::Shut(state, cause) if live.run.state == State::Queued => {
                news.unstarted = Some((state, cause));
                End::Absent
            }
            Carried::Shut(State::Stopped, _) => End::Stopped(None),
            Carried::Shut(_, cause) => End::NotStarted(Error::new(
                ErrorCode::Conflict,
                cause,
                "Request it again, and it goes on where it was.",
            )),
            Carried::Failed(error) => End::NotStarted(error),
        };
        news.ended(Ending::new(end, output));
        Ok(())
    }

    async fn try_to_carry(&self, tracked: &Arc<Tracked>, target: &Target, news: &News) -> Result<Carried> {
        let run = tracked.now().run;
        let mut gate = self.gate(&run, target, &Reach::default(), false)?;
        if let Gate::Open(_) = gate {
            gate = self.gate(&run, target, &self.ports.executor.reach(target).await?, false)?;
        }
        let authorized = match gate {
            Gate::Open(authorized) => authorized,
            Gate::Shut(state, cause) => return Ok(Carried::Shut(state, cause)),
        };
        match run.action.kind {
            Kind::Command => tracked.set_contact(Contact::Good),
            _ => news.running(Duration::ZERO),
        }
        match self.files()?.carry(&authorized, tracked.progress_sink()).await {
            Ok((report, lines)) => Ok(Carried::Done(Box::new(report), lines)),
            Err(error) if error.code == ErrorCode::Unreachable => Err(error),
            Err(error) => Ok(Carried::Failed(error)),
        }
    }

    /// Those of the runs that have not ended.
    pub(crate) fn directories_in_use(&self) -> Vec<String> {
        self.ledger.unfinished().map(|run| run.action.cwd.clone()).collect()
    }

    /// Lets go of what was kept for a run that has ended.
    pub(crate) fn release_files(&self, run: &Arc<Run>) {
        self.release_staged_inputs(&run.action);
        let Some(files) = self.ports.files.clone() else { return };
        if run.has_snapshot() && run.state != State::Lost && !run.has_leftovers() {
            let (run, in_use) = (run.clone(), self.directories_in_use());
            // What stays now goes with the run.
            self.spawn(async move { drop(files.vacate(&run.action, in_use).await) });
        }
    }
}
