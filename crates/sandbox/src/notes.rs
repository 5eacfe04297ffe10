//! Sentences for a run's result, kept in its directory so that they outlast the daemon.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use runward_core::text;

const MOST: usize = 8;

pub(crate) fn read(run: &Path) -> Vec<String> {
    fs::read_to_string(run.join("notes")).unwrap_or_default().lines().map(Into::into).collect()
}

/// Adds a sentence, unless it is there or there are many. A note that cannot be written changes nothing else.
pub(crate) fn add(run: &Path, sentence: &str) {
    let (sentence, notes) = (text::clip(sentence, 400), read(run));
    if notes.len() < MOST && !notes.contains(&sentence) {
        let file = File::options().create(true).append(true).open(run.join("notes"));
        drop(file.and_then(|mut file| file.write_all(format!("{sentence}\n").as_bytes())));
    }
}
