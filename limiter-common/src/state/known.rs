//! Sources that have been served before, and so come first when a shared budget runs short.

use super::{hash::Hash, slots::TokenTime};
use crate::{
    time::{SECOND, Time},
    word::Word,
};
use bytemuck::{Pod, Zeroable};
use core::hint::cold_path;

pub const WAYS: usize = 8;
/// Seconds that a source stays known after its last packet.
const MEMORY: u64 = 600;
/// Seconds that a source must have been known before a shortage, to come first of all.
const SENIORITY: u64 = 120;
/// Seconds that a shortage outlasts the last refusal of a stranger.
const AFTERMATH: u64 = 2;
/// In how many different seconds a source must be admitted.
const VISITS: u64 = 3;

/// How far a source may draw on a shared budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Stranger,
    Known,
    /// Known since well before the shortage.
    Senior,
}

/// When a shared budget last refused strangers, and for how long it had been doing so.
///
/// The word is a time, [`MEMORY`] after that last second, so that it can expire in the bucket
/// table. Its fraction of a second holds the duration.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shortage(pub Time);

impl Shortage {
    /// In the bucket table, a fresh shortage weighs as much as a debt of four tokens.
    pub const TOKEN: TokenTime = TokenTime::of(MEMORY * SECOND / 4);

    /// Whether a stranger was refused in `second` or later.
    pub fn seen_since(self, second: u64) -> bool {
        self.0 >= (second + MEMORY) * SECOND
    }

    pub fn is_on(self, second: u64) -> bool {
        self.seen_since(second.saturating_sub(AFTERMATH))
    }

    fn start(self, second: u64) -> u64 {
        if self.is_on(second) {
            (self.0 / SECOND).wrapping_sub(MEMORY + self.0 % SECOND)
        } else {
            second
        }
    }

    /// Notes a refused stranger. It writes once a second, so CPUs keep sharing the cache line.
    #[inline(always)]
    pub fn note(word: &Word, second: u64) {
        let shortage = Self(word.get());
        if !shortage.seen_since(second) {
            cold_path();
            word.set((second + MEMORY) * SECOND + second.saturating_sub(shortage.start(second)));
        }
    }
}

/// One word: fingerprint (16 bits), visits (2), second of the last packet (23), and the
/// seconds before that for which the source had been known, or on its way to it (23).
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Record(u64);

impl Record {
    const SECONDS: u64 = (1 << 23) - 1;

    fn new(hash: Hash, visits: u64, second: u64, tenure: u64) -> Self {
        let times = (second & Self::SECONDS) << 23 | tenure.min(Self::SECONDS);
        Self(hash.0 << 48 | visits << 46 | times)
    }

    fn belongs_to(self, hash: Hash) -> bool {
        (self.0 ^ hash.0 << 48) >> 48 == 0
    }

    /// Seconds since the last packet. Zero also if another CPU's clock is ahead.
    fn idle(self, second: u64) -> u64 {
        ((second + 1).wrapping_sub(self.0 >> 23) & Self::SECONDS).saturating_sub(1)
    }

    /// Seconds since the source became known or, if it is not yet, since its first visit.
    fn age(self, second: u64) -> u64 {
        self.idle(second) + (self.0 & Self::SECONDS)
    }

    fn visits(self, second: u64) -> u64 {
        if self.idle(second) > MEMORY { 0 } else { self.0 >> 46 & 3 }
    }

    pub fn is_known(self, second: u64) -> bool {
        self.visits(second) == VISITS
    }

    /// A source that became known elsewhere during the shortage is still a stranger to it.
    #[inline(always)]
    pub fn standing(self, shortage: Shortage, second: u64) -> Standing {
        if self.0 == 0 || !self.is_known(second) {
            return Standing::Stranger;
        }
        let since = second.saturating_sub(self.age(second));
        match shortage.start(second).checked_sub(since) {
            None => Standing::Stranger,
            Some(..SENIORITY) => Standing::Known,
            Some(_) => Standing::Senior,
        }
    }
}

/// Writes are plain stores. Of two at once, one is lost, which delays a source by a second.
#[derive(Default, Zeroable)]
#[repr(C)]
pub struct KnownSet([Word; WAYS]);

