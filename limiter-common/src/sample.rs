//! Picks packets for user space to look at, at a bounded rate whatever the flood.

use crate::{
    address::Address,
    flag::Flag,
    outcome::{PackedOutcome, RuleId},
    state::{notes::Repeat, standing::Visitor},
    time::{MILLISECOND, Time},
    wire::packet::Wrapping,
    word::Word,
};
use bytemuck::{Pod, Zeroable};

const PERIOD: Time = 100 * MILLISECOND;
const MAX_SHIFT: u64 = 30;
pub const SAMPLE_RING_BYTES: usize = 1 << 22;
pub const SAMPLED_BYTES: usize = 256;
/// For all CPUs together. It makes for 10,000 to 20,000 samples a second in a flood.
pub const SAMPLE_QUOTA: u64 = 1024;

/// Picks each packet with a chance of one in `1 << shift`, which is then its weight. The chance
/// halves with each quota taken, and doubles with each [`PERIOD`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sampler {
    random: u64,
    /// The leading `shift` bits.
    mask: u64,
    shift: u64,
    taken: u64,
    period: u64,
    /// Frames that were taken in this period only for a capture.
    captured: u64,
}

impl Sampler {
    #[inline(always)]
    pub fn picks(&mut self) -> bool {
        self.random = self.random.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(1);
        self.random & self.mask == 0
    }

    /// Whether a capture may have one more frame that was not picked.
    #[inline(always)]
    pub fn has_room_for_capture(&mut self, quota: u64) -> bool {
        self.captured += 1;
        self.captured <= quota / 4
    }

    /// Gives the weight of the packet just picked.
    #[inline(always)]
    pub fn take(&mut self, quota: u64, now: Time) -> u32 {
        let weight = 1 << (self.shift % 32);
        // So that no sender can foresee which packets are picked.
        self.random ^= now;
        self.taken += 1;
        if self.taken >= quota {
            self.restart(MAX_SHIFT.min(self.shift + 1));
        }
        weight
    }

    #[inline(always)]
    pub fn relax(&mut self, now: Time) {
        let periods = (now / PERIOD).wrapping_sub(self.period);
        if periods != 0 {
            self.period = now / PERIOD;
            self.captured = 0;
            self.restart(self.shift.saturating_sub(periods));
        }
    }

    #[inline(always)]
    fn restart(&mut self, shift: u64) {
        self.shift = shift;
        self.mask = !(u64::MAX >> (shift % 64));
        self.taken = 0;
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub time: Time,
    pub outcome: PackedOutcome,
    /// How many frames this one stands for, and how many packets each of them is. One that was taken
    /// only for a capture or as news stands for none.
    pub weight: u32,
    pub segments: u32,
    pub interface: u32,
    pub frame_len: u32,
    pub has_ethernet: Flag,
    /// Set if the packet belongs to a conversation that this side began.
    pub is_solicited: Flag,
    /// The rule that had the last word on it. Its shedding is the one that applies.
    pub last_rule: RuleId,
    /// Set if this side talks with its source.
    pub is_answered: Flag,
    /// Set if it is its source's [first drop](crate::witness) of this minute.
    pub is_news: Flag,
    padding: u32,
    pub visitor: Visitor,
    pub repeat: Repeat,
    pub wrapping: Wrapping,
    pub bytes: [u8; SAMPLED_BYTES],
}

/// Which frames user space wants. It lapses by itself if nobody renews it.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct CaptureOrder {
    pub until: Word,
    pub network: [Word; 2],
    pub mask: [Word; 2],
    /// Not zero if those that pass are wanted too.
    pub takes_passed: Word,
    /// The wanted frames that there was no room for.
    pub missed: Word,
}

impl CaptureOrder {
    #[inline(always)]
    pub fn wants(&self, source: Address, outcome: PackedOutcome) -> bool {
        let read = |[high, low]: &[Word; 2]| Address { high: high.get(), low: low.get() };
        (outcome.refuses() || self.takes_passed.get() != 0)
            && source.masked(read(&self.mask)) == read(&self.network)
    }
}
