//! Reads what `stat` on a node has printed.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use memchr::memmem;
use runward_project::Stamp;

use crate::names::Name;

/// The largest file: 4 TiB.
const SIZE: u64 = 4 << 40;

pub(crate) struct Seen {
    pub name: Name,
    pub stamp: Stamp,
    pub device: u64,
}

/// What comes before the first stamp, and the stamps. No name holds `//`, so that can start each.
pub(crate) fn parse(text: &[u8]) -> (&[u8], impl Iterator<Item = Option<Seen>>) {
    let finder = memmem::Finder::new(b"\n//");
    let line_end = move |text: &[u8]| finder.find(text).map_or(text.len(), |index| index + 1);
    let (head, mut rest) = text.split_at(if text.starts_with(b"//") { 0 } else { line_end(text) });
    let lines = std::iter::from_fn(move || {
        let line;
        (line, rest) = rest.split_at(line_end(rest));
        (!line.is_empty()).then(|| seen(line.strip_prefix(b"//")?.strip_suffix(b"\n")?))
    });
    (head, lines)
}

fn seen(line: &[u8]) -> Option<Seen> {
    let mut fields = line.splitn(11, |byte| *byte == b' ');
    let mut field = || std::str::from_utf8(fields.next()?).ok();
    let mode = u32::from_str_radix(field()?, 16).ok()?;
    let (size, inode, device) =
        (field()?.parse().ok().filter(|size| *size <= SIZE)?, field()?.parse().ok()?, field()?.parse().ok()?);
    let (modified, changed) = (time(field()?, field()?, field()?)?, time(field()?, field()?, field()?)?);
    let name = fields.next()?.strip_prefix(b".")?;
    let name = if name.is_empty() { name } else { name.strip_prefix(b"/")? };
    let is_plain = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
    (name.is_empty() || name.split(|byte| *byte == b'/').all(is_plain)).then(|| Seen {
        name: name.into(),
        stamp: Stamp { mode, size, inode, modified, changed },
        device,
    })
}

fn time(date: &str, time: &str, zone: &str) -> Option<i64> {
    let civil = DateTime::from_parts(date.parse().ok()?, time.parse().ok()?);
    let nanoseconds = TimeZone::UTC.to_timestamp(civil).ok().filter(|_| zone == "+0000")?.as_nanosecond();
    Some(nanoseconds.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// As `stat -c '%s %y %z'` prints it.
pub(crate) fn guard(stamp: Stamp) -> String {
    let time = |nanoseconds: i64| {
        jiff::Timestamp::from_nanosecond(nanoseconds.into())
            .unwrap_or_default()
            .strftime("%F %T%.9f +0000")
            .to_string()
    };
    format!("{} {} {}", stamp.size, time(stamp.modified), time(stamp.changed))
}

/// Seconds since 1970, as tar and touch read them.
pub(crate) fn seconds(nanoseconds: i64) -> String {
    let (sign, size) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.unsigned_abs());
    format!("{sign}{}.{:09}", size / 1_000_000_000, size % 1_000_000_000)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const STAMP: &str =
        "//81a4 5 7 2049 2027-01-31 09:00:00.000000001 +0000 1970-01-01 00:00:02.500000000 +0000 ";

    #[test]
    fn a_stamp_reads_back_as_it_was_printed() {
        let text = format!("1800\n{STAMP}./a b\n\n{STAMP}.\n");
        let (head, all) = parse(text.as_bytes());
        let all: Vec<_> = all.map(Option::unwrap).collect();
        assert_eq!((head, &all[0].name[..], &all[1].name[..]), (&b"1800\n"[..], &b"a b\n"[..], &b""[..]));
        assert_eq!(guard(all[0].stamp), format!("5 {}", STAMP[16..].trim()));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn no_name_leads_out(names in prop::collection::vec(r"(\./|\.\.|/|a|\n|\x00| ){0,6}", 1..4)) {
            let text: String = names.iter().map(|name| format!("{STAMP}{name}\n")).collect();
            for seen in parse(text.as_bytes()).1.flatten() {
                let path = crate::names::path(&seen.name);
                prop_assert!(path.components().all(|name| matches!(name, std::path::Component::Normal(_))), "{path:?}");
            }
        }
    }
}
