//! A rule's normal traffic: a few thousand shapes from calm times, and its rate.

use crate::seen::Seen;
use fastrand::Rng;
use foldhash::HashSet;
use limiter_common::wire::shape::Shape;
use serde::{Deserialize, Serialize};

const KEPT: usize = 4096;
const KEPT_FIRST_PACKETS: usize = 1024;
const ENOUGH_SHAPES: usize = 1000;
const ENOUGH_SECONDS: u64 = 5;
/// Seconds in which most shapes are replaced. Poisoning them takes as long.
const MEMORY: u64 = 6 * 3600;
/// What the peak can gain in a second without an attack and during one, and what it keeps.
const GROWTH: f64 = 1.01;
const GROWTH_IN_A_JUMP: f64 = 1.001;
const FADING: f64 = 0.999_999;
/// Times the peak, and packets a second, from which traffic is an attack.
const JUMP: f64 = 10.0;
const SMALLEST_JUMP: f64 = 1000.0;
/// The same for a rule without history, where a service that starts up must not pass for an attack.
const SMALLEST_FIRST_JUMP: f64 = 20_000.0;
const FIRST_GROWTH: f64 = 2.0;
/// Times the peak from which nothing is learned.
const DOUBT: f64 = 3.0;

serde_with::serde_conv!(
    AsHex,
    Vec<Shape>,
    |shapes: &Vec<Shape>| hex::encode(bytemuck::cast_slice(shapes)),
    |text: String| hex::decode(text).map(|bytes| bytemuck::pod_collect_to_vec(&bytes))
);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Normal {
    #[serde(with = "AsHex")]
    pub shapes: Vec<Shape>,
    /// The shapes of newcomers' packets, which look unlike the data of running sessions.
    #[serde(default, with = "AsHex")]
    pub first_packets: Vec<Shape>,
    /// The calm seconds that it was learned in.
    pub seconds: u64,
    /// Packets a second, in the last calm seconds and at most.
    pub rate: f64,
    peak: f64,
    #[serde(skip)]
    has_begun: bool,
}

/// A second to learn from.
pub struct Calm {
    pub seen: Vec<Seen>,
    pub first_packets: Vec<Shape>,
    pub rate: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Usual,
    Doubtful,
    Jump,
}

impl Normal {
    pub fn is_ready(&self) -> bool {
        self.shapes.len() >= ENOUGH_SHAPES && self.seconds >= ENOUGH_SECONDS
    }

    /// Judges a second in which no shared budget was short. A rate that lasts becomes usual.
    pub fn weigh(&mut self, rate: f64, looks_spoofed: impl FnOnce() -> bool) -> Level {
        if !self.is_ready() {
            return self.weigh_without_history(rate, looks_spoofed);
        }
        let peak = self.peak.max(SMALLEST_JUMP / JUMP);
        let level = match rate / peak {
            JUMP.. => Level::Jump,
            DOUBT.. => Level::Doubtful,
            _ => Level::Usual,
        };
        let growth = if level == Level::Jump { GROWTH_IN_A_JUMP } else { GROWTH };
        self.peak = rate.min(peak * growth).max(self.peak * FADING);
        level
    }

    /// What is there from the very first second is taken as usual, unless it looks spoofed.
    fn weigh_without_history(&mut self, rate: f64, looks_spoofed: impl FnOnce() -> bool) -> Level {
        let is_first = !std::mem::replace(&mut self.has_begun, true) && self.seconds == 0;
        let peak = self.peak.max(SMALLEST_FIRST_JUMP / JUMP);
        if rate >= JUMP * peak && (!is_first || looks_spoofed()) {
            self.peak = peak * GROWTH_IN_A_JUMP;
            return Level::Jump;
        }
        self.peak = self.peak.max(if is_first { rate } else { rate.min(peak * FIRST_GROWTH) });
        Level::Usual
    }

    /// Every calm second counts the same. Half of its shapes are picked by packet and half by
    /// source, so that neither one large download nor many small senders hide the other.
    pub fn learn(&mut self, calm: &mut Calm, random: &mut Rng) {
        self.seconds += 1;
        self.rate += (calm.rate - self.rate) / self.seconds.min(4) as f64;
        let memory = self.seconds.min(MEMORY);
        random.shuffle(&mut calm.first_packets);
        let first_packets = calm.first_packets.iter().copied();
        renew(&mut self.first_packets, KEPT_FIRST_PACKETS, first_packets, memory, random);

        random.shuffle(&mut calm.seen);
        let mut sources = HashSet::default();
        let by_source: Vec<_> =
            calm.seen.iter().filter(|seen| sources.insert(seen.source)).collect();
        let picks =
            calm.seen.iter().rev().zip(by_source.into_iter().cycle()).flat_map(<[_; 2]>::from);
        let picks = picks.skip(random.usize(..2)).take(calm.seen.len()).map(|seen| seen.shape);
        renew(&mut self.shapes, KEPT, picks, memory, random);
    }

    /// The part of it for which `holds`.
    pub fn share(&self, holds: impl Fn(&Shape) -> bool) -> f64 {
        let count = self.shapes.iter().filter(|shape| holds(shape)).count();
        count as f64 / self.shapes.len().max(1) as f64
    }
}

/// Fills `kept` up to `most`, and then takes so few of a second's `picks` that replacing most of it
/// takes `memory` seconds.
fn renew(
    kept: &mut Vec<Shape>,
    most: usize,
    picks: impl Iterator<Item = Shape>,
    memory: u64,
    random: &mut Rng,
) {
    let due = most as f64 / memory as f64 + random.f64();
    for shape in picks.take((due as usize).max(most.saturating_sub(kept.len()))) {
        match kept.len() {
            len if len < most => kept.push(shape),
            len => kept[random.usize(..len)] = shape,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jumps(rates: &[f64], looks_spoofed: bool) -> Vec<bool> {
        let mut normal = Normal::default();
        rates.iter().map(|&rate| normal.weigh(rate, || looks_spoofed) == Level::Jump).collect()
    }

    #[test]
    fn without_history_only_a_sudden_or_spoofed_flood_is_a_jump() {
        assert_eq!(jumps(&[0.0, 15e3, 100e3, 100e3], false), [false, false, true, true]);
        assert_eq!(jumps(&[100e3, 100e3], true), [true, true]);
        assert_eq!(jumps(&[100e3, 150e3], false), [false, false]);
        assert_eq!(jumps(&[0.0, 5e3, 10e3, 20e3, 40e3, 80e3], true), [false; 6]);
    }
}
