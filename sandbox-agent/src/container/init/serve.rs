//! The life of an init, from the creation of its container to its last report.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use rustix::net::RecvFlags;
use rustix::process::DumpableBehavior;
use rustix::thread::UnshareFlags;
use seccompiler::BpfProgram;

use super::spawn::Spawner;
use super::supervision::Supervision;
use super::{link, mounts, root, system};
use crate::container::wire::{self, Create, Order, Report};
use crate::container::{BuiltIn, PROXY_PORT};
use crate::error::Context;

const HOST_NAME: &[u8] = b"droveway";

#[derive(Clone)]
pub struct Init {
    pub has_many_ids: bool,
    pub deny_list: Arc<BpfProgram>,
    pub programs: &'static [BuiltIn],
}

impl Init {
    /// Call it as the first process of a PID namespace. `network` says whether it makes a network namespace too.
    pub fn run(&self, control: &OwnedFd, create: &Create, network: UnshareFlags) -> ! {
        if let Err(error) = self.set_up(create, network) {
            wire::report_failure(control, &error);
            system::exit(1);
        }
        let served = system::keep_only(control.as_raw_fd()).and_then(|control| self.serve(&control));
        system::exit(served.is_err().into())
    }

    fn set_up(&self, create: &Create, network: UnshareFlags) -> crate::Result<()> {
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable).doing("hide the init")?;
        let namespaces = network | UnshareFlags::NEWNS | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
        system::unshare(namespaces).doing("create a container's namespaces")?;
        rustix::system::sethostname(HOST_NAME).doing("set the host name")?;
        root::enter(create)?;
        mounts::complete(self.has_many_ids).doing("complete /dev and /proc")?;
        link::raise_loopback().doing("raise the loopback")?;
        // From here on it outlives its launcher.
        rustix::process::setsid().map(drop).doing("start a session")
    }

    fn serve(&self, mut control: &UnixStream) -> io::Result<()> {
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
