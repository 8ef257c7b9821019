//! Reads the headers that a decision needs, from either address family, into one struct.

use super::{
    frame::Frame,
    header::Header,
    link::{self, Carries},
};
use crate::address::Address;
use bytemuck::{Pod, Zeroable};
use core::{hint::cold_path, ops::Deref};
use network_types::{
    eth::EthHdr,
    ip::{IpProto, Ipv4Hdr, Ipv6Hdr},
};

pub const ICMP: u8 = IpProto::Icmp as u8;
pub const TCP: u8 = IpProto::Tcp as u8;
pub const UDP: u8 = IpProto::Udp as u8;
pub const ICMPV6: u8 = IpProto::Ipv6Icmp as u8;
pub const V4_IN_IP: u8 = 4;
pub const V6_IN_IP: u8 = IpProto::Ipv6 as u8;
pub const GRE: u8 = IpProto::Gre as u8;
const DCCP: u8 = IpProto::Dccp as u8;
const SCTP: u8 = IpProto::Sctp as u8;
const UDP_LITE: u8 = IpProto::UdpLite as u8;
/// The headers of these protocols start with two ports.
pub const PROTOCOLS_WITH_PORTS: [u8; 5] = [TCP, UDP, DCCP, SCTP, UDP_LITE];

pub const FIN: u8 = 0x01;
pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;

/// Stands for the port of a packet that has none.
pub const NO_PORT: u32 = 1 << 16;
/// No link that carries IPv6 has a smaller MTU, and merging on smaller ones is not looked for.
pub const SMALLEST_MTU: u32 = 1280;
/// BIG TCP merges more than a length field can hold, and leaves that field zero.
const LONGEST_STATED: u32 = u16::MAX as u32;
/// Of an IPv4 fragment, in network byte order. The second adds the flag for more fragments.
const OFFSET_BITS: u16 = 0x1fff_u16.to_be();
const FRAGMENT_BITS: u16 = 0x3fff_u16.to_be();
const UNTAGGED: u32 = EthHdr::LEN as u32;
/// RFC 8200 orders at most seven before the payload.
const MAX_EXTENSION_HEADERS: usize = 8;

/// What a rule's `protocol` can tell apart. Values below 256 are IP protocol numbers.
pub mod kind {
    pub const TCP: u32 = super::TCP as u32;
    pub const UDP: u32 = super::UDP as u32;
    /// Plus the protocol number: a fragment after the first.
    pub const LATER_FRAGMENT: u32 = 256;
    pub const TCP_SYN: u32 = 512;
    pub const ECHO_V4: u32 = 513;
    pub const ECHO_V6: u32 = 514;
    /// How many kinds can match a rule. The following ones are settled before any.
    pub const COUNT: usize = 515;
    pub const NEIGHBOR_DISCOVERY: u32 = 515;
    /// A packet that has addresses, but hides the fields that rules match on.
    pub const HIDDEN: u32 = 516;
    /// `NOT_IP` and `BROKEN` frames have no addresses.
    pub const NOT_IP: u32 = 517;
    pub const BROKEN: u32 = 518;
    /// A tunnel's peer asks whether the tunnel works.
    pub const KEEPALIVE: u32 = 519;

    #[inline(always)]
    pub fn of_tcp(flags: u8) -> u32 {
        if flags & (super::SYN | super::ACK) == super::SYN { TCP_SYN } else { TCP }
    }
}

/// Fields that are written together stand in aligned pairs, since the compiler may merge their
/// writes and the verifier refuses an unaligned one on the stack.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Packet {
    pub source: Address,
    pub destination: Address,
    pub source_port: u32,
    pub destination_port: u32,
    /// See [`kind`].
    pub kind: u32,
    /// Only a TCP header sets them.
    pub tcp_flags: u32,
    pub frame_len: u32,
    pub ip_len: u32,
    /// How many packets the frame was on the wire: more than one if offloads have merged them.
    pub segments: u32,
    /// Where in the frame the header with the ports begins, if it has one.
    pub transport_start: u32,
    /// Where in the frame the IP packet ends.
    pub transport_end: u32,
    /// Or the hop limit.
    pub ttl: u32,
    pub wrapping: Wrapping,
}

