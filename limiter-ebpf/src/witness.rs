//! Tells user space about a few of the packets.

use crate::{
    frame::XdpFrame,
    maps::{self, QUIETLY},
};
use aya_ebpf::{helpers::bpf_xdp_load_bytes, programs::XdpContext};
use core::hint::{black_box, cold_path};
use limiter_common::{
    cpu::Cpu,
    frame::Headers,
    outcome::Outcome,
    sample::{CAPTURED_BYTES, Sample},
    tables::{Control, Tables},
};

/// Captured frames are large, so fewer are taken.
const SAMPLES_PER_CAPTURE: u64 = 4;

#[inline(always)]
pub fn witness(ctx: &XdpContext, outcome: Outcome, control: &Control, cpu: &mut Cpu) {
    if cpu.sampler.picks() {
        cold_path();
        sample(outcome.to_bits(), control, cpu);
    }
    if cpu.now < control.capture.until.get() && outcome.reason.refuses() {
        cold_path();
        capture(ctx, outcome.to_bits(), control, cpu);
    }
}

#[inline(never)]
fn sample(outcome: u32, control: &Control, cpu: &mut Cpu) {
    let weight = cpu.sampler.take(control.sample_quota.get(), cpu.now) * cpu.job.packet.segments;
    let sample = Sample { time: cpu.now, source: cpu.job.packet.source, outcome, weight };
    // The ring is full only while no daemon reads it.
    maps::SAMPLES.output(sample, QUIETLY).ok();
}

#[inline(never)]
fn capture(ctx: &XdpContext, outcome: u32, control: &Control, cpu: &mut Cpu) {
    if !control.capture.wants(cpu.job.packet.source) || !cpu.capture_sampler.picks() {
        return;
    }
    cpu.capture_sampler.take(control.sample_quota.get() / SAMPLES_PER_CAPTURE, cpu.now);
    let frame_len = cpu.job.packet.frame_len;
    // From 1 to `CAPTURED_BYTES`, in a form that the verifier can follow.
    let len = black_box(u64::from(frame_len.min(CAPTURED_BYTES as u32)).wrapping_sub(1))
        % CAPTURED_BYTES as u64
        + 1;
    let Some(mut entry) = maps::CAPTURES.reserve(0) else { return };
    let record = entry.as_mut_ptr();
    // SAFETY: the record is reserved for us, and `bytes` has room for `len`.
    unsafe {
        (*record).nanoseconds = maps::Maps.nanoseconds();
        ((*record).outcome, (*record).frame_len) = (outcome, frame_len);
        (*record).interface = ctx.ingress_ifindex() as u32;
        (*record).has_ethernet = XdpFrame(ctx).has_ethernet().into();
        bpf_xdp_load_bytes(ctx.ctx, 0, (&raw mut (*record).bytes).cast(), len as u32);
    }
    entry.submit(QUIETLY);
}
