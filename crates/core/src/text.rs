//! Turns raw output into bounded text: no colours, only the latest frame of a progress bar, and no character that a
//! terminal would obey.

use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use regex::bytes::Regex;

use crate::{Error, Result};

const ESCAPE: u8 = 0x1b;

#[expect(clippy::expect_used, reason = "the pattern is constant, and tested")]
pub(crate) fn constant(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

static SEQUENCE: LazyLock<Regex> = LazyLock::new(|| {
    constant(r"(?-u)\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-Z\\^-~])")
});
static SEQUENCE_START: LazyLock<Regex> = LazyLock::new(|| constant(r"(?-u)\x1b(?:\[[0-?]*)?[ -/]*\z"));

/// `text` with control and invisible characters written out. Newlines and tabs stay.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        let hidden = matches!(character, '\u{ad}' | '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{2069}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
        match character {
            '\n' | '\t' => shown.push(character),
            _ if hidden || character.is_control() => shown.extend(character.escape_default()),
            _ => shown.push(character),
        }
    }
    shown
}

/// The first `characters` of `text` on one [`visible`] line.
pub fn clip(text: &str, characters: usize) -> String {
    let end = text.char_indices().nth(characters).map_or(text.len(), |(index, _)| index);
    let line = visible(&text[..end]).replace('\n', "\\n").replace('\t', " ");
    if end < text.len() { line + "…" } else { line }
}

/// A duration as people say it: `0.3s`, `42s`, `5m 3s`, `2h 10m`, `3d 4h`.
pub fn duration(duration: Duration) -> String {
    let (large, small) = match duration.as_secs() {
        0..10 => return format!("{:.1}s", duration.as_secs_f64()).replace(".0", ""),
        seconds @ 10..60 => return format!("{seconds}s"),
        seconds @ 60..3600 => ((seconds / 60, 'm'), (seconds % 60, 's')),
        seconds @ 3600..86400 => ((seconds / 3600, 'h'), (seconds / 60 % 60, 'm')),
        seconds => ((seconds / 86400, 'd'), (seconds / 3600 % 24, 'h')),
    };
    let rest = if small.0 == 0 { String::new() } else { format!(" {}{}", small.0, small.1) };
    format!("{}{}{rest}", large.0, large.1)
}

/// `5m 3s ago`.
pub fn ago(time: Timestamp, now: Timestamp) -> String {
    let seconds = u64::try_from(time.duration_until(now).as_secs()).unwrap_or_default();
    format!("{} ago", duration(Duration::from_secs(seconds)))
}

/// The time that is left.
pub fn until(now: Timestamp, end: Timestamp) -> String {
    duration(Duration::from_secs_f64(now.duration_until(end).as_secs_f64().ceil().max(0.0)))
}

/// Reads `90`, `90s`, `2h`, `1h 30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let text = text.trim();
    // In the library's notation a capital M is a month; people mean minutes.
    let with_unit = || humantime::parse_duration(&text.to_ascii_lowercase());
    text.parse().map(Duration::from_secs).or_else(|_| with_unit()).map_err(|_| {
        Error::invalid(format!("{:?} is not a duration", clip(text, 40)), "Write it like 90s, 15m, 2h or 7d.")
    })
}

/// Reads `512M`, `4G` or `1.5 GiB`. Each unit is 1,024 of the one before, as for container engines.
pub fn parse_size(text: &str) -> Result<u64> {
    let lower = text.trim().to_ascii_lowercase();
    let bare = lower.trim_end_matches('b').trim_end_matches('i');
    let sized = (1..).zip(['k', 'm', 'g', 't']).find_map(|(power, unit)| {
        Some(bare.strip_suffix(unit)?.trim().parse::<f64>().ok()? * 1024_f64.powi(power))
    });
    sized.filter(|bytes| (1.0..1e18).contains(bytes)).map(|bytes| bytes as u64).ok_or_else(|| {
        Error::invalid(
            format!("{:?} is not a size", clip(text, 40)),
            "Write it with a unit, like 512M or 4G.",
        )
    })
}

/// `12 B`, `3.4 MB`. Each unit is 1,000 of the one before.
pub fn size(bytes: u64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let unit = units.into_iter().find(|(scale, _)| bytes as f64 >= *scale);
    unit.map_or(format!("{bytes} B"), |(scale, name)| format!("{:.1} {name}", bytes as f64 / scale))
}

