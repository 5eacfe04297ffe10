//! Another system lacks these calls. It never gets to them, since no sandbox is planned there.

use std::ffi::CStr;
use std::io::{self, ErrorKind::Unsupported};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use crate::wire::Received;

pub(crate) fn total_memory() -> u64 {
    0
}

pub(crate) fn mount_overlay(_: &str, _: &CStr) -> io::Result<()> {
    Err(Unsupported.into())
}

pub(crate) fn forbid_tracing() -> io::Result<()> {
    Err(Unsupported.into())
}

pub(crate) fn mark_process(_: [u64; 2]) {}

pub(crate) fn name_senders(_: &UnixStream) -> io::Result<()> {
    Err(Unsupported.into())
}

pub(crate) fn send(_: &UnixStream, _: u8, _: &[BorrowedFd<'_>]) -> io::Result<()> {
    Err(Unsupported.into())
}

pub(crate) fn receive(_: &UnixStream) -> io::Result<Received> {
    Err(Unsupported.into())
}
