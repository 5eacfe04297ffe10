//! Decides from a program's entry in `commands.toml` whether an option takes the next word as its value.

use crate::catalog::Patterns;
use crate::word::Word;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Arity {
    NoValue,
    OneValue,
    /// The command must be evaluated both with and without a value.
    Unknown,
}

/// `valued` options take a value. The short options in `flag_letters`, and `flags`, take none.
pub(crate) fn get_arity(option: &Word, valued: &Patterns, flag_letters: &str, flags: &Patterns) -> Arity {
    let text = &option.text;
    if valued.hold(text) {
        return Arity::OneValue;
    }
    if flags.hold(text) || text == "--" || text.contains('=') {
        return Arity::NoValue;
    }
    let Some(letters) = option.letters() else { return Arity::Unknown };
    // In a group such as `-uWerror`, the first letter that is no flag decides.
    let mut remaining_letters = letters.chars().skip_while(|letter| flag_letters.contains(*letter));
    match remaining_letters.next() {
        None => Arity::NoValue,
        Some(letter) if !valued.hold(&format!("-{letter}")) => Arity::Unknown,
        Some(_) if remaining_letters.next().is_some() => Arity::NoValue,
        Some(_) => Arity::OneValue,
    }
}
