//! `runward.toml`.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use runward_core::{Error, ErrorCode, Id, ProjectRequest, Recipe, Result, text};
use serde::Deserialize;
use toml::Spanned;
use toml_edit::{Array, DocumentMut, Item, Value};

use crate::app::{self, AppTable};
use crate::document::Document;
use crate::{AppSettings, Root};

/// The file's name.
pub const MANIFEST: &str = "runward.toml";
const BYTES: u64 = 1 << 20;
const BOM: char = '\u{feff}';
const NEW: &str = "\
# What `runward push` and `runward run --sync` send, beyond git's own rules. The keys:
#   remote   the project's directory on nodes
#   exclude  patterns, as in .gitignore, of files that stay home
#   include  patterns of files to send although git ignores them
#   shared   directories, such as data or checkpoints, that all snapshots share
[sync]
";

/// A project's settings.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Manifest {
    /// Its directory on nodes, as [`remote_path`] gives it.
    pub remote: Option<String>,
    /// Patterns of files that stay home.
    pub exclude: Vec<String>,
    /// Patterns of files that are sent although git ignores them.
    pub include: Vec<String>,
    /// Directories that snapshots share, from the project's root. None is inside another.
    pub shared: Vec<String>,
    /// Its app.
    pub app: AppSettings,
    path: PathBuf,
    text: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    sync: Sync,
    #[serde(default)]
    app: AppTable,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [sync] table")]
struct Sync {
    remote: Option<Spanned<String>>,
    exclude: Vec<Spanned<String>>,
    include: Vec<Spanned<String>>,
    shared: Vec<Spanned<String>>,
}

