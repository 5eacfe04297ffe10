//! What a transfer has done, in figures and in words.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::{clip, count, duration, size};
use crate::{Action, Kind};

/// How far a transfer is. The totals grow while more files are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// The bytes that have arrived.
    pub bytes: u64,
    /// The bytes that must.
    pub total_bytes: u64,
}

/// The result of a transfer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Transferred {
    /// The project's directory.
    pub project: String,
    /// The local path.
    pub local: String,
    /// The path on the node.
    pub remote: String,
    /// The files and links that were written.
    pub files: u64,
    /// Those of them that changed while the run ran, in a directory that others can write to.
    #[serde(default, skip_serializing_if = "crate::run::is_default")]
    pub by_time: u64,
    /// The bytes that travelled, before compression.
    pub bytes: u64,
    /// The bytes of large files that an earlier attempt had left, and whose hashes held.
    pub resumed_bytes: u64,
    /// The files and links that were alike already.
    pub unchanged: u64,
    /// Those that were deleted.
    pub deleted: u64,
    /// Those that were left alone, since replacing them would lose something.
    pub conflicts: u64,
    /// Those that could not be transferred.
    pub failed: u64,
    /// The first conflicts and failures. The run's output has all.
    pub problems: Vec<Problem>,
    /// What was skipped.
    pub skipped: Vec<Skipped>,
    /// The first of the files that hold secrets and were named, and so are on the node.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secret_files: Vec<String>,
    /// The pulled files that were growing on the node. Each has the prefix that existed when it was read.
    #[serde(default, skip_serializing_if = "crate::run::is_default")]
    pub growing: u64,
    /// The attributes that the destination's file system rejected or ignored. The contents were transferred.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub attributes_not_set: Vec<AttributeNotSet>,
    /// Set when the project first gets a directory with a suffix. It has the command that adopts the default directory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub directory_warning: Option<String>,
    /// How long it took.
    pub milliseconds: u64,
}

/// The transferred files and directories that lack one attribute of their source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AttributeNotSet {
    /// `mode` or `mtime`.
    pub attribute: String,
    /// The number of paths.
    pub count: u64,
    /// The first paths. The run's output has all.
    pub paths: Vec<String>,
}

/// A file that is not as it was asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// Its path.
    pub path: String,
    /// Whether it is a conflict, as against a failure.
    pub conflict: bool,
    /// Why.
    pub reason: String,
}

/// What was skipped for one reason. A directory counts once, with all in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    /// Why.
    pub reason: String,
    /// How many.
    pub count: u64,
    /// The first few.
    pub paths: Vec<String>,
}

/// What a transfer would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    /// The counts.
    pub transfer: Transferred,
    /// A line for each file that it would write, delete or leave in conflict.
    pub changes: Vec<String>,
}

/// `from HERE to NODE:THERE`, or the other way round.
pub(crate) fn route(action: &Action, local: &str, remote: &str) -> String {
    let (here, there) = (clip(local, 200), format!("{}:{}", action.target.name, clip(remote, 200)));
    if action.kind == Kind::Pull {
        format!("from {there} to {here}")
    } else {
        format!("from {here} to {there}")
    }
}

impl Transferred {
    /// `2 files (1.5 MB) from HERE to THERE`.
    pub(crate) fn load(&self, action: &Action) -> String {
        let files = count(self.files as usize, "file");
        format!("{files} ({}) {}", size(self.bytes), route(action, &self.local, &self.remote))
    }

    /// The other counts that are not zero, as sentences with a space before each.
    pub(crate) fn rest(&self) -> String {
        let resumed = (self.resumed_bytes > 0).then(|| format!("{} resumed", size(self.resumed_bytes)));
        let counts = [
            (self.unchanged, "unchanged"),
            (self.deleted, "deleted"),
            (self.conflicts, "in conflict and left alone"),
            (self.failed, "failed"),
        ];
        let counts = counts
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, what)| format!("{number} {what}"));
        let counts = counts.chain(resumed).collect::<Vec<_>>().join(", ");
        let counts = if counts.is_empty() { counts } else { format!(" Besides: {counts}.") };
        let by_time = match self.by_time {
            0 => String::new(),
            files => format!(
                " {} came from a directory that runs share, so one that ran beside it may be the writer.",
                count(files as usize, "file")
            ),
        };
        counts + &by_time + &self.format_warnings() + &Skipped::sentence(&self.skipped) + &self.secrets()
    }

    /// Sentences on a new directory, on growing files and on attributes that were not set, each with a leading space.
    pub fn format_warnings(&self) -> String {
        let growing = (self.growing > 0).then(|| {
            format!(
                " Only a prefix was pulled of {} that grew on the node.",
                count(self.growing as usize, "file")
            )
        });
        let attributes = self.attributes_not_set.iter().map(|not_set| {
            let path_count = count(not_set.count as usize, "path");
            format!(" The destination's file system did not set the {} of {path_count}.", not_set.attribute)
        });
        let directory = self.directory_warning.iter().map(|warning| format!(" {warning}"));
        directory.chain(growing).chain(attributes).collect()
    }

    /// A sentence on the files with secrets, with a space before it, or nothing.
    pub fn secrets(&self) -> String {
        match clip(&self.secret_files.join(", "), 300) {
            names if names.is_empty() => names,
            names => format!(" Named, and so sent with their secrets: {names}."),
        }
    }

    pub(crate) fn describe(&self, action: &Action) -> String {
        let verb = if action.kind == Kind::Pull { "Pulled" } else { "Pushed" };
        let time = duration(Duration::from_millis(self.milliseconds));
        format!("{verb} {} in {time}.{}", self.load(action), self.rest())
    }
}

impl Skipped {
    /// The counts by reason, with a space before them, or nothing.
    pub fn sentence(all: &[Self]) -> String {
        let reasons: Vec<_> =
            all.iter().map(|skipped| format!("{} {}", skipped.count, skipped.reason)).collect();
        if all.is_empty() { String::new() } else { format!(" Skipped: {}.", reasons.join(", ")) }
    }
}
