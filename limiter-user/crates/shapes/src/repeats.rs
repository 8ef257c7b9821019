//! Decides how many of the strangers who repeat their packets go first.

use limiter_common::{
    shedding::Shedding,
    state::notes::{CERTAIN, Repeat},
};
use limiter_compile::measured_budget;

/// The part of the crowd's packets from which repeating is taken to be the flood's own habit.
const TOO_COMMON: f64 = 1.0 / 3.0;
/// The part of the room that sessions may fill. The rest is kept for those who wait.
const SESSIONS_PART: f64 = 0.75;
/// The part of the room that one source may use, the least that is in packets a second, and the
/// seconds of it that it may use at once.
const ONE_SOURCES_PART: f64 = 0.25;
const LEAST_RATE: f64 = 50.0;
const BURST: f64 = 2.0;

/// Counts of packets, which fade with those of the crowd.
#[derive(Default)]
pub struct Repeats {
    /// The packets that have had a chance of being let in, and those of sessions that were let in.
    tries: f64,
    of_sessions: f64,
    /// The packets of sessions that would have gone first if all sessions had been kept.
    wanted_by_sessions: f64,
    gone_first: f64,
    /// The part of the sessions that is kept.
    kept: f64,
}

impl Repeats {
    pub fn fade(&mut self, factor: f64) {
        let Self { tries, of_sessions, wanted_by_sessions, gone_first, kept: _ } = self;
        [tries, of_sessions, wanted_by_sessions, gone_first]
            .into_iter()
            .for_each(|it| *it *= factor);
    }

    pub fn count(&mut self, repeat: Repeat, packets: f64) {
        if repeat.goes_first() {
            self.gone_first += packets;
        }
        if repeat.is(Repeat::FOLLOWS) {
            self.of_sessions += packets;
            if repeat.goes_first() && self.kept > 0.0 {
                self.wanted_by_sessions += packets / self.kept;
            }
        } else if repeat != Repeat::NONE {
            self.tries += packets;
        }
    }

    pub fn gone_first(&self) -> f64 {
        self.gone_first
    }

    /// Of the `crowd`'s packets, so many have `room` to go first.
    pub fn favour(&mut self, room: f64, crowd: f64, shedding: &mut Shedding) {
        let chance = |room: f64, wanted: f64, repeats: f64| match repeats > TOO_COMMON * crowd {
            true => 0.0,
            false => (room / wanted).min(1.0),
        };
        self.kept = chance(SESSIONS_PART * room, self.wanted_by_sessions, self.of_sessions);
        let left = room - self.kept * self.wanted_by_sessions;
        let of_repeats = chance(left, self.tries, self.tries + self.of_sessions);
        [shedding.chance_of_sessions, shedding.chance_of_repeats] =
            [self.kept, of_repeats].map(|chance| (chance * CERTAIN as f64) as u64);
        let rate = (ONE_SOURCES_PART * room).max(LEAST_RATE);
        shedding.repeats_per_source = measured_budget(rate, [BURST * rate; _], "repeats");
        shedding.notes_repeats = true.into();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The chances of repeats and of sessions, in percent, if 1,000 of 100,000 packets have room.
    fn chances(packets: &[(Repeat, f64)]) -> [u64; 2] {
        let mut repeats = Repeats { kept: 1.0, ..Repeats::default() };
        packets.iter().for_each(|&(repeat, packets)| repeats.count(repeat, packets));
        let mut shedding: Box<Shedding> = bytemuck::zeroed_box();
        repeats.favour(1000.0, 100_000.0, &mut shedding);
        [shedding.chance_of_repeats, shedding.chance_of_sessions]
            .map(|it| (it * 100).div_ceil(CERTAIN))
    }

    #[test]
    fn repeats_fill_their_room_and_count_for_nothing_if_the_flood_repeats() {
        let in_session = Repeat::FOLLOWS.going_first();
        assert_eq!(chances(&[]), [100, 100]);
        assert_eq!(chances(&[(Repeat::WAITS, 10_000.0), (in_session, 500.0)]), [5, 100]);
        assert_eq!(chances(&[(Repeat::WAITS, 500.0), (in_session, 3000.0)]), [50, 25]);
        assert_eq!(chances(&[(Repeat::WAITS, 50_000.0), (in_session, 500.0)]), [0, 100]);
        assert_eq!(chances(&[(Repeat::FOLLOWS, 90_000.0), (in_session, 500.0)]), [0, 0]);
    }
}
