//! Approval signatures, in the format of `ssh-keygen -Y sign`.

use runward_core::{Error, ErrorCode, Result, SIGNATURE_NAMESPACE};
use ssh_key::{Algorithm, PublicKey, SshSig};

/// A person who may approve.
#[derive(Clone, Debug)]
pub struct Approver {
    name: String,
    key: PublicKey,
}

impl Approver {
    /// An approver with an Ed25519 or a hardware public key, written as in `authorized_keys`.
    pub fn new(name: &str, public_key: &str) -> Result<Self> {
        let key = PublicKey::from_openssh(public_key.trim())
            .ok()
            .filter(|key| key.algorithm().is_ed25519() || is_hardware(key));
        let key = key.ok_or_else(|| {
            let message = format!("the key of approver {name} is not an Ed25519 or sk- public key");
            Error::new(ErrorCode::Config, message, "Remove the entry, and run `runward approver add NAME`.")
        })?;
        Ok(Self { name: name.into(), key })
    }

    /// The name under which their approvals are recorded.
    pub fn name(&self) -> &str {
        &self.name
    }
}

fn is_hardware(key: &PublicKey) -> bool {
    matches!(key.algorithm(), Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256)
}

/// A hardware key's signature ends with its flags and a counter of four bytes. The lowest flag is the touch.
fn was_touched(signature: &SshSig) -> bool {
    signature.signature_bytes().iter().nth_back(4).is_some_and(|flags| flags & 1 == 1)
}

pub(crate) fn verify(approvers: &[Approver], statement: &str, signature: &str) -> Result<String> {
    let invalid = |message: &str| {
        Error::new(
            ErrorCode::ApprovalInvalid,
            message,
            "An enrolled person approves with `runward approve RUN`.",
        )
    };
    let signature =
        SshSig::from_pem(signature).map_err(|_| invalid("the signature is not an SSH signature"))?;
    let approver = approvers.iter().find(|approver| approver.key.key_data() == signature.public_key());
    let approver =
        approver.ok_or_else(|| invalid("the signature was made with a key that is no approver's"))?;
    match approver.key.verify(SIGNATURE_NAMESPACE, statement.as_bytes(), &signature) {
        Ok(()) if is_hardware(&approver.key) && !was_touched(&signature) => {
            Err(invalid("the hardware key signed without being touched, as an agent could make it do"))
        }
        Ok(()) => Ok(approver.name.clone()),
        Err(_) => Err(invalid("the signature is not over what is to be approved")),
    }
}
