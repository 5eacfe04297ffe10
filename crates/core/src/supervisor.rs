//! One task for each unfinished run: it gets the run started, and asks again whenever contact is lost.

use std::sync::Arc;
use std::time::Duration;

use crate::gate::Gate;
use crate::ledger::{Contact, Tracked, Unsaved};
use crate::news::News;
use crate::{
    End, Ending, Error, ErrorCode, Event, Observer, Outcome, Reach, Result, Run, Runward, State, Target,
};

const RETRY: Duration = Duration::from_secs(1);

impl Runward {
    /// Gives the run a supervisor if it needs one and has none. `again` asks the target even about a complete run.
    pub(crate) fn supervise(&self, tracked: &Arc<Tracked>, again: bool) {
        let appointed = tracked.live.send_if_modified(|live| {
            let is_done = live.is_complete() && live.unsaved.is_none() && !live.run.is_unsealed();
            let needed = !live.supervised && (again || !is_done);
            if needed {
                live.supervised = true;
                live.contact =
                    if live.run.state == State::AwaitingApproval { Contact::Good } else { Contact::Pending };
            }
            needed
        });
        if appointed {
            let (runward, tracked) = (self.clone(), tracked.clone());
            self.spawn(async move { runward.look_after(&tracked, again).await });
        }
    }

    async fn look_after(&self, tracked: &Arc<Tracked>, mut again: bool) {
        let mut holds_files = !tracked.now().run.state.is_final();
        self.await_decision(tracked).await;
        let mut was_open = !tracked.now().run.state.is_final();
        loop {
            if (std::mem::take(&mut again) || !tracked.now().is_complete())
                && let Err(error) = self.attach_and_sample(tracked).await
                && tracked.now().output_trouble.as_ref() != Some(&error)
            {
                tracked.set_contact(Contact::Broken(error));
            }
            let run = tracked.now().run;
            // Its record or its wrapper is gone, which need not be true of its work.
            if run.state == State::Lost
                && std::mem::take(&mut was_open)
                && let Ok(left) = self.ports.executor.processes(&run.action.target, &run.id).await
            {
                tracked.set_leftovers(left);
            }
            if run.state.is_final() && std::mem::take(&mut holds_files) {
                self.release_files(&run);
            }
            if run.is_unsealed() && tracked.now().is_complete() {
                drop(self.in_time(&run.action.target.name, self.fetch_samples(tracked)).await);
            }
            self.discard_unredacted_log(tracked).await;
            self.seal(tracked).await;
            if !tracked.now().deferred.is_empty() {
                // Other runs that have just ended join this commit.
                tokio::task::yield_now().await;
                self.ledger.commit_deferred();
            }
            // An empty change stores what the store refused earlier.
            drop(tracked.record(Unsaved::Keep, |_| Ok(Vec::new())));
            let retired = tracked.live.send_if_modified(|live| {
                live.supervised = !live.is_complete() || live.unsaved.is_some();
                if !live.supervised && live.contact == Contact::Pending {
                    live.contact = Contact::Good;
                }
                !live.supervised
            });
            if retired {
                return;
            }
            tokio::select! {
                () = self.ports.clock.sleep(RETRY) => {}
                () = tracked.retry.notified() => {}
            }
        }
    }

    async fn await_decision(&self, tracked: &Tracked) {
        while self.expire_if_due(tracked) == State::AwaitingApproval {
            // A sleeping laptop stops timers but not the deadline, so look at the wall clock now and then.
            tokio::select! {
                () = self.ports.clock.sleep(Duration::from_secs(30)) => {}
                () = tracked.until(|live| live.run.state != State::AwaitingApproval) => {}
            }
        }
    }

    /// Ends a request that has waited too long for a person, and gives the run's state.
    pub(crate) fn expire_if_due(&self, tracked: &Tracked) -> State {
        if tracked.now().run.state == State::AwaitingApproval {
            drop(tracked.record(Unsaved::Keep, |run| {
                let due = run.state == State::AwaitingApproval && self.ports.clock.now() >= run.deadline();
                let outcome =
                    Outcome::without_exit(State::Expired, run.deadline(), "Nobody approved it in time.");
                Ok(due.then_some(Event::Ended(outcome)).into_iter().collect())
            }));
        }
        tracked.now().run.state
    }

