//! `mcp install`: where each client keeps its servers, and how it wants one written.

use std::env;
use std::path::PathBuf;

use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use runward_core::{Error, ErrorCode, Plan, Result};
use runward_daemon::{Origin, replace_file};
use serde_json::{Map, Value, json};
use toml_edit::{DocumentMut, Item, Table};

use crate::Context;
use crate::arguments::serve::{Install, McpClient};
use crate::output::print;

const NAME: &str = "runward";

/// The client's file for all projects, and the key of its servers there.
fn place(client: McpClient) -> (PathBuf, &'static str) {
    let home = env::home_dir().unwrap_or_default();
    let or_usual = |variable, usual: &str| {
        env::var_os(variable).map(PathBuf::from).filter(|set| set.is_absolute()).unwrap_or(home.join(usual))
    };
    let config = or_usual("XDG_CONFIG_HOME", ".config");
    match client {
        McpClient::Claude => (or_usual("CLAUDE_CONFIG_DIR", "").join(".claude.json"), "mcpServers"),
        McpClient::Codex => (or_usual("CODEX_HOME", ".codex").join("config.toml"), "mcp_servers"),
        McpClient::Cursor => (home.join(".cursor/mcp.json"), "mcpServers"),
        McpClient::Opencode => {
            let commented = Some(config.join("opencode/opencode.jsonc")).filter(|file| file.exists());
            (commented.unwrap_or(config.join("opencode/opencode.json")), "mcp")
        }
        McpClient::Vscode if cfg!(target_os = "macos") => {
            (home.join("Library/Application Support/Code/User/mcp.json"), "servers")
        }
        McpClient::Vscode => (config.join("Code/User/mcp.json"), "servers"),
    }
}

/// Clients strip the environment, so what finds this config and state is written down.
fn local_entry(client: McpClient, program: &str) -> Value {
    let set =
        |name: &str| Some((name.into(), std::path::absolute(env::var_os(name)?).ok()?.to_str()?.into()));
    let env: Map<_, _> =
        ["RUNWARD_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"].into_iter().filter_map(set).collect();
    match client {
        McpClient::Claude | McpClient::Vscode => {
            json!({ "type": "stdio", "command": program, "args": ["mcp"], "env": env })
        }
        McpClient::Codex => {
            json!({ "command": program, "args": ["mcp"], "env_vars": ["SSH_AUTH_SOCK"], "env": env })
        }
        McpClient::Cursor => {
            json!({ "type": "stdio", "command": program, "args": ["mcp", "--project", "${workspaceFolder}"], "env": env })
        }
        McpClient::Opencode => json!({ "type": "local", "command": [program, "mcp"], "environment": env }),
    }
}

/// The token itself goes into no file.
fn remote_entry(client: McpClient, server: &Origin) -> Value {
    let (url, bearer) =
        (format!("{}/mcp", server.as_str()), |token| json!({ "Authorization": format!("Bearer {token}") }));
    match client {
        McpClient::Claude => json!({ "type": "http", "url": url, "headers": bearer("${RUNWARD_TOKEN}") }),
        McpClient::Codex => json!({ "url": url, "bearer_token_env_var": "RUNWARD_TOKEN" }),
        McpClient::Cursor => json!({ "url": url, "headers": bearer("${env:RUNWARD_TOKEN}") }),
        McpClient::Opencode => {
            json!({ "type": "remote", "url": url, "oauth": false, "headers": bearer("{env:RUNWARD_TOKEN}") })
        }
        McpClient::Vscode => json!({ "type": "http", "url": url, "headers": bearer("${env:RUNWARD_TOKEN}") }),
    }
}

/// The entry that was there, and the text with the new one.
type Edited = Result<(Option<Value>, String), Box<dyn std::error::Error>>;

