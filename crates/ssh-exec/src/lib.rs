//! The [`runward_core::Executor`] for SSH nodes, on libssh2.
//!
//! Settings come from `ssh -G`, so OpenSSH's client must be installed. That client also makes the connection
//! where libssh2 cannot: through jumps and proxies, with certificates, and after a login by a person. Host keys are checked strictly against
//! known_hosts. Each node has one connection with one warm shell for its runs.

mod channel;
mod connect;
mod dialer;
mod executor;
mod identity;
mod known_hosts;
mod login;
mod openssh;
mod settings;
mod state_directories;

pub use executor::{Node, SshExecutor};
pub use identity::resolve_identities;
pub use known_hosts::HostKey;
pub use runward_runner::{Health, LoginEnvironment, ShellSettings};
