//! The program on the outgoing hook. It only reads, and hands every packet on.

use crate::{
    frame::{HAS_ETHERNET, header_between},
    maps::{self, Maps, policy_in_force},
};
use aya_ebpf::{
    bindings::{__sk_buff, TC_ACT_UNSPEC},
    helpers::bpf_skb_load_bytes,
    macros::classifier,
    programs::TcContext,
};
use core::{hint::cold_path, ops::Deref};
use limiter_common::{
    conversations, requests,
    wire::{
        frame::Frame,
        header::Header,
        packet::{Packet, kind},
    },
};
use limiter_macros::verified_once;

#[classifier]
pub fn limiter_flows(ctx: TcContext) -> i32 {
    let mut packet = Packet::default();
    if read_outgoing(&mut packet, ctx.skb.skb) {
        learn_from(&packet, ctx.skb.skb);
        if read_outgoing_tunnel(&mut packet, ctx.skb.skb) {
            learn_from(&packet, ctx.skb.skb);
        }
        if packet.kind == kind::TCP {
            follow_answers(&packet, ctx.skb.skb);
        }
    }
    // On to the next program, if there is one.
    TC_ACT_UNSPEC
}

#[verified_once]
fn read_outgoing(packet: &mut Packet, skb: *mut __sk_buff) -> bool {
    packet.read(&Outgoing(skb), TcContext::new(skb).len());
    packet.can_match_a_rule()
}

/// Says whether `packet` was one for a tunnel's peer, and is now the inner one.
#[verified_once]
fn read_outgoing_tunnel(packet: &mut Packet, skb: *mut __sk_buff) -> bool {
    let far_end = packet.destination;
    policy_in_force()
        .and_then(|it| it.tunnels.read_inside(packet, far_end, &Outgoing(skb)))
        .is_some()
}

#[verified_once]
fn learn_from(packet: &Packet, skb: *mut __sk_buff) -> bool {
    let Some(policy) = policy_in_force() else { return false };
    // SAFETY: `skb` is this program's own context.
    let is_forwarded = unsafe { (*skb).ingress_ifindex } != 0;
    let now = &maps::coarse_time().into();
    conversations::learn(packet, &Outgoing(skb), is_forwarded, policy, &Maps, now).is_some()
}

#[verified_once]
fn follow_answers(packet: &Packet, skb: *mut __sk_buff) -> bool {
    let Some(policy) = policy_in_force() else { return false };
    let now = &maps::coarse_time().into();
    requests::note_outgoing(packet, &Outgoing(skb), policy, &Maps, now).is_some()
}

/// The stack keeps the headers of what it sends in the first buffer.
struct Outgoing(*mut __sk_buff);

impl Frame for Outgoing {
    #[inline(always)]
    fn has_ethernet(&self) -> bool {
        HAS_ETHERNET.load() != 0
    }

    #[inline(always)]
    fn header<H: Header>(&self, offset: u32) -> Option<impl Deref<Target = H>> {
        let ctx = TcContext::new(self.0);
        header_between(ctx.data(), ctx.data_end(), offset)
    }

    /// The payload may lie in a later buffer, as when QUIC sends many packets at once.
    #[inline(always)]
    fn word(&self, offset: u32) -> u32 {
        if let Some(bytes) = self.header::<[u8; 4]>(offset) {
            return u32::from_ne_bytes(*bytes);
        }
        cold_path();
        let mut word = 0_u32;
        // SAFETY: `word` has room for four bytes.
        unsafe { bpf_skb_load_bytes(self.0.cast(), offset, (&raw mut word).cast(), 4) };
        word
    }

    /// Learning needs only headers and single words.
    fn copy<const N: usize>(&self, _: u32, _: &mut [u8; N]) -> bool {
        false
    }
}
