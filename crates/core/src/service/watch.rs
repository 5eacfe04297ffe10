//! What a live display needs of a run, at a cost that does not grow with its log.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::get::details;
use super::log::Log;
use crate::cursor::Cursor;
use crate::ledger::Live;
use crate::samples::curves;
use crate::series::Collector;
use crate::{Bytes, Caller, Curve, Offsets, Result, RunView, Runward, Series, Stream, text};

const WINDOW_BYTES: u64 = 256 << 10;
const WINDOW_LINES: usize = 1000;
/// A display shows the elapsed time too, so it is answered this soon in any case.
const PATIENCE: Duration = Duration::from_secs(2);
/// Of a longer stream, this many pieces are read for its values.
const PIECES: u64 = 256;
const PIECE_BYTES: u64 = 8 << 10;

/// Asks for a run with a window on each stream.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WatchRequest {
    /// The run's id, or a unique start of it.
    pub run_id: String,
    /// Where the windows start. Without it, or at a stream's end, they hold the last lines.
    pub cursor: Option<String>,
    /// The version of the last answer, to wait a little for another.
    pub seen: Option<String>,
}

/// A run for a display.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watched {
    /// The run with its details, and without output.
    pub run: RunView,
    /// Its streams that are not empty.
    pub windows: Vec<Window>,
    /// Changes with its state and output. It is absent once they cannot change any more.
    pub version: Option<String>,
    /// Whether the caller may stop or deny it.
    pub is_manageable: bool,
}

/// Up to 1,000 lines and 256 KiB of a stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    /// The stream.
    pub stream: Stream,
    /// The exact bytes.
    pub bytes: Bytes,
    /// Where they start.
    pub offset: u64,
    /// The cursor of the window before.
    pub earlier: Option<String>,
    /// That of the next.
    pub later: Option<String>,
}

/// A run's figures over time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plots {
    /// Its cards.
    pub gpus: Vec<Curve>,
    /// The values in its output.
    pub series: Vec<Series>,
}

/// Asks how some runs are doing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GlanceRequest {
    /// Their ids.
    pub run_ids: Vec<String>,
    /// The key of one that has just been requested.
    pub idempotency_key: Option<String>,
}

fn version(live: &Live) -> Option<String> {
    let Offsets { stdout, stderr } = live.stored;
    (!live.is_complete() || live.run.has_leftovers())
        .then(|| format!("{}.{stdout}.{stderr}", live.run.state.name()))
}

impl Log<'_> {
    /// Where the window that ends at `end` starts.
    fn window_before(&self, stream: Stream, end: u64) -> Result<u64> {
        let from = end.saturating_sub(WINDOW_BYTES);
        let raw = self.raw(stream, from, (end - from).saturating_sub(1))?;
        let first_break = || memchr::memchr2(b'\n', b'\r', &raw).filter(|_| from > 0);
        let start = memchr::memrchr_iter(b'\n', &raw).nth(WINDOW_LINES - 1).or_else(first_break);
        Ok(from + start.map_or(0, |index| index as u64 + 1))
    }

    fn window(&self, stream: Stream, start: u64) -> Result<Window> {
        let length = self.live.stored[stream];
        let offset = if start < length { start } else { self.window_before(stream, length)? };
        let mut raw = self.raw(stream, offset, WINDOW_BYTES)?;
        let last_break = || memchr::memrchr2(b'\n', b'\r', &raw).filter(|_| offset + WINDOW_BYTES < length);
        let end = memchr::memchr_iter(b'\n', &raw).nth(WINDOW_LINES - 1).or_else(last_break);
        raw.truncate(end.map_or(raw.len(), |index| index + 1));
        let cursor = |start| {
            let mut at = Offsets { stdout: u64::MAX, stderr: u64::MAX };
            at[stream] = start;
            Cursor { at, ..Cursor::start(&self.live.run.id) }.to_string()
        };
        let end = offset + raw.len() as u64;
        let earlier = (offset > 0).then(|| self.window_before(stream, offset)).transpose()?.map(cursor);
        Ok(Window { stream, bytes: Bytes(raw), offset, earlier, later: (end < length).then(|| cursor(end)) })
    }

    fn series(&self) -> Result<Vec<Series>> {
        let mut collector = Collector::default();
        for stream in Stream::BOTH {
            let length = self.live.stored[stream];
            let (pieces, bytes) =
                if length > PIECES * PIECE_BYTES { (PIECES, PIECE_BYTES) } else { (1, length) };
            for piece in 0..pieces {
                let from = (length - bytes) * piece / (pieces - 1).max(1);
                let raw = self.raw(stream, from, bytes)?;
                // A line that is cut may hold half a name or half a number.
                let start =
                    if from > 0 { memchr::memchr2(b'\n', b'\r', &raw).unwrap_or(raw.len()) } else { 0 };
                let is_whole = from + bytes == length && self.live.is_complete();
                let end =
                    if is_whole { raw.len() } else { memchr::memrchr2(b'\n', b'\r', &raw).unwrap_or(0) };
                collector.read(stream, raw.get(start..end).unwrap_or_default(), pieces > 1);
            }
        }
        Ok(collector.finish())
    }
}

