//! Questions to the person at the terminal. None is ever answered from a pipe, a flag or a variable.

use std::fs::File;
use std::io::{BufRead, BufReader, IsTerminal, Write};

use runward_core::{Error, Result};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use zeroize::Zeroizing;

pub fn has_terminal() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

fn no_terminal(error: &std::io::Error) -> Error {
    Error::invalid(
        format!("this needs a person at a terminal ({error})"),
        "Have them run the command in their own terminal.",
    )
}

fn terminal() -> Result<File> {
    File::options().read(true).write(true).open("/dev/tty").map_err(|error| no_terminal(&error))
}

/// Shows `text` where the question will be asked, wherever stdout and stderr lead.
pub fn show(text: &str) -> Result<()> {
    writeln!(anstream::AutoStream::auto(terminal()?), "{text}").map_err(|error| no_terminal(&error))
}

pub fn confirm(question: &str) -> Result<bool> {
    let (mut terminal, mut answer) = (terminal()?, String::new());
    let asked =
        write!(terminal, "{question} [y/N] ").and_then(|()| BufReader::new(terminal).read_line(&mut answer));
    asked
        .map(|_| ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
        .map_err(|error| no_terminal(&error))
}

pub fn passphrase(question: &str) -> Result<Zeroizing<String>> {
    rpassword::prompt_password(question).map(Zeroizing::new).map_err(|error| no_terminal(&error))
}

/// Keeps a passphrase that was typed ahead from reaching the shell.
pub fn discard_input() {
    if let Ok(terminal) = std::fs::File::open("/dev/tty") {
        _ = rustix::termios::tcflush(terminal, rustix::termios::QueueSelector::IFlush);
    }
}

/// Asks on another thread. If the answer is no longer waited for, the terminal gets its settings back.
pub async fn aside<T: Send + 'static>(ask: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    struct Restore(File, Termios);
    impl Drop for Restore {
        fn drop(&mut self) {
            _ = tcsetattr(&self.0, OptionalActions::Now, &self.1);
        }
    }

    let terminal = terminal()?;
    let settings = tcgetattr(&terminal).map_err(|error| no_terminal(&error.into()))?;
    let _restore = Restore(terminal, settings);
    tokio::task::spawn_blocking(ask).await.map_err(|error| no_terminal(&error.into()))?
}
