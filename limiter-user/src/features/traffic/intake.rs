//! Takes in the samples, and tells the program what to shed, in the background.

use crate::features::background;
use anyhow::Result;
use limiter_common::{outcome::RuleId, sample::Sample, witness::Crowd};
use limiter_datapath::{Maps, Ring, SheddingMap};
use limiter_policy::clock::duration;
use limiter_shapes::{Crowds, LIFETIME, Normal, Seen, UPDATE_INTERVAL};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};

/// Over a second of a flood. A busy engine misses the rest, which costs only detail in reports.
/// As many again are kept of those that are for the history.
const MOST_WAITING: usize = 1 << 15;

/// A sample, and what it shows if it has a source.
pub type Taken = (Sample, Option<Seen>);

pub struct Intake(Arc<Mutex<State>>);

struct State {
    ring: Ring<Sample>,
    waiting: Vec<Taken>,
    crowds: Crowds,
    /// Of the rules that choose among strangers.
    normal: BTreeMap<RuleId, Normal>,
    shedding: SheddingMap,
}

impl State {
    fn drain(&mut self) {
        for sample in self.ring.drain() {
            let (seen, is_news) = (Seen::from_sample(&sample), sample.is_news.is_set());
            seen.into_iter()
                .filter(|_| sample.weight != 0)
                .for_each(|seen| self.crowds.observe(seen));
            if self.waiting.len() < MOST_WAITING * (1 + usize::from(is_news)) {
                self.waiting.push((sample, seen));
            } else if is_news {
                self.shedding.maps.testimony().untold[Crowd::Known as usize].note(sample.time);
            }
        }
    }

    fn shed(&mut self) {
        self.drain();
        let now = self.shedding.maps.now();
        for (id, shedding) in self.crowds.shed(|id| self.normal.get(&id), now) {
            self.shedding.set(id, &shedding, now + LIFETIME);
        }
    }
}

impl Intake {
    /// The thread ends when this value is dropped.
    pub fn start(maps: &Arc<Maps>) -> Result<Self> {
        let mut state = State {
            ring: maps.samples()?,
            waiting: Vec::new(),
            crowds: Crowds::default(),
            normal: BTreeMap::new(),
            shedding: maps.shedding()?,
        };
        // Samples that waited for this daemon say nothing of the present crowd.
        state.drain();
        state.crowds = Crowds::default();
        let intake = Self(Arc::new(Mutex::new(state)));
        let shed = |state: &Mutex<State>| state.lock().shed();
        background::repeat("shedding", duration(UPDATE_INTERVAL), &intake.0, shed)?;
        Ok(intake)
    }

    /// All samples since the last call.
    pub fn take(&self) -> Vec<Taken> {
        let mut state = self.0.lock();
        state.drain();
        std::mem::take(&mut state.waiting)
    }

    /// Any other rule stops shedding at once.
    pub fn shed_by(&self, normal: BTreeMap<RuleId, Normal>) {
        let mut state = self.0.lock();
        for &stopped in state.normal.keys().filter(|id| !normal.contains_key(id)) {
            state.shedding.maps.total(stopped).sheds_until.set(0);
        }
        state.normal = normal;
    }
}
