//! Pushes and pulls: what is asked, what is done, and the port that does it.

use std::sync::Arc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Action, Authorized, Caller, Id, Preview, Progress, Recipe, Result, Run, Skipped, Target, Transferred,
    Which, limits, quote,
};

/// Asks to send a project's files to a node.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PushRequest {
    /// The node's name. Not needed with app or environment.
    #[serde(default)]
    pub target: String,
    /// Send `local` into this app's data; `remote` is then a directory in that.
    #[serde(flatten)]
    pub which: Which,
    /// A local directory or file. Default: the whole project. A part of it goes to its place in the project's
    /// directory on the node.
    pub local: Option<String>,
    /// The directory on the node: absolute, or from the home. Default: that of runward.toml, else that of the last push,
    /// else ~/runward/NAME, with a suffix if another project owns that.
    pub remote: Option<String>,
    /// Patterns, as in .gitignore, of files to send although git ignores them.
    #[serde(default)]
    pub include: Vec<String>,
    /// Patterns of files to leave out.
    #[serde(default)]
    pub exclude: Vec<String>,
    /// Also delete what an earlier push put there, is gone here, and nobody has changed.
    #[serde(default)]
    pub delete: bool,
    /// Use the directory although another project owns it, for example after a new clone. Only if the user wants that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Replace conflicting files, which loses their contents for good. Only if the user wants that.
    #[serde(default)]
    pub overwrite: bool,
    /// How to go about it.
    #[serde(flatten)]
    pub manner: Manner,
}

/// Asks to fetch files from a node.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct PullRequest {
    /// The node's name. Not needed with run_id, app or environment.
    pub target: Option<String>,
    /// A file, directory or glob (*, ?, [], {}, **): absolute, ~/..., or from the pushed directory (else the home). With
    /// run_id it is optional, and narrows that run's files.
    pub remote: Option<String>,
    /// Fetch what this run wrote.
    pub run_id: Option<String>,
    /// Fetch from this app's data; `remote` then starts in that.
    #[serde(flatten)]
    pub which: Which,
    /// The local directory, or a single file's new name. Default: the same place in the project.
    pub local: Option<String>,
    /// Replace conflicting files, which loses their contents for good. Only if the user wants that.
    #[serde(default)]
    pub overwrite: bool,
    /// How to go about it.
    #[serde(flatten)]
    pub manner: Manner,
}

/// What a push, a pull and an order about an app have in common with any run.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Manner {
    /// How long to wait for the end before answering with the run's id; the run goes on.
    #[schemars(range(max = limits::WAIT_SECONDS), extend("default" = limits::DEFAULT_WAIT_SECONDS))]
    pub wait_seconds: Option<u64>,
    /// Any unique text. The same request with the same key returns the first run.
    #[schemars(length(min = 1, max = limits::LABEL_BYTES))]
    pub idempotency_key: Option<String>,
    /// Why. It is shown to the person if they must approve.
    pub reason: Option<String>,
    /// Only say what would change, and what policy decides.
    #[serde(default)]
    pub dry_run: bool,
}

/// Asks to check a project's `runward.toml`, and to change it if anything is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectRequest {
    /// A directory of the project. Default: the one that you are in.
    pub project: Option<String>,
    /// Sets the project's directory on nodes.
    pub remote: Option<String>,
    /// Adds patterns, as in .gitignore, of files that stay home.
    pub exclude: Vec<String>,
    /// Adds patterns of files to send although git ignores them.
    pub include: Vec<String>,
    /// Adds directories, such as data or checkpoints, that all snapshots share.
    pub shared: Vec<String>,
    /// Removes these entries from remote, exclude, include and shared.
    pub remove: Vec<String>,
    /// Write the file even if there is nothing to set, with the settings of the app that the project seems to be.
    pub create: bool,
    /// Only say what the settings would be.
    pub dry_run: bool,
}

/// A project's settings, and what a push makes of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectView {
    /// The project's directory.
    pub project: String,
    /// Whether its runward.toml was written, or in a dry run would be.
    pub changed: bool,
    /// Its directory on nodes, if the file names one.
    pub remote: Option<String>,
    /// Patterns of files that stay home.
    pub exclude: Vec<String>,
    /// Patterns of files that are sent although git ignores them.
    pub include: Vec<String>,
    /// Directories that all snapshots share.
    pub shared: Vec<String>,
    /// How it is deployed, if the file says so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<Recipe>,
    /// The files and links that a first push would send.
    pub files: u64,
    /// Their size.
    pub bytes: u64,
    /// What it would skip.
    pub skipped: Vec<Skipped>,
    /// The same in words.
    pub summary: String,
}

