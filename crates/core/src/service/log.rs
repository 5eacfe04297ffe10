//! Reads a run's stored output in bounded pieces.

use regex::bytes::{Regex, RegexBuilder};

use crate::check::{check_text, within};
use crate::cursor::Cursor;
use crate::ledger::Live;
use crate::{Caller, Error, Interface, Match, Offsets, Result, RunView, Runward, Stream, limits, text};

/// The most raw bytes that are held at once. Progress frames can shrink this much to one line.
const WINDOW: u64 = 1 << 20;
/// The raw bytes that are searched at once.
const SEARCHED: u64 = 256 << 10;

/// The limits of [`RunView::latest`] for each stream.
const TAIL_BYTES: usize = 400;
const TAIL_LINES: usize = 3;
const MIN_PAGE_BYTES_WITH_TAIL: usize = 2000;

const MORE: &str = "There is more output, if you need it: read on from the cursor, or search this run's log.";

/// What to look for, and how many bytes of a matching line to give.
pub(super) struct Pattern {
    regex: Regex,
    pub width: usize,
}

/// A run's output as it stood at one moment.
pub(super) struct Log<'a> {
    runward: &'a Runward,
    caller: &'a Caller,
    pub live: Live,
}

pub(super) fn budget(max_bytes: Option<usize>) -> Result<usize> {
    within("max_bytes", max_bytes.unwrap_or(limits::DEFAULT_OUTPUT_BYTES), 100..=limits::OUTPUT_BYTES)
}

pub(super) fn pattern(text: &str, budget: usize) -> Result<Pattern> {
    check_text("the pattern", text, limits::TEXT_BYTES)?;
    let regex = RegexBuilder::new(text).multi_line(true).crlf(true).build().map_err(|error| {
        let cause = error.to_string();
        let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
        let message = format!("{:?} is not a regular expression: {cause}", text::clip(text, 100));
        Error::invalid(message, "Put a backslash before each of ()[]{}.*+?|^$ that is meant literally.")
    })?;
    Ok(Pattern { regex, width: (budget / 16).max(400) })
}

impl<'a> Log<'a> {
    pub fn new(runward: &'a Runward, caller: &'a Caller, live: Live) -> Self {
        Self { runward, caller, live }
    }

    /// It is less for a run whose report sums its output up.
    pub fn usual_budget(&self) -> usize {
        match &self.live.run {
            run if run.delegated.is_some() => limits::DEFAULT_OUTPUT_BYTES / 10,
            run if run.deployed.as_ref().is_some_and(|deployed| deployed.is_success)
                && run.action.kind.makes_live() =>
            {
                limits::DEFAULT_OUTPUT_BYTES / 4
            }
            run if run.action.kind.is_transfer() => limits::DEFAULT_OUTPUT_BYTES / 4,
            _ => limits::DEFAULT_OUTPUT_BYTES,
        }
    }

    /// Up to `most` stored bytes at `from`.
    pub fn raw(&self, stream: Stream, from: u64, most: u64) -> Result<Vec<u8>> {
        self.live.read(&self.runward.ports, stream, from, most)
    }

    /// Like [`Log::raw`], without a last character that is not whole yet.
    fn whole(&self, stream: Stream, from: u64, most: u64) -> Result<Vec<u8>> {
        let mut raw = self.raw(stream, from, most)?;
        if !self.live.is_complete() || from.saturating_add(most) < self.live.stored[stream] {
            raw.truncate(text::whole(&raw));
        }
        Ok(raw)
    }

    pub fn has_text_after(&self, at: Offsets) -> Result<bool> {
        Ok(!self.whole(Stream::Stdout, at.stdout, 64)?.is_empty()
            || !self.whole(Stream::Stderr, at.stderr, 64)?.is_empty())
    }

    pub fn has_more_after(&self, at: Offsets) -> Result<bool> {
        Ok(self.has_text_after(at)? || (self.live.run.state.is_final() && !self.live.is_complete()))
    }

    pub fn cursor(&self, at: Offsets) -> String {
        let saw_end = self.live.is_complete() && at.covers(self.live.stored);
        Cursor { run: self.live.run.id.clone(), at, saw_end, searched: None }.to_string()
    }

    /// Where the lines that `at` is in begin, if that is near.
    pub fn line_starts(&self, mut at: Offsets) -> Result<Offsets> {
        for stream in Stream::BOTH {
            let from = at[stream].saturating_sub(limits::TEXT_BYTES as u64);
            let before = self.raw(stream, from, at[stream] - from)?;
            at[stream] = from + memchr::memrchr2(b'\n', b'\r', &before).map_or(0, |index| index as u64 + 1);
        }
        Ok(at)
    }