/// How the packet came through a tunnel. It is all zeroes for a whole packet that came bare.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(8))]
pub struct Wrapping {
    /// Where in the frame the header after the outer IP headers begins.
    pub header_start: u16,
    /// Where the packet itself begins.
    pub ip_start: u16,
    /// The length of the inner Ethernet header, if there is one.
    pub link_len: u8,
    /// A [`TunnelKind`](super::tunnel::TunnelKind), or zero.
    pub tunnel: u8,
    /// Not zero if replies go back through the tunnel.
    pub wraps_replies: u8,
    /// Not zero for any fragment, the first too. A tunnel's fragments are not read inside.
    pub is_fragment: u8,
}

/// Where the IP layer says that its payload is.
struct Payload {
    protocol: u8,
    start: u32,
    end: u32,
    /// Unfragmented, and sent from this link (hop limit 255).
    from_neighbor: bool,
}

impl Packet {
    /// Overwrites this packet with what `frame` holds.
    #[inline(always)]
    pub fn read(&mut self, frame: &impl Frame, frame_len: u32) {
        self.frame_len = frame_len;
        self.segments = 1;
        self.wrapping = Wrapping::default();
        self.kind = match link::read(frame) {
            // The same as the next arm, but a constant offset compiles to faster code.
            (UNTAGGED, Carries::V4) => self.read_v4(frame, UNTAGGED),
            (start, carries) => self.read_ip(frame, start, carries),
        };
    }

    /// Like the other readers, it gives the packet's kind.
    #[inline(always)]
    pub(super) fn read_ip(&mut self, frame: &impl Frame, start: u32, carries: Carries) -> u32 {
        match carries {
            Carries::V4 => self.read_v4(frame, start),
            Carries::V6 => self.read_v6(frame, start),
            Carries::SomethingElse => self.without_addresses(kind::NOT_IP),
            Carries::Unreadable => self.without_addresses(kind::BROKEN),
        }
    }

    #[inline(always)]
    pub fn can_match_a_rule(&self) -> bool {
        (self.kind as usize) < kind::COUNT
    }

    #[inline(always)]
    pub fn is_fragment(&self) -> bool {
        self.wrapping.is_fragment != 0 || (kind::LATER_FRAGMENT..kind::TCP_SYN).contains(&self.kind)
    }

    /// SYNs and pings ask for something new, so they belong to no conversation.
    #[inline(always)]
    pub fn opens(&self) -> bool {
        self.kind >= kind::TCP_SYN
    }

    /// Four bytes, so far after the start of the TCP or UDP header, if the packet has them.
    #[inline(always)]
    pub fn transport_word(&self, frame: &impl Frame, offset: u32) -> Option<u32> {
        let start = self.transport_start + offset;
        (start + 4 <= self.transport_end).then(|| frame.word(start))
    }

    /// For TCP.
    #[inline(always)]
    pub fn sequence(&self, frame: &impl Frame) -> u32 {
        u32::from_be(frame.word(self.transport_start + 4))
    }

    /// For TCP: the acknowledgment number.
    #[inline(always)]
    pub fn acknowledged(&self, frame: &impl Frame) -> u32 {
        u32::from_be(frame.word(self.transport_start + 8))
    }

    /// For TCP: where in the frame its data begins.
    #[inline(always)]
    pub fn tcp_payload_start(&self, frame: &impl Frame) -> u32 {
        self.transport_start + (u32::from_be(frame.word(self.transport_start + 12)) >> 28) * 4
    }

    #[inline(always)]
    pub fn tcp_payload_len(&self, frame: &impl Frame) -> u32 {
        self.transport_end.saturating_sub(self.tcp_payload_start(frame))
    }

