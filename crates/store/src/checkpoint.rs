//! A signed statement of where the evidence log ends. It is kept outside the database, so that a cut tail shows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use ed25519_dalek as _; // for its tables, which ssh-key leaves out; each commit waits for a signature
use serde::{Deserialize, Serialize};
use ssh_key::getrandom::SysRng;
use ssh_key::rand_core::UnwrapErr;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey, PublicKey, SshSig};

const NAMESPACE: &str = "runward-evidence";
const KEY: &str = "evidence.key";
const FILE: &str = "evidence.checkpoint";
/// It is overwritten in place and fits one sector, so a power cut leaves the old one or the new.
const SIZE: usize = 512;

/// The last entry of the log at some moment, signed with the log's key.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Checkpoint {
    pub sequence: u64,
    pub hash: String,
    signature: String,
}

fn statement(sequence: u64, hash: &str) -> String {
    format!("runward evidence 1\nsequence {sequence}\nhash {hash}\n")
}

impl Checkpoint {
    pub fn read(directory: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(directory.join(FILE)).ok()?).ok()
    }

    /// The fingerprint of the key that signed it, if the signature holds.
    pub fn signer(&self) -> Option<String> {
        let signature = SshSig::from_pem(&self.signature).ok()?;
        let key = PublicKey::from(signature.public_key().clone());
        key.verify(NAMESPACE, statement(self.sequence, &self.hash).as_bytes(), &signature).ok()?;
        Some(key.fingerprint(HashAlg::Sha256).to_string())
    }
}

pub(crate) struct Signer {
    key: PrivateKey,
    file: File,
    /// Whether the key was made just now.
    pub is_new: bool,
}

impl Signer {
    /// Makes the key if there is none.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let private = |name| {
            File::options().create(true).truncate(false).write(true).mode(0o600).open(directory.join(name))
        };
        let stored = fs::read(directory.join(KEY)).ok().filter(|text| !text.is_empty());
        let key = match &stored {
            Some(text) => {
                PrivateKey::from_openssh(text).map_err(|error| io::Error::other(format!("{KEY}: {error}")))?
            }
            None => {
                let key = PrivateKey::random(&mut UnwrapErr(SysRng), Algorithm::Ed25519)
                    .map_err(io::Error::other)?;
                let mut file = private(KEY)?;
                file.write_all(key.to_openssh(LineEnding::LF).map_err(io::Error::other)?.as_bytes())?;
                file.sync_all().map(|()| key)?
            }
        };
        Ok(Self { key, file: private(FILE)?, is_new: stored.is_none() })
    }

    pub fn fingerprint(&self) -> String {
        self.key.fingerprint(HashAlg::Sha256).to_string()
    }

    pub fn sign(&self, sequence: u64, hash: &str) -> io::Result<()> {
        let signature = self.key.sign(NAMESPACE, HashAlg::Sha512, statement(sequence, hash).as_bytes());
        let signature =
            signature.and_then(|signature| signature.to_pem(LineEnding::LF)).map_err(io::Error::other)?;
        let line = serde_json::to_string(&Checkpoint { sequence, hash: hash.into(), signature })?;
        self.file.write_all_at(format!("{line:<0$}\n", SIZE - 1).as_bytes(), 0)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.file.sync_all()
    }
}

/// The fingerprint of the key in a state directory.
pub(crate) fn own_fingerprint(directory: &Path) -> Option<String> {
    let key = PrivateKey::from_openssh(fs::read(directory.join(KEY)).ok()?).ok()?;
    Some(key.fingerprint(HashAlg::Sha256).to_string())
}
