//! Compiles one generation of the policy.

use crate::{lists::Layer, matchers, names, ranges, rules, tunnels};
use anyhow::{Context, Result};
use bytemuck::Zeroable;
use limiter_common::{
    address::Address,
    outcome::RuleId,
    policy::{Policy, TimedMode, grouping, ranges::Listing, rule, rule_bit::RuleBit, unanswered},
    state::{hash::Seed, hint, known, slots},
    time::FOREVER,
};
use limiter_policy::{
    clock::{Clock, Timestamp},
    config::Config,
    grouping::{Grouping, Lengths},
    network::Network,
    overrides::Overrides,
    rule::{Challenge, Mode, Overload},
    unanswered::Unanswered,
};
use std::num::NonZeroU64;

/// IPv4 addresses have this many bits before them.
const V4_OFFSET: u8 = 96;

/// The lengths of the big tables. A set is a cache line, and the flows have as many as `known_sets`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sizes {
    pub bucket_sets: u32,
    pub known_sets: u32,
    pub note_words: u32,
}

impl Sizes {
    pub fn hint_words(self) -> u32 {
        self.known_sets.div_ceil(hint::SETS_PER_HINT_WORD)
    }

    /// Two slots a source, since sets fill unevenly, a known source for every second one, and eight
    /// notes. At the default, most notes then outlast a second of five million packets.
    pub fn for_sources(max_sources: u32) -> Self {
        let sources = max_sources.max(64);
        Self {
            bucket_sets: sources.div_ceil(slots::WAYS as u32) * 2,
            known_sets: sources.div_ceil(known::WAYS as u32 * 2),
            note_words: sources.min(1 << 22) * 4,
        }
    }
}

/// Everything that goes into a generation, apart from the bulk lists.
pub struct Desired<'a> {
    pub config: &'a Config,
    pub overrides: &'a Overrides,
    pub lists: &'a [Layer],
    pub unanswered: &'a Unanswered,
    pub clock: Clock,
    pub now: Timestamp,
    pub cpus: NonZeroU64,
}

/// Compiles the generation that follows `previous`, whose seed, rule ids and bulk lists it keeps.
pub fn compile(desired: &Desired, previous: &Policy) -> Result<Box<Policy>> {
    let Desired { config, overrides, clock, now, .. } = *desired;
    let mut policy: Box<Policy> = bytemuck::zeroed_box();
    policy.serial = previous.serial + 1;
    policy.seed = previous.seed;
    if policy.seed.words() == [0; 2] {
        policy.seed = Seed::new([getrandom::u64()?, getrandom::u64()?]);
    }
    policy.bulk = previous.bulk;
    policy.bulk_slot = previous.bulk_slot;
    Sizes {
        bucket_sets: policy.bucket_sets,
        known_sets: policy.known_sets,
        note_words: policy.note_words,
    } = Sizes::for_sources(config.max_sources);
    policy.grouping = masks(config.grouping());

    let mode_lapses = overrides.of(None).find_map(|item| item.expires);
    let observes = |at| (overrides.mode_at(config.mode, at) == Mode::Observe).into();
    policy.mode = TimedMode {
        until: clock.deadline(mode_lapses),
        observes_before: observes(now),
        observes_after: observes(mode_lapses.unwrap_or(now)),
    };

    rules::fill_fixed_budgets(&mut policy, config.challenge_rate, desired.cpus);
    let seeks_overload = config.seeks_overload();
    policy.overload = overload(config.overload) as u32;
    policy.remember_seconds = config.remember.get().as_secs();
    policy.no_rule = rule::Rule {
        until: FOREVER,
        id: RuleId::NONE,
        shares_budgets: seeks_overload.into(),
        ..Zeroable::zeroed()
    };
    policy.follows_flows = config.rules.iter().any(|rule| rule.unsolicited).into();
    policy.counts_connections =
        config.rules.iter().any(|rule| rule.max_connections.is_some()).into();
    ranges::fill(&mut policy.lists, desired.lists)?;
    ranges::fill(&mut policy.unanswered.0, &layers(desired.unanswered))?;
    policy.tunnels = tunnels::compile(&config.tunnels);
    matchers::fill(&mut policy.matchers, &config.rules, clock)?;
    for (position, rule) in config.rules.iter().enumerate() {
        let id = names::assign_id(&mut policy, previous, &rule.name)?;
        if let Some(own) = rule.overload {
            policy.rules_by_overload[overload(own) as usize] |= RuleBit::at(position).mask();
        }
        // A rule has a version for now and one for after each lapse, so overrides end without the daemon.
        let mut lapses: Vec<_> =
            overrides.of(Some(&rule.name)).filter_map(|item| item.expires).collect();
        lapses.sort();
        for (version, start) in [now].into_iter().chain(lapses.iter().copied()).enumerate() {
            let until = clock.deadline(lapses.get(version).copied());
            let mut compiled =
                rules::compile(&overrides.rule_at(rule, start), id, until, desired.cpus);
            if compiled.established.exists.is_set() || compiled.max_connections != 0 {
                policy.follows_flows = true.into();
            }
            if compiled.shares_budgets.is_set() {
                policy.shares_budgets = true.into();
            }
            if seeks_overload && !compiled.per_source.exists.is_set() {
                compiled.shares_budgets = true.into();
            }
            let bit = RuleBit::at(position);
            policy.rules.get_mut(version).context("too many timed overrides")?[bit.index()] =
                compiled;
        }
    }
    let challenges = config.rules.iter().any(|rule| rule.challenge() != Challenge::None);
    let seeks_proof = challenges || seeks_overload || policy.shares_budgets.is_set();
    policy.seeks_proof = seeks_proof.into();
    policy.follows_flows = (seeks_proof || policy.follows_flows.is_set()).into();
    policy.follows_tcp = (seeks_proof || policy.counts_connections.is_set()).into();
    Ok(policy)
}

fn overload(key: Overload) -> rule::Overload {
    match key {
        Overload::Protect => rule::Overload::Protect,
        Overload::Report => rule::Overload::Report,
        Overload::Off => rule::Overload::Off,
    }
}

fn layers(Unanswered { sources, destinations }: &Unanswered) -> [Layer; 2] {
    use unanswered::Unanswered as Table;
    [(sources, Table::AS_SOURCE), (destinations, Table::AS_DESTINATION)].map(|(networks, rules)| {
        Layer::new(networks.clone(), Listing { rules, ..Listing::default() })
    })
}

fn mask(len: u8) -> Address {
    (!u128::MAX.unbounded_shr(len.into())).into()
}

fn masks(grouping: Grouping) -> grouping::Grouping {
    let masks = |offset: u8, lengths: Lengths| grouping::Masks {
        source: mask(offset + lengths.source),
        subnet: mask(offset + lengths.subnet),
    };
    grouping::Grouping {
        v4: masks(V4_OFFSET, grouping.v4),
        v6: masks(0, grouping.v6),
        special: grouping.special().map(|(range, lengths)| grouping::SpecialRange {
            network: range.addr().to_bits().into(),
            network_mask: range.netmask().to_bits().into(),
            masks: masks(0, lengths),
        }),
    }
}

pub fn network_and_mask(network: Network) -> [Address; 2] {
    let net = network.net();
    let offset = if net.addr().is_ipv4() { V4_OFFSET } else { 0 };
    [net.addr().into(), mask(offset + net.prefix_len())]
}
