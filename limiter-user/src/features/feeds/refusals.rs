//! The files that were refused. Start-up and `reload` would wait for each to be refused again.

use super::{
    download::Version,
    fetch::{self, Fresh, Refusal},
};
use anyhow::Result;
use limiter_policy::feed::Feed;
use limiter_store::Store;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const REFUSALS: &str = "feed-refusals";

/// By [`Feed::identity`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Refusals(BTreeMap<String, Refusal>);

impl Refusals {
    pub fn read(store: &Store) -> Result<Self> {
        store.document(REFUSALS)
    }

    /// As [`fetch::read_file`], but a refusal stands while the file is unchanged.
    pub fn read_file(&mut self, feed: &Feed, known: &Version) -> Result<Option<Fresh>> {
        if let Some(refusal) = self.0.get(&feed.identity())
            && refusal.version == fetch::file_version(feed)?
            && refusal.may_be_empty == feed.may_be_empty
        {
            return Err(refusal.clone().into());
        }
        let fetched = fetch::read_file(feed, known);
        self.note(feed, &fetched);
        fetched
    }

    pub fn note(&mut self, feed: &Feed, fetched: &Result<Option<Fresh>>) {
        match fetched.as_ref().err().and_then(|error| error.downcast_ref::<Refusal>()) {
            Some(refusal) => self.0.insert(feed.identity(), refusal.clone()),
            None => self.0.remove(&feed.identity()),
        };
    }

    /// Makes a change, forgets all feeds but `feeds`, and stores what is new.
    pub fn edit(
        &mut self,
        feeds: &[Feed],
        store: &Store,
        change: impl FnOnce(&mut Self),
    ) -> Result<()> {
        let before = self.clone();
        change(self);
        self.0.retain(|identity, _| feeds.iter().any(|feed| feed.identity() == *identity));
        if *self != before {
            store.save_document(REFUSALS, self)?;
        }
        Ok(())
    }
}
