//! An app's record: who may change it, which releases it keeps, and when it goes.

use std::time::Duration;

use runward_core::text::count;
use runward_core::{
    App, AppReport, AppState, Class, Deployment, Error, ErrorCode, Id, Operation, Ports, Release, Result,
};

use crate::{Steward, Work, values};

/// The releases that can be rolled back to, with the live one.
const KEPT: usize = 10;
const KEPT_OF_A_PREVIEW: usize = 5;
/// How long a preview that has expired or failed stays in the list, with its data.
const AFTERLIFE: Duration = Duration::from_secs(7 * 24 * 3600);

pub(crate) fn find(ports: &Ports, app: &str, environment: &str) -> Result<Option<App>> {
    Ok(ports.store.apps(Some(app))?.into_iter().find(|app| app.environment == environment))
}

pub(crate) fn unknown(name: &str) -> Error {
    Error::new(
        ErrorCode::NotFound,
        format!("{name} was not deployed from here"),
        "List the apps to find its name and environment, or deploy it.",
    )
}

pub(crate) fn check_quota(ports: &Ports, deployment: &Deployment, limit: usize) -> Result<()> {
    let live: Vec<_> =
        ports.live_previews()?.iter().map(|app| format!("{}/{}", app.name, app.environment)).collect();
    if live.len() < limit || live.contains(&deployment.name()) {
        return Ok(());
    }
    let fix = format!(
        "Delete one, or let it expire: {}. A person sets limit under [previews] in the config.",
        live[..live.len().min(10)].join(", ")
    );
    Err(Error::new(ErrorCode::Conflict, format!("the quota of {} is used up", count(limit, "preview")), fix))
}

fn let_go(ports: &Ports, release: &Release) {
    ports.files.iter().zip(&release.files).for_each(|(port, files)| port.release(files));
    ports.secrets.iter().for_each(|secrets| secrets.release(&release.id));
}

pub(crate) fn release(ports: &Ports, deployment: &Deployment) {
    let Some(release) = deployment.release.as_ref().filter(|_| deployment.operation == Operation::Deploy)
    else {
        return;
    };
    match find(ports, &deployment.app, &deployment.environment) {
        Ok(record) if record.as_ref().is_none_or(|record| record.release(&release.id).is_none()) => {
            let_go(ports, release)
        }
        _ => ports.files.iter().zip(&release.files).for_each(|(port, files)| port.retain(files)),
    }
}

/// The releases that are kept once `new` is live. What a rollback would lead to is always among them.
pub(crate) fn kept_with(app: &App, new: &Release) -> Vec<Release> {
    let most = if app.class == Class::Preview { KEPT_OF_A_PREVIEW } else { KEPT };
    let all = app.release(&new.id).is_none().then_some(new).into_iter().chain(&app.releases);
    let is_needed = |id: &Id| *id == new.id || Some(id) == new.previous.as_ref();
    all.enumerate()
        .filter(|(position, release)| *position < most || is_needed(&release.id))
        .map(|(_, release)| release.clone())
        .collect()
}

/// Stores the record with only these releases.
pub(crate) fn save(ports: &Ports, app: &mut App, kept: Vec<Release>) -> Result<()> {
    let before = std::mem::replace(&mut app.releases, kept);
    app.hosted_ids.retain(|id, _| app.releases.iter().any(|release| release.id == *id));
    app.updated_at = ports.clock.now();
    ports.store.save_app(app)?;
    before
        .iter()
        .filter(|release| app.release(&release.id).is_none())
        .for_each(|release| let_go(ports, release));
    Ok(())
}

/// Removes the record, and its sandbox with all in it.
pub(crate) async fn forget(ports: &Ports, app: &App) -> Result<()> {
    if let Some((sandboxes, sandbox)) = ports.executor.sandboxes().zip(app.site.sandbox.as_ref()) {
        sandboxes.close(sandbox).await?;
    }
    ports.store.remove_app(app)?;
    app.releases.iter().for_each(|release| let_go(ports, release));
    Ok(())
}

impl Work<'_> {
    pub fn record(self) -> Result<App> {
        let Deployment { app, environment, .. } = self.deployment;
        find(self.stage.ports(), app, environment)?.ok_or_else(|| unknown(&self.deployment.name()))
    }

    pub fn release(self) -> Result<Release> {
        self.deployment
            .release
            .clone()
            .ok_or_else(|| Error::invalid("the run has no release", "Request it anew."))
    }

    /// What the record says.
    pub fn report(self, app: &App) -> AppReport {
        let live = app.live(self.stage.ports().clock.now());
        AppReport {
            app: app.name.clone(),
            environment: app.environment.clone(),
            url: live.and(app.url.clone()),
            release: live.map(|live| live.id.clone()),
            commit: live.and_then(Release::shown_commit),
            expires_at: app.expires_at,
            variables: live.map(|live| values::names(live, &app.site)).unwrap_or_default(),
            missing_variables: self.deployment.missing.clone(),
            ..AppReport::default()
        }
    }
}

