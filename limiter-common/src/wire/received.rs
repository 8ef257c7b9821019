//! What the host that received a frame knows about it.

use super::{
    frame::{Bytes, Frame},
    packet::Packet,
    reply::Reply,
};

/// Only the kernel can answer. A capture has no sockets.
pub trait Received: Frame {
    /// Whether a reply can go back over the link by which it came.
    fn takes_replies(&self) -> bool {
        true
    }

    /// Whether there are sockets to ask for.
    fn has_sockets(&self) -> bool {
        false
    }

    /// Whether a TCP connection or a connected UDP socket expects the packet.
    fn has_socket(&self, _: &Packet) -> bool {
        false
    }

    /// As [`Self::has_socket`], but a socket that has only sent its SYN does not count.
    fn has_completed_handshake(&self, _: &Packet) -> bool {
        false
    }

    /// Whether a socket of the host would take a SYN.
    fn has_listener(&self, _: &Packet) -> bool {
        false
    }

    /// The kernel's address of the UDP socket that the packet goes to, or zero.
    fn udp_socket(&self, _: &Packet) -> u64 {
        0
    }

    /// The listener's cookie and MSS for a SYN, which has been copied into the reply.
    fn syn_cookie(&self, _: &Packet, _: &Reply) -> Option<(u32, u16)> {
        None
    }

    /// Whether an ACK returns a listener's cookie. The reply is scratch space.
    fn returns_cookie(&self, _: &Packet, _: &mut Reply) -> bool {
        false
    }
}

impl Received for Bytes<'_> {}
