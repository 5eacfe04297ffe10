//! Finds the session of a request, or drafts a new one.

use crate::check::{check_env, directory};
use crate::{
    Caller, Error, ErrorCode, Id, Needs, Result, RunRequest, Runward, SANDBOX, Session, SessionRequest, id,
};

impl Runward {
    /// The session that the request names, or a new one, and the directory of the run.
    pub(crate) async fn session_for(
        &self,
        caller: &Caller,
        request: &RunRequest,
    ) -> Result<(Session, String)> {
        let Some(typed) = &request.session_id else {
            let RunRequest { target, cwd, env, needs, .. } = request;
            let is_sandbox = target.as_deref().is_none_or(|target| target.trim() == SANDBOX);
            let asked = SessionRequest {
                target: target.clone(),
                cwd: cwd.clone(),
                env: env.clone(),
                needs: if is_sandbox { needs.clone() } else { Needs::default() },
                dry_run: false,
            };
            return self.draft_session(caller, &asked).await.map(|session| (session.clone(), session.cwd));
        };
        let session = self.find_open_session(caller, typed)?;
        caller.check_enters(&session)?;
        if let Some(named) = request.target.as_deref().map(str::trim).filter(|named| *named != session.target)
        {
            let message = format!("session {} is on {}, not on {named:?}", session.id, session.target);
            return Err(Error::new(ErrorCode::Conflict, message, "Leave out the target or the session."));
        }
        if session.sandbox.is_some() && request.needs != Needs::default() {
            let message = format!(
                "the workspace, image and limits of session {} were fixed when it was made",
                session.id
            );
            return Err(Error::new(
                ErrorCode::Conflict,
                message,
                "Leave them out, or start a new session with them.",
            ));
        }
        let cwd = directory(&session.cwd, request.cwd.as_deref())?;
        Ok((session, cwd))
    }

    pub(crate) async fn draft_session(&self, caller: &Caller, request: &SessionRequest) -> Result<Session> {
        check_env(&request.env)?;
        let (id, target) = (Id::random()?, request.target.as_deref().map_or(SANDBOX, str::trim));
        let sandbox = match target {
            SANDBOX => {
                request.needs.check_for_sandbox()?;
                Some(self.sandboxes()?.plan(&id, caller, &request.needs)?)
            }
            _ if request.needs != Needs::default() => {
                let message = "a session on a node keeps no workspace, image, limits or GPUs";
                return Err(Error::invalid(message, "Leave them out, and ask for them with each run."));
            }
            _ => None,
        };
        let base = match (&sandbox, &self.ports.files) {
            (Some(sandbox), _) => Some(sandbox.directory.clone()),
            (None, Some(files)) => files.pushed_to(caller, &self.ports.executor.locate(target).await?)?,
            (None, None) => None,
        };
        Ok(Session {
            id,
            target: target.into(),
            cwd: directory(base.as_deref().unwrap_or("~"), request.cwd.as_deref())?,
            env: request.env.clone(),
            created_at: self.ports.clock.now(),
            named: false,
            closed: false,
            sandbox,
            caller: caller.label(),
        })
    }

    /// A run's id or name will do for its session.
    pub(crate) fn find_session(&self, caller: &Caller, typed: &str) -> Result<Session> {
        let store = &self.ports.store;
        let by_start = || {
            id::complete("session", typed, |prefix| {
                let runs = store.run_ids(prefix)?.into_iter().filter_map(|run| store.run(&run).transpose());
                let of_runs = runs.map(|run| run.map(|run| run.session_id)).collect::<Result<_>>();
                store.session_ids(prefix).and_then(|own| if own.is_empty() { of_runs } else { Ok(own) })
            })
        };
        let is_session_id = typed.parse::<Id>().is_ok() && !store.session_ids(typed)?.is_empty();
        let named_run = if is_session_id { None } else { self.find_run_by_name(caller, typed)? };
        let id = named_run.map_or_else(by_start, |run| Ok(run.session_id))?;
        let removed =
            || Error::new(ErrorCode::NotFound, format!("session {id} was removed"), "Start a new one.");
        let session = store.session(&id)?.ok_or_else(removed)?;
        if caller.sees(&session.caller) { Ok(session) } else { Err(id::unknown("session", typed)) }
    }

    pub(crate) fn find_open_session(&self, caller: &Caller, typed: &str) -> Result<Session> {
        match self.find_session(caller, typed)? {
            Session { id, closed: true, .. } => {
                Err(Error::new(ErrorCode::Conflict, format!("session {id} is closed"), "Start a new one."))
            }
            session => Ok(session),
        }
    }
}
