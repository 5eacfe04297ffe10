//! A [`runward_core::Store`] in one private directory: records and the evidence chain in SQLite, output in plain
//! files. With it comes the [`SystemClock`].

mod audit;
mod checkpoint;
mod clock;
mod configs;
mod database;
mod evidence;
mod failure;
mod files;
mod logs;
mod purge;
mod repair;
mod run_markers;
mod schema;
mod tokens;

pub use audit::{Audit, Verified};
pub use clock::SystemClock;
pub use configs::Accepted;
pub use database::SqliteStore;
pub use repair::{find_corruption, rebuild_database};
pub use tokens::Token;
