//! What the dashboard's forms do.

use std::time::Instant;

use jiff::Timestamp;
use runward_core::{
    DenyRequest, Error, ErrorCode, GrantRequest, Result, RevokeRequest, StopRequest, Terms, limits, text,
};
use runward_daemon::{Client, Key, Signer};

use crate::door::Visitor;
use crate::pages::Query;
use crate::site::Site;

/// The grant that a form asks for, if it has patterns.
fn grant_of(form: &Query, target: String) -> Result<Option<GrantRequest>> {
    let Some(patterns) = form.get("patterns") else { return Ok(None) };
    let commands = patterns.lines().map(str::trim).filter(|line| !line.is_empty()).map(Into::into).collect();
    let seconds =
        form.get("lasts").map(|typed| text::parse_duration(&typed)).transpose()?.map(|time| time.as_secs());
    let count = form.get("count").map(|typed| {
        typed.parse().map_err(|_| Error::invalid("the count is no number", "Give one, or leave it empty."))
    });
    Ok(Some(GrantRequest { target, commands, seconds, count: count.transpose()? }))
}

/// A server drafts the terms, and the person has seen only the form, so the two must agree.
async fn draft(client: &Client, request: GrantRequest) -> Result<Terms> {
    let terms = client.draft_grant(request.clone()).await?;
    let lasts = Timestamp::now().duration_until(terms.expires_at).as_secs().unsigned_abs();
    let is_as_asked =
        (&terms.target, &terms.commands, terms.count) == (&request.target, &request.commands, request.count);
    if !is_as_asked || lasts > request.seconds.unwrap_or(limits::DEFAULT_GRANT_SECONDS) + 60 {
        return Err(Error::new(
            ErrorCode::Conflict,
            "the server has drafted another grant than the form's",
            "Check both clocks, or use `runward grant add`.",
        ));
    }
    Ok(terms)
}

impl Site {
    /// Gives what has happened, in words.
    pub async fn act(&self, visitor: &Visitor, action: &str, form: &Query) -> Result<String> {
        let (client, id) = (&visitor.client, form.text("id"));
        Ok(match action {
            "approve" => {
                let pending = client.pending(id).await?;
                if pending.action.digest() != form.text("digest") {
                    return Err(Error::new(
                        ErrorCode::Conflict,
                        "the run is not what the page has shown",
                        "Load the page again, and read it.",
                    ));
                }
                let terms = match grant_of(form, pending.action.target.name.clone())? {
                    Some(request) => Some(draft(client, request).await?),
                    None => None,
                };
                let signer = self.unlock(visitor, form).await?;
                let sign = move || {
                    Ok((signer.approve(&pending)?, terms.map(|terms| signer.grant(terms)).transpose()?))
                };
                let (approval, grant) = aside(sign).await?;
                let run = client.approve(approval).await?;
                let granted = match grant {
                    Some(grant) => client.grant(grant).await.map_or_else(
                        |error| format!(" Nothing was granted: {error}."),
                        |_| " The grant holds too.".into(),
                    ),
                    None => String::new(),
                };
                format!("Approved. {}{granted}", run.summary)
            }
            "grant" => {
                let request = grant_of(form, form.text("target"))?.ok_or_else(|| {
                    Error::invalid("the grant has no command", "Give a pattern on each line.")
                })?;
                let (terms, signer) = (draft(client, request).await?, self.unlock(visitor, form).await?);
                format!(
                    "Granted on {}.",
                    client.grant(aside(move || signer.grant(terms)).await?).await?.signed.terms.target
                )
            }
            "deny" => {
                client
                    .deny(DenyRequest { run_id: id, message: form.get("message"), dry_run: false })
                    .await?
                    .done()?
                    .summary
            }
            "stop" => client.stop(StopRequest { run_id: id, ..StopRequest::default() }).await?.brief.summary,
            "revoke" => client
                .revoke(RevokeRequest { grant_id: id, dry_run: false })
                .await
                .map(|_| "Revoked. Runs that have started go on.".into())?,
            _ => {
                return Err(Error::new(
                    ErrorCode::NotFound,
                    "there is no such action",
                    "Load the page again.",
                ));
            }
        })
    }

    async fn unlock(&self, visitor: &Visitor, form: &Query) -> Result<Signer> {
        let (caller, passphrase) = (&visitor.identity.caller, form.exact("passphrase"));
        let key = Key::find(
            visitor.client.paths(),
            visitor.client.signers().await?,
            form.get("approver").as_deref(),
            "",
        )?;
        let refuse = |message, fix| Error::new(ErrorCode::ApprovalInvalid, message, fix);
        let tries = format!("{caller} {}", key.name);
        if !self.guesses.admits(&tries, Instant::now()) {
            return Err(refuse("there were too many wrong passphrases", "Wait half a minute."));
        }
        let unlock = move || {
            let signer = key.hardware().or_else(|| key.unlock(&passphrase));
            signer
                .ok_or_else(|| refuse("that is not the passphrase, and nothing was signed", "Type it again."))
        };
        aside(unlock).await.inspect(|_| self.guesses.forgive(&tries))
    }
}

/// Unlocking a key is slow on purpose, and a hardware key waits for its touch.
async fn aside<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let failed = |error| Error::new(ErrorCode::Daemon, format!("signing has failed: {error}"), "Try again.");
    tokio::task::spawn_blocking(work).await.map_err(failed)?
}
