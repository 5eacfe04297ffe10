//! Remembers each `state_dir` that has been used, so that runs in an earlier directory are still found.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use runward_core::{Error, ErrorCode, Result};

/// Adds `directory` to the list in `file`, and returns the earlier entries. Each line of `file` is a directory.
pub(crate) fn record_state_directory(file: &Path, directory: Option<&str>) -> Result<Vec<String>> {
    let update = || -> io::Result<Vec<String>> {
        let text = if file.exists() { fs::read_to_string(file)? } else { String::new() };
        let directories: Vec<String> = text.lines().map(String::from).collect();
        if let Some(directory) =
            directory.filter(|directory| directories.iter().all(|known| known != directory))
        {
            let mut list = File::options().create(true).append(true).open(file)?;
            list.write_all(format!("{directory}\n").as_bytes())?;
            list.sync_all()?;
        }
        Ok(directories)
    };
    update().map_err(|error| {
        let message = format!("cannot update {}: {error}", file.display());
        Error::new(ErrorCode::Storage, message, "Check the disk and the permissions of the state directory.")
    })
}
