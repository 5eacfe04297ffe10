//! A command's private copy of its project, and what it has written there.

use std::collections::{BTreeSet, HashSet};
use std::os::unix::fs::MetadataExt;

use runward_core::{Error, ErrorCode, Id, Result, Transfer, quote, text};
use runward_project::{Root, Stamp};

use crate::compare::permissions;
use crate::content::{self, Entry};
use crate::inputs::Fingerprint;
use crate::names::{self, Name};
use crate::parcel::{Parcel, Source};
use crate::push::pack::Pack;
use crate::push::verify::Verification;
use crate::push::{Purpose, Push};
use crate::records::Way;
use crate::remote::{Remote, Tree};
use crate::request::Request;
use crate::trip::{Trip, WAVE};

/// How many finished runs of a project keep their copies of its files.
const WHOLE: u32 = 3;

const COPY_ERROR_LINE: &str = "incomplete\n";

/// Whether a file was written at or after `start`. One that was put there in that very tick has an older mtime.
pub(crate) fn is_written(stamp: Stamp, start: i64) -> bool {
    stamp.changed > start || (stamp.changed == start && stamp.modified >= start)
}

/// Whether it is a cache, which nobody wants back.
pub(crate) fn is_noise(name: &[u8]) -> bool {
    name.split(|byte| *byte == b'/').any(|name| name == b"__pycache__")
}

/// Tells a file that was put in a snapshot from one that a job moved there with its directory, and so is no younger.
fn identity(name: &[u8], stamp: Stamp) -> Fingerprint {
    let facts = if stamp.is_plain() {
        [stamp.size.cast_signed(), stamp.modified.div_euclid(1_000_000_000)]
    } else {
        [-1, i64::from(stamp.is_link())]
    };
    let digest = content::hash(&[facts.map(i64::to_le_bytes).as_flattened(), name].concat());
    std::array::from_fn(|position| digest[position])
}

/// Returns an error if the snapshot would lack `subdirectory`, a path from the project's root.
pub(crate) fn check_directory(transfer: &Transfer, parcel: &Parcel, subdirectory: &str) -> Result<()> {
    let components: Vec<_> = subdirectory.split('/').filter(|name| !["", "."].contains(name)).collect();
    let name = components.join("/");
    let find_stamp = |name: &[u8]| {
        let index = parcel.entries.binary_search_by(|entry| entry.name[..].cmp(name)).ok()?;
        Some(parcel.entries[index].stamp)
    };
    // Only the node can resolve a path through a link.
    let is_listed = find_stamp(name.as_bytes()).is_some_and(|stamp| !stamp.is_plain())
        || names::above(name.as_bytes()).filter_map(find_stamp).any(Stamp::is_link);
    let is_shared =
        transfer.shared().iter().map(String::as_bytes).any(|shared| {
            names::is_within(name.as_bytes(), shared) || names::is_within(shared, name.as_bytes())
        });
    if name.is_empty() || is_listed || is_shared {
        return Ok(());
    }
    let root = Root::open_real(transfer.local.as_ref()).map_err(crate::unusable)?;
    if !root.stat(name.as_ref()).is_ok_and(|stamp| stamp.is_some_and(Stamp::is_directory)) {
        return Err(Error::invalid(
            format!(
                "`cwd` is {:?}, which is not a directory below the project's root {}",
                text::clip(&name, 200),
                transfer.local
            ),
            "With `--sync`, give `--cwd` relative to the project's root, or omit it to start in the current directory.",
        ));
    }
    let include = quote::line(&["runward", "init", "--include", &format!("/{name}/")]);
    Err(Error::invalid(
        format!(
            "the working directory {:?} is not in the snapshot, because it is git-ignored or excluded",
            text::clip(&name, 200)
        ),
        format!("Start at the snapshot's root with `--cwd .`, or send the directory with `{include}`."),
    ))
}