/// `512M`, `79.6G`, as [`parse_size`] reads them.
pub fn memory(bytes: u64) -> String {
    match bytes >> 30 {
        0 => format!("{}M", bytes >> 20),
        _ => format!("{:.1}G", bytes as f64 / f64::from(1 << 30)).replace(".0", ""),
    }
}

/// `$0.0042`, `$12.50`.
pub fn dollars(microdollars: u64) -> String {
    format!("${:.*}", if microdollars < 100_000 { 4 } else { 2 }, microdollars as f64 / 1e6)
}

/// `1 run`, `2 runs`.
pub fn count(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{number} {noun}{}", if number == 1 { "" } else { ending })
}

pub(crate) fn has_sequences(raw: &[u8]) -> bool {
    memchr::memchr(ESCAPE, raw).is_some()
}

/// `raw` without its escape sequences or a last one that is cut off, and where each byte of that stood.
pub(crate) fn outside_sequences(raw: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let end = SEQUENCE_START.find(raw).map_or(raw.len(), |start| start.start());
    let (mut places, mut from) = (Vec::with_capacity(end), 0);
    for sequence in SEQUENCE.find_iter(&raw[..end]) {
        places.extend(from..sequence.start());
        from = sequence.end();
    }
    places.extend(from..end);
    (places.iter().map(|place| raw[*place]).collect(), places)
}

pub(crate) fn without_sequences(raw: &[u8]) -> std::borrow::Cow<'_, [u8]> {
    if has_sequences(raw) { SEQUENCE.replace_all(raw, &[][..]) } else { raw.into() }
}

/// `raw` as text, with escape sequences taken out.
pub fn clean(raw: &[u8]) -> String {
    visible(&String::from_utf8_lossy(&without_sequences(raw)))
}

/// `raw` for a terminal: colours and progress bars work, and nothing else that a terminal would obey is left.
pub fn for_terminal(raw: &[u8]) -> Vec<u8> {
    static CONTROL: LazyLock<Regex> = LazyLock::new(|| {
        constant(&format!(r"(\x1b\[[0-9;:]*[mKABG])|(?:{})|[\p{{Cc}}--[\x08\t\n\r]]", SEQUENCE.as_str()))
    });
    CONTROL.replace_all(String::from_utf8_lossy(raw).as_bytes(), &b"$1"[..]).into_owned()
}

/// The length of `raw` without a character or escape sequence that is cut off at its end.
pub fn whole(raw: &[u8]) -> usize {
    let from = raw.len().saturating_sub(32);
    let end = &raw[from..];
    if let Some(start) = has_sequences(end).then(|| SEQUENCE_START.find(end)).flatten() {
        return from + start.start();
    }
    let invalid = end.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
    let is_cut = std::str::from_utf8(invalid).is_err_and(|error| error.error_len().is_none());
    raw.len() - if is_cut { invalid.len() } else { 0 }
}

/// Where in `line`, which has no newline, the last frame that shows something starts and ends.
fn last_frame(line: &[u8]) -> (usize, usize) {
    let mut end = line.len();
    while let Some(start) = memchr::memrchr(b'\r', &line[..end]).map(|index| index + 1) {
        if end - start > 256 || !clean(&line[start..end]).trim().is_empty() {
            return (start, end);
        }
        end = start - 1;
    }
    (0, end)
}

/// What `text` takes of a budget: its length in JSON, which is where clients cut an answer.
pub(crate) fn weight(text: &str) -> usize {
    text.len() + text.bytes().filter(|byte| b"\n\t\"\\".contains(byte)).count()
}

/// Renders the start of `raw` in at most `budget` bytes, and says how many raw bytes that covers. It ends at the end
/// of a line unless the first line is too long. With a budget of 50 or more, it covers something.
pub(crate) fn page(raw: &[u8], budget: usize) -> (String, usize) {
    let (mut text, mut used, mut covered) = (String::new(), 0, 0);
    for line in raw.split_inclusive(|byte| *byte == b'\n') {
        let content = line.strip_suffix(b"\n").unwrap_or(line);
        let (start, end) = last_frame(content);
        let frame = &content[start..end];
        let newline = if content.len() < line.len() { "\n" } else { "" };
        let shown = (frame.len() <= 16 * budget).then(|| clean(frame) + newline);
        match shown.filter(|shown| used + weight(shown) <= budget) {
            Some(shown) => {
                used += weight(&shown);
                text.push_str(&shown);
            }
            None if covered > 0 => break,
            None => {
                let mut length = frame.len().min(budget);
                loop {
                    let cut = Some(whole(&frame[..length])).filter(|cut| *cut > 0).unwrap_or(length);
                    let shown = clean(&frame[..cut]);
                    if weight(&shown) <= budget {
                        return (shown, start + cut);
                    }
                    length /= 2;
                }
            }
        }
        covered += line.len();
    }
    (text, covered)
}

