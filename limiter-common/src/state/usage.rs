//! What a source has used of a budget that a fleet shares, for the daemon to pass on.

use super::{hash::Salt, tally::Threshold};
use crate::{address::Address, flag::Flag, outcome::RuleId};
use bytemuck::{Pod, Zeroable};

pub const USAGE_RING_BYTES: usize = 1 << 19;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct UsageTerms {
    pub salt: Salt,
    /// For each [`Unit`](super::bucket::Unit): whether the daemon is told, and after how much.
    pub is_reported: [Flag; 2],
    pub steps: [Threshold; 2],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Used {
    pub source: Address,
    pub rule: RuleId,
    pub is_bytes: Flag,
    pub amount: u32,
    pub multiplier: u32,
}
