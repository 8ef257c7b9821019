//! A rule's total: one bucket for every source and CPU.
//!
//! So that a total is no hot spot, a CPU takes a lease of many tokens at once. All leases together
//! are under 1% of the burst, which bounds the overshoot.

use super::{
    bucket::{Budget, Demand, Unit},
    shortage::Shortage,
    standing::Standing,
};
use crate::{
    time::{Now, Time},
    word::Word,
};
use bytemuck::{Pod, Zeroable};
use core::hint::cold_path;
use limiter_macros::verified_once;

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Total {
    /// By [`Unit`].
    pub buckets: [Word; 2],
    shortage: Word,
    /// Until when the rule's [`Shedding`](crate::shedding::Shedding) counts.
    pub sheds_until: Word,
    rest_of_cache_line: [u64; 4],
}

/// The time's worth of each [`Unit`] that a CPU has taken from a total and not yet spent.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Lease([Time; 2]);

impl Lease {
    /// A lease from before a change of limit counts only as far as the new limit allows.
    #[inline(always)]
    fn left(&self, budget: &Budget, unit: Unit) -> Time {
        budget.limit(unit).lease.min(self.0[unit as usize])
    }
}

impl Total {
    #[inline(always)]
    fn note_shortage(&self, now: &Now) {
        Shortage::note(&self.shortage, now);
    }

    #[inline(always)]
    pub fn shortage(&self) -> Shortage {
        Shortage(self.shortage.get())
    }

    pub fn clear(&self) {
        self.buckets.iter().chain([&self.shortage, &self.sheds_until]).for_each(|word| word.set(0));
    }

    /// Spends nothing. A refusal counts as a shortage.
    #[inline(always)]
    pub fn has_room(&self, budget: &Budget, demand: &Demand, lease: &Lease, now: &Now) -> bool {
        let has_room = if budget.is_packets_only.is_set() {
            self.has_room_in(Unit::Packets, budget, demand, lease, now.time)
        } else {
            cold_path();
            total_has_room(self, budget, &{ *demand }, lease, now.time)
        };
        if !has_room {
            self.note_shortage(now);
        }
        has_room
    }

    /// Charges the packets and the bytes, or neither.
    #[inline(always)]
    pub fn take(&self, budget: &Budget, demand: &Demand, lease: &mut Lease, now: &Now) -> bool {
        if budget.is_packets_only.is_set() && self.take_leased(Unit::Packets, budget, demand, lease)
        {
            return true;
        }
        take_from_total(self, budget, &{ *demand }, now, lease)
    }

    #[inline(always)]
    fn has_room_in(
        &self,
        unit: Unit,
        budget: &Budget,
        demand: &Demand,
        lease: &Lease,
        now: Time,
    ) -> bool {
        let charge = budget.limit(unit).charge(unit, demand);
        lease.left(budget, unit) >= charge.cost
            || charge.fits(self.buckets[unit as usize].get(), now)
    }

    #[inline(always)]
    fn take_leased(&self, unit: Unit, budget: &Budget, demand: &Demand, lease: &mut Lease) -> bool {
        let left =
            lease.left(budget, unit).checked_sub(budget.limit(unit).charge(unit, demand).cost);
        left.map(|left| lease.0[unit as usize] = left).is_some()
    }

    #[inline(always)]
    fn take_in(
        &self,
        unit: Unit,
        budget: &Budget,
        demand: &Demand,
        lease: &mut Lease,
        now: Time,
    ) -> bool {
        let Some(mut charge) = budget.charge(unit, demand) else { return true };
        if self.take_leased(unit, budget, demand, lease) {
            return true;
        }
        let limit = budget.limit(unit);
        let bucket = &self.buckets[unit as usize];
        let leased = lease.left(budget, unit);
        // Anyone may spend a lease, so it must not come from the share kept for known sources.
        let spare = limit.depths[Standing::Stranger as usize]
            .saturating_sub(bucket.get().saturating_sub(now) + charge.cost);
        let extra = spare.min(limit.lease - leased);
        charge.cost += extra;
        charge.needs += extra;
        let is_admitted = charge.apply(bucket, now);
        if is_admitted {
            lease.0[unit as usize] = leased + extra;
        }
        is_admitted
    }
}

#[verified_once]
fn total_has_room(
    total: &Total,
    budget: &Budget,
    demand: &Demand,
    lease: &Lease,
    now: Time,
) -> bool {
    let has_room_in = |unit| {
        !budget.limit(unit).exists.is_set() || total.has_room_in(unit, budget, demand, lease, now)
    };
    has_room_in(Unit::Packets) && has_room_in(Unit::Bytes)
}

#[verified_once]
fn take_from_total(
    total: &Total,
    budget: &Budget,
    demand: &Demand,
    now: &Now,
    lease: &mut Lease,
) -> bool {
    let is_admitted = (budget.is_packets_only.is_set()
        || total_has_room(total, budget, demand, lease, now.time))
        && total.take_in(Unit::Packets, budget, demand, lease, now.time)
        && total.take_in(Unit::Bytes, budget, demand, lease, now.time);
    if !is_admitted {
        Shortage::note(&total.shortage, now);
    }
    is_admitted
}
