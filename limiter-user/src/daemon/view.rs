//! A snapshot of the engine's state, from which `status` and the metrics are answered.

use super::{interfaces::InterfaceView, settings::Settings};
use crate::{
    api::types::{FeedStatus, InterfaceStatus, Limit, ListSizes, RuleStatus, Status, Traffic},
    clock::{Clock, Timestamp},
    datapath::Maps,
    fleet::{Server, budgets::Shared},
    policy::{
        config::Config,
        name::{InterfaceName, Name},
        overrides::{Override, Overrides},
        rule::Rule,
    },
};
use anyhow::Result;
use limiter_common::{
    outcome::{Count, Outcome, Verdict},
    policy::NO_RULE,
};
use std::{collections::BTreeMap, sync::Arc, time::Instant};

pub struct View {
    pub settings: Arc<Settings>,
    pub overrides: Overrides,
    pub clock: Clock,
    /// The seat of each rule, in order.
    pub seats: Vec<u32>,
    pub interfaces: BTreeMap<InterfaceName, InterfaceView>,
    pub list_sizes: ListSizes,
    pub rates: Rates,
    pub fleet: Option<Arc<Server>>,
    pub shared: Shared,
    pub feeds: Vec<FeedStatus>,
    pub bans: usize,
    /// Why the configuration file is not in force, if it is broken.
    pub stale: Option<String>,
    /// When a reload on trial is undone.
    pub reverts: Option<Timestamp>,
    pub maps: Arc<Maps>,
}

/// One counter, as it is now.
pub struct Reading<'a> {
    pub interface: &'a InterfaceName,
    pub rule: Option<&'a Name>,
    pub outcome: Outcome,
    pub count: Count,
}

impl View {
    /// The configuration with the overrides in force.
    pub fn config(&self) -> Config {
        self.overrides.config_at(&self.settings.config, self.clock.now())
    }

    pub fn active_overrides(&self) -> impl Iterator<Item = &Override> {
        let now = self.clock.now();
        self.overrides.iter().filter(move |item| now.is_before(item.expires))
    }

    pub fn is_healthy(&self) -> bool {
        self.interfaces.values().all(|view| view.filter.is_ok())
    }

    pub fn readings(&self) -> Result<Vec<Reading<'_>>> {
        let mut readings = Vec::new();
        for (interface, view) in &self.interfaces {
            let Some(counters) = &view.counters else { continue };
            let rules = self.settings.config.rules.iter().map(|rule| Some(&rule.name));
            for (rule, &seat) in rules.zip(&self.seats).chain([(None, &NO_RULE)]) {
                let reading = |(outcome, count)| Reading { interface, rule, outcome, count };
                readings.extend(counters.read(seat)?.into_iter().map(reading));
            }
        }
        Ok(readings)
    }

    /// Packets so far by rule, over all interfaces, at the last measured rates.
    pub fn traffic(&self) -> Result<BTreeMap<Option<Name>, Traffic>> {
        let mut traffic = BTreeMap::new();
        for Reading { rule, outcome, count, .. } in self.readings()? {
            let rule = traffic.entry(rule.cloned()).or_insert_with_key(|rule| Traffic {
                passed: 0,
                dropped: 0,
                would_drop: 0,
                ..self.rates.traffic.get(rule).copied().unwrap_or_default()
            });
            match outcome.verdict() {
                Verdict::Pass => rule.passed += count.packets,
                Verdict::Drop => rule.dropped += count.packets,
                Verdict::WouldDrop => rule.would_drop += count.packets,
            }
        }
        Ok(traffic)
    }

    pub fn limits(&self) -> Vec<Limit> {
        let limits_of = |rule: Rule| {
            let limit = |(budget, limit)| {
                let is_over_it = |item: &&Override| {
                    item.setting.rule() == Some(&rule.name) && item.setting.budget() == Some(budget)
                };
                let top = self.active_overrides().filter(is_over_it).last();
                let origin = top.map_or(self.settings.rule_origin, |item| item.origin);
                Limit {
                    rule: rule.name.clone(),
                    budget,
                    limit,
                    origin,
                    expires: top.and_then(|item| item.expires),
                }
            };
            rule.budgets().map(limit).collect::<Vec<_>>()
        };
        self.config().rules.into_iter().flat_map(limits_of).collect()
    }

    pub fn status(&self) -> Result<Status> {
        let (config, traffic) = (self.config(), self.traffic()?);
        let traffic_of = |rule| traffic.get(&rule).copied().unwrap_or_default();
        let interface = |(name, view): (&InterfaceName, &InterfaceView)| InterfaceStatus {
            name: name.clone(),
            filtered: view.filter.is_ok(),
            xdp_mode: view.filter.as_ref().ok().map(|attached| attached.mode),
            problem: view.filter.clone().err(),
            caveats: view.caveats.clone(),
        };
        let rule = |rule: Rule| RuleStatus {
            traffic: traffic_of(Some(rule.name.clone())),
            mode: rule.mode,
            per_source: rule.per_source,
            name: rule.name,
        };
        Ok(Status {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            mode: config.mode,
            interfaces: self.interfaces.iter().map(interface).collect(),
            rules: config.rules.into_iter().map(rule).collect(),
            without_rule: traffic_of(None),
            lists: self.list_sizes,
            fleet: None,
            feeds: self.feeds.clone(),
            bans: self.bans,
            reverts: self.reverts,
            undone: self.settings.is_fallback,
            config_stale: self.stale.clone(),
            warnings: self.settings.overruled_flags(&self.overrides, self.clock.now()),
            overrides: self.active_overrides().cloned().collect(),
            table: self.maps.usage()?,
        })
    }
}

/// Packets a second by rule, between the last two ticks.
#[derive(Clone, Default)]
pub struct Rates {
    measured: Option<Instant>,
    pub traffic: BTreeMap<Option<Name>, Traffic>,
}

impl Rates {
    pub fn advance(&self, view: &View) -> Result<Self> {
        let (now, mut traffic) = (Instant::now(), view.traffic()?);
        for (rule, new) in &mut traffic {
            let Some(then) = self.measured else { break };
            let old = self.traffic.get(rule).copied().unwrap_or_default();
            let rate = |new: u64, old| {
                (new.saturating_sub(old) as f64 / (now - then).as_secs_f64()).round()
            };
            new.passed_per_second = rate(new.passed, old.passed);
            new.dropped_per_second = rate(new.dropped, old.dropped);
            new.would_drop_per_second = rate(new.would_drop, old.would_drop);
        }
        Ok(Self { measured: Some(now), traffic })
    }
}