fn edit_json(text: &str, key: &str, entry: &Value) -> Edited {
    fn input(value: &Value) -> CstInputValue {
        match value {
            Value::Object(fields) => CstInputValue::Object(
                fields.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
            ),
            Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
            Value::Bool(flag) => CstInputValue::Bool(*flag),
            text => CstInputValue::String(text.as_str().unwrap_or_default().into()),
        }
    }
    let root = CstRootNode::parse(text, &ParseOptions::default())?;
    let servers = root
        .object_value_or_create()
        .and_then(|all| all.object_value_or_create(key))
        .ok_or(format!("it has no object at {key}"))?;
    let old = servers.get(NAME).and_then(|old| old.value()?.to_serde_value());
    match servers.get(NAME) {
        Some(old) => old.set_value(input(entry)),
        None => drop(servers.append(NAME, input(entry))),
    }
    Ok((old, root.to_string()))
}

fn edit_toml(text: &str, key: &str, entry: &Value) -> Edited {
    let old = toml::from_str::<Value>(text)?[key].get(NAME).cloned();
    let mut document: DocumentMut = text.parse()?;
    let mut unwritten = Table::new();
    unwritten.set_implicit(true);
    let servers = document
        .entry(key)
        .or_insert(Item::Table(unwritten))
        .as_table_like_mut()
        .ok_or(format!("{key} is no table"))?;
    let fields = entry.as_object().into_iter().flatten();
    let inline = |(name, value): (&String, &Value)| {
        Ok((name.clone(), toml::Value::try_from(value)?.to_string().parse()?))
    };
    let fields: Vec<(_, toml_edit::Value)> =
        fields.map(inline).collect::<Result<_, Box<dyn std::error::Error>>>()?;
    servers.insert(NAME, Item::Table(fields.into_iter().collect()));
    let edited = document.to_string();
    Ok((old, if text.contains("\r\n") { edited.replace("\r\n", "\n").replace('\n', "\r\n") } else { edited }))
}

pub fn install(
    Context { client: own, output }: &Context,
    Install { client, url, replace, dry_run }: Install,
) -> Result<u8> {
    let (file, key) = place(client);
    let unfit = |cause: &dyn std::fmt::Display| {
        Error::new(
            ErrorCode::Config,
            format!("cannot change {}: {cause}", file.display()),
            "Mend it, and try again. It is as it was.",
        )
    };
    let server = url.as_deref().map(Origin::parse).transpose()?.or(own.server().cloned());
    let entry = match &server {
        Some(server) => remote_entry(client, server),
        None => local_entry(client, &env::current_exe().map_err(|error| unfit(&error))?.to_string_lossy()),
    };
    let whole = match std::fs::read_to_string(&file) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => String::new(),
        read => read.map_err(|error| unfit(&error))?,
    };
    let (mark, text) = whole.split_at(whole.len() - whole.trim_start_matches('\u{feff}').len());
    let edit = if client == McpClient::Codex { edit_toml } else { edit_json };
    let by_hand = format!("add this as {NAME} under {key} by hand: {entry}");
    let (old, edited) = edit(text, key, &entry)
        .map_err(|error| Error { fix: format!("It is as it was. Mend it, or {by_hand}"), ..unfit(&error) })?;
    let is_there = old.as_ref() == Some(&entry);
    if old.is_some() && !is_there && !replace {
        let message = format!("{} has another entry named {NAME}", file.display());
        return Err(Error::new(
            ErrorCode::Conflict,
            message,
            format!("Keep it, or add --replace to lose what is set there, for {entry}"),
        ));
    }
    let token = if server.is_some() { ", with a token in RUNWARD_TOKEN" } else { "" };
    let summary = match (is_there, dry_run) {
        (true, _) => format!("{} has runward already.", file.display()),
        (false, true) => format!("Would add this to {}: {entry}", file.display()),
        (false, false) => {
            replace_file(&file, &format!("{mark}{edited}")).map_err(|error| unfit(&error))?;
            format!("Added runward to {}. Start the client anew{token}.", file.display())
        }
    };
    if dry_run {
        output.plan(&Plan::ungoverned(summary));
    } else {
        output.show(
            &json!({ "file": file.to_string_lossy(), "changed": !is_there, "summary": summary }),
            |_| print(&summary),
        );
    }
    Ok(0)
}
