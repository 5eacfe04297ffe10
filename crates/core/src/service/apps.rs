//! Deploying, rolling back, deleting, inspecting and listing apps.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};

use crate::resolve::Work;
use crate::text::count;
use crate::{
    Access, Action, Answer, App, AppRequest, AppState, AppView, Apps, AppsRequest, Caller, Class, Decision,
    DeleteAppRequest, DeployRequest, Deployer, Deployment, Draft, Error, ErrorCode, Id, InspectRequest,
    Interface, Operation, Plan, Ports, Previews, Readiness, ReleaseView, Result, RollbackRequest, RunRequest,
    RunView, Runward, Session, Verdict, Which, summary,
};

/// Differences that a dry run lists for each environment.
const LISTED: usize = 40;

impl Runward {
    /// Builds the project, starts it beside the live release, switches to it and checks it, as a run of kind `deploy`.
    /// If any of that fails, the live release stays or comes back. A dry run that names no environment tells of all.
    pub async fn deploy(&self, caller: &Caller, request: DeployRequest) -> Result<Answer<RunView>> {
        if !request.manner.dry_run {
            return self.order(caller, AppRequest::Deploy(request)).await;
        }
        let in_environment = |environment| {
            let which = Which { environment: Some(environment), ..request.which.clone() };
            AppRequest::Deploy(DeployRequest { which, ..request.clone() })
        };
        let environments = self.deployer()?.environments(&self.ports, caller, &request)?;
        self.foresee(caller, environments.into_iter().map(in_environment).collect()).await.map(Answer::Plan)
    }

    /// Makes an earlier release live in the same way, with its own settings, as a run of kind `rollback`.
    pub async fn rollback(&self, caller: &Caller, request: RollbackRequest) -> Result<Answer<RunView>> {
        self.order(caller, AppRequest::Rollback(request)).await
    }

    /// Ends an app or removes some of its data, as a run of kind `delete`.
    pub async fn delete_app(&self, caller: &Caller, request: DeleteAppRequest) -> Result<Answer<RunView>> {
        self.order(caller, AppRequest::Delete(request)).await
    }

    /// Asks an app's targets how it stands, or for its log or its data, as a run of kind `inspect`.
    pub async fn inspect_app(&self, caller: &Caller, request: InspectRequest) -> Result<RunView> {
        self.order(caller, AppRequest::Inspect(request)).await?.done()
    }

    /// The records of apps, with previews that expired lately. It contacts no target.
    pub async fn apps(&self, caller: &Caller, request: AppsRequest) -> Result<Apps> {
        let limit = crate::check::page_size(request.limit)?;
        let (name, now) = (request.app.map(|name| name.trim().to_lowercase()), self.ports.clock.now());
        let unfit = || {
            Error::invalid(
                "that is not a cursor of a list of apps",
                "Pass the next_cursor of the previous page unchanged.",
            )
        };
        let after = request
            .next_cursor
            .as_deref()
            .map(|cursor| cursor.trim().split_once('/').ok_or_else(unfit))
            .transpose()?;
        let is_own = name.as_deref() == Some(Which::OWN);
        let project = is_own.then(|| self.files()?.project(caller, None)).transpose()?;
        let mut apps = self.ports.store.apps(name.as_deref().filter(|_| !is_own))?;
        apps.retain(|app| project.as_ref().is_none_or(|project| *project == app.project));
        apps.retain(|app| caller.may_with_app(app, Access::Read));
        let mut rest = apps.iter().filter(|app| Some((&*app.name, &*app.environment)) > after);
        let view = |app: &App| {
            Ok(AppView {
                app: app.name.clone(),
                environment: app.environment.clone(),
                class: app.class,
                targets: app.site.names(),
                state: self.ports.state_of(app)?,
                url: app.live(now).and(app.url.clone()),
                release: app.live(now).map(|release| release.id.clone()),
                commit: app.live(now).and_then(|release| release.shown_commit()),
                expires_at: app.expires_at,
                run_id: app.run_id.clone(),
                releases: app.releases.iter().filter(|_| request.releases).map(ReleaseView::from).collect(),
            })
        };
        let items: Vec<_> = rest.by_ref().take(limit).map(view).collect::<Result<_>>()?;
        let next_cursor =
            rest.next().and(items.last()).map(|last| format!("{}/{}", last.app, last.environment));
        Ok(Apps { items, next_cursor, previews: self.previews()? })
    }

