//! Looking at a sandbox's changes, and bringing them to the project.

use super::log;
use crate::check::{check_text, within};
use crate::resolve::Work;
use crate::text::count;
use crate::{
    Action, Answer, Apply, ApplyRequest, Caller, Diff, DiffRequest, Error, ErrorCode, Interface, Kind, Mask,
    Result, RunRequest, RunView, Runward, SANDBOX, Sandbox, limits, quote, text,
};

impl Runward {
    /// What differs in a session's sandbox from the project. Files that git would ignore do not count.
    pub async fn diff(&self, caller: &Caller, request: DiffRequest) -> Result<Diff> {
        let budget = log::budget(request.max_bytes)?;
        let sandbox = self.sandbox_of(caller, &request.session_id)?;
        let mut changes = self.sandboxes()?.changes(&sandbox, &check_paths(&request.paths)?, budget).await?;
        let conflicts = changes.files.iter().filter(|file| file.conflict).count();
        if let Some(secrets) = &self.ports.secrets {
            let mask = Mask::new(secrets.hidden(SANDBOX, None));
            for text in changes.files.iter_mut().map(|file| &mut file.path).chain([&mut changes.patch]) {
                *text = String::from_utf8_lossy(&mask.all(std::mem::take(text).into_bytes())).into();
            }
        }
        let mut room = budget / 2;
        changes.files.retain(|file| {
            room = room.saturating_sub(file.path.len() + 120);
            room > 0
        });
        changes.truncated |= changes.files.len() < changes.total;
        let id = sandbox.session;
        let summary = match (changes.total, conflicts) {
            (0, _) if request.paths.is_empty() => "No changes, apart from any files that git ignores.".into(),
            (0, _) => "No changes at those paths, which start at the workspace's root.".into(),
            (total, 0) => format!("{} changed.", count(total, "file")),
            (total, _) => format!("{} changed, {conflicts} also in the project.", count(total, "file")),
        };
        let more = if changes.truncated { "Some is left out; name paths to see it. " } else { "" };
        let stranded = text::clip(&changes.stranded.join(", "), 500);
        let next = match (changes.total, conflicts, caller.interface) {
            _ if self.check_unoccupied(&id, Kind::Apply).is_err() => {
                format!("{more}A delegation is still at work there; wait for its result.")
            }
            _ if !stranded.is_empty() => {
                format!(
                    "{more}Only the sandbox has the commits of {stranded}: check those out there to apply their files."
                )
            }
            (0, ..) => "Nothing more to do.".into(),
            (_, 0, Interface::Cli) => {
                format!("{more}`runward apply {id}` brings the changes to the project.")
            }
            (_, 0, _) => format!("{more}Apply them, with this digest, to bring them to the project."),
            _ => format!("{more}{CONFLICT}"),
        };
        Ok(Diff { session_id: id, changes, summary, next })
    }

    /// Brings a sandbox's changes to the working tree or to a new branch, all or nothing, as a run of kind `apply`.
    pub async fn apply(&self, caller: &Caller, request: ApplyRequest) -> Result<Answer<RunView>> {
        let session = self.sandbox_of(caller, &request.session_id)?.session;
        let mut words = vec!["runward", "apply", session.as_str()];
        words.extend(request.branch.iter().flat_map(|branch| ["--branch", branch]));
        words.extend(request.paths.iter().map(String::as_str));
        let run = RunRequest {
            command: quote::line(&words),
            session_id: Some(session.to_string()),
            idempotency_key: request.idempotency_key.clone(),
            reason: request.reason.clone(),
            dry_run: request.dry_run,
            ..RunRequest::default()
        };
        self.answer(caller, run, Work::Apply(&request)).await
    }

    /// Binds a request to the changes as they are now.
    pub(crate) async fn resolve_apply(&self, sandbox: &Sandbox, request: &ApplyRequest) -> Result<Apply> {
        let (paths, branch) = (check_paths(&request.paths)?, request.branch.as_deref().map(str::trim));
        check_text("the branch", branch.unwrap_or_default(), limits::LABEL_BYTES)?;
        self.sandboxes()?.check_apply(sandbox, branch).await?;
        let changes = self.sandboxes()?.changes(sandbox, &paths, 0).await?;
        let refuse = |message: String, fix| Err(Error::new(ErrorCode::Conflict, message, fix));
        let conflicts: Vec<_> =
            changes.files.iter().filter(|file| file.conflict).map(|file| file.path.as_str()).collect();
        if changes.total == 0 {
            return refuse(
                "there are no changes to apply".into(),
                "They may be applied already. Paths start at the workspace's root, and an ignored file must be named.",
            );
        }
        if request.digest.as_deref().is_some_and(|digest| digest.trim() != changes.digest) {
            return refuse(
                "the changes are not those of that digest any more".into(),
                "Look at them again, with the same paths.",
            );
        }
        if branch.is_none() && !conflicts.is_empty() {
            let (number, names) = (count(conflicts.len(), "file"), text::clip(&conflicts.join(", "), 1000));
            return refuse(
                format!("nothing was applied, since {number} changed in the project meanwhile: {names}"),
                CONFLICT,
            );
        }
        Ok(Apply { paths, branch: branch.map(Into::into), digest: changes.digest })
    }

    /// A line for each file that `action` would apply, if they are still what it was bound to.
    pub(super) async fn files_to_apply(&self, action: &Action) -> Result<Vec<String>> {
        let (Some(sandbox), Some(apply)) = (&action.sandbox, &action.apply) else { return Ok(Vec::new()) };
        let changes = self.sandboxes()?.changes(sandbox, &apply.paths, 0).await?;
        if changes.digest != apply.digest {
            let message =
                format!("the files of session {} have changed since this was requested", sandbox.session);
            return Err(Error::new(ErrorCode::Conflict, message, "Deny it, and have it requested again."));
        }
        let line =
            |file: &crate::Change| format!("{} {}", format!("{:?}", file.status).to_lowercase(), file.path);
        Ok(changes.files.iter().map(line).collect())
    }

    fn sandbox_of(&self, caller: &Caller, typed: &str) -> Result<Sandbox> {
        let session = self.find_open_session(caller, typed)?;
        session.sandbox.ok_or_else(|| {
            let message = format!(
                "session {} is on the node {}, where runs change files in place",
                session.id, session.target
            );
            Error::invalid(message, "Name a session of the sandbox.")
        })
    }
}

const CONFLICT: &str = "Apply to a new branch and merge that, or name only the other paths.";

fn check_paths(paths: &[String]) -> Result<Vec<String>> {
    within("the number of paths", paths.len(), 0..=limits::PAGE_ITEMS)?;
    let check = |path: &String| {
        check_text("a path", path, limits::TEXT_BYTES)?;
        if path.starts_with('/') || path.split('/').any(|name| name == "..") {
            return Err(Error::invalid(
                format!(
                    "{:?} does not start at the workspace's root, or leads out of it",
                    text::clip(path, 100)
                ),
                "Write it as the diff does.",
            ));
        }
        Ok(path.split('/').filter(|name| !["", "."].contains(name)).collect::<Vec<_>>().join("/"))
    };
    paths.iter().map(check).collect()
}
