//! What the history has about single sources: their drops, and the times in which it may lack some.

use super::HistoryFile;
use anyhow::Result;
use limiter_api::history::{Doubt, Drops};
use limiter_policy::{clock::Timestamp, network::Network};
use std::net::IpAddr;

/// In milliseconds. A source is told of once a minute, so drops that are this far apart are one run.
const ONE_RUN: i64 = 150_000;

pub type DoubtId = i64;
/// The bits of a source's keyed hash by which it is known.
pub type SourceName = [u8; 6];

impl HistoryFile {
    pub fn add_drops(&self, source: Network, drops: &Drops, is_known: bool) -> Result<()> {
        let Drops { rule, reason, service, first, last, estimated_packets: packets } = drops;
        let (source, rule) = (source.to_string(), rule.as_deref().unwrap_or_default());
        let mut prolong = self.db.prepare_cached(
            "UPDATE drops SET last = max(last, ?5), packets = packets + ?6, is_known = is_known | ?7
             WHERE (source, rule, reason) = (?1, ?2, ?3) AND last >= ?4 - ?8 AND first = (
                 SELECT max(first) FROM drops WHERE (source, rule, reason) = (?1, ?2, ?3) AND first <= ?5)",
        )?;
        if prolong.execute((&source, rule, reason, first.0, last.0, packets, is_known, ONE_RUN))?
            == 0
        {
            let mut add =
                self.db.prepare_cached("REPLACE INTO drops VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
            add.execute((source, rule, reason, first.0, last.0, service, packets, is_known))?;
        }
        Ok(())
    }

    /// Of any source that holds the address, since what counts as one source may have changed.
    pub fn drops_of(&self, address: IpAddr, since: Timestamp) -> Result<Vec<Drops>> {
        let mut query = self.db.prepare_cached(
            "SELECT rule, reason, service, first, last, packets FROM drops WHERE source = ? AND last >= ?",
        )?;
        let mut all = Vec::new();
        for source in (1..=128).filter_map(|length| Network::around(address, length)) {
            for row in query.query_map((source.to_string(), since.0), |row| row.try_into())? {
                let (rule, reason, service, first, last, estimated_packets): (
                    String,
                    _,
                    _,
                    _,
                    _,
                    _,
                ) = row?;
                let (rule, first, last) = (rule.parse().ok(), Timestamp(first), Timestamp(last));
                all.push(Drops { rule, reason, service, first, last, estimated_packets });
            }
        }
        Ok(all)
    }

    /// Replaces the doubt with this `id`, or adds one. It does not apply to the sources in `spared`.
    pub fn put_doubt(
        &self,
        id: Option<DoubtId>,
        doubt: &Doubt,
        spared: Option<&mut [SourceName]>,
    ) -> Result<DoubtId> {
        let spared = spared.map(|names| {
            names.sort_unstable();
            names.as_flattened()
        });
        let mut put = self.db.prepare_cached(
            "REPLACE INTO doubts (rowid, first, last, service, share_passed, spared) VALUES (?, ?, ?, ?, ?, ?)",
        )?;
        put.execute((id, doubt.first.0, doubt.last.0, &doubt.service, doubt.share_passed, spared))?;
        Ok(self.db.last_insert_rowid())
    }

    /// Those that apply to the source.
    pub fn doubts_about(
        &self,
        name: SourceName,
        since: Timestamp,
    ) -> Result<Vec<(DoubtId, Doubt)>> {
        let mut query = self.db.prepare_cached(
            "SELECT rowid, first, last, service, share_passed, spared FROM doubts WHERE last >= ?",
        )?;
        let rows = query.query_map([since.0], |row| {
            let spared = row.get_ref(5)?.as_blob_or_null()?.unwrap_or_default();
            let (first, last) = (Timestamp(row.get(1)?), Timestamp(row.get(2)?));
            let doubt = Doubt { first, last, service: row.get(3)?, share_passed: row.get(4)? };
            Ok(spared.as_chunks().0.binary_search(&name).is_err().then_some((row.get(0)?, doubt)))
        })?;
        Ok(rows.filter_map(Result::transpose).collect::<Result<_, _>>()?)
    }

    /// Says how many sources had drops.
    pub fn forget_sources(&self) -> Result<usize> {
        let count =
            self.db.query_row("SELECT count(DISTINCT source) FROM drops", [], |row| row.get(0))?;
        self.db.execute_batch("DELETE FROM drops; DELETE FROM doubts")?;
        Ok(count)
    }
}