    pub(crate) fn previews(&self) -> Result<Previews> {
        Ok(Previews { used: self.ports.live_previews()?.len(), limit: self.deployer()?.preview_limit() })
    }

    pub(crate) fn deployer(&self) -> Result<&Arc<dyn Deployer>> {
        let none =
            || Error::new(ErrorCode::Unsupported, "no app can be deployed here", "Set the port `deployer`.");
        self.ports.deployer.as_ref().ok_or_else(none)
    }

    async fn order(&self, caller: &Caller, mut request: AppRequest) -> Result<Answer<RunView>> {
        let manner = request.take_manner();
        if manner.dry_run {
            return self.foresee(caller, vec![request]).await.map(Answer::Plan);
        }
        let (which, target) = request.which();
        let run = RunRequest {
            target: target.map(Into::into),
            command: request.line(which),
            ..manner.request("", &[])
        };
        self.answer(caller, run, Work::App(&request)).await
    }

    async fn draft(
        &self,
        caller: &Caller,
        request: &AppRequest,
        is_dry: bool,
    ) -> Result<(Action, Vec<Error>)> {
        let Draft { deployment, blockers } =
            self.deployer()?.plan(&self.ports, caller, request, is_dry).await?;
        let which =
            Which { app: Some(deployment.app.clone()), environment: Some(deployment.environment.clone()) };
        let nowhere = || Error::invalid("the environment has no target", "Name one.");
        let target = deployment.site.targets().into_iter().next().ok_or_else(nowhere)?;
        let action = Action {
            kind: deployment.operation.kind(),
            cwd: format!("~/{}", deployment.directory()),
            secrets: deployment.release.iter().flat_map(|release| release.secrets.clone()).collect(),
            deployment: Some(Box::new(deployment)),
            ..Action::new(target, request.line(&which))
        };
        Ok((action, blockers))
    }

    /// The action of an order, or of a push or pull of an app's data, and a session of its own.
    pub(crate) async fn resolve_app(
        &self,
        caller: &Caller,
        request: &AppRequest,
    ) -> Result<(Action, Session)> {
        let id = Id::random()?;
        let (action, blockers) = self.draft(caller, request, false).await?;
        if let Some(blocker) = blockers.into_iter().next() {
            self.release_deployment(&action);
            return Err(blocker);
        }
        let session = Session {
            caller: caller.label(),
            id,
            target: action.target.name.clone(),
            cwd: action.cwd.clone(),
            env: action.env.clone(),
            created_at: self.ports.clock.now(),
            named: false,
            closed: true,
            sandbox: None,
        };
        Ok((action, session))
    }

    pub(crate) fn release_deployment(&self, action: &Action) {
        if let (Some(deployer), Some(deployment)) = (&self.ports.deployer, &action.deployment) {
            deployer.release(&self.ports, deployment);
        }
    }

    /// Why a target of a deployment would not take it now.
    pub(crate) async fn reach_hosts(&self, deployment: &Deployment) -> Result<()> {
        let executor = &self.ports.executor;
        let reach = async |target| {
            executor.hurry(target);
            let fragile = self.in_time(&target.name, executor.reach(target)).await?.fragile;
            fragile.filter(|_| deployment.operation.kind().makes_live()).map_or(Ok(()), Err)
        };
        try_join_all(deployment.site.hosts.iter().map(|host| reach(&host.target))).await.map(drop)
    }

    /// A dry run. Its verdict is that of the first request that can be worked out.
    async fn foresee(&self, caller: &Caller, requests: Vec<AppRequest>) -> Result<Plan> {
        let all = join_all(requests.iter().map(|request| self.readiness(caller, request))).await;
        let mut plan = all
            .iter()
            .find(|one| one.is_ok())
            .or(all.first())
            .cloned()
            .ok_or_else(|| Error::invalid("there is no environment", "Name one."))??;
        let unworkable = |request: &AppRequest, error: Error| Readiness {
            environment: request.which().0.environment.clone().unwrap_or_default(),
            targets: Vec::new(),
            decision: None,
            rule: None,
            next: vec![error.fix.clone()],
            blockers: vec![error],
            missing_variables: Vec::new(),
            differences: Vec::new(),
        };
        let each = requests.iter().zip(all);
        plan.environments = each
            .flat_map(|(request, one)| {
                one.map_or_else(|error| vec![unworkable(request, error)], |plan| plan.environments)
            })
            .collect();
        Ok(plan)
    }

