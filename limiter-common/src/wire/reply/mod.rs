//! Turns a copy of a packet into the reply to it.
//!
//! Every reply fails for what an ordinary client never sends first: fragments, IP options and
//! extension headers. None is longer than its request.

mod buffer;
mod dns;
mod envelope;
mod icmp;
mod ip;
mod tcp;

pub use envelope::Reply;

use limiter_macros::verified_once;
use network_types::ip::{Ipv4Hdr, Ipv6Hdr};
use tcp::Segment;

/// Calls a method with the type of the request's IP header.
macro_rules! by_family {
    ($reply:ident.$method:ident($($argument:expr),*)) => {
        match $reply.packet.is_v4() {
            true => $reply.packet.$method::<Ipv4Hdr>($($argument),*).is_some(),
            false => $reply.packet.$method::<Ipv6Hdr>($($argument),*).is_some(),
        }
    };
}

/// Turns a SYN into a reset, and UDP into an ICMP error.
#[verified_once]
pub fn make_rejection(reply: &mut Reply) -> bool {
    by_family!(reply.answer_syn(Segment::Reset)) || by_family!(reply.prohibit())
}

/// Turns a SYN into an acknowledgment of `number`, which a real sender repeats in a reset.
#[inline(always)]
pub fn make_wrong_ack(reply: &mut Reply, number: u32) -> bool {
    by_family!(reply.answer_syn(Segment::WrongAck(number)))
}

/// Turns a SYN into a SYN-ACK that starts at `cookie`.
#[verified_once]
pub fn make_syn_ack(reply: &mut Reply, cookie: u32, mss: u32) -> bool {
    by_family!(reply.answer_syn(Segment::SynAck { cookie, mss: mss as u16 }))
}

/// Turns a DNS query into an empty answer that asks for TCP.
#[verified_once]
pub fn make_truncated_answer(reply: &mut Reply) -> bool {
    by_family!(reply.truncate())
}
