//! The state after the engine's last job, from which `status` and the metrics are answered.

use crate::{followed::InterfaceView, settings::Settings};
use anyhow::Result;
use limiter_api::status::{ListSizes, Traffic};
use limiter_common::outcome::{
    ChallengeCounts, Challenged, Count, Outcome, Reason, RuleId, Verdict,
};
use limiter_datapath::Maps;
use limiter_policy::{
    clock::{Clock, Timestamp},
    config::Config,
    entry::Origin,
    name::{InterfaceName, Name},
    overrides::{Override, Overrides},
    rule::{Challenge, Rule},
};
use std::{collections::BTreeMap, sync::Arc};

pub struct View<Reports> {
    /// Set once each interface has had its first turn.
    pub has_started: bool,
    pub filter: Snapshot,
    pub reports: Reports,
}

/// The filter's own part. Its counters and tables are read when they are asked for.
pub struct Snapshot {
    /// With the added rules.
    pub settings: Arc<Settings>,
    /// The origins of the rules that were added by command. They come first.
    pub added_rules: Vec<Origin>,
    pub overrides: Overrides,
    pub clock: Clock,
    /// In the order of the rules.
    pub rule_ids: Vec<RuleId>,
    pub interfaces: BTreeMap<InterfaceName, InterfaceView>,
    /// Set while some wait for their turn to be attached.
    pub is_attaching: bool,
    pub attach_failure: Option<String>,
    pub list_sizes: ListSizes,
    pub stale: Option<String>,
    /// When a reload on trial is undone.
    pub reverts: Option<Timestamp>,
    pub maps: Arc<Maps>,
}

/// One counter, as it is now.
pub struct CounterReading<'a> {
    pub interface: &'a InterfaceName,
    pub rule: Option<&'a Name>,
    pub outcome: Outcome,
    pub count: Count,
}

pub type TrafficByRule = BTreeMap<Option<Name>, Traffic>;

impl Snapshot {
    /// The configuration with the overrides in force.
    pub fn config(&self) -> Config {
        self.overrides.config_at(&self.settings.config, self.clock.now())
    }

    pub fn origin_of_rule(&self, position: usize) -> Origin {
        let is_builtin = position + self.settings.builtin_rules >= self.settings.config.rules.len();
        let of_file = if is_builtin { Origin::Builtin } else { self.settings.rule_origin };
        self.added_rules.get(position).copied().unwrap_or(of_file)
    }

    pub fn active_overrides(&self) -> impl Iterator<Item = &Override> {
        let now = self.clock.now();
        self.overrides.iter().filter(move |item| now.is_before(item.expires))
    }

    pub fn readings(&self) -> Result<Vec<CounterReading<'_>>> {
        let mut readings = Vec::new();
        for (interface, view) in &self.interfaces {
            let Some(counters) = &view.counters else { continue };
            for (rule, id) in self.rules() {
                let rule = rule.map(|rule| &rule.name);
                let reading = |(outcome, count)| CounterReading { interface, rule, outcome, count };
                readings.extend(counters.read(id)?.into_iter().map(reading));
            }
        }
        Ok(readings)
    }

    /// Each rule, and then the packets that reach none.
    fn rules(&self) -> impl Iterator<Item = (Option<&Rule>, RuleId)> {
        let rules = self.settings.config.rules.iter().map(Some);
        rules.zip(self.rule_ids.iter().copied()).chain([(None, RuleId::NONE)])
    }

    /// For each rule that has a challenge, or under which an overload has sent one.
    pub fn challenges(&self) -> Result<BTreeMap<Option<&Name>, ChallengeCounts>> {
        let mut all = BTreeMap::new();
        for (rule, id) in self.rules() {
            let sums = self.maps.challenged.read(id)?;
            if sums != [0; _] || rule.is_some_and(|rule| rule.challenge() != Challenge::None) {
                all.insert(rule.map(|rule| &rule.name), sums);
            }
        }
        Ok(all)
    }

    /// Packets so far, over all interfaces. The rates are left at zero.
    pub fn traffic(&self) -> Result<TrafficByRule> {
        let mut traffic = TrafficByRule::new();
        for CounterReading { rule, outcome, count, .. } in self.readings()? {
            let rule = traffic.entry(rule.cloned()).or_default();
            rule.bytes += count.bytes;
            if outcome.reason == Reason::Established {
                rule.passed_as_established += count.packets;
            }
            match outcome.verdict() {
                Verdict::Pass => rule.passed += count.packets,
                Verdict::Drop => rule.dropped += count.packets,
                Verdict::WouldDrop => rule.would_drop += count.packets,
            }
        }
        for (name, counts) in self.challenges()? {
            let rule = traffic.entry(name.cloned()).or_default();
            rule.challenges_sent = counts[Challenged::Sent as usize];
            rule.challenges_answered = counts[Challenged::Answered as usize];
        }
        Ok(traffic)
    }
}
