//! Words, names and paths for POSIX shells.

const KEYWORDS: [&str; 17] = [
    "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "in", "select",
    "then", "time", "until", "while",
];

/// `text` as one shell word with no special meaning.
pub fn word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// A shell line that runs exactly this argument list, with quotes only where they are needed.
pub fn line<S: AsRef<str>>(arguments: &[S]) -> String {
    let words = arguments.iter().map(AsRef::as_ref).enumerate().map(|(position, argument)| {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./,:@+=".contains(&byte);
        let is_syntax = position == 0 && (argument.contains('=') || KEYWORDS.contains(&argument));
        if !argument.is_empty() && argument.bytes().all(plain) && !is_syntax {
            argument.into()
        } else {
            word(argument)
        }
    });
    words.collect::<Vec<String>>().join(" ")
}

/// Whether a shell takes `name` as a variable's.
pub fn is_variable(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// Whether a secret can have this name. It becomes a variable, and a file.
pub fn is_secret_name(name: &str) -> bool {
    name.len() <= 100 && is_variable(name)
}

/// The names of a path that stays below where it starts, joined by single slashes.
pub fn path_below(typed: &str) -> Option<String> {
    let names: Vec<_> = typed.split('/').filter(|name| !["", "."].contains(name)).collect();
    (!typed.starts_with(['/', '~']) && !typed.contains('\0') && !names.contains(&".."))
        .then(|| names.join("/"))
}

/// A script without its comments and indentation, to be sent to a shell.
pub fn bare_script(script: &str) -> String {
    let code = script.lines().map(str::trim_start).filter(|line| !line.is_empty() && !line.starts_with('#'));
    code.flat_map(|line| [line, "\n"]).collect()
}
