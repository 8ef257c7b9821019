//! Allowlist and denylist entries.

use crate::database::{EntryId, Store, Text, Withdrawn};
use anyhow::Result;
use limiter_policy::{
    clock::Timestamp,
    entry::{Entry, List, Origin},
    network::Network,
};
use rusqlite::{OptionalExtension, Row};
use std::{net::IpAddr, ops::Range};

const COLUMNS: &str = "id, list, network, origin, expires, note";

fn read(row: &Row) -> rusqlite::Result<(EntryId, List, Entry)> {
    let entry = Entry {
        network: row.get::<_, Text<_>>(2)?.0,
        origin: row.get::<_, Text<_>>(3)?.0,
        expires: row.get::<_, Option<_>>(4)?.map(Timestamp),
        note: row.get::<_, Option<Text<_>>>(5)?.map(|note| note.0),
    };
    Ok((row.get(0)?, row.get::<_, Text<_>>(1)?.0, entry))
}

impl Store {
    /// Replaces the entry of the same network and origin.
    pub fn add_entry(&self, list: List, entry: &Entry) -> Result<()> {
        let Entry { network, origin, expires, note } = entry;
        let insert = "INSERT OR IGNORE INTO entries (list, network, origin, expires, note) VALUES (?, ?, ?, ?, ?)";
        let expires = expires.map(|end| end.0);
        let values =
            (&Text(list), &Text(network), &Text(origin), expires, &note.as_ref().map(Text));
        let mut insert = self.db.prepare_cached(insert)?;
        if insert.execute(values)? == 0 {
            self.remove_entry(list, *network, *origin)?;
            insert.execute(values)?;
        }
        Ok(())
    }

    pub fn remove_entry(&self, list: List, network: Network, origin: Origin) -> Result<()> {
        let mut delete = self.db.prepare_cached(
            "DELETE FROM entries WHERE network = ? AND list = ? AND origin = ? RETURNING id",
        )?;
        // Every row is stepped through, or a failure at the statement's end would go unseen.
        let ids = delete.query_map((Text(network), Text(list), Text(origin)), |row| row.get(0))?;
        let removed = ids.collect::<Result<Vec<EntryId>, _>>()?.pop();
        self.withdrawn.borrow_mut().entries.extend(removed.map(|id| (id, network)));
        Ok(())
    }

    /// The policy does not change, since the kernel's tables let entries lapse by themselves.
    pub fn remove_expired_entries(&self, now: Timestamp) -> Result<()> {
        self.execute("DELETE FROM entries WHERE expires <= ?", [now.0])
    }

    pub fn has_expired_entries(&self, now: Timestamp) -> Result<bool> {
        Ok(self.db.prepare_cached("SELECT 1 FROM entries WHERE expires <= ?")?.exists([now.0])?)
    }

    /// Moves the expiries of this host's own entries, from the id `first` on.
    pub fn shift_expiries(&self, first: EntryId, milliseconds: i64) -> Result<()> {
        self.db.execute("UPDATE entries SET expires = expires + ? WHERE id >= ? AND origin = ? AND expires IS NOT NULL", (milliseconds, first, Text(Origin::Command)))?;
        self.withdrawn.borrow_mut().all = true;
        Ok(())
    }

    pub fn take_withdrawn(&self) -> Withdrawn {
        self.withdrawn.take()
    }

    pub fn entry(&self, list: List, network: Network, origin: Origin) -> Result<Option<Entry>> {
        let mut select = self.db.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries WHERE network = ? AND list = ? AND origin = ?"
        ))?;
        let row = select.query_row((Text(network), Text(list), Text(origin)), read).optional()?;
        Ok(row.map(|(_, _, entry)| entry))
    }

    /// The id that the next entry will have at least.
    pub fn next_entry_id(&self) -> Result<EntryId> {
        Ok(self.db.query_row("SELECT ifnull(max(id), 0) + 1 FROM entries", [], |row| row.get(0))?)
    }

    pub fn count_entries_from(&self, first: EntryId) -> Result<usize> {
        Ok(self
            .db
            .query_row("SELECT count(*) FROM entries WHERE id >= ?", [first], |row| row.get(0))?)
    }

    pub fn each_entry(
        &self,
        ids: Range<EntryId>,
        mut visit: impl FnMut(EntryId, List, Entry),
    ) -> Result<()> {
        let mut select = self
            .db
            .prepare_cached(&format!("SELECT {COLUMNS} FROM entries WHERE id >= ? AND id < ?"))?;
        for row in select.query_map([ids.start, ids.end], read)? {
            let (id, list, entry) = row?;
            visit(id, list, entry);
        }
        Ok(())
    }

    /// The entries in force that cover `address`.
    pub fn entries_around(&self, address: IpAddr, now: Timestamp) -> Result<Vec<(List, Entry)>> {
        let mut select = self.db.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries WHERE network = ? AND ifnull(expires > ?, TRUE)"
        ))?;
        let mut entries = Vec::new();
        for network in (0..=128).filter_map(|len| Network::around(address, len)) {
            for row in select.query_map((Text(network), now.0), read)? {
                let (_, list, entry) = row?;
                entries.push((list, entry));
            }
        }
        Ok(entries)
    }

    /// Up to `limit` entries that are in force, from the id `first` on.
    pub fn entry_page(
        &self,
        list: List,
        first: EntryId,
        limit: usize,
        now: Timestamp,
    ) -> Result<Vec<(EntryId, Entry)>> {
        let mut select = self.db.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries
             WHERE id >= ? AND list = ? AND ifnull(expires > ?, TRUE) ORDER BY id LIMIT ?"
        ))?;
        let rows = select.query_map((first, Text(list), now.0, limit), read)?;
        Ok(rows.map(|row| row.map(|(id, _, entry)| (id, entry))).collect::<Result<_, _>>()?)
    }
}
