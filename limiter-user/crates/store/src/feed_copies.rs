//! The last good networks of each feed, by the feed's identity.

use crate::database::Store;
use anyhow::Result;
use limiter_policy::network_set::NetworkSet;
use rusqlite::OptionalExtension;

impl Store {
    pub fn feed_copy(&self, identity: &str) -> Result<Option<NetworkSet>> {
        let query = "SELECT v4, v6 FROM feed_copies WHERE identity = ?";
        let bytes = self.db.query_row(query, [identity], |row| Ok([row.get(0)?, row.get(1)?]));
        Ok(bytes.optional()?.map(NetworkSet::from_bytes))
    }

    pub fn put_feed_copy(&self, identity: &str, networks: &NetworkSet) -> Result<()> {
        let [v4, v6] = networks.to_bytes();
        self.execute("REPLACE INTO feed_copies VALUES (?, ?, ?)", (identity, v4, v6))
    }

    pub fn remove_feed_copy(&self, identity: &str) -> Result<()> {
        self.execute("DELETE FROM feed_copies WHERE identity = ?", [identity])
    }
}
