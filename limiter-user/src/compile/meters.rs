//! Scales budgets to the fixed-point times that buckets work in.

use crate::{
    clock::kernel_time,
    policy::{
        budget::{Algorithm, Budget, BudgetKind},
        fleet::SYNC_INTERVAL,
        rule::{Mode, OverLimit, Rule},
        units::{Bandwidth, Rate, Size},
    },
};
use anyhow::Result;
use bytemuck::Zeroable;
use limiter_common::{
    ban::BanTerms,
    bucket::{BYTES_PER_COST, LONGEST_FRAME, Meter},
    policy,
    table::Price,
    tally::{Tally, Threshold},
    time::{LONGEST_TICK, SECOND, Time},
    window::Window,
};
use std::num::{NonZeroU32, NonZeroU64};

/// A bucket this deep absorbs the lag of the coarse clock.
const COARSE_DEPTH: Time = 4 * LONGEST_TICK;
/// For eviction, a byte bucket's token is one full Ethernet frame.
const FULL_FRAME: u64 = 1514;

pub fn fill(compiled: &mut policy::Rule, rule: &Rule, cpus: NonZeroU64) {
    compiled.observe = u32::from(rule.mode == Mode::Observe);
    compiled.max_size = rule.max_size.map_or(u32::MAX, NonZeroU32::get);
    compiled.rejects = u32::from(rule.over_limit == Some(OverLimit::Reject));
    if let Some(window) = rule.per_source.as_ref().and_then(window) {
        (compiled.window, compiled.precise) = (window, 1);
    }
    if let Some(ban) = rule.ban {
        let [within, length] = [ban.within, ban.duration].map(|period| kernel_time(period.get()));
        compiled.ban = BanTerms {
            salt: ban_salt(&rule.name),
            drops: Threshold { count: ban.drops.get(), within },
            length,
        };
    }
    for (kind, budget) in rule.budgets() {
        let target = match kind {
            BudgetKind::PerSource => &mut compiled.per_source,
            BudgetKind::PerSubnet => &mut compiled.per_subnet,
            BudgetKind::Total => &mut compiled.total,
            BudgetKind::Established => &mut compiled.established,
        };
        *target = compile(&budget, salt(&format!("{} {kind}{}", rule.name, meaning(&budget))));
        let rank = if kind.is_shared() { 0 } else { 2 };
        let is_shallow = |meter: &Meter, needs: Time| {
            meter.depth[rank] != 0 && meter.depth[rank] - needs < COARSE_DEPTH
        };
        let precise =
            is_shallow(&target.packets, target.packets.cost) || is_shallow(&target.bytes, 0);
        compiled.precise |= u32::from(precise);
    }
    allow_leases(&mut compiled.total, cpus);
    if rule.per_source.is_some_and(|budget| budget.is_fleet_wide()) {
        let policy::Budget { packets, bytes, .. } = &mut compiled.per_source;
        compiled.usage_steps = [share(packets, 1, 1), share(bytes, BYTES_PER_COST, FULL_FRAME)];
    }
}

/// Lets a bucket owe what other hosts admitted, and gives the step in which its use is reported.
/// A step is at least two packets, so that a spoofed flood reports nothing.
fn share(meter: &mut Meter, units_per_cost: u64, units_per_packet: u64) -> Threshold {
    if meter.depth[2] == 0 {
        return Threshold::zeroed();
    }
    meter.ceiling += (16 * meter.depth[2]).max(300 * SECOND);
    let count = (kernel_time(SYNC_INTERVAL) / 4 * units_per_cost / meter.cost)
        .clamp(2 * units_per_packet, Tally::MAX);
    Threshold { count, within: (100 * count * meter.cost / units_per_cost).max(10 * SECOND) }
}

fn window(budget: &Budget) -> Option<Window> {
    let (algorithm, rate) = (budget.algorithm(), budget.rate?);
    let period = kernel_time(rate.period());
    algorithm.is_window().then(|| Window {
        period,
        count: rate.count(),
        price: Price::of(period),
        revisited_price: Price::of(period / 256),
        slides: u32::from(algorithm != Algorithm::FixedWindow),
        logs: u32::from(algorithm == Algorithm::SlidingLog),
    })
}

/// What the state in a slot depends on. It goes into the salt, so old state is never read as new.
fn meaning(budget: &Budget) -> String {
    let period = window(budget).map_or(0, |window| window.period);
    // A fleet's debt may exceed the burst, so debt from a larger burst could not be told apart.
    let bursts = [budget.burst.map(u64::from), budget.bandwidth_burst.map(Size::bytes)]
        .map(|burst| burst.filter(|_| budget.is_fleet_wide()).unwrap_or(0));
    format!(" {} {period} {} {}", budget.algorithm(), bursts[0], bursts[1])
}

/// A client needs one reply to give up. The total is the kernel's own default for ICMP errors.
pub fn fill_replies(policy: &mut policy::Policy) -> Result<()> {
    policy.replies_per_source.salt = salt("replies");
    policy.replies_per_source.packets = packet_meter(("10/s".parse()?, 10));
    policy.replies_in_all = packet_meter(("1000/s".parse()?, 100));
    Ok(())
}

pub fn ban_salt(rule: &str) -> u64 {
    salt(&format!("{rule} ban"))
}

/// FNV-1a. Unlike the standard hasher it is the same in every release, as pinned buckets need.
fn salt(name: &str) -> u64 {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    name.bytes().fold(0xcbf2_9ce4_8422_2325, step) | 1
}

fn compile(budget: &Budget, salt: u64) -> policy::Budget {
    policy::Budget {
        salt,
        packets: budget.packets().map_or(Meter::zeroed(), packet_meter),
        bytes: budget.bytes().map_or(Meter::zeroed(), byte_meter),
    }
}

/// Byte buckets overshoot by a frame too, so leases get a little under their 1%.
fn allow_leases(total: &mut policy::Budget, cpus: NonZeroU64) {
    let full_frame = total.bytes.cost * FULL_FRAME / BYTES_PER_COST;
    for (token, meter) in [(total.packets.cost, &mut total.packets), (full_frame, &mut total.bytes)]
    {
        meter.lease =
            Some(meter.depth[2] / 128 / cpus).filter(|&lease| lease >= token).unwrap_or(0);
    }
}

/// Strangers may take half of a shared bucket, known sources three quarters, seniors all.
fn depths(size: u64) -> [u64; 3] {
    [size.div_ceil(2), (size * 3).div_ceil(4), size]
}

/// Has a cost, but no room for it.
fn closed() -> Meter {
    Meter { cost: 1, ..Meter::zeroed() }
}

fn packet_meter((rate, burst): (Rate, u64)) -> Meter {
    if rate.count() == 0 {
        return closed();
    }
    let cost = kernel_time(rate.period()).div_ceil(rate.count());
    let depth = depths(burst).map(|tokens| tokens * cost);
    Meter { cost, depth, ceiling: depth[2], price: Price::of(cost), lease: 0 }
}

fn byte_meter((bandwidth, burst): (Bandwidth, u64)) -> Meter {
    if bandwidth.bits_per_second() == 0 {
        return closed();
    }
    let time = |bytes: u64| {
        (u128::from(bytes) * 8 * u128::from(SECOND)).div_ceil(bandwidth.bits_per_second().into())
            as Time
    };
    let (cost, depth) = (time(BYTES_PER_COST), depths(burst).map(time));
    let longest = u64::from(LONGEST_FRAME).div_ceil(BYTES_PER_COST) * cost;
    Meter { cost, depth, ceiling: depth[2] + longest, price: Price::of(time(FULL_FRAME)), lease: 0 }
}
