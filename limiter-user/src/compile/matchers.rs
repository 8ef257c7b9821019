//! Builds the bit masks that make matching take the same time for any number of rules.

use super::{lists::Layer, ranges};
use crate::policy::{matcher::PortRange, rule::Rule};
use anyhow::Result;
use limiter_common::policy::{matchers::Matchers, ranges::Listing};

pub fn fill(matchers: &mut Matchers, rules: &[Rule]) -> Result<()> {
    let mut destinations = Vec::new();

    for (position, rule) in rules.iter().enumerate() {
        let bit = 1 << position;
        for (kind, mask) in (0..).zip(&mut matchers.kinds) {
            if rule.protocol.covers(kind) {
                *mask |= bit;
            }
        }
        if rule.from.is_none() {
            matchers.any_source |= bit;
        }
        if rule.source_ports.is_some() || rule.to.is_some() {
            matchers.with_rare_fields |= bit;
        }
        match &rule.to {
            None => matchers.any_destination |= bit,
            Some(networks) => destinations.push(Layer::new(
                networks.iter().copied().collect(),
                Listing { rules: bit, ..Listing::default() },
            )),
        }
    }
    fill_ports(&mut matchers.ports, rules.iter().map(|rule| &rule.ports));
    fill_ports(&mut matchers.source_ports, rules.iter().map(|rule| &rule.source_ports));
    ranges::fill(&mut matchers.destinations, &destinations)
}

fn fill_ports<'a>(masks: &mut [u64], rules: impl Iterator<Item = &'a Option<Vec<PortRange>>>) {
    let mut any_port = 0;
    for (position, ranges) in rules.enumerate() {
        any_port |= u64::from(ranges.is_none()) << position;
        let mut ranges: Vec<_> = ranges.iter().flatten().map(|range| range.ports()).collect();
        ranges.sort_unstable_by_key(|range| *range.start());
        // Each port is visited once, however many ranges overlap on it.
        let mut next = 0;
        for range in ranges {
            (next.max(*range.start())..=*range.end()).for_each(|port| masks[port] |= 1 << position);
            next = next.max(range.end() + 1);
        }
    }
    masks.iter_mut().for_each(|mask| *mask |= any_port);
}
