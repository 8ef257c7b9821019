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
    tables::{Shared, Tables},
    time::Now,
    wire::frame::Frame,
    witness::{self, Crowd},
};
use limiter_macros::verified_once;

/// Why a packet is sampled, beside a capture.
const PICKED: u64 = 1;
const NEWS: u64 = 2;

#[inline(always)]
pub fn offer(frame: XdpFrame, maps: Maps, policy: &Policy, cpu: &mut Cpu) {
    let is_news = witness::is_news(policy, &maps, &mut cpu.local);
    let why = (u64::from(cpu.sampler.picks()) * PICKED) | (u64::from(is_news) * NEWS);
    if why != 0 || cpu.local.now.time < maps.control().capture.until.get() {
        cold_path();
        sample(frame.0, policy, cpu, why);
    }
}

#[verified_once]
fn sample(ctx: *mut xdp_md, policy: &Policy, cpu: &mut Cpu, why: u64) -> bool {
    let Some(maps) = Maps::get() else { return false };
    let (order, quota) = (&maps.control().capture, maps.control().sample_quota.get());
    let (frame, packet, now) = (XdpFrame(ctx), &cpu.packet, &cpu.local.now);
    let outcome = cpu.local.sender.outcome;
    let is_wanted = now.time < order.until.get() && order.wants(packet.source, outcome);
    if why == 0 && !(is_wanted && cpu.sampler.has_room_for_capture(quota)) {
        note_missed(maps, is_wanted, why, now);
        return false;
    }
    let weight = if why & PICKED == 0 { 0 } else { cpu.sampler.take(quota, now.time) };
    let conversation = conversations::of(packet, &frame, policy, &maps, now);
    // The ring is full only while no daemon reads it.
    let Some(mut entry) = SAMPLES.reserve(0) else {
        note_missed(maps, is_wanted, why, now);
        return false;
    };
    // SAFETY: the record is reserved for us. It is plain integers, for which any bytes will do.
    let record = unsafe { entry.assume_init_mut() };
    record.time = if is_wanted { maps.precise_time() } else { now.time };
    record.outcome = outcome;
    record.weight = weight;
    record.segments = packet.segments;
    record.interface = XdpContext::new(ctx).ingress_ifindex() as u32;
    record.frame_len = frame.len();
    record.has_ethernet = frame.has_ethernet().into();
    record.is_solicited = (conversation == Conversation::Solicited).into();
    record.repeat = cpu.local.sender.repeat;
    record.is_answered =
        conversations::is_answered(packet, conversation, policy, &maps, now).into();
    record.is_news = (why & NEWS != 0).into();
    record.visitor = cpu.local.sender.visitor;
    record.last_rule = policy.rule(cpu.local.last_rule, now.time).id;
    record.wrapping = packet.wrapping;
    frame.copy(0, &mut record.bytes);
    entry.submit(QUIETLY);
    true
}

#[inline(always)]
fn note_missed(maps: Maps, is_wanted: bool, why: u64, now: &Now) {
    let Shared { control, testimony, .. } = maps.shared();
    // Only a trace counts them. A capture takes a sample, and may match a whole flood.
    if is_wanted && control.capture.takes_passed.get() != 0 {
        control.capture.missed.add(1);
    }
    if why & NEWS != 0 {
        testimony.untold[Crowd::Known as usize].note(now.time);
    }
}
