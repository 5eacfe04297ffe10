//! The checksums with which the receiver verifies a file before the rename, in the text form that the node prints.

use std::io;

use crc_fast::CrcAlgorithm::Crc32Cksum;
use sha2::{Digest as _, Sha256};

use crate::content::{self, CHUNK};

/// The reason for a file whose received copy was discarded.
pub(crate) const CHECKSUM_MISMATCH: &str = "the received copy differs from the source in size or checksum";

/// The node's checksum program.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Algorithm {
    /// POSIX `cksum`: a CRC-32 and the size.
    Cksum,
    /// For a node without a working `cksum`.
    Sha256,
}

impl Algorithm {
    pub fn from_program(program: &str) -> Self {
        if program == "cksum" { Self::Cksum } else { Self::Sha256 }
    }

    pub fn checksum(self, content: &[u8]) -> String {
        match self {
            Self::Cksum => format_cksum(compute_crc(content), content.len() as u64),
            Self::Sha256 => hex::encode(content::hash(content)),
        }
    }

    /// The checksum of `size` bytes. `read_chunk` returns the chunk with the given index.
    pub fn checksum_chunks(
        self,
        size: u64,
        read_chunk: impl FnMut(u64) -> io::Result<Vec<u8>>,
    ) -> io::Result<String> {
        let mut chunks = (0..size.div_ceil(CHUNK)).map(read_chunk);
        match self {
            Self::Cksum => {
                let crcs = chunks.map(|chunk| Ok(compute_crc(&chunk?))).collect::<io::Result<Vec<_>>>()?;
                Ok(combine_crcs(&crcs, size))
            }
            Self::Sha256 => {
                let mut hasher = Sha256::new();
                chunks.try_for_each(|chunk| chunk.map(|chunk| hasher.update(chunk)))?;
                Ok(hex::encode(hasher.finalize()))
            }
        }
    }

    /// The line that the program prints for `/dev/null`.
    pub fn format_null_device_line(self) -> String {
        let padding = if self == Self::Cksum { " " } else { "  " };
        format!("{}{padding}/dev/null\n", self.checksum(b""))
    }

    /// Whether `line`, which the program printed for one file or link, has the checksum of `content`.
    pub fn matches_line(self, line: &[u8], content: &[u8]) -> bool {
        // A leading backslash marks a line whose file name has escapes.
        let line = line.strip_prefix(b"\\").unwrap_or(line);
        line.strip_prefix(self.checksum(content).as_bytes())
            .is_some_and(|rest| matches!(rest, [] | [b' ', ..]))
    }
}

pub(crate) fn compute_crc(content: &[u8]) -> u64 {
    crc_fast::checksum(Crc32Cksum, content)
}

/// The output of `cksum` for a file of `size` bytes whose chunks have the CRCs `chunk_crcs`.
pub(crate) fn combine_crcs(chunk_crcs: &[u64], size: u64) -> String {
    let append_chunk = |crc, (index, chunk_crc): (u64, &u64)| match index {
        0 => *chunk_crc,
        _ => {
            crc_fast::checksum_combine(Crc32Cksum, crc, *chunk_crc, content::chunk_length(size, index) as u64)
        }
    };
    format_cksum((0..).zip(chunk_crcs).fold(compute_crc(b""), append_chunk), size)
}

/// `cksum` extends the CRC of the contents by the size, in little-endian order without trailing zero bytes.
fn format_cksum(content_crc: u64, size: u64) -> String {
    let size_bytes = &size.to_le_bytes()[..8 - size.leading_zeros() as usize / 8];
    let mut digest = crc_fast::Digest::new_with_init_state(Crc32Cksum, content_crc ^ u64::from(u32::MAX));
    digest.update(size_bytes);
    format!("{} {size}", digest.finalize())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    fn run_program(program: &str, input: &[u8]) -> String {
        let mut child = Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
        output.trim_end_matches(['\n', '-', ' ']).into()
    }

    #[test]
    fn checksums_equal_the_output_of_the_programs() {
        let chunk_size = CHUNK as usize;
        let pattern: Vec<_> = (0..251).collect();
        let content = pattern.repeat(chunk_size / 100);
        for program in ["cksum", "sha256sum"] {
            let algorithm = Algorithm::from_program(program);
            for size in [0, 1, 255, 256, 65_536, chunk_size, chunk_size + 1, 2 * chunk_size + 77] {
                let content = &content[..size];
                let expected = run_program(program, content);
                let read_chunk = |index| Ok(content.chunks(chunk_size).nth(index as usize).unwrap().to_vec());
                assert_eq!(algorithm.checksum(content), expected);
                assert_eq!(algorithm.checksum_chunks(size as u64, read_chunk).unwrap(), expected);
            }
        }
    }
}
