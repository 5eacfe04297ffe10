//! A destination's settings, as OpenSSH itself resolves them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use runward_core::{Error, ErrorCode, NodeIdentity, Result, text};
use tokio::process::Command;
use tokio::sync::OnceCell;

const BEYOND_LIBSSH2: [&str; 8] = [
    "proxyjump",
    "proxycommand",
    "revokedhostkeys",
    "certificatefile",
    "knownhostscommand",
    "pkcs11provider",
    "bindaddress",
    "bindinterface",
];

/// libssh2 has its own choice for these, so it only serves where they are as OpenSSH has them by default.
const CHOICES: [&str; 11] = [
    "addressfamily",
    "ciphers",
    "hostbasedauthentication",
    "hostkeyalgorithms",
    "kexalgorithms",
    "macs",
    "preferredauthentications",
    "pubkeyacceptedalgorithms",
    "pubkeyauthentication",
    "requiredrsasize",
    "setenv",
];
/// What a person's connection may carry, and runward's never does.
const UNUSED: [&str; 9] = [
    "ControlPath",
    "DynamicForward",
    "ForwardAgent",
    "ForwardX11",
    "LocalCommand",
    "LocalForward",
    "RemoteCommand",
    "RemoteForward",
    "Tunnel",
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Settings {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub host_key_alias: Option<String>,
    pub known_hosts_command: Option<String>,
    /// Set while an accepted config binds the node.
    pub accepted_identity: Option<NodeIdentity>,
    /// The user's files come first; a new key is added to the first.
    pub known_hosts: Vec<PathBuf>,
    pub hash_known_hosts: bool,
    pub identity_files: Vec<PathBuf>,
    pub identities_only: bool,
    pub agent: Agent,
    pub connect_timeout: Duration,
    /// How long the node may be silent.
    pub patience: Duration,
    /// Whether a setting is in force that only OpenSSH can honour.
    pub is_beyond_libssh2: bool,
    /// The settings that are in force for `ssh`, and not for runward.
    pub unused: Vec<&'static str>,
    /// What makes `ssh` mean this destination.
    pub arguments: Vec<OsString>,
    /// Where the socket is of a connection that a person has logged in to, if there is one.
    pub login: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Agent {
    /// The caller's `SSH_AUTH_SOCK`.
    #[default]
    Callers,
    At(PathBuf),
    None,
}

/// The files that settings were read from, with their modification times.
#[derive(Clone)]
pub(crate) struct Sources(Vec<(PathBuf, Option<SystemTime>)>);

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

impl Sources {
    pub fn are_unchanged(&self) -> bool {
        self.0.iter().all(|(path, time)| modified(path) == *time)
    }
}

fn home() -> PathBuf {
    std::env::home_dir().unwrap_or_default()
}

fn unusable(destination: &str, cause: &str, fix: &str) -> Error {
    Error::new(ErrorCode::Config, format!("cannot resolve the SSH destination {destination:?}: {cause}"), fix)
}

/// Splits `[user@]host[:port]`, where an IPv6 host with a port is in brackets.
fn split(destination: &str) -> Option<(Option<&str>, &str, Option<u16>)> {
    let destination = destination.trim();
    let destination = destination.strip_prefix("ssh://").unwrap_or(destination);
    let (user, place) =
        destination.rsplit_once('@').map_or((None, destination), |(user, place)| (Some(user), place));
    let (host, port) = match place.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|port| *port > 0)?))
        }
        _ => (place, None),
    };
    let host = host.trim_start_matches('[').trim_end_matches(']');
    let is_word = |text: &str| {
        !text.is_empty()
            && !text.starts_with('-')
            && text.chars().all(|character| character.is_alphanumeric() || "._-:%+@\\".contains(character))
    };
    (is_word(host) && user.is_none_or(is_word)).then_some((user, host, port))
}

pub(crate) async fn resolve(config: Option<&Path>, destination: &str) -> Result<(Settings, Sources)> {
    resolve_with_defaults(config, destination, defaults()).await
}

/// `defaults` yields what `ssh -G` prints without any config.
pub(crate) async fn resolve_with_defaults(
    config: Option<&Path>,
    destination: &str,
    defaults: impl Future<Output = &'static str>,
) -> Result<(Settings, Sources)> {
    let (user, host, port) = split(destination).ok_or_else(|| {
        unusable(destination, "it is not well formed", "Give an alias from ssh_config, or user@host[:port].")
    })?;
    let mut arguments: Vec<OsString> = config.iter().flat_map(|path| ["-F".into(), path.into()]).collect();
    arguments.extend(user.iter().flat_map(|user| ["-l".into(), user.into()]));
    arguments
        .extend(port.map(|port| format!("-p{port}").into()).into_iter().chain(["--".into(), host.into()]));
    let mut ssh = Command::new("ssh");
    ssh.args(["-G", "-v"]).args(&arguments).stdin(Stdio::null()).kill_on_drop(true);
    let (output, defaults) =
        tokio::join!(tokio::time::timeout(Duration::from_secs(10), ssh.output()), defaults);
    let output = output.map_err(|_| {
        unusable(destination, "`ssh -G` hangs", "Look at the Match exec lines of ssh_config.")
    })?;
    let output = output.map_err(|error| {
        unusable(destination, &format!("cannot run ssh: {error}"), "Install OpenSSH's client.")
    })?;
    let talk = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        let cause = talk
            .lines()
            .find(|line| !line.starts_with("debug") && !line.starts_with("OpenSSH_"))
            .unwrap_or_default();
        return Err(unusable(
            destination,
            &text::clip(cause.trim(), 300),
            "Mend ssh_config until `ssh -G` accepts it, or its path in runward's config.",
        ));
    }
    let read = talk
        .lines()
        .filter_map(|line| line.strip_prefix("debug1: Reading configuration data "))
        .map(|path| path.trim().into());
    let paths = read.chain([home().join(".ssh/config")]);
    Ok((
        Settings { arguments, ..parse(&String::from_utf8_lossy(&output.stdout), defaults) },
        Sources(paths.map(|path| (path.clone(), modified(&path))).collect()),
    ))
}