/// A push or pull with every default filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transfer {
    /// Names its list of files, and a command's snapshot.
    pub id: Id,
    /// The project's directory.
    pub project: String,
    /// The local directory, without links. Nothing outside it is sent or written.
    pub local: String,
    /// The directory on the node, or what a pull names there. Absolute, or starting with `~`.
    pub remote: String,
    /// Whether conflicting files are replaced.
    pub overwrite: bool,
    /// Which files.
    pub cargo: Cargo,
}

/// The files of a [`Transfer`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cargo {
    /// Local ones, as they were listed at the request.
    Listed(Listed),
    /// Those that `remote` names.
    Named {
        /// Where they go, from `local`.
        below: String,
        /// How to read that.
        naming: Naming,
        /// The project in whose unclaimed default directory a relative path starts. The pull checks the owners first.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unverified_project: Option<String>,
    },
    /// Those that a run wrote below `remote`.
    Outputs(Outputs),
}

/// What a push sends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// The digest of the list. After [`Files::freeze`] for a person, it covers all contents.
    pub digest: String,
    /// Those of the files that hold secrets, and were named.
    pub secret_files: Vec<String>,
    /// Whether the list has files to delete.
    pub delete: bool,
    /// The directories that a snapshot links to instead of copying them.
    pub shared: Vec<String>,
    /// Whether runs from the project start in `remote` afterwards.
    pub is_project: bool,
    /// Set if `remote` is the project's directory, which no other project may own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
}

/// A project's claim to a directory on a node. The node records the owners in the directory.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Random, and different for each project on each client.
    pub project_id: Id,
    /// A digest that all clones of the project's git remote share.
    pub repository: Option<String>,
    /// How the directory was chosen.
    pub kind: ClaimKind,
    /// The default directory, if it is not the project's own and this is the first claim to a directory with a suffix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub occupied_directory: Option<String>,
}

/// How a project's directory on a node was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ClaimKind {
    /// It is `~/runward/NAME`, which the project has not claimed yet. See [`Files::assign_directory`].
    Provisional,
    /// It is `~/runward/NAME`, which the project has claimed before.
    Default,
    /// It was named, or has the project's suffix.
    Explicit,
    /// The request has `adopt`.
    Adopted,
}

/// What the local path of a pull stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    /// It ends as the remote one does, wildcards and all.
    Alike,
    /// The file, or the directory for the files.
    Exact,
    /// A directory, even for a single file.
    Inside,
}

/// Which run's files a pull fetches.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outputs {
    /// The run.
    pub run_id: Id,
    /// Whether nothing of it writes any more.
    pub is_over: bool,
    /// Its snapshot, if it had one.
    pub snapshot: Option<Id>,
    /// The directories that this shares.
    pub shared: Vec<String>,
    /// A glob that narrows them.
    pub pattern: Option<String>,
    /// Where they go, from `local`.
    pub below: String,
    /// Whether that is the new name of the file that `pattern` is, if it is one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_rename: bool,
}

impl Transfer {
    /// What it sends, if it is a push.
    pub fn listed(&self) -> Option<&Listed> {
        if let Cargo::Listed(listed) = &self.cargo { Some(listed) } else { None }
    }

    /// The directories that its snapshot shares, or that of the run whose outputs it fetches.
    pub fn shared(&self) -> &[String] {
        match &self.cargo {
            Cargo::Listed(Listed { shared, .. }) | Cargo::Outputs(Outputs { shared, .. }) => shared,
            Cargo::Named { .. } => &[],
        }
    }

    /// If `remote` is a new directory with a suffix, explains that, and how to use the default directory on `target`.
    pub fn format_directory_warning(&self, target: &str) -> Option<String> {
        let occupied_directory = self.listed()?.claim.as_ref()?.occupied_directory.as_ref()?;
        let destination = occupied_directory.trim_start_matches("~/");
        let command = quote::line(&["runward", "push", "--on", target, "--to", destination, "--adopt"]);
        Some(format!(
            "{occupied_directory} is not recorded as this project's directory, so the project gets the new directory {}, \
             without the files and checkpoints of {occupied_directory}. If those are this project's, as after a reinstall, run `{command}`.",
            self.remote
        ))
    }

    /// The directory of a snapshot of `remote`.
    pub fn snapshot(remote: &str, id: &Id) -> String {
        format!("{}/.runward/snapshots/{id}", remote.trim_end_matches('/'))
    }

