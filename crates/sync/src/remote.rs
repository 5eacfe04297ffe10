//! Looks at a directory on the node. Nothing here changes it.

use std::collections::{HashMap, HashSet};

use memchr::memmem;
use parking_lot::Mutex;
use runward_core::{Error, Result};
use runward_project::Stamp;

use crate::checksum::{Algorithm, CHECKSUM_MISMATCH};
use crate::content::{self, CHANGED, CHUNK, CHUNK_MIB, Digest, Entry};
use crate::crew::{Crew, Sent};
use crate::lane::{Reply, garbled};
use crate::listing::{self, Seen};
use crate::load::{BATCH, Job, jobs};
use crate::names::{self, Name};
use crate::request::Request;
use crate::squeeze::Squeeze;
use crate::{FILES, too_many};

#[derive(Clone)]
pub(crate) struct Remote<'a> {
    pub crew: &'a Crew,
    /// Absolute, or starting with `~`.
    pub root: Name,
    /// Whether a name that is a link stands for its target.
    pub follows: bool,
}

#[derive(Default)]
pub(crate) struct Listing {
    pub stamps: HashMap<Name, Stamp>,
    /// The directories on another file system than the root.
    pub foreign: HashSet<Name>,
    /// The node's time, at most, when they were taken.
    pub seen_at: i64,
}

/// All below a directory, sorted by name.
pub(crate) struct Tree {
    pub entries: Vec<Entry>,
    pub seen_at: i64,
    /// Why some may be missing.
    pub trouble: Option<String>,
}

/// A small file or link as it was read.
pub(crate) struct Fetched<'a> {
    pub stamp: Stamp,
    pub content: &'a [u8],
    /// If set, `content` is the prefix that `stamp` describes, and is not verified yet.
    pub is_growing: bool,
}

impl<'a> Remote<'a> {
    pub fn new(crew: &'a Crew, root: impl Into<Name>) -> Self {
        Self { crew, root: root.into(), follows: false }
    }

    pub fn path(&self, name: &[u8]) -> Name {
        names::join(&self.root, name)
    }

    /// The start of a script that works in the root.
    pub fn enter(&self) -> Request {
        Request::new(if self.follows { "_follow=-L; enter" } else { "enter" })
            .path(&self.root)
            .code("|| exit;")
    }

    fn garbled(&self) -> Error {
        garbled(self.crew.target())
    }

