//! Holds what a request says to the limits.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::{Action, Error, Result, RunRequest, limits, quote, text};

pub(crate) fn check_command(request: &RunRequest) -> Result<()> {
    if request.command.trim().is_empty() {
        return Err(Error::invalid("the command is empty", "Give a shell line."));
    }
    check_text("the command", &request.command, limits::COMMAND_BYTES)
}

pub(crate) fn check_request(request: &RunRequest) -> Result<()> {
    for (what, text, limit) in [
        ("the name", &request.name, limits::LABEL_BYTES),
        ("the idempotency key", &request.idempotency_key, limits::LABEL_BYTES),
        ("the reason", &request.reason, limits::TEXT_BYTES),
    ] {
        check_text(what, text.as_deref().unwrap_or_default(), limit)?;
    }
    if request.idempotency_key.as_deref() == Some("") {
        return Err(Error::invalid("the idempotency key is empty", "Give a unique text, or leave it out."));
    }
    if request.stdin_bytes().len() > limits::STDIN_BYTES {
        let message = format!("stdin is larger than the limit of {} MiB", limits::STDIN_BYTES >> 20);
        return Err(Error::invalid(message, "Copy the data to the node and read it from there."));
    }
    within("the time limit in seconds", request.timeout_seconds.unwrap_or(1), 1..=limits::TIMEOUT_SECONDS)?;
    within("the number of credentials", request.credentials.len(), 0..=limits::CREDENTIALS)?;
    wait_seconds(request.wait_seconds).map(drop)
}

pub(crate) fn check_secrets(action: &Action) -> Result<()> {
    within("the number of secrets", action.secrets.len(), 0..=limits::SECRETS)?;
    // It may be a value that was typed in the name's place, so it is not repeated.
    if !action.secrets.iter().all(|name| quote::is_secret_name(name)) {
        return Err(Error::invalid(
            "that cannot be a secret's name",
            "Give the name alone, such as HF_TOKEN.",
        ));
    }
    match action.secrets.iter().find(|name| action.env.contains_key(*name)) {
        Some(name) => {
            Err(Error::invalid(format!("{name} is both a variable and a secret"), "Leave out one."))
        }
        None => Ok(()),
    }
}

pub(crate) fn check_env(env: &BTreeMap<String, String>) -> Result<()> {
    for (name, value) in env {
        if !quote::is_variable(name) {
            let message = format!("{:?} is not a variable's name", text::clip(name, 60));
            return Err(Error::invalid(message, "Use letters, digits and _, and do not start with a digit."));
        }
        check_text(&format!("the variable {name}"), value, limits::COMMAND_BYTES)?;
    }
    let bytes = env.iter().map(|(name, value)| name.len() + value.len()).sum();
    within("the size of the environment in bytes", bytes, 0..=limits::ENV_BYTES).map(drop)
}

pub(crate) fn check_text(what: &str, text: &str, limit: usize) -> Result<()> {
    if text.len() > limit {
        let message = format!("{what} has {} bytes, and the limit is {limit}", text.len());
        return Err(Error::invalid(message, "Shorten it. A long script or much data can go in stdin."));
    }
    if text.contains('\0') {
        return Err(Error::invalid(
            format!("{what} holds a NUL byte"),
            "Remove it. Binary data can go in stdin.",
        ));
    }
    Ok(())
}

pub(crate) fn within<T: PartialOrd + std::fmt::Display>(
    what: &str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    Err(Error::invalid(
        format!("{what} cannot be {value}"),
        format!("Keep it from {} to {}.", range.start(), range.end()),
    ))
}

pub(crate) fn wait_seconds(asked: Option<u64>) -> Result<u64> {
    within("wait_seconds", asked.unwrap_or(limits::DEFAULT_WAIT_SECONDS), 0..=limits::WAIT_SECONDS)
}

pub(crate) fn directory(base: &str, asked: Option<&str>) -> Result<String> {
    let Some(asked) = asked.filter(|asked| !asked.is_empty()) else { return Ok(base.into()) };
    check_text("the directory", asked, limits::TEXT_BYTES)?;
    let is_rooted = asked.starts_with('/') || asked == "~" || asked.starts_with("~/");
    Ok(if is_rooted { asked.into() } else { format!("{}/{asked}", base.trim_end_matches('/')) })
}

pub(crate) fn page_size(asked: Option<usize>) -> Result<usize> {
    within("the limit", asked.unwrap_or(20), 1..=limits::PAGE_ITEMS)
}
