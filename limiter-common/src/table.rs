//! The bucket table: a fixed array of cache lines, indexed by a keyed hash.
//!
//! A slot is a tag and a state. The state is the time after which the slot says nothing, so an
//! expired slot is a free one and nothing ever has to be swept.

use crate::{address::Address, cpu::Cpu, tally::Tally, time::Time, word::Word};
use bytemuck::{Pod, Zeroable};

pub const WAYS: usize = 4;

/// An address, hashed with the table's secret.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Hash(pub u64);

impl Hash {
    #[inline(always)]
    pub fn of(address: Address, seed: &[u64; 2]) -> Self {
        Self(mix(mix(address.high ^ seed[0]) ^ address.low ^ seed[1]))
    }

    #[inline(always)]
    pub fn key(self, salt: u64) -> Key {
        Key(mix(self.0 ^ salt) & !(LANE_MASK | Price::MASK))
    }
}

fn mix(bits: u64) -> u64 {
    let product = bits.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// Spreads the high bits of `hash` evenly over `0..len`.
pub fn reduce(hash: u64, len: u32) -> u32 {
    (((hash >> 32) * u64::from(len)) >> 32) as u32
}

/// The slots of one address under one budget. They share a cache line.
#[derive(Clone, Copy)]
pub enum Lane {
    Packets,
    Bytes,
    Shortage,
}

const LANE_MASK: u64 = 3 << Price::BITS;

#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    pub fn set_index(self, sets: u32) -> u32 {
        reduce(self.0, sets)
    }

    pub fn tag(self, lane: Lane, price: Price) -> Tag {
        Tag(self.0 | (lane as u64) << Price::BITS | price.0)
    }
}

/// Whose slot it is, and the [`Price`] at which it was last written.
#[derive(Clone, Copy, PartialEq)]
pub struct Tag(pub u64);

impl Tag {
    fn same_key(self, other: u64) -> bool {
        (self.0 ^ other) & !(LANE_MASK | Price::MASK) == 0
    }

    fn same_owner(self, other: u64) -> bool {
        (self.0 ^ other) >> Price::BITS == 0
    }
}

/// The time that one token is worth, as a 12-bit float. With it, eviction can compare the
/// debts of different rules in tokens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct Price(u64);

impl Price {
    const BITS: u32 = 12;
    const MASK: u64 = (1 << Self::BITS) - 1;

    /// Marks a [`Tally`]. No time is this large.
    pub const TALLY: Self = Self(Self::MASK);

    pub const fn of(token: Time) -> Self {
        let exponent = (token | 64).ilog2() as u64 - 6;
        Self(exponent << 6 | (token >> exponent) & 63)
    }

    /// What a slot owes, in 64ths of a token. A tally owes its count.
    #[inline(always)]
    fn tokens(self, state: u64, debt: Time) -> u64 {
        if self.0 & Self::MASK == Self::TALLY.0 {
            return Tally(state).count() * 64;
        }
        (debt >> (self.0 >> 6 & 63)).min(1 << 50) * 64 / (64 | self.0 & 63)
    }
}

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Slot {
    pub tag: Word,
    pub state: Word,
}

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Set(pub [Slot; WAYS]);

/// How many slots are in use.
pub fn occupied(sets: &[Set], now: Time) -> usize {
    sets.iter().flat_map(|set| &set.0).filter(|slot| slot.state.get() > now).count()
}

impl Set {
    #[inline(always)]
    pub fn find(&self, tag: Tag) -> Option<&Slot> {
        self.0.iter().find(|slot| tag.same_owner(slot.tag.get()))
    }

    #[inline(always)]
    pub fn find_or_claim(&self, tag: Tag, cpu: &mut Cpu) -> Option<&Slot> {
        match self.find(tag) {
            None => self.claim(tag, cpu),
            found => found,
        }
    }

    /// Takes over the slot that owes the fewest tokens: one packet of noise owes at most one,
    /// so noise cannot push a flooding source out.
    ///
    /// Fails if another CPU took that slot for another source. The caller then treats the
    /// bucket as full, so the race costs one uncounted packet.
    #[inline(always)]
    pub fn claim(&self, tag: Tag, cpu: &mut Cpu) -> Option<&Slot> {
        let now = cpu.now;
        let least = cpu.fold(&self.0, u64::MAX, |least, way, slot| {
            let (state, owner) = (slot.state.get(), slot.tag.get());
            // Of the free slots, take an unused one first: tags tell who has been here before.
            let owed = match state.saturating_sub(now) {
                _ if tag.same_owner(owner) => 0,
                0 => 1 + u64::from(owner != 0),
                // Or the packet and byte slots of one source could push each other out for ever.
                _ if tag.same_key(owner) => u64::MAX / 8,
                debt => 3 + Price(owner).tokens(state, debt),
            };
            least.min(owed * WAYS as u64 + way)
        });
        let victim = &self.0[least as usize % WAYS];
        // State before tag: a CPU that sees another's first charge also sees its tag.
        let (state, owner) = (victim.state.get(), victim.tag.get());
        if !tag.same_owner(owner)
            && victim.state.replace(state, 0)
            && victim.tag.replace(owner, tag.0)
        {
            cpu.evictions += u64::from(state > now);
            return Some(victim);
        }
        tag.same_owner(victim.tag.get()).then_some(victim)
    }
}
