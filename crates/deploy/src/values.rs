//! The values of a release's variables. They are kept as secrets are, and travel only as secrets do.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use runward_core::{
    DeployRequest, Deployment, Error, ErrorCode, Id, Ports, Recipe, Release, Result, Secret, Secrets, Site,
    quote, sha256,
};
use runward_project::Root;
use runward_project::is_reserved;
use serde::{Deserialize, Serialize};

use crate::Work;
use crate::plan::Planner;

/// Of all names and values. They travel in one variable, as do their masks, and Linux allows 128 KiB for each.
const BYTES: usize = 32_000;
const FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Values {
    /// Keeps a digest from giving a short value away.
    salt: String,
    pub all: BTreeMap<String, String>,
}

pub(crate) fn secrets(ports: &Ports) -> Result<&dyn Secrets> {
    let none = || {
        Error::new(
            ErrorCode::Unsupported,
            "an app's variables cannot be kept here",
            "Set the port `secrets`.",
        )
    };
    ports.secrets.as_deref().ok_or_else(none)
}

/// The names that `recipe` needs and nothing gives.
pub(crate) fn missing(recipe: &Recipe, release: &Release, site: &Site) -> Vec<String> {
    let given = names(release, site);
    recipe.variables.iter().filter(|name| !given.contains(name) && !is_reserved(name)).cloned().collect()
}

pub(crate) fn names(release: &Release, site: &Site) -> Vec<String> {
    let all = release.variables.iter().chain(&release.secrets).chain(site.secrets.keys());
    all.cloned().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// What is masked of these values, longest first. Shorter text could not be without masking much else.
pub(crate) fn hidden<'a>(values: impl Iterator<Item = &'a str>) -> Vec<Secret> {
    let lines = values.flat_map(|value| value.split(['\n', '\r'])).map(str::trim);
    let mut lines: Vec<_> =
        lines.filter(|line| line.len() >= 4 && !["true", "false"].contains(line)).collect();
    lines.sort_by_key(|line| std::cmp::Reverse(line.len()));
    lines.into_iter().map(|line| Secret(line.into())).collect()
}

fn salt() -> Result<String> {
    runward_core::random_text(36)
}

impl Values {
    pub fn names(&self) -> Vec<String> {
        self.all.keys().cloned().collect()
    }

    fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn digest(&self) -> String {
        sha256(self.text().as_bytes())
    }

    pub fn keep(&self, ports: &Ports, release: &Id) -> Result<()> {
        if self.all.is_empty() { Ok(()) } else { secrets(ports)?.keep(release, &Secret(self.text())) }
    }

    pub fn of(ports: &Ports, release: &Release) -> Result<Self> {
        if release.variables.is_empty() {
            return Ok(Self::default());
        }
        let kept = secrets(ports)?
            .kept(&release.id)
            .ok()
            .filter(|Secret(text)| sha256(text.as_bytes()) == release.values);
        kept.and_then(|Secret(text)| serde_json::from_str(&text).ok()).ok_or_else(|| {
            let message =
                format!("the stored variables of release {} are gone, or not what was requested", release.id);
            Error::new(
                ErrorCode::Storage,
                message,
                "Restore the state directory, or delete the app and deploy it with them anew.",
            )
        })
    }

    /// With the secrets that it gets, as they are now.
    pub fn whole(Work { run, stage, deployment }: Work<'_>, release: &Release) -> Result<Self> {
        let mut values = Self::of(stage.ports(), release)?;
        for (name, secret) in release.secrets.iter().map(|name| (name, name)).chain(&deployment.site.secrets)
        {
            match secrets(stage.ports())?.lend(run.id(), secret) {
                // What is only to be left behind, or put back, does without a secret that is gone.
                Err(_) if deployment.release.as_ref().is_none_or(|new| new.id != release.id) => {}
                lent => drop(values.all.insert(name.clone(), lent?.0)),
            }
        }
        values.check_size()?;
        Ok(Self { salt: salt()?, ..values })
    }

    fn check_size(&self) -> Result<()> {
        match self.all.iter().map(|(name, value)| name.len() + value.len() + 10).sum::<usize>() {
            ..=BYTES => Ok(()),
            _ => Err(Error::invalid(
                format!("the variables are over the limit of {BYTES} bytes in all"),
                "Put a large value in a file of the app's data.",
            )),
        }
    }

    pub fn hidden(&self) -> Vec<Secret> {
        hidden(self.all.values().map(String::as_str))
    }

