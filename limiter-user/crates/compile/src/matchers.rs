//! Builds the bit masks that make matching take the same time for any number of rules.

use crate::{lists::Layer, ranges};
use anyhow::Result;
use limiter_common::policy::{
    contents::{Condition, Contents, MAX_PATTERN_LEN},
    matchers::Matchers,
    ranges::Listing,
    rule_bit::RuleBit,
};
use limiter_policy::{
    clock::Clock,
    matcher::PortRange,
    rule::{Challenge, Rule},
};
use std::ops::RangeInclusive;

pub fn fill(matchers: &mut Matchers, rules: &[Rule], clock: Clock) -> Result<()> {
    let mut destinations = Vec::new();

    for (position, rule) in rules.iter().enumerate() {
        let bit = 1 << position;
        for (kind, mask) in (0..).zip(&mut matchers.kinds) {
            if rule.protocol.covers(kind) {
                *mask |= bit;
            }
        }
        fill_contents(&mut matchers.contents, rule, position, clock);
        if rule.only_takes_away {
            matchers.contents.non_final |= bit;
        } else if matchers.contents.users & bit == 0 || rule.challenge() != Challenge::None {
            matchers.foreseeable |= bit;
        }
        if rule.max_connections.is_some() {
            matchers.with_max_connections |= bit;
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
    matchers.needs_closer_look = matchers.contents.non_final | matchers.contents.users;
    fill_ports(&mut matchers.ports, rules.iter().map(|rule| &rule.ports));
    fill_ports(&mut matchers.source_ports, rules.iter().map(|rule| &rule.source_ports));
    ranges::fill(&mut matchers.destinations, &destinations)
}

/// Each value comes once, however many ranges overlap on it.
fn values<R: Copy + Into<RangeInclusive<usize>>>(ranges: &[R]) -> impl Iterator<Item = usize> {
    let mut ranges: Vec<_> = ranges.iter().map(|&range| range.into()).collect();
    ranges.sort_unstable_by_key(|range| *range.start());
    let mut next = 0;
    ranges.into_iter().flat_map(move |range| {
        let new = next.max(*range.start())..=*range.end();
        next = next.max(range.end() + 1);
        new
    })
}

fn fill_ports<'a>(masks: &mut [u64], rules: impl Iterator<Item = &'a Option<Vec<PortRange>>>) {
    let mut any_port = 0;
    for (position, ranges) in rules.enumerate() {
        any_port |= u64::from(ranges.is_none()) << position;
        values(ranges.as_deref().unwrap_or_default()).for_each(|port| masks[port] |= 1 << position);
    }
    masks.iter_mut().for_each(|mask| *mask |= any_port);
}

fn fill_contents(contents: &mut Contents, rule: &Rule, position: usize, clock: Clock) {
    let bit = 1 << position;
    let mut refuse_all_but = |masks: &mut [u64], accepted: Option<Vec<usize>>| {
        let Some(accepted) = accepted else { return };
        masks.iter_mut().for_each(|mask| *mask |= bit);
        accepted.into_iter().for_each(|value| masks[value] &= !bit);
        contents.users |= bit;
    };
    let accepted_flags = rule.tcp_flags.as_ref().map(|wanted| {
        (0..=u8::MAX)
            .filter(|&flags| wanted.iter().all(|flag| flag.holds_for(flags)))
            .map(usize::from)
            .collect()
    });
    refuse_all_but(&mut contents.tcp_flags, accepted_flags);
    refuse_all_but(&mut contents.ttls, rule.ttl.as_ref().map(|it| values(it).collect()));
    refuse_all_but(&mut contents.lengths, rule.length.as_ref().map(|it| values(it).collect()));
    refuse_all_but(
        &mut contents.tcp_windows,
        rule.tcp_window.as_ref().map(|it| values(it).collect()),
    );
    if rule.tcp_flags.is_some() || rule.tcp_window.is_some() {
        contents.need_tcp |= bit;
    }
    if rule.payload.is_some() {
        contents.need_payload |= bit;
    }
    if rule.unsolicited {
        contents.users |= bit;
        contents.unsolicited |= bit;
    }
    if rule.payload.is_some() || rule.expires.is_some() {
        contents.users |= bit;
        contents.conditional |= bit;
        contents.conditions[RuleBit::at(position).index()] = condition(rule, clock);
    }
}

fn condition(rule: &Rule, clock: Clock) -> Condition {
    let (start, bytes) = rule.payload.as_ref().map_or((0, &[][..]), |it| (it.offset(), it.bytes()));
    let padded = |bytes: &[u8]| {
        let byte = |index| bytes.get(index).copied().unwrap_or(0);
        bytemuck::cast::<[u8; MAX_PATTERN_LEN], _>(std::array::from_fn(byte))
    };
    Condition {
        until: clock.deadline(rule.expires),
        start,
        end: start + bytes.len() as u32,
        pattern: padded(bytes),
        mask: padded(&vec![0xff; bytes.len()]),
    }
}
