//! The last step of a run: the digest of its output goes into the evidence, and its secrets are given back.

use sha2::{Digest, Sha256};

use crate::ledger::{Tracked, Unsaved};
use crate::{Event, Id, Input, Offsets, Outcome, Ports, Result, Run, Runward, Stream, sha256};

const PIECE: u64 = 128 << 10;

/// The seal for the same commit as the `events` that end `run`, if its output is short and all `stored`.
pub(crate) fn with_end(ports: &Ports, run: &Run, events: &[Event], stored: Offsets) -> Option<Event> {
    let Event::Ended(Outcome { output, .. }) = events.last()? else { return None };
    let has_started = run.started_at.is_some() || matches!(events[0], Event::Started { .. });
    // After a crash, only an unsealed run has its last samples fetched and its secrets given back.
    if !has_started
        || run.is_sampled()
        || run.borrows_secrets()
        || !stored.covers(*output)
        || output.stdout + output.stderr > PIECE
    {
        return None;
    }
    let digest = |stream| match output[stream] {
        0 => Some(Input { bytes: 0, sha256: sha256(b"") }),
        bytes => Input::of(&ports.store.read_output(&run.id, stream, 0, bytes as usize).ok()?),
    };
    Some(Event::Output { stdout: digest(Stream::Stdout)?, stderr: digest(Stream::Stderr)? })
}

impl Run {
    fn borrows_secrets(&self) -> bool {
        !self.action.secrets.is_empty() || self.action.deployment.is_some()
    }
}

impl Runward {
    /// Does nothing before all output is here. If that cannot be read, the next start tries again.
    pub(crate) async fn seal(&self, tracked: &Tracked) {
        let live = tracked.now();
        let Some(outcome) = live.run.outcome.as_ref().filter(|_| live.is_complete()) else { return };
        if let Some(secrets) = &self.ports.secrets
            && live.run.borrows_secrets()
            && !live.run.has_leftovers()
        {
            secrets.release(&tracked.id);
        }
        let digest = |stream| self.digest(&tracked.id, stream, outcome.output[stream]);
        if live.run.is_unsealed()
            && let (Ok(stdout), Ok(stderr)) = (digest(Stream::Stdout).await, digest(Stream::Stderr).await)
        {
            drop(tracked.record(Unsaved::Keep, |_| Ok(vec![Event::Output { stdout, stderr }])));
        }
    }

    async fn digest(&self, run: &Id, stream: Stream, bytes: u64) -> Result<Input> {
        let mut hash = Sha256::new();
        for offset in (0..bytes).step_by(PIECE as usize) {
            // Whoever waits for the run's result goes first.
            tokio::task::yield_now().await;
            hash.update(self.ports.store.read_output(
                run,
                stream,
                offset,
                PIECE.min(bytes - offset) as usize,
            )?);
        }
        Ok(Input { bytes, sha256: hex::encode(hash.finalize()) })
    }
}
