//! An empty file for each command that was requested on a node. After a loss of the database, these files tell the
//! runs of this state directory from those of the account's other clients.

use std::fs;
use std::io;
use std::path::PathBuf;

use runward_core::{Id, Kind, Run};

use crate::files::open_private_file;
use crate::logs::unless_missing;

pub(crate) struct RunMarkers {
    pub directory: PathBuf,
}

impl RunMarkers {
    /// A failure is ignored: the run can still be adopted by its id.
    pub fn add(&self, run: &Run) {
        if run.action.kind == Kind::Command && run.action.sandbox.is_none() && !run.is_foreign {
            drop(open_private_file(&self.directory.join(run.id.as_str())));
        }
    }

    pub fn contains(&self, run_id: &Id) -> bool {
        self.directory.join(run_id.as_str()).exists()
    }

    pub fn remove(&self, run_id: &Id) -> io::Result<()> {
        unless_missing(fs::remove_file(self.directory.join(run_id.as_str())))
    }
}
