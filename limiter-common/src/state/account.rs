//! The slots that one address has under one budget.

use super::{
    bucket::{Budget, Charge, Demand, Unit},
    hash::Hash,
    shortage::Shortage,
    slots::{Evictions, Set, Slot, SlotKind, Tag},
};
use crate::{
    flag::Returned,
    time::{Now, Time},
};
use core::hint::cold_path;
use limiter_macros::verified_once;

#[derive(Clone, Copy, PartialEq)]
pub enum Taken {
    Refused,
    Admitted,
    /// Admitted by an existing bucket, whose time of being full again has entered another [`EPOCH`].
    /// This result comes about twice a second, and shows that a source is still there.
    AdmittedAgain,
}

/// In bits of time: about half a second.
const EPOCH: u32 = 35;

#[derive(Clone, Copy)]
pub struct Account<'a> {
    pub set: &'a Set,
    /// The address, salted for the budget.
    pub owner: Hash,
}

/// What [`take_from_account`] needs beyond its set and budget.
#[repr(C)]
struct Withdrawal {
    demand: Demand,
    owner: Hash,
    now: Time,
}

impl<'a> Account<'a> {
    /// Charges the packet bucket and the byte bucket, or neither.
    #[inline(always)]
    pub fn take(
        self,
        budget: &Budget,
        demand: Demand,
        now: Time,
        evictions: &mut Evictions,
    ) -> Taken {
        take_from_account(
            self.set,
            budget,
            &Withdrawal { demand, owner: self.owner, now },
            evictions,
        )
    }

    /// As [`Self::take`], but without a call where the budget limits only packets and the bucket
    /// is in the table. It makes for more code, so it is for the budget that most packets meet.
    #[inline(always)]
    pub fn take_quickly(
        self,
        budget: &Budget,
        demand: Demand,
        now: Time,
        evictions: &mut Evictions,
    ) -> Taken {
        let tag = self.tag(budget, Unit::Packets);
        match self.set.find_exactly(tag) {
            Some(slot) if budget.is_packets_only.is_set() => {
                charge_slot(slot, budget.limit(Unit::Packets).charge(Unit::Packets, &demand), now)
            }
            _ => {
                cold_path();
                self.take(budget, demand, now, evictions)
            }
        }
    }

    /// Whether [`Self::take`] would admit it. It spends nothing.
    #[inline(always)]
    pub fn has_room(self, budget: &Budget, demand: Demand, now: Time) -> bool {
        account_has_room(self.set, budget, &Withdrawal { demand, owner: self.owner, now })
    }

    #[inline(always)]
    pub fn tag(self, budget: &Budget, unit: Unit) -> Tag {
        Tag::new(self.owner, unit.holds(), budget.limit(unit).token)
    }

    /// When a bucket is full again, and `charge` as it applies to that bucket.
    #[inline(always)]
    pub fn peek(self, budget: &Budget, unit: Unit, charge: Charge) -> (Time, Charge) {
        let tag = self.tag(budget, unit);
        match self.set.find(tag) {
            None => (0, charge),
            Some(slot) if slot.tag() == tag => (slot.state.get(), charge),
            Some(slot) => (slot.state.get(), charge.after_change_of_rate()),
        }
    }

    #[inline(always)]
    fn charge(self, tag: Tag, charge: Charge, now: Time, evictions: &mut Evictions) -> Taken {
        if charge.needs > charge.depth {
            return Taken::Refused;
        }
        let Some(slot) = self.set.find(tag) else {
            let is_refused = self
                .set
                .claim(tag, now, evictions)
                .is_some_and(|slot| !charge.apply(&slot.state, now));
            return if is_refused { Taken::Refused } else { Taken::Admitted };
        };
        let written = slot.tag();
        let taken = charge_slot(
            slot,
            if written == tag { charge } else { charge.after_change_of_rate() },
            now,
        );
        if written != tag && taken != Taken::Refused {
            slot.retag(written, tag);
        }
        taken
    }

    #[inline(always)]
    fn shortage_tag(self) -> Tag {
        Tag::new(self.owner, SlotKind::Shortage, Shortage::TOKEN)
    }

    #[inline(always)]
    pub fn shortage(self) -> Shortage {
        Shortage(self.set.find(self.shortage_tag()).map_or(0, |slot| slot.state.get()))
    }

    #[inline(always)]
    pub fn note_shortage(self, now: &Now, evictions: &mut Evictions) {
        if !self.shortage().seen_within(0, now)
            && let Some(slot) = self.set.claim(self.shortage_tag(), now.time, evictions)
        {
            Shortage::note(&slot.state, now);
        }
    }
}

#[inline(always)]
fn charge_slot(slot: &Slot, charge: Charge, now: Time) -> Taken {
    let before = slot.state.get();
    if !charge.apply(&slot.state, now) {
        Taken::Refused
    } else if (before ^ slot.state.get()) >> EPOCH != 0 {
        Taken::AdmittedAgain
    } else {
        Taken::Admitted
    }
}

#[verified_once]
fn take_from_account(
    set: &Set,
    budget: &Budget,
    withdrawal: &Withdrawal,
    evictions: &mut Evictions,
) -> Taken {
    let Withdrawal { ref demand, owner, now } = *withdrawal;
    let account = Account { set, owner };
    let mut taken = Taken::Admitted;
    if budget.limit(Unit::Packets).exists.is_set() {
        if let Some(bytes) = budget.charge(Unit::Bytes, demand) {
            let (full_at, bytes) = account.peek(budget, Unit::Bytes, bytes);
            if !bytes.fits(full_at, now) {
                return Taken::Refused;
            }
        }
        let packets = budget.limit(Unit::Packets).charge(Unit::Packets, demand);
        taken = account.charge(account.tag(budget, Unit::Packets), packets, now, evictions);
    }
    match budget.charge(Unit::Bytes, demand) {
        Some(bytes) if taken != Taken::Refused => {
            account.charge(account.tag(budget, Unit::Bytes), bytes, now, evictions)
        }
        _ => taken,
    }
}

#[verified_once]
fn account_has_room(set: &Set, budget: &Budget, withdrawal: &Withdrawal) -> bool {
    let account = Account { set, owner: withdrawal.owner };
    for unit in Unit::ALL {
        if let Some(charge) = budget.charge(unit, &withdrawal.demand)
            && let (full_at, charge) = account.peek(budget, unit, charge)
            && !charge.fits(full_at, withdrawal.now)
        {
            return false;
        }
    }
    true
}

impl Returned for Taken {
    fn into_register(self) -> u64 {
        self as u64
    }

    fn from_register(bits: u64) -> Self {
        [Self::Admitted, Self::AdmittedAgain]
            .into_iter()
            .find(|&taken| taken as u64 == bits)
            .unwrap_or(Self::Refused)
    }
}
