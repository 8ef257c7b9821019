//! Reads the headers that a decision needs, from either address family, into one struct.

use crate::{address::Address, frame::Headers, outcome::Reason};
use bytemuck::{Pod, Zeroable};
use core::{hint::cold_path, ops::Deref};
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    vlan::VlanHdr,
};

pub const ICMP: u8 = 1;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;
pub const ICMPV6: u8 = 58;
const DCCP: u8 = 33;
const SCTP: u8 = 132;
const UDP_LITE: u8 = 136;
/// Their headers start with two ports.
pub const PROTOCOLS_WITH_PORTS: [u8; 5] = [TCP, UDP, DCCP, SCTP, UDP_LITE];

/// Stands for the port of a packet that has none.
pub const NO_PORT: u32 = 1 << 16;

const ETHER_V4: u16 = 0x0800;
const ETHER_V6: u16 = 0x86dd;
const VLAN: u16 = 0x8100;
const OUTER_VLAN: u16 = 0x88a8;
const MAX_VLAN_TAGS: usize = 2;
/// RFC 8200 orders at most seven before the payload.
const MAX_EXTENSION_HEADERS: usize = 8;

/// What a rule's `protocol` can tell apart. Values below 256 are IP protocol numbers.
pub mod kind {
    /// Plus the protocol number: a fragment after the first.
    pub const LATER_FRAGMENT: u32 = 256;
    pub const TCP_SYN: u32 = 512;
    pub const ECHO_V4: u32 = 513;
    pub const ECHO_V6: u32 = 514;
    pub const COUNT: usize = 515;
    /// These two are settled before any rule.
    pub const NEIGHBOR_DISCOVERY: u32 = 515;
    pub const HIDDEN: u32 = 516;
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    pub source_port: u32,
    pub destination_port: u32,
    /// See [`kind`].
    pub kind: u32,
    pub frame_len: u32,
    pub ip_len: u32,
    /// How many packets it was on the wire: more than one if offloads have merged them.
    pub segments: u32,
}

/// The addresses and ports of a connection, as its incoming packets carry them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Connection {
    pub source: Address,
    pub destination: Address,
    pub source_port: u16,
    pub destination_port: u16,
    pub protocol: u32,
}

/// How many connections of sockets that are bound to a device the program can be told of.
pub const MAX_BOUND_CONNECTIONS: usize = 65_536;
/// No link that carries IPv6 has a smaller MTU, and merging on smaller ones is not looked for.
pub const SMALLEST_MTU: u32 = 1280;
/// BIG TCP merges more than a length field can hold, and leaves that field zero.
const LONGEST_STATED: u32 = u16::MAX as u32;

/// Where the IP layer says that its payload is.
struct Payload {
    protocol: u8,
    start: u32,
    end: u32,
    /// Unfragmented, and sent from this link (hop limit 255).
    from_neighbor: bool,
}

impl Packet {
    /// Fails with the reason that settles a frame without a readable IP header.
    #[inline(always)]
    pub fn read(&mut self, frame: &impl Headers, frame_len: u32) -> Result<(), Reason> {
        self.frame_len = frame_len;
        self.source_port = NO_PORT;
        self.destination_port = NO_PORT;
        self.kind = kind::HIDDEN;
        self.segments = 1;
        const UNTAGGED: u32 = EthHdr::LEN as u32;
        // Most frames take one of the first two arms, where every offset is a constant.
        let ethernet = frame.header::<EthHdr>(0).filter(|_| frame.has_ethernet());
        match ethernet.map(|header| u16::from_be(header.ether_type)) {
            Some(ETHER_V4) => self.read_v4(frame, UNTAGGED),
            Some(ETHER_V6) => self.read_v6(frame, UNTAGGED),
            _ => {
                cold_path();
                let start = link_len(frame);
                match Family::after(frame, start)? {
                    Family::V4 => self.read_v4(frame, start),
                    Family::V6 => self.read_v6(frame, start),
                }
            }
        }
        .ok_or(Reason::Malformed)
    }

