//! Positions in a run's output.

use std::collections::HashMap;
use std::fmt;
use std::ops::{Index, IndexMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, Id, Result};

/// One of a run's two outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

impl Stream {
    /// Both streams.
    pub const BOTH: [Self; 2] = [Self::Stdout, Self::Stderr];

    /// `stdout` or `stderr`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Stdout => "stdout",
            Self::Stderr => "stderr",
        }
    }
}

/// A count of bytes for each stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Offsets {
    /// Bytes of standard output.
    pub stdout: u64,
    /// Bytes of standard error.
    pub stderr: u64,
}

impl Offsets {
    /// Whether both counts have reached those of `other`.
    pub fn covers(self, other: Self) -> bool {
        self.stdout >= other.stdout && self.stderr >= other.stderr
    }
}

impl Index<Stream> for Offsets {
    type Output = u64;

    fn index(&self, stream: Stream) -> &u64 {
        match stream {
            Stream::Stdout => &self.stdout,
            Stream::Stderr => &self.stderr,
        }
    }
}

impl IndexMut<Stream> for Offsets {
    fn index_mut(&mut self, stream: Stream) -> &mut u64 {
        match stream {
            Stream::Stdout => &mut self.stdout,
            Stream::Stderr => &mut self.stderr,
        }
    }
}

/// How far a caller has read one run, written `RUN.STDOUT.STDERR`, with `.end` once they were told of its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cursor {
    pub run: Id,
    pub at: Offsets,
    pub saw_end: bool,
    /// The [`Cursor::mark`] of a pattern, and how far it has been looked for.
    pub searched: Option<(u16, Offsets)>,
}

impl Cursor {
    pub fn start(run: &Id) -> Self {
        Self { run: run.clone(), at: Offsets::default(), saw_end: false, searched: None }
    }

    /// Tells one pattern from another.
    pub fn mark(pattern: &str) -> u16 {
        u16::from_str_radix(&crate::sha256(pattern.as_bytes())[..4], 16).unwrap_or_default()
    }

    /// Reads cursors joined by commas. `start` stands for none.
    pub fn parse_all(text: Option<&str>) -> Result<HashMap<Id, Self>> {
        let parts = text.unwrap_or_default().split(',').map(str::trim);
        parts
            .filter(|part| !part.is_empty() && *part != "start")
            .map(|part| {
                let cursor = Self::parse(part).ok_or_else(|| {
                    Error::invalid(
                        format!("{:?} is not a cursor", crate::text::clip(part, 60)),
                        "Pass the cursor of an earlier answer unchanged, or \"start\".",
                    )
                })?;
                Ok((cursor.run.clone(), cursor))
            })
            .collect()
    }

    /// The cursor for `run` in `text`, which must not be about other runs alone.
    pub fn parse_for(run: &Id, text: Option<&str>) -> Result<Self> {
        let mut cursors = Self::parse_all(text)?;
        match cursors.remove(run) {
            Some(cursor) => Ok(cursor),
            None if cursors.is_empty() => Ok(Self::start(run)),
            None => Err(Error::invalid(
                format!("the cursor belongs to another run than {run}"),
                "Pass a cursor that this run gave, or \"start\".",
            )),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let position = text.strip_suffix(".end");
        let offsets = |stdout: &str, stderr: &str| {
            Some(Offsets { stdout: stdout.parse().ok()?, stderr: stderr.parse().ok()? })
        };
        let (run, at, searched) = match position.unwrap_or(text).split('.').collect::<Vec<_>>()[..] {
            [run, stdout, stderr] => (run, offsets(stdout, stderr)?, None),
            [run, stdout, stderr, mark, out, err] => {
                (run, offsets(stdout, stderr)?, Some((mark.parse().ok()?, offsets(out, err)?)))
            }
            _ => return None,
        };
        Some(Self { run: run.parse().ok()?, at, saw_end: position.is_some(), searched })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.run, self.at.stdout, self.at.stderr)?;
        if let Some((mark, Offsets { stdout, stderr })) = self.searched {
            write!(formatter, ".{mark}.{stdout}.{stderr}")?;
        }
        formatter.write_str(if self.saw_end { ".end" } else { "" })
    }
}
