//! Makes a release of a project as it is now.

use std::path::Path;

use runward_core::text::{clip, count};
use runward_core::{
    Action, App, Caller, Cargo, Class, DeployRequest, Deployment, Draft, Error, ErrorCode, Id, Kind,
    PushRequest, Recipe, Release, Result, Tier, Transfer, limits,
};
use runward_project::{MANIFEST, Manifest, detect};

use crate::plan::Planner;
use crate::values::{self, Values};
use crate::{differences, hosted};

/// What a build makes for the machine that it runs on.
const MADE_THERE: [&str; 4] = ["node_modules/", ".venv/", "__pycache__/", "/target/"];

/// What nobody means to publish by serving a whole project.
const UNSERVED: [&str; 5] = [".*", "!/.well-known", "*.db", "*.sqlite", "*.sqlite3"];

async fn git(caller: &Caller, project: &str, arguments: &[&str]) -> Option<String> {
    caller.may_use_git(project).then_some(())?;
    let mut git = tokio::process::Command::from(runward_project::git());
    let output = git.args(arguments).current_dir(project).kill_on_drop(true).output().await.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The commit that is checked out, and whether the project differs from it.
async fn head(caller: &Caller, project: &str) -> (Option<String>, bool) {
    let status = git(caller, project, &["status", "--porcelain=v2", "--branch", "--no-ahead-behind", "."])
        .await
        .unwrap_or_default();
    let commit = status
        .lines()
        .find_map(|line| line.strip_prefix("# branch.oid "))
        .filter(|commit| !commit.starts_with('('));
    (commit.map(Into::into), status.lines().any(|line| !line.starts_with('#')))
}

/// The manifest's settings, with what is detected if they do not say how to run it.
fn recipe_of(project: &str, manifest: &Manifest, deployment: &Deployment) -> Result<Recipe> {
    let (site, mut recipe) = (&deployment.site, manifest.app.recipe.clone());
    if site.hosted.is_some() {
        let Recipe { health, smoke, variables, build_seconds, start_seconds, .. } = recipe;
        return Ok(Recipe { health, smoke, variables, build_seconds, start_seconds, ..Recipe::default() });
    }
    if !manifest.app.can_run() {
        let fix = format!(
            "Add [app] to its {MANIFEST}, with start = \"COMMAND\" for a server on $PORT, or static = \"DIRECTORY\"."
        );
        let (_, found) = detect(project.as_ref()).ok_or_else(|| {
            Error::new(ErrorCode::NotFound, format!("no app is recognised in {project}"), fix)
        })?;
        recipe = manifest.with_app(&found)?.app.recipe;
    }
    if site.is_local()
        && recipe.dockerfile.take().is_some()
        && recipe.start.is_none()
        && recipe.directory.is_none()
    {
        let fix = format!(
            "Name a dev node with Docker or Podman as the target, or add start and any build under [app] in {MANIFEST}."
        );
        return Err(Error::new(
            ErrorCode::Unsupported,
            "a sandbox builds no image, and this app has only its Dockerfile",
            fix,
        ));
    }
    if recipe.dockerfile.is_some() {
        (recipe.build, recipe.start, recipe.directory) = Default::default();
    }
    Ok(recipe)
}

/// A variable that a person has set at a provider could not be put back once it is replaced.
fn check_unclaimed(release: &Release, record: Option<&App>, there: &[String]) -> Result<()> {
    let own = |release: &Release| [release.variables.clone(), release.secrets.clone()].concat();
    let ours: Vec<_> = record.iter().flat_map(|record| &record.releases).flat_map(own).collect();
    match own(release).into_iter().find(|name| there.contains(name) && !ours.contains(name)) {
        Some(name) => Err(Error::new(
            ErrorCode::Conflict,
            format!("{name} was set at the provider, and not by a deploy"),
            "Leave it out and change it there, or have a person remove it there first.",
        )),
        None => Ok(()),
    }
}

impl Planner<'_> {
    /// Lists and hashes what a release of `project` has.
    async fn take_files(
        &self,
        project: &str,
        manifest: &Manifest,
        recipe: &Recipe,
        deployment: &Deployment,
    ) -> Result<Option<Transfer>> {
        let (Some(host), files) = (deployment.site.hosts.first(), self.files()?) else { return Ok(None) };
        let own = [MANIFEST]
            .into_iter()
            .chain(manifest.shared.iter().map(String::as_str))
            .map(|name| format!("/{name}"));
        let is_ready_made = |directory: &&String| recipe.build.is_none() && *directory != ".";
        let is_all_served = recipe.build.is_none() && recipe.directory.as_deref() == Some(".");
        let own = own.chain(UNSERVED.iter().filter(|_| is_all_served).map(|name| (*name).into()));
        let request = PushRequest {
            local: Some(project.into()),
            remote: Some(format!("~/{}/source", deployment.directory())),
            include: recipe
                .directory
                .iter()
                .filter(is_ready_made)
                .map(|directory| format!("/{directory}/"))
                .collect(),
            exclude: own
                .chain(
                    MADE_THERE
                        .iter()
                        .filter(|_| recipe.build.is_some() || recipe.start.is_none())
                        .map(|name| (*name).into()),
                )
                .collect(),
            delete: true,
            overwrite: true,
            ..PushRequest::default()
        };
        let mut transfer = files.plan_push(self.caller, &host.target, &request).await?;
        let action = Action {
            kind: Kind::Deploy,
            transfer: Some(transfer.clone()),
            ..Action::new(host.target.clone(), "")
        };
        let may_wait = deployment.class == Class::Production || host.target.tier == Tier::Production;
        let digest = files
            .freeze(&action, may_wait && deployment.operation.kind() == Kind::Deploy)
            .await
            .inspect_err(|_| files.release(&transfer))?;
        if let Cargo::Listed(listed) = &mut transfer.cargo {
            (listed.digest, listed.shared, listed.is_project) = (digest, Vec::new(), false);
            listed.claim = None;
        }
        Ok(Some(transfer))
    }

    pub async fn new_release(
        &self,
        request: &DeployRequest,
        record: Option<&App>,
        draft: &mut Draft,
    ) -> Result<()> {
        let (project, deployment) =
            (self.files()?.project(self.caller, request.project.as_deref())?, &mut draft.deployment);
        let (manifest, now) = (Manifest::read(project.as_ref())?, self.ports.clock.now());
        let is_named = request.which.app.is_some() || manifest.app.name.is_some();
        if let Some(other) = record
            .filter(|record| !is_named && record.project != project && Path::new(&record.project).exists())
        {
            let message = format!("{} is the app of another directory, {}", deployment.name(), other.project);
            return Err(Error::new(
                ErrorCode::Conflict,
                message,
                "Give this one another name, as app or --app. Giving that same name replaces the other.",
            ));
        }
        deployment.lifetime_seconds = self.lifetime(request, record, deployment.class)?;
        let recipe = recipe_of(&project, &manifest, deployment)?;
        let serves_all = recipe.directory.as_deref() == Some(".") && record.is_none();
        deployment.remarks.extend(serves_all.then(|| {
            format!("It serves all of the project's files; static under [app] in {MANIFEST} narrows that.")
        }));
        let last = record.and_then(|record| record.release(record.live.as_ref()?));
        let (values, secrets) = values::merge(self, request, last, deployment)?;

        let (files, (mut commit, mut is_dirty)) = tokio::join!(
            self.take_files(&project, &manifest, &recipe, deployment),
            head(self.caller, &project)
        );
        let (files, id) = (files?, Id::random()?);
        deployment
            .secret_files
            .extend(files.iter().filter_map(Transfer::listed).flat_map(|listed| listed.secret_files.clone()));
        if deployment.site.hosted.is_some() {
            if let Some(typed) = &request.commit {
                let found = git(
                    self.caller,
                    &project,
                    &["rev-parse", "--verify", "--end-of-options", &format!("{}^{{commit}}", typed.trim())],
                )
                .await;
                commit = found.map(|commit| commit.trim().into());
            }
            if commit.is_none() {
                let message = format!(
                    "{project} has no commit {}",
                    clip(request.commit.as_deref().unwrap_or("yet"), 60)
                );
                return Err(Error::new(
                    ErrorCode::NotFound,
                    message,
                    "A provider builds from the repository, so commit and push first.",
                ));
            }
            let is_lost = std::mem::take(&mut is_dirty) && request.commit.is_none();
            deployment
                .remarks
                .extend(is_lost.then(|| "The project's uncommitted changes are not part of it.".into()));
        }
        let (previous, variables, digest) = (deployment.replaces.clone(), values.names(), values.digest());
        deployment.release = Some(Release {
            id: id.clone(),
            recipe,
            commit,
            is_dirty,
            files,
            variables,
            values: digest,
            secrets,
            previous,
            created_at: now,
        });
        deployment.project = project;
        if request.commit.is_some() && deployment.site.hosted.is_none() {
            return Err(Error::invalid(
                "a node or sandbox gets the project's files as they are",
                "Drop the commit, and check it out instead.",
            ));
        }
        values.keep(self.ports, &id)?;
        self.complete(record, draft).await
    }

    fn lifetime(&self, request: &DeployRequest, record: Option<&App>, class: Class) -> Result<Option<u64>> {
        let is_kept = record.is_some_and(|record| record.live.is_some() && record.expires_at.is_none());
        match (request.keep, request.lifetime_seconds) {
            (false, None) if class != Class::Preview || is_kept => Ok(None),
            _ if class != Class::Preview => {
                Err(Error::invalid("only a preview expires", "Drop keep and the lifetime."))
            }
            (true, None) => Ok(None),
            (false, None) => Ok(Some(self.settings.preview_seconds)),
            (false, Some(seconds @ 1..=limits::TIMEOUT_SECONDS)) => Ok(Some(seconds)),
            (false, Some(_)) => {
                Err(Error::invalid("the lifetime is out of range", "Keep it from a second to a year."))
            }
            (true, Some(_)) => {
                Err(Error::invalid("a preview that is kept has no lifetime", "Drop one of the two."))
            }
        }
    }

    /// Says how the draft's release differs from the live one, and what it lacks.
    pub async fn complete(
        &self,
        record: Option<&App>,
        Draft { deployment, blockers }: &mut Draft,
    ) -> Result<()> {
        let Some(release) = deployment.release.clone() else { return Ok(()) };
        let live = record.and_then(|record| Some((record, record.live(self.ports.clock.now())?)));
        let mut lines =
            live.map(|(record, _)| differences::of_sites(&record.site, &deployment.site)).unwrap_or_default();
        let (live, old) =
            (live.map(|(_, live)| live), live.map(|(_, live)| Values::of(self.ports, live)).transpose()?);
        lines.extend(differences::of_releases(
            live.zip(old.as_ref()),
            (&release, &Values::of(self.ports, &release)?),
        ));
        if let Some(files) = &release.files {
            lines.extend(differences::of_files(
                self.files()?.differences(live.and_then(|live| live.files.as_ref()), files).await?,
                200,
            ));
        }
        deployment.differences = lines;

        let secrets = values::secrets(self.ports)?;
        blockers.extend(deployment.site.secrets.values().filter_map(|name| secrets.check(name).err()));
        deployment.missing = values::missing(&release.recipe, &release, &deployment.site);
        if deployment.site.hosted.is_some() {
            match hosted::variable_names(self.ports, deployment).await {
                Ok(there) => {
                    deployment.missing.retain(|name| !there.contains(name));
                    blockers.extend(check_unclaimed(&release, record, &there).err());
                }
                Err(error) => blockers.push(error),
            }
            let has_lines = release.recipe.lines().next().is_some();
            deployment.remarks.extend(
                has_lines.then(|| "Smoke checks that are shell lines are not run for a provider.".into()),
            );
        }
        let (number, names) =
            (count(deployment.missing.len(), "variable"), clip(&deployment.missing.join(", "), 500));
        match (deployment.missing.len(), deployment.class) {
            (0, _) => {}
            (_, Class::Preview) => deployment.remarks.push(format!("It lacks {number}: {names}.")),
            _ => blockers.push(Error::invalid(
                format!("{} lacks {number}: {names}", deployment.name()),
                format!("Give each as a variable or a secret of the deploy, or take it out of variables under [app] in {MANIFEST}."),
            )),
        }
        Ok(())
    }

    /// For an inspection: how the config and the caller's project, if it is this app's, differ from the record.
    pub async fn compare_project(&self, record: &App, deployment: &mut Deployment) -> Result<()> {
        let Some(live) = record.live(self.ports.clock.now()) else { return Ok(()) };
        deployment.missing = values::missing(&live.recipe, live, &record.site);
        if let Some(configured) =
            self.settings.environments.get(&record.name).and_then(|all| all.get(&record.environment))
        {
            let mut site = configured.site.clone();
            for name in &configured.nodes {
                site.hosts.push(runward_core::Host {
                    target: self.ports.executor.locate(name).await?,
                    host_keys: Vec::new(),
                });
            }
            deployment.drift.extend(
                differences::of_sites(&record.site, &site).iter().map(|line| format!("config: {line}")),
            );
        }
        let Ok(project) = self.files()?.project(self.caller, None) else { return Ok(()) };
        let manifest = Manifest::read(project.as_ref())?;
        if project != record.project && manifest.app.name.as_ref() != Some(&record.name) {
            return Ok(());
        }
        let recipe = match recipe_of(&project, &manifest, deployment) {
            Ok(recipe) => recipe,
            Err(error) => {
                deployment.drift.push(format!("manifest: {error}"));
                return Ok(());
            }
        };
        deployment.missing = values::missing(&recipe, live, &record.site);
        deployment
            .drift
            .extend(differences::of_recipes(&live.recipe, &recipe).map(|line| format!("manifest: {line}")));
        if let Some(files) = self.take_files(&project, &manifest, &recipe, deployment).await? {
            let lines = self.files()?.differences(live.files.as_ref(), &files).await;
            self.files()?.release(&files);
            deployment.differences = differences::of_files(lines?, 20);
        }
        Ok(())
    }
}
