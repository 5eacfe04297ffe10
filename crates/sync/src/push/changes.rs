//! Changes on the node, a directory at a time, each made only if its files are still as they were seen.

use std::collections::{BTreeMap, HashMap};

use runward_project::Stamp;

use crate::listing::guard;
use crate::names;
use crate::request::Request;

/// Names in one command.
const NAMES: usize = 500;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Refusal {
    Failed,
    Changed,
}

/// They are made in the order of their ranks.
#[derive(Default)]
pub(super) struct Changes<'a>(BTreeMap<(usize, &'a [u8], String), Vec<Change<'a>>>);

type Change<'a> = (&'a [u8], Option<Stamp>);

impl<'a> Changes<'a> {
    /// `verb` is a command that takes names in the current directory.
    pub fn add(&mut self, rank: usize, verb: impl Into<String>, name: &'a [u8], expected: Option<Stamp>) {
        self.0.entry((rank, names::parent(name), verb.into())).or_default().push((name, expected));
    }

    fn groups(&self) -> impl Iterator<Item = (&[u8], &str, &[Change<'a>])> {
        self.0.iter().flat_map(|((_, directory, verb), all)| {
            all.chunks(NAMES).map(move |group| (*directory, verb.as_str(), group))
        })
    }

    pub fn write(&self, request: Request) -> Request {
        self.groups().enumerate().fold(request, |request, (number, (directory, verb, group))| {
            let expected: Vec<_> = group.iter().filter_map(|(_, expected)| expected.map(guard)).collect();
            let directory = if directory.is_empty() { Vec::new() } else { [b"/", directory].concat() };
            let request = request
                .code(format!("change {number}"))
                .word(&directory)
                .word(expected.join("\n").as_bytes());
            request.word(verb.as_bytes()).names(group.iter().map(|(name, _)| names::split(name).1)).code(";")
        })
    }

    /// The names whose change was not made, from what the script has printed.
    pub fn refused(&self, printed: &str) -> HashMap<&'a [u8], Refusal> {
        let refusal = |(number, status): (&str, &str)| {
            Some((number.parse().ok()?, if status == "2" { Refusal::Changed } else { Refusal::Failed }))
        };
        let refusals: HashMap<usize, _> =
            printed.lines().filter_map(|line| refusal(line.split_once(' ')?)).collect();
        let groups = self
            .groups()
            .enumerate()
            .filter_map(|(number, (.., group))| Some((group, *refusals.get(&number)?)));
        groups.flat_map(|(group, refusal)| group.iter().map(move |(name, _)| (*name, refusal))).collect()
    }
}
