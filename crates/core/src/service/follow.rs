//! Waiting for output.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::sync::watch;

use super::log::{self, Log, Pattern};
use crate::check::{wait_seconds, within};
use crate::cursor::Cursor;
use crate::ledger::{Live, Tracked};
use crate::{
    Bytes, Caller, Error, FollowItem, FollowRequest, Followed, Id, Kind, Match, Offsets, RawOutput,
    ReadRequest, Result, RunView, Runward, State, Stream, Until, limits, text,
};

/// Raw bytes of each stream in one answer.
const RAW_BYTES: u64 = 256 << 10;
/// The smallest share of `max_bytes` that holds the next characters and the last characters of a run's output.
const MIN_SHARE_BYTES: usize = 50;

struct Followee {
    tracked: Arc<Tracked>,
    changes: watch::Receiver<Live>,
    cursor: Cursor,
    searched: Offsets,
    /// Whether the search has reached the end of what is stored.
    is_searched: bool,
    matches: Vec<Match>,
}

impl Runward {
    /// Waits until the runs have news, and gives each one's output after its cursor with nothing skipped or repeated.
    /// A run that cannot be followed gets an error of its own.
    pub async fn follow(&self, caller: &Caller, request: FollowRequest) -> Result<Followed> {
        within("the number of run_ids", request.run_ids.len(), 1..=limits::FOLLOWED_RUNS)?;
        let wait = Duration::from_secs(wait_seconds(request.wait_seconds)?);
        let budget = log::budget(request.max_bytes)?;
        let mut pattern = request.pattern.as_deref().map(|text| log::pattern(text, budget)).transpose()?;
        if let Some(pattern) = &mut pattern {
            pattern.width = pattern.width.min((budget / 2 / request.run_ids.len()).max(MIN_SHARE_BYTES));
        }
        let until = request.until.unwrap_or(if pattern.is_some() { Until::AnyEnd } else { Until::Output });
        let cursors = Cursor::parse_all(request.cursor.as_deref())?;

        let mark = request.pattern.as_deref().map(Cursor::mark);
        let mut items: Vec<_> =
            request.run_ids.iter().map(|typed| self.followee(caller, typed, &cursors, mark)).collect();
        let mut followees: Vec<_> = items.iter_mut().flatten().collect();
        let runs: Vec<_> = followees.iter().map(|followee| followee.tracked.clone()).collect();
        let targets: HashMap<_, _> = runs
            .iter()
            .map(|tracked| tracked.now().run)
            .map(|run| (run.action.target.name.clone(), run))
            .collect();
        let _attention: Vec<_> =
            targets.values().map(|run| self.ports.executor.attend(&run.action.target)).collect();
        if wait.is_zero() {
            self.refresh(&runs).await;
            self.within(super::REFRESH, self.look(caller, &mut followees, until, pattern.as_ref()))
                .await
                .transpose()?;
        } else {
            let news = async {
                self.refresh_leftovers(&runs).await;
                self.await_news(caller, &mut followees, until, pattern.as_ref()).await
            };
            self.within(wait, news).await.transpose()?;
        }

        let views = self.read_pages(caller, &followees, mark, budget, request.max_bytes.is_none());
        let mut views = views.into_iter();
        let mut cursors = Vec::new();
        let items = items.into_iter().zip(request.run_ids).filter_map(|(followee, run_id)| {
            let view = match followee {
                Ok(followee) => {
                    let view = views.next()?;
                    cursors
                        .push(view.as_ref().map_or(followee.cursor.to_string(), |view| view.cursor.clone()));
                    view
                }
                Err(error) => Err(error),
            };
            Some(view.map_or_else(
                |error| FollowItem::Error { run_id, error },
                |view| FollowItem::Run(Box::new(view)),
            ))
        });
        Ok(Followed { items: items.collect(), cursor: cursors.join(",") })
    }

