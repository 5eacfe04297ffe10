//! Finds the run that an earlier request with the same idempotency key created.
//!
//! A key belongs to the caller's project. Callers outside any project share one scope, and each token has its own scopes.

use std::sync::Arc;

use crate::admission::Request;
use crate::ledger::Tracked;
use crate::resolve::Work;
use crate::{Caller, Error, ErrorCode, Id, Result, Run, Runward, id, sha256};

/// The stored forms of a request's idempotency key.
pub(crate) struct IdempotencyKey {
    /// The form that a new run stores.
    pub scoped: String,
    /// The form without a project, which earlier versions stored.
    unscoped: String,
}

impl Runward {
    pub(crate) fn scope_key(&self, caller: &Caller, key: &str, is_step: bool) -> Result<IdempotencyKey> {
        let unscoped = caller.key(key);
        // These keys contain a random id, so they are unique without the cost of finding the project.
        let scoped = if is_step || id::is_automatic_key(key) {
            unscoped.clone()
        } else {
            let scope =
                self.find_project(caller)?.map_or("none".into(), |project| sha256(project.as_bytes()));
            caller.key(&format!("project:{scope} {key}"))
        };
        Ok(IdempotencyKey { scoped, unscoped })
    }

    fn find_project(&self, caller: &Caller) -> Result<Option<String>> {
        let Some(files) = self.ports.files.as_ref().filter(|_| caller.directory.is_some()) else {
            return Ok(caller.directory.clone());
        };
        // An MCP server that was started in a subdirectory must get the same project as the CLI there.
        let roots = caller.roots.clone().filter(|_| caller.others.is_some());
        match files.project(&Caller { roots, ..caller.clone() }, None) {
            Ok(project) => Ok(Some(project)),
            Err(error) if matches!(error.code, ErrorCode::InvalidInput | ErrorCode::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The id of the run that a request of `caller` with `key` has created in this version.
    pub(crate) fn find_run_id_by_key(&self, caller: &Caller, key: &str) -> Result<Option<Id>> {
        self.ports.store.run_with_key(&self.scope_key(caller, key, false)?.scoped)
    }

    /// The run that `request` repeats. Returns a conflict if `key` belongs to a different request.
    pub(crate) fn find_repeated_run(
        &self,
        request: Request<'_>,
        key: Option<&IdempotencyKey>,
    ) -> Result<Option<Arc<Tracked>>> {
        let Some((key, input)) = key.zip(request.request.idempotency_key.as_ref()) else { return Ok(None) };
        let store = &self.ports.store;
        let earlier = match store.run_with_key(&key.scoped)? {
            Some(id) => self.open_run(&id)?,
            None if key.unscoped == key.scoped => return Ok(None),
            None => {
                let Some(id) = store.run_with_key(&key.unscoped)? else { return Ok(None) };
                let earlier = self.open_run(&id)?;
                if self.is_from_other_project(&earlier.now().run, request)? {
                    return Ok(None);
                }
                earlier
            }
        };
        if earlier.now().run.request_digest != request.work.digest(request.request) {
            let message = format!(
                "the idempotency key {input:?} belongs to run {}, which was a different request",
                earlier.id
            );
            return Err(Error::new(ErrorCode::Conflict, message, "Use a new key for a new request."));
        }
        Ok(Some(earlier))
    }

    /// Whether a run with an unscoped key is known to be from another project. In doubt it is not, so that a retry
    /// after an upgrade never executes twice.
    fn is_from_other_project(&self, earlier: &Run, request: Request<'_>) -> Result<bool> {
        // Other requests can name a project or a session, so their action does not show the caller's directory.
        if !matches!(request.work, Work::Command | Work::Delegate(_)) || request.request.session_id.is_some()
        {
            return Ok(false);
        }
        let sandbox_project = earlier.action.sandbox.as_ref().and_then(|sandbox| sandbox.project.as_ref());
        let transfer_project = earlier.action.transfer.as_ref().map(|transfer| &transfer.project);
        let Some(earlier_project) = sandbox_project.or(transfer_project) else {
            return Ok(false);
        };
        Ok(self.find_project(request.caller)?.is_some_and(|project| {
            let contains = |outer: &str, inner: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
            !contains(&project, earlier_project) && !contains(earlier_project, &project)
        }))
    }
}