    /// Where the last `lines` lines of each stream begin.
    pub fn before_last_lines(&self, lines: usize) -> Result<Offsets> {
        let mut at = self.live.stored;
        for stream in Stream::BOTH.into_iter().filter(|_| lines > 0) {
            // A last newline ends a line and starts none.
            let (mut end, mut missing) = (at[stream].saturating_sub(1), lines);
            at[stream] = 0;
            while end > 0 {
                let from = end.saturating_sub(SEARCHED);
                let raw = self.raw(stream, from, end - from)?;
                if let Some(index) = memchr::memrchr_iter(b'\n', &raw).nth(missing - 1) {
                    at[stream] = from + index as u64 + 1;
                    break;
                }
                (end, missing) = (from, missing - memchr::memchr_iter(b'\n', &raw).count());
            }
        }
        Ok(at)
    }

    /// Splits `budget` between the streams: half each, and what one does not need goes to the other.
    fn shares(&self, from: Offsets, budget: usize) -> [(Stream, usize); 2] {
        let need = |stream| {
            let bytes = self.live.stored[stream].saturating_sub(from[stream]);
            if bytes == 0 { 0 } else { bytes.saturating_mul(2).max(50).min(budget as u64 / 2) as usize }
        };
        if need(Stream::Stdout) < need(Stream::Stderr) {
            [(Stream::Stdout, need(Stream::Stdout)), (Stream::Stderr, budget - need(Stream::Stdout))]
        } else {
            [(Stream::Stdout, budget - need(Stream::Stderr)), (Stream::Stderr, need(Stream::Stderr))]
        }
    }

    fn head(&self, stream: Stream, from: u64, budget: usize) -> Result<(String, u64)> {
        let mut page = (String::new(), 0);
        for window in [(budget as u64 * 4).max(4096), WINDOW.max(budget as u64 * 4)] {
            let raw = self.whole(stream, from, window)?;
            page = text::page(&raw, budget);
            if page.1 < raw.len() || from.saturating_add(window) >= self.live.stored[stream] {
                break;
            }
        }
        Ok((page.0, from + page.1 as u64))
    }

    /// The last lines after `floor`, with the offsets where they start and end.
    fn tail(&self, stream: Stream, floor: u64, lines: usize, budget: usize) -> Result<(String, u64, u64)> {
        let window = (budget as u64 * 4).max(WINDOW / 4);
        let from = self.live.stored[stream].saturating_sub(window).max(floor);
        let raw = self.whole(stream, from, window)?;
        let (text, covered) = text::tail(&raw, lines, budget);
        let end = from + raw.len() as u64;
        Ok((text, end - covered as u64, end))
    }

    pub fn view(&self, [stdout, stderr]: [String; 2], at: Offsets, truncated: bool) -> RunView {
        let brief = self.runward.brief(self.caller, &self.live);
        let mut app = self.live.run.deployed.as_ref().map(|deployed| Box::new(deployed.report.clone()));
        let page =
            self.caller.dashboard.as_ref().map(|dashboard| format!("{dashboard}/runs/{}", brief.run_id));
        let (url, run_url) = if self.live.run.action.is_order() {
            (app.as_mut().and_then(|app| app.url.take()), page)
        } else {
            (page, None)
        };
        RunView {
            brief,
            url,
            run_url,
            stdout,
            stderr,
            truncated,
            cursor: self.cursor(at),
            latest: None,
            matches: None,
            transfer: self.live.run.transferred.clone(),
            result: self.live.run.delegated.clone(),
            app,
            details: None,
        }
    }

    fn advise_reading_on(&self, view: &mut RunView) {
        if view.truncated
            && self.live.is_complete()
            && view.result.is_none()
            && !self.live.run.action.kind.makes_live()
        {
            view.brief.next = match self.caller.interface {
                Interface::Cli => format!("`runward logs {}` has its whole output.", self.live.run.id),
                _ if view.brief.next.starts_with("Nothing") => MORE.into(),
                _ => format!("{MORE} {}", view.brief.next),
            };
        }
    }

    /// The output from `cursor` on, with nothing skipped. A small page has no [`RunView::latest`].
    pub fn page(&self, cursor: &Cursor, max_bytes: usize) -> Result<RunView> {
        self.read_page(cursor, max_bytes, max_bytes >= MIN_PAGE_BYTES_WITH_TAIL)
    }

    /// The output from `cursor` on. If that does not fit and `includes_tail` is set, a part of `max_bytes` goes to
    /// the last lines, in [`RunView::latest`].
    pub fn read_page(&self, cursor: &Cursor, max_bytes: usize, includes_tail: bool) -> Result<RunView> {
        let (mut texts, mut end) = self.read_heads(cursor.at, max_bytes)?;
        let list_truncated_streams = |end: Offsets| {
            Stream::BOTH
                .into_iter()
                .filter(|stream| end[*stream] < self.live.stored[*stream])
                .collect::<Vec<_>>()
        };
        let mut latest = String::new();
        if includes_tail && self.has_text_after(end)? {
            let tail_bytes = (TAIL_BYTES * list_truncated_streams(end).len()).min(max_bytes / 2);
            (texts, end) = self.read_heads(cursor.at, max_bytes - tail_bytes)?;
            let streams = list_truncated_streams(end);
            for stream in &streams {
                latest += &self.tail(*stream, end[*stream], TAIL_LINES, tail_bytes / streams.len())?.0;
            }
        }
        let mut view = self.view(texts, end, self.has_more_after(end)?);
        view.latest = Some(latest).filter(|latest| !latest.is_empty());
        self.advise_reading_on(&mut view);
        Ok(view)
    }

