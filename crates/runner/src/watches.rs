//! The runs that one link is watching, and the delivery of their frames.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use runward_core::{End, Ending, Error, Id, Observer, Offsets, Placement, Result, Stream, Wait};
use tokio::sync::{Notify, oneshot};

use crate::facts::{Facts, Waiting};
use crate::frame::Frame;
use crate::record::{Life, Record, Status};
use crate::slurm::WatchedJob;

/// Output up to this size follows its run's last record at once, and in one frame.
const SHORT: u64 = 32 << 10;

struct Watch {
    observer: Arc<dyn Observer>,
    received: Offsets,
    /// The length of the whole output, once the run is over.
    total: Option<Offsets>,
    /// The end, while a short output is on its way. Told after that, it takes one commit and one answer for all.
    ending: Option<Ending>,
    /// Frames for an earlier watch of the run may still be on their way. This one's begin with a record.
    has_record: bool,
    waiting: Option<Waiting>,
    /// Set while Slurm should know the run as a job.
    job: Option<WatchedJob>,
    /// The job's pending reason at the last poll.
    reason: Option<String>,
    done: oneshot::Sender<Result<()>>,
}

#[derive(Default)]
pub(crate) struct Watches {
    runs: Mutex<HashMap<Id, Watch>>,
    /// The numbers in the node's line for cards.
    queue: Mutex<Vec<u64>>,
    /// The record of a Slurm job has changed.
    pub job_news: Notify,
}

impl Watches {
    pub fn add(&self, run: &Id, from: Offsets, observer: Arc<dyn Observer>) -> oneshot::Receiver<Result<()>> {
        let (done, result) = oneshot::channel();
        let watch = Watch {
            observer,
            received: from,
            total: None,
            ending: None,
            has_record: false,
            waiting: None,
            job: None,
            reason: None,
            done,
        };
        self.runs.lock().insert(run.clone(), watch);
        result
    }

    pub fn is_empty(&self) -> bool {
        self.runs.lock().is_empty()
    }

    /// Whether the run was being watched.
    pub fn remove(&self, run: &Id) -> bool {
        self.runs.lock().remove(run).is_some()
    }

    /// Ends a run that has no directory on the node.
    pub fn end(&self, run: &Id, end: End) {
        if let Some(watch) = self.runs.lock().remove(run) {
            watch.observer.ended(Ending::new(end, Offsets::default()));
            drop(watch.done.send(Ok(())));
        }
    }

    pub fn jobs(&self) -> Vec<WatchedJob> {
        self.runs.lock().values().filter_map(|watch| watch.job.clone()).collect()
    }

    pub fn tell_suspended(&self, run: &Id, is_suspended: bool) {
        self.runs.lock().get(run).into_iter().for_each(|watch| watch.observer.suspended(is_suspended));
    }

    pub fn tell_reason(&self, run: &Id, reason: &str) {
        if let Some(watch) = self.runs.lock().get_mut(run) {
            watch.reason = Some(reason.to_owned());
            watch.tell_wait(&[]);
        }
    }

    pub fn tell_queue(&self, tickets: Vec<u64>) {
        self.runs.lock().values().for_each(|watch| watch.tell_wait(&tickets));
        *self.queue.lock() = tickets;
    }

    /// Tells the run's observer. Gives the run's id if its watch failed, so that the node should stop sending.
    pub fn deliver(&self, target: &str, frame: Frame) -> Option<Id> {
        let (Frame::Record(run, _) | Frame::Data { run, .. }) = &frame else { return None };
        let mut watches = self.runs.lock();
        let watch = watches.get_mut(run)?;
        let result = watch.take(target, &frame);
        if let Frame::Record(..) = frame {
            watch.tell_wait(&self.queue.lock());
            if watch.job.is_some() {
                self.job_news.notify_one();
            }
        }
        if result.is_ok() && !watch.total.is_some_and(|total| watch.received.covers(total)) {
            return None;
        }
        let failed = result.is_err().then(|| run.clone());
        drop(watches.remove(run)?.done.send(result));
        failed
    }
}

impl Watch {
    fn tell_wait(&self, queue: &[u64]) {
        let Some(waiting) = &self.waiting else { return };
        self.observer.queued(match waiting {
            Waiting::Ticket(own) => Wait::Cards(queue.iter().filter(|other| *other < own).count() as u32 + 1),
            Waiting::Driver => Wait::Driver,
            Waiting::Run(run) => Wait::Run(run.clone()),
            // The first poll decides whether the job is queued or rejected.
            Waiting::Slurm
                if self.reason.is_none() && self.job.as_ref().is_some_and(|job| job.may_be_rejected) =>
            {
                return;
            }
            Waiting::Slurm => Wait::Slurm(self.reason.clone().filter(|reason| reason != "None")),
        });
    }

    fn take_record(&mut self, run: &Id, record: &Record) -> Result<()> {
        let facts = Facts::of(&record.facts);
        let is_submitted = facts.placement.slurm_job.is_some() || record.life == Life::Gone;
        self.has_record = true;
        self.waiting = None;
        self.job =
            (facts.is_batch && is_submitted && facts.left.is_none()).then(|| WatchedJob::new(run, &facts));
        if facts.placement != Placement::default() {
            self.observer.placed(facts.placement.clone());
        }
        match record.status(&facts) {
            Status::Waiting(waiting) => self.waiting = waiting,
            Status::Running(age) => self.observer.running(age),
            Status::Unknown(error) => return Err(error),
            Status::Ended(ending) => {
                self.total = Some(ending.output);
                let missing =
                    Stream::BOTH.map(|stream| ending.output[stream].saturating_sub(self.received[stream]));
                match missing {
                    [0, 1..=SHORT] | [1..=SHORT, 0] => self.ending = Some(ending),
                    _ => self.observer.ended(ending),
                }
            }
        }
        Ok(())
    }

    fn take(&mut self, target: &str, frame: &Frame) -> Result<()> {
        let ending = self.ending.take();
        match frame {
            Frame::Record(run, record) => self.take_record(run, record)?,
            Frame::Data { stream, offset, bytes, is_short, .. }
                if self.has_record && *offset <= self.received[*stream] =>
            {
                let stored = self.observer.output(*stream, *offset, bytes);
                ending.into_iter().for_each(|ending| self.observer.ended(ending));
                stored?;
                self.received[*stream] = self.received[*stream].max(offset + bytes.len() as u64);
                if *is_short {
                    return Err(Error::unreachable(target, "the run's log there could not be read"));
                }
            }
            _ => self.ending = ending,
        }
        Ok(())
    }
}
