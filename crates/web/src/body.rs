//! Reads requests' bodies, within limits of size, time and memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::{Body, Bytes, Incoming};
use parking_lot::Mutex;
use runward_core::{Error, text};
use runward_daemon::REQUEST_BYTES;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::reply::Refusal;

pub(crate) const FORM_BYTES: u64 = 128 << 10;
const ROOM_BYTES: usize = 128 << 20;
const UPLOAD: Duration = Duration::from_secs(120);

/// The bytes of large bodies that may be held at once. One caller can have half of them.
pub(crate) struct Room {
    all: Arc<Semaphore>,
    shares: Mutex<HashMap<String, Arc<Semaphore>>>,
}

impl Default for Room {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(ROOM_BYTES)), shares: Mutex::default() }
    }
}

impl Room {
    /// A large body waits for room, and keeps that until it is answered.
    pub async fn read(
        &self,
        body: Incoming,
        caller: &str,
    ) -> Result<(Bytes, Vec<OwnedSemaphorePermit>), Refusal> {
        let (most, mut held) = (body.size_hint().upper().unwrap_or(REQUEST_BYTES), Vec::new());
        if (FORM_BYTES..=REQUEST_BYTES).contains(&most) {
            let new = || Arc::new(Semaphore::new(ROOM_BYTES / 2));
            let share = self.shares.lock().entry(caller.into()).or_insert_with(new).clone();
            for room in [share, self.all.clone()] {
                held.extend(room.acquire_many_owned(most as u32).await);
            }
        }
        let bytes = read(body, REQUEST_BYTES).await?;
        let kept = held.iter_mut().filter_map(|room| room.split(bytes.len())).collect();
        Ok((bytes, kept))
    }
}

pub(crate) async fn read(body: Incoming, most: u64) -> Result<Bytes, Refusal> {
    let large = || {
        let message = format!("the request is larger than the limit of {}", text::size(most));
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, Error::invalid(message, "Push large data as a file."))
    };
    if body.size_hint().lower() > most {
        return Err(large());
    }
    match tokio::time::timeout(UPLOAD, Limited::new(body, most as usize).collect()).await {
        Ok(collected) => Ok(collected.map_err(|_| large())?.to_bytes()),
        Err(_) => Err(Refusal(
            StatusCode::REQUEST_TIMEOUT,
            Error::invalid("the request took over two minutes to arrive", "Send it again."),
        )),
    }
}
