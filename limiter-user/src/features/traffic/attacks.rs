//! Logs one line when a rule starts to refuse a lot, and one when that ends.

use crate::{
    api::{traffic::Top, types::Traffic},
    engine::TrafficByRule,
    policy::name::Name,
};
use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};
use tracing::{info, warn};

/// Refused packets a second. The gap keeps a rate near the threshold from flapping.
const BEGINS: f64 = 100.0;
const GOES_ON: f64 = 50.0;
const QUIET: Duration = Duration::from_secs(5);
const NAMED_SOURCES: usize = 5;

struct Attack {
    began: Instant,
    last_seen: Instant,
    /// The rule's counters when they were last read.
    latest: Traffic,
    totals: Traffic,
    peak_per_second: f64,
}

#[derive(Default)]
pub struct Attacks(BTreeMap<Option<Name>, Attack>);

impl Attacks {
    /// Adds up step by step, since counters vanish with their rule or interface.
    pub fn count(&mut self, readings: &TrafficByRule) {
        for (rule, Attack { latest, totals, .. }) in &mut self.0 {
            let now = readings.get(rule).copied().unwrap_or_default();
            totals.passed += now.passed.saturating_sub(latest.passed);
            totals.dropped += now.dropped.saturating_sub(latest.dropped);
            totals.would_drop += now.would_drop.saturating_sub(latest.would_drop);
            *latest = now;
        }
    }
    pub fn follow(
        &mut self,
        before: &TrafficByRule,
        after: &TrafficByRule,
        top: impl Fn(Option<&Name>) -> Top,
    ) {
        let now = Instant::now();
        for (rule, &traffic) in after {
            let per_second = traffic.dropped_per_second + traffic.would_drop_per_second;
            if let Some(attack) = self.0.get_mut(rule) {
                attack.peak_per_second = per_second.max(attack.peak_per_second);
                if per_second >= GOES_ON {
                    attack.last_seen = now;
                }
            } else if per_second >= BEGINS {
                let top = top(rule.as_ref());
                let sources = top
                    .sources
                    .iter()
                    .filter(|talker| talker.flow.refused() > 0.0)
                    .take(NAMED_SOURCES);
                let top_sources =
                    sources.map(|talker| talker.source.to_string()).collect::<Vec<_>>().join(" ");
                warn!(
                    rule = rule.as_deref().unwrap_or(""),
                    per_second,
                    top_sources,
                    no_dominant_source = top.no_dominant_source,
                    "attack began"
                );
                let before = before.get(rule).copied().unwrap_or_default();
                self.0.insert(
                    rule.clone(),
                    Attack {
                        began: now,
                        last_seen: now,
                        latest: before,
                        totals: Traffic::default(),
                        peak_per_second: per_second,
                    },
                );
            }
        }
        self.count(after);
        for (rule, Attack { began, last_seen, totals, peak_per_second, .. }) in
            self.0.extract_if(.., |_, attack| now - attack.last_seen >= QUIET)
        {
            info!(
                rule = rule.as_deref().unwrap_or(""),
                seconds = (last_seen - began).as_secs() + 1,
                dropped = totals.dropped,
                would_drop = totals.would_drop,
                passed = totals.passed,
                peak_per_second,
                "attack ended"
            );
        }
    }
}
