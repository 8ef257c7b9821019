//! Refreshes each feed on schedule.

use super::{Engine, Handle, feed_copies::protected};
use crate::{
    api::types::{Done, FeedStatus},
    feeds::{self, Fresh, Version},
    policy::{config::Config, feed::Feed, name::Name, network_set::NetworkSet},
};
use anyhow::{Context, Result, ensure};
use std::time::{Duration, Instant};
use tracing::{info, warn};

const FIRST_RETRY: Duration = Duration::from_secs(15);

/// How fetching a feed has gone since the daemon started.
#[derive(Default)]
pub struct Attempts {
    identity: String,
    started: Option<Instant>,
    is_running: bool,
    failures: u64,
    failures_in_a_row: u32,
    problem: Option<String>,
}

impl Engine {
    fn is_due(&self, feed: &Feed) -> bool {
        match self.attempts.get(&feed.name).filter(|attempts| attempts.identity == feed.identity())
        {
            Some(Attempts { is_running: true, .. }) => false,
            Some(Attempts {
                started: Some(started), failures_in_a_row: failures @ 1.., ..
            }) => {
                started.elapsed() >= feed.refresh().min(FIRST_RETRY * (1 << (failures - 1).min(8)))
            }
            _ => !self.wanted.feeds.is_current(feed, self.clock.now()),
        }
    }

    fn start_fetches(
        &mut self,
        is_wanted: impl Fn(&Self, &Feed) -> bool,
    ) -> Vec<(Feed, Version, Instant)> {
        let feeds: Vec<_> =
            self.config().feeds.iter().filter(|feed| is_wanted(self, feed)).cloned().collect();
        let start = |feed: Feed| {
            let (attempts, now) =
                (self.attempts.entry(feed.name.clone()).or_default(), Instant::now());
            (attempts.identity, attempts.started, attempts.is_running) =
                (feed.identity(), Some(now), true);
            let version = self.wanted.feeds.version(&feed);
            (feed, version, now)
        };
        feeds.into_iter().map(start).collect()
    }

    fn finish_fetch(
        &mut self,
        feed: &Feed,
        started: Instant,
        fetched: Result<Option<Fresh>>,
    ) -> Result<Vec<String>> {
        let is_configured =
            self.config().feeds.iter().any(|configured| configured.identity() == feed.identity());
        let attempts = self.attempts.entry(feed.name.clone()).or_default();
        ensure!(
            attempts.started == Some(started),
            "feed {}: a later refresh has overtaken this one",
            feed.name
        );
        attempts.is_running = false;
        ensure!(is_configured, "feed {}: it is no longer configured", feed.name);
        let (now, is_new) = (self.clock.now(), matches!(fetched, Ok(Some(_))));
        let result = fetched.and_then(|fresh| {
            self.change(|store, wanted| wanted.feeds.update(feed, fresh, store, now))
        });
        let attempts = self.attempts.entry(feed.name.clone()).or_default();
        attempts.problem = result.as_ref().err().map(|error| format!("{error:#}"));
        attempts.failures_in_a_row = result.as_ref().map_or(attempts.failures_in_a_row + 1, |_| 0);
        attempts.failures += u64::from(result.is_err());
        match &attempts.problem {
            Some(cause) => {
                warn!(feed = %feed.name, cause, "refresh failed; the last good copy stays")
            }
            None if is_new => info!(feed = %feed.name, "refreshed"),
            None => {}
        }
        result.iter().flatten().for_each(|note| warn!(note, "feed"));
        result.with_context(|| format!("feed {}", feed.name))
    }

    /// What the deny feeds of `config` must leave out.
    pub(super) fn protected_for(&mut self, config: &Config) -> Result<NetworkSet> {
        match config.feeds.iter().any(Feed::is_guarded) {
            true => protected(self.guard.gateways()?),
            false => Ok(NetworkSet::default()),
        }
    }

    /// Addresses come and go, often after the daemon has started.
    pub(super) fn follow_own_networks(&mut self) -> Result<()> {
        if self.config().feeds.iter().any(Feed::is_guarded) {
            let protected = protected(self.guard.gateways()?)?;
            if !self.wanted.feeds.protects(&protected) {
                self.change(|_, wanted| {
                    wanted.feeds.protect(protected);
                    Ok(())
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn feed_statuses(&self) -> Vec<FeedStatus> {
        let status = |feed: &Feed| {
            let (copies, attempts) = (&self.wanted.feeds, self.attempts.get(&feed.name));
            FeedStatus {
                name: feed.name.clone(),
                action: feed.action,
                location: feed.location(),
                entries: copies.entries(feed),
                left_out: copies.left_out(feed),
                refreshed: copies.refreshed(feed),
                refresh_seconds: feed.refresh().as_secs(),
                failures: attempts.map_or(0, |attempts| attempts.failures),
                problem: attempts.and_then(|attempts| attempts.problem.clone()),
            }
        };
        self.config().feeds.iter().map(status).collect()
    }
}

impl Handle {
    /// Each feed has a task of its own, so a stalled download holds up no other.
    async fn fetch_feeds(
        &self,
        is_wanted: impl Fn(&Engine, &Feed) -> bool + Send + 'static,
    ) -> Result<Vec<tokio::task::JoinHandle<Result<Vec<String>>>>> {
        let fetch = |(feed, version, started): (Feed, _, _)| {
            let engine = self.clone();
            tokio::spawn(async move {
                let fetched = feeds::fetch(feed.clone(), version).await;
                engine.call(move |engine| engine.finish_fetch(&feed, started, fetched)).await
            })
        };
        Ok(self
            .call(|engine| Ok(engine.start_fetches(is_wanted)))
            .await?
            .into_iter()
            .map(fetch)
            .collect())
    }

    pub(super) async fn refresh_due_feeds(&self) -> Result<()> {
        self.fetch_feeds(Engine::is_due).await.map(drop)
    }

    /// Without a name, all of them.
    pub async fn refresh_feeds(&self, name: Option<Name>) -> Result<Done> {
        let missing = name
            .as_ref()
            .map_or("there are no feeds".to_owned(), |name| format!("there is no feed `{name}`"));
        let tasks = self
            .fetch_feeds(move |_, feed| name.as_ref().is_none_or(|name| feed.name == *name))
            .await?;
        ensure!(!tasks.is_empty(), missing);
        let (mut done, mut failures) = (
            Done::new(format!("refreshed {}", crate::text::count(tasks.len(), "feed"))),
            Vec::new(),
        );
        for task in tasks {
            match task.await? {
                Ok(notes) => done.warnings.extend(notes),
                Err(error) => failures.push(format!("{error:#}")),
            }
        }
        ensure!(failures.is_empty(), failures.join("\n"));
        Ok(done)
    }
}
