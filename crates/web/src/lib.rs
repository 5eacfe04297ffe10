//! runward's dashboard and its shared server. Both are clients of the daemon, and decide nothing about a run.

mod actions;
mod body;
mod door;
mod listen;
mod meters;
mod own;
mod pages;
mod rate;
mod reply;
mod shared;
mod site;

pub use door::Ticket;
pub use own::Dashboard;
pub use shared::{Server, Settings};
