//! This host's connections and servers, as the kernel lists them.

use crate::netlink::{self, Request};
use anyhow::{Context, Result};
use bytemuck::{Pod, Zeroable};
use limiter_common::{
    address::Address,
    wire::packet::{Packet, TCP},
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::errno::Errno;
use std::{
    collections::HashSet,
    os::{fd::AsRawFd, unix::net::UnixDatagram},
};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// Established, SYN-SENT, FIN-WAIT-1 and 2, CLOSE-WAIT, LAST-ACK and CLOSING, as the program counts.
const OPEN_STATES: u32 = 1 << 1 | 1 << 2 | 1 << 4 | 1 << 5 | 1 << 8 | 1 << 9 | 1 << 11;

/// Established and CLOSE-WAIT: a program still has the socket.
const OWNED_STATES: u32 = 1 << 1 | 1 << 8;
const LISTENING: u32 = 1 << 10;
const UNCONNECTED: u32 = 1 << 7;

/// `struct inet_diag_sockid`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SocketId {
    own_port: [u8; 2],
    peer_port: [u8; 2],
    own_address: [u8; 16],
    peer_address: [u8; 16],
    interface_and_cookie: [u8; 12],
}

/// The addresses and ports of a connection, as its incoming packets carry them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Connection {
    pub peer: (Address, u16),
    pub own: (Address, u16),
    pub protocol: u8,
}

impl Connection {
    pub fn incoming_packet(&self) -> Packet {
        Packet {
            source: self.peer.0,
            destination: self.own.0,
            source_port: self.peer.1.into(),
            destination_port: self.own.1.into(),
            kind: self.protocol.into(),
            ..Packet::default()
        }
    }
}

/// Some of this host's sockets of one protocol, each with the bit of its state.
pub struct Sockets(Vec<(Connection, u32)>);

impl Sockets {
    /// The TCP listeners, or the UDP sockets that are not connected.
    pub fn servers(protocol: u8) -> Result<Self> {
        Self::list(protocol, if protocol == TCP { LISTENING } else { UNCONNECTED })
    }

    /// The sockets that have a peer, and the listeners that they may have come from.
    pub fn connections(protocol: u8) -> Result<Self> {
        Self::list(protocol, OPEN_STATES | LISTENING)
    }

    fn list(protocol: u8, states: u32) -> Result<Self> {
        let mut sockets = Vec::new();
        for family in [libc::AF_INET, libc::AF_INET6] {
            let head = [[family as u8, protocol, 0, 0], states.to_ne_bytes()].concat();
            let body = &[&head[..], &[0; size_of::<SocketId>()]].concat();
            Request { protocol: NETLINK_SOCK_DIAG, kind: SOCK_DIAG_BY_FAMILY, body }
                .dump(|message| sockets.extend(read(message, protocol)))
                .context("cannot list this host's sockets")?;
        }
        Ok(Self(sockets))
    }

    fn in_states(&self, states: u32) -> impl Iterator<Item = Connection> {
        self.0.iter().filter(move |(_, state)| state & states != 0).map(|&(socket, _)| socket)
    }

    /// The connections whose peer is another host.
    pub fn remote(&self) -> impl Iterator<Item = Connection> {
        self.in_states(OPEN_STATES).filter(|it| it.peer.0 != it.own.0 && !it.peer.0.is_loopback())
    }

    /// The connections that peers have opened to this host, and that its programs still have.
    pub fn accepted(&self) -> HashSet<Connection> {
        let served: HashSet<_> = self.in_states(LISTENING).map(|it| it.own.1).collect();
        self.in_states(OWNED_STATES).filter(|it| served.contains(&it.own.1)).collect()
    }

    /// The ports that other hosts can reach.
    pub fn open_ports(&self) -> impl Iterator<Item = u16> {
        self.0.iter().filter(|(it, _)| !it.own.0.is_loopback()).map(|(it, _)| it.own.1)
    }
}

/// What tells this network namespace from all others.
pub fn namespace_cookie() -> Result<u64> {
    const SO_NETNS_COOKIE: libc::c_int = 71;
    let socket = UnixDatagram::unbound()?;
    let (mut cookie, mut len) = (0_u64, 8);
    let value = (&raw mut cookie).cast();
    // SAFETY: the kernel writes at most `len` bytes, and both outlive the call.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut len)
    };
    Errno::result(result).context("cannot tell this network namespace from others")?;
    Ok(cookie)
}

fn read(message: &[u8], protocol: u8) -> Option<(Connection, u32)> {
    let id: &SocketId = bytemuck::from_bytes(message.get(4..4 + size_of::<SocketId>())?);
    let len = if i32::from(message[0]) == libc::AF_INET { 4 } else { 16 };
    let address = |bytes: &[u8; 16]| netlink::address(&bytes[..len]).map(Address::from);
    let connection = Connection {
        peer: (address(&id.peer_address)?, u16::from_be_bytes(id.peer_port)),
        own: (address(&id.own_address)?, u16::from_be_bytes(id.own_port)),
        protocol,
    };
    Some((connection, 1_u32.checked_shl(message[1].into())?))
}
