//! The table of the clients that TCP services have served. One that has come on separate occasions is
//! *returning*. A first occasion is kept only to recognise the second, and never displaces such a client.

use super::hash::Hash;
use crate::{opaque::opaque, word::Word};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

pub const CLIENT_SETS: u32 = 1 << 16;
const WAYS: usize = 8;
/// Seconds without a visit that part two occasions.
pub const PAUSE: u64 = 60;
/// A record has the source's saved bits. Between them lie its occasions, and the time of its last
/// visit in steps of so many seconds, which wraps after a year.
const STEP: u64 = 16;
const LAST: u32 = 16;
const LAST_MASK: u64 = (1 << 21) - 1;
const OCCASIONS: u32 = 37;
const MOST_OCCASIONS: u64 = 3;
const RETURNING: u64 = 2;

/// The time, and for how many seconds a client is remembered.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Recall {
    pub second: u64,
    pub remember: u64,
}

/// A returning client apart from any table and clock. It is also the stored form, so it must not change.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct ClientMemo {
    /// Only the bits that a record keeps.
    pub source: Hash,
    pub idle_seconds: u32,
    pub occasions: u8,
}

#[derive(Clone, Copy)]
pub struct Client(u64);

impl Client {
    #[inline(always)]
    fn new(source: u64, occasions: u64, second: u64) -> Self {
        let last = (second / STEP) & LAST_MASK;
        Self(source & Hash::SAVED_BITS | occasions.min(MOST_OCCASIONS) << OCCASIONS | last << LAST)
    }

    #[inline(always)]
    fn idle_seconds(self, second: u64) -> u64 {
        // Another CPU's clock may be ahead.
        ((second / STEP + 1).wrapping_sub(self.0 >> LAST) & LAST_MASK).saturating_sub(1) * STEP
    }

    #[inline(always)]
    fn occasions(self, recall: &Recall) -> u64 {
        let is_kept = self.idle_seconds(recall.second) < recall.remember;
        (self.0 >> OCCASIONS & MOST_OCCASIONS) * u64::from(is_kept)
    }
}

/// How often a source has come, up to three.
#[derive(Clone, Copy)]
pub struct Occasions(u64);

impl Occasions {
    #[inline(always)]
    pub fn is_none(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn is_returning(self) -> bool {
        self.0 >= RETURNING
    }
}

#[derive(Zeroable)]
#[repr(C)]
pub struct ClientSet([Word; WAYS]);

impl ClientSet {
    #[inline(always)]
    fn find(&self, source: u64) -> Option<&Word> {
        let way = self.0.iter().position(|it| (it.get() ^ source) & Hash::SAVED_BITS == 0)?;
        Some(&self.0[opaque(way as u32) % WAYS])
    }

    #[inline(always)]
    pub fn occasions(&self, source: Hash, recall: &Recall) -> Occasions {
        Occasions(occasions_of_client(self, source.0, recall))
    }

    /// A visit in trouble keeps a client remembered, but is no new occasion.
    #[inline(always)]
    pub fn note_visit(&self, source: Hash, recall: &Recall, is_calm: bool) {
        note_clients_visit(self, source.0, recall, is_calm.into());
    }

    pub fn clear(&self) {
        self.0.iter().for_each(|word| word.set(0));
    }

    /// Gives the returning clients, and erases the records that have lapsed.
    pub fn sweep(&self, recall: Recall) -> impl Iterator<Item = ClientMemo> {
        self.0.iter().filter_map(move |word| {
            let client = Client(word.get());
            let occasions = client.occasions(&recall);
            if occasions == 0 && client.0 != 0 {
                word.replace(client.0, 0);
            }
            (occasions >= RETURNING).then(|| ClientMemo {
                source: Hash(client.0 & Hash::SAVED_BITS),
                idle_seconds: client.idle_seconds(recall.second) as u32,
                occasions: occasions as u8,
            })
        })
    }

