//! What a container's init does while its task runs: it reaps, takes orders, and keeps to the deadline.
//!
//! At the deadline every process is stopped where it is. A later deadline lets them go on.

use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions};

use super::init::{next_order, signal_all};
use super::leftovers::{GRACE, Leftovers};
use super::wire::{Order, Start, monotonic_now};
use super::{Exit, Leftover};

/// A process can have a timer send it SIGCONT.
const STOP_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub struct Supervision<'a> {
    orders: BufReader<&'a UnixStream>,
    /// Readable when a child has ended.
    children: OwnedFd,
    deadline: Option<Duration>,
    freeze_max: Duration,
    is_frozen: bool,
    kill_at: Option<Duration>,
    /// Once the first process has succeeded: the others, and when their grace is over.
    leftovers: Option<(Leftovers, Duration)>,
}

impl<'a> Supervision<'a> {
    pub fn new(start: &Start, orders: BufReader<&'a UnixStream>, children: OwnedFd) -> Self {
        let Start { deadline, freeze_max, .. } = *start;
        Self { orders, children, deadline, freeze_max, is_frozen: false, kill_at: None, leftovers: None }
    }

    /// Before the task starts. Returns how it ends if it never may.
    pub fn wait_until_it_may_run(&mut self) -> io::Result<Option<Exit>> {
        loop {
            let ending = self.keep_time(monotonic_now());
            if ending.is_some() || !self.is_frozen {
                return Ok(ending);
            }
            self.wait()?;
        }
    }

    /// Returns the processes that are about to be killed though the first has succeeded.
    pub fn until_it_ends(&mut self, task: Pid) -> io::Result<(Exit, Vec<Leftover>)> {
        loop {
            if let Some(exit) = self.reap(task)? {
                return Ok((exit, Vec::new()));
            }
            let now = monotonic_now();
            if let Some(exit) = self.keep_time(now) {
                return Ok((exit, Vec::new()));
            }
            if let Some((leftovers, _)) = self.leftovers.as_ref().filter(|_| self.kill_at.is_some()) {
                return Ok((Exit::Code(0), leftovers.describe()));
            }
            if let Some((leftovers, until)) = self.leftovers.as_mut().filter(|(_, until)| *until <= now) {
                if !self.is_frozen && !leftovers.extend() {
                    return Ok((Exit::Code(0), leftovers.describe()));
                }
                *until = now + GRACE;
            }
            self.wait()?;
        }
    }

    fn reap(&mut self, task: Pid) -> io::Result<Option<Exit>> {
        let mut has_just_succeeded = false;
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Err(Errno::CHILD) => return Ok(Some(Exit::Code(0))),
                Err(cause) => return Err(cause.into()),
                Ok(None) => break,
                Ok(Some((pid, status))) if pid == task && self.leftovers.is_none() => {
                    let signal = Exit::Signal(status.terminating_signal().unwrap_or(0));
                    let exit = status.exit_status().map_or(signal, Exit::Code);
                    if !exit.is_success() || self.kill_at.is_some() {
                        return Ok(Some(exit));
                    }
                    has_just_succeeded = true;
                }
                Ok(Some(_)) => {}
            }
        }
        if has_just_succeeded {
            self.leftovers = Some((Leftovers::begin(), monotonic_now() + GRACE));
        }
        Ok(None)
    }

    fn keep_time(&mut self, now: Duration) -> Option<Exit> {
        if self.deadline.is_some_and(|at| at + self.freeze_max <= now) {
            return Some(Exit::DeadlinePassed);
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            return Some(Exit::Signal(libc::SIGKILL));
        }
        let was_frozen = std::mem::replace(&mut self.is_frozen, self.deadline.is_some_and(|at| at <= now));
        if self.is_frozen {
            signal_all(libc::SIGSTOP);
        } else if was_frozen {
            signal_all(libc::SIGCONT);
            self.leftovers = self.leftovers.take().map(|(leftovers, _)| (leftovers, now + GRACE));
        }
        None
    }

    /// Until an order comes, a child ends or something is due.
    fn wait(&mut self) -> io::Result<()> {
        if self.orders.buffer().is_empty() {
            let now = monotonic_now();
            let of_the_lease = if self.is_frozen { Some(now + STOP_AGAIN_AFTER) } else { self.deadline };
            let due = [of_the_lease, self.kill_at, self.leftovers.as_ref().map(|(_, until)| *until)];
            let timeout =
                due.into_iter().flatten().min().and_then(|at| Timespec::try_from(at.saturating_sub(now)).ok());
            let mut sources =
                [PollFd::new(self.orders.get_ref(), PollFlags::IN), PollFd::new(&self.children, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, timeout.as_ref()))?;
            if sources[0].revents().is_empty() {
                // Empty when it was the timeout that ended the wait.
                let _ = rustix::io::read(&self.children, &mut [0; 1024]);
                return Ok(());
            }
        }
        match next_order(&mut self.orders)? {
            Order::Extend { deadline } => self.deadline = Some(deadline),
            Order::Stop { grace } => {
                // Once the first process has succeeded, this only ends the grace of the others.
                if self.leftovers.is_none() {
                    signal_all(libc::SIGTERM);
                }
                self.kill_at.get_or_insert(monotonic_now() + grace);
            }
            Order::Start(_) => return Err(io::ErrorKind::InvalidData.into()),
        }
        Ok(())
    }
}
