//! The table of sources that come first when a shared budget runs short.

use super::{
    hash::Hash,
    hint::{self, Hinted},
    record::{Memo, Record, Visit},
    shortage::Shortage,
    standing::{Standing, Visitor},
};
use crate::{
    opaque::opaque,
    time::{BEATS_A_SECOND, Now, Time},
    word::Word,
};
use bytemuck::Zeroable;
use core::hint::cold_path;
use limiter_macros::verified_once;

pub const WAYS: usize = 4;

/// Under a rule without shared budgets, a known source's record is renewed only after so many beats.
/// Such a rule adds no packets to the usual rate, and each renewal fades that rate.
const SELDOM: u64 = 8 * BEATS_A_SECOND;

/// Writes are plain stores. Of two at once, one is lost, which miscounts by a packet.
#[derive(Default, Zeroable)]
#[repr(C)]
struct Place([Word; 2]);

impl Place {
    #[inline(always)]
    fn get(&self) -> Record {
        Record([self.0[0].get(), self.0[1].get()])
    }

    #[inline(always)]
    fn set(&self, record: Record) {
        self.0[0].set(record.0[0]);
        self.0[1].set(record.0[1]);
    }
}

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct KnownSet([Place; WAYS]);

/// How many sources are known or proven.
pub fn count(sets: &[KnownSet], now: &Now) -> usize {
    sets.iter().flat_map(|set| &set.0).filter(|place| place.get().is_known_or_proven(now)).count()
}

impl KnownSet {
    #[inline(always)]
    fn find(&self, source: Hash, now: &Now) -> Option<usize> {
        self.0.iter().position(|place| Record([place.0[0].get(), 0]).belongs_to(source, now))
    }

    #[inline(always)]
    fn at(&self, way: usize) -> &Place {
        &self.0[opaque(way as u32) % WAYS]
    }

    #[inline(always)]
    pub fn peek(&self, source: Hash, now: &Now) -> Record {
        self.find(source, now).map_or(Record::default(), |way| self.at(way).get())
    }

    /// Adds an admitted packet to a usual rate.
    #[inline(always)]
    pub fn count_packet(&self, way: usize) {
        let word = &self.at(way).0[1];
        word.set(Record([0, word.get()]).counted().0[1]);
    }

    /// The source's own place, or else the one that is worth least, if that worth `yields`.
    #[inline(always)]
    fn place_for(&self, source: Hash, yields: impl Fn(u64) -> bool, now: &Now) -> Option<&Place> {
        let found = find_or_cheapest(self, now, source.0);
        let place = self.at(found as usize);
        if let Some(worth) = (found / WAYS as u64).checked_sub(1) {
            yields(worth).then(|| place.set(Record::default().named(source, now.beat)))?;
        }
        Some(place)
    }

    /// Gives the known and proven sources, and erases the records that say nothing any more.
    pub fn sweep(&self, now: &Now) -> impl Iterator<Item = Memo> {
        self.0.iter().filter_map(|place| {
            let record = place.get();
            if record.0[0] != 0 && record.worth(now) == 0 && place.0[1].replace(record.0[1], 0) {
                place.0[0].replace(record.0[0], 0);
            }
            record.memo(now)
        })
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|place| place.set(Record::default()));
    }

    /// Puts a source back, unless the set is full of ones that are worth as much.
    pub fn restore(&self, memo: Memo, now: &Now) {
        let record = Record::from_memo(memo, now);
        if let Some(place) = self.place_for(memo.source, |worth| worth < record.worth(now), now) {
            place.set(record);
        }
    }
}

/// The source's index in the set, or else `(worth + 1) * WAYS + index` of the cheapest record.
#[verified_once]
fn find_or_cheapest(set: &KnownSet, now: &Now, source: u64) -> u64 {
    let priced = |way: usize| (worth_of(&set.0[way], now) + 1) * WAYS as u64 + way as u64;
    match set.find(Hash(source), now) {
        Some(way) => way as u64,
        None => (0..WAYS).map(priced).fold(u64::MAX, u64::min),
    }
}

