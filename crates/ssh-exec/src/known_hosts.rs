//! Host keys. libssh2's own check ignores `@revoked` and wildcards, so it is not used.

use std::collections::BTreeSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use runward_core::{Error, ErrorCode, Result, text};
use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use crate::settings::Settings;

/// The key that a host presented.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HostKey {
    /// The host, as known_hosts names it.
    pub host: String,
    /// Such as `ssh-ed25519`.
    pub algorithm: String,
    /// As `ssh-keygen -l` prints it.
    pub fingerprint: String,
    /// Whether known_hosts has it.
    pub known: bool,
}

const AUTHORITY: Option<&str> = Some("@cert-authority");

struct Entry {
    marker: Option<String>,
    key: Vec<u8>,
    place: String,
}

/// The entries of all known_hosts files for one host.
pub(crate) struct KnownHosts {
    name: String,
    entries: Vec<Entry>,
}

fn algorithm(key: &[u8]) -> String {
    let name =
        key.split_first_chunk().and_then(|(length, rest)| rest.get(..u32::from_be_bytes(*length) as usize));
    text::clip(&String::from_utf8_lossy(name.unwrap_or_default()), 64)
}

pub(crate) fn fingerprint(key: &[u8]) -> String {
    format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key)))
}

fn hash(salt: &[u8], name: &str) -> Option<String> {
    let hash = Hmac::<Sha1>::new_from_slice(salt).ok()?.chain_update(name).finalize().into_bytes();
    Some(format!("|1|{}|{}", BASE64_STANDARD.encode(salt), BASE64_STANDARD.encode(hash)))
}

fn names(patterns: &str, name: &str) -> bool {
    if let Some((salt, _)) = patterns.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) {
        return BASE64_STANDARD
            .decode(salt)
            .ok()
            .and_then(|salt| hash(&salt, name))
            .is_some_and(|hashed| hashed == patterns);
    }
    let fits = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(name);
    patterns.split(',').any(fits)
        && !patterns.split(',').filter_map(|pattern| pattern.strip_prefix('!')).any(fits)
}

impl KnownHosts {
    pub fn read(settings: &Settings) -> Result<Self> {
        let mut known = Self { name: settings.known_as(), entries: Vec::new() };
        for path in &settings.known_hosts {
            match fs::read(path) {
                Ok(bytes) => known.add_file(&path.to_string_lossy(), &String::from_utf8_lossy(&bytes)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(unusable(path, &error)),
            }
        }
        Ok(known)
    }

    fn add_file(&mut self, path: &str, text: &str) {
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let mut fields = line.split_whitespace().peekable();
            let marker = fields.next_if(|field| field.starts_with('@')).map(String::from);
            if let (Some(patterns), Some(key)) = (fields.next(), fields.nth(1))
                && !patterns.starts_with('#')
                && names(patterns, &self.name)
                && let Ok(key) = BASE64_STANDARD.decode(key)
            {
                self.entries.push(Entry { marker, key, place: format!("{path}:{number}") });
            }
        }
    }

    fn marked(&self, marker: Option<&'static str>) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.marker.as_deref() == marker)
    }

    pub fn has_authority(&self) -> bool {
        self.marked(AUTHORITY).next().is_some()
    }

    /// Those of its keys, and of the authorities that may vouch for one.
    pub fn fingerprints(&self) -> Vec<String> {
        let distinct: BTreeSet<_> =
            self.marked(None).chain(self.marked(AUTHORITY)).map(|entry| fingerprint(&entry.key)).collect();
        distinct.into_iter().collect()
    }

    /// The algorithms to offer, those of the recorded keys first, or the host might show a key that was never seen.
    pub fn algorithms(&self) -> String {
        let recorded: Vec<_> = self.marked(None).map(|entry| algorithm(&entry.key)).collect();
        let mut offered = [
            "ssh-ed25519",
            "ecdsa-sha2-nistp256",
            "ecdsa-sha2-nistp384",
            "ecdsa-sha2-nistp521",
            "rsa-sha2-512",
            "rsa-sha2-256",
        ];
        offered.sort_by_key(|offer| {
            !recorded.iter().any(|name| name == offer || (name == "ssh-rsa" && offer.starts_with("rsa-")))
        });
        offered.join(",")
    }

