//! Puts evidence into words.

use crate::{Event, Input, ModelUse, Terms, Transferred, text};

impl Event {
    /// Its name in JSON, and a line about it, which may hold any text of a caller.
    pub fn tell(&self) -> (&'static str, String) {
        match self {
            Self::Requested { caller, target, command, reason, job, .. } => {
                let job = job.as_ref().map(|job| format!(" with {}", job.describe())).unwrap_or_default();
                let reason =
                    reason.as_ref().map(|reason| format!(" (their reason: {reason})")).unwrap_or_default();
                ("requested", format!("by {caller} on {target}{job}: {command}{reason}"))
            }
            Self::Judged(verdict) => {
                ("judged", format!("{} by rule {}", verdict.decision.name(), verdict.rule))
            }
            Self::Refused { caller, error, .. } => ("refused", format!("{caller}: {error}")),
            Self::Approved(approval) => ("approved", format!("by {}", approval.approver)),
            Self::ApprovalRejected { caller, error } => ("approval_rejected", format!("{caller}: {error}")),
            Self::Granted { grant_id, approver } => ("granted", format!("by grant {grant_id} of {approver}")),
            Self::GrantGiven { approver, signed } => {
                let Terms { grant_id, target, commands, count, expires_at, .. } = &signed.terms;
                let count = count
                    .map(|count| format!(" for {}", text::count(count as usize, "run")))
                    .unwrap_or_default();
                let detail = format!(
                    "{grant_id} by {approver} on {target}{count} until {expires_at:.0}: {}",
                    commands.join("; ")
                );
                ("grant_given", detail)
            }
            Self::GrantRevoked { grant_id, caller } => ("grant_revoked", format!("{grant_id} by {caller}")),
            Self::ConfigAccepted { sha256, approval, .. } => {
                let how = approval
                    .as_ref()
                    .map_or("needing no signature".into(), |approval| format!("by {}", approval.approver));
                ("config_accepted", format!("{how}: sha256 {sha256}"))
            }
            Self::TokenMade { name, terms, caller } => ("token_made", format!("{name} by {caller}: {terms}")),
            Self::TokenRevoked { name, caller } => ("token_revoked", format!("{name} by {caller}")),
            Self::Output { stdout, stderr } => {
                let tell = |Input { bytes, sha256 }: &Input| format!("{bytes} bytes, sha256 {sha256}");
                ("output", format!("stdout {}; stderr {}", tell(stdout), tell(stderr)))
            }
            Self::Transferred(Transferred { files, bytes, deleted, conflicts, failed, .. }) => (
                "transferred",
                format!(
                    "{files} written ({}), {deleted} deleted, {conflicts} in conflict, {failed} failed",
                    text::size(*bytes)
                ),
            ),
            Self::ModelAnswered(ModelUse { failure: Some((status, words)), .. }) => {
                ("model_answered", format!("{status}: {words}"))
            }
            Self::ModelAnswered(used) => {
                ("model_answered", format!("{} tokens in, {} out", used.input, used.output))
            }
            Self::Delegated(report) => ("delegated", report.describe()),
            Self::Stepped { step, target, succeeded } => {
                ("stepped", format!("{step} on {target} {}", if *succeeded { "succeeded" } else { "failed" }))
            }
            Self::Deployed(result) => ("deployed", result.summary.clone()),
            Self::Due { .. } => ("due", String::new()),
            Self::Enqueued => ("enqueued", String::new()),
            Self::Placed(placement) => ("placed", placement.describe()),
            Self::Started { .. } => ("started", String::new()),
            Self::StopRequested { caller, .. } => ("stop_requested", format!("by {caller}")),
            Self::Ended(outcome) => {
                let how = outcome.exit_code.map(|code| format!("exit code {code}")).or(outcome.cause.clone());
                (
                    "ended",
                    format!(
                        "{}{}",
                        outcome.state.name(),
                        how.map(|how| format!(": {how}")).unwrap_or_default()
                    ),
                )
            }
            Self::CredentialUsed { credential, request } => {
                ("credential_used", format!("{credential}: {request}"))
            }
            Self::SessionClosed { caller, summary } => ("session_closed", format!("by {caller}: {summary}")),
            Self::Adopted { first, last } => {
                ("adopted", format!("entries {first} to {last}, which were not signed"))
            }
            Self::Recovered { caller, target, command, .. } => {
                ("recovered", format!("by {caller} from {target}: {command}"))
            }
            Self::DatabaseRecovered { caller, missing_entries } => {
                ("database_recovered", format!("by {caller}; missing entries: {missing_entries}"))
            }
            Self::Removed { caller } => ("removed", format!("by {caller}")),
        }
    }
}