    /// The arguments of [`Transfer::snapshot`], if `path` is in a snapshot.
    pub(crate) fn parse_snapshot_path(path: &str) -> Option<(&str, Id)> {
        let (remote, remainder) = path.rsplit_once("/.runward/snapshots/")?;
        Some((remote, remainder.split('/').next()?.parse().ok()?))
    }
}

/// Takes news of how far a transfer is.
pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// Moves files between this machine and nodes. An action here has a [`Transfer`]: it is a push, a pull, or a command
/// that runs in a snapshot. `withheld` are the patterns of [`crate::Policy::withheld`].
#[async_trait]
pub trait Files: Send + Sync {
    /// Where the caller's project was last pushed to. It does not contact the target.
    fn pushed_to(&self, caller: &Caller, target: &Target) -> Result<Option<String>>;

    /// Lists what to send, and keeps the list until [`Files::release`]. It does not contact the target.
    async fn plan_push(&self, caller: &Caller, target: &Target, request: &PushRequest) -> Result<Transfer>;

    /// Checks whether another project has the directory of a [`ClaimKind::Provisional`] claim. If so it returns `false`,
    /// and the next [`Files::plan_push`] chooses a separate directory. It reads the target if `may_connect`, and never
    /// writes there. Unless `dry_run` is set, it reserves the directory among this client's projects.
    async fn assign_directory(&self, action: &Action, may_connect: bool, dry_run: bool) -> Result<bool>;

    /// Returns an error if the snapshot of `transfer` would lack `subdirectory`, a path from the project's root.
    async fn check_snapshot_directory(&self, transfer: &Transfer, subdirectory: &str) -> Result<()>;

    /// Fills in the defaults. `run` is that of the request. It does not contact the target.
    async fn plan_pull(
        &self,
        caller: &Caller,
        target: &Target,
        request: &PullRequest,
        run: Option<&Run>,
    ) -> Result<Transfer>;

    /// Keeps a push's files as they are now, against later edits, and gives the new [`Listed::digest`].
    async fn freeze(&self, action: &Action, for_a_person: bool) -> Result<String>;

    /// A push's list in lines for the person who must approve it.
    async fn contents(&self, action: &Action) -> Result<Vec<String>>;

    /// What [`Files::carry`] would do. It changes nothing.
    async fn preview(&self, action: &Action, withheld: Vec<String>) -> Result<Preview>;

    /// Moves the files, makes a command's snapshot, and gives the report and a line for each file. Dropping the future
    /// ends the work. After an [`crate::ErrorCode::Unreachable`] it is called again, and goes on where it was.
    async fn carry(&self, run: &Authorized, progress: OnProgress) -> Result<(Transferred, String)>;

    /// Forgets the list of a transfer that is over.
    fn release(&self, transfer: &Transfer);

    /// Removes the list and the copies of each transfer that `is_orphan` selects.
    fn release_orphans(&self, _is_orphan: crate::OrphanFilter<'_>) {}

    /// Forgets the copies of a release's files, and keeps their list until [`Files::release`].
    fn retain(&self, transfer: &Transfer);

    /// A line for each file that differs between two frozen lists of a deploy, by content and mode.
    async fn differences(&self, old: Option<&Transfer>, new: &Transfer) -> Result<Vec<String>>;

    /// The directory of the caller's project, or of the one around `named`, if that is within their bounds.
    fn project(&self, caller: &Caller, named: Option<&str>) -> Result<String>;

    /// The path without links of a local file, if that is within the caller's bounds.
    fn local(&self, caller: &Caller, named: &str) -> Result<String>;

    /// Says that nothing runs in a command's snapshot any more, so its copies of the project's files may go. No snapshot
    /// is touched that holds one of the directories that are `in_use`.
    async fn vacate(&self, action: &Action, in_use: Vec<String>) -> Result<()>;

    /// Whether they have gone, so that the snapshot has only its outputs. It does not contact the target.
    fn is_trimmed(&self, snapshot_id: &Id) -> Result<bool>;

    /// Whether a command's snapshot holds outputs that were not pulled as they are.
    async fn has_unpulled(&self, action: &Action) -> Result<bool>;

    /// Removes a command's snapshot.
    async fn discard(&self, action: &Action) -> Result<()>;

    /// Checks, and changes, a project's settings.
    async fn configure(&self, caller: &Caller, request: ProjectRequest) -> Result<ProjectView>;
}
