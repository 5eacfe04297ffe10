//! The per-user daemon that owns the state directory and the connections, and the [`Client`] that calls it.
//!
//! The client has the methods of [`runward_core::Runward`], and a few more that change the config. It starts the
//! daemon when there is none, and again when it dies.

mod accounts;
mod approvers;
mod client;
mod config;
mod doctor;
mod host;
mod keys;
mod launch;
mod login;
mod nodes;
mod notify;
mod paths;
mod protocol;
mod recovery;
mod remote;
mod retention;
mod roots;
mod secrets;
mod server;
mod targets;
mod tokens;
mod watchdog;

pub use approvers::{AddApprover, check_signature};
pub use client::{Client, Warn};
pub use config::{AcceptConfig, Changed, ConfigChange, check_name, replace_file};
pub use doctor::{Finding, Severity};
pub use host::Gc;
pub use keys::{Key, Signer, expiry};
pub use login::Login;
pub use nodes::{AddNode, NodeAdded, RemoveNode};
pub use paths::Paths;
pub use protocol::{REQUEST_BYTES, Status};
pub use remote::{Origin, Relayed, is_loopback};
pub use runward_sandbox::helper as sandbox_helper;
pub use runward_store::{Audit, Token, Verified};
pub use secrets::{RemoveSecret, SetSecret};
pub use server::Server;
pub use tokens::{AddToken, Identity, RevokeToken, TokenAdded, new_secret};
