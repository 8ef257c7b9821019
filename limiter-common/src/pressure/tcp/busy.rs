//! How busy one source or subnet keeps one service, in a slot of the bucket table.
//!
//! It is a bucket of time. Each moment that the source spends waiting or being refused adds four to
//! its debt, so a source that waits for less than a quarter of the time owes next to nothing.

use crate::{
    flag::Returned,
    state::{
        account::Account,
        hash::Hash,
        slots::{Evictions, SWAP_ATTEMPTS, Set, SlotKind, Tag, TokenTime},
        tally::Tally,
    },
    time::{MILLISECOND, SECOND, Time},
    word::Word,
};
use limiter_macros::verified_once;

const DEBT_PER_WAIT: u64 = 4;
/// What three seconds of waiting without a pause leave.
const BUSY: Time = 9 * SECOND;
const MOST_DEBT: Time = 30 * SECOND;
/// A pause after which a visitor is no longer in the middle of a page.
const PAGE_ENDS: u64 = 2000;
/// A connection can end unseen, so a count that has stood still for so long starts again.
const FORGOTTEN: Time = 600 * SECOND;
/// More connections than a browser makes, and so many that their source is busy at once.
const MANY: u64 = 8;
const TOO_MANY: u64 = 32;
/// The connections that a source which hoards may keep when slots are short.
const SHARE_OF_SLOTS: u64 = 2;

// Below the time at which the debt is paid: the connections, the last charge, and three bits.
const CONNECTIONS: u64 = (1 << 10) - 1;
const LAST: u32 = 10;
const LAST_UNIT: u64 = 16;
const LAST_MASK: u64 = (1 << 11) - 1;
const IS_INSIDE: u64 = 1 << 21;
const IDLES: u64 = 1 << 22;
/// It has held [`MANY`] connections since it last owed nothing.
const HOARDS: u64 = 1 << 23;

/// What an event on a connection does to its source: a wait, and above it some bits.
#[derive(Clone, Copy, PartialEq)]
pub struct Charge(u64);

impl Charge {
    pub const NONE: Self = Self(0);
    pub const OPENS: Self = Self(1 << 32);
    pub const CLOSES: Self = Self(1 << 33);
    pub const ADMITTED: Self = Self(1 << 34);
    pub const REFUSED: Self = Self(1 << 35);
    /// It has held a connection without finishing a request.
    pub const IDLED: Self = Self(1 << 36);
    pub const ANSWERED: Self = Self(1 << 37);
    /// Its visit was served in time.
    pub const SERVED: Self = Self(1 << 38);
    /// The wait counts whole, also if it overlaps an earlier one.
    pub const SUMMED: Self = Self(1 << 39);

    #[inline(always)]
    pub fn wait(milliseconds: u64) -> Self {
        Self(milliseconds.min(MOST_DEBT / MILLISECOND))
    }

    /// The waits add up.
    #[inline(always)]
    pub fn and(self, other: Self) -> Self {
        Self((self.0 | other.0) >> 32 << 32 | (self.waited() + other.waited()))
    }

    #[inline(always)]
    pub fn only_if(self, condition: bool) -> Self {
        Self(self.0 * u64::from(condition))
    }

    #[inline(always)]
    pub fn has(self, bit: Self) -> bool {
        self.0 & bit.0 != 0
    }

    #[inline(always)]
    pub fn waited(self) -> u64 {
        (self.0 as u32).into()
    }
}

impl Returned for Charge {
    fn into_register(self) -> u64 {
        self.0
    }

