//! The keyed hash that finds an address in the tables. It is built for speed, and is no MAC.

use crate::address::Address;
use bytemuck::{Pod, Zeroable};

/// An address, hashed with the tables' secret.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Hash(pub u64);

/// Derived from the names of a rule and of what it counts, to tell its slots from all others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Salt(pub u64);

impl Hash {
    #[inline(always)]
    pub fn of(address: Address, seed: &[u64; 2]) -> Self {
        // The first half of every IPv4 address is zero, and needs no mixing.
        let high = if address.high == 0 { 0 } else { mix(address.high ^ seed[0]) };
        Self(mix(high ^ address.low ^ seed[1]))
    }

    #[inline(always)]
    pub fn salted(self, salt: Salt) -> Self {
        Self(mix(self.0 ^ salt.0))
    }

    /// Spreads its high bits evenly over `0..len`.
    #[inline(always)]
    pub fn index(self, len: u32) -> u32 {
        (((self.0 >> 32) * u64::from(len)) >> 32) as u32
    }
}

#[inline(always)]
fn mix(bits: u64) -> u64 {
    let product = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
