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
    padding: u32,
    places: [Refusal; 1 << PLACE_BITS],
}

impl Refusals {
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
