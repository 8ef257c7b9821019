//! The XDP program: the deciding function of `limiter-common`, bound to BPF maps.
#![no_std]
#![no_main]

mod frame;
mod maps;
mod reject;
mod socket;
mod witness;

use aya_ebpf::{
    bindings::xdp_action::{XDP_DROP, XDP_PASS, XDP_TX},
    macros::xdp,
    programs::XdpContext,
};
use aya_log_ebpf::warn;
use frame::XdpFrame;
use limiter_common::{cpu::Cpu, decide::decide, outcome::Verdict};
use maps::Maps;

const SECONDS_BETWEEN_WARNINGS: u64 = 600;

#[xdp(frags)]
pub fn limiter(ctx: XdpContext) -> u32 {
    // Only an index outside an array gives `None`. Even then, never cut the host off.
    filter(&ctx).unwrap_or(XDP_PASS)
}

#[inline(always)]
fn filter(ctx: &XdpContext) -> Option<u32> {
    let (cpu, control) = (maps::cpu()?, maps::control()?);
    if cpu.evictions != cpu.evictions_told && cpu.second >= cpu.quiet_until {
        core::hint::cold_path();
        warn_of_evictions(ctx, cpu);
    }
    let policy = maps::policy(control)?;
    let outcome = decide(&XdpFrame(ctx), policy, &Maps, cpu);
    maps::counters(outcome.seat)?.record(
        outcome,
        cpu.job.packet.segments,
        cpu.job.packet.frame_len,
    );
    witness::witness(ctx, outcome, control, cpu);
    Some(match outcome.verdict() {
        Verdict::Drop
            if policy.rejects != 0
                && outcome.reason.is_over_limit()
                && reject::reject(ctx, policy, cpu) =>
        {
            XDP_TX
        }
        Verdict::Drop => XDP_DROP,
        Verdict::Pass | Verdict::WouldDrop => XDP_PASS,
    })
}

#[inline(never)]
fn warn_of_evictions(ctx: &XdpContext, cpu: &mut Cpu) {
    cpu.evictions_told = cpu.evictions;
    cpu.quiet_until = cpu.second + SECONDS_BETWEEN_WARNINGS;
    warn!(ctx, "the bucket table is crowded and forgets its lightest sources; see max-sources");
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic never loads.
    loop {}
}
