//! Has the node verify staged files before the rename, in the request that writes them.

use std::collections::BTreeMap;
use std::io;

use super::Push;
use crate::checksum::{Algorithm, CHECKSUM_MISMATCH, combine_crcs};
use crate::content::Entry;
use crate::load::Load;
use crate::request::Request;

/// The node starts one process for each group, and reads a group's files one by one if its output differs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Group {
    Files,
    /// Checksum programs disagree on how to print these names.
    FilesWithEscapes,
    Links,
}

struct ExpectedFile {
    /// The file's index in its load.
    index: usize,
    path: Vec<u8>,
    /// The checksum, or a link's target.
    line: Vec<u8>,
}

/// What a request must have written, by paths from the script's current directory.
#[derive(Default)]
pub(crate) struct Verification<'a> {
    directories: Vec<&'a [u8]>,
    files: BTreeMap<Group, Vec<ExpectedFile>>,
}

impl<'a> Verification<'a> {
    pub fn add_directory(&mut self, path: &'a [u8]) {
        self.directories.push(path);
    }

    pub fn add_file(&mut self, index: usize, path: &[u8], checksum: String) {
        let has_escapes = memchr::memchr3(b'\n', b'\r', b'\\', path).is_some();
        let group = if has_escapes { Group::FilesWithEscapes } else { Group::Files };
        self.files.entry(group).or_default().push(ExpectedFile {
            index,
            path: path.into(),
            line: checksum.into(),
        });
    }

    pub fn add_link(&mut self, index: usize, path: &[u8], target: &[u8]) {
        let link = ExpectedFile { index, path: path.into(), line: target.into() };
        self.files.entry(Group::Links).or_default().push(link);
    }

    /// Appends commands that each end with `;`. The node removes each corrupt file and prints its index.
    pub fn append_to(&self, mut request: Request) -> Request {
        if !self.directories.is_empty() {
            request =
                request.code("verify_directories").names(self.directories.iter().copied()).code("|| exit;");
        }
        for (group, files) in &self.files {
            request = request.code(if *group == Group::Links {
                "verify read_links"
            } else {
                "verify checksum_files"
            });
            for file in files {
                request = request.code(file.index.to_string()).names([&file.path[..]]).word(&file.line);
            }
            request = request.code("|| exit;");
        }
        request
    }
}

/// Marks the files as failed that the script's `output` reports as corrupt.
pub(super) fn fail_corrupt_files(load: &Load<'_, '_>, output: &[u8], error_output: &str) {
    let reason = match error_output {
        "" => CHECKSUM_MISMATCH.into(),
        error_output => format!("{CHECKSUM_MISMATCH} ({error_output})"),
    };
    let lines = output.split(|byte| *byte == b'\n');
    let indices = lines.filter_map(|line| str::from_utf8(line.strip_prefix(b"corrupt ")?).ok()?.parse().ok());
    indices.filter(|index| *index < load.pairs.len()).for_each(|index| load.fail(index, &reason));
}

impl Push<'_> {
    /// The checksum of a large file whose chunks have all been read.
    pub(super) fn checksum_large_file(&self, load: &Load<'_, '_>, index: usize) -> io::Result<String> {
        let entry @ Entry { stamp, .. } = load.pairs[index].entry;
        match self.trip.crew.algorithm() {
            Algorithm::Cksum => Ok(combine_crcs(&load.get_chunk_crcs(index), stamp.size)),
            // The digests of chunks cannot be combined into that of the file, so the file is read again.
            Algorithm::Sha256 => Algorithm::Sha256.checksum_chunks(stamp.size, |chunk| {
                self.trip.crew.go_on().map_err(io::Error::other)?;
                self.source.read(entry, chunk)
            }),
        }
    }
}
