//! What the features show of their state. It is read without waiting for the engine.

use super::{bans, feeds, fleet, geo, link, overload, replies, report::Report, traffic};
use anyhow::{Context, Result};

pub type View = limiter_engine::View<Reports>;

pub struct Reports {
    pub traffic: traffic::Summary,
    pub links: link::Links,
    pub feeds: feeds::Statuses,
    pub geo: geo::State,
    pub bans: bans::InForce,
    pub replies: replies::Paths,
    pub overload: overload::Lookout,
    pub fleet: Option<fleet::member::Joined>,
}

impl Reports {
    pub fn joined(&self) -> Result<&fleet::member::Joined> {
        self.fleet.as_ref().context("--fleet needs a [fleet] table in the configuration")
    }

    pub fn all(&self) -> impl Iterator<Item = &dyn Report> {
        let Self { traffic, links, feeds, geo, bans, replies, overload, fleet } = self;
        // `traffic` adds to what `overload` has told.
        let always: [&dyn Report; _] = [overload, traffic, links, feeds, geo, bans, replies];
        always.into_iter().chain(fleet.iter().map(|joined| joined as &dyn Report))
    }
}
