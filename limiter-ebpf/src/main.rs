//! The XDP programs: the deciding functions of `limiter-common`, bound to BPF maps.
//!
//! ```text
//! limiter ─▶ mark ─▶ filter ───────────────┬─▶ pass or drop
//!                       └─▶ long_way ──────┼─▶ challenge, reject
//!                                          ├─▶ follow, for TCP that passes, and from there to
//!                                          └─▶ the operator's `next-program`, for what passes
//! ```
//!
//! Each arrow is a tail call, which gives the next program a stack and a verifier's budget of its own.
//! Each interface has its own `limiter` and `mark`, which load quickly, and all share the rest. The
//! first interface needs no `mark`, and most packets need no `long_way`.
#![no_std]
#![no_main]

mod cookie;
mod egress;
mod frame;
mod kernel;
mod maps;
mod sampling;
mod sensors;
mod socket;

use aya_ebpf::{
    bindings::{
        xdp_action::{XDP_DROP, XDP_PASS, XDP_TX},
        xdp_md,
    },
    macros::xdp,
    programs::XdpContext,
};
use aya_log_ebpf::warn;
use core::hint::{black_box, cold_path};
use frame::XdpFrame;
use limiter_common::{
    callee::Callee,
    cpu::{Cpu, Local},
    decide::{Step, go_long_way, go_short_way, take_step},
    opaque::opaque,
    outcome::{Action, Count},
    policy::Policy,
    proof, requests,
    tables::Tables,
    wire::packet::Packet,
};
use limiter_macros::verified_once;
use maps::{COUNTER_SLOT, COUNTERS, CPUS, ENTRY, MISSED, Maps, POLICIES, TAIL_CALLS};

const SECONDS_BETWEEN_WARNINGS: u64 = 600;

/// The helpers for SYN cookies are only for programs that the GPL covers too.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Calls `mark` or `filter`. It stays on the interface through upgrades, since some drivers reset the port
/// whenever their program is swapped.
#[xdp(frags)]
pub fn limiter(ctx: XdpContext) -> u32 {
    // SAFETY: a tail call does not return if it succeeds, and nothing is held.
    unsafe { ENTRY.tail_call(&ctx, 0) };
    count_missed_call();
    XDP_PASS
}

/// Tells `filter` where this interface's counters are.
#[xdp(frags)]
pub fn mark(ctx: XdpContext) -> u32 {
    if let Some(cpu) = this_cpu() {
        cpu.counter_slot = COUNTER_SLOT.load().into();
        tail_call(&ctx, Callee::Filter);
        cpu.counter_slot = 0;
    }
    XDP_PASS
}

/// Passes the packet if a lookup or the call of `long_way` fails, so that no fault cuts the host off.
#[xdp(frags)]
#[inline(always)]
pub fn filter(ctx: XdpContext) -> u32 {
    try_filter(&ctx).unwrap_or(XDP_PASS)
}

#[inline(always)]
fn try_filter(ctx: &XdpContext) -> Option<u32> {
    let (cpu, maps) = (this_cpu()?, Maps::get()?);
    // Reading the clock costs more than the rest of a decision, so it is read once a tick.
    if maps.tick() != cpu.tick {
        cold_path();
        begin_tick(ctx, maps, cpu);
    }
    cpu.generation = maps.control().generation.get();
    let policy = policy_of(cpu)?;
    let frame = XdpFrame(ctx.ctx);
    frame.read(&mut cpu.packet, &policy.tunnels);
    // On processors that guard their returns, each call would cost a third of a plain decision.
    let action = go_short_way(
        &mut cpu.local,
        #[inline(always)]
        |step, local| take_step(step, &cpu.packet, &frame, policy, &maps, local),
    );
    if action == Action::GoOn {
        tail_call(ctx, Callee::LongWay);
        cpu.counter_slot = 0;
        return None;
    }
    Some(carry_out(action, ctx, maps, policy, cpu))
}

#[xdp(frags)]
#[inline(always)]
pub fn long_way(ctx: XdpContext) -> u32 {
    try_long_way(&ctx).unwrap_or(XDP_PASS)
}

/// Each step is a function here, which the verifier checks once and whose stack no other shares.
#[inline(always)]
fn try_long_way(ctx: &XdpContext) -> Option<u32> {
    let (cpu, maps) = (this_cpu()?, Maps::get()?);
    let (policy, packet, context) = (policy_of(cpu)?, &cpu.packet, ctx.ctx);
    let action = go_long_way(
        &mut cpu.local,
        #[inline(always)]
        move |step, local| match step {
            // `filter` has taken this step.
            Step::FindRules => Action::GoOn,
            Step::Screen => screen(context, packet, policy, local),
            Step::FindStanding => find_standing(context, packet, policy, local),
            Step::AskForRoom => ask_for_room(context, packet, policy, local),
            Step::AskService => ask_service(context, packet, policy, local),
            Step::Pay => pay(context, packet, policy, local),
            Step::NotePassage => note_passage(context, packet, policy, local),
        },
    );
    Some(carry_out(action, ctx, maps, policy, cpu))
}

macro_rules! steps {
    ($($function:ident: $step:ident),*) => {$(
        #[verified_once]
        fn $function(ctx: *mut xdp_md, packet: &Packet, policy: &Policy, cpu: &mut Local) -> Action {
            // If a step did not use the context, callers would pass rubbish, which the verifier refuses.
            black_box(ctx);
            let Some(maps) = Maps::get() else { return Action::Pass };
            take_step(Step::$step, packet, &XdpFrame(ctx), policy, &maps, cpu)
        }
    )*};
}

