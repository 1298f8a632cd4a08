//! What a container's init does while its task runs: it reaps, takes orders, measures, and keeps to the deadline.
//!
//! At the deadline every process is stopped where it is. A later deadline lets them go on.

use std::io::{self, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::SendFlags;
use rustix::process::{Pid, WaitOptions, WaitStatus};

use super::leftovers::{GRACE, Leftovers};
use super::memory;
use super::meter::Meter;
use super::readiness::Readiness;
use super::serve::next_order;
use super::spawn::Spawner;
use super::system::{child_signals, signal_all};
use crate::container::wire::{self, Ending, Order, Report, monotonic_now};
use crate::container::{Exit, Reading};

/// A process can have a timer send it SIGCONT.
const STOP_AGAIN_AFTER: Duration = Duration::from_millis(100);

pub struct Supervision<'a> {
    spawner: Spawner,
    orders: BufReader<&'a UnixStream>,
    /// Readable when a child has ended.
    children: OwnedFd,
    deadline: Option<Duration>,
    is_frozen: bool,
    kill_at: Option<Duration>,
    /// How the first process has ended, once it has.
    exit: Option<Exit>,
    /// Once the first process has succeeded by itself: the others, and when their grace is over.
    leftovers: Option<(Leftovers, Duration)>,
    readiness: Option<Readiness>,
    meter: Meter,
    reported: Reading,
}

impl<'a> Supervision<'a> {
    pub fn new(spawner: Spawner, orders: BufReader<&'a UnixStream>) -> io::Result<Self> {
        Ok(Self {
            orders,
            children: child_signals()?,
            deadline: spawner.start().deadline,
            is_frozen: false,
            kill_at: None,
            exit: None,
            leftovers: None,
            readiness: spawner.start().probe.clone().map(Readiness::new),
            meter: Meter::new(spawner.start()),
            reported: Reading::default(),
            spawner,
        })
    }

    /// Returns once no process of the task is left, and that has been reported.
    pub fn run(mut self) -> io::Result<()> {
        let mut ending = self.until_it_ends().unwrap_or(Exit::Signal(libc::SIGKILL).into());
        signal_all(libc::SIGKILL);
        while rustix::process::wait(WaitOptions::empty()).err() != Some(Errno::CHILD) {}
        self.meter.finish(&ending.exit);
        ending.holds_memory = self.spawner.start().enforcement.memory && memory::bytes_that_outlast_processes() > 0;
        let reports = [wire::line(&Report::Reading(self.meter.reading))?, wire::line(&Report::Ended(ending))?];
        self.orders.get_mut().write_all(&reports.concat())
    }

    fn until_it_ends(&mut self) -> io::Result<Ending> {
        if let Some(exit) = self.wait_until_it_may_run()? {
            return Ok(exit.into());
        }
        let task = match self.spawner.spawn_task() {
            Ok(task) => task,
            Err(exit) => return Ok(exit.into()),
        };
        loop {
            if let Some(exit) = self.reap(task)? {
                return Ok(exit.into());
            }
            let now = monotonic_now();
            if let Some(exit) = self.keep_time(now).or_else(|| self.measure(now)) {
                return Ok(exit.into());
            }
            if let Some(ending) = self.end_of_grace(now) {
                return Ok(ending);
            }
            self.probe(now);
            self.report_reading()?;
            self.wait()?;
        }
    }

    /// Before the task starts. Returns how it ends if it never may.
    fn wait_until_it_may_run(&mut self) -> io::Result<Option<Exit>> {
        loop {
            let ending = self.keep_time(monotonic_now());
            if ending.is_some() || !self.is_frozen {
                return Ok(ending);
            }
            self.wait()?;
        }
    }

