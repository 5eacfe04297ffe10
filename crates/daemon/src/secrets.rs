//! The calls that store, list and remove secrets, of which none gives a value back, and their lending to runs.

use runward_core::{Answer, Caller, Id, OrphanFilter, Page, Plan, Result, Secret, Secrets};
use serde::{Deserialize, Serialize};

use crate::Changed;
use crate::config::LiveConfig;
use crate::host::Host;

const KEPT: &str = "kept-values";

/// Asks to store a secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct SetSecret {
    /// Its name.
    pub name: String,
    /// Its value. Without it, this is a dry run.
    pub value: Option<String>,
}

/// Asks to remove a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveSecret {
    /// Its name.
    pub name: String,
    /// Only say what would happen.
    pub dry_run: bool,
}

impl Host {
    pub async fn set_secret(
        &self,
        _caller: &Caller,
        SetSecret { name, value }: SetSecret,
    ) -> Result<Answer<Changed>> {
        let vault = self.config.targets.sandbox.vault();
        let (would, did) = if vault.has(&name)? { ("replace", "Replaced") } else { ("store", "Stored") };
        let Some(value) = value else {
            return Ok(Answer::Plan(Plan::ungoverned(format!("Would {would} the secret {name}."))));
        };
        vault.set(&name, &value)?;
        let is_bound = self.config.current().is_ok_and(|config| {
            let mut sites = config
                .deploy
                .environments
                .values()
                .flat_map(|all| all.values())
                .map(|environment| &environment.site);
            config.policy.secrets.contains_key(&name)
                || sites.any(|site| {
                    site.secrets
                        .values()
                        .chain(site.hosted.iter().map(|hosted| &hosted.key))
                        .any(|bound| *bound == name)
                })
                || config
                    .sandbox
                    .credentials
                    .values()
                    .any(|credential| credential.secret.as_ref() == Some(&name))
        });
        let unbound = if is_bound { "" } else { " The config binds it to no target or credential yet." };
        Ok(Answer::Done(Changed { summary: format!("{did} the secret {name}.{unbound}") }))
    }

    pub async fn remove_secret(
        &self,
        _caller: &Caller,
        RemoveSecret { name, dry_run }: RemoveSecret,
    ) -> Result<Answer<Changed>> {
        let vault = self.config.targets.sandbox.vault();
        if dry_run && vault.has(&name)? {
            return Ok(Answer::Plan(Plan::ungoverned(format!("Would remove the secret {name}."))));
        }
        vault.remove(&name).map(|()| Answer::Done(Changed { summary: format!("Removed the secret {name}.") }))
    }

    pub async fn secrets(&self, _caller: &Caller, (): ()) -> Result<Page<String>> {
        Ok(Page { items: self.config.targets.sandbox.vault().names(), next_cursor: None })
    }
}

impl Secrets for LiveConfig {
    fn check(&self, name: &str) -> Result<()> {
        self.targets.sandbox.vault().get(name).map(drop)
    }

    fn lend(&self, run: &Id, name: &str) -> Result<Secret> {
        let vault = self.targets.sandbox.vault();
        if !vault.of(run).has(name)? {
            vault.of(run).set(name, &vault.get(name)?)?;
        }
        vault.of(run).get(name).map(Secret)
    }

    fn hidden(&self, target: &str, run: Option<&Id>) -> Vec<Secret> {
        let (vault, config) = (self.targets.sandbox.vault(), self.last());
        let bound = config.iter().flat_map(|config| &config.policy.secrets);
        let bound = bound.filter(|(_, scope)| scope.targets.iter().any(|name| name == target));
        let lent = run
            .into_iter()
            .map(|run| vault.of(run))
            .flat_map(|lent| lent.names().into_iter().map(move |name| lent.get(&name)));
        bound.map(|(name, _)| vault.get(name)).chain(lent).flatten().map(Secret).collect()
    }

    fn keep(&self, owner: &Id, Secret(text): &Secret) -> Result<()> {
        self.targets.sandbox.vault().of(owner).put(KEPT, text)
    }

    fn kept(&self, owner: &Id) -> Result<Secret> {
        self.targets.sandbox.vault().of(owner).get(KEPT).map(Secret)
    }

    fn release(&self, run: &Id) {
        drop(std::fs::remove_dir_all(self.targets.sandbox.vault().of(run).0));
    }

    fn release_orphans(&self, is_orphan: OrphanFilter<'_>) {
        let directory = self.targets.sandbox.vault().owners_directory();
        runward_project::list_orphan_ids(&directory, is_orphan).iter().for_each(|id| self.release(id));
    }
}
