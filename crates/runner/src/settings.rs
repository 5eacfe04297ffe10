//! The state directory and the limits of a target's shell.

use std::time::Duration;

use runward_core::limits;
use runward_core::quote::word;

const DEFAULT_STATE_DIRECTORY: &str = "~/.runward";

/// Settings of one target's shell. The defaults suit most machines.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShellSettings {
    /// The directory of run directories and the GPU queue: absolute, or starting with `~/`. Default: `~/.runward`.
    pub state_directory: Option<String>,
    /// Earlier values of `state_directory`. A run that was started in one is still found.
    pub previous_state_directories: Vec<String>,
    /// The limit on each stream of a run. Past it, only the tail is stored.
    pub max_output_bytes: u64,
    /// How long the login and `setup` may take.
    pub login_timeout: Duration,
}

impl Default for ShellSettings {
    fn default() -> Self {
        Self {
            state_directory: None,
            previous_state_directories: Vec::new(),
            max_output_bytes: limits::DEFAULT_STREAM_BYTES,
            login_timeout: limits::DEFAULT_LOGIN_TIMEOUT,
        }
    }
}

impl ShellSettings {
    /// Shell assignments of the `_node_*` variables. `_node_previous_directories` holds a quoted list.
    pub(crate) fn format_assignments(&self) -> String {
        let directory = self.state_directory.as_deref().unwrap_or(DEFAULT_STATE_DIRECTORY);
        let previous_directories: Vec<_> = (self.previous_state_directories.iter().map(String::as_str))
            .chain([DEFAULT_STATE_DIRECTORY])
            .filter(|previous| *previous != directory)
            .map(quote_path)
            .collect();
        format!(
            "_node_directory={} _node_previous_directories={} _node_max_output_bytes={} _login_timeout_seconds={}",
            quote_path(directory),
            word(&previous_directories.join(" ")),
            self.max_output_bytes,
            self.login_timeout.as_secs().max(1),
        )
    }
}

fn quote_path(path: &str) -> String {
    match path.strip_prefix("~/") {
        Some(relative_path) => format!("\"$HOME\"/{}", word(relative_path)),
        None => word(path),
    }
}