impl Runward {
    /// A run as it is known here, with a window on its output.
    pub async fn watch(&self, caller: &Caller, request: WatchRequest) -> Result<Watched> {
        let tracked = self.find_run(caller, &request.run_id)?;
        let cursor =
            request.cursor.map(|cursor| Cursor::parse_for(&tracked.id, Some(&cursor))).transpose()?;
        if request.seen.is_some() {
            let _attention = self.ports.executor.attend(&tracked.now().run.action.target);
            self.refresh_leftovers(std::slice::from_ref(&tracked)).await;
            self.within(PATIENCE, tracked.until(|live| version(live) != request.seen)).await;
        }
        let log = Log::new(self, caller, tracked.now());
        let at = cursor.map_or(log.live.stored, |cursor| cursor.at);
        let written = Stream::BOTH.into_iter().filter(|stream| log.live.stored[*stream] > 0);
        Ok(Watched {
            run: RunView {
                details: Some(details(&log.live, Vec::new())),
                ..log.view(Default::default(), log.live.stored, false)
            },
            windows: written.map(|stream| log.window(stream, at[stream])).collect::<Result<_>>()?,
            version: version(&log.live),
            is_manageable: caller.check_manages(&log.live.run.caller).is_ok(),
        })
    }

    /// How a run has used its cards, and the course of values such as `loss=0.31` in its output.
    pub async fn plots(&self, caller: &Caller, run_id: String) -> Result<Plots> {
        let tracked = self.find_run(caller, &run_id)?;
        if !tracked.now().run.sealed {
            self.within(PATIENCE, self.fetch_samples(&tracked)).await;
        }
        let series = Log::new(self, caller, tracked.now()).series()?;
        Ok(Plots { gpus: curves(&self.ports.store.samples(&tracked.id)?, 200), series })
    }

    /// For each run that is found, its summary and its newest line. It contacts no target.
    pub async fn glance(&self, caller: &Caller, request: GlanceRequest) -> Result<Vec<String>> {
        let keyed = request.idempotency_key.map(|key| self.find_run_id_by_key(caller, &key)).transpose()?;
        let ids = request.run_ids.into_iter().take(5).chain(keyed.flatten().map(|id| id.to_string()));
        let tell = |live| {
            let RunView { brief, stdout, stderr, .. } = Log::new(self, caller, live).last_lines(1, 400)?;
            let newest = text::clip(if stdout.is_empty() { &stderr } else { &stdout }.trim(), 200);
            Ok(format!("{}: {} {newest}", brief.run_id, brief.summary).trim_end().into())
        };
        ids.filter_map(|id| self.find_run(caller, &id).ok()).map(|tracked| tell(tracked.now())).collect()
    }
}
