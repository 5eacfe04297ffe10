//! Pushing, pulling, and a project's settings.

use std::sync::Arc;

use crate::check::{check_text, directory, within};
use crate::resolve::Work;
use crate::{
    Action, Answer, AppRequest, Caller, Cargo, ClaimKind, Decision, Error, ErrorCode, Files, Kind, Manner,
    ProjectRequest, ProjectView, PullRequest, PushRequest, Result, RunRequest, RunView, Runward, SANDBOX,
    Session, Transfer, Which, limits, quote, text,
};

impl Runward {
    /// Sends the files that have changed, as a run of kind `push`. Conflicts and failures make its exit code 1.
    pub async fn push(&self, caller: &Caller, request: PushRequest) -> Result<Answer<RunView>> {
        let PushRequest { target, which, local, remote, include, exclude, delete, adopt, overwrite, manner } =
            &request;
        let mut words = verb(which, "push", "upload");
        words.extend(local.as_deref());
        words.extend(
            option("--to", remote).chain(option("--include", include)).chain(option("--exclude", exclude)),
        );
        words.extend(delete.then_some("--delete").into_iter().chain(overwrite.then_some("--overwrite")));
        words.extend(adopt.then_some("--adopt"));
        self.answer(caller, manner.request(target, &words), Work::Push(&request)).await
    }

    /// Fetches the files that have changed, as a run of kind `pull`. Conflicts and failures make its exit code 1.
    pub async fn pull(&self, caller: &Caller, request: PullRequest) -> Result<Answer<RunView>> {
        let PullRequest { target, which, remote, run_id, local, overwrite, manner } = &request;
        let of = run_id
            .as_deref()
            .map(|typed| self.find_run(caller, typed))
            .transpose()?
            .map(|tracked| tracked.now().run);
        if let Some(run) = &of {
            let fix = format!(
                "Pull its outputs by path, with `runward pull --on {} PATH`.",
                run.action.target.name
            );
            run.check_directory_is_known(&fix)?;
        }
        // What it has written is among the outputs of the run whose snapshot it has gone on in.
        let guest = of.as_ref().filter(|run| run.action.transfer.is_none() && run.started_at.is_some());
        let host = guest
            .map(|run| self.snapshot_before(&run.action.after, &run.action.target))
            .transpose()?
            .flatten();
        let host = host.filter(|(host, _)| guest.is_some_and(|run| host.has_in_snapshot(&run.action.cwd)));
        let of = host.map(|(host, _)| Arc::new(host)).or(of);
        let target = match (target.as_deref().map(str::trim), &of) {
            (Some(named), Some(run)) if named != run.action.target.name => {
                let message = format!("run {} was on {}, not on {named:?}", run.id, run.action.target.name);
                return Err(Error::new(ErrorCode::Conflict, message, "Leave out the target."));
            }
            (_, Some(run)) => &run.action.target.name,
            (named, None) => named.unwrap_or_default(),
        };
        let mut words = verb(which, "pull", "download");
        words.extend(option("--run", run_id).chain(remote.as_deref()).chain(local.as_deref()));
        words.extend(overwrite.then_some("--overwrite"));
        self.answer(caller, manner.request(target, &words), Work::Pull(&request, of.as_deref())).await
    }

    /// Checks a project's `runward.toml` and says what a push would send, after making the changes that are asked for.
    pub async fn configure_project(&self, caller: &Caller, request: ProjectRequest) -> Result<ProjectView> {
        let ProjectRequest { project, remote, exclude, include, shared, remove, .. } = &request;
        check_paths(
            project.iter().chain(remote).chain([exclude, include, shared, remove].into_iter().flatten()),
        )?;
        self.files()?.configure(caller, request).await
    }

    pub(crate) fn files(&self) -> Result<&Arc<dyn Files>> {
        let none =
            || Error::new(ErrorCode::Unsupported, "files cannot be moved here", "Set the port `files`.");
        self.ports.files.as_ref().ok_or_else(none)
    }

