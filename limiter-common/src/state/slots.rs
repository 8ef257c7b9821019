//! The bucket table: a fixed array of sets, each a cache line of four slots.
//!
//! A slot is a tag and a state. The state is the time after which the slot says nothing, so an
//! expired slot is a free one and nothing ever has to be swept.

use super::hash::Hash;
use crate::{time::Time, word::Word};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

pub const WAYS: usize = 4;
/// Each failed swap means that another CPU just got a packet of the same bucket through.
pub const SWAP_ATTEMPTS: usize = 8;
/// The low bits of a state that hold a count, in the slots that count.
pub const COUNT_MASK: u64 = (1 << 24) - 1;

/// What a slot holds. The slots of one address under one salt share a set.
#[derive(Clone, Copy)]
pub enum SlotKind {
    Packets,
    Bytes,
    Shortage,
    EvenWindow,
    OddWindow,
    LogEntry,
    Offences,
    Connections,
}

const HOLDS_MASK: u64 = 7 << TokenTime::BITS;

/// A slot's owner, what the slot holds, and the [`TokenTime`] at which it was last written.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Tag(pub u64);

impl Tag {
    #[inline(always)]
    pub fn new(owner: Hash, kind: SlotKind, token: TokenTime) -> Self {
        Self(owner.0 & !(HOLDS_MASK | TokenTime::MASK) | (kind as u64) << TokenTime::BITS | token.0)
    }

    fn has_owner_of(self, other: Self) -> bool {
        (self.0 ^ other.0) & !(HOLDS_MASK | TokenTime::MASK) == 0
    }

    /// Equal but for the time of a token, which changes with the rate.
    #[inline(always)]
    fn names_same_slot(self, other: Self) -> bool {
        (self.0 ^ other.0) <= TokenTime::MASK
    }

    /// What the slot owes, in 64ths of a token. One that counts owes its count.
    #[inline(always)]
    fn tokens_owed(self, state: u64, debt: Time) -> u64 {
        if self.0 & TokenTime::MASK == TokenTime::COUNTED.0 {
            return (state & COUNT_MASK) * 64;
        }
        (debt >> (self.0 >> 6 & 63)).min(1 << 50) * 64 / (64 | self.0 & 63)
    }
}

/// The time that one token takes to earn, as a 12-bit float. With it, eviction can compare the
/// debts of different rules in tokens.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub struct TokenTime(u64);

impl TokenTime {
    const BITS: u32 = 12;
    const MASK: u64 = (1 << Self::BITS) - 1;
    /// For slots that count instead of earning. No time is this large.
    pub const COUNTED: Self = Self(Self::MASK);

    pub const fn of(token: Time) -> Self {
        let exponent = (token | 64).ilog2() as u64 - 6;
        Self(exponent << 6 | (token >> exponent) & 63)
    }
}

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Slot {
    tag: Word,
    pub state: Word,
}

impl Slot {
    #[inline(always)]
    pub fn tag(&self) -> Tag {
        Tag(self.tag.get())
    }

    /// Says whether the tag was still `old`.
    #[inline(always)]
    pub fn retag(&self, old: Tag, new: Tag) -> bool {
        self.tag.replace(old.0, new.0)
    }
}

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Set([Slot; WAYS]);

/// How many slots are in use.
pub fn occupied(sets: &[Set], now: Time) -> usize {
    sets.iter().flat_map(|set| &set.0).filter(|slot| slot.state.get() > now).count()
}

/// How many slots were taken over before they had expired.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Evictions(pub u64);

impl Set {
    #[inline(always)]
    pub fn find(&self, tag: Tag) -> Option<&Slot> {
        self.0.iter().find(|slot| tag.names_same_slot(slot.tag()))
    }

    /// Misses a slot that was last written at another rate.
    #[inline(always)]
    pub fn find_exactly(&self, tag: Tag) -> Option<&Slot> {
        self.0.iter().find(|slot| slot.tag() == tag)
    }

    /// Gives the slot of `tag`, or else evicts one and gives it empty.
    ///
    /// Fails if another CPU took that slot for another source. The caller then treats the
    /// bucket as full, so the race costs one uncounted packet.
    #[inline(always)]
    pub fn claim(&self, tag: Tag, now: Time, evictions: &mut Evictions) -> Option<&Slot> {
        self.0.get(claim_way(self, evictions, tag.0, now) as usize)
    }

    #[inline(always)]
    pub fn find_or_claim(&self, tag: Tag, now: Time, evictions: &mut Evictions) -> Option<&Slot> {
        match self.find(tag) {
            None => self.claim(tag, now, evictions),
            found => found,
        }
    }
}

/// Takes the slot that owes the fewest tokens: one packet of noise owes at most one, so noise
/// cannot push a flooding source out. Gives [`WAYS`] if it loses a race.
#[verified_once]
fn claim_way(set: &Set, evictions: &mut Evictions, tag: u64, now: Time) -> u64 {
    let tag = Tag(tag);
    let mut lightest = (u64::MAX, 0);
    for (way, slot) in set.0.iter().enumerate() {
        let state = slot.state.get();
        let owner = slot.tag();
        let weight = match state.saturating_sub(now) {
            _ if tag.names_same_slot(owner) => return way as u64,
            // Of the free slots, take an unused one first: tags tell who has been here before.
            0 => u64::from(owner.0 != 0),
            // Or the packet and byte slots of one source could push each other out for ever.
            _ if tag.has_owner_of(owner) => u64::MAX / 2,
            debt => 2 + owner.tokens_owed(state, debt),
        };
        if weight < lightest.0 {
            lightest = (weight, way);
        }
    }
    let way = lightest.1 % WAYS;
    let victim = &set.0[way];
    // State before tag: a CPU that sees another's first charge also sees its tag.
    let state = victim.state.get();
    let owner = victim.tag();
    let is_live = state > now;
    if !tag.names_same_slot(owner)
        && (!is_live || victim.state.replace(state, 0))
        && victim.retag(owner, tag)
    {
        evictions.0 += u64::from(is_live);
    }
    (if tag.names_same_slot(victim.tag()) { way } else { WAYS }) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::SECOND;

    #[test]
    fn the_slot_that_owes_the_fewest_tokens_goes_whatever_its_rate() {
        let set = Set::default();
        let mut evictions = Evictions(0);
        let tag = |n: u64, token| Tag::new(Hash(n << 32), SlotKind::Packets, TokenTime::of(token));
        // The third owes the most time, but only one token.
        let owners = [(1, SECOND, 5), (2, SECOND, 3), (3, 3600 * SECOND, 1), (4, SECOND, 2)];
        for (n, token, owed) in owners {
            set.claim(tag(n, token), 0, &mut evictions).unwrap().state.set(owed * token);
        }
        set.claim(tag(5, SECOND), 0, &mut evictions).unwrap();
        assert_eq!(
            owners.map(|(n, token, _)| set.find(tag(n, token)).is_some()),
            [true, true, false, true]
        );
        assert_eq!(evictions.0, 1);
    }
}
