//! The `launchers` table of `commands.toml`: package managers and interpreters that run another program.

use std::collections::BTreeSet;

use runward_core::quote;
use serde::Deserialize;

use crate::arity::{self, Arity};
use crate::catalog::{CATALOG, Patterns};
use crate::word::Word;

/// What a launcher's first operand is.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operand {
    /// A command that is evaluated like one without a launcher.
    Command,
    /// A program. Only rules and the `destructive` table apply to it.
    #[default]
    Program,
    /// A script, a module or a subcommand. Like `Program`, but its name may be unknown until run time.
    Script,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Launcher {
    name: Patterns,
    verbs: String,
    valued: Patterns,
    letters: String,
    flags: Patterns,
    inline: Patterns,
    after: Patterns,
    except: Patterns,
    only: Patterns,
    needs_arguments: bool,
    drops_separator: bool,
    attached: Option<String>,
    pub runs: Operand,
}

impl Launcher {
    pub fn has_name(&self, program: &Word) -> bool {
        self.name.hold(program.name())
    }

    /// Returns each command that the launcher may run with `arguments`.
    pub fn find_commands(&self, arguments: &[Word]) -> Vec<Vec<Word>> {
        let mut start_indices = BTreeSet::new();
        if self.verbs.is_empty() {
            start_indices.extend(self.find_start_indices(arguments, &[]));
        }
        for verb_path in self.verbs.split_whitespace() {
            let verbs: Vec<_> = verb_path.split('/').collect();
            start_indices.extend(self.find_start_indices(arguments, &verbs));
        }
        let build_command = |start_index: usize| {
            let mut command = arguments[start_index..].to_vec();
            if let Some(operand) = self.strip_attached_option(&command[0]) {
                command[0].text = operand.into();
            }
            command
        };
        let mut commands: Vec<_> = start_indices.into_iter().map(build_command).collect();
        if self.drops_separator {
            let without_separator: Vec<_> =
                commands.iter().filter_map(|command| remove_separator(command)).collect();
            commands.extend(without_separator);
        }
        commands.retain(|command| !self.needs_arguments || command.len() > 1);
        commands
    }

    fn get_arity(&self, option: &Word, next_word: Option<&Word>) -> Arity {
        let arity = if CATALOG.is_launcher_flag(&option.text) {
            Arity::NoValue
        } else {
            arity::get_arity(option, &self.valued, &self.letters, &self.flags)
        };
        // npm reads `true` or `false` after a flag as the value of the flag.
        let precedes_boolean = next_word.is_some_and(|word| matches!(&*word.text, "true" | "false"));
        if arity == Arity::NoValue && precedes_boolean && option.text != "--" {
            Arity::Unknown
        } else {
            arity
        }
    }

    /// Returns the operand in a word such as `-mpip` or `--call=make`.
    fn strip_attached_option<'a>(&self, word: &'a Word) -> Option<&'a str> {
        word.text.strip_prefix(self.attached.as_deref()?).filter(|operand| !operand.is_empty())
    }

    /// An unlisted option may or may not take a value, so the search follows both interpretations.
    fn find_start_indices(&self, arguments: &[Word], verbs: &[&str]) -> Vec<usize> {
        let mut start_indices = Vec::new();
        let mut pending_states = BTreeSet::from([(0, 0)]);
        while let Some((index, verb_count)) = pending_states.pop_first() {
            let Some(word) = arguments.get(index).filter(|word| !self.inline.hold(&word.text)) else {
                continue;
            };
            let next_verb = verbs.get(verb_count);
            if next_verb.is_none() && !self.after.is_empty() {
                let separator_index =
                    (index..arguments.len() - 1).find(|&i| self.after.hold(&arguments[i].text));
                start_indices.extend(separator_index.map(|separator_index| separator_index + 1));
            } else if next_verb.is_none() && self.strip_attached_option(word).is_some() {
                start_indices.push(index);
            } else if word.is_option() {
                let arity = self.get_arity(word, arguments.get(index + 1));
                if arity != Arity::OneValue {
                    pending_states.insert((index + 1, verb_count));
                }
                if arity != Arity::NoValue {
                    pending_states.insert((index + 2, verb_count));
                }
            } else if is_assignment(word) {
                pending_states.insert((index + 1, verb_count));
            } else if let Some(verb) = next_verb {
                if *verb == "*" || *verb == word.text {
                    pending_states.insert((index + 1, verb_count + 1));
                }
            } else if !self.except.hold(&word.text) && (self.only.is_empty() || self.only.hold(&word.text)) {
                start_indices.push(index);
            }
        }
        start_indices
    }
}

/// Returns `command` without the first `--` among its arguments, if it has any.
fn remove_separator(command: &[Word]) -> Option<Vec<Word>> {
    let index = (1..command.len()).find(|&index| command[index].text == "--")?;
    Some([&command[..index], &command[index + 1..]].concat())
}

/// Distinguishes `MODE=test` from the package specifier `ruff==0.9`.
pub(crate) fn is_assignment(word: &Word) -> bool {
    word.text.split_once('=').is_some_and(|(name, value)| quote::is_variable(name) && !value.starts_with('='))
}

/// Returns the name of the executable for a package specifier, a module or a file in `node_modules`, if that name
/// differs from the last component of `program`.
pub(crate) fn find_executable_name(program: &Word) -> Option<&str> {
    let package = match program.text.rsplit_once("node_modules/") {
        Some((_, path)) => path.split('/').find(|component| !component.starts_with(['.', '@']))?,
        None => program.name().trim_start_matches("npm:"),
    };
    let unversioned = package.split(['@', '=', '<', '>', '[']).next()?;
    let suffixes = [".__main__", ".cli", ".main"];
    let module = suffixes.iter().find_map(|suffix| unversioned.strip_suffix(suffix)).unwrap_or(unversioned);
    let executable = CATALOG.find_executable(module).unwrap_or(module);
    (!executable.is_empty() && executable != program.name()).then_some(executable)
}
