//! Opens a shell on a node, with libssh2 where that can and else with OpenSSH.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use parking_lot::Mutex;
use runward_core::{Error, ErrorCode, Result};
use runward_runner::{Connector, Shell, ShellSettings};
use tokio::io::AsyncWriteExt;

use crate::settings::Settings;
use crate::state_directories::record_state_directory;
use crate::{channel, connect, openssh};

pub(crate) type LastStart = Arc<Mutex<Option<Instant>>>;
/// The fingerprint of the host key on a node's latest connection.
pub(crate) type PresentedKey = Arc<Mutex<Option<String>>>;

pub(crate) struct Dialer {
    pub target: String,
    pub settings: Arc<Mutex<Settings>>,
    pub presented_key: PresentedKey,
    pub agents: Arc<Mutex<Vec<PathBuf>>>,
    /// For connections that carry bulk data: when a command was last started on the node.
    pub beside: Option<LastStart>,
    pub setup: Option<String>,
    pub has_slurm: bool,
    pub shell_settings: ShellSettings,
    /// See [`record_state_directory`].
    pub state_directory_list: Option<PathBuf>,
}

pub(crate) async fn blocking<T: Send + 'static>(
    target: &str,
    work: impl FnOnce(&str) -> Result<T> + Send + 'static,
) -> Result<T> {
    let name = target.to_owned();
    // libssh2 bounds each step on the socket, but not a name lookup or an agent that hangs.
    match tokio::time::timeout(Duration::from_secs(90), tokio::task::spawn_blocking(move || work(&name)))
        .await
    {
        Ok(Ok(result)) => result,
        _ => Err(Error::unreachable(target, "connecting does not come to an end")),
    }
}

impl Dialer {
    async fn open_shell(&self) -> Result<Shell> {
        let (settings, agents) = (self.settings.lock().clone(), self.agents.lock().clone());
        if !openssh::is_needed(&settings)? {
            let own = (settings.clone(), agents.clone());
            match blocking(&self.target, move |target| connect::open_shell(target, &own.0, &own.1)).await {
                Err(error) if error.code == ErrorCode::Unsupported => {}
                connection => {
                    let mut shell =
                        channel::into_shell(connection?, settings.patience, self.beside.is_some());
                    // If the shell has ended already, its output says why.
                    drop(shell.stdin.write_all(connect::STDIN_PADDING).await);
                    return Ok(shell);
                }
            }
        }
        openssh::open_shell(&self.target, &settings, &agents).await
    }
}

#[async_trait]
impl Connector for Dialer {
    async fn connect(&self) -> Result<Shell> {
        let shell = self.open_shell().await?;
        // The accepted identity may have changed while connecting.
        let settings = self.settings.lock();
        settings.check_host_key(&self.target, shell.host_key.as_deref().unwrap_or("unknown"))?;
        self.presented_key.lock().clone_from(&shell.host_key);
        Ok(shell)
    }

    fn setup(&self) -> Option<&str> {
        self.setup.as_deref()
    }

    fn load_shell_settings(&self) -> Result<ShellSettings> {
        let mut settings = self.shell_settings.clone();
        if let Some(file) = &self.state_directory_list {
            let directories = record_state_directory(file, settings.state_directory.as_deref())?;
            settings.previous_state_directories.extend(directories);
        }
        Ok(settings)
    }

    fn has_slurm(&self) -> bool {
        self.has_slurm
    }

    fn is_busy(&self) -> bool {
        self.beside
            .as_ref()
            .and_then(|last| *last.lock())
            .is_some_and(|last| last.elapsed() < Duration::from_secs(1))
    }
}
