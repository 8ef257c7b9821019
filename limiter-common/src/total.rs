//! A rule's total: one bucket for every source and CPU.
//!
//! So that it is no hot spot, a CPU takes a lease of many tokens at once. All leases together
//! are under 1% of the burst, which bounds the overshoot.

use crate::{
    bucket::{Charge, Meter},
    cpu::Cpu,
    known::Shortage,
    policy::SEATS,
    table::Lane,
    tables::Tables,
    time::Time,
    word::Word,
};
use bytemuck::Zeroable;

#[derive(Default, Zeroable)]
#[repr(C)]
pub struct Total {
    /// Packets, then bytes.
    pub buckets: [Word; 2],
    pub shortage: Word,
    rest_of_cache_line: [u64; 5],
}

/// One lane of one rule's total.
pub struct Tap<'a> {
    pub total: &'a Total,
    pub meter: &'a Meter,
    pub seat: u32,
    pub lane: Lane,
}

impl Total {
    pub fn shortage(&self) -> Shortage {
        Shortage(self.shortage.get())
    }
}

impl Tap<'_> {
    #[inline(always)]
    fn lease<'a>(&self, cpu: &'a mut Cpu) -> &'a mut Time {
        &mut cpu.leases[self.seat as usize % SEATS][self.lane as usize % 2]
    }

    #[inline(always)]
    fn bucket(&self) -> &Word {
        &self.total.buckets[self.lane as usize % 2]
    }

    /// A lease from before a change of limit counts only as far as the new limit allows.
    #[inline(always)]
    fn leased(&self, cpu: &mut Cpu) -> Time {
        self.meter.lease.min(*self.lease(cpu))
    }

    #[inline(always)]
    pub fn has_room(&self, charge: Charge, cpu: &mut Cpu, tables: &impl Tables) -> bool {
        self.leased(cpu) >= charge.cost || charge.debt(self.bucket().get(), cpu, tables).is_some()
    }

    #[inline(always)]
    pub fn draw(&self, mut charge: Charge, cpu: &mut Cpu, tables: &impl Tables) -> bool {
        let leased = self.leased(cpu);
        if leased >= charge.cost {
            *self.lease(cpu) = leased - charge.cost;
            return true;
        }
        // Anyone may spend a lease, so it must not come from the share kept for known sources.
        let debt = self.bucket().get().saturating_sub(cpu.now);
        let spare = self.meter.depth[0].saturating_sub(debt + charge.cost);
        let extra = spare.min(self.meter.lease - leased);
        charge.cost += extra;
        charge.needs += extra;
        let admitted = charge.apply(self.bucket(), cpu, tables);
        if admitted {
            *self.lease(cpu) = leased + extra;
        }
        admitted
    }
}