/// What `ssh -G` prints where no file says anything.
async fn defaults() -> &'static str {
    static PRINTED: OnceCell<String> = OnceCell::const_new();
    let ask = async || {
        let output =
            Command::new("ssh").args(["-G", "-F", "none", "node"]).stdin(Stdio::null()).output().await?;
        Ok::<_, std::io::Error>(String::from_utf8_lossy(&output.stdout).into())
    };
    PRINTED.get_or_try_init(ask).await.map_or("", String::as_str)
}

fn parse(printed: &str, defaults: &str) -> Settings {
    let pairs: Vec<_> = printed.lines().filter_map(|line| line.split_once(' ')).collect();
    let all = |key: &'static str| pairs.iter().filter(move |pair| pair.0 == key).map(|pair| pair.1);
    let one = |key| all(key).next().filter(|value| *value != "none");
    let is_set = |key: &str| {
        let is_usual = |pair| defaults.lines().any(|line| line.split_once(' ') == Some(pair));
        pairs.iter().any(|pair| pair.0.eq_ignore_ascii_case(key) && !is_usual(*pair))
    };
    let number = |key| one(key).and_then(|value| value.parse::<u64>().ok()).filter(|number| *number > 0);
    let (host, user) = (one("hostname").unwrap_or_default(), one("user").unwrap_or_default());
    let port = one("port").unwrap_or("22");
    let path = |text: &str| {
        let tokens =
            [("%d", &*home().to_string_lossy().into_owned()), ("%h", host), ("%r", user), ("%p", port)]
                .map(|(token, value)| (token, value.to_owned()));
        let text = tokens.iter().fold(text.to_owned(), |text, (token, value)| text.replace(token, value));
        text.strip_prefix("~/").map_or_else(|| PathBuf::from(&text), |below| home().join(below))
    };
    // The files are joined by spaces, and a name may hold spaces too.
    let files = |key| {
        one(key)
            .unwrap_or_default()
            .replace(" /", "\n/")
            .replace(" ~", "\n~")
            .lines()
            .map(path)
            .collect::<Vec<_>>()
    };
    let alive = number("serveraliveinterval")
        .map(|interval| interval.saturating_mul(number("serveralivecountmax").unwrap_or(1)));
    Settings {
        host: host.into(),
        port: port.parse().unwrap_or(22),
        user: user.into(),
        host_key_alias: one("hostkeyalias").map(Into::into),
        known_hosts_command: one("knownhostscommand").map(Into::into),
        accepted_identity: None,
        known_hosts: [files("userknownhostsfile"), files("globalknownhostsfile")].concat(),
        hash_known_hosts: one("hashknownhosts") == Some("yes"),
        identity_files: all("identityfile").map(path).collect(),
        identities_only: one("identitiesonly") == Some("yes"),
        agent: match all("identityagent").next() {
            None | Some("SSH_AUTH_SOCK" | "$SSH_AUTH_SOCK") => Agent::Callers,
            Some("none") => Agent::None,
            Some(socket) => Agent::At(path(socket)),
        },
        connect_timeout: Duration::from_secs(number("connecttimeout").unwrap_or(10).min(60)),
        patience: Duration::from_secs(alive.unwrap_or(15).clamp(3, 15)),
        is_beyond_libssh2: BEYOND_LIBSSH2.into_iter().any(|key| one(key).is_some())
            || CHOICES.into_iter().any(is_set),
        unused: UNUSED.into_iter().filter(|key| is_set(key)).collect(),
        arguments: Vec::new(),
        login: None,
    }
}

impl Settings {
    /// The host as people write it, with its port unless that is 22.
    pub fn place(&self) -> String {
        match (self.port, self.host.contains(':')) {
            (22, _) => self.host.clone(),
            (port, true) => format!("[{}]:{port}", self.host),
            (port, false) => format!("{}:{port}", self.host),
        }
    }

    /// The host as known_hosts writes it.
    pub fn known_as(&self) -> String {
        let plain =
            || if self.port == 22 { self.host.clone() } else { format!("[{}]:{}", self.host, self.port) };
        self.host_key_alias.clone().unwrap_or_else(plain).to_lowercase()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_split_and_never_become_options() {
        assert_eq!(split(" gpu1 "), Some((None, "gpu1", None)));
        assert_eq!(split("ssh://me@lab@host:2222"), Some((Some("me@lab"), "host", Some(2222))));
        assert_eq!(split("me@[::1]:2222"), Some((Some("me"), "::1", Some(2222))));
        assert_eq!(split("::1"), Some((None, "::1", None)));
        for bad in ["", "-oProxyCommand=x", "me@", "host:port", "host:0", "a b", "$(x)@host"] {
            assert_eq!(split(bad), None, "{bad}");
        }
    }

    #[test]
    fn file_names_keep_their_spaces() {
        let settings =
            parse("hostname h\nuser u\nuserknownhostsfile /a b/known /c\nidentityfile /keys/%r at %h\n", "");
        assert_eq!(settings.known_hosts, ["/a b/known", "/c"].map(PathBuf::from));
        assert_eq!(settings.identity_files, [PathBuf::from("/keys/u at h")]);
    }
}
