//! One CPU's receive ring, and whom the CPU admits while it cannot keep up with that ring.

use super::rank::{Rank, SHARE, WIDE_SHARES};
use crate::{
    state::shortage::Shortage,
    time::{MILLISECOND, Now, Time},
};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

/// Times here are in microseconds. A ring is behind if it has not run empty in a whole period.
const MICROSECOND: Time = MILLISECOND / 1000;
const PERIOD: u64 = 3000;
/// No ring holds a burst for so long. Packets are ranked from half of it, and refused from all of it.
const STRAINED: u64 = 48_000;
/// How long the CPU is left alone once refusing has not made it any faster.
const REST: u64 = 1_000_000;
/// For how many periods in a row refusing may fail to help: at first, and once it has long helped.
const LEAST_PATIENCE: u64 = 2;
const MOST_PATIENCE: u64 = 32;
/// A level has the lowest rank that is admitted, and below it the refused share of that rank.
const WHOLE: u64 = 1 << 16;
const REFUSABLE: usize = Rank::REGULAR.number() as usize;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Ring {
    /// Every frame that the filter has seen on this CPU.
    pub seen: u64,
    pub ranks_until: Time,
    level: u64,
    pub shortage: Time,
    /// The packets a second that this CPU admits from all ranks below a regular's together. Zero is no limit.
    room: u64,
    /// The packets that it has refused so far.
    pub refused: u64,
    period: Period,
    /// The ring whose last poll was full, or zero.
    full_ring: u64,
    seen_at_poll: u64,
    /// For how long the CPU has been behind, or has refused much.
    strain: u64,
    /// Frames a second that the CPU got through while it was behind and refused nothing.
    pace: u64,
    patience: u64,
    rests_until: Time,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Period {
    start: Time,
    seen_before: u64,
    has_caught_up: u64,
    /// By rank. The rank that is refused in part has only its admitted packets here.
    offered: [u64; REFUSABLE],
    ranked: u64,
    refused_before: u64,
    /// What the rules passed too: of the ranks that can be refused, and of all.
    passed_refusable: u64,
    passed: u64,
}

impl Ring {
    /// The lowest rank that is admitted, for a packet that has drawn this `lot`.
    #[inline(always)]
    pub fn lowest(&self, lot: u32) -> Rank {
        let is_drawn = u64::from(lot) % WHOLE < self.level % WHOLE;
        Rank::from_number(self.level / WHOLE + u64::from(is_drawn))
    }

    /// A source's fair share is a 128th of the room, within bounds.
    #[inline(always)]
    pub fn shares(&self) -> u64 {
        (self.room.wrapping_sub(1) / (128 * SHARE)).clamp(WIDE_SHARES, 4 * WIDE_SHARES)
    }

    #[inline(always)]
    pub fn count_offered(&mut self, rank: Rank, is_refused: bool) {
        // A packet that loses the draw is not asked whether it is loud, so its rank may be too high.
        let has_lost_draw = is_refused && rank.number() == self.level / WHOLE;
        if let Some(offered) = self.period.offered.get_mut(rank.index()) {
            *offered += u64::from(!has_lost_draw);
        }
        self.period.ranked += u64::from(rank < Rank::REGULAR);
        self.refused += u64::from(is_refused);
    }

    #[inline(always)]
    pub fn count_passed(&mut self, rank: Rank) {
        self.period.passed += 1;
        self.period.passed_refusable += u64::from(rank < Rank::REGULAR);
    }

    /// Must be called after each poll of any ring, which had `work` frames.
    #[inline(always)]
    pub fn note_poll(&mut self, ring: u64, work: u64, is_full: bool, now: &Now) {
        let seen = self.seen - core::mem::replace(&mut self.seen_at_poll, self.seen);
        let is_filtered = seen != 0 && 2 * seen >= work;
        if is_full && is_filtered {
            self.full_ring = ring;
        } else if !is_full && ring == self.full_ring {
            (self.full_ring, self.period.has_caught_up) = (0, 1);
        }
        if is_filtered && now.time >= self.period.start + PERIOD * MICROSECOND {
            end_period(self, now);
            // A ring that has moved to another CPU never runs empty on this one.
            self.full_ring = if is_full { ring } else { 0 };
            self.period.has_caught_up = (!is_full).into();
        }
    }

    /// Gives the room to the highest ranks. What nobody wants gets all of its part or none.
    #[inline(always)]
    fn level_for(&self, mut room: u64) -> u64 {
        let mut lost_draw = self.period.ranked.saturating_sub(self.period.offered.iter().sum());
        for rank in (0..REFUSABLE).rev() {
            let mut offered = self.period.offered[rank];
            if rank as u64 == Rank::LOUD.number() {
                offered += lost_draw;
            } else if rank as u64 == self.level / WHOLE {
                // As many of the losers are within their share as of the winners. The rest are loud.
                let refused = self.level % WHOLE;
                let within_share = ((offered + 1) * refused / (WHOLE - refused)).min(lost_draw);
                (offered, lost_draw) = (offered + within_share, lost_draw - within_share);
            }
            if offered > room {
                let refused = if rank == 0 { WHOLE } else { WHOLE - room * WHOLE / offered };
                return rank as u64 * WHOLE + refused;
            }
            room -= offered;
        }
        0
    }
}

#[verified_once]
fn end_period(ring: &mut Ring, now: &Now) -> bool {
    let Period {
        start, seen_before, has_caught_up, refused_before, passed_refusable, passed, ..
    } = ring.period;
    let length = ((now.time - start) / MICROSECOND).max(PERIOD);
    let per_second = |packets: u64| packets * 1_000_000 / length;
    let (seen, offered) = (ring.seen - seen_before, ring.period.ranked);
    let refused = ring.refused - refused_before;
    let is_behind = ring.full_ring != 0 && has_caught_up == 0;
    ring.strain = match is_behind || 4 * refused > offered {
        true => (ring.strain + length.min(STRAINED / 4)).min(4 * STRAINED),
        false => ring.strain.saturating_sub(length / 4),
    };

    if is_behind && refused == 0 {
        ring.pace = ring.pace.midpoint(per_second(seen));
    }
    let refuses_much = 3 * refused > seen;
    let is_fruitless = is_behind && refuses_much && 8 * per_second(seen) < 9 * ring.pace;
    ring.patience = match ring.patience {
        _ if ring.room == 0 => LEAST_PATIENCE,
        patience if is_fruitless => patience.saturating_sub(1),
        patience => (patience + u64::from(refuses_much)).clamp(LEAST_PATIENCE, MOST_PATIENCE),
    };
    if ring.patience == 0 {
        // Something else has the CPU's time.
        ring.rests_until = now.time + REST * MICROSECOND;
    }

    // Conversations and regulars may be what fills the CPU, or packets that rules drop.
    let is_to_blame = 2 * passed_refusable > passed && 16 * passed_refusable > seen;
    let admitted = per_second(offered.saturating_sub(refused));
    ring.room = match ring.room {
        _ if ring.strain < STRAINED || now.time < ring.rests_until => 0,
        0 if is_behind && is_to_blame => admitted / 4 * 3 + 1,
        room if is_fruitless => room,
        room if is_behind && is_to_blame => room.min(admitted) / 4 * 3 + 1,
        0 => 0,
        room if refused == 0 => room,
        // A full CPU loses packets of every rank, which is worth risking only for strangers and above.
        room if ring.level > Rank::STRANGER.number() * WHOLE => room + room / 64 + 1,
        room => room + room / 1024 + 1,
    };
    ring.level = if ring.room == 0 { 0 } else { ring.level_for(ring.room * length / 1_000_000) };
    if ring.strain >= STRAINED / 2 {
        ring.ranks_until = now.time + STRAINED * MICROSECOND;
    }
    if ring.strain >= STRAINED && (is_behind || refused != 0) {
        ring.shortage = Shortage(ring.shortage).noted(now).0;
    }
    ring.period = Period {
        start: now.time,
        seen_before: ring.seen,
        refused_before: ring.refused,
        ..Period::zeroed()
    };
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A ring of 1,000 frames, flooded by 20 known sources. A refusal takes a tenth of a pass.
    struct Flooded {
        ring: Ring,
        microseconds: u64,
        waiting: u64,
        shares_left: u64,
    }

    impl Flooded {
        fn new() -> Self {
            Self { ring: Ring::zeroed(), microseconds: 1_000_000, waiting: 0, shares_left: 0 }
        }

        /// Runs one millisecond, of which the CPU has `time` microseconds for the ring.
        fn run(&mut self, mut time: u64) {
            self.microseconds += 1000;
            self.waiting = (self.waiting + 300).min(1000);
            self.shares_left = 20 * self.ring.shares() * SHARE / 1000;
            let mut work = 0;
            while self.waiting > 0 && time >= 10 {
                let lowest = self.ring.lowest((self.ring.seen * 40_503) as u32);
                let mut rank = Rank::KNOWN;
                if rank >= lowest {
                    rank = if self.shares_left == 0 { Rank::LOUD } else { rank };
                    self.shares_left = self.shares_left.saturating_sub(1);
                }
                self.ring.count_offered(rank, rank < lowest);
                (rank >= lowest).then(|| self.ring.count_passed(rank));
                time -= if rank >= lowest { 10 } else { 1 };
                (self.ring.seen, self.waiting, work) =
                    (self.ring.seen + 1, self.waiting - 1, work + 1);
            }
            let now = (self.microseconds * MICROSECOND).into();
            self.ring.note_poll(1, work, self.waiting > 0, &now);
        }

        fn run_for(&mut self, milliseconds: u64, time: u64) {
            (0..milliseconds).for_each(|_| self.run(time));
        }

        fn refuses_only_the_loud(&self) -> bool {
            (WHOLE..=2 * WHOLE).contains(&self.ring.level)
        }
    }

    #[test]
    fn a_cpu_that_is_briefly_taken_from_a_flood_goes_on_refusing_only_the_loud() {
        let mut cpu = Flooded::new();
        cpu.run_for(500, 1000);
        for _ in 0..10 {
            cpu.run_for(20, 100);
            cpu.run_for(100, 1000);
            assert!(cpu.refuses_only_the_loud(), "level {}", cpu.ring.level);
        }
    }

    #[test]
    fn loud_sources_that_lose_the_draw_do_not_keep_their_rank_refused() {
        let mut cpu = Flooded::new();
        cpu.run_for(500, 1000);
        cpu.ring.level = Rank::KNOWN.number() * WHOLE + WHOLE * 9 / 10;
        for _ in 0..12 {
            cpu.run(1000);
            assert!(cpu.ring.level > WHOLE + WHOLE / 2, "the loud get in: {}", cpu.ring.level);
        }
        assert!(cpu.refuses_only_the_loud(), "level {}", cpu.ring.level);
    }

    #[test]
    fn a_cpu_that_refusing_makes_no_faster_is_left_alone() {
        let mut cpu = Flooded::new();
        cpu.run_for(500, 1000);
        cpu.run_for(150, 50);
        assert_eq!(cpu.ring.level, 0);
    }
}