    /// Its FIN and RST flags.
    #[inline(always)]
    pub fn tcp_ending(&self) -> u8 {
        self.tcp_flags as u8 & (FIN | RST)
    }

    /// For UDP: whether it has the long header and the size of a QUIC client's first packet.
    #[inline(always)]
    pub fn begins_quic(&self, frame: &impl Frame) -> bool {
        self.transport_start + 8 + 1200 <= self.transport_end
            && frame.word(self.transport_start + 8).to_ne_bytes()[0] >= 0xc0
    }

    /// Only a merged frame is longer than the MTU. The size of its segments is out of XDP's sight,
    /// so it counts as the fewest that can hold it.
    #[inline(always)]
    pub fn count_segments(&mut self, mtu: u32) {
        const SHORTEST_HEADERS: u32 = 28;
        if self.ip_len > mtu && matches!(self.kind, kind::TCP | kind::UDP) {
            let room = mtu.max(SMALLEST_MTU) - SHORTEST_HEADERS;
            self.segments = self.ip_len.wrapping_sub(SHORTEST_HEADERS).div_ceil(room);
        }
    }

    #[inline(always)]
    fn without_addresses(&mut self, kind: u32) -> u32 {
        cold_path();
        self.source = Address::default();
        self.ip_len = 0;
        kind
    }

    #[inline(always)]
    fn without_ports(&mut self, kind: u32) -> u32 {
        self.source_port = NO_PORT;
        self.destination_port = NO_PORT;
        kind
    }

    #[inline(always)]
    fn with_ports(&mut self, [a, b, c, d]: [u8; 4], kind: u32) -> u32 {
        self.source_port = u16::from_be_bytes([a, b]).into();
        self.destination_port = u16::from_be_bytes([c, d]).into();
        kind
    }

    /// The length that an IP header states for what follows `start`.
    #[inline(always)]
    fn stated_len(&self, field: [u8; 2], start: u32) -> u32 {
        let len = u16::from_be_bytes(field);
        if len == 0 {
            cold_path();
            if self.frame_len > start + LONGEST_STATED {
                return self.frame_len - start;
            }
        }
        len.into()
    }

    #[inline(always)]
    fn read_v4(&mut self, frame: &impl Frame, start: u32) -> u32 {
        let Some(ip) = frame.header::<Ipv4Hdr>(start) else {
            return self.without_addresses(kind::BROKEN);
        };
        let len = self.stated_len(ip.tot_len, start);
        let header_len = u32::from(ip.vihl & 0xf) * 4;
        let end = start + len;
        if !matches!(ip.vihl, 0x45..=0x4f) || len < header_len || end > self.frame_len {
            return self.without_addresses(kind::BROKEN);
        }
        self.ip_len = len;
        self.ttl = ip.ttl.into();
        self.source = Address::v4(ip.src_addr);
        self.destination = Address::v4(ip.dst_addr);
        let protocol = ip.proto;
        if u16::from_ne_bytes(ip.frags) & FRAGMENT_BITS != 0 {
            cold_path();
            self.wrapping.is_fragment = 1;
            if u16::from_ne_bytes(ip.frags) & OFFSET_BITS != 0 {
                return self.without_ports(kind::LATER_FRAGMENT + u32::from(protocol));
            }
        }
        let payload = Payload { protocol, start: start + header_len, end, from_neighbor: false };
        self.read_transport(frame, payload).unwrap_or(kind::HIDDEN)
    }

    #[inline(always)]
    fn read_v6(&mut self, frame: &impl Frame, start: u32) -> u32 {
        let Some(ip) = frame.header::<Ipv6Hdr>(start) else {
            return self.without_addresses(kind::BROKEN);
        };
        let start = start + Ipv6Hdr::LEN as u32;
        let len = self.stated_len(ip.payload_len, start);
        let end = start + len;
        self.ip_len = Ipv6Hdr::LEN as u32 + len;
        self.ttl = ip.hop_limit.into();
        self.source = Address::v6(ip.src_addr);
        self.destination = Address::v6(ip.dst_addr);
        // IPv4-mapped addresses are invalid on the wire, and would pose as IPv4 here.
        let is_mapped = self.source.is_v4() || self.destination.is_v4();
        if ip.vcf[0] >> 4 != 6 || end > self.frame_len || is_mapped {
            return self.without_addresses(kind::BROKEN);
        }
        let payload =
            Payload { protocol: ip.next_hdr, start, end, from_neighbor: ip.hop_limit == 255 };
        self.read_chain(frame, payload).unwrap_or(kind::HIDDEN)
    }

