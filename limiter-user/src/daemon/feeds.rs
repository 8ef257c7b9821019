//! Keeps each feed's last good copy in force, and refreshes it on schedule.

use super::{Engine, Handle};
use crate::{
    api::types::{Done, FeedStatus},
    clock::Timestamp,
    compile::lists::FeedNetworks,
    feeds::{self, Fresh, Version},
    host::networks,
    policy::{
        config::Config, entry::List, feed::Feed, name::Name, network::Network,
        network_set::NetworkSet, reserved,
    },
    store::Store,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};
use tracing::{info, warn};

const FACTS: &str = "feeds";
const FIRST_RETRY: Duration = Duration::from_secs(15);
const SHOWN_LEFT_OUT: usize = 100;

/// What is stored beside a copy.
#[derive(Clone, Serialize, Deserialize)]
struct Facts {
    version: Version,
    /// When the copy was last found to be current.
    refreshed: Timestamp,
    /// The name and action of the feed that fetched it.
    owner: Option<(Name, Option<List>)>,
    /// Set while it stands in for a location that has not been read yet.
    #[serde(default)]
    is_stand_in: bool,
}

#[derive(Clone)]
struct Copy {
    all: Arc<NetworkSet>,
    entries: usize,
    /// The protected networks in it.
    left_out: Arc<NetworkSet>,
}

impl Copy {
    fn new(all: Arc<NetworkSet>, protected: &NetworkSet) -> Self {
        let left_out: NetworkSet =
            protected.stretches().flat_map(|stretch| all.within(stretch)).collect();

        Self { entries: all.networks().count(), all, left_out: Arc::new(left_out) }
    }
}

/// The copies of the configured feeds, by [`Feed::identity`].
#[derive(Clone, Default)]
pub struct Copies {
    copies: BTreeMap<String, Copy>,
    facts: BTreeMap<String, Facts>,
    protected: Arc<NetworkSet>,
}

fn protected() -> Result<NetworkSet> {
    Ok(reserved::private()
        .chain(networks::own()?)
        .chain(networks::gateways()?.into_iter().map(Network::from))
        .collect())
}

impl Copies {
    pub fn of(&self, feed: &Feed) -> Option<FeedNetworks> {
        let copy = self.copies.get(&feed.identity())?;
        Some(FeedNetworks {
            all: copy.all.clone(),
            spared: if feed.is_guarded() { copy.left_out.clone() } else { Arc::default() },
        })
    }

    /// Takes up the stored copies that `config` needs. The others go, unless a trial may want them back.
    pub fn follow(&mut self, config: &Config, store: &Store, keep_unused: bool) -> Result<()> {
        let identities: Vec<_> = config.feeds.iter().map(Feed::identity).collect();
        self.facts = store.document(FACTS)?;
        config.feeds.iter().try_for_each(|feed| self.lend_earlier_copy(feed, store))?;
        let unused: Vec<_> = self
            .facts
            .extract_if(.., |identity, _| !keep_unused && !identities.contains(identity))
            .collect();
        for (identity, _) in &unused {
            store.remove_feed_copy(identity)?;
            store.put_document(FACTS, &self.facts)?;
        }
        self.copies.retain(|identity, _| identities.contains(identity));
        self.protect(protected()?);
        for identity in identities {
            if !self.copies.contains_key(&identity)
                && let Some(all) = store.feed_copy(&identity)?
            {
                self.copies.insert(identity, Copy::new(Arc::new(all), &self.protected));
            }
        }
        Ok(())
    }

    /// A feed whose URL changes, as it does with a new key, keeps its list until the next download.
    fn lend_earlier_copy(&mut self, feed: &Feed, store: &Store) -> Result<()> {
        let owner = Some((feed.name.clone(), feed.action));
        let earlier = self
            .facts
            .iter()
            .filter(|(_, facts)| facts.owner == owner)
            .max_by_key(|(_, facts)| facts.refreshed);
        if !self.facts.contains_key(&feed.identity())
            && let Some((identity, facts)) = earlier
            && let Some(networks) = store.feed_copy(identity)?
        {
            let facts = Facts { version: Version::default(), is_stand_in: true, ..facts.clone() };
            self.facts.insert(feed.identity(), facts);
            store.put_feed_copy(&feed.identity(), &networks)?;
            store.put_document(FACTS, &self.facts)?;
        }
        Ok(())
    }

