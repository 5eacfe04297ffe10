//! Making, listing and closing sessions.

use std::time::Duration;

use jiff::Timestamp;

use super::list::position;
use crate::text::count;
use crate::{
    Access, Answer, Caller, CloseRequest, Closed, Error, ErrorCode, Event, Id, Interface, Page, Plan, Result,
    Run, RunFilter, Runward, SANDBOX, Sandboxes, Session, SessionRequest, SessionView, SessionsRequest,
    State, StopRunsRequest, limits,
};

const BATCH: usize = 200;
/// How long the sandbox of a run that named no session is kept after its last use, if it has no changes.
const SPARE: Duration = Duration::from_secs(24 * 3600);

impl Runward {
    /// Makes a session, and opens its sandbox if it has one. Its defaults are judged with each run that uses them.
    pub async fn new_session(&self, caller: &Caller, request: SessionRequest) -> Result<Answer<SessionView>> {
        let session = Session { named: true, ..self.draft_session(caller, &request).await? };
        self.ports.executor.locate(&session.target).await?;
        if request.dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(format!(
                "Would make a session on {}.",
                session.target
            ))));
        }
        self.open_sandbox(caller, &session).await?;
        self.ports.store.save_session(&session)?;
        Ok(Answer::Done(view(session, None)))
    }

    /// Open sessions, newest first. One that a run got for itself is listed only if it has changes, or with `all`.
    pub async fn sessions(&self, caller: &Caller, request: SessionsRequest) -> Result<Page<SessionView>> {
        let limit = crate::check::page_size(request.limit)?;
        let (mut items, mut before) = (Vec::new(), position(request.next_cursor.as_deref())?);
        loop {
            let batch = self.ports.store.sessions(before, BATCH)?;
            if batch.is_empty() {
                return Ok(Page { items, next_cursor: None });
            }
            for (position, session) in batch {
                if !caller.sees(&session.caller) {
                    before = Some(position);
                    continue;
                }
                let changes = match &session.sandbox {
                    Some(sandbox) if !session.closed => self.sandboxes()?.unapplied(sandbox).await.ok(),
                    _ => None,
                };
                let may_have_changes = session.sandbox.is_some() && changes != Some(0);
                if !session.closed && (request.all || session.named || may_have_changes) {
                    if items.len() == limit {
                        return Ok(Page {
                            items,
                            next_cursor: before.map(|before| format!("before.{before}")),
                        });
                    }
                    items.push(view(session, changes));
                }
                before = Some(position);
            }
        }
    }

    /// Ends a session, and with it its sandbox's processes and files. Its runs and their logs stay.
    pub async fn close_session(&self, caller: &Caller, request: CloseRequest) -> Result<Answer<Closed>> {
        let session = self.find_session(caller, &request.session_id)?;
        caller.check_manages(&session.caller)?;
        let (id, unfinished) = (session.id.clone(), self.runs_of(&session.id, &State::OPEN, usize::MAX)?);
        let changes = match &session.sandbox {
            Some(sandbox) if !session.closed => self.sandboxes()?.unapplied(sandbox).await,
            _ => Ok(0),
        };
        let mut losses: Vec<_> =
            (!unfinished.is_empty()).then(|| count(unfinished.len(), "unfinished run")).into_iter().collect();
        match changes {
            Ok(0) => {}
            Ok(changes) => losses.push(count(changes, "unapplied change")),
            Err(error) => losses.push(format!("changes that cannot be counted ({error})")),
        }
        if !losses.is_empty() && !request.force {
            let fix = match caller.interface {
                Interface::Cli => {
                    format!("See `runward ls --session {id}` and `runward diff {id}`; --force gives them up.")
                }
                _ => "Stop or apply those first. If the user wants them gone, close it with force.".into(),
            };
            return Err(Error::new(
                ErrorCode::Conflict,
                format!("session {id} has {}", losses.join(" and ")),
                fix,
            ));
        }
        let losses =
            if losses.is_empty() { String::new() } else { format!(", giving up {}", losses.join(" and ")) };
        if request.dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(format!("Would close session {id}{losses}."))));
        }
        // Whoever has started them, they end with the session.
        let owner = Caller { others: caller.others.map(|_| Access::Manage), ..caller.clone() };
        let run_ids: Vec<_> = unfinished.iter().map(|run| run.id.to_string()).collect();
        if !run_ids.is_empty() {
            let request = StopRunsRequest { run_ids, force: true, ..StopRunsRequest::default() };
            for item in self.stop_runs(&owner, request).await?.items {
                item.into_result()?;
            }
        }
        self.shut(session).await?;
        let summary = format!("Closed session {id}{losses}.");
        self.note(None, Event::SessionClosed { caller: caller.label(), summary: summary.clone() });
        Ok(Answer::Done(Closed { session_id: id, summary }))
    }

    async fn shut(&self, session: Session) -> Result<()> {
        // On a full disk, removing the files is what makes room for the record.
        let closed = Session { closed: true, ..session };
        let saved = self.ports.store.save_session(&closed);
        if let Some(sandbox) = &closed.sandbox {
            self.sandboxes()?.close(sandbox).await?;
        }
        saved.or_else(|_| self.ports.store.save_session(&closed))
    }

    /// Removes the sessions from before `cutoff` that have no run, and the sandboxes that nobody needs. One that has
    /// unapplied changes always stays. Gives the number of named sessions that went, and adds an error to `failures`
    /// for each sandbox that cannot be removed.
    pub(super) async fn collect_sessions(
        &self,
        cutoff: Timestamp,
        failures: &mut Vec<Error>,
    ) -> Result<usize> {
        let spare = self.ports.clock.now().checked_sub(SPARE).unwrap_or(cutoff).max(cutoff);
        let (mut collected, mut before) = (0, None);
        loop {
            let batch = self.ports.store.sessions(before, BATCH)?;
            let Some((position, _)) = batch.last() else { return Ok(collected) };
            before = Some(*position);
            for (_, session) in batch.into_iter().filter(|(_, session)| session.created_at < spare) {
                let last = self.runs_of(&session.id, &[], 1)?.pop();
                let is_old = last.is_none() && session.created_at < cutoff;
                let is_spare = session.sandbox.is_some()
                    && !session.named
                    && !session.closed
                    && last.is_none_or(|run| run.outcome.is_some_and(|outcome| outcome.ended_at < spare))
                    && self.runs_of(&session.id, &State::OPEN, 1)?.is_empty();
                let id = session.id.clone();
                if !is_old && !is_spare {
                    continue;
                }
                let is_news = session.named && !session.closed;
                if let Some(sandbox) = &session.sandbox {
                    let unapplied_count = match session.closed {
                        true => Ok(0),
                        false => self.sandboxes()?.unapplied(sandbox).await,
                    };
                    let closed = match unapplied_count {
                        Ok(0) => self.shut(session).await,
                        Ok(_) => continue,
                        Err(error) => Err(error),
                    };
                    if let Err(error) = closed {
                        failures.push(error.into_removal_failure(&format!("session {id}")));
                        continue;
                    }
                }
                collected += usize::from(is_news);
                if is_old {
                    self.ports.store.remove_session(&id)?;
                }
            }
        }
    }

    fn runs_of(&self, session: &Id, states: &[State], most: usize) -> Result<Vec<Run>> {
        let filter =
            RunFilter { session: Some(session.clone()), states: states.into(), ..RunFilter::default() };
        Ok(self.ports.store.runs(&filter, None, most)?.into_iter().map(|(_, run)| run).collect())
    }

    pub(crate) fn sandboxes(&self) -> Result<&dyn Sandboxes> {
        self.ports
            .executor
            .sandboxes()
            .ok_or_else(|| Error::unknown_target(SANDBOX, &self.ports.executor.targets()))
    }

    /// Pulling an image, cloning or copying takes as long as it takes, but an MCP client or a proxy does not wait for that.
    pub(crate) async fn open_sandbox(&self, caller: &Caller, session: &Session) -> Result<()> {
        let Some(sandbox) = &session.sandbox else { return Ok(()) };
        let patience = if Caller::is_agent(&caller.label()) {
            super::ANSWER
        } else {
            Duration::from_secs(limits::TIMEOUT_SECONDS)
        };
        self.within(patience, self.sandboxes()?.open(sandbox)).await.unwrap_or_else(|| {
            self.ports.store.save_session(&Session { named: true, ..session.clone() })?;
            let fix = format!("Ask again with session_id {} and no other option of the sandbox.", session.id);
            Err(Error::new(
                ErrorCode::Unreachable,
                "the sandbox is still being prepared, and nothing ran",
                fix,
            ))
        })
    }
}

fn view(
    Session { id, target, cwd, env, created_at, sandbox, .. }: Session,
    changes: Option<usize>,
) -> SessionView {
    let (source, image) = sandbox.map_or((None, None), |sandbox| {
        let source = match sandbox.source {
            crate::Source::Project => sandbox.project.unwrap_or_default(),
            crate::Source::Git { repo, .. } => repo,
            crate::Source::Empty => "empty".into(),
        };
        (Some(source), sandbox.image)
    });
    SessionView {
        session_id: id,
        target,
        cwd,
        env_names: env.into_keys().collect(),
        created_at,
        source,
        image,
        changes,
    }
}
