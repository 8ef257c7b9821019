//! The refusals that one CPU has made since its clock last moved. [`repeating`](crate::repeating) uses them.

use crate::{
    outcome::PackedOutcome,
    policy::rule_bit::RuleBit,
    pressure::rank::Want,
    state::{hash::Hash, standing::Visitor},
    time::Time,
};
use bytemuck::{Pod, Zeroable};

const PLACE_BITS: u32 = 8;
/// From so many refusals in a row in one tick, a source is taken to flood.
pub const FLOODING: u32 = 4;

/// A repeat saves about as much as so many lookups cost. Where they do not pay, as in a spoofed flood,
/// they rest for many packets.
const SAVING: u32 = 8;
const FIRST_PATIENCE: u32 = 128;
const MOST_PATIENCE: u32 = 1024;
const REST: u64 = 8192;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Refusals {
    /// The tick of the latest. In any other, no packet looks for one.
    pub latest: Time,
    /// A packet that passes may use up a total, which is asked before a source's own budget.
    pub passed: u64,
    /// Of the packet being decided: its key, and how many such packets were just refused in a row.
    pub key: Hash,
    pub streak: u32,
    /// How many more lookups may find nothing, and from which of the CPU's packets on they are made again.
    patience: u32,
    rests_until: u64,
    places: [Refusal; 1 << PLACE_BITS],
}

impl Refusals {
    /// Makes the next packets look for their refusals. `seen` counts the CPU's packets.
    #[inline(always)]
    pub fn begin_looking(&mut self, seen: u64, now: Time) {
        if seen >= self.rests_until && self.latest != now {
            (self.latest, self.patience) = (now, FIRST_PATIENCE);
        }
    }

    /// The refusal that has the key of the packet being decided.
    #[inline(always)]
    pub fn find(&mut self, seen: u64) -> Option<&mut Refusal> {
        if self.place().key == self.key.0 {
            self.patience += SAVING * u32::from(self.patience < MOST_PATIENCE);
            return Some(self.place());
        }
        self.patience = self.patience.wrapping_sub(1);
        if self.patience == 0 {
            (self.latest, self.rests_until) = (0, seen + REST);
        }
        None
    }

    /// The one place for the packet being decided. It is another in each tick.
    #[inline(always)]
    pub fn place(&mut self) -> &mut Refusal {
        &mut self.places[(self.key.0 >> (u64::BITS - PLACE_BITS)) as usize]
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Refusal {
    pub key: u64,
    /// The packets that were refused in a row, and how many more are refused without being asked.
    pub streak: u32,
    pub repeats: u32,
    pub finding: Finding,
}

/// All that the whole way has found, as far as a repeat needs it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Finding {
    pub cause: Cause,
    /// An `Action`.
    pub action: u32,
    /// Stands for the state of the cause, and for the packet's conversation.
    pub scope: u64,
    pub source: Hash,
    pub rule: RuleBit,
    pub visitor: Visitor,
    pub outcome: PackedOutcome,
    pub want: Want,
}

/// What a refusal has depended on, beside its source, its rule and the kind of its packet.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Cause(u32);

impl Cause {
    /// The source's own budget.
    pub const BUDGET: Self = Self(0);
    /// The CPU or conntrack, whatever the destination.
    pub const HOST: Self = Self(1);
    /// The socket or the TCP service at the packet's destination.
    pub const SERVICE: Self = Self(2);
}
