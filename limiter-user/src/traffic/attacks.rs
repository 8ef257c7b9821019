//! Logs one line when a rule starts to refuse a lot, and one when that ends.

use crate::{
    api::{sightings::Top, types::Traffic},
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

/// Traffic by rule.
type Readings = BTreeMap<Option<Name>, Traffic>;

struct Attack {
    began: Instant,
    last_seen: Instant,
    before: Traffic,
    latest: Traffic,
    peak_per_second: f64,
}

#[derive(Default)]
pub struct Attacks(BTreeMap<Option<Name>, Attack>);

impl Attacks {
    pub fn follow(
        &mut self,
        before: &Readings,
        after: &Readings,
        top: impl Fn(Option<&Name>) -> Top,
    ) {
        let now = Instant::now();
        for (rule, &traffic) in after {
            let per_second = traffic.dropped_per_second + traffic.would_drop_per_second;
            if let Some(attack) = self.0.get_mut(rule) {
                (attack.latest, attack.peak_per_second) =
                    (traffic, per_second.max(attack.peak_per_second));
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
                        before,
                        latest: traffic,
                        peak_per_second: per_second,
                    },
                );
            }
        }
        for (rule, Attack { began, last_seen, before, latest, peak_per_second }) in
            self.0.extract_if(.., |_, attack| now - attack.last_seen >= QUIET)
        {
            info!(
                rule = rule.as_deref().unwrap_or(""),
                seconds = (last_seen - began).as_secs() + 1,
                dropped = latest.dropped.saturating_sub(before.dropped),
                would_drop = latest.would_drop.saturating_sub(before.would_drop),
                passed = latest.passed.saturating_sub(before.passed),
                peak_per_second,
                "attack ended"
            );
        }
    }
}
