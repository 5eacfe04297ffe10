//! Who this process calls as, and whom, from its environment.

use std::env;

use runward_core::{Caller, Error, ErrorCode, Result};
use runward_daemon::{Client, Origin, Paths};

use crate::arguments::Command;
use crate::{output, roots};

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// A client of this account's daemon.
pub fn local(paths: Paths) -> Result<Client> {
    let program = env::current_exe().map_err(|error| {
        Error::new(ErrorCode::Daemon, format!("cannot find this program: {error}"), "Mount /proc.")
    })?;
    let caller = Caller {
        interface: runward_core::Interface::Cli,
        variables: Caller::VARIABLES
            .iter()
            .filter_map(|name| Some(((*name).into(), env::var(name).ok()?)))
            .collect(),
        ..Caller::library(
            env::var("USER").unwrap_or_else(|_| format!("uid {}", rustix::process::getuid().as_raw())),
        )
    };
    let mut client = Client::new(paths, program, caller);
    client.agent_socket = env::var("SSH_AUTH_SOCK").ok().and_then(|socket| std::path::absolute(socket).ok());
    Ok(client)
}

pub fn client(command: &Command, paths: Paths) -> Result<Client> {
    let (mut client, server) = (local(paths)?, variable("RUNWARD_URL"));
    client.warn = Some(output::warner());
    (client.caller.directory, client.caller.roots) = match command {
        Command::Mcp { project: Some(project), command: None, .. } if server.is_some() => {
            (Some(project.display().to_string()), None)
        }
        Command::Mcp { project, root, command: None } => roots::of_server(project.as_deref(), root)?,
        _ => (
            env::current_dir().ok().and_then(|directory| directory.into_os_string().into_string().ok()),
            None,
        ),
    };
    let needs_token =
        !matches!(command, Command::Mcp { command: Some(_), .. } | Command::Approver(_) | Command::Serve(_));
    match (server, variable("RUNWARD_TOKEN")) {
        (Some(_), None) if needs_token => Err(Error::new(
            ErrorCode::Unauthorized,
            "RUNWARD_URL is set, and RUNWARD_TOKEN is not",
            "Set it to a token from the server's operator, or unset RUNWARD_URL to work on this machine.",
        )),
        (Some(_), _) if matches!(command, Command::Mcp { root, .. } if !root.is_empty()) => {
            Err(Error::invalid(
                "through a server, the roots are those of the token",
                "Leave out --root, and use a token with fewer.",
            ))
        }
        (Some(server), token) => {
            client.caller.directory = variable("RUNWARD_PROJECT").or(client.caller.directory);
            client.through(Origin::parse(&server)?, token.unwrap_or_default())
        }
        (None, _) => Ok(client),
    }
}