    /// One view for each of `followees`, in their order. Together they have at most `max_bytes` of output.
    fn read_pages(
        &self,
        caller: &Caller,
        followees: &[&mut Followee],
        mark: Option<u16>,
        max_bytes: usize,
        is_default_limit: bool,
    ) -> Vec<Result<RunView>> {
        // Short output comes first, so that its unused share goes to longer output. Among runs with long output, the
        // least read comes first, so that all advance when `max_bytes` is too small for each to get a share.
        let mut queue: Vec<_> = followees.iter().enumerate().collect();
        queue.sort_by_cached_key(|(_, followee)| {
            let stored = followee.tracked.now().stored;
            let read_bytes = followee.cursor.at.stdout.saturating_add(followee.cursor.at.stderr);
            ((stored.stdout + stored.stderr).saturating_sub(read_bytes).min(max_bytes as u64), read_bytes)
        });
        let match_bytes =
            followees.iter().flat_map(|followee| &followee.matches).map(|found| found.line.len());
        let mut remaining_bytes = max_bytes.saturating_sub(match_bytes.sum());
        let mut views = BTreeMap::new();
        for (index, followee) in queue {
            let share = match remaining_bytes {
                ..MIN_SHARE_BYTES => 0,
                _ => (remaining_bytes / (followees.len() - views.len())).max(MIN_SHARE_BYTES),
            };
            let view = self.news(caller, followee, mark, share, is_default_limit);
            if let Ok(RunView { stdout, stderr, latest, .. }) = &view {
                let used_bytes =
                    [stdout, stderr].into_iter().chain(latest).map(|output| text::weight(output));
                remaining_bytes = remaining_bytes.saturating_sub(used_bytes.sum());
            }
            views.insert(index, view);
        }
        views.into_values().collect()
    }

    fn followee(
        &self,
        caller: &Caller,
        typed: &str,
        cursors: &HashMap<Id, Cursor>,
        mark: Option<u16>,
    ) -> Result<Followee> {
        let tracked = self.find_run(caller, typed)?;
        let cursor = cursors.get(&tracked.id).cloned().unwrap_or_else(|| Cursor::start(&tracked.id));
        check_cursor(&cursor, &tracked.now())?;
        let searched = match cursor.searched {
            _ if mark.is_none() => cursor.at,
            Some((earlier, searched)) if Some(earlier) == mark => searched,
            _ => Log::new(self, caller, tracked.now()).line_starts(cursor.at)?,
        };
        Ok(Followee {
            changes: tracked.live.subscribe(),
            tracked,
            cursor,
            searched,
            is_searched: false,
            matches: Vec::new(),
        })
    }

    fn news(
        &self,
        caller: &Caller,
        followee: &Followee,
        mark: Option<u16>,
        budget: usize,
        is_usual: bool,
    ) -> Result<RunView> {
        let Followee { tracked, changes, cursor, searched, is_searched, matches } = followee;
        let log = Log::new(self, caller, tracked.now());
        let mut view = log.read_page(
            cursor,
            if is_usual && log.live.run.delegated.is_some() {
                budget.min(log.usual_budget())
            } else {
                budget
            },
            true,
        )?;
        // Many runs may be followed at once, and how a command's snapshot was made is no news.
        view.transfer.take_if(|_| view.brief.kind == Kind::Command);
        if let Some(mark) = mark {
            let moved = Cursor::parse_for(&tracked.id, Some(&view.cursor))?;
            view.cursor = Cursor { searched: Some((mark, *searched)), ..moved }.to_string();
            let is_arriving = log.live.run.state.is_final() && !log.live.is_complete();
            let is_told = *is_searched && !is_arriving && changes.has_changed().is_ok_and(|changed| !changed);
            view.matches = (is_told || !matches.is_empty()).then(|| matches.clone());
        }
        Ok(view)
    }

    async fn await_news(
        &self,
        caller: &Caller,
        followees: &mut [&mut Followee],
        until: Until,
        pattern: Option<&Pattern>,
    ) -> Result<()> {
        while !self.look(caller, followees, until, pattern).await? {
            drop(select_all(followees.iter_mut().map(|followee| Box::pin(followee.changes.changed()))).await);
        }
        Ok(())
    }