    async fn readiness(&self, caller: &Caller, request: &AppRequest) -> Result<Plan> {
        let (action, mut blockers) = self.draft(caller, request, true).await?;
        self.release_deployment(&action);
        let verdict = self.ports.policy.judge(&action, &[], &caller.label())?;
        let Some(deployment) = action.deployment else { return Ok(Plan::new(verdict, "")) };
        if verdict.decision != Decision::Deny {
            blockers.extend(
                action
                    .secrets
                    .iter()
                    .filter_map(|name| self.secrets().and_then(|secrets| secrets.check(name)).err()),
            );
            blockers.extend(self.reach_hosts(&deployment).await.err());
        }
        let what = deployment.describe();
        let summary = match verdict.decision {
            Decision::Allow | Decision::Ask if !blockers.is_empty() => {
                format!("Could not {what} yet, for {}.", count(blockers.len(), "blocker"))
            }
            decision => crate::plan::would(decision, &what),
        };
        let mut next: Vec<_> = blockers.iter().map(|blocker| blocker.fix.clone()).collect();
        next.extend(steps(caller, &action.command, &verdict));
        let readiness = Readiness {
            targets: deployment.site.names(),
            environment: deployment.environment,
            decision: Some(verdict.decision),
            rule: Some(verdict.rule.clone()),
            blockers,
            missing_variables: deployment.missing,
            differences: match deployment.differences.split_at_checked(LISTED) {
                Some((first, [_, ..])) => [first, &["and more".into()]].concat(),
                _ => deployment.differences,
            },
            next,
        };
        let summary = [summary].into_iter().chain(deployment.remarks).collect::<Vec<_>>().join(" ");
        Ok(Plan { environments: vec![readiness], ..Plan::new(verdict, summary) })
    }
}

fn steps(caller: &Caller, line: &str, verdict: &Verdict) -> Vec<String> {
    let request = match caller.interface {
        Interface::Cli => format!("Run `{line}`, with any other options that you gave."),
        _ => "Ask again for this environment, without dry_run.".into(),
    };
    match verdict.decision {
        Decision::Allow => vec![request],
        Decision::Ask => vec![
            request,
            "It waits, bound to the files as they are then. A person runs `runward approve` in their terminal, or approves it in the dashboard.".into(),
        ],
        Decision::Deny => vec![format!("{} {}", summary::by_rule(verdict), verdict.instead.as_deref().unwrap_or("Ask a person if it is needed."))],
    }
}

impl Ports {
    /// Where an app stands by its record.
    pub fn state_of(&self, app: &App) -> Result<AppState> {
        let now = self.clock.now();
        Ok(match self.store.run(&app.run_id)? {
            Some(run) if !run.state.is_final() => AppState::Changing,
            _ if app.is_deleted => AppState::Deleted,
            _ if app.live.is_none() => AppState::Failed,
            _ if app.is_expired(now) => AppState::Expired,
            _ => AppState::Live,
        })
    }

    /// The previews that count against the quota.
    pub fn live_previews(&self) -> Result<Vec<App>> {
        let mut live = Vec::new();
        for app in self.store.apps(None)?.into_iter().filter(|app| app.class == Class::Preview) {
            if matches!(self.state_of(&app)?, AppState::Live | AppState::Changing) {
                live.push(app);
            }
        }
        Ok(live)
    }
}

impl Action {
    /// Whether the deployer sees it through, as against the files' port.
    pub(crate) fn is_order(&self) -> bool {
        self.deployment.as_ref().is_some_and(|deployment| deployment.operation != Operation::MoveData)
    }

    /// Whether its target is a provider, which no executor knows.
    pub fn is_hosted(&self) -> bool {
        self.deployment.as_ref().is_some_and(|deployment| deployment.site.hosted.is_some())
    }
}
