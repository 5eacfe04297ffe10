//! The types for adopting runs that exist on a node and that the store has lost.

use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, Id, Run};

/// A run directory on a target, as [`crate::Executor::list_runs`] reports it. All fields are untrusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedRun {
    /// The run's id.
    pub id: Id,
    /// The start of its command.
    pub command: String,
    /// Its working directory: absolute, or starting with `~`. `None` if the run did not record one.
    pub directory: Option<String>,
    /// Whether the run has exited, or was started before the last boot.
    pub is_finished: bool,
    /// Whether this target can follow the run. Several hosts may share one home, and only some of them have Slurm.
    pub is_followable: bool,
}

/// A run on a node that the store has no record of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnknownRun {
    /// The run's id.
    pub run_id: Id,
    /// The node's name.
    pub target: String,
    /// The start of its command, according to the node.
    pub command: String,
    /// Whether the run has ended.
    pub finished: bool,
    /// Whether this state directory started the run. Otherwise it may belong to another client of the account.
    pub own: bool,
}

/// Asks to adopt unknown runs. By default it selects those that this state directory started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RecoverRequest {
    /// The nodes to search. Default: all.
    pub targets: Vec<String>,
    /// Adopt only the runs with these ids, whoever started them.
    pub run_ids: Vec<Id>,
    /// Also adopt every unfinished run that may belong to another client.
    pub all: bool,
    /// Only list what would be adopted.
    pub dry_run: bool,
}

/// The result of a [`RecoverRequest`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovered {
    /// The runs that were adopted.
    pub adopted: Vec<UnknownRun>,
    /// The unfinished runs that were not selected.
    pub skipped: Vec<UnknownRun>,
    /// An error for each node that could not be searched, and for each requested id that was not found.
    pub failures: Vec<Error>,
    /// The same as text, in several lines.
    pub summary: String,
}

impl Run {
    /// Returns an error if the run was adopted without its directory. `fix` follows the location of snapshots.
    pub(crate) fn check_directory_is_known(&self, fix: &str) -> Result<(), Error> {
        if !self.is_adopted || !self.action.cwd.is_empty() {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::Conflict,
            format!(
                "the directory of run {} is unknown: `recover` adopted the run, and its node has not recorded one",
                self.id
            ),
            format!(
                "{fix} A run with `--sync` has its outputs in `.runward/snapshots/ID` of the pushed directory."
            ),
        ))
    }
}
