//! Scales a rule's budgets to the fixed-point times that buckets work in.

use limiter_policy::{
    budget::{Algorithm, Budget, BudgetKind},
    clock::{duration, kernel_time},
    fleet::SYNC_INTERVAL,
    rule::{Challenge, Mode, OverLimit, Rule},
    units::{Bandwidth, Rate, Size},
};

use bytemuck::Zeroable;
use limiter_common::{
    outcome::RuleId,
    policy::{Policy, rule},
    pressure::rank::SHARE,
    state::{
        ban::BanTerms,
        bucket::{self, BYTES_PER_COST, LONGEST_FRAME, Limit, Unit},
        hash::Salt,
        slots::TokenTime,
        tally::{Tally, Threshold},
        usage::UsageTerms,
        window::Window,
    },
    time::{LONGEST_TICK, SECOND, Time},
};
use std::num::{NonZeroU32, NonZeroU64};

/// A bucket this deep absorbs the lag of the coarse clock.
const COARSE_DEPTH: Time = 4 * LONGEST_TICK;
/// For eviction, a byte bucket's token is one full Ethernet frame.
const FULL_FRAME: u64 = 1514;

pub fn compile(rule: &Rule, id: RuleId, until: Time, cpus: NonZeroU64) -> rule::Rule {
    let budget = |kind| {
        let salt = |budget: &Budget| salt(&format!("{} {kind}{}", rule.name, meaning(budget)));
        rule.budget(kind).map_or(bucket::Budget::zeroed(), |budget| buckets(&budget, salt(&budget)))
    };
    let window = rule.per_source.as_ref().and_then(window);
    let is_fleet_wide = rule.per_source.is_some_and(|budget| budget.is_fleet_wide());
    let mut per_source = budget(BudgetKind::PerSource);
    let usage =
        if is_fleet_wide { share_with_fleet(&mut per_source) } else { UsageTerms::zeroed() };
    let is_shallow = |(kind, _)| is_too_shallow_for_ticks(&budget(kind), kind);
    let needs_precise_clock = window.is_some() || rule.budgets().any(is_shallow);
    let screens =
        needs_precise_clock || rule.drops() || rule.ban.is_some() || rule.max_size.is_some();
    let limits_subnets_or_destinations =
        rule.per_subnet.is_some() || rule.per_destination.is_some();
    let total = with_leases(budget(BudgetKind::Total), cpus);
    let depends_on_more = screens
        || limits_subnets_or_destinations
        || rule.max_connections.is_some()
        || total.limit(Unit::Bytes).exists.is_set();
    rule::Rule {
        until,
        id,
        observes: (rule.mode == Mode::Observe).into(),
        screens: screens.into(),
        limits_subnets_or_destinations: limits_subnets_or_destinations.into(),
        repeats_refusals: (!depends_on_more).into(),
        padding: 0,
        needs_precise_clock: needs_precise_clock.into(),
        bans: rule.ban.is_some().into(),
        max_size: rule.max_size.map_or(u32::MAX, NonZeroU32::get),
        shares_budgets: rule.budgets().any(|(kind, _)| kind.is_shared()).into(),
        has_window: window.is_some().into(),
        reports_usage: is_fleet_wide.into(),
        rejects: (rule.over_limit == Some(OverLimit::Reject)).into(),
        challenge: match rule.challenge() {
            Challenge::None => rule::Challenge::None,
            Challenge::TcpReset => rule::Challenge::TcpReset,
            Challenge::SynCookie => rule::Challenge::SynCookie,
            Challenge::DnsTruncate => rule::Challenge::DnsTruncate,
        } as u32,
        drops: rule.drops().into(),
        max_connections: rule.max_connections.map_or(0, NonZeroU32::get),
        connections_salt: salt(&format!("{} connections", rule.name)),
        per_source,
        total,
        per_subnet: budget(BudgetKind::PerSubnet),
        per_destination: budget(BudgetKind::PerDestination),
        established: budget(BudgetKind::Established),
        window: window.unwrap_or(Window::zeroed()),
        ban: rule.ban.map_or(BanTerms::zeroed(), |ban| BanTerms {
            salt: ban_salt(&rule.name),
            drops: Threshold { count: ban.drops.get(), within: kernel_time(ban.within.get()) },
            length: kernel_time(ban.duration.get()),
        }),
        usage,
    }
}

