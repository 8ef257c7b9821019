//! The per-source algorithms that count packets in a period, instead of earning tokens.

use crate::{
    bucket::SWAP_ATTEMPTS,
    cpu::Cpu,
    table::{Hash, Key, Lane, Price, Set, Tag},
    tally::Tally,
    time::Time,
};
use bytemuck::{Pod, Zeroable};

/// A log takes one slot for each packet.
pub const MAX_LOG_LEN: u64 = 16;
/// Coarsens times until a day times the highest count fits in 64 bits.
const OVERLAP_SHIFT: u32 = 13;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    /// Zero if the budget is a bucket.
    pub period: Time,
    pub count: u64,
    /// What an entry of a log weighs at first, and once its source has come back.
    pub price: Price,
    pub revisited_price: Price,
    /// Set if the window before counts too, by its overlap.
    pub slides: u32,
    /// Set if each packet's time is kept.
    pub logs: u32,
}

/// One source's view of a [`Window`].
pub struct Counter<'a, F> {
    pub window: &'a Window,
    pub source: Hash,
    pub salt: u64,
    pub multiplier: u64,
    pub set_of: F,
}

impl<'a, F: Fn(Key) -> Option<&'a Set>> Counter<'_, F> {
    /// A tier's count outgrows a log, and gets the sliding window.
    #[inline(always)]
    fn is_log(&self) -> bool {
        self.window.logs != 0 && self.multiplier <= 1
    }

    #[inline(always)]
    pub fn admit(&self, cpu: &mut Cpu) -> bool {
        if self.is_log() {
            // A log has an entry for each packet, and cannot take several at once.
            cpu.job.packet.segments == 1 && self.admit_to_log(cpu)
        } else {
            self.admit_to_window(cpu).unwrap_or(true)
        }
    }

    /// How many more packets would be admitted at `now`.
    pub fn room(&self, now: Time) -> u64 {
        if self.is_log() {
            let is_free = |&entry: &u64| {
                let (key, tag) = self.log_entry(entry);
                self.state(key, tag) <= now
            };
            return (0..self.window.count).filter(is_free).count() as u64;
        }
        let index = now / self.window.period;
        self.allowance(index, now).saturating_sub(self.count_of(index))
    }

    #[inline(always)]
    fn state(&self, key: Key, tag: Tag) -> u64 {
        (self.set_of)(key).and_then(|set| set.find(tag)).map_or(0, |slot| slot.state.get())
    }

    /// Even and odd windows have a slot each, whose expiry tells which window it counts.
    #[inline(always)]
    fn window_slot(&self, index: u64) -> (Key, Tag, Time) {
        let key = self.source.key(self.salt);
        let lane = if index.is_multiple_of(2) { Lane::Packets } else { Lane::Bytes };
        (
            key,
            key.tag(lane, Price::TALLY),
            Tally::new(index.wrapping_add(2) * self.window.period, 0).expires(),
        )
    }

    #[inline(always)]
    fn count_of(&self, index: u64) -> u64 {
        let (key, tag, expires) = self.window_slot(index);
        let tally = Tally(self.state(key, tag));
        if tally.expires() == expires { tally.count() } else { 0 }
    }

    /// What the window before leaves for this one.
    #[inline(always)]
    fn allowance(&self, index: u64, now: Time) -> u64 {
        let Window { period, count, slides, .. } = *self.window;
        let limit = Tally::MAX.min(count * self.multiplier.max(1));
        if slides == 0 {
            return limit;
        }
        let overlap = ((index + 1) * period - now).div_ceil(1 << OVERLAP_SHIFT);
        let carried = self.count_of(index.wrapping_sub(1)) * overlap;
        // Rounded down, or a source that keeps exactly to its rate would lose a packet a period.
        limit.saturating_sub(carried / (period >> OVERLAP_SHIFT).max(1))
    }

    #[inline(always)]
    fn admit_to_window(&self, cpu: &mut Cpu) -> Option<bool> {
        let index = cpu.now.checked_div(self.window.period)?;
        let (allowance, (key, tag, expires)) =
            (self.allowance(index, cpu.now), self.window_slot(index));
        if allowance == 0 {
            return Some(false);
        }
        let word = &(self.set_of)(key)?.find_or_claim(tag, cpu)?.state;
        for _ in 0..SWAP_ATTEMPTS {
            let old = Tally(word.get());
            let before = if old.expires() == expires { old.count() } else { 0 };
            let count = before + u64::from(cpu.job.packet.segments);
            // A later expiry means that this CPU has slept through a whole window.
            if count > allowance || old.expires() > expires {
                break;
            }
            if word.replace(old.0, expires | count) {
                return Some(true);
            }
        }
        Some(false)
    }

    /// Each entry is a bucket of one.
    #[inline(always)]
    fn log_entry(&self, entry: u64) -> (Key, Tag) {
        let key = self.source.key(self.salt.wrapping_add(entry + 1));
        (key, key.tag(Lane::Packets, self.window.price))
    }

    #[inline(always)]
    fn admit_to_log(&self, cpu: &mut Cpu) -> bool {
        for entry in 0..MAX_LOG_LEN {
            if entry >= self.window.count {
                break;
            }
            let (key, tag) = self.log_entry(entry);
            let Some(slot) = (self.set_of)(key).and_then(|set| set.find_or_claim(tag, cpu)) else {
                continue;
            };
            let free_at = slot.state.get();
            if free_at <= cpu.now && slot.state.replace(free_at, cpu.now + self.window.period) {
                return true;
            }
            // One packet of noise never comes back, so this keeps a spoofed flood from evicting the log.
            let weighted = key.tag(Lane::Packets, self.window.revisited_price);
            if slot.tag.get() == tag.0 {
                slot.tag.replace(tag.0, weighted.0);
            }
        }
        false
    }
}