/// How many sources are known.
pub fn count(sets: &[KnownSet], second: u64) -> usize {
    sets.iter().flat_map(|set| &set.0).filter(|word| Record(word.get()).is_known(second)).count()
}

/// Sixteen bits for each set, one for each known source in it. All hints fit in a CPU's own
/// cache, so most strangers are told from known sources without a look at the table.
#[derive(Clone, Copy)]
pub struct Hint<'a> {
    word: &'a Word,
    shift: u32,
}

pub const SETS_PER_HINT_WORD: u32 = 4;

impl<'a> Hint<'a> {
    /// `word` is the one at `set_index / SETS_PER_HINT_WORD`.
    #[inline(always)]
    pub fn new(word: &'a Word, set_index: u32) -> Self {
        Self { word, shift: set_index % SETS_PER_HINT_WORD * 16 }
    }

    #[inline(always)]
    pub fn may_know(self, source: Hash) -> bool {
        self.word.get() >> (self.shift + source.0 as u32 % 16) & 1 == 1
    }

    /// If this loses a race, the source's next admitted packet tries again.
    #[inline(always)]
    pub fn renew(self, set: &KnownSet, second: u64) {
        let old = self.word.get();
        let bits = set.0.iter().fold(0, |bits, word| bits | hint_bit(word, second));
        self.word.replace(old, old & !(0xffff << self.shift) | bits << self.shift);
    }
}

verified_once! {
    fn hint_bit(record: &Word;; second: u64) -> u64 {
        let record = Record(record.get());
        u64::from(record.is_known(second)) << (record.0 >> 48 & 15)
    }
}

verified_once! {
    /// Counts an admitted packet towards being known. Only visits since `shortage` count, or
    /// a flood that comes in pulses would earn one with each. Says whether the source is known.
    pub fn count_visit(set: &KnownSet;; source: u64, shortage: Time, second: u64) -> bool {
        set.count_visit(Hash(source), Shortage(shortage), second)
    }
}

verified_once! {
    /// How much it would cost to forget a record, in an order that has known sources last.
    fn worth_of(record: &Word;; second: u64) -> u64 {
        let record = Record(record.get());
        record.visits(second) << 32 | MEMORY.saturating_sub(record.idle(second))
    }
}

impl KnownSet {
    #[inline(always)]
    fn find(&self, hash: Hash) -> Option<&Word> {
        self.0.iter().find(|word| Record(word.get()).belongs_to(hash))
    }

    #[inline(always)]
    pub fn peek(&self, hash: Hash) -> Record {
        self.find(hash).map_or(Record::default(), |word| Record(word.get()))
    }

    /// The source's record. Any packet keeps a known source known.
    #[inline(always)]
    pub fn keep_alive(&self, hash: Hash, second: u64) -> Record {
        let Some(word) = self.find(hash) else { return Record::default() };
        let record = Record(word.get());
        if record.idle(second) > 0 && record.is_known(second) {
            cold_path();
            word.set(Record::new(hash, VISITS, second, record.age(second)).0);
        }
        record
    }

    #[inline(always)]
    fn count_visit(&self, hash: Hash, shortage: Shortage, second: u64) -> bool {
        let Some(word) = self.find(hash) else {
            self.enrol(hash, second);
            return false;
        };
        let record = Record(word.get());
        let visits = record.visits(second);
        let age = record.age(second);
        let (visits, tenure) = match visits {
            1.. if record.idle(second) == 0 => return visits == VISITS,
            VISITS => (VISITS, age),
            1.. if !shortage.seen_since(second.saturating_sub(age)) => {
                (visits + 1, if visits + 1 == VISITS { 0 } else { age })
            }
            _ => (1, 0),
        };
        word.set(Record::new(hash, visits, second, tenure).0);
        visits == VISITS
    }

    /// Replaces the least promising candidate, but never a known source.
    #[inline(always)]
    fn enrol(&self, hash: Hash, second: u64) {
        let mut least = (VISITS << 32, None);
        for word in &self.0 {
            let worth = worth_of(word, second);
            if worth < least.0 {
                least = (worth, Some(word));
            }
        }
        if let Some(word) = least.1 {
            word.set(Record::new(hash, 1, second, 0).0);
        }
    }
}
