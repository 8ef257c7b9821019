//! The strangers in a shortage, and which of them go first.

use crate::{hold_out, normal::Normal, repeats::Repeats, scores, seen::Seen};
use foldhash::HashSet;
use limiter_common::{
    outcome::{Reason, RuleId},
    shedding::Shedding,
    time::{MILLISECOND, SECOND, Time},
    wire::shape::Shape,
};
use std::collections::{BTreeMap, VecDeque};

pub const UPDATE_INTERVAL: Time = 100 * MILLISECOND;
/// How long shedding goes on if it is not renewed.
pub const LIFETIME: Time = 3 * SECOND;
const KEPT: usize = 4096;
const FEWEST: usize = 100;
/// The part of the strangers' share that goes by shape or by repeats. The rest goes by chance.
const BY_MERIT: f64 = 0.8;
/// What the counts of packets keep at each update. They so hold about a second's packets.
const FADING: f64 = 0.9;
/// How long to trust a finding that shapes are enough, and that they are not.
const SHAPES_TRUSTED: Time = SECOND / 2;
const SHAPES_DOUBTED: Time = 5 * SECOND;

/// By the rule that has the last word, so that an added rule in front of it changes nothing.
#[derive(Default)]
pub struct Crowds(BTreeMap<RuleId, Crowd>);

impl Crowds {
    pub fn observe(&mut self, seen: Seen) {
        let competes = match seen.outcome.reason {
            Reason::Total | Reason::PerDestination | Reason::Overload => true,
            Reason::WithinLimit | Reason::NoRule => seen.is_stranger,
            _ => false,
        };
        if competes {
            let crowd = self.0.entry(seen.last_rule).or_default();
            if !seen.outcome.reason.refuses() {
                crowd.counted_under = Some(seen.outcome.rule);
            }
            crowd.fresh.push(seen);
        }
    }

    /// Must be called every [`UPDATE_INTERVAL`]. Gives the shedding of each rule that is in a shortage.
    /// `normal_of` gives nothing for a rule that does not choose among strangers.
    pub fn shed<'a>(
        &mut self,
        normal_of: impl Fn(RuleId) -> Option<&'a Normal>,
        now: Time,
    ) -> Vec<(RuleId, Box<Shedding>)> {
        let shedding = |(&id, crowd): (&RuleId, &mut Crowd)| {
            let own = crowd.update(now).then(|| normal_of(id))??;
            // An added rule learns in its place, for as long as it stands in front.
            let of_added = crowd.counted_under.and_then(&normal_of).filter(|_| !own.is_ready());
            Some((id, crowd.shedding(of_added.unwrap_or(own), now)))
        };
        self.0.iter_mut().filter_map(shedding).collect()
    }
}

/// The strangers' latest packets in a shortage.
#[derive(Default)]
struct Crowd {
    /// The rule under which the latest packet that passed was counted.
    counted_under: Option<RuleId>,
    /// Since the last update. They count only if one of them was refused.
    fresh: Vec<Seen>,
    latest: VecDeque<(Shape, u64, Time)>,
    admitted: f64,
    all: f64,
    repeats: Repeats,
    shapes_are_enough: bool,
    next_hold_out: Time,
}

impl Crowd {
    /// While the total has room, only the strangers of a flooded destination or service compete.
    fn forget_bystanders(&mut self) {
        if self.fresh.iter().all(|seen| seen.outcome.reason != Reason::Total) {
            let (mut destinations, mut ports) = (HashSet::default(), HashSet::default());
            for Seen { outcome, destination, shape, .. } in &self.fresh {
                match outcome.reason {
                    Reason::PerDestination => destinations.insert(*destination),
                    Reason::Overload => ports.insert(shape.destination_port),
                    _ => false,
                };
            }
            self.fresh.retain(|seen| {
                destinations.contains(&seen.destination)
                    || ports.contains(&seen.shape.destination_port)
            });
        }
    }

    /// Says whether there is a shortage to shed in.
    fn update(&mut self, now: Time) -> bool {
        while self.latest.pop_front_if(|(.., time)| *time + LIFETIME < now).is_some() {}
        self.admitted *= FADING;
        self.all *= FADING;
        self.repeats.fade(FADING);
        self.forget_bystanders();
        let mut is_short = false;
        // What came before the first refusal only spent the burst.
        let before = self.fresh.iter().take_while(|seen| !seen.outcome.reason.refuses()).count();
        let has_begun =
            self.latest.back().is_some_and(|(.., time)| time + 2 * UPDATE_INTERVAL >= now);
        let skipped = if has_begun { 0 } else { before };
        for Seen { shape, packets, outcome, repeat, .. } in self.fresh.drain(..).skip(skipped) {
            is_short = true;
            self.all += packets as f64;
            self.admitted += if outcome.reason.refuses() { 0.0 } else { packets as f64 };
            self.repeats.count(repeat, packets as f64);
            self.latest.push_back((shape, packets, now));
        }
        self.latest.drain(..self.latest.len().saturating_sub(KEPT));
        is_short && self.latest.len() >= FEWEST
    }

    fn shedding(&mut self, normal: &Normal, now: Time) -> Box<Shedding> {
        let flood = Vec::from_iter(self.latest.iter().map(|&(shape, packets, _)| (shape, packets)));
        let room = BY_MERIT * self.admitted;
        // Where shapes and repeats both help, repeats get what they need of the room, up to half.
        let of_shapes = (room - self.repeats.gone_first()).max(room / 2.0) / self.all;
        let fit = || scores::fit(&normal.shapes, &normal.first_packets, &flood, of_shapes);
        let scores = normal.is_ready().then(fit).flatten();
        if scores.is_none() || now >= self.next_hold_out {
            self.shapes_are_enough =
                scores.is_some() && hold_out::lets_newcomers_in(normal, &flood, of_shapes);
            self.next_hold_out = now
                + if self.shapes_are_enough || scores.is_none() {
                    SHAPES_TRUSTED
                } else {
                    SHAPES_DOUBTED
                };
        }
        let mut shedding: Box<Shedding> = bytemuck::zeroed_box();
        if !self.shapes_are_enough {
            let of_repeats = if scores.is_some() { room / 2.0 } else { room };
            self.repeats.favour(of_repeats, self.all, &mut shedding);
        }
        if let Some(scores) = scores {
            (shedding.by_shape, shedding.scores) = (true.into(), *scores);
        }
        shedding
    }
}
