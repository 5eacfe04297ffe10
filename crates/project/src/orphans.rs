//! Finds the entries of a state directory that nothing refers to.

use std::collections::BTreeSet;
use std::fs::{self, DirEntry};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use runward_core::{Id, OrphanFilter};

/// The ids of the entries `ID` and `ID.EXTENSION` in `directory` that `is_orphan` selects.
pub fn list_orphan_ids(directory: &Path, is_orphan: OrphanFilter<'_>) -> BTreeSet<Id> {
    let select_id = |entry: DirEntry| {
        let id = entry.path().file_stem()?.to_str()?.parse().ok()?;
        is_orphan(&id, entry.metadata().ok()?.mtime()).then_some(id)
    };
    fs::read_dir(directory).into_iter().flatten().flatten().filter_map(select_id).collect()
}
