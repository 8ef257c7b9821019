//! Divides the lists between the kernel's two tables.
//!
//! The small table is rebuilt with every change, which is quick. The bulk table takes what does
//! not fit there. Stored entries start in the small table, and settle in the bulk table together
//! once there are many. When a settled entry is withdrawn, the small table hides the bulk table
//! for that network, and repeats whatever else the bulk table says there.

use anyhow::Result;
use limiter_api::status::ListSizes;
use limiter_common::policy::ranges::Listing;
use limiter_compile::{
    lists::{EntryLayers, Layer},
    ranges::{self, SMALL_TABLE_RANGES, Table},
};
use limiter_policy::{
    clock::{Clock, Timestamp},
    config::Config,
    entry::List,
    network::Network,
    network_set::NetworkSet,
};
use limiter_store::{EntryId, Store};
use std::{collections::BTreeSet, ops::Range, sync::Arc};

/// The small table's room for recent entries and for hiding withdrawn ones.
const ROOM_FOR_ENTRIES: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stored {
    network: Network,
    id: EntryId,
    list: List,
    expires: Option<Timestamp>,
}

fn read(store: &Store, ids: Range<EntryId>) -> Result<Vec<Stored>> {
    let mut entries = Vec::new();
    store.each_entry(ids, |id, list, entry| {
        entries.push(Stored { network: entry.network, id, list, expires: entry.expires });
    })?;
    Ok(entries)
}

fn layers<'a>(entries: impl IntoIterator<Item = &'a Stored>, clock: Clock) -> Vec<Layer> {
    let mut layers = EntryLayers::default();
    entries.into_iter().for_each(|entry| layers.add(entry.list, entry.network, entry.expires));
    layers.build(clock)
}

fn range_count(layer: &Layer) -> usize {
    layer.networks.range_count() + layer.except.range_count()
}

#[derive(Default)]
struct Settled {
    /// In order, so that the entries inside a network follow it.
    entries: Vec<Stored>,
    /// The list and expiry of each, in order.
    ends: Vec<(List, Timestamp)>,
}

impl Settled {
    fn new(mut entries: Vec<Stored>) -> Self {
        entries.sort_unstable();
        let end = |entry: &Stored| (entry.list, entry.expires.unwrap_or(Timestamp(i64::MAX)));
        let mut ends: Vec<_> = entries.iter().map(end).collect();
        ends.sort_unstable();
        Self { entries, ends }
    }

    fn inside(&self, network: Network) -> impl Iterator<Item = &Stored> {
        let first = self.entries.partition_point(|entry| entry.network < network);
        self.entries[first..].iter().take_while(move |entry| entry.network.overlaps(network))
    }

    fn exactly(&self, network: Network) -> impl Iterator<Item = &Stored> {
        self.inside(network).take_while(move |entry| entry.network == network)
    }

    fn overlapping(&self, network: Network) -> impl Iterator<Item = &Stored> {
        let net = network.net();
        let wider = (0..net.prefix_len()).filter_map(move |len| Network::around(net.addr(), len));
        wider.flat_map(|wider| self.exactly(wider)).chain(self.inside(network))
    }

    fn in_force(&self, list: List, now: Timestamp) -> usize {
        let after = |time| self.ends.partition_point(|&end| end <= (list, time));
        after(Timestamp(i64::MAX)) - after(now)
    }
}

/// The stored entries, in a form that is cheap to clone.
#[derive(Clone, Default)]
pub struct Entries {
    first_recent: EntryId,
    settled: Arc<Settled>,
    /// The entries of `settled` that have been removed or replaced since.
    withdrawn: BTreeSet<Stored>,
    recent: Vec<Stored>,
}

impl Entries {
    /// The entries as they will be after the store's open transaction.
    pub fn as_stored_in(&self, store: &Store) -> Result<Self> {
        let withdrawn = store.take_withdrawn();
        let changes = store.count_entries_from(self.first_recent)? + withdrawn.entries.len();
        if changes > ROOM_FOR_ENTRIES || withdrawn.all {
            let first_recent = store.next_entry_id()?;
            let settled = Arc::new(Settled::new(read(store, 0..first_recent)?));
            return Ok(Self { first_recent, settled, ..Self::default() });
        }
        let mut next =
            Self { recent: read(store, self.first_recent..EntryId::MAX)?, ..self.clone() };
        for (id, network) in withdrawn.entries {
            next.withdrawn.extend(self.settled.exactly(network).filter(|entry| entry.id == id));
        }
        Ok(next)
    }

