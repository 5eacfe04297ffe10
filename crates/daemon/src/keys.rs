//! Approvers' keys, as OpenSSH files: under a passphrase, and never leaving this process unlocked, or in hardware.

use std::fs::{self, DirBuilder, File};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use jiff::Timestamp;
use runward_core::{
    ApproveRequest, Error, ErrorCode, Pending, Result, SIGNATURE_NAMESPACE, SignedTerms, Terms,
    approval_statement, limits,
};
use ssh_key::getrandom::SysRng;
use ssh_key::rand_core::UnwrapErr;
use ssh_key::{Algorithm, HashAlg, LineEnding, PrivateKey};

use crate::{Paths, check_name};

/// The end of a signature that is made now.
pub fn expiry() -> Timestamp {
    Timestamp::now().checked_add(limits::START_WINDOW - Duration::from_secs(1)).unwrap_or_default()
}

/// An approver's key, locked.
#[derive(Clone)]
pub struct Key {
    /// The approver.
    pub name: String,
    path: PathBuf,
    locked: PrivateKey,
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let message = format!("cannot use the key file {}: {cause}", path.display());
    Error::new(
        ErrorCode::Config,
        message,
        "Move it away if it is no longer needed, and run `runward approver add NAME`.",
    )
}

const SHORTEST_PASSPHRASE: usize = 8;

fn is_hardware(key: &PrivateKey) -> bool {
    matches!(key.algorithm(), Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256)
}

impl Key {
    /// Refuses a passphrase that [`Key::create`] would.
    pub fn check_passphrase(passphrase: &str) -> Result<()> {
        if passphrase.chars().count() < SHORTEST_PASSPHRASE {
            let fix = format!("Use {SHORTEST_PASSPHRASE} characters or more; several words are best.");
            return Err(Error::invalid("the passphrase is too short", fix));
        }
        Ok(())
    }

    /// Makes and saves a key.
    pub fn create(paths: &Paths, name: &str, passphrase: &str) -> Result<Self> {
        Self::check_passphrase(passphrase)?;
        let key = PrivateKey::random(&mut UnwrapErr(SysRng), Algorithm::Ed25519);
        let text = key.and_then(|key| key.encrypt(&mut SysRng, passphrase)?.to_openssh(LineEnding::LF));
        Self::save(paths, name, text.map_err(|error| unusable(&paths.approver_keys(), error))?.as_bytes())
    }

    /// Keeps a copy of a hardware key's file, which is of no use without the hardware.
    pub fn adopt(paths: &Paths, name: &str, file: &Path) -> Result<Self> {
        let file = if file.extension().is_some_and(|extension| extension == "pub") {
            &file.with_extension("")
        } else {
            file
        };
        let unfit = |cause: &dyn std::fmt::Display| {
            let fix = "Name a file from `ssh-keygen -t ed25519-sk`, or leave out --key to get a key with a passphrase.";
            Error::invalid(format!("{} is no hardware key: {cause}", file.display()), fix)
        };
        let text = fs::read(file).map_err(|error| unfit(&error))?;
        let key = PrivateKey::from_openssh(&text).map_err(|error| unfit(&error))?;
        if !is_hardware(&key) {
            return Err(unfit(&format_args!("it is of the type {}", key.algorithm())));
        }
        Self::save(paths, name, &text)
    }