    #[inline(always)]
    pub fn connection(&self) -> Connection {
        Connection {
            source: self.source,
            destination: self.destination,
            source_port: self.source_port as u16,
            destination_port: self.destination_port as u16,
            protocol: self.kind,
        }
    }

    /// Only a merged frame is longer than the MTU. The size of its segments is out of XDP's sight,
    /// so it counts as the fewest that can hold it.
    #[inline(always)]
    pub fn count_segments(&mut self, mtu: u32) {
        const SHORTEST_HEADERS: u32 = 28;
        if self.ip_len > mtu && (self.kind == u32::from(TCP) || self.kind == u32::from(UDP)) {
            let room = mtu.max(SMALLEST_MTU) - SHORTEST_HEADERS;
            self.segments = self.ip_len.wrapping_sub(SHORTEST_HEADERS).div_ceil(room);
        }
    }

    /// The length that an IP header states for what follows `start`.
    #[inline(always)]
    fn stated_len(&self, field: [u8; 2], start: u32) -> u32 {
        match u16::from_be_bytes(field) {
            0 if self.frame_len > start + LONGEST_STATED => {
                cold_path();
                self.frame_len - start
            }
            len => len.into(),
        }
    }

    #[inline(always)]
    fn read_v4(&mut self, frame: &impl Headers, start: u32) -> Option<()> {
        let ip = frame.header::<Ipv4Hdr>(start)?;
        let header_len = u32::from(ip.vihl & 0xf) * 4;
        let len = self.stated_len(ip.tot_len, start);
        let end = start + len;
        if ip.vihl >> 4 != 4 || header_len < 20 || len < header_len || end > self.frame_len {
            return None;
        }
        self.ip_len = len;
        self.source = Address::v4(ip.src_addr);
        self.destination = Address::v4(ip.dst_addr);
        let protocol = ip.proto;
        if u16::from_be_bytes(ip.frags) & 0x1fff != 0 {
            cold_path();
            self.kind = kind::LATER_FRAGMENT + u32::from(protocol);
        } else {
            let start = start + header_len;
            self.read_transport(frame, Payload { protocol, start, end, from_neighbor: false });
        }
        Some(())
    }

    #[inline(always)]
    fn read_v6(&mut self, frame: &impl Headers, start: u32) -> Option<()> {
        let ip = frame.header::<Ipv6Hdr>(start)?;
        self.ip_len =
            Ipv6Hdr::LEN as u32 + self.stated_len(ip.payload_len, start + Ipv6Hdr::LEN as u32);
        let (start, end) = (start + Ipv6Hdr::LEN as u32, start + self.ip_len);
        self.source = Address::v6(ip.src_addr);
        self.destination = Address::v6(ip.dst_addr);
        // IPv4-mapped addresses are invalid on the wire, and would pose as IPv4 here.
        let mapped = self.source.is_v4() || self.destination.is_v4();
        if ip.vcf[0] >> 4 != 6 || end > self.frame_len || mapped {
            return None;
        }
        let from_neighbor = ip.hop_limit == 255;
        self.read_chain(frame, Payload { protocol: ip.next_hdr, start, end, from_neighbor });
        Some(())
    }

    /// Leaves `kind` hidden if the extension headers are cut short or too many.
    #[inline(always)]
    fn read_chain(&mut self, frame: &impl Headers, mut payload: Payload) -> Option<()> {
        const HOP_BY_HOP: u8 = 0;
        const ROUTING: u8 = 43;
        const FRAGMENT: u8 = 44;
        const AUTHENTICATION: u8 = 51;
        const DESTINATION: u8 = 60;
        let mut headers = 0;
        while let HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION = payload.protocol
        {
            cold_path();
            if headers == MAX_EXTENSION_HEADERS {
                return None;
            }
            headers += 1;
            let [next, len, offset_high, offset_low, ..] = *payload.first::<8>(frame)?;
            payload.start += match payload.protocol {
                FRAGMENT if u16::from_be_bytes([offset_high, offset_low]) >> 3 != 0 => {
                    self.kind = kind::LATER_FRAGMENT + u32::from(next);
                    return Some(());
                }
                FRAGMENT => {
                    payload.from_neighbor = false;
                    8
                }
                AUTHENTICATION => (u32::from(len) + 2) * 4,
                _ => (u32::from(len) + 1) * 8,
            };
            payload.protocol = next;
        }
        self.read_transport(frame, payload)
    }

