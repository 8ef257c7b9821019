//! Token buckets, each kept as one time: when it will be full again (GCRA).

use super::{
    slots::{SWAP_ATTEMPTS, SlotKind, TokenTime},
    standing::{Standing, Visitor},
};
use crate::{
    flag::Flag,
    state::hash::Salt,
    time::{MILLISECOND, Time},
    word::Word,
};
use bytemuck::{Pod, Zeroable};
use core::hint::cold_path;
use limiter_macros::verified_once;

/// What BIG TCP can merge, and its link headers.
pub const LONGEST_FRAME: u32 = 8 * 65_536 + 64;
/// A byte limit's `cost` is for this many bytes, since one byte may be worth only a few time units.
pub const BYTES_PER_COST: u64 = 256;
/// How far another CPU's clock may be ahead: a few ticks, or a pause of a virtual CPU.
const CLOCK_SKEW: Time = 100 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unit {
    Packets,
    Bytes,
}

impl Unit {
    pub const ALL: [Self; 2] = [Self::Packets, Self::Bytes];

    #[inline(always)]
    pub fn holds(self) -> SlotKind {
        match self {
            Self::Packets => SlotKind::Packets,
            Self::Bytes => SlotKind::Bytes,
        }
    }
}

/// A limit on packets, on bytes, or on both.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Budget {
    pub exists: Flag,
    /// Set if the budget limits packets and not bytes, which is the usual case and has a shorter path.
    pub is_packets_only: Flag,
    pub salt: Salt,
    pub limits: [Limit; 2],
}

impl Budget {
    #[inline(always)]
    pub fn limit(&self, unit: Unit) -> &Limit {
        &self.limits[unit as usize]
    }

    /// What `demand` asks of the bucket of this unit, if the budget has one.
    #[inline(always)]
    pub fn charge(&self, unit: Unit, demand: &Demand) -> Option<Charge> {
        self.limit(unit).exists.is_set().then(|| self.limit(unit).charge(unit, demand))
    }
}

/// The rate and size of a bucket.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Limit {
    pub exists: Flag,
    pub padding: u32,
    /// The time that one packet, or [`BYTES_PER_COST`] bytes, takes to earn.
    pub cost: Time,
    /// By [`Standing`]: the time that its part of the burst takes to earn.
    pub depths: [Time; Standing::COUNT],
    /// The most that can be owed under this limit. A higher debt dates from an earlier one.
    pub ceiling: Time,
    pub token: TokenTime,
    /// For totals: how much a CPU takes from the shared bucket at once.
    pub lease: Time,
}

/// A packet, as budgets see it.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Demand {
    pub packets: u32,
    pub bytes: u32,
    /// The tier's, by which the cost is divided. Zero or one outside any.
    pub multiplier: u32,
    /// A [`Standing`]. In its own buckets a source has the highest.
    pub standing: u32,
}

impl Demand {
    pub const ONE_PACKET: Self =
        Self { packets: 1, bytes: 0, multiplier: 1, standing: Standing::Senior as u32 };

    /// Of a bucket that sources share.
    #[inline(always)]
    pub fn of_visitor(self, visitor: Visitor) -> Self {
        Self { standing: visitor.standing_number(), ..self }
    }

    /// Tiers scale only the per-source and per-subnet budgets.
    #[inline(always)]
    pub fn in_tier(self, multiplier: u32) -> Self {
        Self { multiplier, ..self }
    }
}

impl Limit {
    /// The time that the whole burst takes to earn.
    pub fn depth(&self) -> Time {
        self.depths[Standing::Senior as usize]
    }

    /// Each packet needs a whole token. Bytes need only a bucket that is not empty.
    #[inline(always)]
    pub fn charge(&self, unit: Unit, demand: &Demand) -> Charge {
        let mut cost = match unit {
            Unit::Packets => u64::from(demand.packets) * self.cost,
            Unit::Bytes => {
                (u64::from(demand.bytes.min(LONGEST_FRAME)) * self.cost).div_ceil(BYTES_PER_COST)
            }
        };
        if demand.multiplier > 1 {
            cold_path();
            cost = cost.div_ceil(demand.multiplier.into());
        }
        Charge {
            cost,
            needs: if unit == Unit::Packets { cost } else { 1 },
            depth: self.depths[(demand.standing as usize).min(Standing::COUNT - 1)],
            ceiling: self.ceiling,
        }
    }
}

/// What one packet asks of one bucket.
#[derive(Clone, Copy)]
pub struct Charge {
    pub cost: Time,
    /// The packet is admitted if the bucket's debt and this together are within `depth`.
    pub needs: Time,
    pub depth: Time,
    pub ceiling: Time,
}

impl Charge {
    /// Debt that was run up at another rate never keeps a source waiting beyond an empty bucket.
    #[inline(always)]
    pub fn after_change_of_rate(self) -> Self {
        Self { ceiling: self.depth, ..self }
    }

    /// A debt from before a change of limit leaves room for one packet, which rewrites it.
    #[inline(always)]
    pub fn owed(&self, full_at: Time, now: Time) -> Time {
        let debt = full_at.max(now) - now;
        if debt > self.ceiling + CLOCK_SKEW {
            cold_path();
            return self.depth.saturating_sub(self.needs);
        }
        debt
    }

    #[inline(always)]
    pub fn fits(&self, full_at: Time, now: Time) -> bool {
        self.owed(full_at, now) + self.needs <= self.depth
    }

    /// Charges the bucket if it has room. Refusing writes nothing.
    #[inline(always)]
    pub fn apply(&self, bucket: &Word, now: Time) -> bool {
        let full_at = bucket.get();
        self.fits(full_at, now)
            && (self.swap(bucket, full_at, now) || {
                cold_path();
                apply_contended(&{ *self }, bucket, now)
            })
    }

    #[inline(always)]
    fn swap(&self, bucket: &Word, full_at: Time, now: Time) -> bool {
        bucket.replace(full_at, now + self.owed(full_at, now) + self.cost)
    }
}

#[verified_once]
fn apply_contended(charge: &Charge, bucket: &Word, now: Time) -> bool {
    let attempts = (1..SWAP_ATTEMPTS).map(|_| bucket.get());
    attempts
        .take_while(|&full_at| charge.fits(full_at, now))
        .any(|full_at| charge.swap(bucket, full_at, now))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::SECOND;

    const THREE_A_BURST: Charge =
        Charge { cost: SECOND, needs: SECOND, depth: 3 * SECOND, ceiling: 3 * SECOND };

    #[test]
    fn a_bucket_gives_its_burst_and_then_its_rate() {
        let bucket = Word::default();
        let admitted = |now| (0..9).filter(|_| THREE_A_BURST.apply(&bucket, now)).count();
        assert_eq!(
            [100, 100, 101, 103, 200].map(|second| admitted(second * SECOND)),
            [3, 0, 1, 2, 3]
        );
    }

    #[test]
    fn a_clock_that_lags_forgives_nothing_but_a_debt_from_a_larger_limit_is_cut() {
        assert!(!THREE_A_BURST.fits(3 * SECOND + 10 * MILLISECOND, 0));
        let bucket = Word::default();
        bucket.set(3600 * SECOND);
        assert_eq!([(); 2].map(|()| THREE_A_BURST.apply(&bucket, 0)), [true, false]);
        assert_eq!(bucket.get(), 3 * SECOND);
    }
}
