//! The changes made by command, in SQLite. The store is the truth; the pinned maps are a cache.

mod entries;
mod feeds;
mod fleet;

use crate::{clock::Timestamp, host::lock};
use anyhow::{Context, Result, anyhow, ensure};
use rusqlite::{
    Connection, ErrorCode, OptionalExtension, ToSql,
    types::{FromSql, FromSqlResult, ToSqlOutput, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    cell::Cell,
    fs::File,
    path::{Path, PathBuf},
};

pub use entries::EntryId;

const FILE_NAME: &str = "limiter.db";
/// Marks the file as ours: "LIMT".
const APPLICATION_ID: i32 = 0x4c49_4d54;
/// Step N takes the format from version N to N + 1. Released steps never change.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

pub struct Store {
    db: Connection,
    path: PathBuf,
    /// The oldest entry changed or removed since `take_oldest_changed` was last called.
    oldest_changed: Cell<Option<EntryId>>,
    _lock: File,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let lock = lock::folder(folder, "state folder")?;
        let path = folder.join(FILE_NAME);
        let db =
            Connection::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        let store = Self { db, path, oldest_changed: Cell::new(None), _lock: lock };
        store.prepare().map_err(|error| {
            let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
            match code {
                Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => store.damaged(&error),
                _ => error.context(format!("cannot use the store {}", store.path.display())),
            }
        })?;
        Ok(store)
    }

    fn damaged(&self, cause: &dyn std::fmt::Display) -> anyhow::Error {
        anyhow!(
            "the store {} is damaged and was left as it is: {cause}\n  \
             try: restore it from a backup, or move it away to start without the changes made by command",
            self.path.display()
        )
    }

    fn pragma<T: FromSql>(&self, name: &str) -> Result<T> {
        Ok(self.db.pragma_query_value(None, name, |row| row.get(0))?)
    }

    fn prepare(&self) -> Result<()> {
        let version: usize = self.pragma("user_version")?;
        let is_empty = self.pragma::<i64>("schema_version")? == 0;
        ensure!(
            is_empty || self.pragma::<i32>("application_id")? == APPLICATION_ID,
            "it is another program's database"
        );
        ensure!(
            version <= MIGRATIONS.len(),
            "it has format {version} from a newer limiter, and this one reads up to {}; it was left as it is",
            MIGRATIONS.len()
        );
        let verdict: String = self.pragma("quick_check")?;
        if verdict != "ok" {
            return Err(self.damaged(&verdict.lines().last().unwrap_or_default()));
        }
        // EXTRA also syncs the removal of the journal, which is what commits.
        self.db.pragma_update(None, "synchronous", "EXTRA")?;
        self.migrate(version, MIGRATIONS)
    }

    fn migrate(&self, version: usize, steps: &[&str]) -> Result<()> {
        if version == steps.len() {
            return Ok(());
        }
        if version > 0 {
            // For going back to the older limiter.
            let copy = self.path.with_extension(format!("db.format-{version}"));
            std::fs::copy(&self.path, &copy)
                .and_then(|_| File::open(&copy)?.sync_all())
                .with_context(|| format!("cannot copy it to {}", copy.display()))?;
        }
        let transaction = self.begin()?;
        steps[version..].iter().try_for_each(|step| self.db.execute_batch(step))?;
        self.db.pragma_update(None, "application_id", APPLICATION_ID)?;
        self.db.pragma_update(None, "user_version", steps.len())?;
        Ok(transaction.commit()?)
    }

    /// Dropping the transaction undoes all that was written since.
    pub fn begin(&self) -> Result<rusqlite::Transaction<'_>> {
        Ok(self.db.unchecked_transaction()?)
    }

    /// A small value that is kept whole, as JSON.
    pub fn document<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let query = "SELECT json FROM documents WHERE name = ?";
        let json: Option<String> = self.db.query_row(query, [name], |row| row.get(0)).optional()?;
        json.map_or(Ok(T::default()), |json| {
            serde_json::from_str(&json).map_err(|error| self.damaged(&error))
        })
    }

    pub fn put_document(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.db.execute(
            "REPLACE INTO documents VALUES (?, ?)",
            (name, serde_json::to_string(value)?),
        )?;
        Ok(())
    }
}

/// Stores a value under the spelling that the API has for it.
struct Text<T>(T);

impl<T: Serialize> ToSql for Text<T> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        let text = serde_plain::to_string(&self.0);
        text.map(Into::into).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
    }
}

impl<T: DeserializeOwned> FromSql for Text<T> {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        serde_plain::from_str(value.as_str()?)
            .map(Self)
            .map_err(rusqlite::types::FromSqlError::other)
    }
}

impl ToSql for Timestamp {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        self.0.to_sql()
    }
}

impl FromSql for Timestamp {
    fn column_result(value: ValueRef) -> FromSqlResult<Self> {
        value.as_i64().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_leaves_a_copy_and_happens_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let (store, version) = (Store::open(folder.path()).unwrap(), MIGRATIONS.len());
        store.put_document("kept", &7).unwrap();
        let before = std::fs::read(&store.path).unwrap();
        store
            .migrate(version, &[MIGRATIONS, &["DROP TABLE documents; nonsense"]].concat())
            .unwrap_err();
        assert_eq!(store.document::<u8>("kept").unwrap(), 7);
        store.migrate(version, &[MIGRATIONS, &["CREATE TABLE more (x)"]].concat()).unwrap();
        assert_eq!(store.pragma::<usize>("user_version").unwrap(), version + 1);
        assert!(
            std::fs::read(folder.path().join(format!("limiter.db.format-{version}"))).unwrap()
                == before
        );
    }
}
