//! What a source has used of a budget that a fleet shares, for the daemon to pass on.

use crate::{address::Address, tally::Threshold};
use bytemuck::{Pod, Zeroable};

pub const USAGE_RING_BYTES: usize = 1 << 19;

/// When to tell the daemon about packets, and about bytes. A count of zero means never.
pub type UsageSteps = [Threshold; 2];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Used {
    pub source: Address,
    pub seat: u32,
    /// The index into [`UsageSteps`].
    pub lane: u32,
    pub amount: u32,
    pub multiplier: u32,
}
