//! How many connections a source holds under one rule, in one slot of the bucket table.

use super::{
    account::Account,
    slots::{Evictions, SWAP_ATTEMPTS, SlotKind, Tag, TokenTime},
    tally::Tally,
};
use crate::{
    time::{SECOND, Time},
    word::Word,
};
use limiter_macros::verified_once;

/// How long a count stands unless the daemon confirms it. A connection can end unseen, so without
/// this a source would be shut out for good while the daemon is down.
pub const UNCONFIRMED: Time = 10 * SECOND;

#[derive(Clone, Copy)]
pub struct OpenConnections<'a>(pub Account<'a>);

impl OpenConnections<'_> {
    #[inline(always)]
    fn tag(self) -> Tag {
        Tag::new(self.0.owner, SlotKind::Connections, TokenTime::COUNTED)
    }

    #[inline(always)]
    pub fn count(self, now: Time) -> u64 {
        let tally = Tally(self.0.set.find(self.tag()).map_or(0, |slot| slot.state.get()));
        if now < tally.expires() { tally.count() } else { 0 }
    }

    #[inline(always)]
    pub fn raise(self, now: Time, evictions: &mut Evictions) {
        if let Some(slot) = self.0.set.claim(self.tag(), now, evictions) {
            change_open_connections(&slot.state, 1, now);
        }
    }

    #[inline(always)]
    pub fn lower(self, now: Time) {
        if let Some(slot) = self.0.set.find(self.tag()) {
            change_open_connections(&slot.state, -1, now);
        }
    }

    pub fn confirm(self, count: u64, now: Time, until: Time) {
        if let Some(slot) = self.0.set.claim(self.tag(), now, &mut Evictions(0)) {
            slot.state.set(if count == 0 { 0 } else { Tally::new(until, count).0 });
        }
    }
}

#[verified_once]
fn change_open_connections(word: &Word, change: i64, now: Time) -> bool {
    for _ in 0..SWAP_ATTEMPTS {
        let old = Tally(word.get());
        let open = if now < old.expires() { old } else { Tally::new(now + UNCONFIRMED, 0) };
        let count = (open.count() as i64 + change).max(0) as u64;
        if word.replace(old.0, Tally::new(open.expires(), count).0) {
            return true;
        }
    }
    false
}
