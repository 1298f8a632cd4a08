//! Makes the connections of one task, each through the guard.
//!
//! A task never learns a name's real addresses. It gets a stand-in, so that a connection to that still tells which name
//! was meant, and the guard can judge the name and connect to the addresses that it has checked.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use droveway_workflow::{Failure, code};
use indexmap::IndexSet;
use ipnet::Ipv4Net;
use rustix::net::sockopt;
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;
use url::Host;

use super::Guard;
use crate::notes::Note;

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// That of the container's own address. It is kept for benchmarks, so no real network uses it.
const OWN_RANGE: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 15);
const FIRST_STAND_IN: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);
const NAMES_MAX: usize = 65_000;

/// Each takes one of the worker's threads.
const LOOKUPS_AT_ONCE: usize = 16;
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);

/// A connection that the guard has allowed.
pub struct Server {
    pub stream: TcpStream,
    /// Keep it for as long as the task's side may have more to send.
    pub sending: TaskTrackerToken,
}

pub struct Dialer {
    lookups: Semaphore,
    senders: TaskTracker,
    guard: Guard,
    /// In the order of their stand-ins.
    names: Mutex<IndexSet<String>>,
    notes: mpsc::Sender<Note>,
}

impl Dialer {
    pub fn new(guard: Guard, notes: mpsc::Sender<Note>) -> Self {
        let lookups = Semaphore::new(LOOKUPS_AT_ONCE);
        Self { lookups, senders: TaskTracker::new(), guard, names: Mutex::default(), notes }
    }

    pub async fn until_nothing_is_being_sent(&self) {
        self.senders.close();
        self.senders.wait().await;
    }

    /// For the task's log.
    pub fn note(&self, line: String) {
        let _ = self.notes.try_send(Note::Remark(line));
    }

    fn names(&self) -> MutexGuard<'_, IndexSet<String>> {
        self.names.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Fails unless the name resolves and may be reached on some port.
    pub async fn stand_in_for(&self, name: &str) -> Result<Ipv4Addr, Failure> {
        let found = async {
            let _turn = self.lookups.acquire().await;
            let known = self.names().get_index_of(name);
            match known {
                Some(index) => Ok(index),
                None => self.guard.check_name(name).await.and_then(|()| self.add_name(name)),
            }
        };
        let index = found.await.inspect_err(|failure| self.note(failure.to_string()))?;
        Ok((FIRST_STAND_IN.to_bits() + index as u32).into())
    }

    fn add_name(&self, name: &str) -> Result<usize, Failure> {
        let mut names = self.names();
        if names.len() >= NAMES_MAX {
            return Err(Failure::new(code::EGRESS, format!("a task can look up at most {NAMES_MAX} names")));
        }
        Ok(names.insert_full(name.to_owned()).0)
    }

    fn host_of(&self, text: &str) -> Result<Host, Failure> {
        let host = match text.parse() {
            Ok(IpAddr::V6(address)) => Host::Ipv6(address),
            _ => Host::parse(text).map_err(|_| Failure::new(code::EGRESS, format!("{text:?} is not a host")))?,
        };
        let Host::Ipv4(address) = host else { return Ok(host) };
        let index = address.to_bits().wrapping_sub(FIRST_STAND_IN.to_bits());
        match self.names().get_index(index as usize) {
            Some(name) => Ok(Host::Domain(name.clone())),
            None if OWN_RANGE.contains(&address) => Err(Failure::new(
                code::EGRESS,
                format!("{address} is in the container's own range, and stands for no name"),
            )),
            None => Ok(host),
        }
    }

    pub async fn connect(&self, host: &str, port: u16) -> Result<Server, Failure> {
        let connected = async {
            let host = self.host_of(host)?;
            let mut cause = String::new();
            for address in self.guard.resolve(&host, port).await? {
                match connect_to(address).await {
                    Ok(stream) => return Ok(Server { stream, sending: self.senders.token() }),
                    Err(error) => cause = error.to_string(),
                }
            }
            Err(Failure::new(code::NETWORK, format!("cannot connect to {host}:{port}: {cause}")))
        };
        connected.await.inspect_err(|failure| self.note(failure.to_string()))
    }
}

async fn connect_to(address: SocketAddr) -> std::io::Result<TcpStream> {
    let server = tokio::time::timeout(CONNECT_PATIENCE, TcpStream::connect(address)).await??;
    server.set_nodelay(true)?;
    // The task's own keepalives are answered inside its container.
    sockopt::set_socket_keepalive(&server, true)?;
    sockopt::set_tcp_keepidle(&server, KEEPALIVE_AFTER)?;
    sockopt::set_tcp_keepintvl(&server, KEEPALIVE_INTERVAL)?;
    Ok(server)
}
