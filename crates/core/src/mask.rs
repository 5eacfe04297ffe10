//! Hides secrets in a stream, wherever it is cut. Lengths stay as they are, so offsets hold.

use std::fmt;
use std::ops::Range;

use crate::text;

/// The most that is held back.
const HELD: usize = 64 << 10;
/// So many bytes at the end of an output start a secret by chance, and would give little of one away.
pub(crate) const BY_CHANCE: usize = 4;

/// A secret's value. It prints as stars.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("***")
    }
}

impl Secret {
    /// A line for sed that overwrites it with as many stars. It must be one line itself.
    pub fn sed_mask(&self) -> String {
        let escape =
            |character| "\\/.*[]^$".contains(character).then_some('\\').into_iter().chain([character]);
        format!("s/{}/{}/g\n", self.0.chars().flat_map(escape).collect::<String>(), "*".repeat(self.0.len()))
    }
}

/// Overwrites each secret with stars, also where colours split it.
pub struct Mask {
    secrets: Vec<Secret>,
    /// The end of the last piece, which may be the start of a secret.
    held: Vec<u8>,
    /// How many of those were passed on all the same.
    shown: usize,
}

impl Mask {
    /// A mask at the start of a stream.
    pub fn new(mut secrets: Vec<Secret>) -> Self {
        secrets.retain(|secret| !secret.0.is_empty());
        Self { secrets, held: Vec::new(), shown: 0 }
    }

    /// Takes over from a mask whose last bytes were `passed`, and hides the rest of a secret that those start.
    pub(crate) fn after(self, passed: &[u8]) -> Self {
        let shown = self.doubtful(passed);
        Self { held: passed[passed.len() - shown..].to_vec(), shown, ..self }
    }

    /// Whether there is nothing to hide.
    pub fn is_blank(&self) -> bool {
        self.secrets.is_empty()
    }

    /// How many bytes were taken and not passed on yet.
    pub fn held(&self) -> usize {
        self.held.len() - self.shown
    }

    /// Masks bytes that are whole in themselves.
    pub fn all(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        self.places(&bytes).into_iter().for_each(|place| bytes[place].fill(b'*'));
        bytes
    }

    /// What can be passed on, given the next piece of the stream. It never ends inside a secret, so a new mask can
    /// take over from there.
    pub fn next(&mut self, piece: &[u8], is_last: bool) -> Vec<u8> {
        let mut bytes = std::mem::take(&mut self.held);
        // A node masks its own copy at the run's end, which may fall between the two halves of a secret.
        let is_rest_masked = |secret: &Secret| {
            let rest = secret.0.as_bytes().strip_prefix(&bytes[..]);
            rest.is_some_and(|rest| piece.iter().take(rest.len()).all(|byte| *byte == b'*'))
        };
        if piece.starts_with(b"*") && self.secrets.iter().any(is_rest_masked) {
            bytes.fill(b'*');
        }
        bytes.extend_from_slice(piece);
        let mut places = self.places(&bytes);
        let mut cut = bytes.len() - if is_last { 0 } else { self.doubtful(&bytes) };
        places.sort_by_key(|place| std::cmp::Reverse(place.start));
        // Overlaps could chain without end, so the cut gives way to them only so far.
        let floor = cut.saturating_sub(HELD);
        for place in places.iter().take_while(|place| place.start >= floor) {
            cut = if place.contains(&cut) { place.start } else { cut };
        }
        self.held = bytes[cut..].to_vec();
        places.into_iter().for_each(|place| bytes[place].fill(b'*'));
        bytes.truncate(cut);
        self.shown -= bytes.drain(..self.shown.min(cut)).len();
        bytes
    }

    /// What is held, where the rest may come too late for this mask to see it: stars, unless it may be there by chance.
    pub(crate) fn give_up(&mut self) -> Vec<u8> {
        let length = self.held.len();
        let mut bytes = if length > BY_CHANCE { vec![b'*'; length] } else { self.all(self.held.clone()) };
        bytes.split_off(std::mem::replace(&mut self.shown, length))
    }