    fn from_register(bits: u64) -> Self {
        Self(bits)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Busyness(Tally);

impl Busyness {
    #[inline(always)]
    fn tag(account: Account) -> Tag {
        Tag::new(account.owner, SlotKind::Connections, TokenTime::of(SECOND))
    }

    #[inline(always)]
    pub fn of(account: Account, now: Time) -> Self {
        Self(Tally(account.set.find(Self::tag(account)).map_or(0, |it| it.state.get()))).kept(now)
    }

    #[inline(always)]
    pub fn charge(account: Account, charge: Charge, now: Time) {
        charge_account(account.set, account.owner.0, charge.0, now);
    }

    #[inline(always)]
    fn kept(self, now: Time) -> Self {
        if now < self.0.expires() + FORGOTTEN { self } else { Self::default() }
    }

    #[inline(always)]
    fn has(self, bit: u64) -> bool {
        self.0.count() & bit != 0
    }

    #[inline(always)]
    pub fn debt(self, now: Time) -> Time {
        self.0.expires().saturating_sub(now)
    }

    /// The waiting that its debt stands for.
    pub fn waited(self, now: Time) -> Time {
        self.debt(now) / DEBT_PER_WAIT
    }

    #[inline(always)]
    pub fn owes_nothing(self, now: Time) -> bool {
        self.debt(now) < 100 * MILLISECOND
    }

    #[inline(always)]
    pub fn connections(self) -> u64 {
        self.0.count() & CONNECTIONS
    }

    #[inline(always)]
    pub fn is_busy(self, now: Time) -> bool {
        self.debt(now) > BUSY || self.connections() > TOO_MANY
    }

    /// Whether it has held a connection without finishing a request, and has had no answer since.
    #[inline(always)]
    pub fn idles(self) -> bool {
        self.has(IDLES)
    }

    #[inline(always)]
    pub fn has_its_share(self) -> bool {
        self.has(HOARDS) && self.connections() >= SHARE_OF_SLOTS
    }

    #[inline(always)]
    pub fn is_beyond_its_share(self) -> bool {
        self.has(HOARDS) && self.connections() > SHARE_OF_SLOTS
    }

    #[inline(always)]
    pub fn is_in_a_page(self, now: Time) -> bool {
        self.has(IS_INSIDE) && self.since_last_charge(now) < PAGE_ENDS
    }

    /// The time wraps just after the greatest debt would be paid.
    #[inline(always)]
    pub fn since_last_charge(self, now: Time) -> u64 {
        let units = (now / MILLISECOND / LAST_UNIT + 1).wrapping_sub(self.0.count() >> LAST);
        match now.saturating_sub(self.0.expires()) / MILLISECOND {
            ..PAGE_ENDS => (units & LAST_MASK).saturating_sub(1) * LAST_UNIT,
            since_paid => since_paid,
        }
    }

    #[inline(always)]
    fn after(self, charge: Charge, now: Time) -> Self {
        let (wait, pause) = (charge.waited(), self.since_last_charge(now));
        let opened = self.connections() + u64::from(charge.has(Charge::OPENS));
        let connections = opened.saturating_sub(charge.has(Charge::CLOSES).into()).min(CONNECTIONS);
        // Waits that overlap count for an eighth, since a browser asks for many things at once.
        let waited = if charge.has(Charge::SUMMED) { wait } else { wait.min(pause) + wait / 8 };
        let held = pause.min(10_000) * self.connections().saturating_sub(MANY) / 16;
        let debt = self.debt(now) + (waited + held) * DEBT_PER_WAIT * MILLISECOND;
        let bit = |bit, sets: bool, clears: bool| u64::from(sets | (self.has(bit) & !clears)) * bit;
        let bits = bit(IS_INSIDE, charge.has(Charge::ADMITTED), charge.has(Charge::REFUSED))
            | bit(IDLES, charge.has(Charge::IDLED), charge.has(Charge::ANSWERED))
            | bit(HOARDS, connections > MANY, debt == 0);
        let last = (now / MILLISECOND / LAST_UNIT) & LAST_MASK;
        Self(Tally::new(now + debt.min(MOST_DEBT), bits | last << LAST | connections))
    }
}

#[verified_once]
fn busyness_after(word: u64, charge: u64, now: Time) -> u64 {
    Busyness(Tally(word)).kept(now).after(Charge(charge), now).0.0
}

#[verified_once]
fn charge_account(set: &Set, owner: u64, charge: u64, now: Time) -> bool {
    let tag = Busyness::tag(Account { set, owner: Hash(owner) });
    set.claim(tag, now, &mut Evictions(0)).is_some_and(|it| charge_busyness(&it.state, charge, now))
}

#[verified_once]
fn charge_busyness(word: &Word, charge: u64, now: Time) -> bool {
    (0..SWAP_ATTEMPTS).any(|_| {
        let old = word.get();
        word.replace(old, busyness_after(old, charge, now))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Time = 36_000 * SECOND;

    /// The seconds until a source is busy whose `connections` each wait for `wait` in each `period`.
    fn busy_after(connections: u64, wait: u64, period: u64) -> Option<u64> {
        let open = |it: Busyness, _| it.after(Charge::OPENS, START);
        let mut source = (0..connections).fold(Busyness::default(), open);
        let times = (1..=60_000 / period).map(|turn| turn * period);
        let mut is_busy = |time: &u64| {
            let now = START + time * MILLISECOND;
            source = (0..connections).fold(source, |it, _| it.after(Charge::wait(wait), now));
            source.is_busy(now)
        };
        times.into_iter().find(|time| is_busy(time)).map(|time| time / 1000)
    }

    #[test]
    fn a_source_is_busy_unless_it_pauses_and_sooner_with_many_connections() {
        assert_eq!(busy_after(1, 100, 100), Some(2));
        assert_eq!(busy_after(1, 5000, 5000), Some(5));
        assert_eq!(busy_after(50, 100, 100), Some(0));
        assert_eq!(busy_after(1, 1000, 5000), None);
        assert_eq!(busy_after(6, 1000, 8000), None);
        assert_eq!(busy_after(20, 1000, 8000), Some(8));
    }
}
