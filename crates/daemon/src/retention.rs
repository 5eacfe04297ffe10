//! Runs `gc` in the background, and reports what it cannot remove.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use runward_core::{Answer, Caller, Collected, Error, Result};
use tokio::time::sleep;

use crate::host::{Gc, Host};

const INITIAL_DELAY: Duration = Duration::from_secs(60);
const INTERVAL: Duration = Duration::from_secs(3600);

/// The failures of the last collection.
#[derive(Default)]
pub(crate) struct RetentionStatus {
    failures: Mutex<Vec<Error>>,
    /// Set by a background collection, whose result no caller has seen.
    pending_warning: Mutex<Option<String>>,
}

impl RetentionStatus {
    /// Stores the result of a collection, and writes each failure to `daemon.log`.
    pub fn record_result(&self, result: &Result<Answer<Collected>>) {
        let failures = match result {
            Ok(Answer::Plan(_)) => return,
            Ok(Answer::Done(collected)) => collected.failures.clone(),
            Err(error) => vec![error.clone()],
        };
        for failure in &failures {
            // There is no other place to report a failed write.
            drop(writeln!(std::io::stderr(), "{:.0} retention: {failure}", Timestamp::now()));
        }
        *self.failures.lock() = failures;
        *self.pending_warning.lock() = None;
    }

    pub fn list_failures(&self) -> Vec<Error> {
        self.failures.lock().clone()
    }

    pub fn take_warning(&self) -> Option<String> {
        self.pending_warning.lock().take()
    }
}

/// Never returns. Whatever is kept or fails is tried again in the next collection.
pub(crate) async fn collect_periodically(host: Arc<Host>) {
    sleep(INITIAL_DELAY).await;
    loop {
        // A broken config is an error of the whole call, and is already reported to every caller.
        if let Ok(Answer::Done(collected)) = host.gc(&Caller::library("retention"), Gc::default()).await {
            let format_warning = |failure| format!("Retention {failure}. `runward gc` lists all failures.");
            *host.retention.pending_warning.lock() = collected.failures.first().map(format_warning);
        }
        sleep(INTERVAL).await;
    }
}