steps!(
    screen: Screen,
    find_standing: FindStanding,
    ask_for_room: AskForRoom,
    ask_service: AskService,
    pay: Pay,
    note_passage: NotePassage
);

#[inline(always)]
fn carry_out(action: Action, ctx: &XdpContext, maps: Maps, policy: &Policy, cpu: &mut Cpu) -> u32 {
    count(cpu);
    sampling::offer(XdpFrame(ctx.ctx), maps, policy, cpu);
    match action {
        Action::Drop => return XDP_DROP,
        Action::Challenge | Action::Reject => {
            tail_call(
                ctx,
                if action == Action::Reject { Callee::Reject } else { Callee::Challenge },
            );
            return XDP_DROP;
        }
        Action::Spoil => XdpFrame(ctx.ctx).spoil_datagram(&cpu.packet),
        Action::Reset => XdpFrame(ctx.ctx).turn_into_reset(&cpu.packet),
        Action::Pass | Action::GoOn => {}
    }
    if requests::is_followed(&cpu.packet, policy, &cpu.local) {
        tail_call(ctx, Callee::Follow);
    }
    hand_on(ctx)
}

#[xdp(frags)]
pub fn follow(ctx: XdpContext) -> u32 {
    if let Some(cpu) = this_cpu()
        && let Some(policy) = policy_of(cpu)
        && let Some(maps) = Maps::get()
    {
        requests::note_incoming(&cpu.packet, &XdpFrame(ctx.ctx), policy, &maps, &mut cpu.local);
    }
    hand_on(&ctx)
}

#[inline(always)]
fn hand_on(ctx: &XdpContext) -> u32 {
    // SAFETY: as in `tail_call`. Without a `next-program`, it returns.
    unsafe { TAIL_CALLS.tail_call(ctx, Callee::Next as u32) };
    XDP_PASS
}

#[inline(always)]
fn count(cpu: &mut Cpu) -> Option<()> {
    let (outcome, slot) = (cpu.local.sender.outcome, core::mem::take(&mut cpu.counter_slot));
    // SAFETY: as in `this_cpu`.
    let counters = unsafe { COUNTERS.get_value_ptr_mut(slot as u32, &outcome.rule.0)?.as_mut()? };
    *counters.get_mut(opaque(outcome.counter))? +=
        Count { packets: cpu.packet.segments.into(), bytes: cpu.packet.frame_len.into() };
    Some(())
}

#[xdp(frags)]
pub fn challenge(ctx: XdpContext) -> u32 {
    let (frame, Some(cpu)) = (XdpFrame(ctx.ctx), this_cpu()) else { return XDP_DROP };
    let is_sent = policy_of(cpu).zip(Maps::get()).is_some_and(|(policy, maps)| {
        proof::challenge::prepare(&cpu.packet, &frame, policy, &maps, &mut cpu.local)
    }) && frame.replace_with(&mut cpu.local.reply, cpu.packet.frame_len);
    if is_sent { XDP_TX } else { XDP_DROP }
}

#[xdp(frags)]
pub fn reject(ctx: XdpContext) -> u32 {
    let (frame, Some(cpu)) = (XdpFrame(ctx.ctx), this_cpu()) else { return XDP_DROP };
    let is_sent = policy_of(cpu).zip(Maps::get()).is_some_and(|(policy, maps)| {
        limiter_common::reject::prepare(&cpu.packet, &frame, policy, &maps, &mut cpu.local)
    }) && frame.replace_with(&mut cpu.local.reply, cpu.packet.frame_len);
    cpu.replies_sent += u64::from(is_sent);
    if is_sent { XDP_TX } else { XDP_DROP }
}

/// A program may call this only once.
#[inline(always)]
fn this_cpu() -> Option<&'static mut Cpu> {
    // SAFETY: the value belongs to this CPU, and the daemon refuses kernels on which one XDP program
    // can interrupt another.
    unsafe { CPUS.get_ptr_mut(0)?.as_mut() }
}

#[inline(always)]
fn policy_of(cpu: &Cpu) -> Option<&'static Policy> {
    POLICIES.get(cpu.generation as u32 % 2)
}

/// Returns only if the program is missing.
#[inline(always)]
fn tail_call(ctx: &XdpContext, callee: Callee) {
    // SAFETY: a tail call does not return if it succeeds, and nothing is held.
    unsafe { TAIL_CALLS.tail_call(ctx, callee as u32) };
    count_missed_call();
}

#[inline(always)]
fn count_missed_call() {
    if let Some(count) = MISSED.get_ptr_mut(0) {
        // SAFETY: as in `this_cpu`.
        unsafe { *count += 1 };
    }
}

#[inline(never)]
fn begin_tick(ctx: &XdpContext, maps: Maps, cpu: &mut Cpu) {
    cpu.tick = maps.tick();
    cpu.local.now = maps.precise_time().into();
    cpu.local.socket_checks = 0;
    cpu.local.witness.refill(&cpu.local.now);
    cpu.sampler.relax(cpu.local.now.time);
    if cpu.local.evictions != cpu.evictions_told && cpu.local.now.second >= cpu.quiet_until {
        cpu.evictions_told = cpu.local.evictions;
        cpu.quiet_until = cpu.local.now.second + SECONDS_BETWEEN_WARNINGS;
        warn!(ctx, "the bucket table is crowded and forgets its lightest sources; see max-sources");
    }
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a program that could panic never loads.
    loop {}
}