/// Copies the snapshot from what `push` has left on the node, and sends each file that differs there or whose copy
/// fails verification.
pub(crate) fn make<'a>(
    trip: &'a Trip<'a>,
    push: Push<'a>,
    entries: &[&'a Entry],
    parcel: &Parcel,
    source: &'a Source,
    has_outputs: bool,
) -> Result<()> {
    let Transfer { id, remote, .. } = trip.transfer;
    let (pushed, squeeze) = (Remote::new(trip.crew, remote.as_str()), trip.crew.squeeze());
    let shared = trip.transfer.shared();
    let is_own = |Entry { name, stamp, .. }: &Entry| {
        let is_in_the_way = |directory: &[u8]| stamp.is_file() && names::is_within(directory, name);
        !shared
            .iter()
            .map(String::as_bytes)
            .any(|directory| names::is_within(name, directory) || is_in_the_way(directory))
    };
    let (directories, files): (Vec<_>, Vec<_>) =
        entries.iter().copied().filter(|entry| is_own(entry)).partition(|entry| entry.stamp.is_directory());

    let mut pack = Pack::default();
    let mut verification = Verification::default();
    for Entry { name, stamp, .. } in &directories {
        pack.add(name, Stamp { mode: stamp.mode & !0o7777 | permissions(*stamp) | 0o700, ..*stamp }, &[]);
        verification.add_directory(name);
    }
    let start =
        pushed.enter().code(format!("new_snapshot {id} {:o} && cd .runward/snapshots/{id} &&", push.mode));
    let start = trip
        .crew
        .send(verification.append_to(start.feed(pack.finish(), squeeze).code("| unpack || exit;")))?;
    let present: Vec<_> = push.present.into_iter().filter(|(entry, _)| is_own(entry)).collect();
    let (links, plain_files): (Vec<_>, Vec<_>) =
        present.iter().copied().partition(|(_, stamp)| stamp.is_link());
    let mut copies = Vec::new();
    for (group, functions) in [(&plain_files, "copy_files checksum_files"), (&links, "copy_links read_links")]
    {
        for files in group.chunks(WAVE) {
            let request = pushed.enter().list(files.iter().map(|(entry, _)| &entry.name[..]), squeeze);
            copies.push((
                files,
                trip.crew.send(request.code(format!("| copy {id} {functions}")).squeeze(squeeze))?,
            ));
        }
    }
    let finish = || {
        let share = |request: Request, directory: &String| {
            request.code(format!("share {id}")).word(directory.as_bytes()).code("&&")
        };
        trip.crew.send(shared.iter().fold(pushed.enter(), share).code(format!("mark {id}")))
    };
    let finished = finish()?;

    let stamps =
        directories.iter().chain(&files).map(|entry| (*entry, entry.stamp)).chain(present.iter().copied());
    let mut identities: Vec<_> = stamps.map(|(entry, stamp)| identity(&entry.name, stamp)).collect();
    let mut fingerprints = push.fingerprints;
    if has_outputs {
        save_inputs(trip, &identities, &fingerprints)?;
    }
    trip.crew.wait(start)?;
    let mut copied = HashSet::new();
    let mut has_copy_errors = false;
    for (files, sent) in copies {
        let reply = trip.crew.wait(sent)?;
        let (output, listing) = pushed.listing(&reply.data)?;
        has_copy_errors |= output.starts_with(COPY_ERROR_LINE);
        if are_copies_identical(output) {
            let unchanged =
                files.iter().filter(|(entry, stamp)| listing.stamps.get(&entry.name) == Some(stamp));
            copied.extend(unchanged.map(|(entry, _)| &entry.name));
        }
    }
    trip.crew.wait(finished)?;
    let snapshot = Remote::new(trip.crew, Transfer::snapshot(remote, id));
    let mut missing: Vec<_> = files.into_iter().filter(|entry| !copied.contains(&entry.name)).collect();
    if !missing.is_empty() {
        let needed: HashSet<_> = missing.iter().flat_map(|entry| names::above(&entry.name)).collect();
        missing.extend(directories.into_iter().filter(|entry| needed.contains(&entry.name[..])));
        missing.sort_unstable_by_key(|entry| &entry.name);
        let mut direct_push = Push::new(trip, snapshot.clone(), parcel, source, Purpose::IntoSnapshot)?;
        direct_push.run(&missing, &[])?;
        fingerprints.extend(direct_push.fingerprints);
        trip.crew.wait(finish()?)?;
    }
    let may_lack_mtimes = has_copy_errors || trip.tally.has_attributes_not_set();
    if has_outputs && may_lack_mtimes {
        // The files may lack their sources' mtimes, and would then count as outputs.
        let entries = snapshot.walk(b".", None)?.entries;
        identities = entries.iter().map(|entry| identity(&entry.name, entry.stamp)).collect();
    }
    if has_outputs && (may_lack_mtimes || !missing.is_empty()) {
        save_inputs(trip, &identities, &fingerprints)?;
    }
    Ok(())
}

fn save_inputs(trip: &Trip<'_>, identities: &[Fingerprint], fingerprints: &[Fingerprint]) -> Result<()> {
    let sorted: BTreeSet<_> = identities.iter().chain(fingerprints).copied().collect();
    trip.records.set_inputs(&trip.transfer.id, &sorted.into_iter().flatten().collect::<Vec<_>>())
}

/// Whether the `output` of the node's `copy` has equal digests for the sources and the copies, and any file was read.
fn are_copies_identical(output: &str) -> bool {
    let digests: Vec<_> = output.trim_start_matches(COPY_ERROR_LINE).lines().collect();
    let empty_digest = hex::encode(content::hash(b""));
    matches!(digests[..], [first, second] if first == second && !first.starts_with(&empty_digest))
}

/// One snapshot of the transfer's remote directory, as it is now.
pub(crate) struct Snapshot<'a> {
    pub remote: Remote<'a>,
    pub tree: Tree,
    /// When its command could start. Without its mark, all in it counts as written.
    pub start: Option<i64>,
    shared: &'a [String],
    /// The identities and the content fingerprints of what was put there, sorted.
    pub inputs: Vec<u8>,
}

