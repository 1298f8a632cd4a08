//! Reads the frames that a container sends, and writes those that go back to it.

use std::net::SocketAddrV4;

use etherparse::{
    Ethernet2Header, IpHeaders, LinkHeader, NetHeaders, PacketBuilder, PacketBuilderStep, PacketHeaders, TcpHeader,
    TransportHeader,
};

const TIME_TO_LIVE: u8 = 64;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ends {
    pub from: SocketAddrV4,
    pub to: SocketAddrV4,
}

impl Ends {
    pub fn reversed(self) -> Self {
        Self { from: self.to, to: self.from }
    }
}

/// A TCP segment or a UDP datagram.
#[derive(Clone)]
pub struct Packet {
    ethernet: Ethernet2Header,
    pub ends: Ends,
    /// `None` for UDP.
    pub tcp: Option<TcpHeader>,
    pub payload: Vec<u8>,
}

impl Packet {
    pub fn read(frame: &[u8]) -> Option<Self> {
        let headers = PacketHeaders::from_ethernet_slice(frame).ok()?;
        let Some(LinkHeader::Ethernet2(ethernet)) = headers.link else { return None };
        let Some(NetHeaders::Ipv4(ip, _)) = headers.net else { return None };
        let (from_port, to_port, tcp) = match headers.transport? {
            TransportHeader::Tcp(tcp) => (tcp.source_port, tcp.destination_port, Some(tcp)),
            TransportHeader::Udp(udp) => (udp.source_port, udp.destination_port, None),
            _ => return None,
        };
        let from = SocketAddrV4::new(ip.source.into(), from_port);
        let to = SocketAddrV4::new(ip.destination.into(), to_port);
        Some(Self { ethernet, ends: Ends { from, to }, tcp, payload: headers.payload.slice().to_vec() })
    }

    pub fn opens_a_connection(&self) -> bool {
        self.tcp.as_ref().is_some_and(|tcp| tcp.syn && !tcp.ack)
    }

    pub fn is_a_reset(&self) -> bool {
        self.tcp.as_ref().is_some_and(|tcp| tcp.rst)
    }

    /// Its frame, with the checksums made anew.
    pub fn frame(&self) -> Option<Vec<u8>> {
        let Ends { from, to } = self.ends;
        let builder: PacketBuilderStep<IpHeaders> = PacketBuilder::ethernet2(
            self.ethernet.source,
            self.ethernet.destination,
        )
        .ipv4(from.ip().octets(), to.ip().octets(), TIME_TO_LIVE);
        let mut frame = Vec::with_capacity(self.payload.len() + 100);
        let written = match self.tcp.clone() {
            Some(tcp) => {
                let tcp = TcpHeader { source_port: from.port(), destination_port: to.port(), ..tcp };
                builder.tcp_header(tcp).write(&mut frame, &self.payload)
            }
            None => builder.udp(from.port(), to.port()).write(&mut frame, &self.payload),
        };
        written.ok().map(|()| frame)
    }

    /// What a host would answer to this segment if it had no such connection. A reset gets no answer.
    pub fn reset(self) -> Option<Self> {
        let tcp = self.tcp.filter(|tcp| !tcp.rst)?;
        let mut reset = TcpHeader::new(0, 0, if tcp.ack { tcp.acknowledgment_number } else { 0 }, 0);
        reset.rst = true;
        reset.ack = tcp.syn;
        reset.acknowledgment_number = tcp.sequence_number.wrapping_add(1);
        Some(Self { ends: self.ends.reversed(), tcp: Some(reset), payload: Vec::new(), ethernet: self.ethernet })
    }
}