    fn all_settled(&self) -> Self {
        let kept = self.settled.entries.iter().filter(|entry| !self.withdrawn.contains(entry));
        let first_recent =
            self.recent.iter().map(|entry| entry.id + 1).fold(self.first_recent, i64::max);
        let settled = Arc::new(Settled::new(kept.chain(&self.recent).copied().collect()));
        Self { first_recent, settled, ..Self::default() }
    }

    /// The entries' layers for the small table, if those fit. `configured` is the rest of the bulk table.
    fn small_layers(&self, configured: &[Layer], clock: Clock) -> Option<Vec<Layer>> {
        let holes: NetworkSet = self.withdrawn.iter().map(|entry| entry.network).collect();
        let within_holes = |networks: &NetworkSet| {
            let parts = holes.address_ranges().flat_map(|hole| networks.within(hole));
            let parts: Vec<_> = parts.take(ROOM_FOR_ENTRIES + 1).collect();
            (parts.len() <= ROOM_FOR_ENTRIES).then(|| Arc::new(NetworkSet::from_iter(parts)))
        };
        let hidden =
            self.withdrawn.iter().flat_map(|entry| self.settled.overlapping(entry.network));
        let hidden: Vec<_> = hidden
            .filter(|entry| !self.withdrawn.contains(entry))
            .take(ROOM_FOR_ENTRIES + 1)
            .collect();
        let mut small = layers(hidden.iter().copied().chain(&self.recent), clock);
        for layer in configured {
            small.push(Layer {
                networks: within_holes(&layer.networks)?,
                except: within_holes(&layer.except)?,
                listing: layer.listing,
            });
        }
        small.push(Layer::new(holes, Listing { hides_bulk: true.into(), ..Listing::default() }));
        let size = small
            .iter()
            .map(range_count)
            .sum::<usize>()
            .max(hidden.len())
            .max(self.withdrawn.len());
        (size <= ROOM_FOR_ENTRIES).then_some(small)
    }

    pub fn sizes(&self, config: &Config, now: Timestamp) -> ListSizes {
        let size = |list| {
            let counts = |entry: &&Stored| entry.list == list && now.is_before(entry.expires);
            config.list(list).len()
                + self.settled.in_force(list, now)
                + self.recent.iter().filter(counts).count()
                - self.withdrawn.iter().filter(counts).count()
        };
        ListSizes { allow: size(List::Allow), deny: size(List::Deny) }
    }
}

pub struct Lists {
    pub entries: Entries,
    pub small: Vec<Layer>,
    /// The configured part of the bulk table. `None` until this daemon has built that table.
    bulk: Option<Vec<Layer>>,
}

impl Lists {
    pub fn of(entries: Entries) -> Self {
        Self { entries, small: Vec::new(), bulk: None }
    }
    /// The division after a change, and the bulk table if that needs replacing.
    pub fn next(
        &self,
        mut entries: Entries,
        configured: Vec<Layer>,
        clock: Clock,
    ) -> Result<(Self, Option<Table>)> {
        let mut room = SMALL_TABLE_RANGES - ROOM_FOR_ENTRIES;
        let (mut small, bulk): (Vec<_>, Vec<_>) = configured.into_iter().partition(|layer| {
            room.checked_sub(range_count(layer)).map(|left| room = left).is_some()
        });
        match entries.small_layers(&bulk, clock) {
            Some(layers) => small.extend(layers),
            None => entries = entries.all_settled(),
        }
        let is_same = Arc::ptr_eq(&entries.settled, &self.entries.settled)
            && self.bulk.as_ref() == Some(&bulk);
        let build =
            || ranges::build(&[layers(&entries.settled.entries, clock), bulk.clone()].concat());
        let table = (!is_same).then(build).transpose()?;
        Ok((Self { entries, small, bulk: Some(bulk) }, table))
    }
}
