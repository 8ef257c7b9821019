//! Turns what the operator wants into what packets read. Pure, so `simulate` and tests share it.

pub mod lists;
mod matchers;
mod meters;
pub mod ranges;

pub use meters::ban_salt;

use crate::{
    clock::{Clock, Timestamp},
    policy::{
        config::Config,
        grouping::{Grouping, Lengths},
        name::Name,
        network::Network,
        overrides::Overrides,
        rule::{Mode, Rule},
    },
};
use anyhow::{Context, Result};
use limiter_common::{
    address::Address,
    known,
    policy::{MAX_NAME_LEN, MAX_RULES, Policy, SEATS, TimedMode},
    source, table,
};
use lists::Layer;
use std::num::NonZeroU64;

/// The number of cache lines in the two big tables.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub bucket_sets: u32,
    pub known_sets: u32,
}

impl Sizes {
    pub fn hint_words(self) -> u32 {
        self.known_sets.div_ceil(known::SETS_PER_HINT_WORD)
    }

    /// Two slots a source, since sets fill unevenly, and a known source for every second one.
    pub fn for_sources(max_sources: u32) -> Self {
        let sources = max_sources.max(64);
        Self {
            bucket_sets: sources.div_ceil(table::WAYS as u32) * 2,
            known_sets: sources.div_ceil(known::WAYS as u32 * 2),
        }
    }
}

/// Everything that goes into a generation, apart from the bulk lists.
pub struct Desired<'a> {
    pub config: &'a Config,
    pub overrides: &'a Overrides,
    pub lists: &'a [Layer],
    pub clock: Clock,
    pub now: Timestamp,
    pub cpus: NonZeroU64,
}

/// Compiles the generation that follows `previous`, whose seed, seats and bulk lists it keeps.
pub fn compile(desired: &Desired, previous: &Policy) -> Result<Box<Policy>> {
    let Desired { config, overrides, clock, now, .. } = *desired;
    let mut policy: Box<Policy> = bytemuck::zeroed_box();
    (policy.serial, policy.seed) = (previous.serial + 1, previous.seed);
    if policy.seed == [0; 2] {
        getrandom::fill(bytemuck::bytes_of_mut(&mut policy.seed))?;
    }
    (policy.bulk, policy.bulk_slot) = (previous.bulk, previous.bulk_slot);
    let sizes = Sizes::for_sources(config.max_sources);
    (policy.bucket_sets, policy.known_sets) = (sizes.bucket_sets, sizes.known_sets);
    policy.grouping = grouping(config.grouping());

    let mode_lapses = overrides.of(None).find_map(|item| item.expires);
    let observes = |at| u32::from(overrides.mode_at(config.mode, at) == Mode::Observe);
    policy.mode = TimedMode {
        until: clock.deadline(mode_lapses),
        observe_before: observes(now),
        observe_after: observes(mode_lapses.unwrap_or(now)),
    };

    meters::fill_replies(&mut policy)?;
    ranges::fill(&mut policy.lists, desired.lists)?;
    matchers::fill(&mut policy.matchers, &config.rules)?;
    for (position, rule) in config.rules.iter().enumerate() {
        let seat = take_seat(&mut policy, previous, rule)?;
        let mut lapses: Vec<_> =
            overrides.of(Some(&rule.name)).filter_map(|item| item.expires).collect();
        lapses.sort();
        let starts = [now].into_iter().chain(lapses.iter().copied());
        for (step, start) in starts.enumerate() {
            let version = overrides.rule_at(rule, start);
            policy.shares_budgets |= u32::from(version.budgets().any(|(kind, _)| kind.is_shared()));
            let index = position + step * MAX_RULES;
            let compiled = policy.rules.get_mut(index).context("too many timed overrides")?;
            meters::fill(compiled, &version, desired.cpus);
            policy.rejects |= u64::from(compiled.rejects);
            compiled.seat = seat;
            compiled.until = clock.deadline(lapses.get(step).copied());
            compiled.successor = (index + MAX_RULES) as u32;
        }
    }
    Ok(policy)
}

/// IPv4 addresses have this many bits before them.
const V4_OFFSET: u8 = 96;

fn mask(len: u8) -> Address {
    (!u128::MAX.unbounded_shr(len.into())).into()
}

fn grouping(grouping: Grouping) -> source::Grouping {
    let masks = |offset: u8, lengths: Lengths| source::Masks {
        source: mask(offset + lengths.source),
        subnet: mask(offset + lengths.subnet),
    };
    source::Grouping {
        v4: masks(V4_OFFSET, grouping.v4),
        v6: masks(0, grouping.v6),
        special: grouping.special().map(|(range, lengths)| source::SpecialRange {
            network: range.addr().to_bits().into(),
            network_mask: mask(range.prefix_len()),
            masks: masks(0, lengths),
        }),
    }
}

pub fn network_and_mask(network: Network) -> [Address; 2] {
    let net = network.net();
    let offset = if net.addr().is_ipv4() { V4_OFFSET } else { 0 };
    [net.addr().into(), mask(offset + net.prefix_len())]
}

fn padded(name: &str) -> [u8; MAX_NAME_LEN] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

pub fn seat_of(policy: &Policy, name: &str) -> Option<u32> {
    let name = padded(name);
    policy.names.iter().position(|seated| *seated == name).map(|seat| seat as u32)
}

pub fn name_at(policy: &Policy, seat: u32) -> Option<Name> {
    std::str::from_utf8(policy.names.get(seat as usize)?).ok()?.trim_end_matches('\0').parse().ok()
}

/// The rule's seat so far, or else one that neither generation uses.
fn take_seat(policy: &mut Policy, previous: &Policy, rule: &Rule) -> Result<u32> {
    let is_free = |&seat: &usize| previous.names[seat][0] == 0 && policy.names[seat][0] == 0;
    let seat = seat_of(previous, &rule.name)
        .or_else(|| (0..SEATS).find(is_free).map(|seat| seat as u32))
        .context("too many rules")?;
    policy.names[seat as usize] = padded(&rule.name);
    Ok(seat)
}
