//! Lists from the store. None contacts a target.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::ledger::Live;
use crate::{
    Access, Caller, Entry, Error, ErrorCode, EvidenceRequest, ListRequest, Offsets, Page, PageRequest,
    Result, Run, RunBrief, RunFilter, Runward, text,
};

impl Runward {
    /// Runs in their last known state, newest first.
    pub async fn list(&self, caller: &Caller, request: ListRequest) -> Result<Page<RunBrief>> {
        self.await_first_news().await;
        let filter = RunFilter {
            caller: caller.confined(),
            without_steps: request.session_id.is_none(),
            session: request
                .session_id
                .map(|typed| self.find_session(caller, &typed).map(|session| session.id))
                .transpose()?,
            target: request.target.map(|target| target.trim().into()),
            states: request.state,
            kind: request.kind,
            since: request.since.map(|text| self.moment(&text)).transpose()?,
            until: request.until.map(|text| self.moment(&text)).transpose()?,
            ..RunFilter::default()
        };
        let asked = PageRequest { limit: request.limit, next_cursor: request.next_cursor };
        let runs = page(
            &asked,
            |before, limit| self.ports.store.runs(&filter, before, limit),
            |run| self.listed(caller, run),
        )?;
        // A mistyped name should not look like a target with no runs; a removed target still has its runs.
        let known = self.ports.executor.targets();
        if let Some(name) = filter.target.filter(|name| runs.items.is_empty() && !known.contains(name)) {
            let ever = RunFilter { target: Some(name.clone()), ..RunFilter::default() };
            if self.ports.store.runs(&ever, None, 1)?.is_empty() {
                return Err(Error::unknown_target(&name, &known));
            }
        }
        Ok(runs)
    }

    pub(super) fn listed(&self, caller: &Caller, run: Run) -> RunBrief {
        let live = self.ledger.get(&run.id).map(|tracked| tracked.now()).unwrap_or_else(|| {
            let output = run.outcome.as_ref().map_or(Offsets::default(), |outcome| outcome.output);
            Live::new(run, output)
        });
        self.brief(caller, &live)
    }

    /// The evidence log, newest first. A removed run's evidence is found by its whole id.
    pub async fn evidence(&self, caller: &Caller, request: EvidenceRequest) -> Result<Page<Entry>> {
        let store = &self.ports.store;
        let find = |id_or_name: String| {
            self.find_run_id(caller, &id_or_name).or_else(|error| match id_or_name.parse() {
                Ok(id) if error.code == ErrorCode::NotFound => Ok(id),
                _ => Err(error),
            })
        };
        let run = match request.run_id {
            Some(typed) if !caller.may(Access::Read) => Some(self.find_run(caller, &typed)?.id.clone()),
            Some(typed) => Some(find(typed)?),
            None => caller
                .need(Access::Read, "read all evidence, only that of a run which it names")
                .map(|()| None)?,
        };
        let entries = |before, limit| {
            Ok(store
                .evidence(run.as_ref(), before, limit)?
                .into_iter()
                .map(|entry| (entry.sequence, entry))
                .collect())
        };
        page(&request.page, entries, |entry| entry)
    }

    fn moment(&self, typed: &str) -> Result<Timestamp> {
        let typed = typed.trim();
        let midnight = || {
            typed.parse::<Date>().ok().filter(|_| typed.len() == 10)?.to_zoned_datetime(TimeZone::UTC).ok()
        };
        let ago = || self.ports.clock.now().checked_sub(text::parse_duration(typed).ok()?).ok();
        typed.parse().ok().or_else(|| midnight().map(|time| time.timestamp())).or_else(ago).ok_or_else(|| {
            let fix = "Write it like 2027-01-31T09:00:00Z, 2027-01-31, 2h or 7d.";
            Error::invalid(
                format!("{:?} is not a time with a zone, a date or an age", text::clip(typed, 40)),
                fix,
            )
        })
    }
}

fn page<Stored, Shown>(
    request: &PageRequest,
    fetch: impl FnOnce(Option<u64>, usize) -> Result<Vec<(u64, Stored)>>,
    show: impl Fn(Stored) -> Shown,
) -> Result<Page<Shown>> {
    let limit = crate::check::page_size(request.limit)?;
    let found = fetch(position(request.next_cursor.as_deref())?, limit + 1)?;
    let next_cursor = (found.len() > limit).then(|| format!("before.{}", found[limit - 1].0));
    Ok(Page { items: found.into_iter().take(limit).map(|(_, item)| show(item)).collect(), next_cursor })
}

pub(super) fn position(next_cursor: Option<&str>) -> Result<Option<u64>> {
    let read = |cursor: &str| {
        cursor.trim().strip_prefix("before.").and_then(|position| position.parse().ok()).ok_or_else(|| {
            let message = format!("{:?} is not a cursor of a list", text::clip(cursor, 40));
            Error::invalid(message, "Pass the next_cursor of the previous page unchanged.")
        })
    };
    next_cursor.map(read).transpose()
}
