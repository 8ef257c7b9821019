//! Asks the host's socket table whether it expects a packet.

use crate::maps::{BOUND, CONTROL};
use aya_ebpf::{
    bindings::{
        BPF_F_CURRENT_NETNS, BPF_TCP_CLOSE, BPF_TCP_ESTABLISHED, BPF_TCP_LISTEN,
        BPF_TCP_NEW_SYN_RECV, BPF_TCP_SYN_RECV, BPF_TCP_TIME_WAIT, bpf_sock, xdp_md,
    },
    helpers::{bpf_sk_lookup_udp, bpf_sk_release, bpf_skc_lookup_tcp},
};
use limiter_common::wire::packet::{Packet, kind};

/// The lookup below misses these, so the daemon lists them.
#[inline(always)]
pub fn is_bound_to_a_device(packet: &Packet) -> bool {
    CONTROL.get(0).is_some_and(|control| control.bound_connections.get() != 0)
        && BOUND.get_ptr(packet.connection()).is_some()
}

#[inline(always)]
pub fn has_socket(ctx: *mut xdp_md, packet: &Packet) -> bool {
    let Packet { source, destination, .. } = *packet;
    let ports = u64::from((packet.source_port << 16 | packet.destination_port).to_be());
    // `bpf_sock_tuple`: source, destination, and their ports, all in network order.
    let (mut tuple, len) = if source.is_v4() {
        ([(source.low << 32 | destination.low & 0xffff_ffff).to_be(), ports, 0, 0, 0], 12)
    } else {
        let [a, b, c, d] = [source.high, source.low, destination.high, destination.low];
        ([a.to_be(), b.to_be(), c.to_be(), d.to_be(), ports], 36)
    };
    let ctx = ctx.cast();
    let tuple = tuple.as_mut_ptr().cast();
    let netns = BPF_F_CURRENT_NETNS as u64;
    // SAFETY: the tuple holds `len` bytes, and each socket is released once.
    unsafe {
        if packet.kind == kind::TCP {
            // A forger can reach a listener, and create a half-open connection.
            let state = state_of(bpf_skc_lookup_tcp(ctx, tuple, len, netns, 0));
            !matches!(
                state,
                BPF_TCP_LISTEN
                    | BPF_TCP_CLOSE
                    | BPF_TCP_NEW_SYN_RECV
                    | BPF_TCP_SYN_RECV
                    | BPF_TCP_TIME_WAIT
            )
        } else {
            state_of(bpf_sk_lookup_udp(ctx, tuple, len, netns, 0)) == BPF_TCP_ESTABLISHED
        }
    }
}

/// Releases the socket, which must be null or come from a lookup.
#[inline(always)]
unsafe fn state_of(socket: *mut bpf_sock) -> u32 {
    // SAFETY: the caller promises a socket that is held.
    unsafe {
        let Some(state) = socket.as_ref().map(|socket| socket.state) else { return BPF_TCP_CLOSE };
        bpf_sk_release(socket.cast());
        state
    }
}