impl Steward {
    /// The record, which no other run changes from now until this one has ended.
    pub(crate) async fn claim(&self, work: Work<'_>) -> Result<App> {
        loop {
            if let Some(app) = self.try_to_claim(work)? {
                return Ok(app);
            }
            if work.stage.is_stopping() {
                return Err(Error::new(
                    ErrorCode::Conflict,
                    "it was waiting for another run",
                    "Nothing was changed.",
                ));
            }
            work.stage.ports().clock.sleep(Duration::from_millis(100)).await;
        }
    }

    fn try_to_claim(&self, Work { run, stage, deployment }: Work<'_>) -> Result<Option<App>> {
        let (_one_at_a_time, ports) = (self.claiming.lock(), stage.ports());
        let (found, now) = (find(ports, &deployment.app, &deployment.environment)?, ports.clock.now());
        match &found {
            Some(app) if app.run_id == *run.id() => return Ok(found),
            Some(app) if ports.state_of(app)? == AppState::Changing => return Ok(None),
            _ => {}
        }
        let live = found.as_ref().and_then(|app| app.live(now)).map(|live| &live.id);
        let is_same =
            live == deployment.replaces.as_ref() || (live.is_none() && deployment.class == Class::Preview);
        if !is_same || found.as_ref().is_some_and(|app| app.site.sandbox != deployment.site.sandbox) {
            let message = format!("another run has changed {} since this was requested", deployment.name());
            return Err(Error::new(
                ErrorCode::Conflict,
                message,
                "Nothing was changed. Request it again, against what is live now.",
            ));
        }
        if deployment.class == Class::Preview && deployment.release.is_some() {
            check_quota(ports, deployment, self.settings.lock().preview_limit)?;
        }
        let mut app = found.unwrap_or_else(|| App {
            name: deployment.app.clone(),
            environment: deployment.environment.clone(),
            class: deployment.class,
            site: deployment.site.clone(),
            project: deployment.project.clone(),
            live: None,
            releases: Vec::new(),
            hosted_ids: Default::default(),
            posts: Vec::new(),
            url: None,
            expires_at: None,
            run_id: run.id().clone(),
            is_deleted: false,
            updated_at: now,
        });
        (app.run_id, app.updated_at) = (run.id().clone(), now);
        ports.store.save_app(&app).map(|()| Some(app))
    }

    /// Returns an error for each preview that cannot be removed.
    pub(crate) async fn forget_old_previews(&self, ports: &Ports) -> Result<Vec<Error>> {
        let mut failures = Vec::new();
        for app in ports.store.apps(None)?.into_iter().filter(|app| app.class == Class::Preview) {
            if let Err(error) = forget_if_old(ports, &app).await {
                failures.push(
                    error.into_removal_failure(&format!("the preview {}/{}", app.name, app.environment)),
                );
            }
        }
        Ok(failures)
    }
}

async fn forget_if_old(ports: &Ports, preview: &App) -> Result<()> {
    let ended_at = preview.expires_at.map_or(preview.updated_at, |end| end.max(preview.updated_at));
    let is_old = ended_at.checked_add(AFTERLIFE).is_ok_and(|end| end < ports.clock.now());
    if is_old && matches!(ports.state_of(preview)?, AppState::Expired | AppState::Failed) {
        forget(ports, preview).await?;
    }
    Ok(())
}

/// Stores that `release` is live.
pub(crate) fn make_live(
    Work { stage, deployment, .. }: Work<'_>,
    app: &mut App,
    release: &Release,
) -> Result<()> {
    let (ports, now) = (stage.ports(), stage.ports().clock.now());
    // Its target has removed the releases of a preview that had expired.
    let kept = if deployment.replaces.is_some() { kept_with(app, release) } else { vec![release.clone()] };
    (app.class, app.site, app.project) =
        (deployment.class, deployment.site.clone(), deployment.project.clone());
    (app.live, app.is_deleted) = (Some(release.id.clone()), false);
    app.expires_at =
        deployment.lifetime_seconds.and_then(|seconds| now.checked_add(Duration::from_secs(seconds)).ok());
    save(ports, app, kept)
}
