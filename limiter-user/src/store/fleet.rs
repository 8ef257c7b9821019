//! This host's copy of the fleet's records.

use super::{Store, Text};
use crate::fleet::record::{Record, Subject};
use anyhow::Result;
use rusqlite::{OptionalExtension, Row};

fn read(row: &Row) -> rusqlite::Result<Record> {
    Ok(Record { subject: row.get::<_, Text<_>>(0)?.0, stamp: row.get(1)?, json: row.get(2)? })
}

impl Store {
    pub fn fleet_records(&self) -> Result<Vec<Record>> {
        Ok(self
            .db
            .prepare_cached("SELECT subject, stamp, json FROM fleet_records")?
            .query_map([], read)?
            .collect::<Result<_, _>>()?)
    }

    pub fn fleet_record(&self, subject: &Subject) -> Result<Option<Record>> {
        let mut select = self
            .db
            .prepare_cached("SELECT subject, stamp, json FROM fleet_records WHERE subject = ?")?;
        Ok(select.query_row([Text(subject)], read).optional()?)
    }

    pub fn put_fleet_record(&self, record: &Record) -> Result<()> {
        self.db.prepare_cached("REPLACE INTO fleet_records VALUES (?, ?, ?)")?.execute((
            Text(&record.subject),
            record.stamp,
            &record.json,
        ))?;
        Ok(())
    }

    pub fn remove_fleet_record(&self, subject: &Subject) -> Result<()> {
        self.db
            .prepare_cached("DELETE FROM fleet_records WHERE subject = ?")?
            .execute([Text(subject)])?;
        Ok(())
    }
}
