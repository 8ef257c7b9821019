//! Hands the counters and samples to all that reads them.

use super::{
    attacks::{AttackList, Attacks},
    busiest::{TroubledService, troubled_services},
    capture::Capture,
    evidence::Evidence,
    intake::Intake,
    learning::Learning,
    rates::Rates,
    samples::Samples,
};
use crate::features::{
    metrics::{Scrape, labels},
    report::Report,
};
use anyhow::Result;
use limiter_api::{
    overload::{Overloaded, Waits},
    status::Status,
    traffic::Top,
};
use limiter_common::time::{SECOND, Time};
use limiter_engine::{Change, Event, Feature, Filter, Occasion, Snapshot};
use limiter_shapes::tunnel_peers::TunnelPeers;
use std::{net::IpAddr, sync::Arc};

/// Over so many seconds, the senders of tunnelled packets are compared.
const PEER_SECONDS: Time = 3;

pub struct Monitor {
    intake: Intake,
    pub samples: Samples,
    pub capture: Capture,
    pub attacks: Attacks,
    pub learning: Learning,
    pub rates: Rates,
    unnamed_peer: Option<String>,
    troubled: Vec<TroubledService>,
    /// Samples that waited for this daemon belong to no second of its own.
    started: Time,
}

impl Monitor {
    pub fn start(filter: &mut Filter) -> Result<Self> {
        Ok(Self {
            intake: Intake::start(filter.maps())?,
            samples: Samples::default(),
            capture: Capture::default(),
            attacks: Attacks::restore(filter),
            learning: Learning::restore(filter),
            rates: Rates::default(),
            unnamed_peer: None,
            troubled: Vec::new(),
            started: Time::MAX,
        })
    }

    pub fn collect(&mut self, filter: &Filter) {
        if self.learning.follow_policy(filter) {
            self.intake.shed_by(self.learning.for_shedding(filter));
        }
        let capture = |sample: &_| self.capture.offer(sample, filter);
        self.samples.collect(self.intake.take(), self.started, capture, |seen| {
            self.learning.observe(seen, filter)
        });
    }

    fn end_second(&mut self, filter: &Filter) -> Result<()> {
        let rates = self.rates.advance(filter)?;
        self.collect(filter);
        self.troubled = troubled_services(&self.samples, filter);
        self.attacks.follow(&Evidence {
            before: &self.rates.traffic,
            after: &rates.traffic,
            seconds: rates.seconds,
            sampled: self.learning.end_second(rates.seconds, filter),
            samples: &self.samples,
            learning: &self.learning,
            troubled: &self.troubled,
            filter,
        });
        self.rates = rates;
        self.intake.shed_by(self.learning.for_shedding(filter));
        let start = filter.maps().now().saturating_sub(PEER_SECONDS * SECOND);
        self.unnamed_peer = TunnelPeers::of_samples(self.samples.since(start))
            .warning(PEER_SECONDS as f64, filter.config());
        Ok(())
    }

    pub fn report(&self) -> Summary {
        let attacks = self.attacks.listing().clone();
        let (rates, unnamed_peer) = (self.rates.clone(), self.unnamed_peer.clone());
        Summary { rates, attacks, unnamed_peer, troubled: self.troubled.clone() }
    }
}

impl Feature for Monitor {
    /// The counters of a rule go with its name, so they are read before it can change.
    fn prepare(&mut self, _: &mut Change, _: Occasion, filter: &mut Filter) -> Result<()> {
        filter.snapshot().traffic().iter().for_each(|traffic| self.attacks.count(traffic));
        Ok(())
    }

    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        match event {
            Event::Attached => {
                self.collect(filter);
                self.rates = self.rates.advance(filter)?;
                self.started = filter.maps().now();
            }
            Event::Tick => self.end_second(filter)?,
            Event::Stopping => {
                self.learning.save(filter);
                self.attacks.save();
            }
            Event::Started => self.collect(filter),
            Event::Reconfigured => {}
        }
        Ok(())
    }
}

pub struct Summary {
    rates: Rates,
    pub attacks: Arc<AttackList>,
    unnamed_peer: Option<String>,
    troubled: Vec<TroubledService>,
}

impl Summary {
    fn name_busiest(&self, service: &str, address: Option<IpAddr>, waits: &mut Option<Waits>) {
        let found =
            self.troubled.iter().find(|it| it.name == service && Some(it.address) == address);
        if let Some((found, waits)) = found.zip(waits.as_mut()) {
            waits.busiest_sources.clone_from(&found.waits.busiest_sources);
            waits.busiest_subnets.clone_from(&found.waits.busiest_subnets);
        }
    }

    fn name_busiest_of(&self, overloads: &mut [Overloaded]) {
        overloads
            .iter_mut()
            .for_each(|it| self.name_busiest(&it.service, it.address, &mut it.waits));
    }
}

impl Report for Summary {
    fn add_to_status(&self, status: &mut Status) {
        let rules =
            status.rules.iter_mut().map(|rule| (Some(rule.name.clone()), &mut rule.traffic));
        for (rule, traffic) in rules.chain([(None, &mut status.without_rule)]) {
            traffic.rates = self.rates.traffic.get(&rule).copied().unwrap_or_default().rates;
        }
        status.warnings.extend(self.unnamed_peer.clone());
        self.name_busiest_of(&mut status.overloads);
        for slow in &mut status.slow_services {
            self.name_busiest(&slow.service, slow.address, &mut slow.waits);
        }
    }

    fn add_to_top(&self, top: &mut Top) {
        self.name_busiest_of(&mut top.overloads);
    }

    fn add_to_scrape(&self, scrape: &mut Scrape, filter: &Snapshot) -> Result<()> {
        let rules = filter.settings.config.rules.iter().map(|rule| Some(rule.name.clone()));
        let series = rules.chain([None]).map(|rule| {
            let is_attacked =
                self.attacks.attacks.iter().any(|it| it.ended.is_none() && it.rule == rule);
            (labels!(rule = rule.as_deref().unwrap_or("")), is_attacked.into())
        });
        scrape.add("attack", "1 during an attack, whether its packets are dropped or pass", series);
        Ok(())
    }
}
