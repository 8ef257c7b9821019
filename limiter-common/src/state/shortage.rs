//! The times in which a shared budget refuses packets.

use super::slots::TokenTime;
use crate::{
    time::{BEAT, BEATS_A_SECOND, Now, Time},
    word::Word,
};
use core::hint::cold_path;
use limiter_macros::verified_once;

/// Beats for which a shortage is remembered.
const MEMORY: u64 = 600 * BEATS_A_SECOND;
/// Seconds that a shortage outlasts the last refusal.
const AFTERMATH: u64 = 2;
/// Beats without a refusal that end a pulse. A pulse takes about as long to spend a burst.
const PAUSE: u64 = 2;
/// Refusals before the previous pulse are not recorded. So many beats of that time fade no usual
/// rate.
const FORGIVEN: u64 = 8 * BEATS_A_SECOND;
/// Bits for the length of the pulse, and for that of the calm. They hold more than [`MEMORY`].
const LENGTH_BITS: u32 = 14;
const LONGEST: u64 = (1 << LENGTH_BITS) - 1;

/// The latest pulse, which is an unbroken run of refusals, and the calm before it.
///
/// The word is a time, [`MEMORY`] after the last refusal, so that it can expire in the bucket
/// table. Its fraction of a beat holds the two lengths.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortage(pub Time);

impl Shortage {
    /// In the bucket table, a fresh shortage weighs as much as a debt of four tokens.
    pub const TOKEN: TokenTime = TokenTime::of(MEMORY * BEAT / 4);

    /// Whether a packet was refused in this beat, or in so many before it.
    #[inline(always)]
    pub fn seen_within(self, beats: u64, now: &Now) -> bool {
        self.0 >= (now.beat + MEMORY - beats) * BEAT
    }

    #[inline(always)]
    pub fn is_on(self, now: &Now) -> bool {
        self.seen_within(now.beat % BEATS_A_SECOND + AFTERMATH * BEATS_A_SECOND, now)
    }

    #[inline(always)]
    pub fn is_refusing(self, now: &Now) -> bool {
        self.seen_within(PAUSE, now)
    }

    #[inline(always)]
    pub fn pulse(self, now: &Now) -> Pulse {
        let lengths = self.0 % BEAT;
        let end = (now.beat + MEMORY).saturating_sub(self.0 / BEAT);
        let start = end + (lengths >> LENGTH_BITS);
        Pulse { end, start, earlier: start + (lengths & LONGEST) }
    }

    /// The shortage after one more refusal.
    #[inline(always)]
    pub fn noted(self, now: &Now) -> Self {
        let pulse = self.pulse(now);
        let (length, calm) = match pulse.goes_on() {
            true => (pulse.start, pulse.earlier - pulse.start),
            false => (0, pulse.end),
        };
        Self((now.beat + MEMORY) * BEAT + (length.min(LONGEST) << LENGTH_BITS | calm.min(LONGEST)))
    }

    /// Notes a refusal. The word is written once a beat, so CPUs keep sharing the cache line.
    #[inline(always)]
    pub fn note(word: &Word, now: &Now) {
        if !Self(word.get()).seen_within(0, now) {
            cold_path();
            note_refusal(word, now);
        }
    }
}

#[verified_once]
fn note_refusal(word: &Word, now: &Now) -> bool {
    word.set(Shortage(word.get()).noted(now).0);
    true
}

/// A pulse of refusals. Each time is a number of beats ago.
#[derive(Clone, Copy)]
pub struct Pulse {
    pub end: u64,
    pub start: u64,
    /// The end of the pulse before it.
    earlier: u64,
}

impl Pulse {
    #[inline(always)]
    pub fn goes_on(self) -> bool {
        self.end <= PAUSE
    }

    /// Whether a packet from so many beats ago was certainly no part of a pulse, nor of the rush
    /// that spent the burst before one.
    #[inline(always)]
    pub fn was_calm(self, ago: u64) -> bool {
        ago < self.end || (self.start + PAUSE < ago && ago < self.earlier)
    }

    /// How many of the last `beats` were calm. What came before the earlier pulse is not known,
    /// and counting all of it would let pulses wear down a slow sender's usual rate.
    #[inline(always)]
    pub fn calm_part_of(self, beats: u64) -> u64 {
        let refusing = beats.min(self.start).saturating_sub(self.end.saturating_sub(PAUSE + 1));
        let unknown = if self.goes_on() { beats.saturating_sub(self.earlier) } else { 0 };
        beats.saturating_sub(refusing + unknown.min(FORGIVEN))
    }
}
