//! Tries a server's probe until it succeeds.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::spawn::Spawner;
use crate::container::Probe;

const PORT_INTERVAL: Duration = Duration::from_millis(20);
const COMMAND_INTERVAL: Duration = Duration::from_millis(200);
/// A command that takes longer is killed and tried again.
const COMMAND_PATIENCE: Duration = Duration::from_secs(10);

pub struct Readiness {
    probe: Probe,
    /// When to try again.
    pub due: Duration,
    command: Option<Pid>,
}

impl Readiness {
    pub fn new(probe: Probe) -> Self {
        Self { probe, due: Duration::ZERO, command: None }
    }

    /// Call it when it is due. Returns whether the server is ready; a command tells that only when it ends.
    pub fn try_now(&mut self, spawner: &Spawner, now: Duration) -> bool {
        match &self.probe {
            Probe::Started => true,
            Probe::Port(port) => {
                self.due = now + PORT_INTERVAL;
                let loopback = [IpAddr::from(Ipv4Addr::LOCALHOST), IpAddr::from(Ipv6Addr::LOCALHOST)];
                let accepts = |address| TcpStream::connect_timeout(&SocketAddr::new(address, *port), PORT_INTERVAL);
                // A socket whose own port happens to be that one connects to itself.
                let is_a_server = |stream: TcpStream| stream.local_addr().is_ok_and(|own| own.port() != *port);
                loopback.into_iter().any(|address| accepts(address).is_ok_and(is_a_server))
            }
            Probe::Command(argv) => {
                if let Some(late) = self.command {
                    // It has not been reaped, so the id is still its own.
                    let _ = rustix::process::kill_process(late, Signal::KILL);
                }
                self.command = spawner.spawn_probe(argv).ok();
                self.due = now + if self.command.is_some() { COMMAND_PATIENCE } else { COMMAND_INTERVAL };
                false
            }
        }
    }

    /// Returns whether this was the command, which is then tried again.
    pub fn reaped(&mut self, pid: Pid, now: Duration) -> bool {
        let is_the_command = self.command.take_if(|command| *command == pid).is_some();
        if is_the_command {
            self.due = now + COMMAND_INTERVAL;
        }
        is_the_command
    }
}
