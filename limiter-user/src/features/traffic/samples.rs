//! The latest samples. They are only kept, and summarised when somebody asks.

use limiter_api::traffic::RecentDrops;
use limiter_common::{
    sample::Sample,
    time::{SECOND, Time},
};
use limiter_compile::name_of;
use limiter_engine::Filter;
use limiter_policy::network::Network;
use limiter_shapes::Seen;
use std::collections::{BTreeMap, VecDeque};

/// 6 MiB, and at least three seconds of a flood.
const KEPT: usize = 1 << 16;
const KEPT_WITH_BYTES: usize = 1 << 11;
const RECENT: Time = 600 * SECOND;
const LATELY: Time = 10 * SECOND;

#[derive(Default)]
pub struct Samples {
    kept: VecDeque<Seen>,
    pub with_bytes: VecDeque<Sample>,
}

fn push<T>(queue: &mut VecDeque<T>, most: usize, item: T) {
    if queue.len() == most {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl Samples {
    pub fn keep(&mut self, sample: Sample, seen: Seen) {
        push(&mut self.kept, KEPT, seen);
        push(&mut self.with_bytes, KEPT_WITH_BYTES, sample);
    }

    pub fn since(&self, start: Time) -> impl Iterator<Item = &Seen> {
        self.kept.iter().filter(move |seen| seen.time > start)
    }

    /// Whether the latest sample of `source` went first for being a repeat.
    pub fn shows_repeat(&self, source: Network, filter: &Filter) -> bool {
        let recent = self.since(filter.maps().now().saturating_sub(LATELY));
        let latest = recent.filter(|seen| source.contains(seen.source.into())).last();
        latest.is_some_and(|seen| seen.repeat.goes_first())
    }

    pub fn drops_of(&self, source: Network, filter: &Filter) -> Vec<RecentDrops> {
        let mut drops = BTreeMap::<_, (u64, Time)>::new();
        for seen in self.since(filter.maps().now().saturating_sub(RECENT)) {
            if seen.outcome.reason.refuses() && source.contains(seen.source.into()) {
                let (packets, last) = drops
                    .entry((seen.outcome.rule, seen.outcome.reason, seen.outcome.observed))
                    .or_default();
                *packets += seen.packets;
                *last = seen.time.max(*last);
            }
        }
        let drops = drops.into_iter().map(|((id, reason, observed), (estimated_packets, last))| {
            RecentDrops {
                rule: name_of(filter.policy(), id),
                reason: reason.name().to_owned(),
                observed,
                estimated_packets,
                last: filter.wanted().clock.timestamp(last),
            }
        });
        drops.collect()
    }
}