    /// The stamps of the root and of those of the names that exist.
    pub fn look<'n>(&self, names: impl IntoIterator<Item = &'n [u8]>) -> Result<Listing> {
        self.seen(self.start_looking(names)?)
    }

    pub fn seen(&self, asked: Sent) -> Result<Listing> {
        self.listing(&self.crew.wait(asked)?.data).map(|(_, listing)| listing)
    }

    /// The first half of [`Remote::look`].
    pub fn start_looking<'n>(&self, names: impl IntoIterator<Item = &'n [u8]>) -> Result<Sent> {
        let squeeze = self.crew.squeeze();
        let request = Request::new(if self.follows { "_follow=-L;" } else { "" })
            .list([&b""[..]].into_iter().chain(names), squeeze);
        let request = request
            .code("| { date +%s; if cd -P")
            .path(&self.root)
            .code("2>/dev/null; then look; else cat >/dev/null; fi; }");
        self.crew.send(request.squeeze(squeeze))
    }

    /// The lines before the stamps, and the stamps.
    pub fn listing<'t>(&self, text: &'t [u8]) -> Result<(&'t str, Listing)> {
        let (head, all) = listing::parse(text);
        let (mut listing, mut home) = (Listing { seen_at: seen_at(head), ..Listing::default() }, None);
        for seen in all {
            let Seen { name, stamp, device } = seen.ok_or_else(|| self.garbled())?;
            if *home.get_or_insert(device) != device && stamp.is_directory() {
                listing.foreign.insert(name.clone());
            }
            listing.stamps.insert(name, stamp);
        }
        Ok((std::str::from_utf8(head).map_err(|_| self.garbled())?, listing))
    }

    /// All at and below what `glob`, which is shell code, expands to in the root. Without a root there is nothing.
    /// With `minutes`, what has not changed for longer may be missing.
    pub fn walk(&self, glob: &[u8], minutes: Option<i64>) -> Result<Tree> {
        let mut request = Request::new("[ -e").path(&self.root).code("] || exit 0; enter").path(&self.root);
        request = request
            .code("|| exit;")
            .code(minutes.map(|minutes| format!("recent {minutes};")).unwrap_or_default());
        request = request.code("set +f; { date +%s; walk ");
        request.script.extend(glob);
        let reply = self
            .crew
            .ask(Request { most: FILES * 400, ..request.code("; }").squeeze(self.crew.squeeze()) })?;
        let (head, all) = listing::parse(&reply.data);
        let mut entries = Vec::new();
        for seen in all {
            let Seen { name, stamp, .. } = seen.ok_or_else(|| self.garbled())?;
            entries.extend((!name.is_empty()).then_some(Entry { name, stamp, frozen: None }));
            if entries.len() > FILES {
                return Err(too_many(&self.root));
            }
        }
        entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        entries.dedup_by(|one, other| one.name == other.name);
        Ok(Tree {
            entries,
            seen_at: seen_at(head),
            trouble: Some(reply.said).filter(|said| !said.is_empty()),
        })
    }

    pub fn piece(&self, name: &[u8], chunk: u64) -> Request {
        self.enter().code("piece").names([name]).code(format!("{} {CHUNK_MIB}", chunk * CHUNK_MIB))
    }

    /// The digests of the chunks in the first so many bytes of each file, by the file's number and the chunk's.
    pub fn first_chunks<'n>(
        &self,
        files: impl Iterator<Item = (usize, &'n [u8], u64)>,
    ) -> Result<HashMap<(usize, u64), Digest>> {
        let each = |(number, name, bytes): (usize, &'n [u8], u64)| {
            (0..bytes.div_ceil(CHUNK)).map(move |chunk| ((number, chunk), (name, chunk)))
        };
        let (keys, chunks): (Vec<_>, Vec<_>) = files.flat_map(each).unzip();
        Ok(keys
            .into_iter()
            .zip(self.chunk_digests(&chunks)?)
            .filter_map(|(key, digest)| Some((key, digest?)))
            .collect())
    }

    fn chunk_digests(&self, chunks: &[(&[u8], u64)]) -> Result<Vec<Option<Digest>>> {
        let (digests, numbered) =
            (Mutex::new(vec![None; chunks.len()]), chunks.iter().enumerate().collect::<Vec<_>>());
        self.crew.share(
            &numbered,
            |(_, (name, chunk))| Ok(Some(self.piece(name, *chunk).code("| sha256sum"))),
            |(position, _), reply| {
                digests.lock()[*position] = digest_in(&reply.data);
                Ok(())
            },
        )?;
        Ok(digests.into_inner())
    }

    /// The digests of those of these files and links that can be read.
    pub fn digests(&self, files: &[(&[u8], Stamp)]) -> Result<Vec<Option<Digest>>> {
        let (mark, digests) = (Mark::new()?, Mutex::new(vec![None; files.len()]));
        let (small, large): (Vec<_>, Vec<_>) = jobs(files.iter().copied().enumerate(), BATCH)
            .into_iter()
            .partition(|job| matches!(job, Job::Batch(_)));
        let of = |job: &Job| job.members().iter().map(|position| files[*position]).collect::<Vec<_>>();
        let prepare = |job: &Job| {
            Ok(Some(match &of(job)[..] {
                links @ [(_, stamp), ..] if stamp.is_link() => self.fetch(&mark, links, None),
                files => self.enter().code("hashes sha256sum").names(files.iter().map(|(name, _)| *name)),
            }))
        };
        let separator = Algorithm::Sha256.format_null_device_line();
        self.crew.share(&small, prepare, |job, reply| {
            let found: Vec<_> = match &of(job)[..] {
                links @ [(_, stamp), ..] if stamp.is_link() => self
                    .fetched(&mark, links, &reply)?
                    .into_iter()
                    .map(|link| Some(content::hash(link.ok()?.content)))
                    .collect(),
                files => Some(pieces(&reply.data, separator.as_bytes()))
                    .filter(|lines| lines.len() == files.len() + 1)
                    .ok_or_else(|| self.garbled())?
                    .into_iter()
                    .map(digest_in)
                    .collect(),
            };
            let mut digests = digests.lock();
            job.members().iter().zip(found).for_each(|(position, digest)| digests[*position] = digest);
            Ok(())
        })?;
        let chunks: Vec<_> = large.iter().map(|job| (files[job.members()[0]].0, job.chunk())).collect();
        let (mut found, mut digests) = (self.chunk_digests(&chunks)?.into_iter(), digests.into_inner());
        for file in large.chunk_by(|one, other| one.members() == other.members()) {
            let own: Vec<_> = found.by_ref().take(file.len()).collect();
            digests[file[0].members()[0]] =
                own.into_iter().collect::<Option<Vec<_>>>().map(|own| content::combine(&own));
        }
        Ok(digests)
    }

    /// Asks for small files, or for links.
    pub fn fetch(&self, mark: &Mark, files: &[(&[u8], Stamp)], squeeze: Squeeze) -> Request {
        let kind = if files.iter().all(|(_, stamp)| stamp.is_link()) { "links" } else { "cat" };
        self.enter()
            .code(format!("fetch {} {kind}", mark.0))
            .names(files.iter().map(|(name, _)| *name))
            .squeeze(squeeze)
    }

    /// Parses and verifies the reply to [`Remote::fetch`]. Returns each file, or the reason why it failed.
    pub fn fetched<'r>(
        &self,
        mark: &Mark,
        files: &[(&[u8], Stamp)],
        reply: &'r Reply,
    ) -> Result<Vec<Result<Fetched<'r>, String>>> {
        let sections = pieces(&reply.data, format!("M={}\0", mark.0).as_bytes());
        let [before, contents @ .., checksums, after] = &sections[..] else { return Err(self.garbled()) };
        if contents.len() != files.len() {
            return Err(self.garbled());
        }
        let algorithm = self.crew.algorithm();
        let are_links = files.iter().all(|(_, stamp)| stamp.is_link());
        let separator = if are_links { "\n".into() } else { algorithm.format_null_device_line() };
        let checksum_lines = pieces(checksums, separator.as_bytes());
        let before = self.listing(before)?.1.stamps;
        let after = self.listing(after)?.1.stamps;
        let verify_file = |(index, &(name, listed)): (usize, &(&[u8], Stamp))| {
            let content = contents[index];
            let (&stamp, &last_stamp) = before.get(name).zip(after.get(name)).ok_or(CHANGED)?;
            let is_growing = content::has_grown(stamp, last_stamp);
            if !stamp.is_file() || stamp.is_link() != listed.is_link() || (stamp != last_stamp && !is_growing)
            {
                return Err(CHANGED.into());
            }
            let verified = if is_growing {
                content.get(..stamp.size as usize)
            } else {
                let has_checksum =
                    || checksum_lines.get(index).is_some_and(|line| algorithm.matches_line(line, content));
                (stamp.size == content.len() as u64 && has_checksum()).then_some(content)
            };
            match verified {
                Some(content) => Ok(Fetched { stamp, content, is_growing }),
                None if !reply.said.is_empty() => Err(format!("it cannot be read ({})", reply.said)),
                None if is_growing => Err(CHANGED.into()),
                None => Err(CHECKSUM_MISMATCH.into()),
            }
        };
        Ok(files.iter().enumerate().map(verify_file).collect())
    }
}

/// Text that no file holds.
pub(crate) struct Mark(String);

impl Mark {
    pub fn new() -> Result<Self> {
        Ok(Self(runward_core::random_text(24)?))
    }
}

fn seen_at(head: &[u8]) -> i64 {
    String::from_utf8_lossy(head).trim().parse::<i64>().unwrap_or_default().saturating_mul(1_000_000_000)
}

fn pieces<'t>(text: &'t [u8], separator: &[u8]) -> Vec<&'t [u8]> {
    let mut from = 0;
    let ends = memmem::find_iter(text, separator).chain([text.len()]);
    ends.map(|end| &text[std::mem::replace(&mut from, end + separator.len())..end]).collect()
}

/// GNU's sha256sum starts a line with a backslash if the name needs escapes.
fn digest_in(line: &[u8]) -> Option<Digest> {
    hex::decode(line.strip_prefix(b"\\").unwrap_or(line).get(..64)?).ok()?.try_into().ok()
}
