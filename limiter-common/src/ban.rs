//! Bans. The program makes them, so they work while no daemon runs.

use crate::{address::Address, tally::Threshold, time::Time};
use bytemuck::{Pod, Zeroable};

pub const MAX_BANS: usize = 16_384;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BanTerms {
    /// Derived from the rule's name. Zero if the rule bans nobody.
    pub salt: u64,
    pub drops: Threshold,
    pub length: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct BanKey {
    pub source: Address,
    pub salt: u64,
}
