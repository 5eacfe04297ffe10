//! Adds the commands that package managers and interpreters run to the analysis.

use super::{Analysis, Input, Part};
use crate::catalog::CATALOG;
use crate::launcher::{Operand, find_executable_name, is_assignment};
use crate::word::{self, Word};

/// Bounds the analysis of one simple command, since each ambiguous option of a nested launcher multiplies it.
const MAX_LAUNCHED_COMMANDS: usize = 64;

impl Analysis {
    pub(super) fn add_launched_commands(&mut self, words: &[Word], stdin: Input<'_>) {
        if self.launcher_depth == 0 {
            self.launched_count = 0;
        }
        self.launcher_depth += 1;
        for launcher in CATALOG.find_launchers(&words[0]) {
            for command in launcher.find_commands(&words[1..]) {
                self.launched_count += 1;
                if self.launched_count > MAX_LAUNCHED_COMMANDS {
                    break;
                }
                self.add_launched_command(words, &command, launcher.runs, stdin);
            }
        }
        self.launcher_depth -= 1;
        if self.launcher_depth == 0 && self.launched_count > MAX_LAUNCHED_COMMANDS {
            self.unknown(&word::join(words), "has too many ambiguous options to identify its command");
        }
    }

    fn add_launched_command(
        &mut self,
        launcher: &[Word],
        command: &[Word],
        operand: Operand,
        stdin: Input<'_>,
    ) {
        let start_index = self.parts.len();
        let program = &command[0];
        self.program(command, stdin);
        // A word with whitespace is either a path or a shell line, so it is evaluated as both.
        if operand != Operand::Script && program.is_known() && program.text.contains(char::is_whitespace) {
            self.line(&program.text, stdin);
        }
        let mut restricted_index = start_index;
        if operand == Operand::Command {
            for assignment in
                launcher[..launcher.len() - command.len()].iter().filter(|word| is_assignment(word))
            {
                self.assignment(assignment.text.split('=').next().unwrap_or_default());
            }
            restricted_index = self.parts.len();
        }
        if let Some(executable) = find_executable_name(program) {
            self.program(&[&[Word::plain(executable)], &command[1..]].concat(), stdin);
        }
        let restrict = |part| match part {
            Part::Command(words) | Part::Wrapper(words) | Part::Launched { words, .. } => {
                Some(Part::Launched { words, launcher: launcher.to_vec() })
            }
            Part::Unknown { .. } if operand == Operand::Script => None,
            other => Some(other),
        };
        let launched_parts = self.parts.split_off(restricted_index);
        self.parts.extend(launched_parts.into_iter().filter_map(restrict));
    }
}
