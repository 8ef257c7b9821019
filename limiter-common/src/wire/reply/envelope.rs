//! The headers that take a reply back: the link's, and those of a tunnel.

use super::{
    buffer::{Buffer, MAX_PACKET_LEN, checksum, pseudo_header, udp_checksum},
    ip::IpHeader,
};
use crate::{
    opaque::opaque,
    wire::{
        frame::{Bytes, Frame},
        header::Header,
        link::{self, ETHER_V4, ETHER_V6, MAX_LINK_LEN},
        packet::{Packet, UDP, Wrapping},
        tunnel::{GRE_CHECKSUM, GRE_SEQUENCE, TunnelKind},
    },
};
use bytemuck::{Pod, Zeroable};
use core::mem::swap;
use limiter_macros::verified_once;
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
    tcp::TcpHdr,
    udp::UdpHdr,
};

/// Holds UDP, Geneve with all its options, and Ethernet with its tags.
type TunnelHeaders = [u8; MAX_PACKET_LEN - Ipv6Hdr::LEN];

/// On the wire, a reply's parts are `link`, `outer` and `packet`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reply {
    pub packet: Buffer,
    /// The outer IP header and the tunnel's headers. It is empty unless the reply goes through one.
    pub outer: Buffer,
    pub link_len: u16,
    pub link: [u8; MAX_LINK_LEN],
}

impl Reply {
    /// Starts from the request, with its Ethernet addresses swapped. Fails for group addresses.
    #[inline(always)]
    pub fn copy_request(&mut self, request: &Packet, frame: &impl Frame) -> bool {
        self.link_len = 0;
        (!frame.has_ethernet() || frame.copy(0, &mut self.link) && turn_link(self))
            && frame
                .copy(self.link_len.max(request.wrapping.ip_start).into(), &mut self.packet.bytes)
    }

    /// As [`Self::copy_request`], for a reply that needs only the fixed headers of a SYN. Most are
    /// copied without a call.
    #[inline(always)]
    pub fn copy_syn(&mut self, request: &Packet, frame: &impl Frame) -> bool {
        const V4: usize = Ipv4Hdr::LEN + TcpHdr::LEN;
        const V6: usize = Ipv6Hdr::LEN + TcpHdr::LEN;
        let len = (request.transport_start as usize + TcpHdr::LEN).wrapping_sub(EthHdr::LEN);
        let copied = match request.source.is_v4() {
            true if len == V4 => self.copy_untagged::<V4>(frame),
            false if len == V6 => self.copy_untagged::<V6>(frame),
            _ => None,
        };
        copied.unwrap_or_else(|| self.copy_request(request, frame))
    }

    #[inline(always)]
    fn copy_untagged<const N: usize>(&mut self, frame: &impl Frame) -> Option<bool> {
        *self.packet.header(0)? = *frame.header::<[u8; N]>(EthHdr::LEN as u32)?;
        *self.link.first_chunk_mut()? = *frame.header::<[u8; EthHdr::LEN]>(0)?;
        self.link_len = EthHdr::LEN as u16;
        Some(turn_ethernet(&mut self.link))
    }

    /// `packet` must already be the reply. Fails if the request's tunnel cannot take it back.
    #[inline(always)]
    pub fn wrap(&mut self, request: &Packet, frame: &impl Frame) -> bool {
        let wrapping = &request.wrapping;
        self.outer.len = 0;
        if wrapping.wraps_replies == 0 {
            return wrapping.tunnel == 0 || announce_family(self);
        }
        // The outer options and extension headers are left out.
        frame.copy(self.link_len.into(), &mut self.outer.bytes)
            && self
                .outer
                .header::<TunnelHeaders>(self.outer.ip_header_len())
                .is_some_and(|headers| frame.copy(wrapping.header_start.into(), headers))
            && turn_tunnel(self, wrapping)
    }

    /// The UDP ports stay as they are: a tunnel has one port at both ends, and the other is a hash.
    #[inline(always)]
    fn turn_tunnel<Ip: IpHeader>(&mut self, wrapping: &Wrapping) -> Option<()> {
        let Self { packet, outer, .. } = self;
        let tunnel = TunnelKind::from_number(wrapping.tunnel)?;
        let headers_len = usize::from(wrapping.ip_start.checked_sub(wrapping.header_start)?);
        let end = Ip::LEN + headers_len;
        if wrapping.link_len != 0 {
            let ethernet =
                outer.bytes_at::<{ EthHdr::LEN }>(end - usize::from(wrapping.link_len))?;
            turn_ethernet(ethernet).then_some(())?;
        }
        let (request, len) = (*outer.header::<Ip>(0)?, headers_len + packet.len as usize);
        outer.address(request, tunnel.protocol(packet.is_v4()), len)?;
        outer.len = end as u32;

        let [gre_flags] = *outer.header(Ip::LEN)?;
        match tunnel {
            TunnelKind::IpInIp => {}
            // Only the host's own end of the tunnel knows the next number.
            TunnelKind::Gre if gre_flags & GRE_SEQUENCE != 0 => return None,
            TunnelKind::Gre if gre_flags & GRE_CHECKSUM == 0 => {}
            TunnelKind::Gre => {
                *outer.header(Ip::LEN + 4)? = [0; 2];
                let sum = outer.sum_from(Ip::LEN)? + packet.sum_from(0)?;
                *outer.header(Ip::LEN + 4)? = checksum(sum);
            }
            // GUE's options describe the packet that they came with, and would be wrong for a reply.
            TunnelKind::Gue if headers_len > UdpHdr::LEN + 4 => return None,
            TunnelKind::Vxlan | TunnelKind::Geneve | TunnelKind::Gue => {
                let udp = outer.header::<UdpHdr>(Ip::LEN)?;
                (udp.len, udp.check) = ((len as u16).to_be_bytes(), [0; 2]);
                let sum = outer.sum_from(Ip::ADDRESSES)? + packet.sum_from(0)?;
                outer.header::<UdpHdr>(Ip::LEN)?.check =
                    udp_checksum(sum + pseudo_header(UDP, len));
            }
        }
        Some(())
    }
}

/// Fails for group addresses.
#[inline(always)]
fn turn_ethernet(bytes: &mut [u8]) -> bool {
    EthHdr::at_start_of_mut(bytes).is_some_and(|ethernet| {
        swap(&mut ethernet.src_addr, &mut ethernet.dst_addr);
        (ethernet.src_addr[0] | ethernet.dst_addr[0]) & 1 == 0
    })
}

#[verified_once]
fn turn_link(reply: &mut Reply) -> bool {
    reply.link_len = link::read(&Bytes { bytes: &reply.link, has_ethernet: true }).0 as u16;
    turn_ethernet(&mut reply.link)
}

/// A direct reply may be of another family than the tunnel around its request.
#[verified_once]
fn announce_family(reply: &mut Reply) -> bool {
    let ether_type = if reply.packet.is_v4() { ETHER_V4 } else { ETHER_V6 };
    let last_pair = opaque((u32::from(reply.link_len) / 2).wrapping_sub(1));
    let place = reply.link.as_chunks_mut().0.get_mut(last_pair);
    place.map(|place| *place = ether_type.to_ne_bytes()).is_some()
}

#[verified_once]
fn turn_tunnel(reply: &mut Reply, wrapping: &Wrapping) -> bool {
    match reply.outer.is_v4() {
        true => reply.turn_tunnel::<Ipv4Hdr>(wrapping).is_some(),
        false => reply.turn_tunnel::<Ipv6Hdr>(wrapping).is_some(),
    }
}
