//! Secrets, each in a file of its own that only the user can read.

use std::fs::{self};
use std::io::{self};
use std::path::PathBuf;

use runward_core::{Error, ErrorCode, Id, Result, text};

/// Shorter text could not be masked without masking much else.
const LENGTHS: std::ops::RangeInclusive<usize> = 4..=16_384;

/// A directory of secrets.
#[derive(Clone, Debug)]
pub struct Vault(pub PathBuf);

impl Vault {
    fn path(&self, name: &str) -> Result<PathBuf> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=100).contains(&name.len()) || !name.bytes().all(is_plain) {
            // It may be a value that was typed in the name's place, so it is not repeated.
            let fix = "Use up to 100 letters, digits, dashes and underscores. The value comes from stdin or a prompt.";
            return Err(Error::invalid("that cannot be a secret's name", fix));
        }
        Ok(self.0.join(name))
    }

    /// Whether there is a secret of this name, which must be well formed.
    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.path(name)?.exists())
    }

    /// Stores a secret without the space around it, in place of any of that name.
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        let value = self.path(name).map(|_| value.trim_start_matches('\u{feff}').trim())?;
        if !LENGTHS.contains(&value.len()) || value.contains(char::is_control) {
            let message = format!("a secret is one line of {} to {} bytes", LENGTHS.start(), LENGTHS.end());
            return Err(Error::invalid(message, "Give the value alone."));
        }
        self.put(name, value)
    }

    /// Stores any text as it is.
    pub fn put(&self, name: &str, value: &str) -> Result<()> {
        let path = self.path(name)?;
        runward_project::write_private(&path, value.as_bytes()).map_err(|error| self.failed(name, &error))
    }

    /// Removes a secret.
    pub fn remove(&self, name: &str) -> Result<()> {
        fs::remove_file(self.path(name)?).map_err(|error| self.failed(name, &error))
    }

    /// The names of all secrets, in order.
    pub fn names(&self) -> Vec<String> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut names: Vec<_> = files
            .filter_map(|file| file.file_name().into_string().ok())
            .filter(|name| self.path(name).is_ok())
            .collect();
        names.sort();
        names
    }

    /// The secrets that `run` was lent, which changes to this vault do not reach.
    pub fn of(&self, run: &Id) -> Self {
        Self(self.owners_directory().join(run.as_str()))
    }

    /// The parent of the directories of [`Vault::of`].
    pub fn owners_directory(&self) -> PathBuf {
        self.0.join(".lent")
    }

    /// A secret's value.
    pub fn get(&self, name: &str) -> Result<String> {
        fs::read_to_string(self.path(name)?).map_err(|error| self.failed(name, &error))
    }

    fn failed(&self, name: &str, error: &io::Error) -> Error {
        let name = text::clip(name, 100);
        if error.kind() == io::ErrorKind::NotFound {
            return Error::new(
                ErrorCode::NotFound,
                format!("the secret {name} is not set"),
                format!("A person sets it with `runward secret set {name}`."),
            );
        }
        Error::new(
            ErrorCode::Storage,
            format!("cannot use the secret {name} in {}: {error}", self.0.display()),
            "Check that directory and its disk.",
        )
    }
}