impl Manifest {
    /// The settings of `project`. It need not have the file.
    pub fn read(project: &Path) -> Result<Self> {
        let read = || {
            let mut text = String::new();
            match Root::open(project)?.open_file(MANIFEST.as_ref()) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                file => match file?.take(BYTES + 1).read_to_string(&mut text)? as u64 {
                    ..=BYTES => Ok(Some(text)),
                    _ => Err(io::Error::other("it is larger than 1 MiB")),
                },
            }
        };
        let path = project.join(MANIFEST);
        let text = read().map_err(|error| {
            let message = format!("cannot read {}: {error}", path.display());
            Error::new(ErrorCode::Config, message, "Make it a readable file, and no link, saved as UTF-8.")
        })?;
        Self::parse(path, text)
    }

    fn parse(path: PathBuf, text: Option<String>) -> Result<Self> {
        let document = Document {
            path: &path,
            text: text.as_deref().unwrap_or_default().trim_start_matches(BOM),
            manual: "docs/files.md",
        };
        let File { sync, app } = document.parse(|key| match key {
            "remote" | "exclude" | "include" | "shared" => Some("Put a line [sync] above it."),
            "name" | "build" | "start" | "static" | "port" | "health" | "smoke" | "variables" => {
                Some("Put a line [app] above it.")
            }
            "env" | "secrets" => {
                Some("List the names under variables, and give the values to `runward deploy`.")
            }
            "production" | "environments" | "nodes" | "domain" => {
                Some("Remove it. A person places environments in runward's config.")
            }
            _ => None,
        })?;
        let app = app.read(Document { manual: "docs/deploy.md", ..document })?;
        let check = |entries: Vec<Spanned<String>>, read: fn(&str) -> Result<String>| {
            let located = |entry: &Spanned<String>| {
                read(entry.get_ref())
                    .map_err(|error| document.error(entry.span(), &error.message, &error.fix))
            };
            entries.iter().map(located).collect::<Result<Vec<_>>>()
        };
        let mut shared = check(sync.shared, shared_directory)?;
        shared.sort_by(|one, other| Path::new(one).cmp(other.as_ref()));
        shared.dedup_by(|next, kept| Path::new(next).starts_with(kept));
        Ok(Self {
            remote: check(sync.remote.into_iter().collect(), remote_directory)?.pop(),
            exclude: check(sync.exclude, pattern)?,
            include: check(sync.include, pattern)?,
            shared,
            app,
            path,
            text,
        })
    }

    /// The settings with the changes of `request`. Comments and layout stay, and nothing is written.
    pub fn edited(&self, request: &ProjectRequest) -> Result<Self> {
        let before = self.text.as_deref().unwrap_or(NEW);
        let mut document: DocumentMut =
            before.trim_start_matches(BOM).parse().map_err(|error| self.unwritable(&error))?;
        let untouched = document.to_string();
        let sync = document.entry("sync").or_insert(toml_edit::table());
        let sync = sync.as_table_like_mut().ok_or_else(|| self.unwritable(&"sync is no table"))?;
        let mut is_changed = false;
        for unwanted in &request.remove {
            let is_it = |value: &Value| {
                let bare = |text: &'_ str| text.trim().trim_start_matches("./").trim_matches('/').to_owned();
                value.as_str().is_some_and(|text| bare(text) == bare(unwanted))
            };
            let mut was_there = sync.get("remote").and_then(Item::as_value).is_some_and(is_it)
                && sync.remove("remote").is_some();
            for list in sync.iter_mut().filter_map(|(_, item)| item.as_array_mut()) {
                while let Some(position) = { list.iter().position(is_it) } {
                    remove(list, position);
                    was_there = true;
                }
            }
            is_changed |= was_there;
        }
        if let Some(remote) = request.remote.as_deref().map(remote_directory).transpose()?
            && (is_changed || self.remote.as_ref() != Some(&remote))
        {
            let mut value = Value::from(remote);
            let item = sync.entry("remote").or_insert(Item::None);
            item.as_value().into_iter().for_each(|old| *value.decor_mut() = old.decor().clone());
            (*item, is_changed) = (value.into(), true);
        }
        let lists: [(_, _, fn(&str) -> _); 3] = [
            ("exclude", &request.exclude, pattern),
            ("include", &request.include, pattern),
            ("shared", &request.shared, shared_directory),
        ];
        for (key, entries, read) in lists {
            for entry in entries {
                let (entry, list) =
                    (read(entry)?, sync.entry(key).or_insert(Array::new().into()).as_array_mut());
                let is_it =
                    |value: &Value| value.as_str().is_some_and(|text| read(text).as_ref() == Ok(&entry));
                if let Some(list) = list.filter(|list| !list.iter().any(is_it)) {
                    append(list, &entry);
                    is_changed = true;
                }
            }
        }
        let text = document.to_string();
        if (!is_changed || text == untouched) && (self.text.is_some() || !request.create) {
            return Ok(self.clone());
        }
        self.rewritten(text)
    }

    /// The settings with those of `recipe` that they lack. Nothing is written.
    pub fn with_app(&self, recipe: &Recipe) -> Result<Self> {
        let before = self.text.as_deref().unwrap_or(NEW).trim_start_matches(BOM);
        let mut document: DocumentMut = before.parse().map_err(|error| self.unwritable(&error))?;
        app::fill(&mut document, self.path.parent().unwrap_or(&self.path), recipe);
        self.rewritten(document.to_string())
    }

    /// Keeps the file's line ends and byte order mark.
    fn rewritten(&self, mut text: String) -> Result<Self> {
        let before = self.text.as_deref().unwrap_or_default();
        if before.contains("\r\n") {
            text = text.replace("\r\n", "\n").replace('\n', "\r\n");
        }
        Self::parse(
            self.path.clone(),
            Some(before.matches(BOM).take(usize::from(before.starts_with(BOM))).collect::<String>() + &text),
        )
    }

    /// Replaces the file at one stroke.
    pub fn write(&self) -> Result<()> {
        let draft = PathBuf::from(format!(".runward-{}", Id::random()?));
        let write = || {
            let root = Root::open(self.path.parent().unwrap_or(&self.path))?;
            let mode = root.stat(MANIFEST.as_ref())?.map_or(0o644, |stamp| stamp.mode & 0o777);
            let mut file = root.write_file(&draft)?;
            let written = file
                .write_all(self.text.as_deref().unwrap_or_default().as_bytes())
                .and_then(|()| file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode)))
                .and_then(|()| file.sync_all())
                .and_then(|()| root.replace(&draft, MANIFEST.as_ref()));
            written.inspect_err(|_| drop(root.remove(&draft)))
        };
        write().map_err(|error: io::Error| self.unwritable(&error))
    }

    fn unwritable(&self, cause: &dyn std::fmt::Display) -> Error {
        Error::new(
            ErrorCode::Config,
            format!("cannot change {}: {cause}", self.path.display()),
            "Edit it by hand.",
        )
    }
}

