//! Learns each rule's normal traffic, and keeps it over a restart.

use anyhow::Result;
use limiter_common::outcome::RuleId;
use limiter_compile::id_of;
use limiter_engine::Filter;
use limiter_policy::{name::Name, rule::Rule};
use limiter_shapes::{Learner, Normal, Second, Seen};
use limiter_store::sealed;
use limiter_suggest::Survey;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, mem::take, path::PathBuf};
use tracing::warn;

/// Seconds between saves, which come sooner at first.
const SAVE_INTERVAL: u64 = 600;
const FIRST_SAVE: u64 = 16;

/// A rule starts afresh if it comes to match other packets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Identity {
    name: Option<Name>,
    matches: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    rules: Vec<(Identity, Normal)>,
    survey: Survey,
}

pub struct Learning {
    rules: BTreeMap<RuleId, (Identity, Learner)>,
    /// Saved normal traffic, which waits for the first policy.
    stored: Vec<(Identity, Normal)>,
    /// The serial number of the policy which `rules` follows.
    serial: Option<u64>,
    pub survey: Survey,
    ticks: u64,
    has_news: bool,
}

fn path(filter: &Filter) -> PathBuf {
    filter.config().state_dir.join("normal-traffic")
}

impl Learning {
    pub fn restore(filter: &Filter) -> Self {
        let stored = path(filter).exists().then(|| sealed::read_json(&path(filter)));
        let Stored { rules, survey } = stored
            .and_then(|read| {
                read.inspect_err(|error| {
                    warn!(cause = format!("{error:#}"), "learning normal traffic anew")
                })
                .ok()
            })
            .unwrap_or_default();
        Self {
            rules: BTreeMap::new(),
            stored: rules,
            serial: None,
            survey,
            ticks: 0,
            has_news: false,
        }
    }

    pub fn save(&mut self, filter: &Filter) {
        if !take(&mut self.has_news) {
            return;
        }
        let rules = self
            .rules
            .values()
            .map(|(identity, learner)| (identity.clone(), learner.normal.clone()));
        let stored = Stored { rules: rules.collect(), survey: self.survey.clone() };
        if let Err(error) = sealed::write_json(&path(filter), &stored) {
            warn!(cause = format!("{error:#}"), "a restart would forget what traffic is normal");
        }
    }

    /// Learning begins anew.
    pub fn forget(&mut self, filter: &Filter) -> Result<()> {
        self.rules.values_mut().for_each(|(_, learner)| *learner = Learner::new(Normal::default()));
        (self.survey, self.ticks, self.has_news) = (Survey::default(), 0, false);
        sealed::erase(&path(filter))
    }

    /// Says whether the policy is another than at the last call.
    pub fn follow_policy(&mut self, filter: &Filter) -> bool {
        let policy = filter.policy();
        if self.serial.replace(policy.serial) == Some(policy.serial) {
            return false;
        }
        let stored = take(&mut self.stored)
            .into_iter()
            .map(|(identity, normal)| (identity, Learner::new(normal)));
        let mut earlier: Vec<_> = take(&mut self.rules).into_values().chain(stored).collect();
        let named = filter.config().rules.iter().filter_map(|rule| {
            let identity =
                Identity { name: Some(rule.name.clone()), matches: rule.matches_in_words() };
            Some((id_of(policy, &rule.name)?, identity))
        });
        for (id, identity) in named.chain([(RuleId::NONE, Identity::default())]) {
            let kept = earlier.extract_if(.., |(old, _)| *old == identity).next();
            self.rules
                .insert(id, kept.unwrap_or_else(|| (identity, Learner::new(Normal::default()))));
        }
        true
    }

    pub fn observe(&mut self, seen: Seen, filter: &Filter) {
        if let Some((_, learner)) = self.rules.get_mut(&seen.outcome.rule) {
            learner.observe(seen, || {
                let source = filter.policy().hash_source(seen.source);
                filter.maps().known.record(source, &seen.time.into())
            });
        }
    }

    /// The normal traffic of each rule that chooses among strangers.
    pub fn for_shedding(&self, filter: &Filter) -> BTreeMap<RuleId, Normal> {
        let shedding = self.rules.iter().filter(|(_, (identity, _))| {
            let rule = identity.name.as_ref().and_then(|name| filter.config().rule(name));
            rule.is_none_or(Rule::chooses_among_strangers)
        });
        shedding.map(|(&id, (_, learner))| (id, learner.normal.clone())).collect()
    }

    pub fn end_second(&mut self, seconds: f64, filter: &Filter) -> BTreeMap<RuleId, Second> {
        let ended =
            self.rules.iter_mut().map(|(&id, (_, learner))| (id, learner.end_second(seconds)));
        let ended: BTreeMap<_, _> = ended.collect();
        for seen in ended.values().flat_map(|second| &second.learned) {
            let source = filter.policy().source_of(seen.source);
            self.survey.add(
                seen.shape.kind.into(),
                seen.shape.destination_port,
                source,
                seen.packets,
            );
            self.has_news = true;
        }
        self.survey.end_second();
        self.survey.seconds += 1;
        self.ticks += 1;
        let is_early =
            (FIRST_SAVE..SAVE_INTERVAL).contains(&self.ticks) && self.ticks.is_power_of_two();
        if is_early || self.ticks.is_multiple_of(SAVE_INTERVAL) {
            self.save(filter);
        }
        ended
    }

    pub fn normal(&self, id: RuleId) -> Option<&Normal> {
        self.rules.get(&id).map(|(_, learner)| &learner.normal)
    }

    pub fn all_normal(&self) -> impl Iterator<Item = &Normal> {
        self.rules.values().map(|(_, learner)| &learner.normal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stored_format_opens_whole() {
        for (format, has_first_packets) in [(1, false), (2, true)] {
            let folder = env!("CARGO_MANIFEST_DIR");
            let path = format!("{folder}/../tests/stores/learned-{format}/normal-traffic");
            let Stored { rules, .. } = sealed::read_json(path.as_ref()).unwrap();
            let (_, normal) = rules.iter().find(|(identity, _)| identity.name.is_some()).unwrap();
            assert!(normal.is_ready());
            assert_eq!(normal.first_packets.len() > 100, has_first_packets);
        }
    }
}
