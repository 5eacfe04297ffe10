//! Finds the command behind programs that run other commands.

use super::{Analysis, Input, Part, nesting};
use crate::catalog::CATALOG;
use crate::word::{self, Resolver, UNKNOWN, Word};

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "zsh", "ksh", "ash"];

fn fill_in(word: &Word) -> Word {
    if word.text == "{}" { Word::unknown() } else { word.clone() }
}

/// A login shell only reads the account's own profile, which every run's environment comes from. `-x` and `-v` would
/// print that profile, and `-i` expands aliases.
fn is_harmless_shell_option(option: &Word, value: Option<&Word>) -> bool {
    let Some(letters) = option.letters() else {
        return ["--login", "--norc", "--noprofile"].contains(&option.text.as_str());
    };
    let is_harmless_value = |value: &Word| ["pipefail", "errexit", "nounset"].contains(&value.text.as_str());
    let flags = letters.strip_suffix('o').filter(|_| value.is_some_and(is_harmless_value)).unwrap_or(letters);
    flags.chars().all(|flag| "celu".contains(flag))
}

impl Analysis {
    pub(super) fn program(&mut self, words: &[Word], stdin: Input<'_>) {
        let [program, arguments @ ..] = words else { return };
        if program.name().contains(UNKNOWN) || program.is_glob {
            return self.unknown(&word::join(words), "names its program only at run time");
        }
        if self.depth >= nesting::LINES {
            return self.unknown(&word::join(words), "is too deeply nested to be judged");
        }
        let position = self.parts.len();
        let resolver = self.resolver;
        let is_nested_bash =
            resolver != Resolver::Path && program.name() == "bash" && program.is_system_program();
        self.resolver = if is_nested_bash { Resolver::NestedBash } else { Resolver::Path };
        self.depth += 1;
        let is_only_a_wrapper = match program.name() {
            name if SHELLS.contains(&name) => self.shell(words, stdin),
            "find" => self.find(arguments),
            "trap" => {
                let handler = arguments.iter().find(|word| word.text != "--");
                handler.into_iter().for_each(|handler| self.script(handler, Input::Unknown));
                false
            }
            "source" | "." if arguments.first().is_some_and(|file| file.name().ends_with(UNKNOWN)) => {
                self.unknown(&word::join(words), "runs text that is known only at run time");
                false
            }
            _ => self.wrapper(words, stdin),
        };
        self.resolver = Resolver::Path;
        self.add_launched_commands(words, stdin);
        self.resolver = resolver;
        self.depth -= 1;
        let mut words = words.to_vec();
        if program.text == "git" {
            words[0].resolver = resolver;
        }
        let part =
            if is_only_a_wrapper && program.is_system_program() { Part::Wrapper } else { Part::Command };
        self.parts.insert(position, part(words));
        if let Input::Text(statements) | Input::Echoed(statements) = stdin
            && CATALOG.takes_statements(program)
            && let given = [program.clone(), Word::plain(statements)]
            && CATALOG.harm(&given).is_some()
        {
            self.parts.push(Part::Command(given.into()));
        }
    }

    fn wrapper(&mut self, words: &[Word], stdin: Input<'_>) -> bool {
        let Some(wrapper) = CATALOG.wrapper(words).filter(|_| !CATALOG.is_inspection(words)) else {
            return false;
        };
        let (mut command, is_plain) = wrapper.split(&words[1..]);
        let own = &words[..words.len() - command.len()];
        for (position, option) in words.iter().enumerate().take(own.len() + 1) {
            wrapper.script(option, words.get(position + 1)).iter().for_each(|line| self.script(line, stdin));
        }
        if let Some(alternative) = wrapper.remove_ambiguous_option(words) {
            self.program(&alternative, stdin);
        }
        if let Some(line) = command.first().filter(|line| wrapper.quoted && line.text.contains(' ')) {
            self.script(line, Input::Unknown);
            return false;
        }
        if wrapper.joins {
            if let ([], Input::Text(script)) = (command, stdin) {
                self.line(script, Input::Unknown);
            }
            self.script(
                &Word {
                    is_glob: command.iter().any(|word| word.is_glob),
                    ..Word::plain(word::join(command))
                },
                stdin,
            );
            return is_plain;
        }
        while let Some((name, value)) = command.first().and_then(|word| word.text.split_once('=')) {
            self.assignment(if value.contains(UNKNOWN) { "…" } else { name });
            command = &command[1..];
        }
        if wrapper.appends && !command.is_empty() {
            let filled: Vec<_> = command.iter().map(fill_in).chain([Word::unknown()]).collect();
            self.program(&filled, Input::Text(""));
        } else {
            self.program(command, stdin);
        }
        is_plain && !command.is_empty()
    }

    fn shell(&mut self, words: &[Word], stdin: Input<'_>) -> bool {
        let (mut arguments, mut letters) = (words[1..].iter(), String::new());
        let mut has_only_harmless_options = true;
        let operand = loop {
            match arguments.next() {
                Some(word) if word.text.starts_with(['-', '+']) => {
                    letters.push_str(word.letters().unwrap_or("-"));
                    let takes_value = !word.text.starts_with("--") && word.text.ends_with(['o', 'O']);
                    let value = takes_value.then(|| arguments.next()).flatten();
                    has_only_harmless_options &= is_harmless_shell_option(word, value);
                }
                operand => break operand,
            }
        };
        match (operand, stdin) {
            (Some(line), _) if letters.contains('c') => self.script(line, stdin),
            (Some(file), _)
                if !letters.contains('s') && file.text != "/dev/stdin" && !file.name().ends_with(UNKNOWN) => {
            }
            (Some(file), _) if !file.is_known() => {
                self.unknown(&word::join(words), "runs text that is known only at run time")
            }
            (_, Input::Text(script)) => self.line(script, Input::Unknown),
            (_, Input::Unknown | Input::Echoed(_)) => {
                self.unknown(&word::join(words), "runs text that is known only at run time")
            }
        }
        has_only_harmless_options
            && letters.contains('c')
            && operand.is_some()
            && matches!(words[0].name(), "sh" | "bash" | "dash")
    }

    fn find(&mut self, arguments: &[Word]) -> bool {
        let actions =
            arguments.split(|word| ["-exec", "-execdir", "-ok", "-okdir"].contains(&word.text.as_str()));
        for action in actions.skip(1) {
            let command = action.iter().take_while(|word| word.text != ";" && word.text != "+");
            self.program(&command.map(fill_in).collect::<Vec<_>>(), Input::Unknown);
        }
        false
    }

    /// A word that is run as a shell line.
    fn script(&mut self, line: &Word, stdin: Input<'_>) {
        if line.is_known() && !line.is_glob {
            self.line(&line.text, stdin);
        } else {
            self.unknown(&line.text, "is a shell line that is known only at run time");
        }
    }
}
