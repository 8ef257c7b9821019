//! A rule's total: one bucket for every source and CPU.
//!
//! So that it is no hot spot, a CPU takes a lease of many tokens at once. All leases together
//! are under 1% of the burst, which bounds the overshoot.

use crate::{
    bucket::{Charge, Meter},
    cpu::Cpu,
    known::{Rank, Shortage},
    policy::{Budget, SEATS},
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

impl Total {
    pub fn shortage(&self) -> Shortage {
        Shortage(self.shortage.get())
    }
}

/// One rule's total, as a source of some rank sees it.
pub struct Tap<'a> {
    pub total: &'a Total,
    pub budget: &'a Budget,
    pub seat: u32,
    pub rank: Rank,
}

impl Tap<'_> {
    #[inline(always)]
    pub fn has_room(&self, cpu: &mut Cpu, tables: &impl Tables) -> bool {
        let admitted = self.packets(cpu).is_none_or(|pipe| pipe.has_room(cpu, tables))
            && self.bytes(cpu).is_none_or(|pipe| pipe.has_room(cpu, tables));
        self.noting_shortage(admitted, cpu)
    }

    #[inline(always)]
    pub fn draw(&self, cpu: &mut Cpu, tables: &impl Tables) -> bool {
        let admitted = self.packets(cpu).is_none_or(|pipe| pipe.draw(cpu, tables))
            && self.bytes(cpu).is_none_or(|pipe| pipe.draw(cpu, tables));
        self.noting_shortage(admitted, cpu)
    }

    #[inline(always)]
    fn noting_shortage(&self, admitted: bool, cpu: &Cpu) -> bool {
        if !admitted {
            Shortage::note(&self.total.shortage, cpu.second);
        }
        admitted
    }

    #[inline(always)]
    fn packets(&self, cpu: &Cpu) -> Option<Pipe<'_>> {
        let (meter, count) = (&self.budget.packets, cpu.job.packet.segments);
        meter.limits().then(|| self.pipe(Lane::Packets, meter, meter.packets(count, self.rank, 1)))
    }

    #[inline(always)]
    fn bytes(&self, cpu: &Cpu) -> Option<Pipe<'_>> {
        let (meter, len) = (&self.budget.bytes, cpu.job.packet.frame_len);
        meter.limits().then(|| self.pipe(Lane::Bytes, meter, meter.frame(len, self.rank, 1)))
    }

    #[inline(always)]
    fn pipe<'a>(&'a self, lane: Lane, meter: &'a Meter, charge: Charge) -> Pipe<'a> {
        let lane = lane as usize % 2;
        Pipe { bucket: &self.total.buckets[lane], meter, seat: self.seat as usize, lane, charge }
    }
}

/// The packets or the bytes of a total, and what this packet asks of them.
struct Pipe<'a> {
    bucket: &'a Word,
    meter: &'a Meter,
    seat: usize,
    lane: usize,
    charge: Charge,
}

impl Pipe<'_> {
    #[inline(always)]
    fn lease<'a>(&self, cpu: &'a mut Cpu) -> &'a mut Time {
        &mut cpu.leases[self.seat % SEATS][self.lane % 2]
    }

    /// A lease from before a change of limit counts only as far as the new limit allows.
    #[inline(always)]
    fn leased(&self, cpu: &mut Cpu) -> Time {
        self.meter.lease.min(*self.lease(cpu))
    }

    #[inline(always)]
    fn has_room(&self, cpu: &mut Cpu, tables: &impl Tables) -> bool {
        self.leased(cpu) >= self.charge.cost
            || self.charge.debt(self.bucket.get(), cpu, tables).is_some()
    }

    #[inline(always)]
    fn draw(&self, cpu: &mut Cpu, tables: &impl Tables) -> bool {
        let (mut charge, leased) = (self.charge, self.leased(cpu));
        if leased >= charge.cost {
            *self.lease(cpu) = leased - charge.cost;
            return true;
        }
        // Anyone may spend a lease, so it must not come from the share kept for known sources.
        let debt = self.bucket.get().saturating_sub(cpu.now);
        let spare = self.meter.depth[0].saturating_sub(debt + charge.cost);
        let extra = spare.min(self.meter.lease - leased);
        charge.cost += extra;
        charge.needs += extra;
        let admitted = charge.apply(self.bucket, cpu, tables);
        if admitted {
            *self.lease(cpu) = leased + extra;
        }
        admitted
    }
}
