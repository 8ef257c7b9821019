//! The history, in a database of its own. Nothing else depends on it, so losing it costs only the history.

mod bounds;
mod counters;
mod sources;

pub use sources::{DoubtId, SourceName};

use crate::{database::take_steps, sealed};
use anyhow::{Context, Result, ensure};
use limiter_policy::clock::Timestamp;
use rusqlite::{Connection, ErrorCode, OptionalExtension};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const FILE_NAME: &str = "history.db";
/// Step N takes the format from version N to N + 1. Released steps never change.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

pub struct HistoryFile {
    db: Connection,
}

/// How far the history reaches, and how its last writer left it.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    /// From when until when each drop is recorded, or else lies within a doubt.
    pub since: Timestamp,
    pub until: Timestamp,
    /// Tells the maps of that writer from any others.
    pub maps: u64,
    /// What those maps had counted by then.
    pub dropped: u64,
    pub ending: Ending,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    /// The daemon still runs, or was killed.
    None,
    FilterKept,
    FilterRemoved,
}

fn files(folder: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|ending| folder.join(format!("{FILE_NAME}{ending}")))
}

impl HistoryFile {
    /// A damaged file is begun anew. One from a newer limiter is left as it is.
    pub fn open(folder: &Path) -> Result<Self> {
        let [path, ..] = &files(folder);
        let opened = Self::open_at(path).or_else(|error| match Self::is_damage(&error) {
            true => Self::erase(folder).and_then(|()| Self::open_at(path)),
            false => Err(error),
        });
        opened.with_context(|| format!("cannot use {}", path.display()))
    }

    pub fn is_damage(error: &anyhow::Error) -> bool {
        let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        matches!(code, Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt))
    }

    fn open_at(path: &Path) -> Result<Self> {
        let db = Connection::open(path)?;
        // With one writer and no reader, the log needs no shared memory, and a commit waits for no disk.
        db.execute_batch(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
             PRAGMA wal_autocheckpoint = 64; PRAGMA journal_size_limit = 0; PRAGMA secure_delete = ON;",
        )?;
        db.pragma_update(None, "max_page_count", bounds::MOST_PAGES)?;
        let version: usize = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(version <= MIGRATIONS.len(), "it has format {version} from a newer limiter");
        if version < MIGRATIONS.len() {
            take_steps(&db, version, MIGRATIONS)?;
        }
        Ok(Self { db })
    }

    /// It must not be open.
    pub fn erase(folder: &Path) -> Result<()> {
        files(folder).iter().try_for_each(|path| sealed::erase(path))
    }

    pub fn coverage(&self) -> Result<Option<Coverage>> {
        let json: Option<String> =
            self.db.query_row("SELECT json FROM state", [], |row| row.get(0)).optional()?;
        Ok(json.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// All of it is stored, or none. It gives the coverage to store with the rest.
    pub fn write<T>(&self, write: impl FnOnce(&Self) -> Result<(Coverage, T)>) -> Result<T> {
        let transaction = self.db.unchecked_transaction()?;
        let (coverage, result) = write(self)?;
        self.db.execute("REPLACE INTO state VALUES (1, ?)", [serde_json::to_string(&coverage)?])?;
        transaction.commit()?;
        Ok(result)
    }

    /// Leaves no trace of what was deleted in the log.
    pub fn empty_log(&self) -> Result<()> {
        Ok(self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }
}