    pub fn restore(&self, memo: ClientMemo, recall: &Recall) {
        // The clock may be younger than the visit, and then wraps.
        let wrapped = recall.second + (LAST_MASK + 1) * STEP;
        let idle = u64::from(memo.idle_seconds);
        if let Some(free) =
            self.0.iter().find(|it| it.get() == 0).filter(|_| idle < recall.remember)
        {
            free.set(Client::new(memo.source.0, memo.occasions.into(), wrapped - idle).0);
        }
    }
}

#[verified_once]
fn occasions_of_client(set: &ClientSet, source: u64, recall: &Recall) -> u64 {
    set.find(source).map_or(0, |it| Client(it.get()).occasions(recall))
}

/// The occasions count first, and then how recent the last is.
#[verified_once]
fn worth_of_client(word: &Word, recall: &Recall) -> u64 {
    let client = Client(word.get());
    let occasions = client.occasions(recall);
    occasions * ((2 << 32) - client.idle_seconds(recall.second))
}

#[verified_once]
fn least_worth(set: &ClientSet, recall: &Recall) -> u64 {
    let priced = |way: usize| worth_of_client(&set.0[way], recall) * WAYS as u64 + way as u64;
    (0..WAYS).map(priced).fold(u64::MAX, u64::min)
}

#[verified_once]
fn note_clients_visit(set: &ClientSet, source: u64, recall: &Recall, is_calm: u64) -> bool {
    let cheapest = || {
        let least = least_worth(set, recall);
        (&set.0[opaque(least as u32) % WAYS], least / WAYS as u64 > 2 << 32)
    };
    let Some(own) = set.find(source) else {
        let (place, is_returning) = cheapest();
        if !is_returning {
            place.set(Client::new(source, 1, recall.second).0);
        }
        return false;
    };
    let old = Client(own.get());
    let is_new = is_calm != 0 && old.idle_seconds(recall.second) >= PAUSE;
    let occasions = (old.occasions(recall) + u64::from(is_new)).max(1);
    own.change(Client::new(source, occasions, recall.second).0);
    // Each set keeps a place for first occasions, or no new client could ever be seen to return.
    if is_new && let (place, true) = cheapest() {
        place.set(0);
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: u64 = 86_400;

    fn at(second: u64) -> Recall {
        Recall { second, remember: 7 * DAY }
    }

    fn source(number: u64) -> Hash {
        Hash(number << 40)
    }

    fn visited(seconds: &[u64], is_calm: bool) -> ClientSet {
        let set = ClientSet::zeroed();
        seconds.iter().for_each(|&second| set.note_visit(source(1), &at(second), is_calm));
        set
    }

    fn returns(set: &ClientSet, second: u64) -> bool {
        set.occasions(source(1), &at(second)).is_returning()
    }

    #[test]
    fn a_client_returns_after_a_pause_in_peace_and_for_as_long_as_it_is_remembered() {
        assert!(!returns(&visited(&[100, 130, 160, 190, 220], true), 230));
        assert!(!returns(&visited(&[100, 1000, 2000], false), 2000));
        assert!(!returns(&visited(&[100, 8 * DAY], true), 8 * DAY));
        let set = visited(&[100, 6 * DAY], true);
        assert!(returns(&set, 12 * DAY) && !returns(&set, 13 * DAY + STEP));
        assert_eq!(set.sweep(at(14 * DAY)).count(), 0);
        assert!(set.0.iter().all(|it| it.get() == 0));
    }

    #[test]
    fn a_swarm_pushes_no_reader_out_even_if_it_comes_twice() {
        let set = visited(&[100, 1000, 2000], true);
        for number in 2..1000 {
            set.note_visit(source(number), &at(3000 + 200 * number), true);
            set.note_visit(source(number), &at(3100 + 200 * number), true);
        }
        assert!(returns(&set, 3 * DAY) && set.occasions(source(999), &at(3 * DAY)).is_returning());
    }

    #[test]
    fn a_client_keeps_its_age_on_a_clock_that_starts_anew() {
        let (old, new) = (visited(&[100, 1000], true), ClientSet::zeroed());
        old.sweep(at(2 * DAY + 1000)).for_each(|memo| new.restore(memo, &at(20)));
        assert!(returns(&new, 5 * DAY - 100) && !returns(&new, 5 * DAY + 100));
    }
}
