//! The counters by the minute, and the marks beside them.

use super::HistoryFile;
use crate::database::Text;
use anyhow::Result;
use limiter_api::history::{Mark, Minute};
use limiter_policy::{clock::Timestamp, name::Name};

pub(super) const MINUTE: i64 = 60_000;
const MOST_MARKS: usize = 1000;

fn key(rule: Option<&Name>) -> &str {
    rule.map_or("", |name| name)
}

impl HistoryFile {
    /// Without a rule, the counts are those of all packets.
    pub fn add_minute(&self, rule: Option<&Name>, counts: &Minute) -> Result<()> {
        let Minute { at, passed, dropped, would_drop, bytes } = counts;
        self.db
            .prepare_cached("INSERT OR IGNORE INTO rules (name) VALUES (?)")?
            .execute([key(rule)])?;
        let mut add = self.db.prepare_cached(
            "INSERT INTO minutes SELECT id, ?2, ?3, ?4, ?5, ?6 FROM rules WHERE name = ?1
             ON CONFLICT DO UPDATE SET passed = passed + ?3, dropped = dropped + ?4,
                 would_drop = would_drop + ?5, bytes = bytes + ?6",
        )?;
        Ok(add.execute((key(rule), at.0 / MINUTE, passed, dropped, would_drop, bytes)).map(drop)?)
    }

    pub fn has_counted(&self, rule: &Name) -> Result<bool> {
        Ok(self.db.prepare_cached("SELECT 1 FROM rules WHERE name = ?")?.exists([&**rule])?)
    }

    pub fn minutes(&self, rule: Option<&Name>, since: Timestamp) -> Result<Vec<Minute>> {
        let mut query = self.db.prepare_cached(
            "SELECT minute, passed, dropped, would_drop, bytes FROM minutes
             WHERE rule = (SELECT id FROM rules WHERE name = ?) AND minute >= ? ORDER BY minute",
        )?;
        let rows = query.query_map((key(rule), since.0 / MINUTE), |row| {
            let (minute, passed, dropped, would_drop, bytes): (i64, _, _, _, _) = row.try_into()?;
            Ok(Minute { at: Timestamp(minute * MINUTE), passed, dropped, would_drop, bytes })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Prolongs the same mark, if it is there.
    pub fn put_mark(&self, Mark { kind, first, last, text }: &Mark) -> Result<()> {
        let mut put = self.db.prepare_cached("REPLACE INTO marks VALUES (?, ?, ?, ?)")?;
        Ok(put.execute((first.0, Text(kind), text, last.0)).map(drop)?)
    }

    /// The latest ones.
    pub fn marks(&self, since: Timestamp) -> Result<Vec<Mark>> {
        let mut query = self.db.prepare_cached(
            "SELECT kind, first, last, text FROM marks WHERE last >= ? ORDER BY first DESC LIMIT ?",
        )?;
        let rows = query.query_map((since.0, MOST_MARKS), |row| {
            let (Text(kind), first, last, text) = row.try_into()?;
            Ok(Mark { kind, first: Timestamp(first), last: Timestamp(last), text })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