    /// Describes a key that is known or new, and refuses one that is revoked or differs from the recorded one.
    pub fn judge(&self, key: &[u8]) -> Result<HostKey> {
        let (name, fingerprint) = (&self.name, fingerprint(key));
        if let Some(Entry { place, .. }) = self.marked(Some("@revoked")).find(|entry| entry.key == key) {
            let message = format!("the host key of {name}, {fingerprint}, is revoked in {place}");
            return Err(Error::new(
                ErrorCode::HostKeyRevoked,
                message,
                "Do not connect. Tell the machine's administrator.",
            ));
        }
        let known = self.marked(None).any(|entry| entry.key == key);
        if let Some(Entry { place, .. }) = self.marked(None).next().filter(|_| !known) {
            let message =
                format!("the host key of {name} has changed to {fingerprint}; someone may be in between");
            let fix = format!(
                "A person checks that fingerprint on the machine itself, then removes the old key at {place} and runs `runward node add` again."
            );
            return Err(Error::new(ErrorCode::HostKeyChanged, message, fix));
        }
        Ok(HostKey { known, ..self.describe(key) })
    }

    pub fn describe(&self, key: &[u8]) -> HostKey {
        HostKey {
            host: self.name.clone(),
            algorithm: algorithm(key),
            fingerprint: fingerprint(key),
            known: false,
        }
    }
}

fn unusable(path: &std::path::Path, error: &io::Error) -> Error {
    Error::new(
        ErrorCode::Config,
        format!("cannot use {}: {error}", path.display()),
        "Check its owner and permissions.",
    )
}

/// Adds `key` to the user's first known_hosts file.
pub(crate) fn remember(settings: &Settings, key: &[u8]) -> Result<()> {
    let path =
        settings.known_hosts.first().filter(|path| !path.starts_with("/dev") && !path.starts_with("/etc"));
    let path: &PathBuf = path.ok_or_else(|| {
        let message = "ssh_config gives this host no known_hosts file, and runward always checks host keys";
        Error::new(ErrorCode::Config, message, "Set UserKnownHostsFile to a real file for it.")
    })?;
    let salt = Sha256::digest(runward_core::random_text(24)?);
    let hashed = settings.hash_known_hosts.then(|| hash(&salt[..20], &settings.known_as())).flatten();
    let line = format!(
        "{} {} {}\n",
        hashed.unwrap_or_else(|| settings.known_as()),
        algorithm(key),
        BASE64_STANDARD.encode(key)
    );
    let append = || {
        DirBuilder::new().recursive(true).mode(0o700).create(path.parent().unwrap_or(path))?;
        let mut file = File::options().create(true).append(true).mode(0o600).open(path)?;
        let newline = if fs::read(path)?.last().is_none_or(|last| *last == b'\n') { "" } else { "\n" };
        file.write_all(format!("{newline}{line}").as_bytes())
    };
    append().map_err(|error| unusable(path, &error))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn verdict(text: &str) -> std::result::Result<bool, ErrorCode> {
        let mut known = KnownHosts { name: "gpu1.lab".into(), entries: Vec::new() };
        known.add_file("known_hosts", text);
        known.judge(b"key").map(|key| key.known).map_err(|error| error.code)
    }

    #[test]
    fn entries_count_as_openssh_counts_them() {
        for (text, expected) in [
            ("\u{feff}other,GPU1.lab\ttype  a2V5 comment\r\n", Ok(true)),
            ("*.lab type a2V5", Ok(true)),
            ("*.lab,!gpu1.* type a2V5", Ok(false)),
            ("#gpu1.lab type a2V5\n[gpu1.lab]:2222 type a2V5\n@cert-authority * type a2V5", Ok(false)),
            ("gpu1.lab type b2xk", Err(ErrorCode::HostKeyChanged)),
            ("gpu1.lab type a2V5\n@revoked * type a2V5", Err(ErrorCode::HostKeyRevoked)),
        ] {
            assert_eq!(verdict(text), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_other_line_undoes_a_revocation(lines in "((@revoked|@x|\\*|gpu1.lab|\\|1\\|\\PC{0,3}\\||a2V5|#|\\PC)[ \n]){0,12}") {
            prop_assert_eq!(verdict(&format!("{lines}\n@revoked * type a2V5\n{lines}")), Err(ErrorCode::HostKeyRevoked));
        }
    }
}
