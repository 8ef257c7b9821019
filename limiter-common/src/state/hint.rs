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

/// Which word holds the hint of the set at `index`.
#[inline(always)]
pub fn word(index: u32) -> u32 {
    index / SETS_PER_HINT_WORD
}

#[inline(always)]
fn shift(index: u32) -> u32 {
    index % SETS_PER_HINT_WORD * HINT_BITS
}

/// Whether the set at `index` may hold `key`. `hints` is its [`word`].
#[inline(always)]
pub fn shows(hints: &Word, index: u32, key: Hash) -> bool {
    hints.get() >> (shift(index) + key.0 as u32 % HINT_BITS) & 1 == 1
}

/// One set of a table, and its hint. Making it reads neither.
pub struct Line<'a, S> {
    pub set: &'a S,
    hints: &'a Word,
    index: u32,
}

impl<'a, S: Hinted> Line<'a, S> {
    /// `hints` is the [`word`] of `index`.
    #[inline(always)]
    pub fn new(set: &'a S, hints: &'a Word, index: u32) -> Self {
        Self { set, hints, index }
    }

    #[inline(always)]
    pub fn shows(&self, key: Hash) -> bool {
        shows(self.hints, self.index, key)
    }

    pub fn is_blank(&self) -> bool {
        (self.hints.get() >> shift(self.index)) as u8 == 0
    }

    /// Must follow the writing of a record. If the hint loses a race, the next write tries again.
    #[inline(always)]
    pub fn hint(&self, key: Hash, now: &Now) {
        if !self.shows(key) {
            self.renew_hint(now);
        }
    }

    #[inline(always)]
    pub fn renew_hint(&self, now: &Now) {
        let old = self.hints.get();
        let others = old & !(((1 << HINT_BITS) - 1) << shift(self.index));
        self.hints.replace(old, others | self.set.hint_bits(now) << shift(self.index));
    }
}