    /// Leaves `kind` hidden if the fields that rules match on are missing.
    #[inline(always)]
    fn read_transport(&mut self, frame: &impl Headers, payload: Payload) -> Option<()> {
        const SYN: u8 = 0x02;
        const ACK: u8 = 0x10;
        let plain = u32::from(payload.protocol);
        self.kind = match payload.protocol {
            TCP => {
                let [a, b, c, d, .., flags] = *payload.first::<14>(frame)?;
                self.set_ports([a, b, c, d]);
                if flags & (SYN | ACK) == SYN { kind::TCP_SYN } else { plain }
            }
            UDP | DCCP | SCTP | UDP_LITE => {
                self.set_ports(*payload.first(frame)?);
                plain
            }
            ICMP | ICMPV6 => match (payload.protocol, *payload.first(frame)?) {
                (ICMP, [8, _]) => kind::ECHO_V4,
                (ICMPV6, [128, _]) => kind::ECHO_V6,
                (ICMPV6, [133..=136, _]) if payload.from_neighbor => kind::NEIGHBOR_DISCOVERY,
                _ => plain,
            },
            _ if payload.start > payload.end => return None,
            _ => plain,
        };
        Some(())
    }

    #[inline(always)]
    fn set_ports(&mut self, [a, b, c, d]: [u8; 4]) {
        self.source_port = u16::from_be_bytes([a, b]).into();
        self.destination_port = u16::from_be_bytes([c, d]).into();
    }
}

impl Payload {
    /// Stops at the end of the IP packet, so that padding cannot pose as a header.
    #[inline(always)]
    fn first<const N: usize>(&self, frame: &impl Headers) -> Option<impl Deref<Target = [u8; N]>> {
        if self.start + N as u32 > self.end {
            return None;
        }
        frame.header(self.start)
    }
}

pub(crate) enum Family {
    V4,
    V6,
}

impl Family {
    /// Of the packet that follows `link_len` bytes of link headers.
    #[inline(always)]
    pub(crate) fn after(frame: &impl Headers, link_len: u32) -> Result<Self, Reason> {
        if !frame.has_ethernet() {
            return match frame.header::<[u8; 2]>(0).map(|bytes| bytes[0] >> 4) {
                Some(4) => Ok(Self::V4),
                Some(6) => Ok(Self::V6),
                _ => Err(Reason::Malformed),
            };
        }
        match ether_type_before(frame, link_len) {
            Some(ETHER_V4) => Ok(Self::V4),
            Some(ETHER_V6) => Ok(Self::V6),
            Some(VLAN | OUTER_VLAN) | None => Err(Reason::Malformed),
            Some(_) => Err(Reason::NotIp),
        }
    }
}

/// The length of the Ethernet header and its VLAN tags.
#[inline(always)]
pub(crate) fn link_len(frame: &impl Headers) -> u32 {
    if !frame.has_ethernet() {
        return 0;
    }
    let mut len = EthHdr::LEN as u32;
    for _ in 0..MAX_VLAN_TAGS {
        let Some(VLAN | OUTER_VLAN) = ether_type_before(frame, len) else { break };
        len += VlanHdr::LEN as u32;
    }
    len
}

#[inline(always)]
fn ether_type_before(frame: &impl Headers, offset: u32) -> Option<u16> {
    frame.header(offset - 2).map(|bytes| u16::from_be_bytes(*bytes))
}
