//! What a decision needs from a received frame, wherever its bytes are.

use crate::{outcome::Reason, packet::Packet};
use core::ops::Deref;
use network_types::{
    eth::EthHdr,
    ip::{Ipv4Hdr, Ipv6Hdr},
};

/// A received frame, and what the host that received it knows about it.
pub trait Frame {
    /// Calls [`Packet::read`] with the frame's headers and its length on the wire.
    fn parse(&self, packet: &mut Packet) -> Result<(), Reason>;
    /// The length of IP packet above which it must have been merged from several.
    fn mtu(&self) -> u32;
    /// Whether a TCP connection or a connected UDP socket of this host expects the packet.
    fn has_socket(&self, packet: &Packet) -> bool;
}

/// The bytes of a frame, lent in place or copied out.
pub trait Headers {
    fn has_ethernet(&self) -> bool;
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>>;
}

/// A header that may be read from any bytes at any offset.
///
/// # Safety
/// The type must have alignment 1 and be valid for every bit pattern.
pub unsafe trait Header: Sized + 'static {
    fn at_start_of(bytes: &[u8]) -> Option<&Self> {
        // SAFETY: the bytes are there, and the trait allows any of them at any address.
        (bytes.len() >= size_of::<Self>()).then(|| unsafe { &*bytes.as_ptr().cast() })
    }
}
// SAFETY: plain bytes.
unsafe impl<const N: usize> Header for [u8; N] {}
// SAFETY: a packed struct of integers.
unsafe impl Header for EthHdr {}
// SAFETY: a `repr(C)` struct of bytes.
unsafe impl Header for Ipv4Hdr {}
// SAFETY: a `repr(C)` struct of bytes.
unsafe impl Header for Ipv6Hdr {}
