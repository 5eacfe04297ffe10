//! Giving, listing, revoking and using grants.

use std::time::Duration;

use jiff::Timestamp;

use crate::check::{check_text, within};
use crate::{
    Access, Action, Answer, Caller, Decision, Error, ErrorCode, Event, Evidence, Grant, GrantRequest, Id,
    Page, Plan, Result, RevokeRequest, Runward, SignedTerms, Terms, Verdict, id, limits, text,
};

impl Runward {
    /// The terms that a person must sign for this grant. It changes nothing.
    pub async fn draft_grant(&self, _caller: &Caller, request: GrantRequest) -> Result<Terms> {
        let target = self.ports.executor.locate(request.target.trim()).await?;
        let seconds = request.seconds.unwrap_or(limits::DEFAULT_GRANT_SECONDS);
        if !(1..=limits::GRANT_SECONDS).contains(&seconds) {
            let message = format!("a grant cannot last {}", text::duration(Duration::from_secs(seconds)));
            return Err(Error::invalid(message, "Keep it from 1s to 30d."));
        }
        let terms = Terms {
            grant_id: Id::random()?,
            address: target.address(),
            host_keys: self.ports.executor.host_keys(&target)?,
            target: target.name,
            commands: request.commands.iter().map(|command| command.trim().into()).collect(),
            count: request.count,
            expires_at: self.later_by(seconds),
        };
        self.check_terms(&terms).map(|()| terms)
    }

    /// Gives a grant on the strength of an approver's signature. Runs that wait already go on waiting.
    pub async fn grant(&self, caller: &Caller, signed: SignedTerms) -> Result<Grant> {
        caller.need(Access::Manage, "hand in a grant")?;
        let give = || {
            self.check_terms(&signed.terms)?;
            let approver = self.ports.policy.verify(&signed.terms.statement(), &signed.signature)?;
            let _one_at_a_time = self.admission.lock();
            let id = &signed.terms.grant_id;
            if self.stored_grant(id)?.is_some() {
                let message = format!("grant {id} was given before");
                return Err(Error::new(ErrorCode::ApprovalInvalid, message, "Sign a new one."));
            }
            let event = Event::GrantGiven { approver: approver.clone(), signed: signed.clone() };
            let grant = Grant { signed: signed.clone(), approver, used: 0, runs: Vec::new(), revoked: false };
            self.save_grant(&grant, event).map(|()| grant)
        };
        give().inspect_err(|error| {
            self.note(None, Event::ApprovalRejected { caller: caller.label(), error: error.clone() });
        })
    }

    /// The grants that can still serve a run, newest first.
    pub async fn grants(&self, _caller: &Caller, (): ()) -> Result<Page<Grant>> {
        let now = self.ports.clock.now();
        let mut items = self.ports.store.grants(now)?;
        items.retain(|grant| grant.is_live(now));
        Ok(Page { items, next_cursor: None })
    }

    /// Takes a grant back, also from runs that have not started yet. It needs no signature, since it can only
    /// prevent work.
    pub async fn revoke(&self, caller: &Caller, request: RevokeRequest) -> Result<Answer<Grant>> {
        caller.need(Access::Manage, "revoke a grant")?;
        let _one_at_a_time = self.admission.lock();
        let grants = self.ports.store.grants(self.ports.clock.now())?;
        let id = id::complete("grant", &request.grant_id, |prefix| {
            let ids = grants.iter().map(|grant| grant.signed.terms.grant_id.clone());
            Ok(ids.filter(|id| id.as_str().starts_with(prefix)).collect())
        })?;
        let grant = self.stored_grant(&id)?.map(|grant| Grant { revoked: true, ..grant });
        match grant {
            Some(grant) if !request.dry_run => {
                self.save_grant(&grant, Event::GrantRevoked { grant_id: id, caller: caller.label() })?;
                Ok(Answer::Done(grant))
            }
            _ => Ok(Answer::Plan(Plan::ungoverned(format!("Would revoke grant {id}.")))),
        }
    }

    fn check_terms(&self, terms: &Terms) -> Result<()> {
        within("the number of patterns", terms.commands.len(), 1..=limits::GRANT_PATTERNS)?;
        within("a grant's count", terms.count.unwrap_or(1), 1..=limits::GRANT_COUNT)?;
        for command in &terms.commands {
            check_text("the pattern", command, limits::TEXT_BYTES)?;
            self.ports.policy.check_pattern(command)?;
        }
        if terms.expires_at <= self.ports.clock.now()
            || terms.expires_at > self.later_by(limits::GRANT_SECONDS)
        {
            let message = "the grant has expired, or would last over 30 days";
            return Err(Error::new(ErrorCode::ApprovalInvalid, message, "Sign a new one."));
        }
        Ok(())
    }

    fn later_by(&self, seconds: u64) -> Timestamp {
        self.ports.clock.now().checked_add(Duration::from_secs(seconds)).unwrap_or(Timestamp::MAX)
    }

    fn save_grant(&self, grant: &Grant, event: Event) -> Result<()> {
        self.ports.store.save_grant(grant, &[Evidence { at: self.ports.clock.now(), run_id: None, event }])
    }

    /// An expired one is as good as none.
    pub(crate) fn stored_grant(&self, id: &Id) -> Result<Option<Grant>> {
        let grants = self.ports.store.grants(self.ports.clock.now())?;
        Ok(grants.into_iter().find(|grant| grant.signed.terms.grant_id == *id))
    }

    /// Whether the grant is an approver's, and answers all that policy asks about `action`.
    pub(crate) fn covers(&self, grant: &Grant, action: &Action, stdin: &[u8], caller: &str) -> Result<bool> {
        let (policy, SignedTerms { terms, signature }) = (&self.ports.policy, &grant.signed);
        Ok(terms.is_about(action)
            && policy.is_answered_by(&terms.commands, action, stdin, caller)?
            && policy.verify(&terms.statement(), signature).is_ok())
    }

    /// A live grant that covers `action`, and the verdict under it. One without a count is preferred.
    pub(crate) fn find_grant(
        &self,
        action: &Action,
        stdin: &[u8],
        caller: &str,
    ) -> Result<Option<(Grant, Verdict)>> {
        let now = self.ports.clock.now();
        let mut grants = self.ports.store.grants(now)?;
        grants.sort_by_key(|grant| (grant.signed.terms.count.is_some(), grant.signed.terms.expires_at));
        for grant in grants {
            if grant.is_live(now) && self.covers(&grant, action, stdin, caller)? {
                let Terms { grant_id, commands, expires_at, .. } = &grant.signed.terms;
                let reason = format!(
                    "{} has granted `{}` until {expires_at:.0}.",
                    grant.approver,
                    commands.join("`, `")
                );
                let verdict = Verdict::new(Decision::Allow, format!("grant {grant_id}"), reason);
                return Ok(Some((grant, verdict)));
            }
        }
        Ok(None)
    }

    /// Counts `run` before it is stored, so that a failure between the two can only waste a use.
    pub(crate) fn use_grant(&self, mut grant: Grant, run: &Id) -> Result<Event> {
        grant.used = grant.used.saturating_add(1);
        grant.runs.extend(grant.signed.terms.count.map(|_| run.clone()));
        self.ports.store.save_grant(&grant, &[])?;
        Ok(Event::Granted { grant_id: grant.signed.terms.grant_id, approver: grant.approver })
    }
}
