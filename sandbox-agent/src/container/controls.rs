//! The caller's line to a container's init.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::RecvFlags;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest, Lines};
use tokio::net::UnixStream;
use tokio::sync::watch;

use super::cgroup::Cgroup;
use super::scratch::Scratch;
use super::wire::{self, Ending, Order, Report};
use super::{Exit, Leftover, Reading, Sandbox, Usage};
use crate::{Error, Result};

/// Dropping it kills the task.
pub struct Controls {
    pub(super) line: Option<Line>,
    /// Once the task has ended.
    pub leftovers: Vec<Leftover>,
}

pub(super) struct Line {
    socket: Lines<BufReader<UnixStream>>,
    pub cgroup: Option<Cgroup>,
    pub sandbox: Sandbox,
    pub readings: watch::Sender<Reading>,
    /// If it came while another report was awaited.
    ending: Option<Ending>,
    /// The files stay for as long as a process may use them.
    _scratch: Arc<Scratch>,
}

/// What an init sends back for an order that makes sockets or opens files.
pub(super) struct Handed {
    pub descriptors: Vec<OwnedFd>,
    /// Why any are missing.
    pub cause: String,
}

impl Controls {
    /// Waits until the task has ended and none of its processes is left. Readings come only meanwhile. It is safe to
    /// cancel.
    pub async fn wait(&mut self) -> Result<Exit> {
        let line = self.line.as_mut().ok_or_else(|| Error::Isolation("the task has already ended".to_owned()))?;
        let ended = line.ended().await;
        self.line = None;
        let Ending { exit, leftovers, .. } = ended?;
        self.leftovers = leftovers;
        Ok(exit)
    }

    /// Whether none of its processes is left.
    pub fn has_ended(&self) -> bool {
        self.line.is_none()
    }

    /// Whether a cgroup has killed any of its processes for its memory so far.
    pub fn ran_out_of_memory(&self) -> bool {
        self.line.as_ref().and_then(|line| line.cgroup.as_ref()).is_some_and(Cgroup::ran_out_of_memory)
    }

    /// What the task has used since the last call. Readings count from now on. `None` if it has ended.
    pub async fn take_usage(&mut self) -> Option<Usage> {
        let line = self.line.as_mut()?;
        line.send(&Order::TakeUsage).await.ok()?;
        match line.next_report().await.ok()? {
            Report::Usage(usage) => {
                line.readings.send_modify(|reading| reading.usage = Usage::default());
                return Some(usage);
            }
            Report::Ended(ending) => line.ending = Some(ending),
            _ => {}
        }
        None
    }

    pub async fn extend(&mut self, deadline: Instant) {
        self.order(&Order::Extend { deadline: wire::monotonic(deadline) }).await;
    }

    /// Sends SIGTERM to every process of the task, and SIGKILL to those that are left after `grace`.
    pub async fn stop(&mut self, grace: Duration) {
        self.order(&Order::Stop { grace }).await;
    }

    async fn order(&mut self, order: &Order) {
        if let Some(line) = &mut self.line {
            // An init that no longer listens has ended, as `wait` will tell.
            let _ = line.send(order).await;
        }
    }
}

impl Drop for Controls {
    fn drop(&mut self) {
        let (Some(mut line), Ok(runtime)) = (self.line.take(), tokio::runtime::Handle::try_current()) else { return };
        // The init takes the end of its orders as the word to kill, and still reports when that is done.
        let _ = rustix::net::shutdown(line.socket.get_ref().get_ref(), rustix::net::Shutdown::Write);
        runtime.spawn(async move { line.ended().await });
    }
}

impl Line {
    pub fn new(socket: UnixStream, sandbox: Sandbox, scratch: Arc<Scratch>) -> Self {
        let socket = BufReader::new(socket).lines();
        Self { socket, cgroup: None, sandbox, readings: Default::default(), ending: None, _scratch: scratch }
    }

    /// For an order up to the start.
    pub async fn send_with(&mut self, order: &Order, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
        let socket = self.socket.get_ref().get_ref();
        socket.async_io(Interest::WRITABLE, || wire::send(socket, &[0], descriptors)).await?;
        self.send(order).await
    }

    /// The same for an order that is answered with descriptors. The socket for those goes last.
    pub async fn ask(&mut self, order: &Order, descriptors: &[BorrowedFd<'_>]) -> io::Result<Handed> {
        let (ours, theirs) = UnixStream::pair()?;
        self.send_with(order, &[descriptors, &[theirs.as_fd()]].concat()).await?;
        drop(theirs);
        let mut said = [0; 1024];
        let receive = || wire::receive(&ours, &mut said, RecvFlags::empty());
        let (length, descriptors) = ours.async_io(Interest::READABLE, receive).await?;
        Ok(Handed { descriptors, cause: String::from_utf8_lossy(&said[..length]).trim().to_owned() })
    }

    async fn ended(&mut self) -> Result<Ending> {
        let mut ending = loop {
            if let Some(ending) = self.ending.take() {
                break ending;
            }
            if let Report::Ended(ending) = self.next_report().await? {
                break ending;
            }
        };
        if let Some((cgroup, cgroups)) = self.cgroup.take().zip(self.sandbox.0.cgroups.as_ref()) {
            // Whichever process was killed, and whatever the first made of that.
            if matches!(ending.exit, Exit::Code(_) | Exit::Signal(_)) && cgroup.ran_out_of_memory() {
                ending.exit = Exit::OutOfMemory;
            }
            if !ending.holds_memory {
                cgroups.give_back(cgroup);
            }
        }
        Ok(ending)
    }

    async fn send(&mut self, order: &Order) -> io::Result<()> {
        self.socket.get_mut().write_all(&wire::line(order)?).await
    }

    /// Readings are passed on, and not returned.
    pub async fn next_report(&mut self) -> Result<Report> {
        loop {
            let line = self.socket.next_line().await.ok().flatten().unwrap_or_default();
            match serde_json::from_str(&line) {
                Ok(Report::Reading(reading)) => drop(self.readings.send_replace(reading)),
                Ok(Report::Failed(cause)) => {
                    return Err(Error::Isolation(format!("cannot create a container: {cause}")));
                }
                Ok(report) => return Ok(report),
                Err(_) => return Err(Error::Isolation("the container's init was killed".to_owned())),
            }
        }
    }
}
