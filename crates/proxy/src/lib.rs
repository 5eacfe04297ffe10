//! The only way out of a sandbox. One listener is both an HTTP proxy for the hosts that the operator allows, and a
//! stand-in for upstreams whose secrets the sandbox must not have. Only a request to a model is buffered.

mod credential;
mod egress;
mod git;
mod inject;
mod model;
mod screening;
mod server;

pub use credential::{Credential, CredentialEntry, PATH};
pub use egress::Egress;
pub use screening::{ModelAccess, Tether};
pub use server::{Grant, Keeper, Recorder, serve};