    /// Gives `action` its files, if `work` has any, in a directory on the node that no other project owns.
    pub(crate) async fn resolve_transfer(
        &self,
        caller: &Caller,
        request: &RunRequest,
        work: Work<'_>,
        action: &mut Action,
    ) -> Result<()> {
        self.plan_transfer(caller, request, work, action).await?;
        let is_provisional = |transfer: &&Transfer| {
            let claim = transfer.listed().and_then(|listed| listed.claim.as_ref());
            claim.is_some_and(|claim| claim.kind == ClaimKind::Provisional)
        };
        let Some(transfer) = action.transfer.as_ref().filter(is_provisional) else { return Ok(()) };
        let assigned = self.assign_directory(caller, request, action, &transfer.remote).await;
        if matches!(assigned, Ok(true)) {
            return Ok(());
        }
        self.files()?.release(transfer);
        assigned?;
        self.plan_transfer(caller, request, work, action).await
    }

    /// Returns whether the project keeps the default directory `remote`. Before an approval, the node is read only if
    /// the caller may run `ls` there, and an unreachable node is no error: the push verifies the owner again.
    async fn assign_directory(
        &self,
        caller: &Caller,
        request: &RunRequest,
        action: &Action,
        remote: &str,
    ) -> Result<bool> {
        let files = self.files()?;
        let policy = &self.ports.policy;
        let decision = policy.judge(action, request.stdin_bytes(), &caller.label())?.decision;
        let list_directory = Action::new(action.target.clone(), quote::line(&["ls", remote]));
        let may_connect = match decision {
            Decision::Allow => true,
            Decision::Ask => policy.judge(&list_directory, &[], &caller.label())?.decision == Decision::Allow,
            Decision::Deny => return Ok(true),
        };
        if may_connect {
            self.ports.executor.hurry(&action.target);
            let inspect_node = async {
                self.in_time(&action.target.name, self.ports.executor.reach(&action.target)).await?;
                files.assign_directory(action, true, request.dry_run).await
            };
            match inspect_node.await {
                Err(_) if decision == Decision::Ask => {}
                result => return result,
            }
        }
        files.assign_directory(action, false, request.dry_run).await
    }

    async fn plan_transfer(
        &self,
        caller: &Caller,
        request: &RunRequest,
        work: Work<'_>,
        action: &mut Action,
    ) -> Result<()> {
        let (whole, target) = (PushRequest::default(), &action.target);
        let (kind, transfer) = match work {
            Work::Push(push) => {
                check_paths(push.local.iter().chain(&push.remote).chain(&push.include).chain(&push.exclude))?;
                (Kind::Push, self.files()?.plan_push(caller, target, push).await?)
            }
            Work::Pull(pull, run) => {
                check_paths(pull.local.iter().chain(&pull.remote))?;
                (Kind::Pull, self.files()?.plan_pull(caller, target, pull, run).await?)
            }
            Work::Command if request.sync => {
                let is_outside =
                    |cwd: &&str| cwd.starts_with(['/', '~']) || cwd.split('/').any(|name| name == "..");
                if let Some(cwd) = request.cwd.as_deref().filter(is_outside) {
                    let message =
                        format!("{:?} is outside the snapshot that sync makes", text::clip(cwd, 100));
                    return Err(Error::invalid(
                        message,
                        "Give a directory from the project's root, or none.",
                    ));
                }
                (Kind::Command, self.files()?.plan_push(caller, target, &whole).await?)
            }
            _ => return Ok(()),
        };
        action.cwd = match kind {
            Kind::Command => {
                let caller_directory = self.files()?.local(caller, ".")?;
                let subdirectory = caller_directory.strip_prefix(&format!("{}/", transfer.local));
                // The prefix keeps a directory that is named `~` relative.
                let subdirectory = subdirectory
                    .map(|path| if path.starts_with('~') { format!("./{path}") } else { path.into() });
                let cwd = request.cwd.as_deref().or(subdirectory.as_deref());
                if let Some(cwd) = cwd {
                    let files = self.files()?;
                    files
                        .check_snapshot_directory(&transfer, cwd)
                        .await
                        .inspect_err(|_| files.release(&transfer))?;
                }
                directory(&Transfer::snapshot(&transfer.remote, &transfer.id), cwd)?
            }
            _ => transfer.remote.clone(),
        };
        (action.kind, action.transfer) = (kind, Some(transfer));
        Ok(())
    }