impl<'a> Snapshot<'a> {
    pub fn read(trip: &Trip<'a>, id: &Id) -> Result<Self> {
        let remote = Remote::new(trip.crew, Transfer::snapshot(&trip.transfer.remote, id));
        let mark: Name = format!("{id}.start").into();
        let start = Remote::new(trip.crew, names::parent(&remote.root))
            .look([&mark[..]])?
            .stamps
            .get(&mark)
            .map(|stamp| stamp.modified);
        Ok(Self {
            tree: remote.walk(b".", None)?,
            remote,
            start,
            shared: trip.transfer.shared(),
            inputs: trip.records.inputs(id)?,
        })
    }

    pub fn is_output(&self, entry: &Entry) -> bool {
        let is_shared =
            entry.stamp.is_link() && self.shared.iter().any(|directory| directory.as_bytes() == entry.name);
        let was_put = self.inputs.as_chunks().0.binary_search(&identity(&entry.name, entry.stamp)).is_ok();
        (!was_put || self.start.is_none_or(|start| is_written(entry.stamp, start)))
            && !is_noise(&entry.name)
            && !is_shared
    }
}

/// Takes the project's files out of the older snapshots that nothing runs in, and leaves their outputs.
pub(crate) fn trim(trip: &Trip<'_>, older: &[Id]) -> Result<()> {
    for id in older {
        let snapshot = Snapshot::read(trip, id)?;
        let (outputs, inputs): (Vec<_>, Vec<_>) =
            snapshot.tree.entries.iter().partition(|entry| snapshot.is_output(entry));
        let needed: BTreeSet<_> = outputs.iter().flat_map(|entry| names::above(&entry.name)).collect();
        // Outputs may be linked to by way of a shared directory.
        let inputs = inputs
            .into_iter()
            .rev()
            .filter(|entry| !entry.stamp.is_link() && !needed.contains(&entry.name[..]));
        let (directories, files): (Vec<_>, Vec<_>) = inputs.partition(|entry| entry.stamp.is_directory());
        for (entries, verb) in
            [(files, "rm -f"), (directories, "rmdir")].into_iter().filter(|(entries, _)| !entries.is_empty())
        {
            let request = snapshot
                .remote
                .enter()
                .list(entries.iter().map(|entry| &entry.name[..]), trip.crew.squeeze());
            trip.crew.ask(request.code(format!("| xargs -0 {verb} 2>/dev/null; true")))?;
        }
    }
    Ok(())
}

pub(crate) fn vacate(
    records: &crate::records::Records,
    node: &str,
    transfer: &Transfer,
    in_use: &[String],
) -> Result<Vec<Id>> {
    records.vacate(node, &transfer.remote, &transfer.id, WHOLE, &in_use.join("\n"))
}

pub(crate) fn has_unpulled(trip: &Trip<'_>) -> Result<bool> {
    let (snapshot, mut pulled) = (Snapshot::read(trip, &trip.transfer.id)?, HashSet::new());
    let version = |name: &[u8], stamp: Stamp| (name.to_vec(), stamp.size, stamp.modified, stamp.inode);
    trip.records.below(&trip.node, &snapshot.remote.root, |name, _, record| {
        _ = pulled.insert(version(name, record.remote))
    })?;
    let is_unpulled = |entry @ Entry { name, stamp, .. }: &Entry| {
        // What is in a directory that a pull does not enter is unknown.
        snapshot.is_output(entry)
            && (names::is_off_limits(name) || (stamp.is_file() && !pulled.contains(&version(name, *stamp))))
    };
    Ok(snapshot.tree.trouble.is_some() || snapshot.tree.entries.iter().any(is_unpulled))
}

pub(crate) fn discard(trip: &Trip<'_>) -> Result<()> {
    let Transfer { id, remote, .. } = trip.transfer;
    let request =
        Request::new("[ -e").path(remote.as_bytes()).code("] || exit 0; enter").path(remote.as_bytes());
    trip.crew.ask(request.code(format!("&& remove_snapshot {id}")))?;
    let snapshot = Transfer::snapshot(remote, id);
    retain_pulled_records(trip, snapshot.as_bytes())?;
    trip.records.forget_snapshot(&trip.node, snapshot.as_bytes(), id)
}

/// Keeps the record of each local file that still is an output of `snapshot`, under an empty node and remote path.
/// The file is about to be the only copy, and the record stops the outputs of a later run from replacing it.
fn retain_pulled_records(trip: &Trip<'_>, snapshot: &[u8]) -> Result<()> {
    let mut rows = Vec::new();
    trip.records.below(&trip.node, snapshot, |_, local, record| {
        if record.way == Way::Pull && record.was_written && record.local.is_file() {
            rows.push((Name::new(), local.to_vec(), record));
        }
    })?;
    let retained = rows.into_iter().filter(|(_, local, record)| {
        let Ok(metadata) = names::path(local).symlink_metadata() else { return false };
        metadata.ino() == record.local.inode && metadata.len() == record.local.size
    });
    trip.records.save("", retained.map(|(remote, local, record)| (remote, local, Some(record))).collect())
}

pub(crate) fn missing(trip: &Trip<'_>, what: &str) -> Error {
    Error::new(
        ErrorCode::NotFound,
        format!("{what} is not on {} any more", trip.crew.target()),
        "Pull the files by their paths.",
    )
}
