//! Works out the action that a request stands for.

use crate::action::digest_json;
use crate::check::{check_command, check_env, check_request, check_secrets, directory};
use crate::needs::check_unpinned;
use crate::{
    Action, AppRequest, ApplyRequest, Caller, DelegateRequest, Error, ErrorCode, Id, Input, Job, Kind,
    PullRequest, PushRequest, Result, Run, RunRequest, Runward, SANDBOX, Secrets, Session, Step, Which,
    limits,
};

/// What a request is for. One that is no command has its form in the CLI as its `command`.
#[derive(Clone, Copy)]
pub(crate) enum Work<'a> {
    Command,
    Apply(&'a ApplyRequest),
    Push(&'a PushRequest),
    Pull(&'a PullRequest, Option<&'a Run>),
    Delegate(&'a DelegateRequest),
    App(&'a AppRequest),
    /// A command that is a step of this run.
    Step(&'a Id, &'a Step),
}

impl Work<'_> {
    pub fn is_transfer(self) -> bool {
        matches!(self, Self::Push(_) | Self::Pull(..))
    }

    /// Tells a repeated request from another one.
    pub fn digest(self, request: &RunRequest) -> String {
        let asked = match self {
            Self::Delegate(asked) => asked,
            Self::App(asked) => return digest_json(&(&request.idempotency_key, asked)),
            _ => return request.digest(),
        };
        digest_json(&DelegateRequest {
            wait_seconds: None,
            name: None,
            reason: None,
            dry_run: false,
            ..asked.clone()
        })
    }
}

impl Runward {
    /// The action that `request` stands for, and the session that it belongs to.
    pub(crate) async fn resolve(
        &self,
        caller: &Caller,
        request: &RunRequest,
        work: Work<'_>,
    ) -> Result<(Action, Session)> {
        if !matches!(work, Work::Delegate(_)) {
            check_command(request)?;
        }
        check_request(request)?;
        match work {
            Work::App(order) => return self.resolve_app(caller, order).await,
            Work::Push(PushRequest { which, .. }) | Work::Pull(PullRequest { which, .. }, _)
                if *which != Which::default() =>
            {
                return self.resolve_data(caller, request, work, which).await;
            }
            _ => {}
        }
        let (session, cwd) = self.session_for(caller, request).await?;
        if session.target == SANDBOX && (work.is_transfer() || request.sync) {
            return Err(self.not_a_node());
        }
        let mut env = session.env.clone();
        env.extend(request.env.clone());
        check_env(&env)?;
        let mut action = Action {
            cwd,
            env,
            stdin: Input::of(request.stdin_bytes()),
            terminal: request.terminal,
            timeout_seconds: request.timeout_seconds,
            sandbox: session.sandbox.clone(),
            credentials: request.credentials.iter().map(|name| name.trim().into()).collect(),
            secrets: request.secrets.iter().map(|name| name.trim().into()).collect(),
            after: self.resolve_after(caller, &request.after)?,
            ..Action::new(self.ports.executor.locate(&session.target).await?, &request.command)
        };
        check_secrets(&action)?;
        if let (Some(sandbox), Work::Step(_, step)) = (&mut action.sandbox, work) {
            (sandbox.read_only, sandbox.tool, action.model) =
                (step.read_only, step.tool.clone(), step.model.clone());
            action.credentials.extend(step.model.iter().map(|model| model.provider.clone()));
        }
        match (&session.sandbox, work) {
            (_, Work::Delegate(asked)) => {
                let delegation = self.resolve_delegation(caller, asked, &session, &action)?;
                action.credentials = vec![delegation.model.provider.clone()];
                (action.kind, action.timeout_seconds) = (Kind::Delegate, Some(delegation.seconds));
                action.delegation = Some(Box::new(delegation));
            }
            (Some(sandbox), Work::Apply(apply)) => {
                (action.kind, action.apply) = (Kind::Apply, Some(self.resolve_apply(sandbox, apply).await?));
            }
            (Some(_), _) => {
                let sandboxes = self.sandboxes()?;
                action.credentials.iter().try_for_each(|name| sandboxes.check_credential(name))?;
                if action.model.is_none()
                    && !action.credentials.is_empty()
                    && Caller::is_agent(&caller.label())
                {
                    let delegator = self.ports.delegator.as_ref();
                    action.budget =
                        delegator.and_then(|delegator| delegator.plan_budget(&action.credentials));
                }
                action.timeout_seconds.get_or_insert(sandboxes.default_timeout_seconds());
            }
            (None, _) if !action.credentials.is_empty() => {
                let message = format!("credentials are for the sandbox, and {:?} is not it", session.target);
                return Err(Error::invalid(message, "Leave them out, or leave out the target."));
            }
            (None, Work::Command) => {
                let node = self.ports.executor.features(&session.target);
                action.job = Job::of(request, &session.target, &node)?;
                if node.slurm && action.job.is_none() {
                    action.timeout_seconds.get_or_insert(limits::LOGIN_NODE_SECONDS);
                }
                check_unpinned(&action)?;
                if !request.sync
                    && let Some(before) = self.directory_before(&action, request.cwd.as_deref())?
                {
                    action.cwd = directory(&before, request.cwd.as_deref())?;
                }
            }
            (None, _) => {}
        }
        if matches!(work, Work::Command) && request.timeout_seconds.is_none() {
            let limit = self.ports.policy.time_limit(&action, &caller.label())?;
            action.timeout_seconds = action.timeout_seconds.into_iter().chain(limit).min();
        }
        self.resolve_transfer(caller, request, work, &mut action).await?;
        Ok((action, session))
    }

    pub(crate) fn secrets(&self) -> Result<&dyn Secrets> {
        let none = || Error::new(ErrorCode::Unsupported, "there are no secrets here", "Leave them out.");
        self.ports.secrets.as_deref().ok_or_else(none)
    }
}

impl RunRequest {
    pub(crate) fn stdin_bytes(&self) -> &[u8] {
        self.stdin.as_ref().map_or(&[], |stdin| &stdin.0)
    }

    /// Covers what decides the action, and not how the caller labels it or waits for it.
    fn digest(&self) -> String {
        let Self {
            target,
            command,
            session_id,
            cwd,
            env,
            terminal,
            timeout_seconds,
            credentials,
            secrets,
            sync,
            after,
            needs,
            ..
        } = self;
        digest_json(&(
            target,
            command,
            session_id,
            cwd,
            env,
            Input::of(self.stdin_bytes()),
            terminal,
            timeout_seconds,
            credentials,
            secrets,
            sync,
            after,
            needs,
        ))
    }
}