    /// A push into an app's data, or a pull from it.
    pub(crate) async fn resolve_data(
        &self,
        caller: &Caller,
        request: &RunRequest,
        work: Work<'_>,
        which: &Which,
    ) -> Result<(Action, Session)> {
        let (mut action, session) =
            self.resolve_app(caller, &AppRequest::MoveData(which.clone(), request.target.clone())).await?;
        let data = format!("{}/data", action.cwd);
        let inside = |typed: &Option<String>| match typed.as_deref().unwrap_or_default() {
            typed if typed.starts_with(['/', '~']) => Err(Error::invalid(
                format!("{:?} is outside the app's data", text::clip(typed, 100)),
                "Write it from $DATA_DIR, like uploads/a.png.",
            )),
            typed => Ok(Some(format!("{data}/{typed}"))),
        };
        match work {
            Work::Push(push) if push.local.is_some() => {
                let push = PushRequest { remote: inside(&push.remote)?, ..push.clone() };
                self.resolve_transfer(caller, request, Work::Push(&push), &mut action).await?;
            }
            Work::Pull(pull, None) => {
                let pull = PullRequest { remote: inside(&pull.remote)?, ..pull.clone() };
                self.resolve_transfer(caller, request, Work::Pull(&pull, None), &mut action).await?;
            }
            _ => {
                return Err(Error::invalid(
                    "an app's data takes a named file or directory, and has no run",
                    "Name what to send, or leave out the run.",
                ));
            }
        }
        if let Some(Transfer { cargo: Cargo::Listed(listed), .. }) = &mut action.transfer {
            listed.is_project = false;
            listed.claim = None;
        }
        Ok((Action { command: request.command.clone(), ..action }, session))
    }

    /// Binds a push to its files as they are now, if they must not change with later edits.
    pub(crate) async fn freeze(&self, action: &mut Action, decision: Decision) -> Result<()> {
        let is_due =
            decision == Decision::Ask || (decision == Decision::Allow && action.kind == Kind::Command);
        if is_due && action.transfer.as_ref().and_then(Transfer::listed).is_some() {
            let digest = self.files()?.freeze(action, decision == Decision::Ask).await?;
            if let Some(Transfer { cargo: Cargo::Listed(listed), .. }) = &mut action.transfer {
                listed.digest = digest;
            }
        }
        Ok(())
    }

    pub(crate) fn not_a_node(&self) -> Error {
        let nodes: Vec<_> =
            self.ports.executor.targets().into_iter().filter(|name| name != SANDBOX).collect();
        let message = "files are pushed to and pulled from a node; a sandbox has the project already, and apply brings its changes back";
        Error::invalid(message, Error::unknown_target("", &nodes).fix)
    }
}

impl Manner {
    pub(super) fn request(&self, target: &str, words: &[&str]) -> RunRequest {
        let Self { wait_seconds, idempotency_key, reason, dry_run } = self.clone();
        RunRequest {
            wait_seconds,
            idempotency_key,
            reason,
            dry_run,
            target: (!target.is_empty()).then(|| target.into()),
            command: quote::line(words),
            ..RunRequest::default()
        }
    }
}

/// How its line in the CLI starts.
fn verb<'a>(which: &'a Which, plain: &'a str, for_app: &'a str) -> Vec<&'a str> {
    if *which == Which::default() {
        return vec!["runward", plain];
    }
    let options = option("--app", &which.app).chain(option("--environment", &which.environment));
    ["runward", "app", "data", for_app].into_iter().chain(options).collect()
}

fn option<'a>(name: &'a str, values: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = &'a str> {
    values.into_iter().flat_map(move |value| [name, value])
}

fn check_paths<'a>(paths: impl Iterator<Item = &'a String> + Clone) -> Result<()> {
    within("the number of patterns", paths.clone().count(), 0..=limits::PAGE_ITEMS)?;
    paths.into_iter().try_for_each(|path| check_text("a path or pattern", path, limits::TEXT_BYTES))
}
