//! Finds the files that a pull names.

mod drafts;
mod fetch;
mod glob;
mod landing;
mod plan;

use runward_core::{Error, ErrorCode, Naming, Outputs, Result, text};
use runward_project::Stamp;

use self::fetch::Pull;
use self::glob::Glob;
use crate::content::Entry;
use crate::names::{self, Name};
use crate::remote::{Remote, Tree};
use crate::snapshot::{Snapshot, is_noise, is_written, missing};
use crate::trip::Trip;

/// A file, a directory or a glob. Gives its place below the local directory.
pub(crate) fn named(trip: &Trip<'_>, below: &[u8], naming: Naming) -> Result<Name> {
    let path = &trip.transfer.remote;
    let (directory, name) = match names::split(path.as_bytes()) {
        (b"", b"~") => (&b"~"[..], &b""[..]),
        (b"", name) => (&b"/"[..], name),
        both => both,
    };
    let above = Remote { follows: true, ..Remote::new(trip.crew, directory) };
    let mut listing = above.look([name])?;
    let not_found = |what: &str| {
        let message = format!("{} has {what} {}", trip.crew.target(), text::clip(path, 300));
        Error::new(
            ErrorCode::NotFound,
            message,
            "Check the path with `ls` there. A relative one starts at the pushed directory, else at the home. What a run has written in its snapshot is pulled by naming the run.",
        )
    };
    match (listing.stamps.remove(name), glob::split(path)) {
        (Some(stamp), _) if stamp.is_directory() => {
            let remote = Remote::new(trip.crew, path.as_str());
            Pull::new(trip, &remote, &|name| names::join(below, name))?
                .run(remote.walk(b".", None)?, Some(stamp))
                .map(|()| below.into())
        }
        (Some(stamp), _) => {
            let here = if naming == Naming::Inside { names::join(below, name) } else { below.into() };
            let tree = Tree {
                entries: vec![Entry { name: name.into(), stamp, frozen: None }],
                seen_at: listing.seen_at,
                trouble: None,
            };
            Pull::new(trip, &above, &|_| here.clone())?.run(tree, None).map(|()| here.clone())
        }
        (None, Some((directory, pattern))) => {
            let (glob, remote) = (Glob::new(pattern)?, Remote::new(trip.crew, directory));
            let below = pattern
                .split('/')
                .filter(|_| naming == Naming::Alike)
                .fold(below, |below, _| names::parent(below));
            let mut tree = remote.walk(&glob.shell, None)?;
            tree.entries.retain(|entry| glob.holds(&entry.name));
            if tree.entries.is_empty() {
                return Err(not_found("nothing that matches"));
            }
            Pull::new(trip, &remote, &|name| names::join(below, name))?.run(tree, None).map(|()| below.into())
        }
        (None, None) => Err(not_found("no")),
    }
}

/// What a run wrote: all that is new in its snapshot, and in a directory that others use too, what changed while it ran.
pub(crate) fn outputs(
    trip: &Trip<'_>,
    Outputs { run_id, is_over, snapshot, shared, pattern, below, may_rename }: &Outputs,
) -> Result<()> {
    let glob = pattern.as_deref().map(Glob::new).transpose()?;
    let mut is_any_found = false;
    let mut pull = |remote: &Remote<'_>, inside: &[u8], mut tree: Tree, since, inputs| {
        tree.entries.retain(|entry| {
            !is_noise(&entry.name)
                && glob.as_ref().is_none_or(|glob| glob.holds(&names::join(inside, &entry.name)))
        });
        let is_named = |entry: &Entry| {
            entry.stamp.is_file()
                && pattern
                    .as_ref()
                    .is_some_and(|pattern| pattern.as_bytes() == names::join(inside, &entry.name))
        };
        let renames = *may_rename && matches!(&tree.entries[..], [only] if is_named(only));
        let below = names::join(below.as_bytes(), if renames { b"" } else { inside });
        let here = |name: &[u8]| names::join(&below, if renames { b"" } else { name });
        let mut pull = Pull::new(trip, remote, &here)?;
        (pull.since, is_any_found) = (since, is_any_found || !tree.entries.is_empty());
        pull.inputs = inputs;
        pull.run(tree, None)
    };
    let own = Remote::new(trip.crew, format!("~/{}/{run_id}", runward_runner::RUNS))
        .look([&b"command"[..], b"record"])?;
    let time = |file: &str| own.stamps.get(file.as_bytes()).map(|stamp| stamp.modified);
    let (mut start, end) = (time("command"), time("record").filter(|_| *is_over).unwrap_or(i64::MAX));
    let mut open: Vec<Name> = shared.iter().map(|directory| directory.as_bytes().into()).collect();
    match snapshot {
        Some(id) => {
            let mut snapshot = Snapshot::read(trip, id)?;
            start =
                Some(snapshot.start.ok_or_else(|| missing(trip, &format!("the snapshot of run {run_id}")))?);
            let mut entries = std::mem::take(&mut snapshot.tree.entries);
            entries.retain(|entry| snapshot.is_output(entry));
            pull(&snapshot.remote, b"", Tree { entries, ..snapshot.tree }, i64::MIN, snapshot.inputs)?;
        }
        None => open.push(Name::new()),
    }
    let start = start.ok_or_else(|| missing(trip, &format!("the record of run {run_id}")))?;
    let is_its = |stamp: Stamp| is_written(stamp, start) && stamp.changed <= end;
    for inside in open {
        let remote = Remote::new(trip.crew, names::join(trip.transfer.remote.as_bytes(), &inside));
        // The hidden files of a home are written by everything that runs there.
        let all: &[u8] = if remote.root == b"~" { b"./*" } else { b"." };
        let shell = glob.as_ref().filter(|_| inside.is_empty()).map_or(all, |glob| &glob.shell);
        // A file server's clock may be well off the node's.
        let minutes = own.seen_at.saturating_sub(start).max(0) / 60_000_000_000 + 120;
        let mut tree = remote.walk(shell, Some(minutes))?;
        tree.entries.retain(|entry| is_its(entry.stamp));
        let before = trip.tally.files();
        pull(&remote, &inside, tree, start, Vec::new())?;
        trip.tally.attribute_by_time(before);
    }
    match pattern.as_deref().filter(|_| !is_any_found) {
        Some(pattern) => {
            let message = format!(
                "nothing that run {run_id} wrote, and that is still as it left it, matches {:?}",
                text::clip(pattern, 100)
            );
            Err(Error::new(ErrorCode::NotFound, message, "A dry run without the glob lists what there is."))
        }
        None => Ok(()),
    }
}