    /// Fails if the extension headers are cut short or too many.
    #[inline(always)]
    fn read_chain(&mut self, frame: &impl Frame, mut payload: Payload) -> Option<u32> {
        const HOP_BY_HOP: u8 = IpProto::HopOpt as u8;
        const ROUTING: u8 = IpProto::Ipv6Route as u8;
        const FRAGMENT: u8 = IpProto::Ipv6Frag as u8;
        const AUTHENTICATION: u8 = IpProto::Ah as u8;
        const DESTINATION: u8 = IpProto::Ipv6Opts as u8;
        let mut headers = 0;
        while let HOP_BY_HOP | ROUTING | FRAGMENT | AUTHENTICATION | DESTINATION = payload.protocol
        {
            cold_path();
            if headers == MAX_EXTENSION_HEADERS {
                return None;
            }
            headers += 1;
            let [next, len, offset_high, offset_low, ..] = *payload.first::<[u8; 8]>(frame)?;
            payload.start += match payload.protocol {
                FRAGMENT if u16::from_be_bytes([offset_high, offset_low]) >> 3 != 0 => {
                    return Some(self.without_ports(kind::LATER_FRAGMENT + u32::from(next)));
                }
                FRAGMENT => {
                    payload.from_neighbor = false;
                    // Without the flag for more, the stack takes it as a whole packet.
                    self.wrapping.is_fragment |= offset_low & 1;
                    8
                }
                AUTHENTICATION => (u32::from(len) + 2) * 4,
                _ => (u32::from(len) + 1) * 8,
            };
            payload.protocol = next;
        }
        self.read_transport(frame, payload)
    }

    /// Fails if the fields that rules match on are missing. It asks for no more bytes than those,
    /// since a first fragment may end right after them.
    #[inline(always)]
    fn read_transport(&mut self, frame: &impl Frame, payload: Payload) -> Option<u32> {
        let plain = u32::from(payload.protocol);
        self.transport_start = payload.start;
        self.transport_end = payload.end;
        if payload.protocol == UDP {
            return Some(self.with_ports(*payload.first(frame)?, kind::UDP));
        }
        if payload.protocol == TCP {
            let [a, b, c, d, .., flags] = *payload.first::<[u8; 14]>(frame)?;
            self.tcp_flags = flags.into();
            return Some(self.with_ports([a, b, c, d], kind::of_tcp(flags)));
        }
        cold_path();
        let kind = match payload.protocol {
            DCCP | SCTP | UDP_LITE => return Some(self.with_ports(*payload.first(frame)?, plain)),
            ICMP | ICMPV6 => match (payload.protocol, *payload.first::<[u8; 2]>(frame)?) {
                (ICMP, [8, _]) => kind::ECHO_V4,
                (ICMPV6, [128, _]) => kind::ECHO_V6,
                (ICMPV6, [133..=136, _]) if payload.from_neighbor => kind::NEIGHBOR_DISCOVERY,
                _ => plain,
            },
            _ if payload.start > payload.end => return None,
            _ => plain,
        };
        Some(self.without_ports(kind))
    }
}

impl Payload {
    /// Stops at the end of the IP packet, so that padding cannot pose as a header.
    #[inline(always)]
    fn first<H: Header>(&self, frame: &impl Frame) -> Option<impl Deref<Target = H>> {
        if self.start + size_of::<H>() as u32 > self.end {
            cold_path();
            return None;
        }
        frame.header(self.start)
    }
}
