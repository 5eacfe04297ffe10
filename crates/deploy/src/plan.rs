//! Fills in a request's defaults, and finds what stands in its way.

use std::sync::Arc;
use std::time::Duration;

use runward_core::text::clip;
use runward_core::{
    App, AppRequest, AppState, Caller, Class, DeleteAppRequest, Deployment, Draft, Error, ErrorCode, Files,
    InspectRequest, Operation, Ports, Release, Result, Show, limits,
};

use crate::place::Place;
use crate::{Settings, differences, record};

/// How long a request waits for a run that is changing its app.
const TURN: Duration = Duration::from_secs(20);

pub(crate) struct Planner<'a> {
    pub settings: Arc<Settings>,
    pub ports: &'a Ports,
    pub caller: &'a Caller,
}

impl Planner<'_> {
    pub fn files(&self) -> Result<&dyn Files> {
        let none = || {
            Error::new(ErrorCode::Unsupported, "an app's files cannot be moved here", "Set the port `files`.")
        };
        self.ports.files.as_deref().ok_or_else(none)
    }

    pub async fn plan(&self, request: &AppRequest, is_dry: bool) -> Result<Draft> {
        let (operation, (app, environment)) = (operation(request)?, self.name(request)?);
        let mut blockers = Vec::new();
        if matches!(operation, Operation::Deploy | Operation::Rollback | Operation::Delete(_)) {
            blockers.extend(
                self.await_turn(&app, &environment, if is_dry { Duration::ZERO } else { TURN }).await?,
            );
        }
        let Place { app, environment, class, site, record } = self.place(request, app, environment).await?;
        let live = record.as_ref().and_then(|record| record.live(self.ports.clock.now()));
        let deployment = Deployment {
            app,
            environment,
            class,
            site,
            operation,
            release: None,
            replaces: live.map(|live| live.id.clone()),
            project: record.as_ref().map(|record| record.project.clone()).unwrap_or_default(),
            differences: Vec::new(),
            drift: Vec::new(),
            missing: Vec::new(),
            secret_files: Vec::new(),
            lifetime_seconds: None,
            remarks: Vec::new(),
        };
        let mut draft = Draft { deployment, blockers };
        let Deployment { operation, site, .. } = &draft.deployment;
        let is_about_data =
            matches!(operation, Operation::DeleteData(_) | Operation::ListData(_) | Operation::MoveData);
        if site.hosted.is_some() && is_about_data {
            return Err(Error::new(
                ErrorCode::Unsupported,
                "the data of an app at a provider is out of reach",
                "Use the provider's own tools.",
            ));
        }
        if *operation == Operation::MoveData && site.hosts.len() > 1 {
            return Err(Error::invalid(
                "each of its nodes has data of its own",
                format!("Name one of: {}.", site.names().join(", ")),
            ));
        }
        let planned = match (request, &record) {
            (AppRequest::Deploy(request), _) => self.new_release(request, record.as_ref(), &mut draft).await,
            (AppRequest::Rollback(request), Some(record)) => {
                self.old_release(request.release.as_deref(), record, &mut draft).await
            }
            (_, Some(record)) if matches!(operation, Operation::Inspect | Operation::Verify) => {
                self.compare_project(record, &mut draft.deployment).await
            }
            _ => Ok(()),
        };
        planned.inspect_err(|_| record::release(self.ports, &draft.deployment))?;
        if class == Class::Preview && draft.deployment.release.is_some() {
            draft.blockers.extend(
                record::check_quota(self.ports, &draft.deployment, self.settings.preview_limit).err(),
            );
        }
        // Nobody sees a dry run, so it must not tell whether a value was guessed.
        if let AppRequest::Deploy(request) = request
            && is_dry
        {
            draft.deployment.differences.retain(|line| !line.ends_with(differences::OTHER_VALUE));
            let sets_values = !request.env.is_empty() || request.env_file.is_some();
            draft
                .deployment
                .remarks
                .extend(sets_values.then(|| "A dry run does not say which values differ.".into()));
        }
        Ok(draft)
    }

    /// Why not, if another run is still changing the app after `patience`.
    async fn await_turn(&self, app: &str, environment: &str, patience: Duration) -> Result<Option<Error>> {
        let start = self.ports.clock.now();
        while let Some(record) = record::find(self.ports, app, environment)? {
            if self.ports.state_of(&record)? != AppState::Changing {
                break;
            }
            if start.duration_until(self.ports.clock.now()).unsigned_abs() >= patience {
                let message = format!("run {} is still changing {app}/{environment}", record.run_id);
                return Ok(Some(Error {
                    retryable: true,
                    ..Error::new(ErrorCode::Conflict, message, "Wait for that run, or stop it.")
                }));
            }
            self.ports.clock.sleep(Duration::from_millis(50)).await;
        }
        Ok(None)
    }

    async fn old_release(&self, typed: Option<&str>, record: &App, draft: &mut Draft) -> Result<()> {
        let (name, now) = (draft.deployment.name(), self.ports.clock.now());
        let Some(live) = record.live(now) else {
            return Err(Error::new(ErrorCode::Conflict, format!("{name} has no live release"), "Deploy it."));
        };
        let kept = |release: &Release| {
            format!(
                "{}{}",
                release.id,
                release.shown_commit().map(|commit| format!(" ({commit})")).unwrap_or_default()
            )
        };
        let fix = format!(
            "Deploy what you want, or name one of: {}.",
            record.releases.iter().map(kept).collect::<Vec<_>>().join(", ")
        );
        let release = match typed.map(|typed| typed.trim().to_lowercase()) {
            None => live
                .previous
                .as_ref()
                .and_then(|id| record.release(id))
                .ok_or(format!("no release from before the live one of {name} is kept")),
            Some(typed) => find_release(&record.releases, &typed)
                .ok_or(format!("{:?} does not name one release or commit of {name}", clip(&typed, 60))),
        };
        let release = release.map_err(|message| Error::new(ErrorCode::NotFound, message, fix))?;
        let left = record.expires_at.map(|end| now.duration_until(end).as_secs().unsigned_abs().max(1));
        (draft.deployment.release, draft.deployment.lifetime_seconds) = (Some(release.clone()), left);
        self.complete(Some(record), draft).await?;
        let names = differences::variables(&draft.deployment.differences);
        draft.deployment.remarks.extend(
            names.map(|names| format!("These variables go back with it, for later deploys too: {names}.")),
        );
        Ok(())
    }
}

