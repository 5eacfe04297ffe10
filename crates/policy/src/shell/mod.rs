//! Takes a shell line apart into everything that it would do.

mod expand;
mod launchers;
mod nesting;
mod syntax;
mod wrappers;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use runward_core::Kind;

use crate::catalog::CATALOG;
use crate::word::{self, Resolver, UNKNOWN, Word};

/// One thing that a shell line does.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Part {
    /// A program with its arguments.
    Command(Vec<Word>),
    /// A program that only runs another part. It needs no permission of its own, but a rule can hold it up.
    Wrapper(Vec<Word>),
    /// A program that the package manager or interpreter in `launcher` runs. The tier applies to the launcher alone.
    Launched { words: Vec<Word>, launcher: Vec<Word> },
    /// A redirection into a file.
    Write(Word),
    /// A redirection from a file.
    Read(Word),
    /// A push to, or a pull from, a path on the target and all below it.
    Transfer(Kind, Word),
    /// Shell syntax that may read, reveal or redefine something.
    Other(String),
    /// Text whose effect cannot be told.
    Unknown { text: String, why: &'static str },
}

impl Part {
    pub fn shown(&self) -> String {
        let text = match self {
            Self::Command(words) | Self::Wrapper(words) | Self::Launched { words, .. } => word::join(words),
            Self::Write(path) => format!("> {}", path.text),
            Self::Read(path) => format!("< {}", path.text),
            Self::Transfer(Kind::Pull, path) => format!("pull from {}", path.text),
            Self::Transfer(_, path) => format!("push to {}", path.text),
            Self::Other(text) | Self::Unknown { text, .. } => text.clone(),
        };
        text.replace(UNKNOWN, "…")
    }
}

/// What a command reads on stdin, which matters when it is a shell.
#[derive(Clone, Copy)]
enum Input<'a> {
    Text(&'a str),
    /// The arguments of an `echo` that feeds it. Escapes in them may stand for other text.
    Echoed(&'a str),
    Unknown,
}

#[derive(Default)]
struct Analysis {
    parts: Vec<Part>,
    /// How many shell lines enclose the one at hand.
    depth: usize,
    /// Bytes of shell text parsed so far.
    parsed: usize,
    /// What resolves the names of the programs at the current nesting level.
    resolver: Resolver,
    launcher_depth: usize,
    /// The number of commands found below the current outermost launcher.
    launched_count: usize,
    /// The latest value of each variable that the request or the line sets.
    variables: BTreeMap<String, String>,
}

pub(crate) fn parts(line: &str, variables: &BTreeMap<String, String>, stdin: &[u8]) -> Vec<Part> {
    let mut analysis =
        Analysis { resolver: Resolver::OuterShell, variables: variables.clone(), ..Analysis::default() };
    let stdin = std::str::from_utf8(stdin).map_or(Input::Unknown, Input::Text);
    // A panic of the parser must not take the daemon down.
    if catch_unwind(AssertUnwindSafe(|| analysis.line(line, stdin))).is_err() {
        analysis.unknown(line, "does not parse as a shell line");
    }
    variables.keys().for_each(|name| analysis.assignment(name));
    analysis.parts
}

/// For each part, whether it is a command that `is_it` accepts, or is run by one, as `rm` is by `sudo rm`.
pub(crate) fn covered(parts: &[Part], is_it: impl Fn(&[Word]) -> bool) -> Vec<bool> {
    let mut covered = vec![false; parts.len()];
    for (position, part) in parts.iter().enumerate() {
        if let Part::Command(words) | Part::Wrapper(words) | Part::Launched { words, .. } = part
            && !covered[position]
            && is_it(words)
        {
            let mut alone = Analysis::default();
            drop(catch_unwind(AssertUnwindSafe(|| alone.program(words, Input::Text("")))));
            let own = parts[position..]
                .iter()
                .zip(&alone.parts)
                .take_while(|(part, own)| part.shown() == own.shown())
                .count();
            covered[position..position + own.max(1)].fill(true);
        }
    }
    covered
}

impl Analysis {
    fn unknown(&mut self, text: &str, why: &'static str) {
        self.parts.push(Part::Unknown { text: text.chars().take(200).collect(), why });
    }

    fn assignment(&mut self, name: &str) {
        if !CATALOG.is_harmless_variable(name) {
            self.parts.push(Part::Other(format!("{name}=…")));
        }
    }
}
