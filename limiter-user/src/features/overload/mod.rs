//! Tells of what is short of room, and gives the program the signs that it cannot read by itself.
//! The program does all the refusing.

mod conntrack;
mod lookout;
mod situation;
mod tcp;

pub use lookout::Lookout;

use crate::features::{
    metrics::{Scrape, labels},
    report::Report,
};
use anyhow::Result;
use limiter_api::{status::Status, traffic::Top};
use limiter_engine::{Event, Feature, Filter, Snapshot};

impl Feature for Lookout {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        // A rule that is added may be the first to look for an overload.
        if event != Event::Stopping {
            self.configure(filter.config().seeks_overload(), filter.wanted().clock);
        }
        Ok(())
    }
}

impl Report for Lookout {
    fn add_to_status(&self, status: &mut Status) {
        let situation = self.situation();
        status.warnings.extend(situation.warnings());
        (status.overloads, status.slow_services) = (situation.overloads, situation.slow);
    }

    fn add_to_top(&self, top: &mut Top) {
        top.overloads = self.situation().overloads;
    }

    fn add_to_scrape(&self, scrape: &mut Scrape, _: &Snapshot) -> Result<()> {
        let situation = self.situation();
        // Sockets on several addresses may share a port, and so a series.
        let taken = |name: &String| {
            let own = situation.overloads.iter().filter(|it| it.service == *name);
            own.map(|it| it.packets_per_second).reduce(|sum, rate| sum + rate)
        };
        let names = || situation.watched.iter();
        scrape.add(
            "overload",
            "1 while a service or the host has no room for all that comes, since its load has grown",
            names().map(|name| (labels!(service = name), taken(name).is_some().into())),
        );
        scrape.add(
            "overload_packets_per_second",
            "What it is seen to take meanwhile",
            names().filter_map(|name| Some((labels!(service = name), taken(name)?))),
        );
        let wait = |name: &String| {
            let held = situation.overloads.iter().map(|it| (&it.service, it.waits.as_ref()));
            let all = held.chain(situation.slow.iter().map(|it| (&it.service, it.waits.as_ref())));
            all.filter(|it| it.0 == name).filter_map(|it| Some(it.1?.wait_seconds)).reduce(f64::max)
        };
        scrape.add(
            "service_wait_seconds",
            "How long requests wait for a TCP service that is overloaded or slow",
            names().filter_map(|name| Some((labels!(service = name), wait(name)?))),
        );
        let is_slow = |name: &String| situation.slow.iter().any(|it| it.service == *name);
        scrape.add(
            "service_slow",
            "1 while a service is short of room, and refusing would not help",
            names().map(|name| (labels!(service = name), is_slow(name).into())),
        );
        Ok(())
    }
}