    /// The two variables that the script takes them in.
    pub fn for_script(&self) -> Vec<(String, Secret)> {
        let exports: String =
            self.all.iter().map(|(name, value)| format!("export {name}={}\n", quote::word(value))).collect();
        let masks = self.hidden().iter().map(Secret::sed_mask).collect();
        vec![
            ("RUNWARD_VALUES".into(), Secret(format!("# {}\n{exports}", self.salt))),
            ("RUNWARD_MASKS".into(), Secret(masks)),
        ]
    }
}

fn read_file(path: &str) -> Result<BTreeMap<String, String>> {
    let mut text = String::new();
    // The path was checked without links, so none may have come into it since.
    let open = |path: &Path| {
        Root::open_real(path.parent().unwrap_or(path))?
            .open_file(path.file_name().unwrap_or_default().as_ref())
    };
    match Path::new(path).is_file().then(|| open(path.as_ref())?.take(FILE_BYTES).read_to_string(&mut text)) {
        Some(Ok(length)) if (length as u64) < FILE_BYTES && !text.contains('\0') => {}
        _ => {
            return Err(Error::invalid(
                format!("{path} is no readable file of UTF-8 text under 1 MiB"),
                "Save it as UTF-8, with a NAME=VALUE on each line.",
            ));
        }
    }
    runward_project::env_file::parse(&text).map_err(|(line, flaw)| {
        Error::invalid(
            format!("{path}, line {line}: {flaw}"),
            "Write it as NAME=VALUE, or as NAME=\"VALUE\".",
        )
    })
}

/// The variables and secrets of the `last` release, changed as the request says.
pub(crate) fn merge(
    planner: &Planner<'_>,
    request: &DeployRequest,
    last: Option<&Release>,
    deployment: &mut Deployment,
) -> Result<(Values, Vec<String>)> {
    let mut given = BTreeMap::new();
    if let Some(typed) = &request.env_file {
        let path = planner.files()?.local(planner.caller, typed)?;
        given = read_file(&path)?;
        deployment.secret_files.push(path);
    }
    given.extend(request.env.iter().map(|(name, value)| (name.trim().into(), value.clone())));
    let [named, unset] = [&request.secrets, &request.unset]
        .map(|names| names.iter().map(|name| name.trim().to_owned()).collect::<Vec<_>>());
    // It may be a value that was typed in a name's place, so it is not repeated.
    if !given.keys().chain(&named).chain(&unset).all(|name| quote::is_secret_name(name))
        || given.values().any(|value| value.contains('\0'))
    {
        return Err(Error::invalid(
            "that cannot be a variable or a secret's name",
            "Use letters, digits and _ in a name, and no NUL in a value.",
        ));
    }
    if let Some(name) =
        given.keys().chain(&named).chain(&unset).find(|name| deployment.site.secrets.contains_key(*name))
    {
        return Err(Error::invalid(
            format!("the config binds {name} to a secret"),
            "Leave it out. A person changes it with `runward secret set`.",
        ));
    }
    if let Some(name) = named.iter().find(|name| given.contains_key(*name)) {
        return Err(Error::invalid(format!("{name} is both a variable and a secret"), "Leave out one."));
    }
    let is_ours = |name: &String, _: &mut String| deployment.site.hosted.is_none() && is_reserved(name);
    let ignored: Vec<_> = given.extract_if(.., is_ours).map(|(name, _)| name).collect();
    deployment.remarks.extend(
        (!ignored.is_empty())
            .then(|| format!("A deploy cannot set {}, which it has left out.", ignored.join(", "))),
    );

    let mut all = last.map(|last| Values::of(planner.ports, last)).transpose()?.unwrap_or_default().all;
    let mut secrets = last.map(|last| last.secrets.clone()).unwrap_or_default();
    let unknown: Vec<_> =
        unset.iter().filter(|name| !all.contains_key(*name) && !secrets.contains(name)).cloned().collect();
    deployment
        .remarks
        .extend((!unknown.is_empty()).then(|| format!("There was no {} to unset.", unknown.join(", "))));
    all.retain(|name, _| !unset.contains(name) && !named.contains(name));
    secrets.retain(|name| !unset.contains(name) && !named.contains(name) && !given.contains_key(name));
    all.extend(given);
    secrets.extend(named);
    secrets.sort();
    secrets.dedup();
    let values = Values { salt: salt()?, all };
    values.check_size().map(|()| (values, secrets))
}
