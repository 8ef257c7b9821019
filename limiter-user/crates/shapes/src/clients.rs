//! The clients that were there before a flood. No rule is offered that would hit one.

use crate::{normal::Normal, seen::Seen};
use foldhash::HashSet;
use limiter_common::{address::Address, wire::shape::Shape};

pub struct Clients<'a> {
    /// Every rule's.
    pub normal: Vec<&'a Normal>,
    /// Samples from during the flood.
    pub seen: &'a [Seen],
    /// Whether a source was known before it.
    pub was_known: &'a dyn Fn(Address) -> bool,
}

impl Clients<'_> {
    fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.normal.iter().flat_map(|normal| normal.shapes.iter().chain(&normal.first_packets))
    }

    pub(crate) fn include(&self, source: Address) -> bool {
        (self.was_known)(source) || self.shapes().any(|shape| shape.may_be_from(source))
    }

    /// Whether any of them sends a packet that `fits`. A flood may be forged in a client's name once by chance.
    pub(crate) fn send(&self, fits: impl Fn(&Shape) -> bool) -> bool {
        let mut senders = HashSet::default();
        let mut fitting = self.seen.iter().filter(|seen| fits(&seen.shape));
        self.shapes().any(&fits)
            || fitting.any(|seen| !senders.insert(seen.source) && (self.was_known)(seen.source))
    }
}
