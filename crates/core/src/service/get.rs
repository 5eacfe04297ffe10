//! Looking at one run.

use super::follow::check_cursor;
use super::log::{self, Log, Pattern};
use crate::check::within;
use crate::cursor::Cursor;
use crate::ledger::Live;
use crate::samples::curves;
use crate::{Caller, Curve, Details, GetRequest, Offsets, Result, RunView, Runward, limits, text};

/// How many windows of output one search call reads before it answers with a cursor.
const SEARCHED_WINDOWS: usize = 4096;
/// The most points of a curve in an answer.
const POINTS: u64 = 30;

impl Runward {
    /// A run as its target knows it now, with its last lines, a page of its log, or the lines that match.
    pub async fn get(&self, caller: &Caller, request: GetRequest) -> Result<RunView> {
        let budget = log::budget(request.max_bytes)?;
        let lines = within("lines", request.lines.unwrap_or(20), 1..=limits::PAGE_ITEMS)?;
        let pattern = request.search.as_deref().map(|text| log::pattern(text, budget)).transpose()?;
        let tracked = self.find_run(caller, &request.run_id)?;
        let cursor = Cursor::parse_for(&tracked.id, request.cursor.as_deref())?;
        let is_snapshot = pattern.is_none() && request.cursor.is_none();
        let samples = async {
            if is_snapshot && !tracked.now().run.sealed {
                self.within(super::REFRESH, self.fetch_samples(&tracked)).await;
            }
        };
        tokio::join!(self.refresh(std::slice::from_ref(&tracked)), samples);
        let log = Log::new(self, caller, tracked.now());
        check_cursor(&cursor, &log.live)?;
        match (pattern, request.cursor) {
            (Some(pattern), _) => search(&log, &pattern, cursor.at, lines, budget).await,
            (None, Some(_)) => log.page(&cursor, budget),
            (None, None) => {
                let budget = if request.max_bytes.is_none() && log.live.run.delegated.is_some() {
                    log.usual_budget()
                } else {
                    budget
                };
                let curves = curves(&self.ports.store.samples(&tracked.id)?, POINTS);
                Ok(RunView { details: Some(details(&log.live, curves)), ..log.last_lines(lines, budget)? })
            }
        }
    }
}

async fn search(
    log: &Log<'_>,
    pattern: &Pattern,
    mut at: Offsets,
    lines: usize,
    budget: usize,
) -> Result<RunView> {
    let (mut matches, mut more) = (Vec::new(), true);
    for _ in 0..SEARCHED_WINDOWS {
        let used: usize = matches.iter().map(|found: &crate::Match| found.line.len() + 80).sum();
        if !more || matches.len() >= lines || used >= budget {
            break;
        }
        let most = lines.min(matches.len() + 1 + (budget - used) / (pattern.width + 100));
        more = log.search(pattern, &mut at, most, &mut matches)?;
        tokio::task::yield_now().await;
    }
    let is_vain = matches.is_empty() && !more;
    let mut view = RunView { matches: Some(matches), ..log.view(Default::default(), at, more) };
    if is_vain {
        view.brief.next = "No line matches. Start the pattern with (?i) to ignore letter case.".into();
    } else if more {
        view.brief.next = "The search has not reached the end: search again from the cursor.".into();
    }
    Ok(view)
}

pub(super) fn details(Live { run, stored, .. }: &Live, gpu_use: Vec<Curve>) -> Details {
    Details {
        command: text::visible(&run.action.command.chars().take(2000).collect::<String>()),
        address: run.action.target.address(),
        cwd: text::visible(&run.action.cwd),
        env_names: run.action.env.keys().cloned().collect(),
        secrets: run.action.secrets.clone(),
        timeout_seconds: run.action.timeout_seconds,
        caller: run.caller.clone(),
        verdict: run.verdict.clone(),
        approver: run.approval.as_ref().map(|approval| approval.approver.clone()),
        output_bytes: *stored,
        job: run.action.asks_for(),
        after: run.action.after.clone(),
        gpu_use,
    }
}
