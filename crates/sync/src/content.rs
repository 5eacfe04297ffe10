//! Files in chunks, and their digests.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use runward_project::{Root, Stamp};
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::names::Name;

/// A file above this size is large: it travels in chunks, and resumes.
pub(crate) const CHUNK: u64 = CHUNK_MIB << 20;
pub(crate) const CHUNK_MIB: u64 = 4;
pub(crate) const CHANGED: &str = "it changed while it was being read";

/// The SHA-256 of a file or of a link's target, or for a large file that of its chunks' digests.
pub(crate) type Digest = [u8; 32];

/// A file, link or directory at the source.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: Name,
    pub stamp: Stamp,
    /// If its content was fixed beforehand.
    pub frozen: Option<Box<Frozen>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Frozen {
    pub digest: Digest,
    /// Where the parcel's spool has a copy.
    pub spooled: Option<u64>,
}

pub(crate) fn is_large(stamp: Stamp) -> bool {
    stamp.is_plain() && stamp.size > CHUNK
}

pub(crate) fn chunks(stamp: Stamp) -> u64 {
    if is_large(stamp) { stamp.size.div_ceil(CHUNK) } else { 1 }
}

pub(crate) fn chunk_length(size: u64, chunk: u64) -> usize {
    size.saturating_sub(chunk * CHUNK).min(CHUNK) as usize
}

pub(crate) fn hash(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

pub(crate) fn combine(chunks: &[Digest]) -> Digest {
    if let [only] = chunks { *only } else { hash(chunks.as_flattened()) }
}

/// The [`Digest`] of a file of any size with this `content`.
pub(crate) fn digest_content(content: &[u8]) -> Digest {
    combine(&content.chunks(CHUNK as usize).map(hash).collect::<Vec<_>>())
}

/// Whether the file was only appended to between the two stamps, as far as stamps can show.
pub(crate) fn has_grown(before: Stamp, after: Stamp) -> bool {
    before.is_plain() && before.mode == after.mode && before.inode == after.inode && before.size < after.size
}

/// One chunk of a local file, or a link's target, if that is still as `stamp` says.
pub(crate) fn read(root: &Root, path: &Path, stamp: Stamp, chunk: u64) -> io::Result<Vec<u8>> {
    let changed = || io::Error::other(CHANGED);
    let mut bytes = Vec::new();
    let after = if stamp.is_link() {
        root.read(path, stamp)
            .and_then(|mut target| target.read_to_end(&mut bytes))
            .map_err(|_| changed())?;
        root.stat(path)?
    } else {
        let file = root
            .open_file(path)
            .map_err(|error| if error.kind() == io::ErrorKind::NotFound { changed() } else { error })?;
        bytes = vec![0; chunk_length(stamp.size, chunk)];
        match file.read_exact_at(&mut bytes, chunk * CHUNK) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => None,
            read => read.and_then(|()| Ok(Some(rustix::fs::fstat(&file)?.into())))?,
        }
    };
    if after == Some(stamp) { Ok(bytes) } else { Err(changed()) }
}

pub(crate) fn digest(root: &Root, path: &Path, stamp: Stamp) -> io::Result<Digest> {
    let digests = (0..chunks(stamp)).map(|chunk| Ok(hash(&read(root, path, stamp, chunk)?)));
    Ok(combine(&digests.collect::<io::Result<Vec<_>>>()?))
}
