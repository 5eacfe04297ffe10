//! What a person reads before they sign, the same at a terminal and in a browser.

use std::time::Duration;

use jiff::Timestamp;

use crate::{Cargo, Deployment, Kind, Outputs, Pending, Terms, Tier, Transfer, limits, quote, text};

/// Longer stdin is shown by its start, its size and its digest.
const SHOWN_STDIN: usize = 64 << 10;

/// One fact about what is to be signed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// What it is.
    pub label: &'static str,
    /// Its lines, with control and invisible characters written out.
    pub text: String,
    /// Whether it should stand out.
    pub is_key: bool,
}

fn fields(all: impl IntoIterator<Item = (&'static str, String)>) -> Vec<Field> {
    let is_key = |label| ["asks for", "transfer", "target", "command", "commands"].contains(&label);
    let filled = all.into_iter().filter(|(_, text)| !text.is_empty());
    filled.map(|(label, text)| Field { label, text: text::visible(&text), is_key: is_key(label) }).collect()
}

fn lines<'a>(items: impl IntoIterator<Item = &'a String>) -> String {
    items.into_iter().map(|item| text::clip(item, usize::MAX)).collect::<Vec<_>>().join("\n")
}

impl Pending {
    /// The command comes last, next to the prompt, where nothing else that the caller wrote can push it out of sight.
    pub fn fields(&self, now: Timestamp) -> Vec<Field> {
        let Self { run_id, action, stdin, files, caller, reason, verdict, created_at, .. } = self;
        let variables: Vec<_> =
            action.env.iter().map(|(name, value)| format!("{name}={}", quote::line(&[value]))).collect();
        let start = &stdin.0[..stdin.0.len().min(SHOWN_STDIN)];
        let cut = if start.len() < stdin.0.len() {
            format!("; only the first {SHOWN_STDIN} are shown")
        } else {
            String::new()
        };
        let after: Vec<_> =
            action.after.iter().map(|run| format!("run {run}, however long that takes")).collect();
        let (target, length) = (&action.target, action.command.lines().count());
        let lacks_key = action.host_keys.is_empty() && target.tier != Tier::Sandbox && !action.is_hosted();
        let long = (length > 10 || action.command.len() > 800).then(|| {
            format!(
                "the command has {length} lines and {} bytes; scroll up to read it all",
                action.command.len()
            )
        });
        fields([
            ("run", format!("{run_id}, requested {} by {caller}", text::ago(*created_at, now))),
            ("their reason", text::clip(reason.as_deref().unwrap_or_default(), limits::TEXT_BYTES)),
            ("asks because", format!("{} (rule {})", verdict.reason, verdict.rule)),
            ("stdin", String::from_utf8_lossy(start).into()),
            (
                "stdin size",
                action
                    .stdin
                    .iter()
                    .map(|input| format!("{} bytes, sha256 {}{cut}", input.bytes, input.sha256))
                    .collect(),
            ),
            ("terminal", if action.terminal { "yes, and stdin is typed into it" } else { "" }.into()),
            ("asks for", action.asks_for().unwrap_or_default()),
            ("checks", action.delegation.iter().map(|delegation| delegation.checks.join("\n")).collect()),
            ("mounts", lines(action.job.iter().flat_map(|job| &job.mounts))),
            ("starts after", lines(&after)),
            ("credentials", action.credentials.join(", ")),
            ("secrets", action.secrets.join(", ")),
            ("release", action.deployment.as_deref().map(release).unwrap_or_default()),
            (if action.kind.makes_live() { "differs" } else { "files" }, lines(files)),
            ("project", lines(action.sandbox.iter().flat_map(|sandbox| &sandbox.project))),
            ("transfer", action.transfer.iter().map(|transfer| route(action.kind, transfer)).collect()),
            ("variables", variables.join("\n")),
            (
                "time limit",
                action
                    .timeout_seconds
                    .map_or("none".into(), |seconds| text::duration(Duration::from_secs(seconds))),
            ),
            ("target", format!("{} ({}), {}", target.name, target.tier.name(), target.address())),
            ("host key", if lacks_key { "none is in known_hosts".into() } else { lines(&action.host_keys) }),
            ("directory", lines([&action.cwd])),
            ("command", action.command.clone()),
            ("take care", long.unwrap_or_default()),
        ])
    }
}

impl Terms {
    /// All that a grant covers.
    pub fn fields(&self, now: Timestamp) -> Vec<Field> {
        fields([
            ("target", format!("{}, {}", self.target, self.address)),
            ("host key", lines(&self.host_keys)),
            ("lasts", text::until(now, self.expires_at)),
            ("runs", self.count.map_or("any number".into(), |count| format!("up to {count}"))),
            ("holds for", "any caller, directory and input; * is any text, further arguments too".into()),
            ("commands", lines(&self.commands)),
        ])
    }
}

/// All of it, also what stays as it is.
fn release(Deployment { release, site, project, secret_files, .. }: &Deployment) -> String {
    let Some(release) = release else { return String::new() };
    let bound = site.secrets.iter().map(|(name, secret)| format!("{name} from {secret}"));
    let further =
        site.hosts.iter().skip(1).map(|host| {
            format!("{} ({}) {}", host.target.name, host.target.address(), host.host_keys.join(" "))
        });
    let about = [
        ("id", release.id.to_string()),
        ("project", project.clone()),
        ("commit", release.shown_commit().unwrap_or_default()),
        ("variables", release.variables.iter().cloned().chain(bound).collect::<Vec<_>>().join(", ")),
        ("secrets in", secret_files.join(", ")),
        ("further nodes", further.collect::<Vec<_>>().join(", ")),
    ];
    let set = about.into_iter().chain(release.recipe.settings()).filter(|(_, value)| !value.is_empty());
    set.map(|(key, value)| format!("{key}: {}", text::clip(&value, usize::MAX)))
        .collect::<Vec<_>>()
        .join("\n")
}

fn route(kind: Kind, Transfer { local, remote, overwrite, cargo, .. }: &Transfer) -> String {
    let here = match cargo {
        Cargo::Named { below, .. } | Cargo::Outputs(Outputs { below, .. }) if !below.is_empty() => {
            format!("{local}/{below}")
        }
        _ => local.clone(),
    };
    let route = if kind == Kind::Pull {
        format!("{remote} there to {here} here")
    } else {
        format!("{here} here to {remote} there")
    };
    text::clip(&route, usize::MAX) + if *overwrite { ", replacing conflicting files" } else { "" }
}
