//! Gives challenges and rejections what the program cannot find by itself, and reports on them.

use crate::features::{
    metrics::{Scrape, labels},
    report::Report,
};
use anyhow::Result;
use limiter_api::status::Status;
use limiter_common::outcome::Challenged;
use limiter_engine::{Change, Durability, Event, Feature, Filter, Occasion, Snapshot};
use limiter_host::{
    paced::Paced,
    replies::{self, ReplyPaths},
};
use limiter_policy::{config::Config, text::log_warnings};

#[derive(Default)]
pub struct Upkeep {
    asked: Paced<ReplyPaths>,
    latest: ReplyPaths,
}

impl Upkeep {
    fn find_paths(&mut self, config: &Config) -> Result<()> {
        let paths = self.asked.get(|| replies::find_paths(config, &config.interfaces))?;
        let news = paths.obstacles.iter().filter(|it| !self.latest.obstacles.contains(it));
        log_warnings(&Vec::from_iter(news.map(|(_, obstacle)| obstacle.to_string())));
        self.latest = paths;
        Ok(())
    }

    pub fn report(&self) -> Paths {
        Paths(self.latest.clone())
    }
}

impl Feature for Upkeep {
    fn prepare(&mut self, change: &mut Change, _: Occasion, _: &mut Filter) -> Result<()> {
        self.asked = Paced::default();
        // A failure must not hold up the change. The next tick tries again, and reports it.
        self.find_paths(&change.wanted.settings.config).ok();
        change.wanted.unanswered = self.latest.unanswered.clone();
        Ok(())
    }

    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        filter.maps().rotate_secrets()?;
        if event == Event::Tick {
            self.find_paths(filter.config())?;
            if self.latest.unanswered != filter.wanted().unanswered {
                let mut wanted = filter.wanted().clone();
                wanted.unanswered = self.latest.unanswered.clone();
                filter.commit(Change::to(wanted), Durability::StoredLater)?;
            }
        }
        Ok(())
    }
}

pub struct Paths(ReplyPaths);

impl Report for Paths {
    fn add_to_status(&self, status: &mut Status) {
        for interface in &mut status.interfaces {
            let own = self.0.obstacles.iter().filter(|(name, _)| *name == interface.name);
            interface.caveats.extend(own.map(|(_, obstacle)| obstacle.to_string()));
        }
    }

    fn add_to_scrape(&self, scrape: &mut Scrape, filter: &Snapshot) -> Result<()> {
        let mut series = Vec::new();
        for (rule, counts) in filter.challenges()? {
            series.extend(Challenged::ALL.map(|result| {
                (
                    labels!(rule = rule.map_or("", |name| name), result = result.name()),
                    counts[result as usize] as f64,
                )
            }));
        }
        scrape.add(
            "challenges_total",
            "Challenges to prove an address, by what became of them",
            series,
        );
        Ok(())
    }
}
