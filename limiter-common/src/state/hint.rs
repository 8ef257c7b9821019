//! Eight bits for each set of a large table, one for each record in it. All hints fit in a CPU's own
//! cache, so most of what the table lacks is turned away without a look at it.

use super::hash::Hash;
use crate::{time::Now, word::Word};

pub const SETS_PER_HINT_WORD: u32 = 8;
const HINT_BITS: u32 = u64::BITS / SETS_PER_HINT_WORD;

pub trait Hinted {
    /// The [`bit`] of each record that counts.
    fn hint_bits(&self, now: &Now) -> u64;
}

/// For a record with these low bits of hash.
#[inline(always)]
pub fn bit(counts: bool, hash: u64) -> u64 {
    u64::from(counts) << (hash % u64::from(HINT_BITS))
}

/// One set of a table, and its hint. Making it reads neither.
pub struct Line<'a, S> {
    pub set: &'a S,
    hints: &'a Word,
    shift: u32,
}

impl<'a, S: Hinted> Line<'a, S> {
    /// `hints` is the word at `index / SETS_PER_HINT_WORD`.
    #[inline(always)]
    pub fn new(set: &'a S, hints: &'a Word, index: u32) -> Self {
        Self { set, hints, shift: index % SETS_PER_HINT_WORD * HINT_BITS }
    }

    /// The set, unless the hint says that it lacks `key`.
    #[inline(always)]
    pub fn if_hinted(&self, key: Hash) -> Option<&'a S> {
        (self.hints.get() >> (self.shift + key.0 as u32 % HINT_BITS) & 1 == 1).then_some(self.set)
    }

    pub fn is_blank(&self) -> bool {
        (self.hints.get() >> self.shift) as u8 == 0
    }

    /// Must follow the writing of a record. If the hint loses a race, the next write tries again.
    #[inline(always)]
    pub fn hint(&self, key: Hash, now: &Now) {
        if self.if_hinted(key).is_none() {
            self.renew_hint(now);
        }
    }

    #[inline(always)]
    pub fn renew_hint(&self, now: &Now) {
        let old = self.hints.get();
        let others = old & !(((1 << HINT_BITS) - 1) << self.shift);
        self.hints.replace(old, others | self.set.hint_bits(now) << self.shift);
    }
}