fn raw(text: Option<&toml_edit::RawString>) -> String {
    text.and_then(|text| text.as_str()).unwrap_or_default().to_owned()
}

/// The comment at the end of an entry's line is kept as the start of what follows it.
fn remove(list: &mut Array, position: usize) {
    let removed = list.remove(position);
    let before = raw(removed.decor().prefix());
    let Some((comment, _)) = before.split_once('\n') else { return };
    let mend = |after: String| format!("{comment}\n{}", after.split_once('\n').map_or("", |(_, rest)| rest));
    match list.get_mut(position) {
        Some(next) => {
            let after = raw(next.decor().prefix());
            next.decor_mut().set_prefix(mend(after));
        }
        None => list.set_trailing(mend(raw(Some(list.trailing())))),
    }
}

/// In a list of one entry a line, the new one gets a line too, below any comment on the last.
fn append(list: &mut Array, entry: &str) {
    let last = list.len().checked_sub(1).and_then(|last| list.get_mut(last));
    let indent =
        last.as_ref().and_then(|last| Some(raw(last.decor().prefix()).rsplit_once('\n')?.1.to_owned()));
    let Some((last, indent)) = last.zip(indent) else { return list.push(entry) };
    let mut rest = raw(last.decor().suffix());
    last.decor_mut().set_suffix("");
    rest += &raw(Some(list.trailing()));
    list.push_formatted(Value::from(entry).decorated(format!("{}\n{indent}", rest.trim_end()), ""));
    list.set_trailing("\n");
    list.set_trailing_comma(true);
}

fn pattern(typed: &str) -> Result<String> {
    let typed = typed.trim();
    // Git takes `./` for a name, and whoever writes it means the root.
    let pattern = typed.strip_prefix("./").map_or(typed.into(), |rest| format!("/{rest}"));
    let flaw = match GitignoreBuilder::new("").add_line(None, &pattern) {
        Err(error) => error.to_string(),
        Ok(_)
            if pattern.is_empty()
                || pattern.starts_with(['#', '~']) && !pattern.contains('*')
                || pattern.contains('\n')
                || pattern.contains("../") =>
        {
            "it can match nothing in the project".into()
        }
        Ok(_) => return Ok(pattern),
    };
    let message = format!("{:?} is no pattern: {flaw}", text::clip(typed, 60));
    Err(Error::invalid(message, "Write it as a line of .gitignore, like *.log or data/raw/."))
}

/// What matches any of these patterns below `project`.
pub fn patterns<'a>(project: &Path, typed: impl IntoIterator<Item = &'a String>) -> Result<Gitignore> {
    let (mut builder, unfit) = (GitignoreBuilder::new(project), |error: ignore::Error| {
        Error::invalid(error.to_string(), "Use simpler patterns.")
    });
    for typed in typed {
        if project.parent().is_some() && Path::new(typed).starts_with(project) {
            let message =
                format!("the pattern {:?} starts with the project's own path", text::clip(typed, 200));
            return Err(Error::invalid(message, "Write it from the project's root, like /data."));
        }
        builder.add_line(None, &pattern(typed)?).map_err(unfit)?;
    }
    builder.build().map_err(unfit)
}

fn shared_directory(typed: &str) -> Result<String> {
    let is_fit =
        |path: &String| !path.contains('*') && path.split('/').all(|name| !["", ".runward"].contains(&name));
    runward_core::quote::path_below(typed.trim()).filter(is_fit).ok_or_else(|| {
        let message = format!("{:?} is no directory inside the project", text::clip(typed, 60));
        Error::invalid(
            message,
            "Name it from the project's root, without wildcards, like data or out/checkpoints.",
        )
    })
}

