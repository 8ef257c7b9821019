//! The last good copy of each feed.

use super::{download::Version, fetch::Fresh, refusals::Refusals};
use anyhow::Result;
use limiter_compile::lists::FeedNetworks;
use limiter_engine::Change;
use limiter_policy::{
    clock::Timestamp,
    config::Config,
    entry::List,
    feed::{Feed, Format},
    name::Name,
    network::Network,
    network_set::NetworkSet,
    text::count,
};
use limiter_store::Store;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};

const FACTS: &str = "feeds";
const SHOWN_LEFT_OUT: usize = 100;
/// A download that loses over half of its entries is in doubt, if they are at least so many.
const SHARP_LOSS: usize = 10;
/// An error message often names the address that asked, and seldom more than these.
const FEW: usize = 2;

/// What is stored beside a copy.
#[derive(Clone, Serialize, Deserialize)]
struct Facts {
    version: Version,
    /// When the copy was last found to be current.
    refreshed: Timestamp,
    /// The name and action of the feed that fetched it.
    owner: Option<(Name, Option<List>)>,
    /// Set while the copy stands in for a location that has not been read yet.
    #[serde(default)]
    is_stand_in: bool,
    /// The format of the last copy that had entries.
    format: Option<Format>,
    /// The columns or fields of that copy that were labels.
    #[serde(default)]
    ignored: Vec<String>,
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
        let left_out =
            protected.address_ranges().flat_map(|addresses| all.within(addresses)).collect();
        Self { entries: all.network_count(), all, left_out: Arc::new(left_out) }
    }
}

/// By [`Feed::identity`]. Methods that take a [`Change`] add the store's side of what they do to it.
#[derive(Clone)]
pub struct Copies {
    copies: BTreeMap<String, Copy>,
    facts: BTreeMap<String, Facts>,
    pub protected: Arc<NetworkSet>,
}

impl Copies {
    pub fn read(store: &Store) -> Result<Self> {
        let mut all = Self {
            copies: BTreeMap::new(),
            facts: store.document(FACTS)?,
            protected: Arc::default(),
        };
        for identity in all.facts.keys() {
            let copy = store.feed_copy(identity)?.map(|it| Copy::new(it.into(), &all.protected));
            all.copies.extend(copy.map(|copy| (identity.clone(), copy)));
        }
        Ok(all)
    }

    fn of(&self, feed: &Feed) -> Option<FeedNetworks> {
        let copy = self.copies.get(&feed.identity())?;
        Some(FeedNetworks {
            all: copy.all.clone(),
            spared: if feed.is_guarded() { copy.left_out.clone() } else { Arc::default() },
        })
    }

    /// Makes the copies the feeds' networks in `change`.
    pub fn put_into(&self, change: &mut Change) {
        let settings = change.wanted.with_added_rules();
        let feeds = settings.config.feeds.iter();
        change.wanted.feeds =
            feeds.filter_map(|feed| Some((feed.name.clone(), self.of(feed)?))).collect();
    }

    fn set(
        &mut self,
        identity: String,
        facts: Facts,
        networks: Option<Arc<NetworkSet>>,
        change: &mut Change,
    ) {
        self.facts.insert(identity.clone(), facts);
        self.store_facts(change);
        if let Some(networks) = networks {
            self.copies.insert(identity.clone(), Copy::new(networks.clone(), &self.protected));
            change.write(move |store| store.put_feed_copy(&identity, &networks));
        }
    }

    fn store_facts(&self, change: &mut Change) {
        let facts = self.facts.clone();
        change.write(move |store| store.put_document(FACTS, &facts));
    }

    /// Reads the feeds that are files, so that they come into force with the rules that name them.
    /// Copies that `config` has no use for go, unless a trial may want them back.
    pub fn follow(&mut self, config: &Config, refusals: &mut Refusals, change: &mut Change) {
        for feed in &config.feeds {
            self.lend_earlier_copy(feed, change);
            match feed
                .path
                .as_ref()
                .map_or(Ok(None), |_| refusals.read_file(feed, &self.version(feed)))
            {
                Ok(None) => {}
                Ok(fresh) => self.update(feed, fresh, change),
                Err(error) => change.warnings.push(format!(
                    "feed {} keeps its last good copy, if any: {error:#}",
                    feed.name
                )),
            }
        }
        let used: Vec<_> = config.feeds.iter().map(Feed::identity).collect();
        let is_unused =
            |identity: &&String| change.wanted.unconfirmed.is_none() && !used.contains(identity);
        for identity in self.facts.keys().filter(is_unused).cloned().collect::<Vec<_>>() {
            self.facts.remove(&identity);
            self.copies.remove(&identity);
            self.store_facts(change);
            change.write(move |store| store.remove_feed_copy(&identity));
        }
    }

