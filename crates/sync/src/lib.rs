//! Pushes, pulls and snapshots, over any way to start `sh` on a Linux machine: runward's [`runward_core::Files`].
//!
//! Both directions compare a file's stamps at the two ends with their record of the last transfer, and hash only where
//! those leave doubt. What differs travels over several lanes, each a warm shell that runs the script in `src/node`.

mod carrier;
mod checksum;
mod compare;
mod configure;
mod content;
mod crew;
mod history;
mod inputs;
mod lane;
mod listing;
mod load;
mod names;
mod ownership;
mod parcel;
mod places;
mod pool;
mod pull;
mod push;
mod records;
mod remote;
mod request;
mod snapshot;
mod squeeze;
mod survey;
mod tally;
mod trip;

use std::io;

pub use carrier::Carrier;
use carrier::Shared;
use runward_core::{Error, ErrorCode};

/// The files, links and directories of one transfer.
const FILES: usize = 1_000_000;

fn too_many(path: &[u8]) -> Error {
    let message = format!("{} holds more than the limit of 1,000,000 files", names::shown(path));
    Error::invalid(message, "Move it in parts, or leave some of it out.")
}

fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

fn unusable(error: io::Error) -> Error {
    match is_full(&error) {
        true => {
            Error::new(ErrorCode::DiskFull, format!("the local disk is full: {error}"), "Free some room.")
        }
        false => Error::new(
            ErrorCode::Storage,
            format!("cannot use a local file: {error}"),
            "Check it, or exclude it.",
        ),
    }
}

/// In nanoseconds since 1970.
fn now() -> i64 {
    jiff::Timestamp::now().as_nanosecond() as i64
}
