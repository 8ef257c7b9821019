//! The last good copy of each feed.

use crate::{
    clock::Timestamp,
    compile::lists::FeedNetworks,
    feeds::{self, Fresh, Version},
    host::{dhcp, networks},
    policy::{
        config::Config, entry::List, feed::Feed, name::Name, network::Network,
        network_set::NetworkSet, reserved,
    },
    store::Store,
};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

const FACTS: &str = "feeds";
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

pub fn protected(gateways: impl IntoIterator<Item = IpAddr>) -> Result<NetworkSet> {
    let own =
        networks::own_addresses()?.into_iter().flat_map(|own| [own.network, own.address.into()]);
    let servers = gateways.into_iter().chain(dhcp::servers()).map(Network::from);
    Ok(reserved::private().chain(own).chain(servers).collect())
}

impl Copies {
    pub fn of(&self, feed: &Feed) -> Option<FeedNetworks> {
        let copy = self.copies.get(&feed.identity())?;
        Some(FeedNetworks {
            all: copy.all.clone(),
            spared: if feed.is_guarded() { copy.left_out.clone() } else { Arc::default() },
        })
    }

    /// Takes back the copies that a trial let go of.
    pub fn take_back(&mut self, earlier: &Self) {
        for (identity, copy) in &earlier.copies {
            self.copies
                .entry(identity.clone())
                .or_insert_with(|| Copy::new(copy.all.clone(), &earlier.protected));
        }
        if self.protected.range_count() == 0 {
            self.protect(NetworkSet::clone(&earlier.protected));
        }
    }

    /// Takes up the stored copies that `config` needs. The others go, unless a trial may want them back.
    pub fn follow(
        &mut self,
        config: &Config,
        store: &Store,
        protected: NetworkSet,
        keep_unused: bool,
    ) -> Result<()> {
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
        self.protect(protected);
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

    pub fn protect(&mut self, protected: NetworkSet) {
        if !self.protects(&protected) {
            self.copies
                .values_mut()
                .for_each(|copy| *copy = Copy::new(copy.all.clone(), &protected));
            self.protected = Arc::new(protected);
        }
    }

    pub fn protects(&self, networks: &NetworkSet) -> bool {
        *self.protected == *networks
    }

    pub fn entries(&self, feed: &Feed) -> usize {
        self.copies.get(&feed.identity()).map_or(0, |copy| copy.entries)
    }

    /// The first of the protected networks that the feed lists.
    pub fn left_out(&self, feed: &Feed) -> Vec<Network> {
        let copy = self.of(feed);
        copy.iter().flat_map(|copy| copy.spared.networks()).take(SHOWN_LEFT_OUT).collect()
    }

    pub fn refreshed(&self, feed: &Feed) -> Option<Timestamp> {
        self.facts.get(&feed.identity()).map(|facts| facts.refreshed)
    }

    pub fn is_current(&self, feed: &Feed, now: Timestamp) -> bool {
        self.facts.get(&feed.identity()).is_some_and(|facts| {
            !facts.is_stand_in
                && now.0.abs_diff(facts.refreshed.0) < feed.refresh().as_millis() as u64
        })
    }

    pub fn version(&self, feed: &Feed) -> Version {
        self.facts.get(&feed.identity()).map(|facts| facts.version.clone()).unwrap_or_default()
    }

    /// Gives what the operator should know about the new copy.
    pub fn update(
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
            self.copies.insert(identity.clone(), copy);
            (version, notes) = (fresh.version, fresh.problems);
            let left_out: Vec<_> = self.left_out(feed).iter().map(Network::to_string).collect();
            if !left_out.is_empty() {
                notes.push(format!(
                    "left out as private or this host's own (see `private-entries`): {}",
                    left_out.join(", ")
                ));
            }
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
