//! Messages between the sandbox, the launcher and a container's init. All three are the same binary.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};

use super::{Bind, Exit, Leftover};

const DESCRIPTORS_MAX: usize = 8;
pub const PACKET_BYTES_MAX: usize = 1 << 16;

/// To the launcher, once its user namespace is mapped.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// Host folders, which the staging root shows as `/host/<index>`.
    pub folders: Vec<PathBuf>,
    pub launchers: usize,
}

/// To the launcher, with the init's end of the control socket. Paths are in the staging root.
#[derive(Serialize, Deserialize)]
pub struct Create {
    /// Topmost first.
    pub lower: Vec<PathBuf>,
    pub upper: PathBuf,
    pub work: PathBuf,
    pub binds: Vec<Bind>,
}

/// To the init, as lines of JSON. They follow one byte that carries stdout, stderr and the cgroup files to join.
#[derive(Serialize, Deserialize)]
pub enum Order {
    Start(Start),
    Extend { deadline: Duration },
    Stop { grace: Duration },
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: String,
    pub rlimits: Option<Rlimits>,
    pub file_bytes: u64,
    pub deadline: Option<Duration>,
    pub freeze_max: Duration,
    /// The last of the descriptors is then a socket, on which the init sends back a listener on this port.
    pub listen: Option<u16>,
    /// The third of the descriptors is then standard input.
    pub converses: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rlimits {
    pub data_bytes: u64,
    pub processes: u64,
    pub cpu_seconds: Option<u64>,
}

/// From the launcher or the init.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready,
    Failed(String),
    Ended(Exit, Vec<Leftover>),
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// The reading of the clock that all these processes share.
pub fn monotonic_now() -> Duration {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    Duration::try_from(now).unwrap_or_default()
}

pub fn monotonic(at: Instant) -> Duration {
    // In this order, a pause between the two readings makes the deadline earlier and never later.
    let now = monotonic_now();
    now + at.saturating_duration_since(Instant::now())
}

pub fn send(socket: impl AsFd, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(descriptors));
    }
    rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Returns the number of bytes received, which is 0 once the peer is gone.
pub fn receive(socket: impl AsFd, buffer: &mut [u8], flags: RecvFlags) -> io::Result<(usize, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, flags | RecvFlags::CMSG_CLOEXEC)?;
    let mut descriptors = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            descriptors.extend(rights);
        }
    }
    Ok((received.bytes, descriptors))
}
