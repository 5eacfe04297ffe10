//! Keeps text from the parser that would take it too long or too deep.

use brush_parser::Token;

/// How deep substitutions, `sh -c` and wrappers may nest.
pub(super) const LINES: usize = 12;
/// All the text that one verdict parses.
pub(super) const BYTES: usize = 1 << 20;
const EXPANSIONS: usize = 6;
/// Square brackets in a word that could be an array's element. The parser's time doubles with each.
const SUBSCRIPTS: usize = 8;
const BLOCKS: usize = 24;
/// Expansions with quotes or comments in them, whose depth is only estimated. It bounds the parser's stack regardless.
const INTRICATE: usize = 100;

struct Open {
    closer: char,
    quote: Option<char>,
    is_intricate: bool,
}

/// Whether `$(`, `${` and their like stay shallow. Every opener counts, even in quotes; a quoted closer does not.
pub(super) fn expansions_are_shallow(text: &str) -> bool {
    let (mut open, mut intricate, mut previous, mut escaped) = (Vec::<Open>::new(), 0, ' ', false);
    for character in text.chars() {
        let closer = "([{".find(character).and_then(|index| ")]}".chars().nth(index));
        let is_bare = !escaped && open.last().is_some_and(|inner| inner.quote.is_none());
        let starts = previous == '$'
            || (character == '(' && "@!?*+".contains(previous) && open.last().is_none_or(|_| is_bare));
        if let Some(closer) = closer.filter(|_| starts || is_bare) {
            open.push(Open { closer, quote: None, is_intricate: false });
        } else if is_bare && open.last().is_some_and(|inner| inner.closer == character) {
            open.pop();
        } else if let Some(inner) = open.last_mut().filter(|_| !escaped) {
            match (inner.quote, character) {
                (None, '\'' | '"' | '`') => inner.quote = Some(character),
                (None, '#') if previous.is_whitespace() => inner.quote = Some('\n'),
                (Some(quote), _) if quote == character => inner.quote = None,
                _ => {}
            }
            if "'\"`#\n".contains(character) && !std::mem::replace(&mut inner.is_intricate, true) {
                intricate += 1;
            }
        }
        if open.len() > EXPANSIONS || intricate > INTRICATE {
            return false;
        }
        escaped = !escaped && character == '\\' && open.last().is_some_and(|inner| inner.quote != Some('\''));
        previous = character;
    }
    true
}

pub(super) fn blocks_are_shallow(tokens: &[Token]) -> bool {
    let (mut blocks, mut parentheses) = (0_usize, 0_usize);
    let mut starts_command = true;
    tokens.iter().enumerate().all(|(index, token)| {
        let text = token.to_str();
        match text {
            "(" => parentheses += 1,
            ")" => parentheses = parentheses.saturating_sub(1),
            "{" | "[[" | "if" | "case" | "for" | "while" | "until" | "coproc"
                if starts_command || text == "{" =>
            {
                blocks += 1
            }
            "}" | "fi" | "esac" | "done" if starts_command => blocks = blocks.saturating_sub(1),
            "]]" => blocks = blocks.saturating_sub(1),
            _ => {}
        }
        starts_command = matches!(token, Token::Operator(..))
            || [
                "{", "}", "!", "if", "then", "elif", "else", "fi", "do", "done", "esac", "while", "until",
                "time", "coproc",
            ]
            .contains(&text);
        let is_document = index >= 2
            && matches!(&tokens[index - 2], Token::Operator(text, _) if text == "<<" || text == "<<-");
        let is_element = text
            .trim_start_matches(|character: char| character.is_ascii_alphanumeric() || character == '_')
            .starts_with('[');
        blocks <= BLOCKS
            && parentheses <= EXPANSIONS
            && (is_document || !is_element || text.matches('[').count() <= SUBSCRIPTS)
    })
}
