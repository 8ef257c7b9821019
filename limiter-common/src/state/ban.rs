//! Bans. The program makes them, so they work while no daemon runs.

use super::{hash::Salt, tally::Threshold};
use crate::{address::Address, time::Time};
use bytemuck::{Pod, Zeroable};

pub const MAX_BANS: usize = 16_384;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BanTerms {
    pub salt: Salt,
    pub drops: Threshold,
    pub length: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct BanKey {
    pub source: Address,
    pub salt: Salt,
}
