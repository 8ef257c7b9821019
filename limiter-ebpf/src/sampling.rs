//! Tells user space about a few of the packets.

use crate::{
    frame::XdpFrame,
    maps::{Maps, QUIETLY, SAMPLES},
};
use aya_ebpf::{bindings::xdp_md, programs::XdpContext};
use core::hint::cold_path;
use limiter_common::{
    conversations,
    cpu::Cpu,
    policy::Policy,
    state::flows::Conversation,
    tables::{Control, Tables},
    wire::frame::Frame,
};
use limiter_macros::verified_once;

#[inline(always)]
pub fn offer(frame: XdpFrame, control: &Control, policy: &Policy, cpu: &mut Cpu) {
    let is_picked = cpu.sampler.picks();
    if is_picked || cpu.local.now.time < control.capture.until.get() {
        cold_path();
        sample(frame.0, policy, cpu, is_picked.into());
    }
}

#[verified_once]
fn sample(ctx: *mut xdp_md, policy: &Policy, cpu: &mut Cpu, is_picked: u64) -> bool {
    let Some(maps) = Maps::get() else { return false };
    let control = maps.control();
    let (frame, packet, now, quota) =
        (XdpFrame(ctx), &cpu.packet, &cpu.local.now, control.sample_quota.get());
    let outcome = cpu.local.sender.outcome;
    let weight = match is_picked {
        0 if outcome.refuses()
            && control.capture.wants(packet.source)
            && cpu.sampler.has_room_for_capture(quota) =>
        {
            0
        }
        0 => return false,
        _ => cpu.sampler.take(quota, now.time),
    };
    let conversation = conversations::of(packet, &frame, policy, &maps, now);
    // The ring is full only while no daemon reads it.
    let Some(mut entry) = SAMPLES.reserve(0) else { return false };
    // SAFETY: the record is reserved for us. It is plain integers, for which any bytes will do.
    let record = unsafe { entry.assume_init_mut() };
    record.time = if weight == 0 { maps.precise_time() } else { now.time };
    record.outcome = outcome;
    record.weight = weight;
    record.segments = packet.segments;
    record.interface = XdpContext::new(ctx).ingress_ifindex() as u32;
    record.frame_len = frame.len();
    record.has_ethernet = frame.has_ethernet().into();
    record.is_solicited = (conversation == Conversation::Solicited).into();
    record.repeat = cpu.local.sender.repeat;
    record.is_stranger = cpu.local.sender.is_stranger().into();
    record.last_rule = policy.rule(cpu.local.last_rule, now.time).id;
    record.wrapping = packet.wrapping;
    frame.copy(0, &mut record.bytes);
    entry.submit(QUIETLY);
    true
}