    fn protect(&mut self, protected: NetworkSet) {
        if *self.protected != protected {
            self.copies
                .values_mut()
                .for_each(|copy| *copy = Copy::new(copy.all.clone(), &protected));
            self.protected = Arc::new(protected);
        }
    }

    fn version(&self, feed: &Feed) -> Version {
        self.facts.get(&feed.identity()).map(|facts| facts.version.clone()).unwrap_or_default()
    }

    /// Gives what the operator should know about the new copy.
    fn update(
        &mut self,
        feed: &Feed,
        fresh: Option<Fresh>,
        store: &Store,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let (identity, mut version, mut notes) = (feed.identity(), self.version(feed), Vec::new());
        if let Some(fresh) = fresh {
            store.put_feed_copy(&identity, &fresh.networks)?;
            let copy = Copy::new(Arc::new(fresh.networks), &self.protected);
            (version, notes) = (fresh.version, fresh.problems);
            let left_out: Vec<_> = copy
                .left_out
                .networks()
                .take(SHOWN_LEFT_OUT)
                .map(|network| network.to_string())
                .collect();
            if feed.is_guarded() && !left_out.is_empty() {
                notes.push(format!(
                    "left out as private or this host's own (see `private-entries`): {}",
                    left_out.join(", ")
                ));
            }
            self.copies.insert(identity.clone(), copy);
        }
        self.facts.insert(
            identity,
            Facts {
                version,
                refreshed: now,
                owner: Some((feed.name.clone(), feed.action)),
                is_stand_in: false,
            },
        );
        store.put_document(FACTS, &self.facts)?;
        Ok(notes.into_iter().map(|note| format!("feed {}: {note}", feed.name)).collect())
    }

    /// Reads the feeds that are files, so that they come into force with the rules that name them.
    pub fn read_files(
        &mut self,
        config: &Config,
        store: &Store,
        now: Timestamp,
    ) -> Result<Vec<String>> {
        let mut notes = Vec::new();
        for feed in config.feeds.iter().filter(|feed| feed.path.is_some()) {
            match feeds::read_file(feed, &self.version(feed)) {
                Ok(None) => {}
                Ok(fresh) => notes.extend(self.update(feed, fresh, store, now)?),
                Err(error) => notes.push(format!(
                    "feed {} keeps its last good copy, if any: {error:#}",
                    feed.name
                )),
            }
        }
        Ok(notes)
    }
}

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
            _ => match self.wanted.feeds.facts.get(&feed.identity()) {
                Some(facts) => {
                    facts.is_stand_in
                        || self.clock.now().0.abs_diff(facts.refreshed.0)
                            >= feed.refresh().as_millis() as u64
                }
                None => true,
            },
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

    /// Addresses come and go, often after the daemon has started.
    pub(super) fn follow_own_networks(&mut self) -> Result<()> {
        if self.config().feeds.iter().any(Feed::is_guarded) {
            let protected = protected()?;
            if *self.wanted.feeds.protected != protected {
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
            let (identity, attempts) = (feed.identity(), self.attempts.get(&feed.name));
            let copy = self.wanted.feeds.copies.get(&identity);
            let left_out = copy
                .filter(|_| feed.is_guarded())
                .into_iter()
                .flat_map(|copy| copy.left_out.networks());
            FeedStatus {
                name: feed.name.clone(),
                action: feed.action,
                location: feed.location(),
                entries: copy.map_or(0, |copy| copy.entries),
                left_out: left_out.take(SHOWN_LEFT_OUT).collect(),
                refreshed: self.wanted.feeds.facts.get(&identity).map(|facts| facts.refreshed),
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
