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
    history::Recorder,
    metrics::{Scrape, labels},
    overload::Lookout,
    report::Report,
};
use anyhow::Result;
use limiter_api::{
    attacks::Kind,
    history::Fate,
    overload::{Overloaded, Waits},
    status::{LatestAttack, Status},
    traffic::Top,
};
use limiter_common::time::{SECOND, Time};
use limiter_engine::{Change, Event, Feature, Filter, Occasion, Snapshot};
use limiter_policy::units::Period;
use limiter_shapes::tunnel_peers::TunnelPeers;
use std::{collections::VecDeque, net::IpAddr, sync::Arc};

/// Over so many seconds, the senders of tunnelled packets are compared.
const PEER_SECONDS: Time = 3;
const LAST_SECONDS: usize = 300;

pub struct Monitor {
    intake: Intake,
    pub samples: Samples,
    pub capture: Capture,
    pub attacks: Attacks,
    pub learning: Learning,
    pub rates: Rates,
    pub history: Recorder,
    /// Passed and refused packets a second, the newest first.
    pub last_seconds: VecDeque<[f64; 2]>,
    lookout: Lookout,
    unnamed_peer: Option<String>,
    troubled: Vec<TroubledService>,
    /// Samples that waited for this daemon belong to no second of its own.
    started: Time,
}

impl Monitor {
    pub fn start(filter: &mut Filter, lookout: Lookout) -> Result<Self> {
        Ok(Self {
            intake: Intake::start(filter.maps())?,
            samples: Samples::default(),
            capture: Capture::default(),
            attacks: Attacks::restore(filter),
            learning: Learning::restore(filter),
            rates: Rates::default(),
            history: Recorder::default(),
            last_seconds: VecDeque::new(),
            lookout,
            unnamed_peer: None,
            troubled: Vec::new(),
            started: Time::MAX,
        })
    }

    pub fn collect(&mut self, filter: &Filter) {
        if self.learning.follow_policy(filter) {
            self.intake.shed_by(self.learning.for_shedding(filter));
        }
        self.history.take_untold(filter);
        for (sample, seen) in self.intake.take() {
            self.capture.offer(&sample, seen, filter);
            let Some(seen) = seen else { continue };
            self.history.observe(&seen, sample.is_news.is_set(), filter);
            if sample.weight != 0 {
                self.samples.keep(sample, seen);
            }
            if sample.weight != 0 && seen.time >= self.started {
                self.learning.observe(seen, filter);
            }
        }
    }

    pub fn fate(&mut self, address: IpAddr, since: Option<Period>, filter: &Filter) -> Fate {
        self.collect(filter);
        let (samples, attacks) = (self.samples.since(0), &self.attacks.listing().attacks);
        self.history.fate(address, since, samples, attacks, filter)
    }

    /// Erases the samples, the normal traffic, the reports and each source's drops. Says how many reports
    /// and sources there were.
    pub fn forget(&mut self, filter: &Filter) -> Result<[usize; 2]> {
        self.collect(filter);
        (self.samples, self.troubled) = Default::default();
        let (normal, reports) = (self.learning.forget(filter), self.attacks.forget());
        self.intake.shed_by(self.learning.for_shedding(filter));
        let sources = self.history.forget_sources(filter);
        normal.and(Ok([reports?, sources?]))
    }

    fn end_second(&mut self, filter: &Filter) -> Result<()> {
        let rates = self.rates.advance(filter)?;
        self.collect(filter);
        self.troubled = troubled_services(&self.samples, filter);
        let overloads = &self.lookout.situation().overloads;
        self.history.end_second([&self.rates.traffic, &rates.traffic], overloads, filter);
        self.last_seconds.push_front(rates.passed_and_refused());
        self.last_seconds.truncate(LAST_SECONDS);
        self.attacks.follow(&Evidence {
            before: &self.rates.traffic,
            after: &rates.traffic,
            seconds: rates.seconds,
            sampled: self.learning.end_second(rates.seconds, filter),
            samples: &self.samples,
            learning: &self.learning,
            troubled: &self.troubled,
            overloads,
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
                self.history.begin(&self.rates.traffic, filter);
            }
            Event::Tick => self.end_second(filter)?,
            Event::Stopping => {
                self.learning.save(filter);
                self.attacks.save();
                self.collect(filter);
                let rates = self.rates.advance(filter).unwrap_or_else(|_| self.rates.clone());
                self.history.end_second([&self.rates.traffic, &rates.traffic], &[], filter);
                self.history.end(filter);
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
        let floods = self.attacks.attacks.iter().filter(|it| it.kind == Kind::Flood);
        let latest = floods.max_by_key(|it| (it.ended.is_none(), it.ended, it.id));
        status.latest_attack = latest.map(|it| LatestAttack {
            id: it.id,
            service: it.service.clone(),
            began: it.began,
            ended: it.ended,
        });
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
                self.attacks.attacks.iter().any(|it| it.is_ongoing_flood() && it.rule == rule);
            (labels!(rule = rule.as_deref().unwrap_or("")), is_attacked.into())
        });
        scrape.add("attack", "1 during a flood, whether its packets are dropped or pass", series);
        Ok(())
    }
}
