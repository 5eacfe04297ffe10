//! What can go wrong in the state directory, and how it is told.

use std::io;
use std::path::Path;

use runward_core::{Error, ErrorCode};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Database(#[from] rusqlite::Error),
    #[error("a record is damaged: {0}")]
    Record(#[from] serde_json::Error),
    #[error(transparent)]
    Told(#[from] Error),
}

impl Failure {
    pub fn is_corruption(&self) -> bool {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
        match self {
            Self::Database(error) => {
                matches!(error.sqlite_error_code(), Some(DatabaseCorrupt | NotADatabase))
            }
            Self::Record(_) => true,
            Self::Io(_) | Self::Told(_) => false,
        }
    }

    pub fn explain(self, directory: &Path) -> Error {
        let is_full = match self {
            Self::Told(error) => return error,
            Self::Io(ref error) => {
                matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            }
            Self::Database(ref error) => error.sqlite_error().is_some_and(|error| {
                error.code == rusqlite::ErrorCode::DiskFull
                    || error.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_SHMSIZE
            }),
            Self::Record(_) => false,
        };
        let directory = directory.display();
        if is_full {
            let fix = "Free some room there, for example with `runward gc`. Runs go on, and what is missing is fetched then.";
            Error::new(ErrorCode::DiskFull, format!("the local disk that holds {directory} is full"), fix)
        } else {
            let fix = match self.is_corruption() {
                true => {
                    "The database is corrupt. The operator repairs it with `runward recover`. Runs on nodes continue."
                }
                false => "Check that directory's owner, permissions and disk.",
            };
            Error::new(ErrorCode::Storage, format!("cannot use the state in {directory}: {self}"), fix)
        }
    }
}
