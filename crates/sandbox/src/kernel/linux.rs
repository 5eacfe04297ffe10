//! The calls that only Linux has.

use std::ffi::CStr;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use rustix::mount::{MountFlags, mount};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};
use rustix::process::{DumpableBehavior, Resource, Rlimit, getrlimit, set_dumpable_behavior, setrlimit};

use crate::wire::Received;

pub(crate) fn total_memory() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

pub(crate) fn mount_overlay(at: &str, options: &CStr) -> io::Result<()> {
    Ok(mount("overlay", at, "overlay", MountFlags::empty(), options)?)
}

pub(crate) fn forbid_tracing() -> io::Result<()> {
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Sets RLIMIT_LOCKS. An inherited hard limit is the marker of an enclosing run, and stays.
pub(crate) fn mark_process([soft_limit, hard_limit]: [u64; 2]) {
    let maximum = getrlimit(Resource::Locks).maximum.or(Some(hard_limit));
    // Under a lower hard limit, the command's processes are still found by their environment and session.
    _ = setrlimit(Resource::Locks, Rlimit { current: Some(soft_limit), maximum });
}

/// Has [`receive`] tell who sent each message.
pub(crate) fn name_senders(stream: &UnixStream) -> io::Result<()> {
    Ok(rustix::net::sockopt::set_socket_passcred(stream, true)?)
}

pub(crate) fn send(stream: &UnixStream, byte: u8, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(descriptors));
    rustix::net::sendmsg(stream, &[IoSlice::new(&[byte])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(crate) fn receive(stream: &UnixStream) -> io::Result<Received> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3), ScmCredentials(1))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let read = || {
        rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut byte)], &mut control, RecvFlags::CMSG_CLOEXEC)
    };
    if rustix::io::retry_on_intr(read)?.bytes == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let mut received = Received { byte: byte[0], descriptors: Vec::new(), sender: None };
    for message in control.drain() {
        match message {
            RecvAncillaryMessage::ScmRights(descriptors) => received.descriptors.extend(descriptors),
            RecvAncillaryMessage::ScmCredentials(sender) => received.sender = Some(sender.pid.as_raw_pid()),
            _ => {}
        }
    }
    Ok(received)
}
