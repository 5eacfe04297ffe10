//! Changes the config file, and keeps its comments and layout.

use std::io;
use std::path::Path;

use runward_core::{Caller, Error, ErrorCode, Result};
use serde::{Deserialize, Serialize};
use toml_edit::{DocumentMut, Item, Table, TableLike, value};

use super::{AcceptConfig, Config, ConfigChange};
use crate::host::Host;

/// A change to the config.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Changed {
    /// What happened.
    pub summary: String,
}

impl Host {
    pub async fn config_change(&self, _caller: &Caller, (): ()) -> Result<Option<ConfigChange>> {
        self.config.find_change().await
    }

    pub async fn accept_config(&self, _caller: &Caller, request: AcceptConfig) -> Result<Changed> {
        let approver = self.config.accept(request).await?;
        Ok(Changed { summary: format!("The config is in effect, signed by {approver}.") })
    }

    pub(crate) fn insert(&self, section: &str, name: &str, keys: &[(&str, &str)]) -> Result<()> {
        self.edit(section, |entries| {
            if entries.contains_key(name) {
                return Err(Error::new(
                    ErrorCode::Conflict,
                    format!("{name} was added meanwhile"),
                    "Look at the config.",
                ));
            }
            entries.insert(name, Item::Table(keys.iter().map(|(key, text)| (*key, value(*text))).collect()));
            Ok(())
        })
    }

    /// Changes one section of the file, all or nothing.
    pub(crate) fn edit(
        &self,
        section: &str,
        change: impl FnOnce(&mut dyn TableLike) -> Result<()>,
    ) -> Result<()> {
        let _editing = self.editing.lock();
        let text = self.edited(section, change)?;
        replace_file(&self.paths.config, &text).map_err(|error| self.unchangeable(&error))?;
        self.config.current().map(drop)
    }

    /// The text that the file would have, if that is a valid config.
    pub(crate) fn edited(
        &self,
        section: &str,
        change: impl FnOnce(&mut dyn TableLike) -> Result<()>,
    ) -> Result<String> {
        let path = &self.paths.config;
        let mut document: DocumentMut =
            super::read(path)?.parse().map_err(|error| self.unchangeable(&error))?;
        let mut unwritten = Table::new();
        unwritten.set_implicit(true);
        let entries = document.entry(section).or_insert(Item::Table(unwritten)).as_table_like_mut();
        change(entries.ok_or_else(|| self.unchangeable(&format!("{section} is no table")))?)?;
        let text = document.to_string();
        Config::parse(path, &text).map(|_| text)
    }

    fn unchangeable(&self, cause: &dyn std::fmt::Display) -> Error {
        let message = format!("cannot change {}: {cause}", self.paths.config.display());
        Error::new(ErrorCode::Config, message, "Check the file, its permissions and its disk.")
    }
}

/// Writes a file of settings, all or nothing, and makes it private. One that links into someone's dotfiles stays a link.
pub fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    runward_project::write_private(&path.canonicalize().unwrap_or(path.into()), text.as_bytes())
}
