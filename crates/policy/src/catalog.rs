//! Looks commands up in `commands.toml`, whose comments explain the fields.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;
use wildmatch::WildMatch;

use crate::arity::{Arity, get_arity};
use crate::launcher::Launcher;
use crate::word::Word;

#[expect(clippy::expect_used, reason = "the file is part of the build, and every test reads it")]
pub(crate) static CATALOG: LazyLock<Catalog> =
    LazyLock::new(|| toml::from_str(include_str!("commands.toml")).expect("a valid catalog"));

#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Patterns {
    /// Most have no wildcard, and are quicker to compare as they are.
    plain: Vec<String>,
    wild: Vec<WildMatch>,
}

impl From<String> for Patterns {
    fn from(list: String) -> Self {
        let (wild, plain): (Vec<_>, Vec<_>) =
            list.split_whitespace().partition(|entry| entry.contains(['*', '?']));
        Self {
            plain: plain.into_iter().map(Into::into).collect(),
            wild: wild.into_iter().map(WildMatch::new).collect(),
        }
    }
}

impl Patterns {
    pub fn hold(&self, text: &str) -> bool {
        self.plain.iter().any(|entry| entry == text) || self.wild.iter().any(|pattern| pattern.matches(text))
    }

    pub fn is_empty(&self) -> bool {
        self.plain.is_empty() && self.wild.is_empty()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Catalog {
    harmless_variables: Patterns,
    guarded_paths: Patterns,
    wrappers: Vec<Wrapper>,
    launchers: Vec<Launcher>,
    launcher_flags: Patterns,
    versioned_programs: Patterns,
    executables: BTreeMap<String, String>,
    inspection: Vec<Inspection>,
    git_inspection: Vec<Inspection>,
    destructive: Vec<Destructive>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Wrapper {
    name: Patterns,
    verb: String,
    after: Patterns,
    scripts: Patterns,
    valued: Patterns,
    letters: String,
    flags: Patterns,
    skip: usize,
    plain: bool,
    pub appends: bool,
    pub joins: bool,
    pub quoted: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Inspection {
    command: String,
    letters: String,
    options: Patterns,
    valued: Patterns,
    needs: Patterns,
    operands: Patterns,
    most: Option<usize>,
    except: Patterns,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Destructive {
    name: Patterns,
    valued: Patterns,
    verbs: Patterns,
    with: Patterns,
    letters: String,
    own: Patterns,
    unless: Patterns,
    statements: Patterns,
    writes: Option<Writes>,
    what: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Writes {
    Any,
    Last,
}

impl Catalog {
    pub fn is_harmless_variable(&self, name: &str) -> bool {
        self.harmless_variables.hold(name)
    }

    pub fn guards(&self, path: &Word) -> bool {
        self.guarded_paths.hold(&path.text)
    }

    pub fn guarded_paths(&self) -> impl Iterator<Item = String> {
        let Patterns { plain, wild } = &self.guarded_paths;
        plain.iter().cloned().chain(wild.iter().map(WildMatch::pattern))
    }

    pub fn wrapper(&self, words: &[Word]) -> Option<&Wrapper> {
        let has_verb = |wrapper: &Wrapper| {
            let mut verbs = (1..).zip(wrapper.verb.split_whitespace());
            verbs.all(|(position, verb)| words.get(position).is_some_and(|word| word.text == verb))
        };
        self.wrappers.iter().find(|wrapper| {
            words.first().is_some_and(|program| wrapper.name.hold(program.name())) && has_verb(wrapper)
        })
    }

    pub fn find_launchers(&self, program: &Word) -> impl Iterator<Item = &Launcher> {
        self.launchers.iter().filter(move |launcher| launcher.has_name(program))
    }

    pub fn is_launcher_flag(&self, option: &str) -> bool {
        self.launcher_flags.hold(option)
    }

    /// Returns the other names of a versioned program: `pip` and `pip3` for `pip3.13`, and `pip3` for `pip`.
    pub fn list_aliases(&self, name: &str) -> Vec<String> {
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
        if !self.versioned_programs.hold(stem) {
            return Vec::new();
        }
        let major_version = name[stem.len()..].chars().next().unwrap_or('3');
        [stem.into(), format!("{stem}{major_version}")].into_iter().filter(|alias| alias != name).collect()
    }

    pub fn find_executable(&self, package: &str) -> Option<&str> {
        self.executables.get(package).map(String::as_str)
    }

    /// `arguments` start with git's subcommand.
    pub fn is_git_inspection(&self, arguments: &[Word]) -> bool {
        let [subcommand, remaining @ ..] = arguments else { return false };
        self.git_inspection.iter().any(|entry| entry.command == subcommand.text && entry.allows(remaining))
    }

    pub fn takes_statements(&self, program: &Word) -> bool {
        self.destructive.iter().any(|entry| !entry.statements.is_empty() && entry.name.hold(program.name()))
    }

    pub fn is_inspection(&self, words: &[Word]) -> bool {
        let [program, arguments @ ..] = words else { return false };
        program.is_system_program()
            && words.iter().all(Word::is_known)
            && self.inspection.iter().any(|entry| {
                let mut command = entry.command.split(' ');
                let mut rest = arguments.iter();
                command.next() == Some(program.name())
                    && command.all(|verb| rest.next().is_some_and(|word| word.text == verb))
                    && entry.allows(rest.as_slice())
            })
    }

    /// What is destructive or privileged about the command.
    pub fn harm(&self, words: &[Word]) -> Option<&str> {
        let (program, arguments) = words.split_first()?;
        let entry =
            self.destructive.iter().find(|entry| entry.name.hold(program.name()) && entry.applies(arguments));
        entry.map(|entry| entry.what.as_str())
    }
}

impl Wrapper {
    /// The shell line that `option` gives, in itself or as the `next` word.
    pub fn script(&self, option: &Word, next: Option<&Word>) -> Option<Word> {
        match option.text.split_once('=') {
            Some((name, line)) => self.scripts.hold(name).then(|| Word::plain(line)),
            None => next.filter(|_| self.scripts.hold(&option.text)).cloned(),
        }
    }

    /// Returns the index after the options, and the arity of the last option. One of unknown arity gets no value.
    fn skip_options(&self, arguments: &[Word]) -> (usize, Arity) {
        let mut index = self.verb.split_whitespace().count();
        let mut arity = Arity::NoValue;
        while let Some(option) = arguments.get(index).filter(|word| word.text.starts_with('-')) {
            arity = get_arity(option, &self.valued, &self.letters, &self.flags);
            index += if arity == Arity::OneValue { 2 } else { 1 };
        }
        (index, arity)
    }

    /// If the last option may take the next word as its value, returns `words` without that option and value.
    pub fn remove_ambiguous_option(&self, words: &[Word]) -> Option<Vec<Word>> {
        let (option_index, arity) = self.skip_options(&words[1..]);
        let has_command = words.len() > option_index + 2 + self.skip;
        (self.after.is_empty() && arity == Arity::Unknown && has_command)
            .then(|| [&words[..option_index], &words[option_index + 2..]].concat())
    }

    /// The command that it runs, and whether that is all that there is to judge.
    pub fn split<'a>(&self, arguments: &'a [Word]) -> (&'a [Word], bool) {
        if !self.after.is_empty() {
            let position = arguments.iter().position(|word| self.after.hold(&word.text));
            return (position.map_or(&[], |position| &arguments[position + 1..]), false);
        }
        let (position, _) = self.skip_options(arguments);
        let (own, command) = arguments.split_at((position + self.skip).min(arguments.len()));
        let is_plain = self.plain && position == 0 && own.iter().all(|word| word.is_known() && !word.is_glob);
        (command, is_plain)
    }
}

impl Inspection {
    fn allows(&self, arguments: &[Word]) -> bool {
        let any_option = self.letters.is_empty() && self.options.is_empty();
        let counts = self.most.is_some() || !self.operands.is_empty();
        // A glob can stand for several words, and a file can be named like an option.
        let may_mislead = |word: &Word| {
            counts || (!(any_option && self.except.is_empty()) && word.text.starts_with(['*', '?', '[', '-']))
        };
        if arguments.iter().any(|word| self.except.hold(&word.text) || (word.is_glob && may_mislead(word))) {
            return false;
        }
        let (mut words, mut operands) = (arguments.iter(), 0);
        while let Some(word) = words.next() {
            let is_allowed = if self.valued.hold(&word.text) {
                words.next().is_some_and(|value| !value.is_option() || value.text.starts_with("-%"))
            } else if word.is_option() {
                let known_letters =
                    |letters: &str| letters.chars().all(|letter| self.letters.contains(letter));
                any_option || self.options.hold(&word.text) || word.letters().is_some_and(known_letters)
            } else {
                operands += 1;
                self.operands.is_empty() || self.operands.hold(&word.text)
            };
            if !is_allowed {
                return false;
            }
        }
        self.most.is_none_or(|most| operands <= most)
            && (self.needs.is_empty() || arguments.first().is_some_and(|word| self.needs.hold(&word.text)))
    }
}

impl Destructive {
    fn touches_only_its_run(&self, arguments: &[Word]) -> bool {
        let operands = &arguments[usize::from(arguments.first().is_some_and(Word::is_option))..];
        let is_own = |word: &Word| word.is_own_process || (word.is_known() && self.own.hold(&word.text));
        let only_probes = arguments.first().is_some_and(|first| first.text == "-0")
            && operands.iter().all(|word| !word.is_option());
        !self.own.is_empty()
            && arguments.first().is_some_and(|first| first.is_known() || first.is_own_process)
            && (only_probes || operands.iter().all(is_own))
    }

    fn applies(&self, arguments: &[Word]) -> bool {
        let written =
            arguments.iter().rev().take(if self.writes == Some(Writes::Last) { 1 } else { usize::MAX });
        let values = arguments.iter().map(|word| match word.text.split_once('=') {
            Some((_, value)) if word.text.starts_with("--") => value,
            _ => word.letters().and_then(|letters| letters.get(1..)).unwrap_or(&word.text),
        });
        let statements = values.flat_map(|value| value.split([';', '\n']));
        let mut keywords = statements.filter_map(find_keyword);
        if self.touches_only_its_run(arguments)
            || arguments.iter().any(|word| self.unless.hold(&word.text))
            || (self.writes.is_some() && !written.into_iter().any(|path| CATALOG.guards(path)))
            || (!self.statements.is_empty()
                && !keywords.any(|keyword| self.statements.hold(&keyword.to_lowercase())))
        {
            return false;
        }
        let (mut words, mut operands) = (arguments.iter(), Vec::new());
        while let Some(word) = words.next().filter(|_| operands.len() < 2) {
            if self.valued.hold(&word.text) {
                words.next();
            } else if !word.is_option() {
                operands.push(word);
            }
        }
        let has_verb = match operands[..] {
            _ if self.verbs.is_empty() => true,
            [first, ..] if !first.is_known() || self.verbs.hold(first.name()) => true,
            [first, second] => {
                self.verbs.hold(&format!("{}/{}", first.text, second.text)) && !second.text.contains('/')
            }
            _ => false,
        };
        let is_flag = |word: &Word| {
            self.with.hold(&word.text)
                || word
                    .letters()
                    .is_some_and(|letters| letters.contains(|letter| self.letters.contains(letter)))
        };
        has_verb && ((self.with.is_empty() && self.letters.is_empty()) || arguments.iter().any(is_flag))
    }
}

/// Returns the word that decides a database statement's effect: its first word, or the `DROP` of an `ALTER`.
fn find_keyword(statement: &str) -> Option<&str> {
    let mut words = statement.split_whitespace();
    let first_word = words.next()?;
    if first_word.eq_ignore_ascii_case("alter") {
        return words.find(|word| word.eq_ignore_ascii_case("drop"));
    }
    Some(first_word)
}