#[verified_once]
fn bring_up_to_date(place: &Place, now: &Now, source: u64, shortage: Time) -> bool {
    place.set(place.get().named(Hash(source), now.beat).seen(Shortage(shortage), now));
    true
}

/// How the source's packet stands in `shortage`. It spends from the source's allowance, and keeps a
/// known source known.
#[verified_once]
pub fn receive(set: &KnownSet, now: &Now, source: u64, shortage: Time) -> Visitor {
    let Some(way) = set.find(Hash(source), now) else { return Visitor::default() };
    let (place, shortage) = (set.at(way), Shortage(shortage));
    if place.get().idle(now) > 0 {
        cold_path();
        if !place.get().is_known(now) {
            let standing =
                if place.get().is_proven(now) { Standing::Known } else { Standing::Stranger };
            return Visitor::new(standing, false);
        }
        bring_up_to_date(place, now, source, shortage.0);
    }
    let record = place.get();
    if let Some(spent) = record.spent() {
        place.0[1].set(spent.0[1]);
    }
    let visitor = record.visitor(shortage, now).spent_if(record.spent().is_none());
    if record.is_learning(shortage, now) { visitor.counting_at(way) } else { visitor }
}

/// Results of [`count_visit`]. Zero means that the source is not known yet.
pub const WAS_KNOWN: u64 = 1;
pub const BECAME_KNOWN: u64 = 2;

/// Counts a packet that was admitted in the calm towards being known and, if it `is_shared`,
/// towards the usual rate.
#[verified_once]
pub fn count_visit(set: &KnownSet, now: &Now, source: u64, shortage: Time, is_shared: u64) -> u64 {
    let Some(place) = set.place_for(Hash(source), Record::yields_to_newcomer, now) else {
        return 0;
    };
    visit_place(place, now, source, shortage, is_shared)
}

#[verified_once]
fn visit_place(place: &Place, now: &Now, source: u64, shortage: Time, is_shared: u64) -> u64 {
    if place.get().is_known(now) {
        if place.get().idle(now) >= SELDOM {
            bring_up_to_date(place, now, source, shortage);
        }
        return WAS_KNOWN;
    }
    let visit = place.get().visit(Shortage(shortage), now);
    if visit != Visit::Same {
        bring_up_to_date(place, now, source, shortage);
    }
    let record = place.get().visited(visit);
    place.set(if is_shared != 0 { record.counted() } else { record });
    if record.is_known(now) { BECAME_KNOWN } else { 0 }
}

/// Marks a source as proven, and says whether that is news.
#[verified_once]
pub fn prove(set: &KnownSet, now: &Now, source: u64) -> bool {
    set.place_for(Hash(source), |_| true, now).is_some_and(|place| {
        bring_up_to_date(place, now, source, Shortage::default().0);
        let record = place.get();
        place.set(record.proven());
        !record.is_proven(now)
    })
}

#[verified_once]
pub fn is_source_known(set: &KnownSet, now: &Now, source: u64) -> bool {
    set.peek(Hash(source), now).is_known(now)
}

#[verified_once]
fn worth_of(place: &Place, now: &Now) -> u64 {
    place.get().worth(now)
}

impl Hinted for KnownSet {
    #[inline(always)]
    fn hint_bits(&self, now: &Now) -> u64 {
        hint_bits(self, now)
    }
}

#[verified_once]
fn hint_bits(set: &KnownSet, now: &Now) -> u64 {
    set.0.iter().fold(0, |bits, place| bits | hint_bit(place, now))
}

#[verified_once]
fn hint_bit(place: &Place, now: &Now) -> u64 {
    let record = place.get();
    hint::bit(record.is_known_or_proven(now), record.fingerprint())
}
