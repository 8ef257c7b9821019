//! What is remembered of one source, in two words.

use super::{
    hash::{Hash, Salt},
    shortage::Shortage,
    standing::{Standing, Visitor},
    usual_rate::UsualRate,
};
use crate::time::{BEATS_A_SECOND, Now};
use bytemuck::{Pod, Zeroable};

/// Seconds that a source stays known after its last packet.
const MEMORY: u64 = 600;
/// Seconds that a source must have been known before a shortage, to come first of all.
const SENIORITY: u64 = 120;
/// In how many different seconds a source must be admitted.
const VISITS_NEEDED: u64 = 3;
/// In minutes of the clock, of which the first is partly over. A proof is renewed while more than
/// ten whole ones are left, so every handshake gives that many.
const FRESH_PROOF: u64 = 15;
const STALE_PROOF: u64 = 10;
/// Beats that another CPU's clock may be ahead.
const CLOCK_SKEW: u64 = BEATS_A_SECOND;

/// Packets that a source may save up in a shortage, beyond a second's allowance.
const SPARE_CREDIT: u64 = 3;
/// Beats for which a source is watched before a flood can hold back its usual rate.
const LEARNING: u64 = 8 * BEATS_A_SECOND;
/// Beats after a refusal in which only packets within the allowance raise a usual rate.
const WARINESS: u64 = 60 * BEATS_A_SECOND;
/// Beats after a packet in which its source is active.
const ACTIVE: u64 = 2 * BEATS_A_SECOND;

#[derive(Clone, Copy)]
struct Field {
    word: usize,
    shift: u32,
    bits: u32,
}

impl Field {
    #[inline(always)]
    const fn max(self) -> u64 {
        (1 << self.bits) - 1
    }
}

/// The low bits of a hash, which choose a bit of its set's hint.
const HINT_BITS: u32 = 3;

/// The low bits of the source's hash, mixed with the [`era`], and its high ones.
const HASH_LOW: Field = Field { word: 0, shift: 48, bits: 16 };
const HASH_HIGH: Field = Field { word: 0, shift: 23, bits: 25 };
const VISITS: Field = Field { word: 0, shift: 21, bits: 2 };
/// Seconds before the last packet for which the source had been known.
const TENURE: Field = Field { word: 0, shift: 11, bits: 10 };
/// With `COUNT`, the [`UsualRate`].
const WATCHED: Field = Field { word: 0, shift: 0, bits: 11 };
/// The beat of the last packet or, until the source is known, of its last visit. It wraps in
/// three days.
const LAST: Field = Field { word: 1, shift: 42, bits: 22 };
/// Minutes after the last packet for which its proof lasts.
const PROOF: Field = Field { word: 1, shift: 38, bits: 4 };
const COUNT: Field = Field { word: 1, shift: 16, bits: 22 };
/// What is left of the allowance, in packets.
const CREDIT: Field = Field { word: 1, shift: 0, bits: 16 };

/// A record apart from any table and clock. It is also the stored form, so it must not change.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Memo {
    /// Only the bits that a record keeps.
    pub source: Hash,
    pub count: u32,
    pub idle_beats: u16,
    pub watched_beats: u16,
    pub tenure_seconds: u16,
    pub proof_minutes: u8,
    pub is_known: u8,
}

/// `LAST` wraps, so a record's name also depends on the era in which it was written, and is not
/// found two eras later. An era is a quarter of the time in which `LAST` wraps.
#[inline(always)]
fn era(beat: u64) -> u64 {
    beat >> (LAST.bits - 2) << HINT_BITS & HASH_LOW.max()
}

#[inline(always)]
fn seconds_begun(beats: u64, now: &Now) -> u64 {
    (beats + BEATS_A_SECOND - 1 - now.beat % BEATS_A_SECOND) / BEATS_A_SECOND
}

/// An empty record stands for a stranger.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Record(pub [u64; 2]);

impl Record {
    #[inline(always)]
    fn get(self, field: Field) -> u64 {
        self.0[field.word] >> field.shift & field.max()
    }

