//! The addresses for which no reply is sent, since it would do harm or get lost.

use super::ranges::SmallTable;
use crate::{
    address::Address,
    wire::packet::{Packet, kind},
};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Unanswered(pub SmallTable);

impl Unanswered {
    /// Bits in a listing's `rules`: no reply if the address is the request's source, or its
    /// destination.
    pub const AS_SOURCE: u64 = 1;
    pub const AS_DESTINATION: u64 = 2;

    /// Only SYNs and UDP between two single hosts, so never a reset, an ICMP error or a broadcast.
    #[inline(always)]
    pub fn may_answer(&self, packet: &Packet) -> bool {
        // What goes back through a tunnel needs no route of this host.
        let as_source = if packet.wrapping.wraps_replies == 0 { Self::AS_SOURCE } else { 0 };
        matches!(packet.kind, kind::TCP_SYN | kind::UDP)
            && self.may_be_end(&packet.source, as_source)
            && self.may_be_end(&packet.destination, Self::AS_DESTINATION)
    }

    #[inline(always)]
    fn may_be_end(&self, address: &Address, end: u64) -> bool {
        let is_unicast = match address.is_v4() {
            true => matches!((address.low >> 24) as u8, 1..=126 | 128..=223),
            false => address.high != 0 && address.high >> 56 != 0xff,
        };
        is_unicast && !(self.0.may_list(*address) && is_unanswered(self, address, end))
    }
}

#[verified_once]
fn is_unanswered(unanswered: &Unanswered, address: &Address, end: u64) -> bool {
    unanswered.0.find(*address).is_some_and(|listing| listing.rules & end != 0)
}
