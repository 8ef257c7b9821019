//! The program on the outgoing hook. It only reads, and hands every packet on.

use crate::{
    frame::{HAS_ETHERNET, header_between},
    maps::{CPUS, Maps},
};
use aya_ebpf::{
    bindings::{__sk_buff, TC_ACT_UNSPEC},
    helpers::bpf_skb_load_bytes,
    macros::classifier,
    programs::TcContext,
};
use core::{
    hint::{black_box, cold_path},
    ops::Deref,
};
use limiter_common::{
    conversations,
    cpu::Departure,
    departures,
    policy::{Policy, tunnels::Tunnels},
    requests,
    tables::Tables,
    time::Now,
    wire::{
        frame::Frame,
        header::Header,
        packet::{Packet, kind},
    },
};
use limiter_macros::verified_once;

#[classifier]
pub fn limiter_flows(ctx: TcContext) -> i32 {
    note_departure(&ctx);
    // On to the next program, if there is one.
    TC_ACT_UNSPEC
}

/// Most packets need no call.
#[inline(always)]
fn note_departure(ctx: &TcContext) -> Option<()> {
    let maps = Maps::get()?;
    let (skb, policy) = (ctx.skb.skb, maps.policy_in_force()?);
    // SAFETY: the value belongs to this CPU, which finishes one outgoing packet before it takes the next.
    let Departure { tick, now, packet } = unsafe { &mut (*CPUS.get_ptr_mut(0)?).departure };
    if *tick != maps.tick() {
        cold_path();
        (*tick, *now) = (maps.tick(), maps.precise_time().into());
    }
    packet.read(&Outgoing(skb), ctx.len());
    // The rest reads the packet back from the map, where its many forms are one to the verifier.
    black_box(());
    packet.can_match_a_rule().then_some(())?;
    if policy.tunnels.may_carry(packet) {
        cold_path();
        learn_from(packet, policy, now, skb);
        read_outgoing_tunnel(packet, &policy.tunnels, skb);
    }
    if !departures::is_routine(packet, &Outgoing(skb), policy, &maps, now) {
        learn_from(packet, policy, now, skb);
        if packet.kind == kind::TCP {
            follow_answers(packet, policy, now, skb);
        }
    }
    Some(())
}

/// Says whether `packet` was one for a tunnel's peer, and is now the inner one.
#[verified_once]
fn read_outgoing_tunnel(packet: &mut Packet, tunnels: &Tunnels, skb: *mut __sk_buff) -> bool {
    tunnels.read_inside(packet, packet.destination, &Outgoing(skb)).is_some()
}

#[verified_once]
fn learn_from(packet: &Packet, policy: &Policy, now: &Now, skb: *mut __sk_buff) -> bool {
    // SAFETY: `skb` is this program's own context.
    let is_forwarded = unsafe { (*skb).ingress_ifindex } != 0;
    let learn =
        |maps| conversations::learn(packet, &Outgoing(skb), is_forwarded, policy, &maps, now);
    Maps::get().and_then(learn).is_some()
}

#[verified_once]
fn follow_answers(packet: &Packet, policy: &Policy, now: &Now, skb: *mut __sk_buff) -> bool {
    let follow = |maps| requests::note_outgoing(packet, &Outgoing(skb), policy, &maps, now);
    Maps::get().and_then(follow).is_some()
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