    /// A value that is too large becomes the largest that fits.
    #[inline(always)]
    fn with(mut self, field: Field, value: u64) -> Self {
        self.0[field.word] &= !(field.max() << field.shift);
        self.0[field.word] |= value.min(field.max()) << field.shift;
        self
    }

    /// For a record whose last packet came in `beat`.
    #[inline(always)]
    pub fn named(self, source: Hash, beat: u64) -> Self {
        self.with(HASH_LOW, source.0 & HASH_LOW.max() ^ era(beat))
            .with(HASH_HIGH, source.0 >> (64 - HASH_HIGH.bits))
    }

    /// Reads only the record's first word.
    #[inline(always)]
    pub fn belongs_to(self, source: Hash, now: &Now) -> bool {
        let written_in = self.get(HASH_LOW) ^ source.0;
        let age = era(now.beat + CLOCK_SKEW).wrapping_sub(written_in) & HASH_LOW.max();
        self.get(HASH_HIGH) == source.0 >> (64 - HASH_HIGH.bits) && age & !(1 << HINT_BITS) == 0
    }

    pub fn memo(self, now: &Now) -> Option<Memo> {
        let low = self.get(HASH_LOW) ^ era(now.beat.wrapping_sub(self.idle(now)));
        self.is_known_or_proven(now).then(|| Memo {
            source: Hash(self.get(HASH_HIGH) << (64 - HASH_HIGH.bits) | low),
            count: self.get(COUNT) as u32,
            idle_beats: self.idle(now) as u16,
            watched_beats: self.get(WATCHED) as u16,
            tenure_seconds: self.get(TENURE) as u16,
            proof_minutes: self.get(PROOF) as u8,
            is_known: self.is_known(now).into(),
        })
    }

    /// As if no time had passed since the memo was made.
    pub fn from_memo(memo: Memo, now: &Now) -> Self {
        Self::default()
            .named(memo.source, now.beat.wrapping_sub(memo.idle_beats.into()))
            .with(COUNT, memo.count.into())
            .with(LAST, now.beat.wrapping_sub(memo.idle_beats.into()) & LAST.max())
            .with(WATCHED, memo.watched_beats.into())
            .with(TENURE, memo.tenure_seconds.into())
            .with(PROOF, memo.proof_minutes.into())
            .with(VISITS, if memo.is_known == 0 { 0 } else { VISITS_NEEDED })
    }

    /// The low bits of its source's hash.
    #[inline(always)]
    pub fn fingerprint(self) -> u64 {
        self.get(HASH_LOW)
    }

    /// Beats since the last packet.
    #[inline(always)]
    pub fn idle(self, now: &Now) -> u64 {
        ((now.beat + CLOCK_SKEW).wrapping_sub(self.get(LAST)) & LAST.max())
            .saturating_sub(CLOCK_SKEW)
    }

    /// How many seconds of the clock have begun since the last packet.
    #[inline(always)]
    pub fn idle_seconds(self, now: &Now) -> u64 {
        seconds_begun(self.idle(now), now)
    }

    /// Seconds since the source became known.
    #[inline(always)]
    fn age(self, now: &Now) -> u64 {
        self.idle_seconds(now) + self.get(TENURE)
    }

    /// Whether the source has been known without a break for these seconds. A record counts only 1,023.
    pub fn is_known_for(self, seconds: u64, now: &Now) -> bool {
        self.is_known(now) && self.age(now) >= seconds.min(TENURE.max())
    }

    #[inline(always)]
    fn visits(self, now: &Now) -> u64 {
        if self.idle_seconds(now) > MEMORY { 0 } else { self.get(VISITS) }
    }

    #[inline(always)]
    pub fn is_known(self, now: &Now) -> bool {
        self.visits(now) == VISITS_NEEDED
    }

    #[inline(always)]
    fn proof_left(self, now: &Now) -> u64 {
        match self.get(PROOF) {
            0 => 0,
            minutes => minutes.saturating_sub((self.idle_seconds(now) + 59 - now.second % 60) / 60),
        }
    }

    #[inline(always)]
    pub fn is_proven(self, now: &Now) -> bool {
        self.proof_left(now) > 0
    }

