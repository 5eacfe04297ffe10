//! A glob below a directory on the node.

use globset::{GlobBuilder, GlobMatcher};
use runward_core::{Error, Result, text};

use crate::names;
use crate::request::quoted;

const SPECIAL: [char; 5] = ['*', '?', '[', '{', '\\'];

pub(super) struct Glob {
    /// Shell code that expands to at least what it matches, so that the node need not list all.
    pub shell: Vec<u8>,
    matcher: GlobMatcher,
}

/// The directory before the first wildcard of a whole path, and the rest, if it has one.
pub(super) fn split(path: &str) -> Option<(&str, &str)> {
    let slash = path[..path.find(SPECIAL)?].rfind('/')?;
    Some((&path[..slash.max(1)], &path[slash + 1..]))
}

impl Glob {
    pub fn new(pattern: &str) -> Result<Self> {
        let glob = GlobBuilder::new(pattern).literal_separator(true).build().map_err(|error| {
            let message = format!("{:?} is no glob: {}", text::clip(pattern, 100), error.kind());
            Error::invalid(message, "Put a backslash before each of *?[{ that is meant literally.")
        })?;
        let mut shell = b".".to_vec();
        for name in pattern.split('/').take_while(|name| !name.contains("**")) {
            let (plain, rest) = name.split_at(name.find(SPECIAL).unwrap_or(name.len()));
            shell.extend(
                [&b"/"[..], &quoted(plain.as_bytes())[..], if rest.is_empty() { b"" } else { b"*" }].concat(),
            );
            // Braces may hold a slash.
            if rest.contains('{') {
                break;
            }
        }
        Ok(Self { shell, matcher: glob.compile_matcher() })
    }

    /// Whether it matches the name, or a directory above it.
    pub fn holds(&self, name: &[u8]) -> bool {
        names::above(name).chain([name]).any(|name| self.matcher.is_match(names::path(name)))
    }
}