fn is_too_shallow_for_ticks(budget: &bucket::Budget, kind: BudgetKind) -> bool {
    let [packets, bytes] = &budget.limits;
    [(packets, packets.cost), (bytes, 0)].into_iter().any(|(limit, needs)| {
        let depth = if kind.is_shared() { limit.depths[0] } else { limit.depth() };
        depth != 0 && depth - needs < COARSE_DEPTH
    })
}

/// Lets the buckets owe what other hosts admitted, and gives the steps in which their use is
/// reported. A step is at least two packets, so that a spoofed flood reports nothing.
fn share_with_fleet(budget: &mut bucket::Budget) -> UsageTerms {
    let mut usage =
        UsageTerms { salt: salt(&format!("{:x} usage", budget.salt.0)), ..UsageTerms::zeroed() };
    for (unit, (units_per_cost, units_per_packet)) in
        [(1, 1), (BYTES_PER_COST, FULL_FRAME)].into_iter().enumerate()
    {
        let limit = &mut budget.limits[unit];
        if limit.depth() != 0 {
            limit.ceiling += (16 * limit.depth()).max(300 * SECOND);
            let count = (kernel_time(SYNC_INTERVAL) / 4 * units_per_cost / limit.cost)
                .clamp(2 * units_per_packet, Tally::MAX);
            let within = (100 * count * limit.cost / units_per_cost).max(10 * SECOND);
            usage.is_reported[unit] = true.into();
            usage.steps[unit] = Threshold { count, within };
        }
    }
    usage
}