    #[inline(always)]
    pub fn has_fresh_proof(self, now: &Now) -> bool {
        self.proof_left(now) > STALE_PROOF
    }

    #[inline(always)]
    pub fn is_known_or_proven(self, now: &Now) -> bool {
        self.is_known(now) || self.is_proven(now)
    }

    #[inline(always)]
    pub fn usual_rate(self) -> UsualRate {
        UsualRate { count: self.get(COUNT), watched: self.get(WATCHED) }
    }

    /// How the source's next packet stands, once the record is [brought up to date](Self::seen).
    #[inline(always)]
    pub fn visitor(self, shortage: Shortage, now: &Now) -> Visitor {
        let is_known = self.get(VISITS) == VISITS_NEEDED;
        let earned = if is_known { self.standing(shortage, now) } else { Standing::Stranger };
        // Proof lifts a source above strangers. Only its usual rate can lift it further.
        let least = if self.get(PROOF) == 0 { Standing::Stranger } else { Standing::Known };
        Visitor::new(earned.max(least), is_known).with_youth(self.get(WATCHED) < LEARNING)
    }

    /// A source that became known under another rule during a pulse is still a stranger to this one.
    #[inline(always)]
    fn standing(self, shortage: Shortage, now: &Now) -> Standing {
        let is_counted = shortage.is_refusing(now) && self.get(TENURE) < TENURE.max();
        let pulse_seconds =
            if is_counted { seconds_begun(shortage.pulse(now).start, now) } else { 0 };
        match self.get(TENURE).checked_sub(pulse_seconds) {
            None => Standing::Stranger,
            _ if self.get(CREDIT) == 0 && shortage.is_on(now) => Standing::Known,
            Some(..SENIORITY) => Standing::Regular,
            Some(_) => Standing::Senior,
        }
    }

    /// Whether the next packet counts towards the usual rate, if it is admitted. Between pulses a
    /// budget saves up tokens, and a pool that grabs them must not pass for a steady sender.
    #[inline(always)]
    pub fn is_learning(self, shortage: Shortage, now: &Now) -> bool {
        !shortage.is_refusing(now)
            && (self.get(CREDIT) != 0
                || self.get(WATCHED) < LEARNING
                || !shortage.seen_within(WARINESS, now))
    }

    #[inline(always)]
    pub fn spent(self) -> Option<Self> {
        Some(self.with(CREDIT, self.get(CREDIT).checked_sub(1)?))
    }

    /// Touches only the record's second word.
    #[inline(always)]
    pub fn counted(self) -> Self {
        self.with(COUNT, self.get(COUNT) + 1)
    }

    /// The cost of forgetting the source, in sixteenths of a packet that was sent just now.
    #[inline(always)]
    pub fn worth(self, now: &Now) -> u64 {
        let is_active = self.idle(now) <= ACTIVE;
        let of_proof = if self.is_proven(now) { 8 * 16 } else { 0 };
        let of_packets = self.usual_rate().sixteenths_after(self.idle(now));
        of_proof
            + match self.visits(now) {
                VISITS_NEEDED if is_active => of_packets + Self::PRECIOUS,
                // A source that still sent ten seconds after it became known is worth more.
                VISITS_NEEDED if self.get(TENURE) >= 10 => of_packets + 4 * 16,
                VISITS_NEEDED => of_packets + VISITS_NEEDED,
                1.. if is_active => Self::ON_ITS_WAY,
                visits => visits,
            }
    }

    /// The worth of an active source that is not known yet: three and a half packets.
    const ON_ITS_WAY: u64 = 56;
    /// No newcomer evicts a record of this worth, which is that of a packet every two seconds.
    const PRECIOUS: u64 = 24 * 16;

    /// Whether a source's first packet may take its place, if no other in the set is worth less.
    /// Two newcomers must not take turns at pushing each other out.
    #[inline(always)]
    pub fn yields_to_newcomer(worth: u64) -> bool {
        worth < Self::PRECIOUS && worth != Self::ON_ITS_WAY
    }

