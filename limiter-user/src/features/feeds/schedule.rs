//! Keeps the feeds' copies in step with the configuration, and says when each is due.

use super::{copies::Copies, download::Version, fetch::Fresh, pauses::Pauses, refusals::Refusals};
use crate::features::{
    metrics::{Scrape, labels},
    report::Report,
};
use anyhow::{Context, Result, bail, ensure};
use limiter_api::{feeds::FeedStatus, reply::Done, status::Status};
use limiter_engine::{Change, Durability, Event, Feature, Filter, Occasion, Snapshot};
use limiter_policy::{errors::Fixable, feed::Feed, name::Name};
use std::{collections::BTreeMap, time::Instant};
use tracing::{info, warn};

pub struct Feeds {
    copies: Copies,
    /// The copies for a change of configuration that is not in force yet.
    prepared: Option<Copies>,
    attempts: BTreeMap<Name, Attempts>,
    pauses: Pauses,
    refusals: Refusals,
}

/// How fetching a feed has gone since the daemon started.
#[derive(Default)]
struct Attempts {
    identity: String,
    started: Option<Instant>,
    is_running: bool,
    failures: u64,
    problem: Option<String>,
}

/// A fetch that has been started.
pub struct Fetch {
    pub feed: Feed,
    pub known: Version,
    started: Instant,
}

impl Feeds {
    pub fn start(filter: &mut Filter) -> Result<Self> {
        let feeds = Self {
            copies: Copies::read(filter.store())?,
            prepared: None,
            attempts: BTreeMap::new(),
            pauses: Pauses::read(filter.store())?,
            refusals: Refusals::read(filter.store())?,
        };
        let copies = feeds.protected_copies(&filter.change(), filter)?;
        Ok(Self { copies, ..feeds })
    }

    /// Addresses come and go, often after the daemon has started.
    fn protected_copies(&self, change: &Change, filter: &mut Filter) -> Result<Copies> {
        let mut copies = self.copies.clone();
        if change.wanted.settings.config.feeds.iter().any(Feed::is_guarded) {
            copies.protect(filter.guard().protected_networks()?);
        }
        Ok(copies)
    }

    fn apply(
        &mut self,
        copies: Copies,
        mut change: Change,
        filter: &mut Filter,
    ) -> Result<Vec<String>> {
        copies.put_into(&mut change);
        filter.commit(change, Durability::Stored).inspect(|_| self.copies = copies)
    }

    pub fn is_due(&self, feed: &Feed, filter: &Filter) -> bool {
        let attempts = self.attempts.get(&feed.name).filter(|it| it.identity == feed.identity());
        !attempts.is_some_and(|attempts| attempts.is_running)
            && !self.pauses.holds_back(feed, filter.now())
            && (self.pauses.has_failed(feed) || !self.copies.is_current(feed, filter.now()))
    }

    pub fn start_fetch(&mut self, feed: &Feed, filter: &Filter) -> Result<Fetch> {
        if let Some(until) = self.pauses.demanded_until(feed, filter.now()) {
            bail!("feed {}: its server has asked for no request before {until}", feed.name);
        }
        let started = Instant::now();
        let attempts = self.attempts.entry(feed.name.clone()).or_default();
        attempts.identity = feed.identity();
        attempts.started = Some(started);
        attempts.is_running = true;
        Ok(Fetch { feed: feed.clone(), known: self.copies.version(feed), started })
    }

