//! Reports a lost or corrupt database, and recovers from it.

use std::path::Path;

use runward_core::text::{clip, count};
use runward_core::{Answer, Caller, Error, ErrorCode, Page, Plan, RecoverRequest, Recovered, Result};
use runward_store::{find_corruption, rebuild_database};

use crate::doctor::Report;
use crate::host::Host;
use crate::{Client, Finding, launch};

const CORRUPTION_FIX: &str = "Run `runward recover`. It moves the database aside, copies its readable rows to a new \
                              one, and adopts the runs on the nodes.";

async fn scan_database(state_directory: &Path) -> Result<Option<String>> {
    let directory = state_directory.to_owned();
    let scan = tokio::task::spawn_blocking(move || find_corruption(&directory)).await;
    let corruption = scan.map_err(|error| {
        Error::new(
            ErrorCode::Daemon,
            format!("the check of the database failed: {error}"),
            "Repeat the command.",
        )
    })??;
    let format_message =
        |cause: String| format!("{}/runward.db is corrupt: {}", state_directory.display(), clip(&cause, 200));
    Ok(corruption.map(format_message))
}

impl Host {
    pub(crate) async fn check_state(&self) -> Vec<Finding> {
        let mut report = Report::on("runward");
        if let Err(error) = self.check_database(&mut report).await {
            report.fail("database", error.message, &error.fix);
        }
        for failure in self.retention.list_failures() {
            report.warn("retention", failure.message, &failure.fix);
        }
        report.findings
    }

    async fn check_database(&self, report: &mut Report<'_>) -> Result<()> {
        if self.store.is_database_deleted() {
            let message =
                "runward.db or runward.db-wal was deleted, and only the running daemon still has its data";
            report.fail(
                "database",
                message,
                "Run `runward recover` before the daemon exits. Nothing is lost then.",
            );
        } else if let Some(message) = scan_database(&self.paths.state).await? {
            report.fail("database", message, CORRUPTION_FIX);
        } else if let Some(missing_count) = self.store.find_unrecovered_loss()? {
            let message = format!(
                "runward.db was deleted or replaced: it lacks {missing_count} of the signed evidence entries"
            );
            let fix = "Run `runward recover` to adopt the runs on the nodes. If you have a backup, first stop the \
                       daemon and restore runward.db.";
            report.fail("database", message, fix);
        } else {
            report.ok("database", "passes the integrity check");
        }
        Ok(())
    }

    pub(crate) async fn check_unknown_runs(
        &self,
        caller: &Caller,
        report: &mut Report<'_>,
        node_name: &str,
    ) -> Result<()> {
        // A corrupt database has a finding of its own.
        let mut unknown_runs = match self.runward.list_unknown_runs(caller, node_name).await {
            Err(error) if matches!(error.code, ErrorCode::Storage | ErrorCode::Forbidden) => return Ok(()),
            unknown_runs => unknown_runs?,
        };
        unknown_runs.retain(|run| run.own || !run.finished);
        let own_count = unknown_runs.iter().filter(|run| run.own).count();
        if own_count > 0 {
            let message =
                format!("the database has lost {} that this machine started there", count(own_count, "run"));
            report.fail("runs", message, "Run `runward recover` to adopt them.");
        } else if !unknown_runs.is_empty() {
            let message = format!(
                "it has {} that the database does not know",
                count(unknown_runs.len(), "unfinished run")
            );
            let fix = "This is expected if another client uses the account. If the state directory was lost, list them \
                       with `runward recover --dry-run`, and adopt them with `runward recover --all`.";
            report.warn("runs", message, fix);
        }
        Ok(())
    }

    /// A corrupt database is an [`ErrorCode::Storage`] error, since it can only be replaced while no daemon runs.
    pub async fn recover(&self, caller: &Caller, request: RecoverRequest) -> Result<Answer<Recovered>> {
        if Caller::is_agent(&caller.label()) {
            return Err(crate::protocol::only_local("recover the database"));
        }
        let mut notes = String::new();
        if self.store.is_database_deleted() {
            if !request.dry_run {
                self.store.restore_deleted_database()?;
            }
            let verb = if request.dry_run { "Would restore" } else { "Restored" };
            notes += &format!("{verb} the deleted database from the daemon's open files.\n");
        } else if let Some(message) = scan_database(&self.paths.state).await? {
            return Err(Error::new(ErrorCode::Storage, message, CORRUPTION_FIX));
        }
        // The nodes are in the config.
        self.config.current()?;
        let missing_count = self.store.find_unrecovered_loss()?;
        let mut answer = self.runward.recover(caller, request).await?;
        if let Some(missing_count) = missing_count {
            if matches!(answer, Answer::Done(_)) {
                self.store.record_recovery(caller.label(), missing_count)?;
            }
            notes += &format!(
                "The database lacks {missing_count} evidence entries, and may lack pending approvals, sessions, grants, \
                 tokens and app records. If it has lost the accepted config, {} is in effect unsigned: review that file.\n",
                self.paths.config.display()
            );
        }
        prepend_to_summary(&mut answer, &notes);
        Ok(answer)
    }
}

fn prepend_to_summary(answer: &mut Answer<Recovered>, text: &str) {
    let (Answer::Plan(Plan { summary, .. }) | Answer::Done(Recovered { summary, .. })) = answer;
    summary.insert_str(0, text);
}

impl Client {
    /// Like [`Client::doctor`], and also reports a database that is too corrupt for the daemon to start.
    pub async fn diagnose(&self, targets: Vec<String>) -> Result<Page<Finding>> {
        let error = match self.doctor(targets).await {
            Ok(findings) => return Ok(findings),
            Err(error) => error,
        };
        let mut report = Report::on("runward");
        report.fail("database", self.confirm_corruption(error).await?, CORRUPTION_FIX);
        Ok(Page { items: report.findings, next_cursor: None })
    }

    /// Like [`Client::recover`], and first rebuilds the database if it is corrupt.
    pub async fn repair_and_recover(&self, request: RecoverRequest) -> Result<Answer<Recovered>> {
        let error = match self.recover(request.clone()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let corruption = self.confirm_corruption(error).await?;
        if request.dry_run {
            return Ok(Answer::Plan(Plan::ungoverned(format!(
                "{corruption}. Would move it aside, copy its readable rows to a new database, and adopt the runs on the nodes."
            ))));
        }
        // No other client can start a daemon on the corrupt database meanwhile.
        let backup_directory = {
            let _start_lock = launch::acquire_start_lock(self.paths()).await.map_err(|error| {
                Error::new(
                    ErrorCode::Storage,
                    format!("cannot lock start.lock: {error}"),
                    "Check the state directory.",
                )
            })?;
            self.shut_down().await?;
            crate::server::retry_while_state_is_locked(|| rebuild_database(&self.paths().state)).await?
        };
        let mut answer = self.recover(request).await?;
        let note =
            format!("Rebuilt the database. The corrupt files are in {}.\n", backup_directory.display());
        prepend_to_summary(&mut answer, &note);
        Ok(answer)
    }

    /// Describes the corruption that caused `error`. Returns `error` if it has another cause.
    async fn confirm_corruption(&self, error: Error) -> Result<String> {
        let is_operator = self.token.is_none() && !Caller::is_agent(&self.caller.label());
        if error.code != ErrorCode::Storage || !is_operator {
            return Err(error);
        }
        scan_database(&self.paths().state).await.ok().flatten().ok_or(error)
    }
}
