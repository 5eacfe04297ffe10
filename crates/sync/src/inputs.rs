//! The contents that a snapshot was made from. A pull of its outputs uses them as the common base.

use runward_project::Stamp;

use crate::content::{self, Digest};

const KEY_BYTES: usize = 4;

/// A short hash of one fact about an input file.
pub(crate) type Fingerprint = [u8; 12];

/// Hashes what is known of a file without reading it.
fn hash_metadata(name: &[u8], stamp: Stamp) -> Digest {
    content::hash(&[&stamp.plain_mode().to_le_bytes()[..], &stamp.size.to_le_bytes(), name].concat())
}

/// Starts with a hash of the name, mode and size, so that most other files are ruled out unread.
pub(crate) fn fingerprint_content(name: &[u8], stamp: Stamp, digest: Digest) -> Fingerprint {
    let key = hash_metadata(name, stamp);
    let value = content::hash(&[key, digest].concat());
    std::array::from_fn(|index| if index < KEY_BYTES { key[index] } else { value[index] })
}

/// Whether the file `name` has the mode and contents of an input. `inputs` is sorted.
pub(crate) fn is_input(
    inputs: &[Fingerprint],
    name: &[u8],
    stamp: Stamp,
    read_digest: impl FnOnce() -> Option<Digest>,
) -> bool {
    let key = hash_metadata(name, stamp);
    inputs.binary_search_by(|input| input[..KEY_BYTES].cmp(&key[..KEY_BYTES])).is_ok()
        && read_digest()
            .is_some_and(|digest| inputs.binary_search(&fingerprint_content(name, stamp, digest)).is_ok())
}
