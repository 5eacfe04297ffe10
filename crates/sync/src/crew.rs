//! The lanes of one transfer, for threads that block. sshd gives a connection a window of 2 MB, so on a slow link only
//! several together fill it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use runward_core::Result;
use runward_runner::Connector;
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};

use crate::checksum::Algorithm;
use crate::lane::{Lane, Reply, closed, garbled};
use crate::pool::{Loan, Pool};
use crate::request::Request;
use crate::squeeze::{Packer, Squeeze};

pub(crate) const LANES: usize = 4;

pub(crate) struct Crew {
    pool: Arc<Pool>,
    connector: Arc<dyn Connector>,
    first: Loan,
    runtime: Handle,
    /// Its sender is dropped when nobody wants the transfer any more.
    wanted: watch::Receiver<()>,
}

/// A request that is on its way.
pub(crate) struct Sent {
    answer: oneshot::Receiver<Result<Reply>>,
    /// What the reply comes through, and the most that it may unpack to.
    squeezed: Option<(Packer, usize)>,
}

/// Requests on their way, and the lanes that must be kept for them.
#[derive(Default)]
pub(crate) struct UnderWay {
    sent: Vec<Sent>,
    lanes: Vec<Loan>,
}

fn send(lane: &Lane, request: Request) -> Sent {
    Sent { squeezed: request.squeezed.zip(Some(request.most)), answer: lane.send(request) }
}

impl Crew {
    /// `host_keys` are those that the node must present, if any.
    pub async fn gather(
        pool: Arc<Pool>,
        connector: Arc<dyn Connector>,
        host_keys: &[String],
        wanted: watch::Receiver<()>,
    ) -> Result<Self> {
        let first = pool.lend(connector.clone()).await?;
        runward_core::check_host_key(&pool.target, first.host_key.as_deref(), host_keys)?;
        Ok(Self { pool, connector, first, runtime: Handle::current(), wanted })
    }

    pub fn target(&self) -> &str {
        &self.pool.target
    }

    pub fn squeeze(&self) -> Squeeze {
        self.pool.is_far().then_some(self.first.packer)
    }

    pub fn algorithm(&self) -> Algorithm {
        self.first.algorithm
    }

    pub fn ask(&self, request: Request) -> Result<Reply> {
        self.wait(self.send(request)?)
    }

    /// Requests run in turn, and none after one that has failed.
    pub fn send(&self, request: Request) -> Result<Sent> {
        self.go_on().map(|()| send(&self.first, request))
    }

    /// An error if nobody wants the transfer any more.
    pub fn go_on(&self) -> Result<()> {
        self.wanted.has_changed().map(drop).map_err(|_| closed(self.target()))
    }

    pub fn wait(&self, Sent { answer, squeezed }: Sent) -> Result<Reply> {
        let mut wanted = self.wanted.clone();
        let answer = self.runtime.block_on(async {
            tokio::select! { answer = answer => answer.ok(), _ = wanted.changed() => None }
        });
        let mut reply = answer.ok_or_else(|| closed(self.target()))??;
        if let Some((packer, most)) = squeezed.filter(|_| !reply.data.is_empty()) {
            reply.data = packer.unpack(&reply.data, most).ok_or_else(|| garbled(self.target()))?;
        }
        Ok(reply)
    }

    /// Spreads the jobs over the lanes. `prepare` gives no request for a job that needs none.
    pub fn share<Job: Sync>(
        &self,
        jobs: &[Job],
        prepare: impl Fn(&Job) -> Result<Option<Request>> + Sync,
        finish: impl Fn(&Job, Reply) -> Result<()> + Sync,
    ) -> Result<()> {
        self.spread(jobs, prepare, finish, true).map(drop)
    }

    /// Like [`Crew::share`]. Unless it `waits`, it returns once the last job is sent, and gives those still under way.
    pub fn spread<Job: Sync>(
        &self,
        jobs: &[Job],
        prepare: impl Fn(&Job) -> Result<Option<Request>> + Sync,
        finish: impl Fn(&Job, Reply) -> Result<()> + Sync,
        waits: bool,
    ) -> Result<UnderWay> {
        let (next, all_taken) = (AtomicUsize::new(0), watch::Sender::new(false));
        let (failure, under_way) = (Mutex::new(None), Mutex::new(UnderWay::default()));
        let work = |lane: &Lane, may_pause: bool| -> Result<()> {
            let mut sent = VecDeque::new();
            while let Some(job) = jobs.get(next.fetch_add(1, SeqCst)) {
                self.go_on()?;
                sent.extend(prepare(job)?.map(|request| (job, send(lane, request))));
                // A second request waits behind the first, so that the lane never stands still for a round trip.
                if let Some((job, sent)) =
                    (sent.len() > 1 && next.load(SeqCst) < jobs.len()).then(|| sent.pop_front()).flatten()
                {
                    finish(job, self.wait(sent)?)?;
                }
                while may_pause && self.connector.is_busy() && next.load(SeqCst) + 2 * LANES < jobs.len() {
                    std::thread::sleep(Duration::from_millis(20));
                }
            }
            if waits {
                return sent.into_iter().try_for_each(|(job, sent)| finish(job, self.wait(sent)?));
            }
            under_way.lock().sent.extend(sent.into_iter().map(|(_, sent)| sent));
            Ok(())
        };
        let run = |lane: &Lane, may_pause| {
            if let Err(error) = work(lane, may_pause) {
                next.store(jobs.len(), SeqCst);
                failure.lock().get_or_insert(error);
            }
            all_taken.send_replace(true);
        };
        let help = |may_pause| {
            let mut all_taken = all_taken.subscribe();
            let lane = self.runtime.block_on(async {
                tokio::select! {
                    biased;
                    _ = all_taken.wait_for(|is_true| *is_true) => None,
                    lane = self.pool.lend(self.connector.clone()) => lane.ok(),
                }
            });
            // The first lane can do it all, where the node takes no more logins or its name leads to several machines.
            let is_equivalent = |lane: &Loan| {
                lane.boot == self.first.boot
                    && lane.host_key == self.first.host_key
                    && lane.algorithm == self.first.algorithm
            };
            if let Some(lane) = lane.filter(is_equivalent) {
                run(&lane, may_pause);
                under_way.lock().lanes.push(lane);
            }
        };
        std::thread::scope(|scope| {
            // Half of the lanes pause for commands, which would wait behind what they have under way.
            (1..LANES.min(jobs.len()))
                .for_each(|number| drop(scope.spawn(move || help(number >= LANES / 2))));
            run(&self.first, false);
        });
        failure.into_inner().map_or(Ok(under_way.into_inner()), Err)
    }

    pub fn wait_for_all(&self, UnderWay { sent, lanes: _kept }: UnderWay) -> Result<Vec<Reply>> {
        sent.into_iter().map(|sent| self.wait(sent)).collect()
    }
}
