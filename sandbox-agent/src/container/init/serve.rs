//! The life of an init, from the creation of its container to its last report.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use libcontainer::oci_spec::runtime::Spec;
use libcontainer::workload::{Executor, ExecutorError, ExecutorValidationError};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::RecvFlags;
use rustix::process::{DumpableBehavior, PidfdFlags, Signal};

use seccompiler::BpfProgram;

use super::spawn::Spawner;
use super::supervision::Supervision;
use super::{link, mounts, system};
use crate::container::wire::{self, Order, Report};
use crate::container::{BuiltIn, PROXY_PORT};
use crate::error::Context;

#[derive(Clone)]
pub struct Init {
    control: RawFd,
    processors: Option<Arc<OwnedFd>>,
    pub has_many_ids: bool,
    /// A pidfd. From its own PID namespace, the init has no other sight of its parent.
    launcher: Arc<OwnedFd>,
    pub(super) deny_list: Arc<BpfProgram>,
    pub(super) programs: &'static [BuiltIn],
}

impl Executor for Init {
    /// Runs before libcontainer calls the container created, so a failure here is the launcher's to report.
    fn validate(&self, _: &Spec) -> Result<(), ExecutorValidationError> {
        self.set_up()
            .map_err(|error| ExecutorValidationError::ArgValidationError(format!("cannot set up the init: {error}")))
    }

    fn exec(&self, _: &Spec) -> Result<(), ExecutorError> {
        let served = system::keep_only(self.control).and_then(|control| self.serve(&control));
        system::exit(served.is_err().into())
    }
}

impl Init {
    /// Call it in the launcher that will be its parent.
    pub fn new(deny_list: BpfProgram, has_many_ids: bool, programs: &'static [BuiltIn]) -> crate::Result<Self> {
        let launcher =
            rustix::process::pidfd_open(rustix::process::getpid(), PidfdFlags::empty()).doing("watch the launcher")?;
        Ok(Self {
            control: -1,
            processors: None,
            has_many_ids,
            launcher: launcher.into(),
            deny_list: deny_list.into(),
            programs,
        })
    }

    /// The init of one container, which takes its orders on this socket, and has this mount of the host's processors.
    pub fn of_a_container(&self, control: RawFd, processors: OwnedFd) -> Self {
        Self { control, processors: Some(processors.into()), ..self.clone() }
    }

    fn set_up(&self) -> io::Result<()> {
        link::raise_loopback()?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        let processors = self.processors.as_ref().ok_or(io::ErrorKind::InvalidInput)?;
        mounts::complete(processors.as_fd(), self.has_many_ids)?;
        // Until `exec` above, nothing else would end a container whose launcher died.
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if rustix::event::poll(&mut [PollFd::new(&self.launcher, PollFlags::IN)], Some(&Timespec::default()))? > 0 {
            return Err(io::Error::other("its launcher has died already"));
        }
        Ok(())
    }

    fn serve(&self, mut control: &UnixStream) -> io::Result<()> {
        rustix::process::set_parent_process_death_signal(None)?;
        control.write_all(&wire::line(&Report::Ready)?)?;
        let mut orders = BufReader::new(control);
        let spawner = loop {
            let (_, mut descriptors) = wire::receive(control, &mut [0], RecvFlags::empty())?;
            let mut made = Vec::new();
            let done = match next_order(&mut orders)? {
                Order::Start(start) => break Spawner::new(self, *start, descriptors),
                Order::OpenNetwork => open_network(&mut made),
                Order::ShareNamespaces => open_namespaces(&mut made),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            };
            let cause = done.err().map(|cause| cause.to_string()).unwrap_or_default();
            hand_over(descriptors.pop(), &made, &cause)?;
        };
        Supervision::new(spawner, orders)?.run()
    }
}

/// Fails once the sandbox is gone.
pub fn next_order(orders: &mut impl BufRead) -> io::Result<Order> {
    let mut line = String::new();
    orders.read_line(&mut line)?;
    Ok(serde_json::from_str(&line)?)
}

/// Answers an order on the socket that came with it.
pub fn hand_over(socket: Option<OwnedFd>, made: &[OwnedFd], cause: &str) -> io::Result<()> {
    let made: Vec<_> = made.iter().map(AsFd::as_fd).collect();
    wire::send(socket.ok_or(io::ErrorKind::InvalidInput)?, format!("{cause}\n").as_bytes(), &made)
}

fn open_network(made: &mut Vec<OwnedFd>) -> io::Result<()> {
    made.push(TcpListener::bind((Ipv4Addr::LOCALHOST, PROXY_PORT))?.into());
    made.extend(link::create()?);
    Ok(())
}

fn open_namespaces(made: &mut Vec<OwnedFd>) -> io::Result<()> {
    made.push(File::open("/proc/self/ns/user")?.into());
    made.push(File::open("/proc/self/ns/net")?.into());
    Ok(())
}