    /// It never replaces a file.
    fn save(paths: &Paths, name: &str, text: &[u8]) -> Result<Self> {
        let path = paths.approver_keys().join(name);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(paths.approver_keys())?;
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(text).and_then(|()| file.sync_all())
        };
        write().map_err(|error| unusable(&path, error))?;
        Self::read(paths, name.into())
    }

    /// Those of the `enrolled` approvers who have their key on this machine.
    pub fn holders(paths: &Paths, mut enrolled: Vec<String>) -> Vec<String> {
        enrolled
            .retain(|name| check_name("approver", name).is_ok() && paths.approver_keys().join(name).exists());
        enrolled
    }

    /// Of the `enrolled` approvers' keys, the one of that name, the only one, or the one named like the account.
    pub fn find(paths: &Paths, enrolled: Vec<String>, name: Option<&str>, account: &str) -> Result<Self> {
        let enrolled = Self::holders(paths, enrolled);
        match (name, enrolled.as_slice()) {
            (_, []) if fs::read_dir(paths.approver_keys()).is_ok_and(|mut keys| keys.next().is_some()) => {
                let fix = "Its [approvers] table must be in the config, and any other approver must sign that with `runward config accept`.";
                Err(Error::new(
                    ErrorCode::NotFound,
                    "no approver has a key on this machine that you can use",
                    fix,
                ))
            }
            (_, []) => {
                let fix = "Enrol yourself with `runward approver add NAME`, then approve.";
                Err(Error::new(ErrorCode::NotFound, "no approver has a key on this machine", fix))
            }
            (None, [only]) => Self::read(paths, only.clone()),
            _ if enrolled.iter().any(|known| known == name.unwrap_or(account)) => {
                Self::read(paths, name.unwrap_or(account).into())
            }
            _ => Err(Error::invalid(
                "it is not clear who approves",
                format!("Add --as with one of: {}.", enrolled.join(", ")),
            )),
        }
    }

    fn read(paths: &Paths, name: String) -> Result<Self> {
        let path = paths.approver_keys().join(&name);
        let text = fs::read(&path).map_err(|error| unusable(&path, error))?;
        let locked = PrivateKey::from_openssh(text).map_err(|error| unusable(&path, error))?;
        if !locked.is_encrypted() && !is_hardware(&locked) {
            return Err(unusable(&path, "it has no passphrase, so an agent could use it"));
        }
        Ok(Self { name, path, locked })
    }

    /// Its public half, as the config holds it.
    pub fn public(&self) -> Result<String> {
        self.locked.public_key().to_openssh().map_err(|error| unusable(&self.path, error))
    }

    /// Deletes its file.
    pub fn remove(&self) {
        drop(fs::remove_file(&self.path));
    }

    /// The signer of a hardware key, which needs no unlocking here.
    pub fn hardware(&self) -> Option<Signer> {
        is_hardware(&self.locked).then(|| Signer::Hardware(self.path.clone()))
    }

    /// `None` if that is not its passphrase.
    pub fn unlock(&self, passphrase: &str) -> Option<Signer> {
        self.locked.decrypt(passphrase).ok().map(|key| Signer::Unlocked(Box::new(key)))
    }
}

/// A key that can sign.
pub enum Signer {
    /// One with a passphrase.
    Unlocked(Box<PrivateKey>),
    /// The file of one that asks for a touch.
    Hardware(PathBuf),
}

impl Signer {
    /// Approves exactly this run.
    pub fn approve(&self, Pending { run_id, action, .. }: &Pending) -> Result<ApproveRequest> {
        let expires_at = expiry();
        let signature = self.sign(&approval_statement(run_id, action, expires_at))?;
        Ok(ApproveRequest { run_id: run_id.to_string(), expires_at, signature })
    }

    /// Grants exactly this.
    pub fn grant(&self, terms: Terms) -> Result<SignedTerms> {
        Ok(SignedTerms { signature: self.sign(&terms.statement())?, terms })
    }

    /// Signs any statement.
    pub fn sign(&self, statement: &str) -> Result<String> {
        let signature = match self {
            Self::Unlocked(key) => key
                .sign(SIGNATURE_NAMESPACE, HashAlg::Sha512, statement.as_bytes())
                .and_then(|signature| signature.to_pem(LineEnding::LF))
                .map_err(std::io::Error::other),
            Self::Hardware(file) => sign_in_hardware(file, statement),
        };
        signature.map_err(|error| {
            let fix = "For a hardware key, plug it in, and touch it when it blinks.";
            Error::new(ErrorCode::ApprovalInvalid, format!("cannot sign: {error}"), fix)
        })
    }
}

/// ssh-keygen asks for the touch and any PIN itself.
fn sign_in_hardware(file: &Path, statement: &str) -> std::io::Result<String> {
    let mut keygen = Command::new("ssh-keygen");
    keygen.args(["-q", "-Y", "sign", "-n", SIGNATURE_NAMESPACE, "-f"]).arg(file);
    let mut keygen = keygen.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    // If it ends early, its status says so.
    drop(keygen.stdin.take().map(|mut stdin| stdin.write_all(statement.as_bytes())));
    let output = keygen.wait_with_output()?;
    if !output.status.success() {
        return Err(std::io::Error::other(format!("ssh-keygen ended with {}", output.status)));
    }
    String::from_utf8(output.stdout).map_err(std::io::Error::other)
}