/// Renders up to `lines` last lines of `raw` in at most `budget` bytes, and says how many raw bytes that covers.
pub(crate) fn tail(raw: &[u8], lines: usize, budget: usize) -> (String, usize) {
    let (mut shown, mut length, mut covered) = (Vec::new(), 0, 0);
    for line in raw.split_inclusive(|byte| *byte == b'\n').rev().take(lines) {
        let (text, used) = page(line, budget - length);
        if used < line.len() {
            if shown.is_empty() {
                let end = page(&line[line.len().saturating_sub(budget / 2)..], budget).0;
                return (
                    end.trim_start_matches(char::REPLACEMENT_CHARACTER).into(),
                    line.len().min(budget / 2),
                );
            }
            break;
        }
        length += weight(&text);
        covered += used;
        shown.push(text);
    }
    (shown.into_iter().rev().collect(), covered)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn output_reads_as_a_terminal_would_leave_it() {
        for (raw, text) in [
            (&b"a\r\nb\r\n"[..], "a\nb\n"),
            (b"\r1%\r\x1b[32m2%\x1b[0m\r\x1b[K", "2%"),
            (b"\x1b]0;title\x07ok\x1b(B\n", "ok\n"),
            (b"a\x80b\0\x07", "a\u{fffd}b\\u{0}\\u{7}"),
            ("a\u{202e}b".as_bytes(), "a\\u{202e}b"),
        ] {
            assert_eq!(page(raw, 100), (text.into(), raw.len()));
        }
    }

    #[test]
    fn a_cut_character_or_sequence_is_held_back() {
        assert_eq!(
            [whole(b"a\xe2\x82"), whole(b"a\x1b[3"), whole(b"a\x80"), whole("a€".as_bytes())],
            [1, 1, 2, 4]
        );
    }

    #[test]
    fn a_terminal_gets_colours_and_nothing_else() {
        let raw = "\x1b[31mred\x1b[0m\r\x1b]52;c;aGk=\x07\x1b[6n\u{9b}é\x1b]0;open".as_bytes();
        assert_eq!(for_terminal(raw), "\x1b[31mred\x1b[0m\ré]0;open".as_bytes());
    }

    #[test]
    fn sizes_need_a_unit() {
        assert_eq!(
            ["512m", " 1.5 GiB", "2KB"].map(|size| parse_size(size).ok()),
            [512 << 20, 3 << 29, 2048].map(Some)
        );
        assert!(["512", "-1G", "G", "infG", "1,5G"].iter().all(|size| parse_size(size).is_err()));
    }

    #[test]
    fn durations_read_and_print() {
        for (typed, shown) in
            [("90", "1m 30s"), (" 2H ", "2h"), ("5M", "5m"), ("7d 1h", "7d 1h"), ("1500ms", "1.5s")]
        {
            assert_eq!(duration(parse_duration(typed).unwrap()), shown);
        }
        assert!(parse_duration("-1").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pages_join_to_the_whole_text(text in "[a-c€😀 \n]{0,600}", budget in 50..200usize) {
            let (mut rest, mut joined) = (text.as_bytes(), String::new());
            while !rest.is_empty() {
                let (shown, covered) = page(rest, budget);
                prop_assert!(covered > 0 && shown.len() <= budget);
                joined += &shown;
                rest = &rest[covered..];
            }
            prop_assert_eq!(joined, text);
        }

        #[test]
        fn any_bytes_give_bounded_inert_text(
            raw in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(b"\x1b[\r\nm".to_vec())], 1..600),
            budget in 50..200usize,
        ) {
            for (text, covered) in [page(&raw, budget), tail(&raw, 5, budget)] {
                prop_assert!(text.len() <= budget && (1..=raw.len()).contains(&covered));
                prop_assert!(!text.chars().any(|character| character.is_control() && !"\n\t".contains(character)));
            }
        }
    }
}