fn remote_directory(typed: &str) -> Result<String> {
    remote_path("~", typed.trim())
}

/// A path on a node in its one spelling: from `/` or `~`, and with no empty name, `.` or `..`. A relative one starts at `base`.
pub fn remote_path(base: &str, typed: &str) -> Result<String> {
    let whole = if typed.starts_with(['/', '~']) { typed.into() } else { format!("{base}/{typed}") };
    let mut names: Vec<_> = whole.split('/').collect();
    let start = names.remove(0);
    names.retain(|name| !["", "."].contains(name));
    let flaw = match start {
        _ if typed.is_empty() || typed.contains('\0') => "it is empty, or holds a NUL",
        _ if names.contains(&"..") => "it holds ..",
        _ if typed.split('/').next().is_some_and(|first| first.ends_with(':') || first.ends_with(":~")) => {
            "the node is named apart from it"
        }
        _ if typed.starts_with('$') => "variables are not expanded",
        "~" if names.is_empty() => return Ok("~".into()),
        "" | "~" => return Ok(format!("{start}/{}", names.join("/"))),
        _ => "~ stands only for the account's own home",
    };
    let message = format!("{:?} cannot be a path on the node: {flaw}", text::clip(typed, 100));
    Err(Error::invalid(message, "Write it from / or from ~, like '~/work/app'."))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(text: &str) -> Result<Manifest> {
        Manifest::parse(MANIFEST.into(), Some(text.into()))
    }

    #[test]
    fn an_edit_keeps_comments_layout_and_line_ends() {
        let typed = "\u{feff}# Ours.\n[sync]\nremote = 'old' # There.\nexclude = [\n  '*.log', # Noise.\n  'gone', # Old.\n  'tmp', # Scratch.\n  'gone', # Older.\n]\nshared = ['./data/', 'gone']\n";
        let request = ProjectRequest {
            remote: Some("/srv//app/".into()),
            exclude: vec!["*.log".into(), "./big".into()],
            shared: vec!["data".into(), "data/raw".into()],
            remove: vec!["gone".into()],
            ..ProjectRequest::default()
        };
        let edited = parse(&typed.replace('\n', "\r\n")).unwrap().edited(&request).unwrap();
        let expected = "\u{feff}# Ours.\n[sync]\nremote = \"/srv/app\" # There.\nexclude = [\n  '*.log', # Noise.\n  'tmp', # Scratch.\n  \"/big\",\n]\nshared = ['./data/', \"data/raw\"]\n";
        assert_eq!(
            (edited.text.as_deref(), &edited.shared[..]),
            (Some(&*expected.replace('\n', "\r\n")), &["data".to_owned()][..])
        );
        assert_eq!(edited.edited(&request).unwrap(), edited);
    }

    #[test]
    fn a_mistake_is_named_with_its_line_and_fix() {
        for (text, message, fix) in [
            ("exclude = ['a']", "line 1: unknown key `exclude`", "Put a line [sync]"),
            ("[sync]\nExcludes = ['a']", "line 2: unknown key", "Did you mean `exclude`"),
            ("[sync]\nexclude = 'a'", "line 2: invalid type: text, expected a list", "in brackets"),
            ("[sync]\n\nshared = ['../a']", "line 3: \"../a\" is no directory", "project's root"),
            ("[sync]\nremote = '$HOME/a'", "variables are not expanded", "from ~"),
            ("[sync]\nremote = 'gpu1:~/a'", "the node is named apart", "from ~"),
            ("[sync]\ninclude = ['a{']", "is no pattern", ".gitignore"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.message.contains(message) && error.fix.contains(fix), "{error:?}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_remote_path_has_one_spelling_and_stays_rooted(typed in r"(~|/|\.|a| ){0,8}") {
            if let Ok(path) = remote_path("~/base", &typed) {
                prop_assert!(path.starts_with(['/', '~']) && !path.contains("//") && !path.split('/').any(|name| name == ".."));
                prop_assert_eq!(remote_path("/other", &path), Ok(path));
            }
        }
    }
}
