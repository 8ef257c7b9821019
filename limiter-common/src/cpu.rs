//! What each CPU keeps to itself.

use crate::{
    known::{Record, Shortage},
    packet::Packet,
    policy::SEATS,
    ranges::Listing,
    refusal::Refusal,
    reply::Reply,
    sample::Sampler,
    table::Hash,
    tables::Tables,
    time::{NANOSECOND, SECOND, Time},
};
use bytemuck::{Pod, Zeroable};
use core::hint::{black_box, cold_path};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Cpu {
    /// The kernel tick in which `now` was read.
    pub tick: u64,
    pub now: Time,
    /// `now` in whole seconds.
    pub second: u64,
    /// Buckets pushed out of the table before they were full again.
    pub evictions: u64,
    /// `evictions` at the last warning.
    pub evictions_told: u64,
    /// Bans made, and those for which there was no room.
    pub bans: u64,
    pub bans_missed: u64,
    /// The second from which the program may warn again.
    pub quiet_until: u64,
    pub job: Job,
    pub refusal: Refusal,
    pub reply: Reply,
    pub replies: u64,
    pub sampler: Sampler,
    pub capture_sampler: Sampler,
    /// See [`Cpu::fold`].
    accumulator: u64,
    /// Unspent packet and byte time that this CPU took from each seat's total.
    pub leases: [[Time; 2]; SEATS],
}

/// The packet being decided, and what the steps so far have found.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Job {
    pub packet: Packet,
    pub listing: Listing,
    /// One bit for each rule that may match.
    pub candidates: u64,
    pub source: Hash,
    pub record: Record,
    /// The latest among the shared budgets that the packet has met.
    pub shortage: Shortage,
    /// Where in `Policy::rules` the rule that matched is.
    pub version: u32,
    /// Set if admitting the packet counts towards its source being known.
    pub learns: u32,
}

impl Cpu {
    /// Folds through map memory. In a register, each path to each value would be a state of its
    /// own to the verifier of Linux 6.1, and their number multiplies with every item.
    #[inline(always)]
    pub fn fold<T>(
        &mut self,
        items: &[T],
        start: u64,
        combine: impl Fn(u64, u64, &T) -> u64,
    ) -> u64 {
        self.accumulator = start;
        for (index, item) in (0..).zip(items) {
            black_box(&mut self.accumulator);
            self.accumulator = combine(self.accumulator, index, item);
        }
        black_box(&mut self.accumulator);
        self.accumulator
    }

    /// Reading the clock costs more than the rest of a decision, so it is read once a tick.
    #[inline(always)]
    pub fn catch_up(&mut self, tables: &impl Tables) {
        let tick = tables.tick();
        if tick != self.tick {
            cold_path();
            self.tick = tick;
            self.read_clock(tables);
            self.sampler.relax(self.now);
            self.capture_sampler.relax(self.now);
        }
    }

    #[inline(always)]
    pub fn read_clock(&mut self, tables: &impl Tables) {
        self.now = tables.nanoseconds() * NANOSECOND;
        self.second = self.now / SECOND;
        self.refusal.forget();
    }
}
