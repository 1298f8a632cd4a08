//! Plain TCP and DNS for programs that know no proxy.
//!
//! Every packet that leaves the container comes here. A connection's first segment waits until the dialer has reached
//! the server, so the task sees a refusal as one. From then on its segments go back into the container with other
//! addresses, to the relay's listener. The kernel thus speaks TCP at both ends, and no packet ever reaches the host's
//! network: only bytes pass between the relay's socket and the dialer's.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddrV4;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use droveway_sandbox::{GATEWAY_ADDRESS, Link, OWN_ADDRESS, RELAY_PORT};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::dialer::{Dialer, Server};
use super::flows::{Flows, State};
use super::packets::{Ends, Packet};
use super::relay::{relay, reset_on_drop};
use super::resolver;

/// Of one task. For any more, the first segment is dropped, and the task's kernel sends it again.
const CONNECTIONS_MAX: usize = 512;
const QUERIES_MAX: usize = 1024;
/// No query is larger, unless it is made to fill the worker's memory.
const QUERY_BYTES_MAX: usize = 4096;
const DNS_PORT: u16 = 53;
const RELAY: SocketAddrV4 = SocketAddrV4::new(OWN_ADDRESS, RELAY_PORT);
/// The task may have given up while the dialer was at work.
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const FRAME_BYTES_MAX: usize = 65_535 + 14;

struct Dialled {
    port: u16,
    first_segment: Packet,
    server: Option<Server>,
}

struct Gateway<'a> {
    frames: BorrowedFd<'a>,
    dialer: &'a Arc<Dialer>,
    flows: Flows,
    dialling: JoinSet<Dialled>,
    /// By port: the relays that wait for the task's side of their connection.
    awaited: HashMap<u16, oneshot::Sender<TcpStream>>,
    /// Each gives its port.
    relaying: JoinSet<u16>,
    answering: JoinSet<Option<Packet>>,
}

/// Returns only if the link breaks.
#[allow(unsafe_code)]
pub async fn serve(link: &Link, dialer: &Arc<Dialer>) -> io::Error {
    // SAFETY: the borrow keeps the descriptor open, and the same, for as long as the `AsyncFd` holds it.
    let readable = match unsafe { AsyncFd::register_with_interest(link.frames.as_fd(), Interest::READABLE) } {
        Ok(readable) => readable,
        Err(error) => return error.into(),
    };
    let mut gateway = Gateway {
        frames: link.frames.as_fd(),
        dialer,
        flows: Flows::default(),
        dialling: JoinSet::new(),
        awaited: HashMap::new(),
        relaying: JoinSet::new(),
        answering: JoinSet::new(),
    };
    let mut frame = vec![0; FRAME_BYTES_MAX];
    loop {
        tokio::select! {
            read = readable.async_io(Interest::READABLE, |frames| Ok(rustix::io::read(frames, &mut frame[..])?)) => {
                match read {
                    Ok(length) => gateway.take(&frame[..length]),
                    Err(error) => return error,
                }
            }
            accepted = link.relay.accept() => match accepted {
                Ok((client, peer)) if peer.ip() == GATEWAY_ADDRESS => gateway.accepted(client, peer.port()),
                Ok(_) => {}
                // The worker is out of descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            },
            Some(Ok(dialled)) = gateway.dialling.join_next() => gateway.dialled(dialled),
            Some(Ok(port)) = gateway.relaying.join_next() => gateway.end(port),
            Some(Ok(answer)) = gateway.answering.join_next() => gateway.send(answer),
        }
    }
}

impl Gateway<'_> {
    /// A frame that cannot be written is lost, as on any network.
    fn send(&self, packet: Option<Packet>) {
        if let Some(frame) = packet.and_then(|packet| packet.frame()) {
            let _ = rustix::io::write(self.frames, &frame);
        }
    }

    fn send_between(&self, ends: Ends, mut packet: Packet) {
        packet.ends = ends;
        self.send(Some(packet));
    }

    fn send_to_relay(&self, port: u16, segment: Packet) {
        self.send_between(Ends { from: SocketAddrV4::new(GATEWAY_ADDRESS, port), to: RELAY }, segment);
    }

    fn take(&mut self, frame: &[u8]) {
        let Some(packet) = Packet::read(frame) else { return };
        match packet.tcp {
            Some(_) if packet.ends.from == RELAY => self.take_from_relay(packet),
            Some(_) => self.take_from_task(packet),
            None if packet.ends.to.port() == DNS_PORT => self.take_query(packet),
            None => {
                self.dialer.note(format!("UDP to port {} is dropped: only TCP leaves a task", packet.ends.to.port()))
            }
        }
    }

    fn take_from_relay(&self, segment: Packet) {
        match self.flows.ends_of(segment.ends.to.port()) {
            Some(ends) => self.send_between(ends.reversed(), segment),
            None => self.send(segment.reset()),
        }
    }

    fn take_from_task(&mut self, segment: Packet) {
        match self.flows.find(segment.ends) {
            None | Some((_, State::Ended)) if segment.opens_a_connection() => self.dial(segment),
            None => self.send(segment.reset()),
            Some((_, State::Dialling)) => {}
            Some((port, State::Open | State::Ended)) => {
                // The task has given up before the handshake.
                if segment.is_a_reset() {
                    self.awaited.remove(&port);
                }
                self.send_to_relay(port, segment);
            }
        }
    }

    fn dial(&mut self, first_segment: Packet) {
        if self.flows.live() >= CONNECTIONS_MAX {
            return self.dialer.note(format!("a task has at most {CONNECTIONS_MAX} connections at a time; more wait"));
        }
        let port = self.flows.add(first_segment.ends);
        let dialer = Arc::clone(self.dialer);
        self.dialling.spawn(async move {
            let to = first_segment.ends.to;
            let server = dialer.connect(&to.ip().to_string(), to.port()).await.ok();
            Dialled { port, first_segment, server }
        });
    }

    fn dialled(&mut self, Dialled { port, first_segment, server }: Dialled) {
        let Some(server) = server else {
            self.flows.end(port);
            return self.send(first_segment.reset());
        };
        // The task may reset its connection before the relay has accepted it.
        reset_on_drop(&server.stream);
        let (sender, client) = oneshot::channel();
        self.awaited.insert(port, sender);
        self.relaying.spawn(async move {
            if let Ok(Ok(client)) = tokio::time::timeout(HANDSHAKE_PATIENCE, client).await {
                relay(client, server).await;
            }
            port
        });
        self.flows.open(port);
        self.send_to_relay(port, first_segment);
    }

    fn accepted(&mut self, client: TcpStream, port: u16) {
        if let Some(relay) = self.awaited.remove(&port) {
            let _ = relay.send(client);
        }
    }

    fn end(&mut self, port: u16) {
        self.awaited.remove(&port);
        self.flows.end(port);
    }

    /// Whichever name server it was meant for.
    fn take_query(&mut self, mut datagram: Packet) {
        if self.answering.len() >= QUERIES_MAX || datagram.payload.len() > QUERY_BYTES_MAX {
            return;
        }
        let dialer = Arc::clone(self.dialer);
        self.answering.spawn(async move {
            datagram.payload = resolver::answer(&datagram.payload, &dialer).await?;
            datagram.ends = datagram.ends.reversed();
            Some(datagram)
        });
    }
}
