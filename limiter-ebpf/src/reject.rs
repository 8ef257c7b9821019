//! Turns a rejected frame into its reply.

use crate::{frame::XdpFrame, maps::Maps};
use aya_ebpf::{
    helpers::{bpf_xdp_adjust_head, bpf_xdp_adjust_tail, bpf_xdp_store_bytes},
    programs::XdpContext,
};
use core::hint::black_box;
use limiter_common::{
    cpu::Cpu,
    policy::Policy,
    reply::{MAX_LINK_LEN, deserves_reply},
    step::Step,
    tables::Tables,
};

/// Says whether the frame is now a reply.
#[inline(never)]
pub fn reject(ctx: &XdpContext, policy: &Policy, cpu: &mut Cpu) -> bool {
    if policy.rule(cpu.job.version).rejects == 0
        || !deserves_reply(&cpu.job.packet)
        || !Maps.run(Step::Reply, policy, cpu)
        || cpu.reply.build(&XdpFrame(ctx)).is_none()
    {
        return false;
    }
    let reply = black_box(&mut cpu.reply);
    let (link_len, packet_len) = (u64::from(reply.link_len), u64::from(reply.packet_len));
    // Changes nothing, but gives the verifier both bounds.
    let packet_len = black_box(packet_len.wrapping_sub(1)) % reply.packet.len() as u64 + 1;
    let growth = (link_len + packet_len) as i32 - cpu.job.packet.frame_len as i32;
    // SAFETY: the lengths fit their buffers, and no pointer into the frame is held.
    let is_written = unsafe {
        // Every driver leaves room in front; not every one leaves room behind.
        let resized = if growth > 0 {
            bpf_xdp_adjust_head(ctx.ctx, -growth)
        } else {
            bpf_xdp_adjust_tail(ctx.ctx, growth)
        };
        resized == 0
            && bpf_xdp_store_bytes(ctx.ctx, 0, reply.link.as_mut_ptr().cast(), MAX_LINK_LEN as u32)
                == 0
            && bpf_xdp_store_bytes(
                ctx.ctx,
                link_len as u32,
                reply.packet.as_mut_ptr().cast(),
                packet_len as u32,
            ) == 0
    };
    cpu.replies += u64::from(is_written);
    is_written
}