    /// The record aged to `now`, with its rate faded and its credit refilled.
    #[inline(always)]
    pub fn seen(self, shortage: Shortage, now: &Now) -> Self {
        let idle = self.idle(now);
        let pulse = shortage.pulse(now);
        let own = Hash(self.0[0] >> HASH_HIGH.shift);
        let rate = self.usual_rate().after(pulse.calm_part_of(idle), own.salted(Salt(now.time)).0);
        let allowance = rate.allowance(own.0);
        // Credit that was saved up before a pulse would let a thin pool in all at once.
        let saving = if pulse.goes_on() { idle.min(pulse.start + BEATS_A_SECOND) } else { idle };
        let spare = if shortage.is_on(now) { SPARE_CREDIT } else { 0 };
        let most = allowance.earned(BEATS_A_SECOND, now.beat) + spare + 1;
        self.with(VISITS, self.visits(now))
            .with(TENURE, self.age(now))
            .with(PROOF, self.proof_left(now))
            .with(LAST, now.beat & LAST.max())
            .with(COUNT, rate.count)
            .with(WATCHED, rate.watched)
            .with(CREDIT, most.min(self.get(CREDIT) + allowance.earned(saving, now.beat)))
    }

    #[inline(always)]
    pub fn proven(self) -> Self {
        self.with(PROOF, FRESH_PROOF)
    }

    /// What a packet that is admitted in the calm does for a source that is not known yet. A visit
    /// counts once it is clear that it did not begin a pulse.
    #[inline(always)]
    pub fn visit(self, shortage: Shortage, now: &Now) -> Visit {
        match self.visits(now) {
            0 => Visit::First,
            _ if !shortage.pulse(now).was_calm(self.idle(now)) => Visit::Repeated,
            _ if self.idle_seconds(now) > 0 => Visit::Next,
            _ => Visit::Same,
        }
    }

    /// For a record that is up to date.
    #[inline(always)]
    pub fn visited(self, visit: Visit) -> Self {
        match visit {
            Visit::First => self.with(VISITS, 1).with(COUNT, 0).with(WATCHED, 0).with(CREDIT, 0),
            Visit::Next => self.with(VISITS, self.get(VISITS) + 1).with(TENURE, 0),
            Visit::Same | Visit::Repeated => self,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Visit {
    First,
    Same,
    /// The last visit fell in a pulse or just before one, so this one replaces it.
    Repeated,
    Next,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::{BEAT, SECOND};

    /// The share of its packets that come first in a minute's shortage, after three calm minutes.
    fn share_that_comes_first(source: Hash, usual_rate: u64, rate: u64) -> f64 {
        let (mut record, mut time) = (Record::default(), 36_000 * SECOND);
        let mut send = |rate: u64, is_short: bool| {
            time += SECOND / rate;
            let now = &Now::from(time);
            let refused = Shortage((now.beat + 600 * BEATS_A_SECOND) * BEAT + BEAT - 1);
            let shortage = if is_short { refused } else { Shortage::default() };
            let (visit, is_known) = (record.visit(shortage, now), record.is_known(now));
            if record.idle(now) > 0 {
                record = record.named(source, now.beat).seen(shortage, now);
            }
            let comes_first = record.get(CREDIT) > 0;
            record = if is_known { record } else { record.visited(visit) };
            record = record.spent().unwrap_or(record);
            record = if is_short { record } else { record.counted() };
            comes_first
        };
        (0..180 * usual_rate).for_each(|_| _ = send(usual_rate, false));
        (0..60 * rate).filter(|_| send(rate, true)).count() as f64 / (60 * rate) as f64
    }

    #[test]
    fn one_and_a_half_times_the_usual_rate_comes_first() {
        for (usual_rate, rate) in [(1, 1), (1, 10), (20, 20), (20, 60), (300, 400), (300, 3000)] {
            let expected = (1.5 * usual_rate as f64 / rate as f64).min(1.0);
            let share = share_that_comes_first(Hash(rate << 48), usual_rate, rate);
            assert!((share / expected - 1.0).abs() < 0.12, "{rate} after {usual_rate}: {share}");
        }
    }
}