    async fn attach_and_sample(&self, tracked: &Arc<Tracked>) -> Result<()> {
        tokio::select! {
            biased;
            result = self.attach(tracked) => result,
            () = self.keep_sampling(tracked) => Ok(()),
        }
    }

    async fn attach(&self, tracked: &Arc<Tracked>) -> Result<()> {
        let (executor, run) = (&self.ports.executor, tracked.now().run);
        let mut target = match run.action.is_hosted() {
            true => run.action.target.clone(),
            false => executor.locate(&run.action.target.name).await?,
        };
        let is_due =
            run.action.kind.is_transfer() || (run.action.transfer.is_some() && run.transferred.is_none());
        if is_due && !run.state.is_final() {
            self.carry(tracked, &target).await?;
        }
        let is_conducted = run.action.kind.has_steps();
        if is_conducted && !run.state.is_final() {
            self.conduct(tracked, &target).await?;
        }
        let was_held_back = tracked.now().run.is_held_back();
        if was_held_back {
            self.await_earlier(tracked).await?;
            // That may have taken days.
            target = executor.locate(&run.action.target.name).await?;
        }
        let live = tracked.now();
        let run = &live.run;
        if (is_due || is_conducted || was_held_back) && run.state.is_final() {
            // No target has more of its output than is here.
            News::new(tracked.clone(), self.ports.clone(), None).ended(Ending::new(End::Absent, live.stored));
            return Ok(());
        }
        let moved = (target.address() != run.action.target.address()).then(|| moved(run, &target.address()));
        let mut news = News::new(tracked.clone(), self.ports.clone(), moved);
        if run.state == State::Queued && !run.enqueued {
            let (mut reach, is_a_person_s) =
                (Reach::default(), run.approval.is_some() || run.grant_id.is_some());
            if is_a_person_s && matches!(self.gate(run, &target, &reach, false)?, Gate::Open(_)) {
                reach = executor.reach(&target).await?;
            }
            let fragile = reach.fragile.clone().filter(|_| run.action.batch().is_none());
            if let Some(error) = fragile.clone().filter(|_| run.detached && !live.maybe_sent) {
                news.ended(Ending::new(End::NotStarted(error), live.stored));
                return Ok(());
            }
            match self.gate(&tracked.now().run, &target, &reach, live.maybe_sent)? {
                Gate::Open(authorized) => {
                    tracked.live.send_modify(|live| {
                        (live.maybe_sent, live.fragile) = (true, fragile.or(live.fragile.take()))
                    });
                    return executor.start(&authorized, live.stored, Arc::new(news)).await;
                }
                Gate::Shut(state, cause) => news.unstarted = Some((state, cause)),
            }
            news.moved = None;
            if !live.maybe_sent {
                news.ended(Ending::new(End::Absent, live.stored));
                return Ok(());
            }
        }
        // A queued run may have been sent before, so only the machine that it was meant for can say that it never ran.
        let asked = if run.state == State::Queued { &run.action.target } else { &target };
        // Asked before the output is, so that none can come after the last of them is seen to be gone.
        let mut left = None;
        if run.has_leftovers() && live.is_complete() && news.moved.is_none() {
            left = Some(executor.processes(asked, &run.id).await?);
        }
        executor.resume(asked, &run.id, live.stored, Arc::new(news)).await?;
        left.into_iter().for_each(|left| tracked.set_leftovers(left));
        Ok(())
    }

    /// Where the run's processes can be signalled. Under a new address, finding none proves nothing.
    pub(crate) async fn locate_processes(&self, run: &Run) -> Result<Target> {
        let executor = &self.ports.executor;
        let target = executor.locate(&run.action.target.name).await?;
        if target.address() != run.action.target.address()
            && executor.processes(&target, &run.id).await?.is_empty()
        {
            return Err(moved(run, &target.address()));
        }
        Ok(target)
    }
}

fn moved(run: &Run, address: &str) -> Error {
    let target = &run.action.target;
    Error::new(
        ErrorCode::Config,
        format!(
            "{} now stands for {address}, which does not know this run; it ran on {}",
            target.name,
            target.address()
        ),
        format!("Point it back, or give its runs up with `runward node rm {} --force`.", target.name),
    )
}
