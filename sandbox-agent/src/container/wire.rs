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

use super::{Bind, Enforcement, Exit, Input, Leftover, Limits, Probe, Reading, Usage, User};

const DESCRIPTORS_MAX: usize = 8;
pub const PACKET_BYTES_MAX: usize = 1 << 16;

/// To the launcher, once its user namespace is mapped.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    /// Host folders, which the staging root shows as `/host/<index>`.
    pub folders: Vec<PathBuf>,
    pub launchers: usize,
    pub has_many_ids: bool,
}

/// To the launcher, with the init's end of the control socket and then any namespaces to join. Paths are in the staging
/// root.
#[derive(Serialize, Deserialize)]
pub struct Create {
    /// Topmost first.
    pub lower: Vec<PathBuf>,
    pub upper: PathBuf,
    pub work: PathBuf,
    pub binds: Vec<Bind>,
}

/// To the init, as lines of JSON. Each up to the start follows one byte that carries descriptors.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// These two come with a socket, on which the init sends back what it has opened.
    OpenNetwork,
    ShareNamespaces,
    /// It comes with stdout, stderr, any socket for input, the cgroup files to join, and any socket on which to send
    /// back a terminal.
    Start(Box<Start>),
    Extend {
        deadline: Duration,
    },
    Stop {
        grace: Duration,
    },
    TakeUsage,
}

/// A [`super::Process`], with all its variables and with times of the shared clock.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub user: User,
    pub cwd: String,
    pub own_folders: Vec<String>,
    pub limits: Limits,
    pub neighbours_pids: u64,
    pub enforcement: Enforcement,
    pub deadline: Option<Duration>,
    pub freeze_max: Duration,
    pub input: Input,
    pub probe: Option<Probe>,
}

/// From the launcher or the init.
#[derive(Serialize, Deserialize)]
pub enum Report {
    Ready,
    Failed(String),
    Reading(Reading),
    Usage(Usage),
    Ended(Ending),
}

#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub exit: Exit,
    pub leftovers: Vec<Leftover>,
    /// Its cgroup stays charged with shared memory until the kernel has taken the container apart.
    pub holds_memory: bool,
}

impl From<Exit> for Ending {
    fn from(exit: Exit) -> Self {
        Self { exit, leftovers: Vec::new(), holds_memory: false }
    }
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    Ok(bytes)
}

/// Whoever asked may have given up, and then nobody is left to tell.
pub fn report_failure(socket: impl AsFd, error: &crate::Error) {
    let _ = line(&Report::Failed(error.to_string())).and_then(|line| send(socket, &line, &[]));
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
