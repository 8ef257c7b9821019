//! Divides the lists between the kernel's two tables.
//!
//! The small table is rebuilt with every change, which is quick. The bulk table takes what does
//! not fit there, and is rebuilt only when that part changes. Stored entries start in the small
//! table and move to the bulk table together once there are many.

use super::engine::Wanted;
use crate::{
    api::types::ListSizes,
    clock::{Clock, Timestamp},
    compile::{
        lists::{self, EntryLayers, Layer},
        ranges::{self, SMALL_TABLE_RANGES, Table},
    },
    policy::{config::Config, entry::List},
    store::{EntryId, Store},
};
use anyhow::Result;
use std::{collections::BTreeMap, ops::Range, sync::Arc};

const MAX_RECENT_ENTRIES: usize = 1000;

/// How many entries each list has, by expiry.
type Counts = BTreeMap<(List, Option<Timestamp>), usize>;

#[derive(Default)]
struct Entries {
    layers: Vec<Layer>,
    counts: Counts,
}

impl Entries {
    fn read(store: &Store, ids: Range<EntryId>, clock: Clock) -> Result<Self> {
        let (mut layers, mut counts) = (EntryLayers::default(), Counts::new());
        store.each_entry(ids, |list, entry| {
            layers.add(list, entry.network, entry.expires);
            *counts.entry((list, entry.expires)).or_default() += 1;
        })?;
        Ok(Self { layers: layers.build(clock), counts })
    }
}

#[derive(Default)]
pub struct Lists {
    first_recent: EntryId,
    settled: Arc<Entries>,
    recent_counts: Counts,
    small: Vec<Layer>,
    /// `None` until this daemon has built the table.
    bulk: Option<Vec<Layer>>,
}

impl Lists {
    /// The division after a change, and the bulk table if that needs replacing.
    pub fn next(
        &self,
        store: &Store,
        wanted: &Wanted,
        clock: Clock,
    ) -> Result<(Self, Option<Table>)> {
        let (mut first_recent, mut settled) = (self.first_recent, self.settled.clone());
        let settled_changed = store.take_oldest_changed().is_some_and(|id| id < first_recent);
        if store.count_entries_from(first_recent)? > MAX_RECENT_ENTRIES {
            first_recent = store.next_entry_id()?;
        }
        if settled_changed || first_recent != self.first_recent {
            settled = Arc::new(Entries::read(store, 0..first_recent, clock)?);
        }
        let recent = Entries::read(store, first_recent..EntryId::MAX, clock)?;

        let (mut small, mut bulk) = (recent.layers, settled.layers.clone());
        let mut room = SMALL_TABLE_RANGES - MAX_RECENT_ENTRIES;
        for layer in lists::configured(&wanted.settings.config, |feed| wanted.feeds.of(feed)) {
            match room.checked_sub(layer.networks.range_count() + layer.except.range_count()) {
                Some(left) => {
                    room = left;
                    small.push(layer);
                }
                None => bulk.push(layer),
            }
        }
        let table =
            (self.bulk.as_ref() != Some(&bulk)).then(|| ranges::build(&bulk)).transpose()?;
        Ok((
            Self { first_recent, settled, recent_counts: recent.counts, small, bulk: Some(bulk) },
            table,
        ))
    }

    pub fn small(&self) -> &[Layer] {
        &self.small
    }

    pub fn sizes(&self, config: &Config, now: Timestamp) -> ListSizes {
        let size = |wanted| {
            let stored = self.settled.counts.iter().chain(&self.recent_counts);
            let live =
                stored.filter(|((list, expires), _)| *list == wanted && now.is_before(*expires));
            config.list(wanted).len() + live.map(|(_, count)| count).sum::<usize>()
        };
        ListSizes { allow: size(List::Allow), deny: size(List::Deny) }
    }
}
