//! Paces the SYNs of a crowd. Their requests come a round trip later, so the window alone would let in
//! all that come while it has room, and each would then hold one of the server's slots.
//!
//! The pace follows what becomes of those requests. Forged SYNs have none, so they only quicken it.

use crate::word::Word;
use bytemuck::Zeroable;

/// Times here are in microseconds.
const MICROS: u64 = 1000;
/// The clock moves in ticks of up to so long.
const TICK: u64 = 10 * MICROS;

#[derive(Zeroable)]
#[repr(C)]
pub struct Door {
    gap: Word,
    next: Word,
    /// Of this step: the SYNs that came too early, the first requests that got in, and those that did not.
    early: Word,
    entered: Word,
    stuck: Word,
}

impl Door {
    #[inline(always)]
    pub fn close(&self, target: u64) {
        self.gap.set(target * MICROS);
    }

    /// One who `goes_first` may be a few gaps early, and the others then wait for that.
    #[inline(always)]
    pub fn admits(&self, goes_first: bool, now: u64) -> bool {
        let (gap, next, now) = (self.gap.get(), self.next.get(), now * MICROS);
        if next > now + TICK + u64::from(goes_first) * 2 * gap {
            self.early.change(1);
            return false;
        }
        self.next.set(next.max(now) + gap);
        true
    }

    /// For the first try of a connection's first request.
    #[inline(always)]
    pub fn note_request(&self, is_admitted: bool) {
        if is_admitted { self.entered.add(1) } else { self.stuck.add(1) }
    }

    #[inline(always)]
    pub fn adjust(&self, target: u64) {
        let (gap, has_held_back) = (self.gap.get(), self.early.take() != 0);
        let stuck = self.stuck.take();
        if 8 * stuck > self.entered.take() {
            self.gap.set((gap + gap / 2 + 1).min(target * MICROS));
        } else if has_held_back {
            self.gap.set(gap - if stuck == 0 { gap.div_ceil(4) } else { gap / 16 });
        }
    }
}
