//! Reads, checks and exports the evidence log, in constant memory and without taking the store.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use runward_core::{Entry, Error, ErrorCode, Event, Evidence, Result};
use rusqlite::{Connection, OpenFlags};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::checkpoint::{Checkpoint, own_fingerprint};
use crate::evidence::link;
use crate::failure::Failure;

/// Far above the largest entry, whose command may take six times its limit in JSON.
const LINE: u64 = 4 << 20;
const PROBLEMS: usize = 20;

/// An evidence log.
#[derive(Clone, Debug)]
pub enum Audit {
    /// The one in this state directory.
    State(PathBuf),
    /// One that [`Audit::export`] wrote to this file.
    Export(PathBuf),
}

/// What a check has found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verified {
    /// Whether there is no problem.
    pub intact: bool,
    /// The number of entries.
    pub entries: u64,
    /// The fingerprint of the key that signed the checkpoint.
    pub key: Option<String>,
    /// The first few problems.
    pub problems: Vec<String>,
    /// The first few stretches of entries that were not signed when they were written, and so may be anyone's.
    pub unsigned: Vec<String>,
}

impl Verified {
    /// The same in words.
    pub fn describe(&self) -> String {
        let Self { intact, entries, key, problems, unsigned } = self;
        match (intact, key) {
            (true, Some(key)) => [format!("Intact up to entry {entries}, signed by {key}.")]
                .iter()
                .chain(unsigned)
                .cloned()
                .collect::<Vec<_>>()
                .join(" "),
            _ => format!("Not intact. {}", problems.join(" ")),
        }
    }
}

/// A line of an export: an entry with its JSON exactly as it was hashed, or, last, the checkpoint.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line<'a> {
    sequence: Option<u64>,
    hash: Option<&'a str>,
    #[serde(borrow)]
    evidence: Option<&'a RawValue>,
    checkpoint: Option<Checkpoint>,
}

type Visit<'a> = &'a mut dyn FnMut(u64, &str, &str) -> io::Result<()>;

