//! One generation of the policy, as user space compiles it and packets read it.

use crate::{
    address::Address,
    ban::BanTerms,
    bucket::Meter,
    packet::{NO_PORT, Packet, kind},
    ranges::{Cell, Listing, MIN_FILTER_BITS, Shape},
    source::Grouping,
    time::Time,
    usage::UsageSteps,
    window::Window,
};
use bytemuck::{Pod, Zeroable};

pub const MAX_RULES: usize = 64;
/// A rule's counters and total stay in one seat for as long as its name exists. There are enough
/// to replace every rule at once, while packets still use the old ones.
pub const SEATS: usize = 2 * MAX_RULES;
/// The seat of packets that no rule matched.
pub const NO_RULE: u32 = SEATS as u32;
pub const MAX_NAME_LEN: usize = 64;
/// Every rule, followed by what each becomes as its timed overrides lapse.
pub const RULE_VERSIONS: usize = 16 * MAX_RULES;
/// The mode, and four budgets from each of this host and its fleet.
const MAX_LAPSES: usize = 9;
pub const SMALL_TABLE_CELLS: usize = 8192;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Policy {
    /// Counts generations from one.
    pub serial: u64,
    /// Keys the hash, so that nobody can aim at another source's slot.
    pub seed: [u64; 2],
    pub bucket_sets: u32,
    pub known_sets: u32,
    pub grouping: Grouping,
    pub mode: TimedMode,
    /// Set if any rule has a budget that sources share.
    pub shares_budgets: u32,
    pub bulk_slot: u32,
    /// Set if any rule rejects.
    pub rejects: u64,
    pub replies_per_source: Budget,
    pub replies_in_all: Meter,
    /// Lists too large for `lists`. They have a map of their own, which generations share.
    pub bulk: Shape,
    pub lists: SmallTable,
    pub matchers: Matchers,
    pub rules: [Rule; RULE_VERSIONS],
    /// The name in each seat, zero-padded, for the next daemon to read.
    pub names: [[u8; MAX_NAME_LEN]; SEATS],
}

impl Policy {
    #[inline(always)]
    pub fn rule(&self, version: u32) -> &Rule {
        &self.rules[version as usize % RULE_VERSIONS]
    }

    /// The version of the rule at `position` that has the overrides in force at `now`.
    #[inline(always)]
    pub fn version_at(&self, position: u32, now: Time) -> u32 {
        let mut version = position;
        for _ in 0..MAX_LAPSES {
            if now < self.rule(version).until {
                break;
            }
            version = self.rule(version).successor;
        }
        version
    }

    /// All that the lists say about `address`.
    #[inline(always)]
    pub fn listing<'a>(&self, address: Address, bulk: impl Fn(u32) -> Option<&'a Cell>) -> Listing {
        let listing = self.lists.look_up(address).copied().unwrap_or_default();
        if listing.hides_bulk != 0 {
            return listing;
        }
        let bulk = self.bulk.look_up(address, bulk);
        bulk.map_or(listing, |bulk| listing.merge(*bulk))
    }

    #[inline(always)]
    pub fn source_of(&self, address: Address) -> Address {
        address.masked(self.grouping.masks_for(address).source)
    }

    #[inline(always)]
    pub fn subnet_of(&self, address: Address) -> Address {
        address.masked(self.grouping.masks_for(address).subnet)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct TimedMode {
    pub until: Time,
    pub observe_before: u32,
    pub observe_after: u32,
}

impl TimedMode {
    pub fn observes(&self, now: Time) -> bool {
        (if now < self.until { self.observe_before } else { self.observe_after }) != 0
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct SmallTable {
    pub shape: Shape,
    pub cells: [Cell; SMALL_TABLE_CELLS],
}

impl SmallTable {
    #[inline(always)]
    fn cell(&self, index: u32) -> Option<&Cell> {
        self.cells.get(index as usize % SMALL_TABLE_CELLS)
    }

    #[inline(always)]
    pub fn may_list(&self, address: Address) -> bool {
        // A constant shape makes for less code. An empty table's filter is all zeroes.
        let shape = Shape { filter_bits: MIN_FILTER_BITS, spans: 1 };
        // LLVM would drop the bounds check, by a proof that the verifier of Linux 6.1 cannot follow.
        shape.may_list(address, |index| self.cell(core::hint::black_box(index)))
    }

    #[inline(always)]
    pub fn look_up(&self, address: Address) -> Option<&Listing> {
        self.shape.look_up(address, |index| self.cell(index))
    }
}

/// For each value of each field, one bit per rule that accepts it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Matchers {
    pub any_source: u64,
    pub any_source_port: u64,
    pub any_destination: u64,
    pub kinds: [u64; kind::COUNT],
    pub ports: [u64; NO_PORT as usize + 1],
    pub source_ports: [u64; NO_PORT as usize + 1],
    pub destinations: SmallTable,
}

impl Matchers {
    /// The rules that match, `to` aside. `named_by` holds the rules that name the source.
    #[inline(always)]
    pub fn candidates(&self, packet: &Packet, named_by: u64) -> u64 {
        let mask = |masks: &[u64], value: u32| masks.get(value as usize).copied().unwrap_or(0);
        let mut rules = (self.any_source | named_by)
            & mask(&self.kinds, packet.kind)
            & mask(&self.ports, packet.destination_port);
        if rules & !self.any_source_port != 0 {
            rules &= mask(&self.source_ports, packet.source_port);
        }
        rules
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    /// When the version at `successor` takes over.
    pub until: Time,
    pub successor: u32,
    pub seat: u32,
    pub observe: u32,
    /// Set if a budget is too small for the coarse clock.
    pub precise: u32,
    /// Bytes of IP packet.
    pub max_size: u32,
    /// Set if packets over the limit get a reply.
    pub rejects: u32,
    /// Takes the place of the meters of `per_source`.
    pub window: Window,
    pub per_source: Budget,
    pub per_subnet: Budget,
    pub total: Budget,
    pub established: Budget,
    pub ban: BanTerms,
    pub usage_steps: UsageSteps,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Budget {
    /// Derived from the names of rule and budget, to tell their buckets from others. Zero if the
    /// rule has no such budget.
    pub salt: u64,
    pub packets: Meter,
    pub bytes: Meter,
}

impl Budget {
    pub fn exists(&self) -> bool {
        self.salt != 0
    }
}
