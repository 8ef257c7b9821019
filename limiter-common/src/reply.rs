//! Builds the answer to a rejected packet: a TCP reset, or "administratively prohibited".

use crate::{
    address::Address,
    frame::Headers,
    packet::{Family, ICMP, ICMPV6, Packet, TCP, UDP, kind, link_len},
};
use bytemuck::{Pod, Zeroable};

/// Ethernet and two VLAN tags.
pub const MAX_LINK_LEN: usize = 22;
/// The longest reply is an ICMPv6 error of 96 bytes.
const MAX_PACKET_LEN: usize = 128;
const HOP_LIMIT: u8 = 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reply {
    pub packet: [u8; MAX_PACKET_LEN],
    /// Only as much counts as the rejected frame had.
    pub link: [u8; MAX_LINK_LEN],
    pub link_len: u8,
    pub packet_len: u8,
}

/// Only SYNs and UDP between two single hosts, so never a reset, an ICMP error or a broadcast.
#[inline(always)]
pub fn deserves_reply(packet: &Packet) -> bool {
    let is_unicast = |address: Address| match address.is_v4() {
        true => matches!((address.low >> 24) as u8, 1..=126 | 128..=223),
        false => address.high != 0 && address.high >> 56 != 0xff,
    };
    (packet.kind == kind::TCP_SYN || packet.kind == u32::from(UDP))
        && is_unicast(packet.source)
        && is_unicast(packet.destination)
}

impl Reply {
    /// Fails for what an ordinary client never sends first: fragments, options, extension headers.
    #[inline(always)]
    pub fn build(&mut self, frame: &impl Headers) -> Option<()> {
        let link = frame.header::<[u8; MAX_LINK_LEN]>(0).filter(|_| frame.has_ethernet())?;
        if (link[0] | link[6]) & 1 != 0 {
            return None;
        }
        self.link = *link;
        self.link[..6].copy_from_slice(&link[6..12]);
        self.link[6..12].copy_from_slice(&link[..6]);
        let start = link_len(frame);
        self.link_len = start as u8;
        match Family::after(frame, start).ok()? {
            Family::V4 => self.build_v4(frame, start),
            Family::V6 => self.build_v6(frame, start),
        }
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.packet[at..][..N].copy_from_slice(&bytes);
    }

    /// Of `packet[from..to]`, and of what the pseudo-header adds.
    #[inline(always)]
    fn checksum(&self, from: usize, to: usize, extra: u32) -> [u8; 2] {
        let words = self.packet[from..to].as_chunks::<2>().0.iter();
        let sum = words.fold(extra, |sum, &word| sum + u32::from(u16::from_be_bytes(word)));
        let folded = (sum & 0xffff) + (sum >> 16);
        (!((folded + (folded >> 16)) as u16)).to_be_bytes()
    }

    /// The reply's addresses must already stand in `packet[addresses..at]`.
    #[inline(always)]
    fn put_reset(&mut self, addresses: usize, at: usize, syn: &[u8; 14]) -> Option<()> {
        const FIN_OR_RST: u8 = 0x05;
        const RST_ACK: u8 = 0x14;
        let &[a, b, c, d, s0, s1, s2, s3, .., flags] = syn;
        self.put(at, [c, d, a, b, 0, 0, 0, 0]);
        self.put(at + 8, u32::from_be_bytes([s0, s1, s2, s3]).wrapping_add(1).to_be_bytes());
        self.put(at + 12, [0x50, RST_ACK, 0, 0, 0, 0, 0, 0]);
        self.put(at + 16, self.checksum(addresses, at + 20, u32::from(TCP) + 20));
        (flags & FIN_OR_RST == 0).then_some(())
    }

    #[inline(always)]
    fn build_v4(&mut self, frame: &impl Headers, start: u32) -> Option<()> {
        let request = frame.header::<[u8; 28]>(start)?;
        let [0x45, _, _, _, _, _, flags, 0, _, protocol, _, _, s0, s1, s2, s3, d0, d1, d2, d3, ..] =
            *request
        else {
            return None;
        };
        if flags & 0x3f != 0 {
            return None;
        }
        self.put(12, [d0, d1, d2, d3, s0, s1, s2, s3]);
        let (protocol, len) = if protocol == TCP {
            self.put_reset(12, 20, &*frame.header(start + 20)?)?;
            (TCP, 40)
        } else {
            self.put(20, [3, 13, 0, 0, 0, 0, 0, 0]);
            self.put(28, *request);
            self.put(22, self.checksum(20, 56, 0));
            (ICMP, 56)
        };
        self.put(0, [0x45, 0, 0, len, 0, 0, 0x40, 0, HOP_LIMIT, protocol, 0, 0]);
        self.put(10, self.checksum(0, 20, 0));
        self.packet_len = len;
        Some(())
    }

    #[inline(always)]
    fn build_v6(&mut self, frame: &impl Headers, start: u32) -> Option<()> {
        let request = frame.header::<[u8; 48]>(start)?;
        self.packet[8..24].copy_from_slice(&request[24..40]);
        self.packet[24..40].copy_from_slice(&request[8..24]);
        let (protocol, len) = match request[6] {
            TCP => self.put_reset(8, 40, &*frame.header(start + 40)?).map(|()| (TCP, 20))?,
            UDP => {
                self.put(40, [1, 1, 0, 0, 0, 0, 0, 0]);
                self.put(48, *request);
                self.put(42, self.checksum(8, 96, u32::from(ICMPV6) + 56));
                (ICMPV6, 56)
            }
            _ => return None,
        };
        self.put(0, [0x60, 0, 0, 0, 0, len, protocol, HOP_LIMIT]);
        self.packet_len = 40 + len;
        Some(())
    }
}
