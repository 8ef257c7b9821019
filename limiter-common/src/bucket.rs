//! Token buckets, each kept as one time: when it will be full again (GCRA).

use crate::{cpu::Cpu, known::Rank, table::Price, tables::Tables, time::Time, word::Word};
use bytemuck::{Pod, Zeroable};

/// What BIG TCP can merge, and its link headers.
pub const LONGEST_FRAME: u32 = 8 * 65_536 + 64;
/// A byte meter's `cost` is for this many bytes, since one byte may be worth only a few time units.
pub const BYTES_PER_COST: u64 = 256;
/// Each failed swap means that another CPU just got a packet of the same bucket through.
pub const SWAP_ATTEMPTS: usize = 8;

/// The parameters of a bucket of packets or of bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Meter {
    /// The time that one packet, or [`BYTES_PER_COST`] bytes, takes to earn. Zero: no limit.
    pub cost: Time,
    /// How far each [`Rank`] may draw the bucket down.
    pub depth: [Time; 3],
    /// The most that can be owed under these parameters. A higher debt dates from earlier ones.
    pub ceiling: Time,
    pub price: Price,
    /// For totals: how much a CPU takes from the shared bucket at once.
    pub lease: Time,
}

impl Meter {
    pub fn limits(&self) -> bool {
        self.cost != 0
    }

    /// Each packet needs a whole token.
    #[inline(always)]
    pub fn packets(&self, count: u32, rank: Rank, multiplier: u64) -> Charge {
        let cost = scaled(self.cost * u64::from(count), multiplier);
        Charge { cost, needs: cost, depth: self.depth_for(rank), ceiling: self.ceiling }
    }

    /// A frame of any size needs only a bucket that is not empty.
    #[inline(always)]
    pub fn frame(&self, len: u32, rank: Rank, multiplier: u64) -> Charge {
        let cost = (u64::from(len.min(LONGEST_FRAME)) * self.cost).div_ceil(BYTES_PER_COST);
        let cost = scaled(cost, multiplier);
        Charge { cost, needs: 1, depth: self.depth_for(rank), ceiling: self.ceiling }
    }

    #[inline(always)]
    fn depth_for(&self, rank: Rank) -> Time {
        match rank {
            Rank::Stranger => self.depth[0],
            Rank::Known => self.depth[1],
            Rank::Senior => self.depth[2],
        }
    }
}

fn scaled(cost: Time, multiplier: u64) -> Time {
    if multiplier > 1 { cost.div_ceil(multiplier) } else { cost }
}

/// What one packet asks of one bucket.
#[derive(Clone, Copy)]
pub struct Charge {
    pub cost: Time,
    /// The room that must be left above `depth`.
    pub needs: Time,
    pub depth: Time,
    pub ceiling: Time,
}

impl Charge {
    /// Debt that was run up at another rate never keeps a source waiting beyond an empty bucket.
    #[inline(always)]
    pub fn after_change_if(self, rate_changed: bool) -> Self {
        Self { ceiling: if rate_changed { self.depth } else { self.ceiling }, ..self }
    }

    /// The bucket's debt, if it has room for this charge.
    #[inline(always)]
    pub fn debt(&self, full_at: Time, cpu: &mut Cpu, tables: &impl Tables) -> Option<Time> {
        let most = self.depth.checked_sub(self.needs)?;
        if full_at > cpu.now + self.ceiling {
            // Either another CPU's clock is ahead of ours, or the limit has changed.
            core::hint::cold_path();
            cpu.read_clock(tables);
        }
        Some(self.owed(full_at, cpu.now)).filter(|&debt| debt <= most)
    }

    /// A debt from before a change of limit leaves room for one packet, which rewrites it.
    #[inline(always)]
    pub fn owed(&self, full_at: Time, now: Time) -> Time {
        match full_at.saturating_sub(now) {
            debt if debt > self.ceiling => self.depth.saturating_sub(self.needs),
            debt => debt,
        }
    }

    /// Charges the bucket if it has room. Refusing writes nothing.
    #[inline(always)]
    pub fn apply(&self, bucket: &Word, cpu: &mut Cpu, tables: &impl Tables) -> bool {
        for _ in 0..SWAP_ATTEMPTS {
            let full_at = bucket.get();
            let Some(debt) = self.debt(full_at, cpu, tables) else { return false };
            if bucket.replace(full_at, cpu.now + debt + self.cost) {
                return true;
            }
        }
        false
    }
}