    /// With `accepts`, a download replaces the copy even if it is in doubt.
    pub fn finish_fetch(
        &mut self,
        Fetch { feed, started, .. }: Fetch,
        fetched: Result<Option<Fresh>>,
        accepts: bool,
        filter: &mut Filter,
    ) -> Result<Done> {
        let name = &feed.name;
        let attempts = self.attempts.entry(name.clone()).or_default();
        ensure!(
            attempts.started == Some(started),
            "feed {name}: a later refresh has overtaken this one"
        );
        attempts.is_running = false;
        let is_configured =
            filter.config().feeds.iter().any(|configured| configured.identity() == feed.identity());
        ensure!(is_configured, "feed {name}: it is no longer configured");
        self.refusals
            .edit(&filter.config().feeds, filter.store(), |all| all.note(&feed, &fetched))?;
        let is_new = matches!(&fetched, Ok(Some(fresh)) if self.copies.would_change(&feed, fresh));
        let result = fetched.and_then(|fresh| {
            if let Some(doubt) =
                fresh.as_ref().filter(|_| !accepts).and_then(|it| self.copies.doubt(&feed, it))
            {
                let fix = format!("limiter feed refresh {name} --accept, if it is right");
                bail!(Fixable::new(format!("the download is not used: {doubt}"), fix));
            }
            let mut copies = self.copies.clone();
            let mut change = filter.change();
            copies.update(&feed, fresh, &mut change);
            self.apply(copies, change, filter)
        });
        let attempts = self.attempts.entry(name.clone()).or_default();
        attempts.problem = result.as_ref().err().map(|error| format!("{error:#}"));
        self.pauses.note(&feed, result.as_ref().err(), filter.now(), filter.store())?;
        attempts.failures += u64::from(result.is_err());
        match &attempts.problem {
            Some(cause) => warn!(feed = %name, cause, "refresh failed; the last good copy stays"),
            None if is_new => info!(feed = %name, "refreshed"),
            None => {}
        }
        result.iter().flatten().for_each(|note| warn!(note, "feed"));
        let warnings = result.with_context(|| format!("feed {name}"))?;
        Ok(Done::new(format!("refreshed {name}")).warning_of(warnings).changed_if(is_new))
    }

    pub fn report(&self, filter: &Filter) -> Statuses {
        let status = |feed: &Feed| {
            let attempts = self.attempts.get(&feed.name);
            FeedStatus {
                name: feed.name.clone(),
                action: feed.action,
                location: feed.location(),
                entries: self.copies.entries(feed),
                left_out: self.copies.left_out(feed),
                ignored: self.copies.ignored(feed),
                refreshed: self.copies.refreshed(feed),
                refresh_seconds: feed.refresh().as_secs(),
                failures: attempts.map_or(0, |attempts| attempts.failures),
                problem: attempts.and_then(|attempts| attempts.problem.clone()),
                not_before: self.pauses.demanded_until(feed, filter.now()),
            }
        };
        Statuses(filter.config().feeds.iter().map(status).collect())
    }
}

impl Feature for Feeds {
    fn prepare(
        &mut self,
        change: &mut Change,
        occasion: Occasion,
        filter: &mut Filter,
    ) -> Result<()> {
        let mut copies = self.copies.clone();
        if occasion == Occasion::FileRead {
            copies = self.protected_copies(change, filter)?;
            let config = &change.wanted.with_added_rules().config;
            self.refusals.edit(&config.feeds, filter.store(), |refusals| {
                copies.follow(config, refusals, change)
            })?;
        }
        self.prepared.insert(copies).put_into(change);
        Ok(())
    }

    fn rehearse(&self, change: &mut Change, filter: &mut Filter) -> Result<()> {
        let mut copies = self.protected_copies(change, filter)?;
        copies.follow(&change.wanted.with_added_rules().config, &mut self.refusals.clone(), change);
        copies.put_into(change);
        Ok(())
    }

    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        if let Some(prepared) = self.prepared.take().filter(|_| event == Event::Reconfigured) {
            self.copies = prepared;
        } else if event == Event::Tick {
            let change = filter.change();
            let copies = self.protected_copies(&change, filter)?;
            if copies.protected != self.copies.protected {
                self.apply(copies, change, filter)?;
            }
        }
        Ok(())
    }
}

pub struct Statuses(pub Vec<FeedStatus>);

impl Report for Statuses {
    fn add_to_status(&self, status: &mut Status) {
        status.feeds.clone_from(&self.0);
    }

    fn add_to_scrape(&self, scrape: &mut Scrape, filter: &Snapshot) -> Result<()> {
        let mut add = |name, help, value: &dyn Fn(&FeedStatus) -> f64| {
            scrape.add(
                name,
                help,
                self.0.iter().map(|feed| (labels!(feed = feed.name), value(feed))),
            );
        };
        let age = |feed: &FeedStatus| {
            feed.refreshed
                .map_or(f64::INFINITY, |then| filter.clock.now().since(then).as_secs_f64())
        };
        add("feed_entries", "Networks in the last good copy, merged", &|feed| feed.entries as f64);
        add("feed_age_seconds", "Time since the last good refresh; +Inf before the first", &age);
        add("feed_refresh_seconds", "The configured interval", &|feed| feed.refresh_seconds as f64);
        add("feed_failures_total", "Refreshes that failed", &|feed| feed.failures as f64);
        Ok(())
    }
}
