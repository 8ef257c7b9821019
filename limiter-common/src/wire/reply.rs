//! Turns a copy of a packet into the reply to it.

use super::{
    header::{Bytes, Header},
    link::{self, MAX_LINK_LEN},
    packet::{ACK, FIN, Frame, ICMP, ICMPV6, Packet, RST, TCP, UDP, kind},
};
use crate::address::Address;
use bytemuck::{Pod, Zeroable};
use core::mem::swap;
use network_types::{
    bitfield::BitfieldU16,
    eth::EthHdr,
    icmp::Icmpv4Hdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    tcp::TcpHdr,
    udp::UdpHdr,
};

/// The longest reply is an ICMPv6 error of 96 bytes.
const MAX_PACKET_LEN: usize = 128;
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reply {
    pub packet: [u8; MAX_PACKET_LEN],
    pub packet_len: u32,
    pub link_len: u16,
    pub link: [u8; MAX_LINK_LEN],
    padding: u32,
}

/// Only SYNs and UDP between two single hosts, so never a reset, an ICMP error or a broadcast.
#[inline(always)]
pub fn may_answer(packet: &Packet) -> bool {
    let is_unicast = |address: Address| match address.is_v4() {
        true => matches!((address.low >> 24) as u8, 1..=126 | 128..=223),
        false => address.high != 0 && address.high >> 56 != 0xff,
    };
    matches!(packet.kind, kind::TCP_SYN | kind::UDP)
        && is_unicast(packet.source)
        && is_unicast(packet.destination)
}

impl Reply {
    /// Starts from the request, with its Ethernet addresses swapped. Fails for group addresses.
    #[inline(always)]
    pub fn copy_request(&mut self, frame: &impl Frame) -> bool {
        frame.has_ethernet()
            && frame.copy(0, &mut self.link)
            && turn_link(self)
            && frame.copy(self.link_len.into(), &mut self.packet)
    }

    #[inline(always)]
    fn header<H: Header>(&mut self, offset: usize) -> Option<&mut H> {
        H::at_start_of_mut(self.packet.get_mut(offset..)?)
    }

    /// Of `packet[from..to]`, and of what the pseudo-header adds.
    #[inline(always)]
    fn checksum(&self, from: usize, to: usize, extra: u32) -> [u8; 2] {
        let words = self.packet[from..to].as_chunks::<2>().0.iter();
        let sum = words.fold(extra, |sum, &word| sum + u32::from(u16::from_be_bytes(word)));
        let folded = (sum & 0xffff) + (sum >> 16);
        (!((folded + (folded >> 16)) as u16)).to_be_bytes()
    }

    #[inline(always)]
    fn reject<Ip: IpHeader>(&mut self) -> Option<()> {
        let request = *self.header::<Ip>(0)?;
        match request.plain_protocol()? {
            TCP => self.reset(request),
            UDP => self.prohibit(request),
            _ => None,
        }
    }

    #[inline(always)]
    fn reset<Ip: IpHeader>(&mut self, request: Ip) -> Option<()> {
        let tcp = self.header::<TcpHdr>(Ip::LEN)?;
        if tcp._bitfield_1.get(8, 8) as u8 & (FIN | RST) != 0 {
            return None;
        }
        swap(&mut tcp.source, &mut tcp.dest);
        tcp.ack_seq = u32::from_be_bytes(tcp.seq).wrapping_add(1).to_be_bytes();
        tcp.seq = [0; 4];
        tcp._bitfield_1 = BitfieldU16::new([5 << 4, RST | ACK]);
        [tcp.window, tcp.check, tcp.urg_ptr] = [[0; 2]; 3];
        self.address(request, TCP, TcpHdr::LEN)?;
        let pseudo_header = u32::from(TCP) + TcpHdr::LEN as u32;
        self.header::<TcpHdr>(Ip::LEN)?.check =
            self.checksum(Ip::ADDRESSES, Ip::LEN + TcpHdr::LEN, pseudo_header);
        Some(())
    }