fn window(budget: &Budget) -> Option<Window> {
    let algorithm = budget.algorithm();
    let rate = budget.rate?;
    let period = kernel_time(rate.period());
    algorithm.is_window().then(|| Window {
        period,
        count: rate.count(),
        token: TokenTime::of(period),
        revisited_token: TokenTime::of(period / 256),
        slides: (algorithm != Algorithm::FixedWindow).into(),
        logs: (algorithm == Algorithm::SlidingLog).into(),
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

/// The budgets that belong to no rule.
pub fn fill_fixed_budgets(policy: &mut Policy, challenge_rate: Rate, cpus: NonZeroU64) {
    let budget = |rate, burst| {
        let budget =
            Budget { rate: Some(rate), burst: NonZeroU64::new(burst), ..Budget::default() };
        buckets(&budget, salt("replies"))
    };
    policy.fair_share =
        bucket::Budget { salt: salt("share"), ..budget(Rate::each_second(SHARE), SHARE) };
    // A client needs one reply to give up. The total is the kernel's own default for ICMP errors.
    policy.replies_per_source = budget(Rate::each_second(10), 10);
    policy.replies_in_all = budget(Rate::each_second(1000), 100);
    // A browser opens six connections at once, and the first handshake ends its need for tickets.
    // A forger who repeats each SYN gets no more than this out of a live address.
    policy.tickets_per_source =
        bucket::Budget { salt: salt("tickets"), ..budget(Rate::each_minute(8), 6) };
    // Just deep enough for the coarse clock, so that no second holds much more than the rate.
    let burst = (challenge_rate.per_second() * duration(COARSE_DEPTH).as_secs_f64()).ceil();
    policy.challenge_rate = with_leases(budget(challenge_rate, burst as u64), cpus);
}

pub fn ban_salt(rule: &str) -> Salt {
    salt(&format!("{rule} ban"))
}

/// FNV-1a. Unlike the standard hasher it is the same in every release, as pinned buckets need.
pub fn salt(name: &str) -> Salt {
    let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Salt(name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

fn buckets(budget: &Budget, salt: Salt) -> bucket::Budget {
    let limits = [budget.packets().map(packet_limit), budget.bytes().map(byte_limit)];
    bucket::Budget {
        exists: true.into(),
        is_packets_only: matches!(limits, [Some(_), None]).into(),
        salt,
        limits: limits.map(|limit| limit.unwrap_or(Limit::zeroed())),
    }
}

/// Byte buckets overshoot by a frame too, so leases get a little under their 1%.
fn with_leases(mut total: bucket::Budget, cpus: NonZeroU64) -> bucket::Budget {
    let [packets, bytes] = &mut total.limits;
    let full_frame = bytes.cost * FULL_FRAME / BYTES_PER_COST;
    for (token, limit) in [(packets.cost, packets), (full_frame, bytes)] {
        limit.lease = Some(limit.depth() / 128 / cpus).filter(|&lease| lease >= token).unwrap_or(0);
    }
    total
}

/// Strangers may take half of a shared bucket, likely ones nine sixteenths, known sources five
/// eighths, and regulars three quarters.
/// `time_for` gives the time that so many packets or bytes take to earn.
fn limit(burst: u64, cost: Time, time_for: impl Fn(u64) -> Time) -> Limit {
    let strangers = burst.div_ceil(2);
    let regular = (burst * 3).div_ceil(4);
    let known = (burst * 5).div_ceil(8).max(strangers + 1).min(regular);
    Limit {
        exists: true.into(),
        cost,
        depths: [strangers, strangers.midpoint(known), known, regular, burst].map(&time_for),
        ceiling: time_for(burst),
        token: TokenTime::of(cost),
        ..Limit::zeroed()
    }
}

/// Has a cost, but no room for it.
fn closed() -> Limit {
    limit(0, 1, |_| 0)
}

fn packet_limit((rate, burst): (Rate, u64)) -> Limit {
    if rate.count() == 0 {
        return closed();
    }
    let cost = kernel_time(rate.period()).div_ceil(rate.count());
    limit(burst, cost, |packets| packets * cost)
}

fn byte_limit((bandwidth, burst): (Bandwidth, u64)) -> Limit {
    if bandwidth.bits_per_second() == 0 {
        return closed();
    }
    let time_for = |bytes: u64| {
        (u128::from(bytes) * 8 * u128::from(SECOND)).div_ceil(bandwidth.bits_per_second().into())
            as Time
    };
    let limit = limit(burst, time_for(BYTES_PER_COST), time_for);
    let longest_frame = u64::from(LONGEST_FRAME).div_ceil(BYTES_PER_COST) * limit.cost;
    Limit {
        ceiling: limit.depth() + longest_frame,
        token: TokenTime::of(time_for(FULL_FRAME)),
        ..limit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compiled(lines: &str) -> rule::Rule {
        let rule = toml::from_str(&format!("name = 'a'\n{lines}")).unwrap();
        compile(&rule, RuleId(0), 0, NonZeroU64::new(2).unwrap())
    }

    #[test]
    fn only_shallow_buckets_and_windows_need_the_precise_clock() {
        for (lines, expected) in [
            ("per-source.rate = '100/s'", false),
            ("per-source.rate = '0/s'", false),
            ("per-source = { rate = '1000/s', burst = 60 }", false),
            ("total = { rate = '1000/s', burst = 60 }", true),
            ("per-source = { rate = '1/s', algorithm = 'leaky-bucket' }", true),
            ("per-source = { rate = '100/s', algorithm = 'fixed-window' }", true),
        ] {
            assert_eq!(compiled(lines).needs_precise_clock.is_set(), expected, "{lines}");
        }
    }

    #[test]
    fn the_leases_of_all_cpus_stay_under_a_hundredth_of_the_burst() {
        let [packets, _] = compiled("total.rate = '1M/s'").total.limits;
        assert!((packets.cost..packets.depth() / 200).contains(&packets.lease));
        assert_eq!(compiled("total.rate = '100/s'").total.limits[0].lease, 0);
    }
}