    /// The text of both streams after `start`, and the offsets where it ends.
    fn read_heads(&self, start: Offsets, max_bytes: usize) -> Result<([String; 2], Offsets)> {
        let mut texts = <[String; 2]>::default();
        let mut end = start;
        for (stream, share) in self.shares(start, max_bytes).into_iter().filter(|(_, share)| *share > 0) {
            (texts[stream as usize], end[stream]) = self.head(stream, start[stream], share)?;
        }
        Ok((texts, end))
    }

    /// The output from its start. If a finished run's does not fit, its head and tail, with the cursor at the gap.
    pub fn answer(&self, budget: usize) -> Result<RunView> {
        if !self.live.is_complete() {
            return self.page(&Cursor::start(&self.live.run.id), budget);
        }
        let (mut texts, mut at, mut truncated) = (<[String; 2]>::default(), Offsets::default(), false);
        for (stream, share) in self.shares(at, budget) {
            let (mut text, mut end) = self.head(stream, 0, share)?;
            if end < self.live.stored[stream] {
                (text, end) = self.head(stream, 0, share / 3)?;
                let (tail, start, _) = self.tail(stream, end, usize::MAX, share - text.len())?;
                if start > end {
                    let newline = if text.ends_with('\n') { "" } else { "\n" };
                    text += &format!("{newline}[... {} bytes left out ...]\n", start - end);
                    truncated = true;
                } else {
                    end = self.live.stored[stream];
                }
                text += &tail;
            }
            (texts[stream as usize], at[stream]) = (text, end);
        }
        let mut view = self.view(texts, at, truncated);
        self.advise_reading_on(&mut view);
        Ok(view)
    }

    /// The last lines of each stream, with the cursor after them.
    pub fn last_lines(&self, lines: usize, budget: usize) -> Result<RunView> {
        let (mut texts, mut at, mut truncated) = (<[String; 2]>::default(), Offsets::default(), false);
        for (stream, share) in self.shares(at, budget) {
            let (text, start, end) = self.tail(stream, 0, lines, share)?;
            (texts[stream as usize], at[stream]) = (text, end);
            truncated |= start > 0;
        }
        Ok(self.view(texts, at, truncated))
    }

    /// Looks for up to `most` matching lines in one window after `at`, and moves `at` past what it has seen. A line
    /// that is still being written is looked at again next time, unless it matched. Says whether more is waiting.
    pub fn search(
        &self,
        pattern: &Pattern,
        at: &mut Offsets,
        most: usize,
        found: &mut Vec<Match>,
    ) -> Result<bool> {
        for stream in Stream::BOTH {
            let mut raw = self.whole(stream, at[stream], SEARCHED)?;
            let is_last = at[stream].saturating_add(SEARCHED) >= self.live.stored[stream];
            let last_break = memchr::memrchr2(b'\n', b'\r', &raw).map(|index| index + 1);
            let mut seen = match (is_last, last_break) {
                (true, _) if self.live.is_complete() => raw.len(),
                (true, _) => last_break.unwrap_or(0),
                (false, Some(end)) => end,
                // One huge line: overlap the windows, so that a match across their border is found.
                (false, None) => raw.len() - limits::TEXT_BYTES,
            };
            if let (false, Some(end)) = (is_last, last_break) {
                raw.truncate(end);
            }
            if text::has_sequences(&raw) || pattern.regex.is_match(&raw) {
                let mut start = 0;
                for line in raw.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
                    if found.len() >= most {
                        at[stream] += start as u64;
                        return Ok(true);
                    }
                    if let Some(line_text) = matching(pattern, line) {
                        let mut place = self.live.stored;
                        place[stream] = at[stream] + start as u64;
                        found.push(Match { stream, line: line_text, cursor: self.cursor(place) });
                        seen = seen.max(start + line.len());
                    }
                    start += line.len();
                }
            }
            at[stream] += seen as u64;
            if !is_last {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

fn matching(Pattern { regex, width }: &Pattern, line: &[u8]) -> Option<String> {
    let line = line.strip_suffix(b"\n").or_else(|| line.strip_suffix(b"\r")).unwrap_or(line);
    if !text::has_sequences(line) && !regex.is_match(line) {
        return None;
    }
    let text = text::clean(line);
    let start = regex.find(text.as_bytes())?.start();
    let from =
        text.floor_char_boundary(if text.len() > *width { start.saturating_sub(width / 4) } else { 0 });
    let to = text.floor_char_boundary(from + width);
    let mark = |is_cut| if is_cut { "…" } else { "" };
    Some(format!("{}{}{}", mark(from > 0), &text[from..to], mark(to < text.len())))
}