    fn places(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = self.exact_places(bytes);
        if text::has_sequences(bytes) {
            let (plain, origins) = text::outside_sequences(bytes);
            let in_bytes = |place: Range<usize>| origins[place.start]..origins[place.end - 1] + 1;
            places.extend(self.exact_places(&plain).into_iter().map(in_bytes));
        }
        places
    }

    fn exact_places(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        let mut places = Vec::new();
        for Secret(secret) in &self.secrets {
            places.extend(memchr::memmem::find_iter(bytes, secret).map(|start| start..start + secret.len()));
        }
        places
    }

    /// The length of the longest end of `bytes` that starts a secret.
    fn doubtful(&self, bytes: &[u8]) -> usize {
        let end = &bytes[bytes.len().saturating_sub(HELD)..];
        let coloured =
            text::has_sequences(end).then(|| text::outside_sequences(end)).and_then(|(plain, origins)| {
                Some(end.len() - origins.get(plain.len() - self.exactly_doubtful(&plain))?)
            });
        self.exactly_doubtful(bytes).max(coloured.unwrap_or(0))
    }

    fn exactly_doubtful(&self, bytes: &[u8]) -> usize {
        let starts = self
            .secrets
            .iter()
            .flat_map(|Secret(secret)| (1..secret.len()).map(|end| &secret.as_bytes()[..end]));
        let fitting = starts.filter(|start| bytes.last() == start.last() && bytes.ends_with(start));
        fitting.map(<[u8]>::len).max().unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn mask() -> Mask {
        Mask::new(["secret", "abab", "retab"].map(|secret| Secret(secret.into())).into())
    }

    #[test]
    fn half_a_secret_stays_hidden_if_the_node_has_masked_the_rest() {
        let mut mask = mask();
        assert_eq!([mask.next(b"a sec", false), mask.next(b"*** b", true)].concat(), b"a ****** b");
    }

    #[test]
    fn a_short_start_of_a_secret_is_shown_when_giving_up_and_its_rest_is_not() {
        for (first, second, expected) in
            [("a se", "ason", "a season"), ("a se", "cret b", "a se**** b"), ("a secre", " b", "a ***** b")]
        {
            let mut kept = mask();
            let passed = [kept.next(first.as_bytes(), false), kept.give_up()].concat();
            assert_eq!((kept.held(), kept.give_up()), (0, vec![]));
            for mut mask in [kept, mask().after(&passed[passed.len() - BY_CHANCE..])] {
                assert_eq!([&passed[..], &mask.next(second.as_bytes(), true)].concat(), expected.as_bytes());
            }
        }
    }

    #[test]
    fn colours_in_a_secret_do_not_hide_it_from_the_mask() {
        let text = b"a s\x1b[01;31m\x1b[Kecr\x1b[met b";
        for cut in 0..text.len() {
            let mut mask = mask();
            let passed = [mask.next(&text[..cut], false), mask.next(&text[cut..], true)].concat();
            assert_eq!(passed, format!("a {} b", "*".repeat(text.len() - 4)).as_bytes(), "{cut}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn it_does_not_matter_where_a_stream_is_cut_or_taken_up_again(text in "(secret|sec|ret|ab|s|t|\n){0,30}", size in 1..12usize) {
            let (mut kept, mut passed, mut resumed) = (mask(), Vec::new(), Vec::new());
            for (number, piece) in text.as_bytes().chunks(size).enumerate() {
                let end = number * size + piece.len();
                passed.extend(kept.next(piece, end == text.len()));
                resumed.extend(mask().next(&text.as_bytes()[resumed.len()..end], end == text.len()));
            }
            let whole = mask().all(text.into_bytes());
            prop_assert_eq!((&passed, &resumed), (&whole, &whole));
            prop_assert!(mask().places(&whole).is_empty());
        }
    }
}
