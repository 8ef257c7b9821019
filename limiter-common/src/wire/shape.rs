//! The fields by which a flood can be told from normal traffic.

use super::{
    frame::Frame,
    packet::{Packet, kind},
};
use crate::{address::Address, opaque::opaque};
use bytemuck::{Pod, Zeroable};

/// How many bins each field has, in the order of [`Shape::bins`].
pub const FIELDS: [usize; 8] = [4096, 2048, 1024, 256, 256, 256, 256, 256];
pub const BINS: usize = 8448;

/// Normal traffic is stored in this form, so it must not change.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// For UDP, the first eight bytes of payload. For TCP, the four bytes with the flags and the
    /// window, and the first four of the options. Either is zero if the packet ends before it does.
    pub words: [u32; 2],
    pub source_port: u32,
    pub destination_port: u32,
    pub length: u16,
    pub kind: u16,
    pub network: u16,
    pub ttl: u8,
    /// An 8-bit hash of the source's address.
    pub client: u8,
}

#[inline(always)]
fn folded(value: u32, bits: u32) -> u32 {
    value.wrapping_mul(0x9e37_79b1) >> (32 - bits)
}

impl Shape {
    #[inline(always)]
    pub fn of(packet: &Packet, frame: &impl Frame) -> Self {
        let word = |offset| packet.transport_word(frame, offset).unwrap_or(0);
        let words = match packet.kind {
            kind::UDP => [word(8), word(12)],
            kind::TCP | kind::TCP_SYN => match word(12) {
                first if first.to_ne_bytes()[0] >> 4 > 5 => [first, word(20)],
                first => [first, 0],
            },
            _ => [0; 2],
        };
        let source = packet.source;
        Self {
            words,
            source_port: packet.source_port,
            destination_port: packet.destination_port,
            length: packet.ip_len.min(u16::MAX.into()) as u16,
            kind: packet.kind as u16,
            network: Self::network_of(source),
            ttl: packet.ttl as u8,
            client: Self::client_of(source),
        }
    }

    #[inline(always)]
    fn client_of(address: Address) -> u8 {
        folded(if address.is_v4() { address.low } else { address.high } as u32, 8) as u8
    }

    /// A shape has only twenty bits of its source, so one address in a million is taken for it.
    pub fn may_be_from(&self, source: Address) -> bool {
        (self.network, self.client) == (Self::network_of(source), Self::client_of(source))
    }

    /// An IPv4 /12, or twelve bits for an IPv6 /32.
    #[inline(always)]
    pub fn network_of(address: Address) -> u16 {
        match address.is_v4() {
            true => (address.low as u32 >> 20) as u16,
            false => folded((address.high >> 32) as u32, 12) as u16,
        }
    }

    /// One for each field, all below [`BINS`].
    #[inline(always)]
    pub fn bins(&self) -> [usize; FIELDS.len()] {
        let values = [
            self.network.into(),
            self.length.into(),
            self.source_port >> 6,
            self.ttl.into(),
            folded(self.destination_port << 10 | u32::from(self.kind), 8),
            folded(self.words[0] & 0xffff, 8),
            folded(self.words[0] >> 16, 8),
            folded(self.words[1], 8),
        ];
        let mut bins = [0; FIELDS.len()];
        let mut first = 0;
        for field in 0..FIELDS.len() {
            bins[field] = first + opaque(values[field]) % FIELDS[field];
            first += FIELDS[field];
        }
        bins
    }
}
