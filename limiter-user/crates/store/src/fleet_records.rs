//! This host's copy of the fleet's records.

use crate::database::{Store, Text};
use anyhow::Result;
use limiter_policy::{
    clock::Timestamp,
    fleet_record::{FleetRecord, Subject},
};
use rusqlite::{OptionalExtension, Row};

const SELECT: &str = "SELECT subject, stamp, json FROM fleet_records";

fn read(row: &Row) -> rusqlite::Result<FleetRecord> {
    Ok(FleetRecord { subject: row.get::<_, Text<_>>(0)?.0, stamp: row.get(1)?, json: row.get(2)? })
}

impl Store {
    pub fn fleet_records(&self) -> Result<Vec<FleetRecord>> {
        Ok(self.db.prepare_cached(SELECT)?.query_map([], read)?.collect::<Result<_, _>>()?)
    }

    pub fn fleet_record(&self, subject: &Subject) -> Result<Option<FleetRecord>> {
        let mut select = self.db.prepare_cached(&format!("{SELECT} WHERE subject = ?"))?;
        Ok(select.query_row([Text(subject)], read).optional()?)
    }

    /// Whether the fleet has something in force for `subject`.
    pub fn fleet_has(&self, subject: &Subject, now: Timestamp) -> Result<bool> {
        Ok(self.fleet_record(subject)?.is_some_and(|record| record.content(now).is_some()))
    }

    pub fn put_fleet_record(
        &self,
        FleetRecord { subject, stamp, json }: &FleetRecord,
    ) -> Result<()> {
        self.execute("REPLACE INTO fleet_records VALUES (?, ?, ?)", (Text(subject), stamp, json))
    }

    pub fn remove_fleet_record(&self, subject: &Subject) -> Result<()> {
        self.execute("DELETE FROM fleet_records WHERE subject = ?", [Text(subject)])
    }
}