    /// Whether there is what the caller waits for.
    async fn look(
        &self,
        caller: &Caller,
        followees: &mut [&mut Followee],
        until: Until,
        pattern: Option<&Pattern>,
    ) -> Result<bool> {
        let (mut any, mut all_ended) = (false, true);
        for followee in followees {
            let log = Log::new(self, caller, followee.changes.borrow_and_update().clone());
            if let Some(pattern) = pattern {
                followee.is_searched = false;
                while followee.matches.is_empty()
                    && log.search(pattern, &mut followee.searched, 1, &mut followee.matches)?
                {
                    tokio::task::yield_now().await;
                }
                followee.is_searched = true;
            }
            let ended = log.live.is_complete();
            all_ended &= ended;
            any |= !followee.matches.is_empty()
                || (until != Until::End && ended && !followee.cursor.saw_end)
                || (until == Until::Output && log.has_text_after(followee.cursor.at)?);
        }
        Ok(any || all_ended)
    }

    /// The exact bytes of a run's output after a cursor. It waits for some, or for a change of state or contact.
    pub async fn read(&self, caller: &Caller, request: ReadRequest) -> Result<RawOutput> {
        let tracked = self.find_run(caller, &request.run_id)?;
        let mut cursor = Cursor::parse_for(&tracked.id, request.cursor.as_deref())?;
        if let Some(lines) = request.last_lines.filter(|_| request.cursor.is_none()) {
            self.refresh(std::slice::from_ref(&tracked)).await;
            cursor.at = Log::new(self, caller, tracked.now()).before_last_lines(lines)?;
        }
        let before = tracked.now();
        check_cursor(&cursor, &before)?;
        let _attention = self.ports.executor.attend(&before.run.action.target);
        if request.wait_seconds.is_none() && request.last_lines.is_none() {
            self.refresh(std::slice::from_ref(&tracked)).await;
        } else if request.wait_seconds.is_some() {
            let is_first = request.cursor.is_none();
            if is_first {
                self.refresh_leftovers(std::slice::from_ref(&tracked)).await;
            }
            let has_news = |live: &Live| {
                !cursor.at.covers(live.stored)
                    || (is_first && (live.run.state == State::AwaitingApproval || live.trouble().is_some()))
                    || (live.waits_for().is_some() && (is_first || live.wait != before.wait))
                    || live.is_complete()
                    || live.trouble() != before.trouble()
                    || (live.run.state != before.run.state && !live.run.state.is_final())
            };
            self.within(Duration::from_secs(wait_seconds(request.wait_seconds)?), tracked.until(has_news))
                .await;
        }
        let log = Log::new(self, caller, tracked.now());
        let stdout = log.raw(Stream::Stdout, cursor.at.stdout, RAW_BYTES)?;
        let stderr = log.raw(Stream::Stderr, cursor.at.stderr, RAW_BYTES)?;
        let at = Offsets {
            stdout: cursor.at.stdout + stdout.len() as u64,
            stderr: cursor.at.stderr + stderr.len() as u64,
        };
        let truncated = !at.covers(log.live.stored);
        Ok(RawOutput {
            brief: self.brief(caller, &log.live),
            stdout: Bytes(stdout),
            stderr: Bytes(stderr),
            cursor: log.cursor(at),
            truncated,
            finished: log.live.is_complete() && !truncated,
            trouble: log.live.trouble().cloned(),
        })
    }
}

/// A cursor may be ahead of the output here, which is fetched again after a power cut, but not past a run's end.
pub(super) fn check_cursor(cursor: &Cursor, live: &Live) -> Result<()> {
    if live.is_complete() && !live.stored.covers(cursor.at) {
        let message = format!("the cursor {cursor} is past the end of the run's output");
        return Err(Error::invalid(message, "Pass the cursor of an earlier answer unchanged, or \"start\"."));
    }
    Ok(())
}
