//! The keyed hash that finds an address in the tables. It is built for speed, and is no MAC.
//! Saved sources are found by it, so it must stay the same in every release.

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

/// The secret that keys the hash.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Seed {
    words: [u64; 2],
    /// The first half of every IPv4 address is zero, so it is mixed only once.
    mixed_zero: u64,
}

impl Seed {
    pub fn new(words: [u64; 2]) -> Self {
        Self { words, mixed_zero: mix(words[0]) }
    }

    pub fn words(self) -> [u64; 2] {
        self.words
    }
}

impl Hash {
    pub const SAVED_BITS: u64 = !(u64::MAX >> 25) | 0xffff;

    #[inline(always)]
    pub fn of(address: Address, seed: &Seed) -> Self {
        let high =
            if address.high == 0 { seed.mixed_zero } else { mix(address.high ^ seed.words[0]) };
        Self(mix(high ^ address.low ^ seed.words[1]))
    }

    #[inline(always)]
    pub fn salted(self, salt: Salt) -> Self {
        Self(mix(self.0 ^ salt.0))
    }

    /// For choosing a place by an address that has not been salted. After one round of mixing, the
    /// high bits of two IPv4 addresses differ by an amount that hardly depends on the key. This
    /// mixes again, and uses only the bits that a saved source keeps.
    #[inline(always)]
    pub fn spread(self) -> Self {
        Self(mix(mix(self.0 & Self::SAVED_BITS)))
    }

    /// Spreads the hash's high bits evenly over `0..len`.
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Masks of up to six bits take in the differences to which one multiplication is blind.
    #[test]
    fn no_fixed_mask_leads_from_an_address_into_its_set() {
        const KEYS: u64 = 48;
        let set = |address: u32, seed: &Seed| {
            Hash::of(Address::v4(address.to_be_bytes()), seed).spread().index(125_000)
        };
        let seeds: [_; KEYS as usize] =
            core::array::from_fn(|n| Seed::new([0, mix(mix(n as u64 + 1))]));
        let mut masks = (1..=6).map(|bits| (1_u64 << bits) - 1).flat_map(|first| {
            // Each larger number with as many bits set, in turn.
            core::iter::successors(Some(first), |&mask| {
                let raised = mask + (mask & mask.wrapping_neg());
                Some(raised | (mask ^ raised) >> (mask.trailing_zeros() + 2))
                    .filter(|next| next >> 32 == 0)
            })
        });
        let victim = 0xc633_6407;
        let hits =
            |mask| seeds.iter().filter(|it| set(victim, it) == set(victim ^ mask, it)).count();
        assert_eq!(masks.find(|&mask| hits(mask as u32) >= 3), None);
    }
}
