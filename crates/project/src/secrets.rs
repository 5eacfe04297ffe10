//! Tells the files that hold secrets, by name and content.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::Stamp;

#[expect(clippy::expect_used, reason = "the patterns are constant, and tested")]
pub(crate) fn constant(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

static ALWAYS: LazyLock<Regex> = LazyLock::new(|| {
    constant(
        r"(?i-u)^(\.env([._-].*)?|.*\.env|\.envrc|\.netrc|\.pypirc|\.pgpass|\.git-credentials|\.dev\.vars|id_(rsa|dsa|ecdsa|ed25519).*|.*\.(key|p12|pfx|jks|keystore|ppk|tfstate|tfstate\.backup))(~|\.bak|\.old|\.orig)?$",
    )
});
static HARMLESS: LazyLock<Regex> = LazyLock::new(|| {
    constant(
        r"(?i-u)\.pub$|[._-](example|sample|template|dist)(\.json|\.toml)?$|^(example|sample|template)\.env$",
    )
});
/// Names of files that are secrets if they hold one, and what that looks like.
static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
    constant(
        r"(?i-u)^(.*\.(pem|p8|asc)|.*[_-]key|.*(credentials|secret|service.?account|key).*\.json|credentials(\.toml)?|\.npmrc|\.yarnrc\.yml|kubeconfig)$",
    )
});
static CONTENT: LazyLock<Regex> = LazyLock::new(|| {
    constant(
        r#"(?-u)PRIVATE KEY|_auth\w*\s*=\s*[^$\s]|npmAuthToken|secret_access_key|(?i:"\w*(secret|token|api_?key|password)"\s*:\s*"[^"\s]+")|(?m:^\s*token\s*[:=])|client-key-data"#,
    )
});
static KEY: LazyLock<Regex> = LazyLock::new(|| constant(r"(?-u)PRIVATE KEY-----(\s|\\n)+[A-Za-z0-9+/]{20}"));
/// In git's config: a login in a URL, or a header that is sent along.
static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| constant(r"(?i-u)(https?://)[^/@\s]+@|(?m:^\s*extraheader\s*=.*$)"));

const KEY_EXTENSIONS: [&str; 7] = ["txt", "priv", "private", "rsa", "ecdsa", "ed25519", "bak"];

fn is_git_config(path: &Path) -> bool {
    path.ends_with("config") && path.components().any(|name| name.as_os_str() == ".git")
}

/// Whether a file of this name may be a secret.
pub fn is_candidate(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    ALWAYS.is_match(name) || SUSPECT.is_match(name) || (name == b"config" && is_git_config(path))
}

/// For a candidate that is a secret, the text to put in its place, if any.
pub fn judge(file: &Path) -> Option<Option<String>> {
    let name = file.file_name()?.as_encoded_bytes();
    if ALWAYS.is_match(name) && !HARMLESS.is_match(name) {
        return Some(None);
    }
    let mut start = Vec::new();
    File::open(Some(file).filter(|file| file.is_file())?)
        .and_then(|file| file.take(1 << 20).read_to_end(&mut start))
        .ok()?;
    if is_git_config(file) {
        return LOGIN
            .is_match(&start)
            .then(|| Some(String::from_utf8_lossy(&LOGIN.replace_all(&start, &b"$1"[..])).into()));
    }
    // A sample shows what a token looks like, and holds no key.
    let is_secret = if HARMLESS.is_match(name) { KEY.is_match(&start) } else { CONTENT.is_match(&start) };
    is_secret.then_some(None)
}

/// Whether a plain file holds secrets. It also finds a private key that has a name of its owner's choice.
pub fn is_secret(file: &Path, stamp: Stamp) -> bool {
    if is_candidate(file) {
        return judge(file).is_some();
    }
    // ssh and openssl write keys that only their owner can read, and copies keep that or a name that fits.
    (100..20_000).contains(&stamp.size) && (stamp.mode & 0o077 == 0 || may_name_key(file)) && is_key(file)
}

/// Whether a private key might have been given this name.
pub fn may_name_key(file: &Path) -> bool {
    file.extension().is_none_or(|extension| KEY_EXTENSIONS.iter().any(|known| extension == *known))
}

/// Whether a plain file starts as a private key does.
pub fn is_key(file: &Path) -> bool {
    let mut start = [0; 48];
    File::open(file).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start.starts_with(b"-----BEGIN ")
        && CONTENT.is_match(&start)
}