    /// A feed whose URL changes, as it does with a new key, keeps its list until the next download.
    fn lend_earlier_copy(&mut self, feed: &Feed, change: &mut Change) {
        let owner = Some((feed.name.clone(), feed.action));
        let own = self.facts.iter().filter(|(_, facts)| facts.owner == owner);
        if !self.facts.contains_key(&feed.identity())
            && let Some((identity, facts)) = own.max_by_key(|(_, facts)| facts.refreshed)
            && let Some(copy) = self.copies.get(identity)
        {
            let facts = Facts { version: Version::default(), is_stand_in: true, ..facts.clone() };
            self.set(feed.identity(), facts, Some(copy.all.clone()), change);
        }
    }

    pub fn would_change(&self, feed: &Feed, fresh: &Fresh) -> bool {
        self.copies.get(&feed.identity()).is_none_or(|copy| *copy.all != fresh.networks)
    }

    /// Why a download should not replace the copy without the operator's word.
    pub fn doubt(&self, feed: &Feed, fresh: &Fresh) -> Option<String> {
        (feed.url.is_some() && self.would_change(feed, fresh)).then_some(())?;
        let of_this_location = || {
            let facts = self.facts.get(&feed.identity()).filter(|facts| !facts.is_stand_in)?;
            let old = self.entries(feed);
            match fresh.networks.network_count() {
                0 => None,
                new if 2 * new < old && old - new >= SHARP_LOSS => {
                    Some(format!("it has shrunk from {old} entries to {new}"))
                }
                // The copy may itself be an error message, which must not keep the list out.
                new if old <= FEW && new > FEW => None,
                _ if let Some(earlier) = facts.format.filter(|&it| it != fresh.format) => {
                    Some(format!("its format has changed from {earlier} to {}", fresh.format))
                }
                new => (old > 0
                    && new <= FEW
                    && fresh.ignored.iter().any(|it| !facts.ignored.contains(it)))
                .then(|| {
                    format!("it has other columns than before, and only {}", count(new, "network"))
                }),
            }
        };
        fresh.doubt.map(str::to_owned).or_else(of_this_location)
    }

    /// Without `fresh`, only notes that the copy is still current.
    pub fn update(&mut self, feed: &Feed, fresh: Option<Fresh>, change: &mut Change) {
        let owner = Some((feed.name.clone(), feed.action));
        let facts = Facts {
            version: self.version(feed),
            refreshed: change.wanted.clock.now(),
            owner,
            is_stand_in: false,
            format: self.facts.get(&feed.identity()).and_then(|facts| facts.format),
            ignored: self.ignored(feed),
        };
        let Some(Fresh { networks, version, mut problems, format, ignored, .. }) = fresh else {
            return self.set(feed.identity(), facts, None, change);
        };
        let facts = match networks.range_count() {
            0 => Facts { version, ..facts },
            _ => Facts { version, format: Some(format), ignored, ..facts },
        };
        self.set(feed.identity(), facts, Some(Arc::new(networks)), change);
        let left_out: Vec<_> = self.left_out(feed).iter().map(Network::to_string).collect();
        if !left_out.is_empty() {
            problems.push(format!(
                "left out as private or this host's own (see `private-entries`): {}",
                left_out.join(", ")
            ));
        }
        change
            .warnings
            .extend(problems.iter().map(|problem| format!("feed {}: {problem}", feed.name)));
    }

    pub fn protect(&mut self, protected: NetworkSet) {
        if *self.protected != protected {
            self.copies
                .values_mut()
                .for_each(|copy| *copy = Copy::new(copy.all.clone(), &protected));
            self.protected = Arc::new(protected);
        }
    }

    pub fn entries(&self, feed: &Feed) -> usize {
        self.copies.get(&feed.identity()).map_or(0, |copy| copy.entries)
    }

    /// The first of the protected networks that the feed lists.
    pub fn left_out(&self, feed: &Feed) -> Vec<Network> {
        self.of(feed).iter().flat_map(|copy| copy.spared.networks()).take(SHOWN_LEFT_OUT).collect()
    }

    pub fn ignored(&self, feed: &Feed) -> Vec<String> {
        self.facts.get(&feed.identity()).map(|facts| facts.ignored.clone()).unwrap_or_default()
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
}
