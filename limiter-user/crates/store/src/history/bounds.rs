//! Keeps the history within its time and its space.

use super::{HistoryFile, counters::MINUTE};
use anyhow::Result;
use limiter_policy::clock::Timestamp;

/// Of 4 KiB. SQLite refuses to go beyond the first, and room is made from the second on.
pub(super) const MOST_PAGES: u32 = 45 * 256;
const CROWDED_PAGES: u32 = 38 * 256;

/// What can give up its oldest rows when room is short.
struct Part {
    /// A table, and which of its rows are meant.
    rows: (&'static str, &'static str),
    time: &'static str,
    /// Roughly, for each row.
    bytes: &'static str,
    /// Set if without these rows, nobody can be told that nothing was dropped.
    limits_coverage: bool,
}

/// Strangers stand apart, so that forged ones cannot push out the drops of known sources.
const PARTS: [Part; 5] = [
    Part { rows: ("drops", "NOT is_known"), time: "last", bytes: "200", limits_coverage: true },
    Part { rows: ("drops", "is_known"), time: "last", bytes: "100", limits_coverage: true },
    Part {
        rows: ("doubts", "true"),
        time: "last",
        bytes: "50 + ifnull(length(spared), 0)",
        limits_coverage: true,
    },
    Part {
        rows: ("marks", "true"),
        time: "last",
        bytes: "30 + length(text)",
        limits_coverage: false,
    },
    Part { rows: ("minutes", "true"), time: "minute", bytes: "15", limits_coverage: false },
];

impl HistoryFile {
    pub fn forget_before(&self, time: Timestamp) -> Result<()> {
        for table in ["drops", "doubts", "marks"] {
            self.db.execute(&format!("DELETE FROM {table} WHERE last < ?"), [time.0])?;
        }
        let old = "DELETE FROM minutes WHERE rule IN (SELECT id FROM rules) AND minute < ?";
        self.db.execute(old, [time.0 / MINUTE])?;
        let unused = "DELETE FROM rules WHERE NOT EXISTS (SELECT 1 FROM minutes WHERE rule = id)";
        Ok(self.db.execute(unused, []).map(drop)?)
    }

    /// If room is short, the largest part gives up its oldest tenth. Gives the time up to which drops are
    /// then no longer all there.
    pub fn make_room(&self) -> Result<Option<Timestamp>> {
        let number = |query: &str| self.db.query_row(query, [], |row| row.get::<_, i64>(0));
        if number("PRAGMA page_count")? - number("PRAGMA freelist_count")? < CROWDED_PAGES.into() {
            return Ok(None);
        }
        let mut largest = (0, &PARTS[0]);
        for part @ Part { rows: (table, rows), bytes, .. } in &PARTS {
            let size =
                number(&format!("SELECT ifnull(sum({bytes}), 0) FROM {table} WHERE {rows}"))?;
            largest = if size > largest.0 { (size, part) } else { largest };
        }
        let Part { rows: (table, rows), time, limits_coverage, .. } = largest.1;
        let rows = format!("FROM {table} WHERE {rows}");
        let last = number(&format!(
            "SELECT {time} {rows} ORDER BY {time} LIMIT 1 OFFSET (SELECT count(*) / 10 {rows})"
        ))?;
        self.db.execute(&format!("DELETE {rows} AND {time} <= ?"), [last])?;
        Ok(limits_coverage.then_some(Timestamp(last + 1)))
    }
}