    /// "Administratively prohibited", which quotes the request's IP and UDP headers.
    #[inline(always)]
    fn prohibit<Ip: IpHeader>(&mut self, request: Ip) -> Option<()> {
        let udp = *self.header::<UdpHdr>(Ip::LEN)?;
        let (protocol, type_, code) = Ip::PROHIBITED;
        let quote = Ip::LEN + Icmpv4Hdr::LEN;
        let len = Icmpv4Hdr::LEN + Ip::LEN + UdpHdr::LEN;
        // ICMPv6 has the same header.
        *self.header(Ip::LEN)? = Icmpv4Hdr { type_, code, check: [0; 2], data: [0; 4] };
        *self.header(quote)? = request;
        *self.header(quote + Ip::LEN)? = udp;
        self.address(request, protocol, len)?;
        self.header::<Icmpv4Hdr>(Ip::LEN)?.check = match protocol {
            ICMP => self.checksum(Ip::LEN, Ip::LEN + len, 0),
            _ => self.checksum(Ip::ADDRESSES, Ip::LEN + len, u32::from(protocol) + len as u32),
        };
        Some(())
    }

    /// Writes the IP header, for `len` bytes of `protocol` back to the request's source.
    #[inline(always)]
    fn address<Ip: IpHeader>(&mut self, request: Ip, protocol: u8, len: usize) -> Option<()> {
        *self.header(0)? = request.reversed(protocol, len as u16);
        if Ip::LEN == Ipv4Hdr::LEN {
            self.header::<Ipv4Hdr>(0)?.check = self.checksum(0, Ip::LEN, 0);
        }
        self.packet_len = (Ip::LEN + len) as u32;
        Some(())
    }
}

verified_once! {
    fn turn_link(; reply: &mut Reply;) -> bool {
        reply.link_len = link::read(&Bytes { bytes: &reply.link, has_ethernet: true }).0 as u16;
        EthHdr::at_start_of_mut(&mut reply.link).is_some_and(|ethernet| {
            swap(&mut ethernet.src_addr, &mut ethernet.dst_addr);
            (ethernet.src_addr[0] | ethernet.dst_addr[0]) & 1 == 0
        })
    }
}

verified_once! {
    /// Turns the request into a TCP reset or an ICMP error. It fails for what an ordinary client
    /// never sends first: fragments, options and extension headers.
    pub fn make_rejection(; reply: &mut Reply;) -> bool {
        match reply.packet[0] >> 4 {
            4 => reply.reject::<Ipv4Hdr>().is_some(),
            _ => reply.reject::<Ipv6Hdr>().is_some(),
        }
    }
}

trait IpHeader: Header {
    const LEN: usize = size_of::<Self>();
    /// The offset of its two addresses, with which it ends.
    const ADDRESSES: usize;
    /// The protocol, type and code of "administratively prohibited".
    const PROHIBITED: (u8, u8, u8);

    /// The protocol that follows at once, unless it is a fragment.
    fn plain_protocol(&self) -> Option<u8>;
    fn reversed(&self, protocol: u8, payload_len: u16) -> Self;
}

impl IpHeader for Ipv4Hdr {
    const ADDRESSES: usize = 12;
    const PROHIBITED: (u8, u8, u8) = (ICMP, 3, 13);

    #[inline(always)]
    fn plain_protocol(&self) -> Option<u8> {
        (self.vihl == 0x45 && u16::from_be_bytes(self.frags) & 0x3fff == 0).then_some(self.proto)
    }

    #[inline(always)]
    fn reversed(&self, proto: u8, payload_len: u16) -> Self {
        const DO_NOT_FRAGMENT: [u8; 2] = [0x40, 0];
        Self {
            vihl: 0x45,
            tos: 0,
            tot_len: (Self::LEN as u16 + payload_len).to_be_bytes(),
            id: [0; 2],
            frags: DO_NOT_FRAGMENT,
            ttl: HOP_LIMIT,
            proto,
            check: [0; 2],
            src_addr: self.dst_addr,
            dst_addr: self.src_addr,
        }
    }
}

impl IpHeader for Ipv6Hdr {
    const ADDRESSES: usize = 8;
    const PROHIBITED: (u8, u8, u8) = (ICMPV6, 1, 1);

    #[inline(always)]
    fn plain_protocol(&self) -> Option<u8> {
        Some(self.next_hdr)
    }

    #[inline(always)]
    fn reversed(&self, next_hdr: u8, payload_len: u16) -> Self {
        Self {
            vcf: [0x60, 0, 0, 0],
            payload_len: payload_len.to_be_bytes(),
            next_hdr,
            hop_limit: HOP_LIMIT,
            src_addr: self.dst_addr,
            dst_addr: self.src_addr,
        }
    }
}