    fn reap(&mut self, task: Pid) -> io::Result<Option<Exit>> {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Err(Errno::CHILD) => return Ok(Some(self.exit.take().unwrap_or(Exit::Code(0)))),
                Err(cause) => return Err(cause.into()),
                Ok(None) => break,
                // A traced process stops instead, and one can make the init its tracer.
                Ok(Some((_, status))) if status.stopped() => {}
                Ok(Some((pid, status))) if pid == task && self.exit.is_none() => self.exit = Some(exit_of(status)),
                Ok(Some((pid, status))) => self.reap_probe(pid, status),
            }
        }
        // When a task is stopped, the others have their grace however the first has ended.
        if self.kill_at.is_some() || self.leftovers.is_some() {
            return Ok(None);
        }
        if self.exit.as_ref().is_some_and(Exit::is_success) {
            self.leftovers = Some((Leftovers::begin(), monotonic_now() + GRACE));
            return Ok(None);
        }
        Ok(self.exit.take())
    }

    /// Names the processes that are about to be killed though the first has succeeded.
    fn end_of_grace(&mut self, now: Duration) -> Option<Ending> {
        let (leftovers, until) = self.leftovers.as_mut()?;
        let is_due = *until <= now;
        if self.kill_at.is_some() || (is_due && !self.is_frozen && !leftovers.extend()) {
            return Some(Ending { leftovers: leftovers.describe(), ..Exit::Code(0).into() });
        }
        if is_due {
            *until = now + GRACE;
        }
        None
    }

    fn keep_time(&mut self, now: Duration) -> Option<Exit> {
        if self.deadline.is_some_and(|at| at + self.spawner.start().freeze_max <= now) {
            return Some(Exit::DeadlinePassed);
        }
        if self.kill_at.is_some_and(|at| at <= now) {
            return Some(self.exit.take().unwrap_or(Exit::Signal(libc::SIGKILL)));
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

    fn measure(&mut self, now: Duration) -> Option<Exit> {
        if self.meter.next_look <= now { self.meter.check(self.next_duty(now)) } else { None }
    }

    /// When it must next stop or kill the task, which no measuring may hold up.
    fn next_duty(&self, now: Duration) -> Duration {
        let of_the_lease = if self.is_frozen { Some(now + STOP_AGAIN_AFTER) } else { self.deadline };
        of_the_lease.into_iter().chain(self.kill_at).min().unwrap_or(Duration::MAX)
    }

    fn probe(&mut self, now: Duration) {
        let is_due = |readiness: &&mut Readiness| readiness.due <= now && !self.is_frozen;
        if self.readiness.as_mut().filter(is_due).is_some_and(|readiness| readiness.try_now(&self.spawner, now)) {
            self.become_ready();
        }
    }

    fn reap_probe(&mut self, pid: Pid, status: WaitStatus) {
        let was_the_probe = self.readiness.as_mut().is_some_and(|readiness| readiness.reaped(pid, monotonic_now()));
        if was_the_probe && exit_of(status).is_success() {
            self.become_ready();
        }
    }

    fn become_ready(&mut self) {
        self.readiness = None;
        self.meter.reading.is_ready = true;
    }

    /// It never waits, or a worker that is frozen would keep the init from its deadline.
    fn report_reading(&mut self) -> io::Result<()> {
        let reading = self.meter.reading;
        if reading == self.reported {
            return Ok(());
        }
        let line = wire::line(&Report::Reading(reading))?;
        // So short a line is sent whole or not at all.
        if rustix::net::send(self.orders.get_ref(), &line, SendFlags::DONTWAIT | SendFlags::NOSIGNAL).is_ok() {
            self.reported = reading;
        }
        Ok(())
    }

    fn next_due(&self, now: Duration) -> Duration {
        if self.is_frozen {
            return self.next_duty(now);
        }
        let end_of_grace = self.leftovers.as_ref().map(|(_, until)| *until);
        let next_probe = self.readiness.as_ref().map(|readiness| readiness.due);
        [Some(self.next_duty(now)), end_of_grace, next_probe].into_iter().flatten().fold(self.meter.next_look, Ord::min)
    }

    /// Until an order comes, a child ends or something is due. It takes all orders that wait, as only the last deadline
    /// among them counts.
    fn wait(&mut self) -> io::Result<()> {
        let now = monotonic_now();
        let mut timeout = self.next_due(now).saturating_sub(now);
        while self.has_an_order_within(timeout)? {
            self.take_order()?;
            timeout = Duration::ZERO;
        }
        // It is empty unless a child has ended.
        let _ = rustix::io::read(&self.children, &mut [0; 1024]);
        Ok(())
    }

    /// It also returns as soon as a child has ended.
    fn has_an_order_within(&self, timeout: Duration) -> io::Result<bool> {
        if !self.orders.buffer().is_empty() {
            return Ok(true);
        }
        let timeout = Timespec::try_from(timeout).ok();
        let mut sources =
            [PollFd::new(self.orders.get_ref(), PollFlags::IN), PollFd::new(&self.children, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut sources, timeout.as_ref()))?;
        Ok(!sources[0].revents().is_empty())
    }

    fn take_order(&mut self) -> io::Result<()> {
        match next_order(&mut self.orders)? {
            Order::Extend { deadline } => self.deadline = Some(deadline),
            Order::Stop { grace } => {
                // Once the first process has succeeded, this only ends the grace of the others.
                if self.leftovers.is_none() {
                    signal_all(libc::SIGTERM);
                }
                self.readiness = None;
                self.kill_at.get_or_insert(monotonic_now() + grace);
            }
            Order::TakeUsage => {
                let usage = Report::Usage(self.meter.take_usage(self.next_duty(monotonic_now())));
                self.report_reading()?;
                self.orders.get_mut().write_all(&wire::line(&usage)?)?;
            }
            Order::Start(_) | Order::OpenNetwork | Order::ShareNamespaces => {
                return Err(io::ErrorKind::InvalidData.into());
            }
        }
        Ok(())
    }
}

fn exit_of(status: WaitStatus) -> Exit {
    status.exit_status().map_or(Exit::Signal(status.terminating_signal().unwrap_or(0)), Exit::Code)
}
