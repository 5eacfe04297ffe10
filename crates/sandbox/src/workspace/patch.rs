//! Describes changes, with a patch as git writes one.

use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use runward_core::{Change, Changes, Sandbox, Status, text};
use runward_project::{Root, Stamp};
use similar::{DiffTag, TextDiff};

use super::changes::{Changed, Layers, shown};
use crate::place::Place;

/// A larger file is only said to differ.
const TEXT_BYTES: u64 = 4 << 20;
const SNIFFED: u64 = 8000;

/// A file's content up to `most` bytes, unless it is no text.
fn as_text(root: &Root, path: &Path, stamp: Option<Stamp>, most: u64) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    if let Some(stamp) = stamp {
        root.read(path, stamp)?.take(most).read_to_end(&mut bytes)?;
    }
    // A character that is cut off at the end does not make it binary.
    bytes.truncate(if bytes.len() as u64 == most { text::whole(&bytes) } else { bytes.len() });
    Ok(String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')))
}

fn mode(stamp: Option<Stamp>) -> Option<String> {
    stamp.map(|stamp| format!("{:o}", stamp.plain_mode()))
}

fn patch(
    layers: &Layers,
    changed @ Changed { old, new, .. }: &Changed,
    change: &Change,
) -> io::Result<String> {
    let name =
        |side, stamp: &Option<Stamp>| stamp.map_or("/dev/null".into(), |_| format!("{side}/{}", change.path));
    let (from, to) = (name("a", old), name("b", new));
    let modes = match (&change.old_mode, &change.mode) {
        (None, Some(mode)) => format!("new file mode {mode}\n"),
        (Some(mode), None) => format!("deleted file mode {mode}\n"),
        (Some(old), Some(new)) if old != new => format!("old mode {old}\nnew mode {new}\n"),
        _ => String::new(),
    };
    let header = format!("diff --git a/{0} b/{0}\n{modes}", change.path);
    let hunks = compare(layers, changed, change, |diff| diff.unified_diff().header(&from, &to).to_string())?;
    let is_large = !change.binary && [old, new].into_iter().flatten().any(|stamp| stamp.size > TEXT_BYTES);
    Ok(header
        + &hunks.unwrap_or(format!(
            "{} files {from} and {to} differ\n",
            if is_large { "Large" } else { "Binary" }
        )))
}

/// What `read` makes of a file's difference, unless it is large or no text.
fn compare<T>(
    layers: &Layers,
    Changed { path, old, new, .. }: &Changed,
    change: &Change,
    read: impl for<'a> FnOnce(&'a TextDiff<'a, 'a, str>) -> T,
) -> io::Result<Option<T>> {
    if change.binary || [old, new].into_iter().flatten().any(|stamp| stamp.size > TEXT_BYTES) {
        return Ok(None);
    }
    let (Some(before), Some(after)) =
        (as_text(&layers.lower, path, *old, TEXT_BYTES)?, as_text(&layers.upper, path, *new, TEXT_BYTES)?)
    else {
        return Ok(None);
    };
    // A lone carriage return ends no line, or what follows it could pass for a line of the patch.
    let [before, after] = [&before, &after].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    let diff = TextDiff::configure()
        .timeout(Duration::from_secs(1))
        .newline_terminated(true)
        .diff_slices(&before, &after);
    Ok(Some(read(&diff)))
}

fn lines(layers: &Layers, changed: &Changed, change: &Change) -> io::Result<(u64, u64)> {
    let counted = compare(layers, changed, change, |diff| {
        let edits = diff.ops().iter().filter(|edit| edit.tag() != DiffTag::Equal);
        edits.fold((0, 0), |(added, removed), edit| {
            (added + edit.new_range().len() as u64, removed + edit.old_range().len() as u64)
        })
    })?;
    let by_size = |stamp: Option<Stamp>| stamp.map_or(0, |stamp| stamp.size.div_ceil(80));
    Ok(counted.unwrap_or((by_size(changed.new), by_size(changed.old))))
}

/// What is told of changes beyond their files.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Detail {
    /// A patch of up to this many bytes.
    Patch(usize),
    Lines,
}

pub(crate) fn describe(
    place: &Place,
    sandbox: &Sandbox,
    paths: &[String],
    detail: Detail,
) -> io::Result<Changes> {
    let Some(layers) = Layers::open(place, sandbox)? else { return Ok(Changes::default()) };
    let changed = layers.changes(paths)?;
    let mut changes = Changes {
        total: changed.len(),
        stranded: super::refs::stranded(&layers, sandbox),
        digest: layers.digest(&changed, |_, _, _| Ok(()))?,
        ..Changes::default()
    };
    let max_bytes = if let Detail::Patch(max_bytes) = detail { max_bytes } else { 0 };
    let mut is_full = max_bytes == 0;
    for changed @ Changed { path, old, new, conflict, .. } in &changed {
        let status = match (old, new) {
            (_, None) => Status::Deleted,
            (None, _) => Status::Added,
            _ => Status::Modified,
        };
        let binary = as_text(&layers.upper, path, *new, SNIFFED)?.is_none()
            || as_text(&layers.lower, path, *old, SNIFFED)?.is_none();
        let bytes = new.map_or(0, |new| new.size);
        let mut change = Change {
            path: shown(path),
            status,
            old_mode: mode(*old),
            mode: mode(*new),
            bytes,
            binary,
            lines: None,
            conflict: *conflict,
        };
        if detail == Detail::Lines {
            change.lines = Some(lines(&layers, changed, &change)?);
        }
        if !is_full {
            let (patch, room) = (patch(&layers, changed, &change)?, max_bytes - changes.patch.len());
            is_full = patch.len() > room;
            let end = if is_full {
                patch[..patch.floor_char_boundary(room)].rfind('\n').map_or(0, |end| end + 1)
            } else {
                patch.len()
            };
            changes.patch += &patch[..end];
        }
        changes.truncated |= is_full;
        changes.files.push(change);
    }
    Ok(changes)
}
