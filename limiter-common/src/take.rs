//! Charges a packet to the buckets that one address has under one budget.

use crate::{
    bucket::{Charge, Meter},
    cpu::Cpu,
    known::{Rank, Shortage},
    policy::Budget,
    table::{Key, Lane, Set},
    tables::Tables,
    time::Time,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Taken {
    Refused,
    Admitted,
    /// Admitted by a bucket that the table remembered, and whose time has entered another
    /// [`EPOCH`]. It tells about twice a second that a source is still there.
    Returned,
}

/// In bits of time: about half a second.
const EPOCH: u32 = 35;

pub struct Account<'a> {
    pub set: &'a Set,
    pub key: Key,
    pub budget: &'a Budget,
}

impl Account<'_> {
    #[inline(always)]
    pub fn shortage(&self) -> Shortage {
        let slot = self.set.find(self.key.tag(Lane::Shortage, Shortage::PRICE));
        Shortage(slot.map_or(0, |slot| slot.state.get()))
    }

    /// Charges the packet bucket and the byte bucket, or neither.
    #[inline(always)]
    pub fn take(&self, rank: Rank, cpu: &mut Cpu, tables: &impl Tables) -> Taken {
        let Budget { packets, bytes, .. } = self.budget;
        let frame = |cpu: &Cpu| {
            bytes.frame(cpu.job.packet.frame_len, rank, cpu.job.listing.multiplier.into())
        };
        let mut taken = Taken::Admitted;
        if packets.limits() {
            if bytes.limits() && !self.has_room(Lane::Bytes, bytes, frame(cpu), cpu, tables) {
                return Taken::Refused;
            }
            let charge =
                packets.packets(cpu.job.packet.segments, rank, cpu.job.listing.multiplier.into());
            taken = self.charge(Lane::Packets, packets, charge, cpu, tables);
        }
        if bytes.limits() && taken != Taken::Refused {
            taken = self.charge(Lane::Bytes, bytes, frame(cpu), cpu, tables);
        }
        taken
    }

    #[inline(always)]
    fn has_room(
        &self,
        lane: Lane,
        meter: &Meter,
        charge: Charge,
        cpu: &mut Cpu,
        tables: &impl Tables,
    ) -> bool {
        let (full_at, rate_changed) = self.peek(lane, meter);
        charge.after_change_if(rate_changed).debt(full_at, cpu, tables).is_some()
    }

    /// When a bucket is full again, and whether its rate has changed since it was last charged.
    #[inline(always)]
    pub fn peek(&self, lane: Lane, meter: &Meter) -> (Time, bool) {
        let tag = self.key.tag(lane, meter.price);
        self.set.find(tag).map_or((0, false), |slot| (slot.state.get(), slot.tag.get() != tag.0))
    }

    #[inline(always)]
    fn charge(
        &self,
        lane: Lane,
        meter: &Meter,
        charge: Charge,
        cpu: &mut Cpu,
        tables: &impl Tables,
    ) -> Taken {
        if charge.needs > charge.depth {
            return Taken::Refused;
        }
        let tag = self.key.tag(lane, meter.price);
        let Some(slot) = self.set.find_or_claim(tag, cpu) else { return Taken::Admitted };
        let (written, before) = (slot.tag.get(), slot.state.get());
        if !charge.after_change_if(written != tag.0).apply(&slot.state, cpu, tables) {
            return Taken::Refused;
        }
        if written != tag.0 {
            slot.tag.replace(written, tag.0);
        }
        if before != 0 && (before ^ slot.state.get()) >> EPOCH != 0 {
            Taken::Returned
        } else {
            Taken::Admitted
        }
    }
}
