//! Notes of strangers' packets. A real client repeats its packet after a pause, and a forged address
//! hardly ever comes twice.

use super::hash::{Hash, Salt};
use crate::{
    flag::Returned,
    time::{SECOND, Time},
    wire::packet::Packet,
    word::Word,
};
use bytemuck::{Pod, Zeroable};
use limiter_macros::verified_once;

/// Chances are given as so many of this.
pub const CERTAIN: u64 = 1 << 16;

/// A note has a tag, whether its sender has been let in, and the step in which it was made. That
/// wraps in 32 seconds.
const TAG: u32 = u32::MAX << 11;
const LET_IN: u32 = 1 << 10;
const STEPS: u32 = LET_IN - 1;
const STEPS_A_SECOND: u32 = 32;
/// Reflectors repeat within 25 ms, and the quickest clients after 200.
const SHORTEST_PAUSE: u32 = STEPS_A_SECOND / 8;
/// WireGuard waits five seconds, and its second packet may be lost.
const LONGEST_PAUSE: u32 = 12 * STEPS_A_SECOND;
/// The age from which a session's note is made again, so that it does not lapse.
const RENEWAL: u32 = 2 * STEPS_A_SECOND;

/// Two notes. A new one pushes the older out. Of two writes at once, one is lost.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct Notes(Word);

impl Notes {
    /// Brings them into the cache.
    #[inline(always)]
    pub(super) fn fetch(&self) {
        self.0.get();
    }
}

#[inline(always)]
fn is_own(note: u32, key: Hash) -> bool {
    (note ^ key.0 as u32) & TAG == 0
}

/// What the notes said about a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Repeat(u64);

impl Repeat {
    pub const NONE: Self = Self(0);
    /// The packet was repeated after a client's pause, and was not let in.
    pub const WAITS: Self = Self(1);
    /// The packet was repeated after a client's pause, and was let in.
    pub const ENTERS: Self = Self(2);
    /// The packet belongs to a session that was let in.
    pub const FOLLOWS: Self = Self(3);
    const GOES_FIRST: u64 = 4;

    #[inline(always)]
    pub fn going_first(self) -> Self {
        Self(self.0 | Self::GOES_FIRST)
    }

    /// Whether the packet went before other strangers for being a repeat.
    #[inline(always)]
    pub fn goes_first(self) -> bool {
        self.0 & Self::GOES_FIRST != 0
    }

    pub fn is(self, kind: Self) -> bool {
        self.0 & !Self::GOES_FIRST == kind.0
    }
}

impl Returned for Repeat {
    fn into_register(self) -> u64 {
        self.0
    }

    fn from_register(bits: u64) -> Self {
        Self(bits)
    }
}

/// Without the ports, a flood that is forged from few networks would repeat by chance.
#[inline(always)]
pub fn key(source: Hash, packet: &Packet) -> Hash {
    source.salted(Salt((packet.source_port << 16 | packet.destination_port).into()))
}

/// Notes a packet. If it is a repeat, it has this `chance` of being let in with its session.
#[verified_once]
pub fn note_packet(notes: &Notes, key: u64, now: Time, chance: u64) -> Repeat {
    note(notes, Hash(key), now, chance)
}

#[inline(always)]
pub(super) fn note(notes: &Notes, key: Hash, now: Time, chance: u64) -> Repeat {
    let step = (now / (SECOND / STEPS_A_SECOND as u64)) as u32;
    let word = notes.0.get();
    let (newer, older) = (word as u32, (word >> 32) as u32);
    let (own, other) = if is_own(newer, key) { (newer, older) } else { (older, newer) };
    // Another CPU's clock may be a step ahead.
    let age = (step.wrapping_add(1).wrapping_sub(own) & STEPS).saturating_sub(1);
    let renewed = match age {
        RENEWAL.. => own & !STEPS | step.wrapping_sub(SHORTEST_PAUSE) & STEPS,
        _ => own,
    };
    let (note, repeat) = if !is_own(own, key) || age > LONGEST_PAUSE {
        (key.0 as u32 & TAG | step & STEPS, Repeat::NONE)
    } else if own & LET_IN != 0 {
        (renewed, Repeat::FOLLOWS)
    } else if age < SHORTEST_PAUSE {
        (own, Repeat::NONE)
    } else if key.salted(Salt(step.into())).spread().0 % CERTAIN < chance {
        (renewed | LET_IN, Repeat::ENTERS)
    } else {
        (renewed, Repeat::WAITS)
    };
    if note != newer {
        notes.0.set(u64::from(other) << 32 | u64::from(note));
    }
    repeat
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::MILLISECOND;

    /// For each packet, a sender and a time in milliseconds.
    fn let_in<const N: usize>(packets: [(u64, u64); N]) -> [bool; N] {
        let notes = Notes::zeroed();
        packets.map(|(sender, time)| {
            note_packet(&notes, sender << 20, time * MILLISECOND, CERTAIN) != Repeat::NONE
        })
    }

    #[test]
    fn only_a_clients_pause_makes_a_repeat() {
        for start in (30_000..34_000).step_by(7) {
            for (pause, counts) in
                [(0, false), (90, false), (125, true), (12_000, true), (12_100, false)]
            {
                assert_eq!(let_in([(1, start), (1, start + pause)]), [false, counts], "{pause}");
            }
        }
        assert_eq!(let_in([(1, 1000), (1, 980)]), [false; 2]);
        assert_eq!(let_in([(1, 1000), (2, 1500)]), [false; 2]);
    }

    #[test]
    fn a_session_follows_its_repeat_and_outlasts_other_notes() {
        let session = [0, 500, 501, 2600, 2601, 12_000, 22_000, 32_000, 32_001];
        assert_eq!(let_in(session.map(|time| (1, time)))[1..], [true; 8]);
        let beside_others =
            [(1, 0), (2, 1), (1, 500), (3, 501), (1, 502), (4, 503), (5, 504), (1, 505)];
        assert_eq!(let_in(beside_others), [false, false, true, false, true, false, false, false]);
    }

    #[test]
    fn each_try_has_a_chance_of_its_own_and_who_is_in_stays_in() {
        let ends_inside = |&key: &u64| {
            let notes = Notes::zeroed();
            (0..=10).for_each(|n| _ = note_packet(&notes, key, n * SECOND / 2, CERTAIN / 10));
            note_packet(&notes, key, 6 * SECOND, 0) == Repeat::FOLLOWS
        };
        let inside = (1..=1000).map(|n| Hash(n).spread().0).filter(ends_inside).count();
        assert!((600..700).contains(&inside), "{inside}");
    }
}