/// Of a commit, its newest release without uncommitted changes is meant, if there is one.
fn find_release<'a>(releases: &'a [Release], typed: &str) -> Option<&'a Release> {
    let start = typed.trim_end_matches('+');
    let mut found: Vec<_> =
        releases.iter().filter(|release| release.id.as_str().starts_with(typed)).collect();
    let is_id = found.len();
    found.extend(releases.iter().filter(|release| {
        start.len() >= 4 && release.commit.as_ref().is_some_and(|commit| commit.starts_with(start))
    }));
    let is_one =
        found.len() == 1 || (is_id == 0 && found.windows(2).all(|pair| pair[0].commit == pair[1].commit));
    found
        .into_iter()
        .min_by_key(|release| release.is_dirty != typed.ends_with('+'))
        .filter(|_| is_one && !typed.is_empty())
}

fn operation(request: &AppRequest) -> Result<Operation> {
    Ok(match request {
        AppRequest::Deploy(_) => Operation::Deploy,
        AppRequest::Rollback(_) => Operation::Rollback,
        AppRequest::MoveData(..) => Operation::MoveData,
        AppRequest::Delete(DeleteAppRequest { data, data_paths, .. }) => {
            match data_paths.as_ref().map(Vec::len) {
                None => Operation::Delete(*data),
                Some(0) => {
                    return Err(Error::invalid(
                        "data_paths is empty",
                        "Name a path, or leave it out to end the app.",
                    ));
                }
                _ if *data => {
                    return Err(Error::invalid(
                        "it is either the app with all its data, or some of that",
                        "Drop one of the two.",
                    ));
                }
                Some(1..=limits::PAGE_ITEMS) => Operation::DeleteData(
                    data_paths.iter().flatten().map(|path| data_path(path, false)).collect::<Result<_>>()?,
                ),
                _ => return Err(Error::invalid("that is over 1,000 paths", "Name their directory.")),
            }
        }
        AppRequest::Inspect(InspectRequest { show, lines, follow, path, .. }) => {
            match show.unwrap_or_default() {
                _ if lines.is_some_and(|lines| lines > limits::APP_LOG_LINES) => {
                    return Err(Error::invalid(
                        "that is too many lines",
                        format!("Ask for up to {}.", limits::APP_LOG_LINES),
                    ));
                }
                Show::State => Operation::Inspect,
                Show::Verify => Operation::Verify,
                Show::Data => Operation::ListData(data_path(path.as_deref().unwrap_or_default(), true)?),
                show => Operation::Logs {
                    build: show == Show::BuildLogs,
                    lines: lines.unwrap_or(100),
                    follow: *follow,
                },
            }
        }
    })
}

fn data_path(typed: &str, may_be_all: bool) -> Result<String> {
    let path = runward_core::quote::path_below(typed)
        .filter(|path| path.len() <= limits::TEXT_BYTES && (may_be_all || !path.is_empty()));
    path.ok_or_else(|| {
        Error::invalid(
            format!("{:?} is no path inside the app's data", clip(typed, 100)),
            "Write it from $DATA_DIR, like uploads/a.png.",
        )
    })
}
