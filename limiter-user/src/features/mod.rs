//! The parts of the daemon that have state. Each alters the policy only by handing the filter a change.

mod background;
pub mod bans;
pub mod expiry;
pub mod feeds;
pub mod fleet;
mod geo;
pub mod history;
mod known_sources;
mod link;
pub mod metrics;
pub mod notify;
mod overload;
mod replies;
mod report;
pub mod reports;
mod retry;
pub mod sockets;
pub mod traffic;
mod wall_clock;

use anyhow::Result;
use limiter_engine::{Feature, Filter};
use reports::Reports;

pub struct Features {
    wall_clock: wall_clock::Inherited,
    pub traffic: traffic::Monitor,
    links: link::Links,
    pub notifier: notify::Notifier,
    pub feeds: feeds::Feeds,
    geo: geo::Geo,
    pub bans: bans::Bans,
    pub sockets: sockets::OwnSockets,
    replies: replies::Upkeep,
    overload: overload::Lookout,
    pub known_sources: known_sources::Saver,
    expiry: expiry::Expiry,
    pub fleet: fleet::member::Member,
}

impl limiter_engine::Features for Features {
    type Reports = Reports;

    fn start(filter: &mut Filter) -> Result<Self> {
        let lookout = overload::Lookout::start(filter)?;
        Ok(Self {
            wall_clock: wall_clock::Inherited::read(filter)?,
            traffic: traffic::Monitor::start(filter, lookout.clone())?,
            links: Default::default(),
            notifier: notify::Notifier::read(filter)?,
            feeds: feeds::Feeds::start(filter)?,
            geo: Default::default(),
            bans: bans::Bans::restore(filter)?,
            sockets: Default::default(),
            replies: Default::default(),
            overload: lookout,
            known_sources: known_sources::Saver::start(filter),
            expiry: expiry::Expiry,
            fleet: Default::default(),
        })
    }

    fn in_order(&mut self) -> impl IntoIterator<Item = &mut dyn Feature> {
        [
            // First, since the others compare times with the clock that this one corrects.
            &mut self.wall_clock as &mut dyn Feature,
            // Before any that may remove a rule, whose counters go with it.
            &mut self.traffic,
            &mut self.links,
            &mut self.notifier,
            &mut self.feeds,
            &mut self.geo,
            &mut self.bans,
            &mut self.sockets,
            &mut self.replies,
            &mut self.overload,
            &mut self.known_sources,
            &mut self.expiry,
            &mut self.fleet,
        ]
    }

    fn reports(&self, filter: &Filter) -> Reports {
        Reports {
            traffic: self.traffic.report(),
            links: self.links.report(),
            feeds: self.feeds.report(filter),
            geo: self.geo.report(filter),
            bans: self.bans.report(),
            replies: self.replies.report(),
            overload: self.overload.clone(),
            fleet: self.fleet.report(filter),
        }
    }
}
