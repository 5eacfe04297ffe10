//! The warm lanes to one node.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use runward_core::Result;
use runward_runner::Connector;
use tokio::sync::{Notify, Semaphore};

use crate::lane::{Lane, closed};

/// With the connection for commands, this stays below the ten logins at once that sshd takes.
const LANES: usize = 8;
/// Beyond this round trip the link is taken to be slower than compression.
const FAR: Duration = Duration::from_millis(10);

pub(crate) struct Pool {
    pub target: String,
    idle: Mutex<Vec<Arc<Lane>>>,
    room: Arc<Semaphore>,
    returned: Notify,
    round_trip: Mutex<Duration>,
}

/// A lane that goes back when it is dropped, unless it was left in the middle of something.
pub(crate) struct Loan(Arc<Lane>, Arc<Pool>);

impl Pool {
    pub fn new(target: &str) -> Arc<Self> {
        let (idle, returned) = Default::default();
        let room = Arc::new(Semaphore::new(LANES));
        Arc::new(Self { target: target.into(), idle, room, returned, round_trip: Mutex::new(Duration::MAX) })
    }

    pub fn is_far(&self) -> bool {
        *self.round_trip.lock() > FAR
    }

    /// A lane that is opened for a caller who has stopped waiting is kept for the next.
    pub async fn lend(self: &Arc<Self>, connector: Arc<dyn Connector>) -> Result<Loan> {
        let permit = loop {
            let returned = self.returned.notified();
            if let Some(lane) = std::iter::from_fn(|| self.idle.lock().pop()).find(|lane| lane.is_free()) {
                return Ok(Loan(lane, self.clone()));
            }
            tokio::select! {
                Ok(permit) = self.room.clone().acquire_owned() => break permit,
                () = returned => {}
            }
        };
        let pool = self.clone();
        let opening = tokio::spawn(async move {
            let lane = Lane::open(&pool.target, connector.connect().await?, permit).await?;
            let mut least = pool.round_trip.lock();
            *least = lane.round_trip.min(*least);
            Ok(Loan(Arc::new(lane), pool.clone()))
        });
        opening.await.map_err(|_| closed(&self.target))?
    }
}

impl Deref for Loan {
    type Target = Lane;

    fn deref(&self) -> &Lane {
        &self.0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if self.0.is_free() {
            self.1.idle.lock().push(self.0.clone());
            self.1.returned.notify_waiters();
        }
    }
}
