//! A container's network devices: its loopback, and a veth pair whose two ends both lie in its own namespace.
//!
//! The default route leads into one end. The other has no address, so the kernel drops what arrives there, and only a
//! packet socket sees it. A tun device would do the same, but most containers and many users cannot open one.

#![allow(unsafe_code)]

use std::io;
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsRawFd, OwnedFd};

use netlink_packet_core::{NLM_F_ACK, NLM_F_CREATE, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload};
use netlink_packet_route::address::{AddressAttribute, AddressMessage};
use netlink_packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteMetric, RouteScope, RouteType};
use netlink_packet_route::{AddressFamily as Family, RouteNetlinkMessage};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use super::system::checked;
use crate::container::{OWN_ADDRESS, RELAY_PORT};

const LOOPBACK: u32 = 1;
/// Above those of the tunnel devices that some kernels put into every namespace.
const NEAR_END: u32 = 100;
const FAR_END: u32 = 101;
/// Any IPv4 packet fits, so none is cut up.
const MTU: u32 = 65_535;
/// Packets are lost when the packet socket's buffer is full, and the usual 200 ms would then stall a transfer.
const RETRANSMIT_AFTER_MS: u32 = 20;
const RTAX_RTO_MIN: u32 = 13;
/// The kernel cuts this down to `net.core.rmem_max`.
const BUFFER_BYTES: usize = 4 << 20;

pub fn raise_loopback() -> io::Result<()> {
    raise(LOOPBACK)
}

/// Returns the packet socket and the relay's listener.
pub fn create() -> io::Result<[OwnedFd; 2]> {
    add_pair().map_err(|cause| io::Error::other(format!("the kernel makes no veth device: {cause}")))?;
    raise(FAR_END)?;
    raise(NEAR_END)?;
    add_address()?;
    add_default_route()?;
    let frames = packet_socket().map_err(|cause| io::Error::other(format!("there is no packet socket: {cause}")))?;
    let relay = TcpListener::bind((OWN_ADDRESS, RELAY_PORT))?;
    rustix::net::listen(&relay, 1024)?;
    Ok([frames, relay.into()])
}

fn add_pair() -> io::Result<()> {
    let end = |index, name: &str| {
        let mut link = LinkMessage::default();
        link.header.index = index;
        // Frames then go to the sender's own hardware address, which also is the right one for the way back.
        link.header.flags = LinkFlags::Noarp;
        link.header.change_mask = LinkFlags::Noarp;
        link.attributes = vec![LinkAttribute::IfName(name.to_owned()), LinkAttribute::Mtu(MTU)];
        link
    };
    let peer = InfoData::Veth(InfoVeth::Peer(end(FAR_END, "gateway")));
    let mut link = end(NEAR_END, "eth0");
    link.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(peer)]));
    request(RouteNetlinkMessage::NewLink(link))
}

fn raise(index: u32) -> io::Result<()> {
    let mut link = LinkMessage::default();
    link.header.index = index;
    link.header.flags = LinkFlags::Up;
    link.header.change_mask = LinkFlags::Up;
    request(RouteNetlinkMessage::SetLink(link))
}

fn add_address() -> io::Result<()> {
    let mut address = AddressMessage::default();
    address.header.family = Family::Inet;
    address.header.prefix_len = 32;
    address.header.index = NEAR_END;
    address.attributes = vec![AddressAttribute::Local(IpAddr::V4(OWN_ADDRESS))];
    request(RouteNetlinkMessage::NewAddress(address))
}

fn add_default_route() -> io::Result<()> {
    let mut route = RouteMessage::default();
    route.header.address_family = Family::Inet;
    route.header.table = RouteHeader::RT_TABLE_MAIN;
    route.header.scope = RouteScope::Link;
    route.header.kind = RouteType::Unicast;
    // The kernel heeds this metric only if it is locked.
    let metrics = vec![RouteMetric::Lock(1 << RTAX_RTO_MIN), RouteMetric::RtoMin(RETRANSMIT_AFTER_MS)];
    route.attributes = vec![RouteAttribute::Oif(NEAR_END), RouteAttribute::Metrics(metrics)];
    request(RouteNetlinkMessage::NewRoute(route))
}

fn request(message: RouteNetlinkMessage) -> io::Result<()> {
    let mut message = NetlinkMessage::from(message);
    message.header.flags = NLM_F_REQUEST | NLM_F_ACK | NLM_F_CREATE;
    message.finalize();
    let mut bytes = vec![0; message.buffer_len()];
    message.serialize(&mut bytes);
    let socket = rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, None)?;
    rustix::io::write(&socket, &bytes)?;
    let mut answer = [0; 1024];
    let length = rustix::io::read(&socket, &mut answer)?;
    match NetlinkMessage::<RouteNetlinkMessage>::deserialize(&answer[..length]).map_err(io::Error::other)?.payload {
        NetlinkPayload::Error(error) if error.code.is_some() => Err(error.to_io()),
        _ => Ok(()),
    }
}

fn packet_socket() -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::PACKET, SocketType::RAW, flags, None)?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, BUFFER_BYTES)?;
    // SAFETY: zero is valid for every field of `sockaddr_ll`, and `bind` reads no more than its size.
    unsafe {
        let mut address: libc::sockaddr_ll = std::mem::zeroed();
        address.sll_family = libc::AF_PACKET as u16;
        address.sll_protocol = (libc::ETH_P_IP as u16).to_be();
        address.sll_ifindex = FAR_END as i32;
        checked(libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as u32))?;
    }
    Ok(socket)
}
