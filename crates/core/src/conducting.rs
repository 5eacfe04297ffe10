//! The supervisor's part in a run that has steps.

use std::sync::Arc;
use std::time::Duration;

use crate::gate::Gate;
use crate::ledger::{Tracked, Unsaved};
use crate::news::News;
use crate::{
    Authorized, End, Ending, Error, ErrorCode, Event, Kind, Observer, Offsets, Reach, Result, Run, Runward,
    Stage, State, Stream, Target,
};

impl Runward {
    /// One attempt to take it to its end.
    pub(crate) async fn conduct(&self, tracked: &Arc<Tracked>, target: &Target) -> Result<()> {
        let (run, stage) = (tracked.now().run, Stage::new(self, tracked));
        // One that is being stopped starts no step, and still has to find its result.
        let stop_grace_seconds = run.stop_grace_seconds.filter(|_| run.state == State::Queued);
        let result = match self.gate(
            &Run { stop_grace_seconds, ..Run::clone(&run) },
            target,
            &Reach::default(),
            false,
        )? {
            Gate::Open(authorized) => {
                stage.news.running(Duration::ZERO);
                tokio::select! {
                    result = self.hand_over(&authorized, &stage) => result,
                    () = stage.heed_stops() => return Ok(()),
                }
            }
            Gate::Shut(state, cause) if run.state == State::Queued => {
                let mut news = News::new(tracked.clone(), self.ports.clone(), None);
                news.unstarted = Some((state, cause));
                news.ended(Ending::new(End::Absent, Offsets::default()));
                return Ok(());
            }
            Gate::Shut(_, cause) => {
                Err(Error::new(ErrorCode::Conflict, cause, "What its steps have done stays."))
            }
        };
        // Room may be made, the config mended, and a node come back.
        let may_pass = |error: &Error| {
            matches!(error.code, ErrorCode::DiskFull | ErrorCode::Config | ErrorCode::Unreachable)
                && run.action.kind != Kind::Inspect
        };
        let end = match result {
            Ok((is_success, event)) => {
                tracked.record(Unsaved::Refuse, |_| Ok(vec![event]))?;
                if *stage.has_timed_out.lock() {
                    End::TimedOut(None)
                } else {
                    End::Exited((!is_success).into())
                }
            }
            Err(error) if may_pass(&error) && (!stage.is_stopping() || run.action.kind.makes_live()) => {
                return Err(error);
            }
            Err(error) => {
                stage.stop_steps().await;
                drop(stage.measure().await);
                End::NotStarted(error)
            }
        };
        let came_too_late = end == End::Exited(0) && run.action.kind.makes_live();
        let end = if stage.is_stopping() && !came_too_late { End::Stopped(None) } else { end };
        let [stdout, stderr] = Stream::BOTH.map(|stream| stage.news.end(stream));
        stage.news.ended(Ending::new(end, Offsets { stdout, stderr }));
        Ok(())
    }

    /// Whether it has succeeded, and its result.
    async fn hand_over(&self, run: &Authorized, stage: &Stage) -> Result<(bool, Event)> {
        if run.action().is_order() {
            let result = self.deployer()?.conduct(run, stage).await?;
            return Ok((result.is_success, Event::Deployed(Box::new(result))));
        }
        let result = self.delegator()?.conduct(run, stage).await?;
        Ok((result.is_success(), Event::Delegated(Box::new(result))))
    }
}