impl Audit {
    /// Visits each entry's sequence number, hash and JSON, and gives the checkpoint.
    fn walk(&self, visit: Visit<'_>) -> Result<Option<Checkpoint>> {
        let mut unwritten = None;
        let visit: Visit<'_> = &mut |sequence, hash, body| {
            visit(sequence, hash, body).inspect_err(|error| unwritten = Some(cannot_write(error)))
        };
        let walked = match self {
            Self::State(directory) => {
                walk_state(directory, visit).map_err(|failure| failure.explain(directory))
            }
            Self::Export(file) => walk_export(file, visit).map_err(|error| {
                Error::invalid(
                    format!("cannot read {}: {error}", file.display()),
                    "Name an unchanged file of `runward audit export`.",
                )
            }),
        };
        unwritten.map_or(walked, Err)
    }

    /// Finds entries that were edited, removed, reordered or cut off. `key` is the fingerprint that must have signed.
    pub fn verify(&self, key: Option<&str>) -> Result<Verified> {
        let (mut found, mut last, mut previous) = (Verified::default(), 0, String::new());
        let checkpoint = self.walk(&mut |sequence, hash, body| {
            if found.problems.len() < PROBLEMS {
                if sequence != last + 1 {
                    found.problems.push(format!(
                        "Entry {sequence} follows entry {last}: some are missing or out of order."
                    ));
                } else if hash != link(&previous, body) {
                    found.problems.push(format!(
                        "Entry {sequence} does not fit: it, or what came before it, was changed."
                    ));
                }
            }
            if body.contains(r#""event":"adopted""#)
                && found.unsigned.len() < PROBLEMS
                && let Ok(Evidence { event: Event::Adopted { first, last }, .. }) = serde_json::from_str(body)
            {
                found.unsigned.push(format!(
                    "Entries {first} to {last} were signed late: a crash left them, or someone added them."
                ));
            }
            (found.entries, last) = (found.entries + 1, sequence);
            previous.replace_range(.., hash);
            Ok(())
        })?;
        found.key = checkpoint.as_ref().and_then(Checkpoint::signer);
        let own = if let Self::State(directory) = self { own_fingerprint(directory) } else { None };
        let expected = key.map(|key| format!("SHA256:{}", key.trim().trim_start_matches("SHA256:"))).or(own);
        found.problems.extend(match (checkpoint, &found.key, expected) {
            (None, ..) => Some("There is no checkpoint, so the end may be cut off.".into()),
            (_, None, _) => Some("The checkpoint's signature does not hold.".into()),
            (_, Some(signer), Some(expected)) if *signer != expected => {
                Some(format!("The checkpoint was signed by {signer}, not by {expected}."))
            }
            (Some(end), ..) if end.sequence != last => Some(format!(
                "The log ends at entry {last}, and its checkpoint is of entry {}.",
                end.sequence
            )),
            (Some(end), ..) if end.hash != previous => {
                Some("The last entry is not the one that was signed: the log was rewritten.".into())
            }
            _ => None,
        });
        if let Self::State(directory) = self {
            found.unsigned.extend(unsigned_tail(directory).map_err(|failure| failure.explain(directory))?);
        }
        Ok(Verified { intact: found.problems.is_empty(), ..found })
    }

    /// Writes JSON Lines, oldest first, that [`Audit::Export`] verifies anywhere.
    pub fn export(&self, to: &mut dyn Write) -> Result<()> {
        let checkpoint = self.walk(&mut |sequence, hash, body| {
            writeln!(to, r#"{{"sequence":{sequence},"hash":"{hash}","evidence":{body}}}"#)
        })?;
        let last =
            writeln!(to, "{}", serde_json::json!({ "checkpoint": checkpoint })).and_then(|()| to.flush());
        last.map_err(|error| cannot_write(&error))
    }

    /// Visits each entry, oldest first.
    pub fn read(&self, visit: &mut dyn FnMut(Entry) -> io::Result<()>) -> Result<()> {
        self.walk(&mut |sequence, hash, body| {
            visit(Entry { sequence, evidence: serde_json::from_str(body)?, hash: hash.into() })
        })
        .map(drop)
    }
}

fn cannot_write(error: &io::Error) -> Error {
    Error::new(ErrorCode::Storage, format!("cannot write the export: {error}"), "Check where it goes.")
}

fn walk_state(directory: &Path, visit: Visit<'_>) -> Result<Option<Checkpoint>, Failure> {
    let database = directory.join("runward.db");
    if !database.exists() {
        return Err(Error::new(
            ErrorCode::NotFound,
            format!("there is no evidence in {}", directory.display()),
            "Check RUNWARD_HOME.",
        )
        .into());
    }
    // The checkpoint comes first, and what is being added behind it is left for the next time.
    let checkpoint = Checkpoint::read(directory);
    let end =
        checkpoint.as_ref().and_then(|checkpoint| checkpoint.sequence.try_into().ok()).unwrap_or(i64::MAX);
    let connection = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut statement = connection.prepare(
        "SELECT sequence, hash, body, json_quote(run_id) FROM evidence WHERE sequence <= ? ORDER BY sequence",
    )?;
    let mut rows = statement.query([end])?;
    while let Some(row) = rows.next()? {
        let (sequence, hash, body, run): (i64, String, String, String) = row.try_into()?;
        // A run's entries are found by this column, so it must say what the entry does.
        let is_filed = body.split_once(r#""run_id":"#).is_some_and(|(_, rest)| rest.starts_with(&run));
        visit(sequence.unsigned_abs(), if is_filed { &hash } else { "misfiled" }, &body)?;
    }
    Ok(checkpoint)
}

fn unsigned_tail(directory: &Path) -> Result<Option<String>, Failure> {
    let connection =
        Connection::open_with_flags(directory.join("runward.db"), OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let last = connection
        .query_row("SELECT ifnull(max(sequence), 0) FROM evidence", [], |row| row.get::<_, i64>(0))?
        .unsigned_abs();
    let first =
        || Checkpoint::read(directory).map(|signed| signed.sequence + 1).filter(|first| *first <= last);
    // A daemon at work signs them in a moment.
    let first =
        first().inspect(|_| std::thread::sleep(std::time::Duration::from_millis(100))).and_then(|_| first());
    Ok(first.map(|first| {
        format!("Entries {first} to {last} are not signed: a crash left them, or someone added them.")
    }))
}

fn walk_export(file: &Path, visit: Visit<'_>) -> io::Result<Option<Checkpoint>> {
    let (mut reader, mut text, mut checkpoint) = (BufReader::new(File::open(file)?), String::new(), None);
    for number in 1.. {
        text.clear();
        if reader.by_ref().take(LINE).read_line(&mut text)? == 0 {
            break;
        }
        match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
            _ if text.trim().is_empty() => {}
            Ok(Line { sequence: Some(sequence), hash: Some(hash), evidence: Some(body), .. }) => {
                visit(sequence, hash, body.get())?
            }
            Ok(Line { sequence: None, hash: None, evidence: None, checkpoint: last }) => checkpoint = last,
            _ => return Err(io::Error::other(format!("line {number} is no entry of evidence"))),
        }
    }
    Ok(checkpoint)
}
