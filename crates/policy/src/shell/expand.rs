//! Works out a word's text, and finds the commands hidden in it.

use brush_parser::ParserOptions;
use brush_parser::word::{self as parser, WordPiece, WordPieceWithSource};

use super::{Analysis, Input, Part};
use crate::word::{UNKNOWN, Word};

/// Longer values are no paths, and repeated substitution would grow them exponentially.
const MAX_SUBSTITUTED_BYTES: usize = 4096;

impl Analysis {
    /// Analyses a word of the form `NAME=VALUE`, and records the value for later expansions.
    pub(super) fn read_assignment(&mut self, source: &str) -> Word {
        let word = self.word(source);
        if let Some((name, value)) = word.best_known_text().split_once('=') {
            self.set_variable(name, value);
        }
        word
    }

    pub(super) fn set_variable(&mut self, name: &str, value: &str) {
        self.variables.insert(name.into(), value.into());
    }

    /// Returns the likely value of an expansion such as `$HOME` or `${DATA:?}`.
    fn find_value(&self, expansion: &str) -> Option<&str> {
        let name = expansion.trim_start_matches(['$', '{']).split([':', '}', '?', '-']).next()?;
        match (self.variables.get(name), name) {
            (Some(value), _) => Some(value.as_str()).filter(|value| value.len() <= MAX_SUBSTITUTED_BYTES),
            (None, "HOME") => Some("~"),
            (None, "PWD") => Some("."),
            (None, _) => None,
        }
    }

    pub(super) fn word(&mut self, source: &str) -> Word {
        if source.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./,:=%".contains(&byte)) {
            return Word::plain(source);
        }
        if ["$$", "$!", "\"$$\"", "\"$!\""].contains(&source) {
            return Word { is_own_process: true, ..Word::unknown() };
        }
        self.expand(source, parser::parse(source, &ParserOptions::default()).ok(), false)
    }

    /// Text in which only `$` and backquotes are special, as in a here-document.
    pub(super) fn document(&mut self, source: &str) -> Word {
        if !source.contains(['$', '`', '\\']) {
            return Word::plain(source);
        }
        self.expand(source, parser::parse_heredoc(source, &ParserOptions::default()).ok(), true)
    }

    /// Arithmetic or a test, which can read and set variables.
    pub(super) fn expression(&mut self, source: &str) {
        self.parts.push(Part::Other(source.into()));
        self.document(source);
    }

    fn expand(&mut self, source: &str, pieces: Option<Vec<WordPieceWithSource>>, quoted: bool) -> Word {
        let Some(pieces) = pieces else {
            self.unknown(source, "does not parse as a shell word");
            return Word::unknown();
        };
        let (mut word, mut bare) = (Word::default(), String::new());
        self.pieces(source, &pieces, quoted, &mut word, &mut bare);
        word.is_glob = bare.contains(['*', '?', '(']) || (bare.contains('[') && bare.contains(']'));
        // Braces may make several words, or name a variable for a redirection to set.
        let is_enclosed = bare.starts_with('{') && bare.ends_with('}') && source != "{}";
        if is_enclosed
            || (bare.contains('{') && bare.contains('}') && (bare.contains(',') || bare.contains("..")))
        {
            word.text.push(UNKNOWN);
        }
        word
    }

    /// Adds the pieces to `word`, and those outside quotes also to `bare`.
    fn pieces(
        &mut self,
        source: &str,
        pieces: &[WordPieceWithSource],
        quoted: bool,
        word: &mut Word,
        bare: &mut String,
    ) {
        for WordPieceWithSource { piece, start_index, end_index } in pieces {
            let written = source.get(*start_index..*end_index).unwrap_or_default();
            let text = &mut word.text;
            let previous_length = text.len();
            match piece {
                WordPiece::Text(plain) => {
                    text.push_str(plain);
                    bare.push_str(if quoted { "" } else { plain });
                    // The parser returns an expansion that it does not know as text, such as bash 5.3's `${ rm x; }`.
                    let is_before_brace = source.get(*end_index..).is_some_and(|rest| rest.starts_with('{'));
                    if plain.contains("${") || (plain.ends_with('$') && is_before_brace) {
                        self.unknown(source, "has an expansion that does not parse");
                    }
                }
                WordPiece::SingleQuotedText(plain) => text.push_str(plain),
                // Shells that lack this form find its end elsewhere.
                WordPiece::AnsiCQuotedText(plain) if plain.contains('\\') => {
                    self.parts.push(Part::Other(written.into()));
                    text.push(UNKNOWN);
                }
                WordPiece::AnsiCQuotedText(plain) => text.push_str(plain),
                WordPiece::EscapeSequence(escaped) => {
                    text.extend(escaped.chars().skip(1).filter(|character| *character != '\n'))
                }
                WordPiece::TildeExpansion(_) => text.push_str(written),
                WordPiece::DoubleQuotedSequence(inner) | WordPiece::GettextDoubleQuotedSequence(inner) => {
                    self.pieces(source, inner, true, word, bare);
                    continue;
                }
                WordPiece::CommandSubstitution(line) | WordPiece::BackquotedCommandSubstitution(line) => {
                    self.line(line, Input::Unknown);
                    text.push(UNKNOWN);
                }
                WordPiece::ParameterExpansion(_) | WordPiece::ArithmeticExpression(_) => {
                    // All but a variable's plain value can set variables, or evaluate what they hold.
                    if !written.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"${}_".contains(&byte)) {
                        self.parts.push(Part::Other(written.into()));
                    }
                    self.document(written.get(2..).unwrap_or_default());
                    text.push(UNKNOWN);
                }
            }
            let is_parameter = matches!(piece, WordPiece::ParameterExpansion(_));
            let has_capacity = word.substituted.len() <= MAX_SUBSTITUTED_BYTES;
            let value = self.find_value(written).filter(|_| is_parameter && has_capacity);
            word.substituted.push_str(value.unwrap_or(&word.text[previous_length..]));
        }
    }
}
