//! A count that expires, in one slot of the bucket table.

use crate::{
    bucket::SWAP_ATTEMPTS,
    cpu::Cpu,
    table::{Key, Lane, Price, Set},
    time::Time,
};
use bytemuck::{Pod, Zeroable};

/// The upper bits of the word are a time, so that the slot expires like any other.
#[derive(Clone, Copy, Default)]
pub struct Tally(pub u64);

impl Tally {
    pub const MAX: u64 = (1 << 24) - 1;

    pub fn new(expires: Time, count: u64) -> Self {
        Self((expires + Self::MAX) & !Self::MAX | count.min(Self::MAX))
    }

    pub fn expires(self) -> Time {
        self.0 & !Self::MAX
    }

    pub fn count(self) -> u64 {
        self.0 & Self::MAX
    }
}

/// Counts up to a threshold, within a time that starts with the first count.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Threshold {
    pub count: u64,
    pub within: Time,
}

impl Threshold {
    /// Gives the count if it has reached the threshold, and then starts again.
    #[inline(always)]
    pub fn add(&self, amount: u64, set: &Set, key: Key, lane: Lane, cpu: &mut Cpu) -> Option<u64> {
        let word = &set.find_or_claim(key.tag(lane, Price::TALLY), cpu)?.state;
        for _ in 0..SWAP_ATTEMPTS {
            let old = Tally(word.get());
            let open =
                if cpu.now < old.expires() { old } else { Tally::new(cpu.now + self.within, 0) };
            let count = open.count() + amount;
            let is_reached = count >= self.count;
            if word.replace(old.0, if is_reached { 0 } else { Tally::new(open.expires(), count).0 })
            {
                return is_reached.then_some(count);
            }
        }
        None
    }
}
