//! Ids of runs and sessions.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorCode, Result};

const LENGTH: usize = 12;
const AUTOMATIC_KEY_PREFIX: &str = "auto-";
const AUTOMATIC_KEY_LENGTH: usize = 24;
const ALPHABET: &[u8; 32] = b"abcdefghjkmnpqrstvwxyz0123456789";

/// Twelve random lower-case letters and digits, so it is safe as a file name and in a shell line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Id(String);

/// Lower-case letters and digits, with five random bits in each.
pub fn random_text(length: usize) -> Result<String> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::new(ErrorCode::Unsupported, format!("no random numbers: {cause}"), "Allow the getrandom call.")
    })?;
    Ok(bytes.iter().map(|byte| char::from(ALPHABET[usize::from(byte % 32)])).collect())
}

/// An idempotency key for a request that has none.
pub fn automatic_key() -> Result<String> {
    Ok(format!("{AUTOMATIC_KEY_PREFIX}{}", random_text(AUTOMATIC_KEY_LENGTH)?))
}

pub(crate) fn is_automatic_key(key: &str) -> bool {
    key.strip_prefix(AUTOMATIC_KEY_PREFIX).is_some_and(|random_part| {
        random_part.len() == AUTOMATIC_KEY_LENGTH && random_part.bytes().all(|byte| ALPHABET.contains(&byte))
    })
}

impl Id {
    /// A new id. It starts with a letter, so no client takes it for a number.
    pub fn random() -> Result<Self> {
        loop {
            let text = random_text(LENGTH)?;
            if text.starts_with(char::is_alphabetic) {
                return Ok(Self(text));
            }
        }
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Id {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        if text.len() == LENGTH && text.bytes().all(|byte| ALPHABET.contains(&byte)) {
            Ok(Self(text))
        } else {
            Err(Error::invalid(format!("{text:?} is not an id"), "Pass an id as runward gave it."))
        }
    }
}

impl std::str::FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The one id that `find` has for what a person typed: a whole id or its start, in any letter case.
pub(crate) fn complete(noun: &str, typed: &str, find: impl FnOnce(&str) -> Result<Vec<Id>>) -> Result<Id> {
    let prefix = typed.trim().to_ascii_lowercase();
    let possible =
        (1..=LENGTH).contains(&prefix.len()) && prefix.bytes().all(|byte| ALPHABET.contains(&byte));
    match if possible { find(&prefix)? } else { Vec::new() }.as_slice() {
        [] => Err(unknown(noun, typed)),
        [id] => Ok(id.clone()),
        [_, _, ..] => Err(Error::invalid(
            format!("{prefix:?} starts the id of several {noun}s"),
            "Give more of the id.",
        )),
    }
}

pub(crate) fn unknown(noun: &str, typed: &str) -> Error {
    Error::new(
        ErrorCode::NotFound,
        format!("there is no {noun} {:?}", crate::text::clip(typed, 40)),
        format!(
            "List the {noun}s to find its id; old {noun}s are removed, and another client keeps its own."
        ),
    )
}
