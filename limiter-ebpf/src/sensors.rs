//! The programs on the kernel's tracepoints, which see what is short of room in any network namespace.
//!
//! One tracepoint has the packet that a UDP socket has lost, and another has the socket. They fire one
//! right after the other, in an order that depends on the kernel. Only the later may join the two, or
//! one half that came alone would pair each socket from then on with the packet of the loss before.

use crate::{
    kernel::{self, InKernel, field},
    maps::{CPUS, Maps},
};
use aya_ebpf::{
    btf_maps::PerCpuArray,
    macros::{btf_map, fexit, raw_tracepoint},
    programs::{FExitContext, RawTracePointContext},
};
use limiter_common::{
    pressure::{
        kernel::Fact,
        losses::{Helpless, Loss, note_helpless, note_loss},
    },
    tables::Tables,
    wire::packet::{Packet, kind},
};
use limiter_macros::verified_once;

/// What queueing a packet gives if the socket's buffer is full.
const ENOMEM: i32 = -12;

/// The halves of a loss that have come so far. A namespace or a socket of zero has not.
#[btf_map]
static HALVES: PerCpuArray<Loss, 1> = PerCpuArray::new();

#[raw_tracepoint(tracepoint = "napi_poll")]
pub fn limiter_polls(ctx: RawTracePointContext) -> i32 {
    let (ring, work, budget): (u64, i32, i32) = (ctx.arg(0), ctx.arg(1), ctx.arg(2));
    // SAFETY: the value belongs to this CPU, on which the filter runs only inside a poll.
    if let Some(cpu) = CPUS.get_ptr_mut(0).and_then(|cpu| unsafe { cpu.as_mut() }) {
        cpu.local.ring.note_poll(ring, work as u64, work >= budget && budget > 0, &cpu.local.now);
    }
    0
}

#[raw_tracepoint(tracepoint = "kfree_skb")]
pub fn limiter_losses(ctx: RawTracePointContext) -> i32 {
    let (Some(pressure), reason) = (Maps::get().map(Maps::pressure), u64::from(ctx.arg::<u32>(2)))
    else {
        return 0;
    };
    let lacks_memory = reason == pressure.layout.get(Fact::UdpMemoryIsFull);
    if lacks_memory || reason == pressure.layout.get(Fact::BufferIsFull) {
        note_packet(ctx.arg(0), lacks_memory);
    }
    0
}

#[raw_tracepoint(tracepoint = "udp_fail_queue_rcv_skb")]
pub fn limiter_sockets(ctx: RawTracePointContext) -> i32 {
    if ctx.arg::<i32>(0) == ENOMEM
        && let Some(loss) = note_socket(ctx.arg(1))
        && Maps::get().is_some_and(|it| it.pressure().layout.get(Fact::SocketComesFirst) == 0)
    {
        join(loss);
        loss.socket.name = 0;
    }
    0
}

/// Before Linux 6.5, the tracepoint above does not fire for IPv6. This runs for every UDP packet, so
/// the daemon attaches it only once that has mattered. It comes before both tracepoints.
#[fexit(function = "__udp_enqueue_schedule_skb")]
pub fn limiter_enqueue(ctx: FExitContext) -> i32 {
    if ctx.arg::<i32>(2) == ENOMEM {
        note_socket(kernel::address_of(ctx.arg::<*mut u8>(0)));
    }
    0
}

#[inline(always)]
fn halves() -> Option<&'static mut Loss> {
    // SAFETY: the value belongs to this CPU, which handles one packet at a time.
    unsafe { HALVES.get_ptr_mut(0)?.as_mut() }
}

#[inline(always)]
fn note_packet(skb: u64, lacks_memory: bool) -> Option<()> {
    let (loss, maps) = (halves()?, Maps::get()?);
    let (pressure, policy, now) = (maps.pressure(), maps.policy_in_force()?, maps.precise_time());
    if core::mem::take(&mut loss.namespace) != 0 {
        note_helpless(Helpless::NoSocket, loss, pressure, policy, now);
    }
    let ip_header =
        field::<u64>(skb, Fact::PacketHead) + field::<u16>(skb, Fact::PacketNetworkHeader);
    (read_lost_packet(&mut loss.packet, ip_header) && !loss.packet.source.is_loopback())
        .then_some(())?;
    if lacks_memory {
        note_helpless(Helpless::NoMemory, loss, pressure, policy, now);
        return None;
    }
    let namespace = field::<u64>(field::<u64>(skb, Fact::PacketDevice), Fact::DeviceNamespace);
    loss.namespace = field::<u64>(namespace, Fact::NamespaceCookie);
    join(loss)
}

#[inline(always)]
fn note_socket(address: u64) -> Option<&'static mut Loss> {
    let loss = halves()?;
    kernel::read_socket(address, &mut loss.socket);
    Some(loss)
}

#[inline(always)]
fn join(loss: &mut Loss) -> Option<()> {
    (loss.namespace != 0 && loss.socket.port() == loss.packet.destination_port).then_some(())?;
    let maps = Maps::get()?;
    note_loss(loss, maps.pressure(), maps.policy_in_force()?, maps.precise_time());
    (loss.namespace, loss.socket.name) = (0, 0);
    Some(())
}

/// Says whether the packet is UDP.
#[verified_once]
fn read_lost_packet(packet: &mut Packet, ip_header: u64) -> bool {
    // The stack has checked its length.
    packet.read(&InKernel(ip_header), u32::MAX / 2);
    packet.kind == kind::UDP
}
