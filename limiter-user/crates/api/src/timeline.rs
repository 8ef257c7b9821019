//! The course of an attack. It stays short however long that lasts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ops::AddAssign;

const MAX_STRETCHES: usize = 16;
const MAX_MEASURES: usize = 32;
/// With fewer samples, a share says nothing.
const ENOUGH_SAMPLES: u64 = 10;

#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Timeline {
    #[serde(rename = "timeline")]
    pub stretches: Vec<Stretch>,
    /// What was done about it, each time that this changed.
    pub measures: Vec<Measure>,
}

/// A stretch of an attack. Counts are of packets, where the name says nothing else.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Stretch {
    /// Seconds after the attack began.
    pub from: f64,
    pub seconds: f64,
    pub passed: u64,
    /// Includes the packets that would have been dropped.
    pub refused: u64,
    pub bits: u64,
    pub challenges_answered: u64,
    /// Known clients and newcomers leave out what has the flood's signature, and so what cannot be told from it.
    pub known_clients: Served,
    pub newcomers: Served,
}

/// Estimates, from samples.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Served {
    pub sent: u64,
    pub passed: u64,
    pub samples: u64,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Measure {
    /// Seconds after the attack began.
    pub from: f64,
    pub text: String,
}

impl Served {
    pub fn share(self) -> Option<f64> {
        (self.samples >= ENOUGH_SAMPLES).then(|| self.passed as f64 / self.sent.max(1) as f64)
    }
}

impl AddAssign for Served {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.passed += other.passed;
        self.samples += other.samples;
    }
}

impl AddAssign for Stretch {
    fn add_assign(&mut self, later: Self) {
        self.seconds += later.seconds;
        self.passed += later.passed;
        self.refused += later.refused;
        self.bits += later.bits;
        self.challenges_answered += later.challenges_answered;
        self.known_clients += later.known_clients;
        self.newcomers += later.newcomers;
    }
}

impl Timeline {
    /// Whenever there are too many stretches, they become twice as long.
    pub fn add(&mut self, second: Stretch) {
        match &mut self.stretches[..] {
            [first, .., last] if last.seconds + 0.5 < first.seconds => *last += second,
            _ => self.stretches.push(second),
        }
        if self.stretches.len() > MAX_STRETCHES {
            let joined = |pair: &[Stretch]| {
                let mut both = pair[0];
                pair[1..].iter().for_each(|&later| both += later);
                both
            };
            self.stretches = self.stretches.chunks(2).map(joined).collect();
        }
    }

    /// Once there are too many, only the latest is replaced.
    pub fn note(&mut self, from: f64, text: &str) {
        if self.latest_measure() != Some(text) {
            self.measures.truncate(MAX_MEASURES - 1);
            self.measures.push(Measure { from, text: text.to_owned() });
        }
    }

    pub fn latest_measure(&self) -> Option<&str> {
        self.measures.last().map(|measure| &*measure.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_fits_in_a_few_even_stretches_and_loses_no_packet() {
        let mut timeline = Timeline::default();
        for second in 0..86_400 {
            timeline.add(Stretch {
                from: second.into(),
                seconds: 1.0,
                passed: 3,
                ..Stretch::default()
            });
            timeline.note(second.into(), &(second / 100).to_string());
        }
        let Timeline { stretches, measures } = &timeline;
        assert_eq!(stretches.iter().map(|it| it.passed).sum::<u64>(), 3 * 86_400);
        assert_eq!(
            Vec::from_iter(stretches.iter().map(|it| it.from as u32)),
            Vec::from_iter((0..86_400).step_by(8192))
        );
        assert_eq!((measures.len(), timeline.latest_measure()), (MAX_MEASURES, Some("863")));
    }
}
