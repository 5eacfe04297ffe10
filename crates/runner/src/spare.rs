//! The id for which a node has a wrapper waiting. See `node/spare.sh`.

use std::time::{Duration, Instant};

use runward_core::Id;

/// A run that has not been started by then may never be, as when it could not be stored.
const ABANDONED: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) enum Spare {
    #[default]
    None,
    Ready(Id),
    Given(Id, Instant),
}

impl Spare {
    /// The id, to one caller only.
    pub fn give(&mut self) -> Option<Id> {
        let Self::Ready(id) = self else { return None };
        let id = id.clone();
        *self = Self::Given(id.clone(), Instant::now());
        Some(id)
    }

    /// Notes that the node has been asked to start `run`.
    pub fn spend(&mut self, run: &Id) {
        if matches!(self, Self::Given(id, _) if id == run) {
            *self = Self::None;
        }
    }

    /// An id to reserve, unless that would dismiss a spare that is still wanted.
    pub fn renew(&mut self) -> Option<Id> {
        match self {
            Self::Ready(_) => return None,
            Self::Given(_, at) if at.elapsed() < ABANDONED => return None,
            Self::None | Self::Given(..) => {}
        }
        let id = Id::random().ok()?;
        *self = Self::Ready(id.clone());
        Some(id)
    }
}
