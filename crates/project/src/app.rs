//! The `[app]` table of `runward.toml`.

use std::path::Path;

use runward_core::{Error, Recipe, Result, limits, quote, text};
use serde::Deserialize;
use toml::Spanned;
use toml_edit::{Array, DocumentMut, Item, Table, value};

use crate::document::Document;

/// What a project says of its app.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppSettings {
    /// Its name.
    pub name: Option<String>,
    /// The rest.
    pub recipe: Recipe,
}

impl AppSettings {
    /// Whether they say how it is served.
    pub fn can_run(&self) -> bool {
        let Recipe { start, directory, dockerfile, .. } = &self.recipe;
        start.is_some() || directory.is_some() || dockerfile.is_some()
    }
}

type Text = Option<Spanned<String>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an [app] table")]
pub(crate) struct AppTable {
    name: Text,
    build: Text,
    start: Text,
    #[serde(rename = "static")]
    directory: Text,
    dockerfile: Text,
    port: Option<Spanned<i64>>,
    health: Text,
    smoke: Vec<Spanned<String>>,
    variables: Vec<Spanned<String>>,
    build_timeout: Text,
    start_timeout: Text,
}

impl AppTable {
    pub fn read(self, document: Document<'_>) -> Result<AppSettings> {
        fn one<T>(document: Document<'_>, typed: Text, read: fn(&str) -> Result<T>) -> Result<Option<T>> {
            let located = |typed: Spanned<String>| {
                read(typed.get_ref().trim())
                    .map_err(|error| document.error(typed.span(), &error.message, &error.fix))
            };
            typed.filter(|typed| !typed.get_ref().trim().is_empty()).map(located).transpose()
        }
        let all = |typed: Vec<Spanned<String>>, read| {
            if let Some(extra) = typed.get(limits::PAGE_ITEMS) {
                return Err(document.error(extra.span(), "the list has over 1,000 entries", "Shorten it."));
            }
            typed
                .into_iter()
                .filter_map(|typed| one(document, Some(typed), read).transpose())
                .collect::<Result<Vec<_>>>()
        };
        if let Some(both) = self.directory.as_ref().filter(|_| self.start.is_some()) {
            return Err(document.error(
                both.span(),
                "an app has either static or start",
                "Remove one of the two.",
            ));
        }
        let port = self.port.map(|port| {
            let valid = u16::try_from(*port.get_ref()).ok().filter(|port| *port > 0);
            valid.ok_or_else(|| document.error(port.span(), "that is no port", "Keep it from 1 to 65535."))
        });
        let recipe = Recipe {
            build: one(document, self.build, line)?,
            start: one(document, self.start, line)?,
            directory: one(document, self.directory, inside)?,
            dockerfile: one(document, self.dockerfile, inside)?,
            port: port.transpose()?,
            health: one(document, self.health, url_path)?,
            smoke: all(self.smoke, line)?,
            variables: all(self.variables, variable)?,
            build_seconds: one(document, self.build_timeout, seconds)?,
            start_seconds: one(document, self.start_timeout, seconds)?,
        };
        Ok(AppSettings { name: one(document, self.name, |typed| app_name("an app", typed))?, recipe })
    }
}

/// Whether runward or the shell sets the variable of this name, so that a deploy cannot.
pub fn is_reserved(name: &str) -> bool {
    let names = ["PORT", "HOST", "DATA_DIR", "UID", "EUID", "PPID", "SHELLOPTS", "BASHOPTS", "BASH_VERSINFO"];
    names.contains(&name) || name.starts_with("RUNWARD_")
}

/// The name of an app or an environment in its one spelling. It is safe in a path, a shell line and an image's name.
pub fn app_name(what: &str, typed: &str) -> Result<String> {
    let name = typed.trim().to_lowercase();
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if name.len() <= 60 && name.split(['-', '_', '.']).all(is_word) {
        return Ok(name);
    }
    let message = format!("{:?} cannot be the name of {what}", text::clip(typed, 70));
    Err(Error::invalid(message, "Use up to 60 letters and digits, with single dashes between them."))
}

impl AppSettings {
    /// The name that the app of `project` has by these settings, else by its directory.
    pub fn name_in(&self, project: &Path) -> String {
        self.name.clone().unwrap_or_else(|| {
            let directory = project.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
            let words = directory
                .split(|character: char| !character.is_ascii_alphanumeric())
                .filter(|word| !word.is_empty());
            let name: String = words.collect::<Vec<_>>().join("-").chars().take(60).collect();
            if name.is_empty() { "app".into() } else { name.trim_end_matches('-').into() }
        })
    }
}

fn line(typed: &str) -> Result<String> {
    if typed.len() > limits::TEXT_BYTES || typed.contains('\0') {
        return Err(Error::invalid(
            "it is over 4,096 bytes, or holds a NUL",
            "Put it in a script of the project, and name that.",
        ));
    }
    Ok(typed.replace("\r\n", "\n"))
}

fn inside(typed: &str) -> Result<String> {
    let is_odd = |character: char| character.is_control() || "\"{}\\*?[".contains(character);
    let Some(path) = quote::path_below(typed).filter(|path| !path.contains(is_odd)) else {
        let message = format!("{:?} is no plain path inside the project", text::clip(typed, 60));
        return Err(Error::invalid(message, "Write it from the project's root, like dist."));
    };
    Ok(if path.is_empty() { ".".into() } else { path })
}

fn url_path(typed: &str) -> Result<String> {
    if typed.contains("://") || !typed.bytes().all(|byte| byte.is_ascii_graphic()) {
        let message = format!("{:?} is no path of a URL", text::clip(typed, 60));
        return Err(Error::invalid(message, "Write it like /healthz."));
    }
    Ok(format!("/{}", typed.trim_start_matches('/')))
}

fn variable(typed: &str) -> Result<String> {
    // It may hold a value, so it is not repeated.
    let unfit = || {
        Error::invalid(
            "that is no variable's name",
            "Give the name alone, and the value to `runward deploy --env`.",
        )
    };
    quote::is_variable(typed).then(|| typed.into()).ok_or_else(unfit)
}

fn seconds(typed: &str) -> Result<u64> {
    let unfit = || Error::invalid("the time is out of range", "Keep it from 1s to 24h.");
    Some(text::parse_duration(typed)?.as_secs())
        .filter(|seconds| (1..=86_400).contains(seconds))
        .ok_or_else(unfit)
}

/// Adds the keys that the table lacks.
pub(crate) fn fill(document: &mut DocumentMut, project: &Path, recipe: &Recipe) {
    let mut new = Table::new();
    new.decor_mut().set_prefix("\n# What `runward deploy` builds, starts on $PORT and checks. Only the names of variables go here.\n");
    let Some(table) = document.entry("app").or_insert(Item::Table(new)).as_table_like_mut() else { return };
    let text = |text: &Option<String>| text.as_deref().map(value);
    for (key, item) in [
        ("name", Some(value(AppSettings::default().name_in(project)))),
        ("dockerfile", text(&recipe.dockerfile)),
        ("build", text(&recipe.build)),
        ("start", text(&recipe.start)),
        ("static", text(&recipe.directory)),
        ("port", recipe.port.map(|port| value(i64::from(port)))),
        ("health", text(&recipe.health)),
        (
            "variables",
            (!recipe.variables.is_empty()).then(|| value(recipe.variables.iter().collect::<Array>())),
        ),
    ] {
        if let Some(item) = item {
            table.entry(key).or_insert(item);
        }
    }
}
