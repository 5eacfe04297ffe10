//! What a run is given in its sandbox.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use runward_core::{Authorized, Id, Result, Sandbox, random_text, sha256};
use runward_proxy::PATH;

use crate::Settings;
use crate::gate::credential;
use crate::place::home_path;
use crate::wire::{Launch, PROXY_PORT};

/// Each run reaches the proxy at a loopback address of its own, which tells whose request was blocked.
pub(crate) fn proxy_address(run: &Id) -> Ipv4Addr {
    let number = u32::from_str_radix(&sha256(run.as_str().as_bytes())[..6], 16).unwrap_or_default();
    Ipv4Addr::from_bits(0x7f40_0000 | number & 0x3f_ffff)
}

/// The run's command, with nothing to hide yet, and its token for each credential.
pub(crate) fn launch(
    run: &Authorized,
    sandbox: &Sandbox,
    settings: &Settings,
) -> Result<(Launch, BTreeMap<String, String>)> {
    let (action, home, address) = (run.action(), home_path(sandbox), proxy_address(run.id()));
    let (proxy, direct) =
        (format!("http://{address}:{PROXY_PORT}"), format!("localhost,127.0.0.1,::1,0.0.0.0,{address}"));
    let mut env = BTreeMap::new();
    for (name, value) in [("http_proxy", &proxy), ("https_proxy", &proxy), ("no_proxy", &direct)] {
        env.extend([name.into(), name.to_uppercase()].map(|name| (name, value.clone())));
    }
    let usual = [
        ("HOME", &*home.to_string_lossy()),
        ("PYTHONUNBUFFERED", "1"),
        ("NODE_USE_ENV_PROXY", "1"),
        ("GIT_CONFIG_SYSTEM", "/etc/gitconfig"),
    ];
    env.extend(usual.map(|(name, value)| (name.to_owned(), value.to_owned())));

    let (mut tokens, mut git) = (BTreeMap::new(), Vec::new());
    for name in &action.credentials {
        let token = format!("runward-{}", random_text(36)?);
        let (variables, settings) = credential(settings, name)?.variables(&proxy, &token);
        env.extend(variables);
        git.extend(settings);
        if let Some(model) = action.model.as_ref().filter(|model| model.provider == *name) {
            let url = format!("{proxy}{PATH}{name}");
            env.extend(
                [("", &model.name), ("_URL", &url), ("_KEY", &token)]
                    .map(|(end, value)| (format!("RUNWARD_MODEL{end}"), value.clone())),
            );
        }
        tokens.insert(name.clone(), token);
    }
    for (index, (key, value)) in git.into_iter().enumerate() {
        let count = ("GIT_CONFIG_COUNT".into(), (index + 1).to_string());
        env.extend([
            (format!("GIT_CONFIG_KEY_{index}"), key),
            (format!("GIT_CONFIG_VALUE_{index}"), value),
            count,
        ]);
    }
    env.extend(action.env.clone());
    env.insert("RUNWARD_RUN_ID".into(), run.id().to_string());
    let cwd = action
        .cwd
        .strip_prefix('~')
        .map_or(action.cwd.clone().into(), |below| home.join(below.trim_start_matches('/')));
    Ok((
        Launch {
            command: action.command.clone(),
            cwd,
            env,
            terminal: action.terminal,
            offers_file_server: action.deployment.is_some(),
            // An app outlives the step that starts it.
            marker_limits: action
                .deployment
                .is_none()
                .then(|| runward_runner::compute_marker_limits(run.id())),
            ..Launch::default()
        },
        tokens,
    ))
}
