//! One generation of the policy.

use super::{
    grouping::Grouping,
    matchers::Matchers,
    ranges::{Cell, Dimensions, Listing, SmallTable},
    rule::{Overload, Rule},
    rule_bit::RuleBit,
    tunnels::Tunnels,
    unanswered::Unanswered,
};
use crate::{
    address::Address,
    flag::Flag,
    outcome::{MAX_RULES, RULE_IDS},
    state::{
        bucket::Budget,
        hash::{Hash, Seed},
    },
    time::Time,
};
use bytemuck::{Pod, Zeroable};
use core::hint::cold_path;
use limiter_macros::verified_once;

pub const MAX_NAME_LEN: usize = 64;
/// A rule changes when a timed override lapses: its mode, or a budget from this host or its fleet.
const MAX_VERSIONS: usize = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Policy {
    /// Counts generations from one.
    pub serial: u64,
    /// Keys the hash, so that nobody can aim at another source's slot.
    pub seed: Seed,
    pub bucket_sets: u32,
    pub known_sets: u32,
    pub mode: TimedMode,
    /// Set if any rule has a budget that sources share.
    pub shares_budgets: Flag,
    /// Set if standing can matter: a rule challenges or shares a budget, or overload is looked for.
    pub seeks_proof: Flag,
    /// Set if `seeks_proof` is, or any rule has `established`, `max-connections` or `unsolicited`.
    pub follows_flows: Flag,
    /// Set if any rule has `max-connections`.
    pub counts_connections: Flag,
    /// Set if `seeks_proof` or `counts_connections` is.
    pub follows_tcp: Flag,
    /// The top-level key, as an [`Overload`].
    pub overload: u32,
    pub note_words: u32,
    pub bulk_slot: u32,
    /// For how long a returning client is remembered.
    pub remember_seconds: u64,
    /// Lists too large for `lists`. They have a map of their own, which generations share.
    pub bulk: Dimensions,
    pub grouping: Grouping,
    /// By [`Overload`]: the rules that have this as a key of their own.
    pub rules_by_overload: [u64; 3],
    /// One share of what is short of room.
    pub fair_share: Budget,
    pub replies_per_source: Budget,
    pub replies_in_all: Budget,
    pub challenge_rate: Budget,
    pub tickets_per_source: Budget,
    /// For the packets that match none. It limits nothing.
    pub no_rule: Rule,
    pub tunnels: Tunnels,

    /// Placed before the other large fields, so that the masks are within reach of one instruction.
    pub matchers: Matchers,
    /// The rules by [`RuleBit::index`], then what each becomes as its timed overrides lapse.
    pub rules: [[Rule; MAX_RULES]; MAX_VERSIONS],
    pub lists: SmallTable,
    pub unanswered: Unanswered,
    /// The name for each rule id, zero-padded, for the next daemon to read.
    pub names: [[u8; MAX_NAME_LEN]; RULE_IDS],
}

impl Policy {
    /// The rule, with the overrides in force at `now`.
    #[inline(always)]
    pub fn rule(&self, bit: RuleBit, now: Time) -> &Rule {
        if bit.is_none() {
            return &self.no_rule;
        }
        let first_version = &self.rules[0][bit.index()];
        if now < first_version.until {
            return first_version;
        }
        cold_path();
        &self.rules[version_in_force(self, bit.index() as u64, now) as usize % MAX_VERSIONS]
            [bit.index()]
    }

    /// For a packet that has met these `rules`. The first of them that has the key decides.
    #[inline(always)]
    pub fn overload(&self, rules: u64) -> Overload {
        let [protect, report, off] = self.rules_by_overload;
        let first = RuleBit::first_of(rules & (protect | report | off));
        let applies = |overload: Overload, rules| match first.is_none() {
            true => self.overload == overload as u32,
            false => first.is_among(rules),
        };
        match () {
            () if applies(Overload::Off, off) => Overload::Off,
            () if applies(Overload::Report, report) => Overload::Report,
            () => Overload::Protect,
        }
    }

    /// All that the lists say about `address`. `bulk` gives a cell of the bulk table.
    #[inline(always)]
    pub fn listing<'a>(&self, address: Address, bulk: impl Fn(u32) -> Option<&'a Cell>) -> Listing {
        let listing = self.lists.look_up(address);
        if listing.hides_bulk.is_set() {
            return listing;
        }
        self.bulk.look_up(address, bulk).map_or(listing, |bulk| listing.merge(*bulk))
    }

    /// The address that stands for all of the same source.
    #[inline(always)]
    pub fn source_of(&self, address: Address) -> Address {
        address.masked(self.grouping.masks_for(address).source)
    }

    #[inline(always)]
    pub fn subnet_of(&self, address: Address) -> Address {
        address.masked(self.grouping.masks_for(address).subnet)
    }

    #[inline(always)]
    pub fn hash_source(&self, address: Address) -> Hash {
        self.hash(self.source_of(address))
    }

    #[inline(always)]
    pub fn hash(&self, address: Address) -> Hash {
        Hash::of(address, &self.seed)
    }
}

#[verified_once]
fn version_in_force(policy: &Policy, index: u64, now: Time) -> u64 {
    let has_lapsed = |rules: &&[Rule; MAX_RULES]| rules[index as usize % MAX_RULES].until <= now;
    policy.rules.iter().take_while(has_lapsed).count() as u64
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TimedMode {
    pub until: Time,
    pub observes_before: Flag,
    pub observes_after: Flag,
}

impl TimedMode {
    #[inline(always)]
    pub fn observes(&self, now: Time) -> bool {
        (if now < self.until { self.observes_before } else { self.observes_after }).is_set()
    }
}
