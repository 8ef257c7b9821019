//! The database file, its transactions, and the small values that are kept whole.

use anyhow::{Context, Result, anyhow, ensure};
use limiter_host::lock;
use limiter_policy::{errors::Fixable, network::Network};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Params, ToSql,
    types::{FromSql, FromSqlResult, ToSqlOutput, ValueRef},
};
use serde::{Serialize, de::DeserializeOwned};
use std::{
    cell::RefCell,
    collections::BTreeMap,
    fs::File,
    io::ErrorKind,
    path::{Path, PathBuf},
};

pub type EntryId = i64;

/// Entries that were removed or replaced.
#[derive(Default)]
pub struct Withdrawn {
    pub entries: Vec<(EntryId, Network)>,
    /// Set if any entry may have changed.
    pub all: bool,
}

/// The document that tells one commit from the next.
const COMMIT_MARK: &str = "commit";
const FILE_NAME: &str = "limiter.db";
/// Marks the file as ours: "LIMT".
const APPLICATION_ID: i32 = 0x4c49_4d54;
/// Step N takes the format from version N to N + 1. Released steps never change.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];

pub struct Store {
    pub(crate) db: Connection,
    path: PathBuf,
    /// What the open transaction has done to entries that were there before.
    pub(crate) withdrawn: RefCell<Withdrawn>,
    /// Documents that the disk has not taken yet, as JSON.
    unwritten: RefCell<BTreeMap<&'static str, String>>,
    /// The documents that the open transaction has written.
    written: RefCell<Vec<&'static str>>,
    _lock: File,
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let lock = lock::folder(folder, "state folder")?;
        let path = folder.join(FILE_NAME);
        if path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        }
        let db = Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_WRITE)
            .with_context(|| format!("cannot open {}", path.display()))?;
        let store = Self {
            db,
            path,
            withdrawn: RefCell::default(),
            unwritten: RefCell::default(),
            written: RefCell::default(),
            _lock: lock,
        };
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
        anyhow!(Fixable::new(
            format!("the store {} is damaged and was left as it is: {cause}", self.path.display()),
            "restore it from a backup, or move it away to start without the changes made by command"
        ))
    }

    pub(crate) fn execute(&self, statement: &str, values: impl Params) -> Result<()> {
        Ok(self.db.prepare_cached(statement)?.execute(values).map(drop)?)
    }

    fn pragma<T: FromSql>(&self, name: &str) -> Result<T> {
        Ok(self.db.pragma_query_value(None, name, |row| row.get(0))?)
    }

    fn prepare(&self) -> Result<()> {
        let version: usize = self.pragma("user_version")?;
        if self.pragma::<i64>("schema_version")? == 0 {
            return Err(self.damaged(&"it is empty"));
        }
        ensure!(
            self.pragma::<i32>("application_id")? == APPLICATION_ID,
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
        // What `forget` erases must not linger in free pages.
        self.db.pragma_update(None, "secure_delete", true)?;
        self.migrate(version, MIGRATIONS)
    }

    fn migrate(&self, version: usize, steps: &[&str]) -> Result<()> {
        if version == steps.len() {
            return Ok(());
        }
        // For going back to the older limiter.
        let copy = self.path.with_extension(format!("db.format-{version}"));
        std::fs::copy(&self.path, &copy)
            .and_then(|_| File::open(&copy)?.sync_all())
            .with_context(|| format!("cannot copy it to {}", copy.display()))?;
        take_steps(&self.db, version, steps)
    }

    /// Dropping the transaction undoes all that was written since.
    pub fn begin(&self) -> Result<Transaction<'_>> {
        self.withdrawn.take();
        self.written.take();
        let inner = self.db.unchecked_transaction()?;
        Ok(Transaction { store: self, inner, changes_before: self.db.total_changes() })
    }

    /// A small value that is kept whole, as JSON.
    pub fn document<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let unwritten = self
            .unwritten
            .borrow()
            .get(name)
            .cloned()
            .filter(|_| self.db.is_autocommit() || !self.written.borrow().contains(&name));
        unwritten
            .map_or_else(|| read_document(&self.db, name), |json| Ok(Some(json)))?
            .map_or(Ok(T::default()), |json| {
                serde_json::from_str(&json).map_err(|error| self.damaged(&error))
            })
    }

    /// A document of the store in `folder`, if there is one. A daemon may be using that store.
    pub fn peek<T: DeserializeOwned>(folder: &Path, name: &str) -> Option<T> {
        let db =
            Connection::open_with_flags(folder.join(FILE_NAME), OpenFlags::SQLITE_OPEN_READ_WRITE)
                .ok()?;
        serde_json::from_str(&read_document(&db, name).ok()??).ok()
    }

    /// Must be called inside a transaction.
    pub fn put_document(&self, name: &'static str, value: &impl Serialize) -> Result<()> {
        self.put_json(name, &serde_json::to_string(value)?)
    }

    fn put_json(&self, name: &'static str, json: &str) -> Result<()> {
        if read_document(&self.db, name)?.as_deref() != Some(json) {
            self.db.execute("REPLACE INTO documents VALUES (?, ?)", (name, json))?;
        }
        self.written.borrow_mut().push(name);
        Ok(())
    }

    /// For what is in force whether or not the disk takes it. It is written by [`Self::flush`].
    pub fn keep_document(&self, name: &'static str, value: &impl Serialize) -> Result<()> {
        self.unwritten.borrow_mut().insert(name, serde_json::to_string(value)?);
        Ok(())
    }

    /// As [`Self::keep_document`], and writes it now. If the disk refuses, a later flush reports that.
    pub fn save_document(&self, name: &'static str, value: &impl Serialize) -> Result<()> {
        self.keep_document(name, value).inspect(|()| _ = self.flush())
    }

    pub fn flush(&self) -> Result<()> {
        if self.unwritten.borrow().is_empty() {
            return Ok(());
        }
        let transaction = self.begin()?;
        self.unwritten.borrow().iter().try_for_each(|(name, json)| self.put_json(name, json))?;
        transaction.commit()
    }
}

/// A store gets its name only once it is whole, so an empty one has lost its contents.
fn create(path: &Path) -> Result<()> {
    let new = path.with_extension("db.new");
    File::create(&new)?;
    take_steps(&Connection::open(&new)?, 0, MIGRATIONS)?;
    Ok(std::fs::rename(new, path)?)
}

pub(crate) fn take_steps(db: &Connection, version: usize, steps: &[&str]) -> Result<()> {
    let transaction = db.unchecked_transaction()?;
    steps.iter().skip(version).try_for_each(|step| db.execute_batch(step))?;
    db.pragma_update(None, "application_id", APPLICATION_ID)?;
    db.pragma_update(None, "user_version", steps.len())?;
    Ok(transaction.commit()?)
}

fn read_document(db: &Connection, name: &str) -> Result<Option<String>> {
    let query = "SELECT json FROM documents WHERE name = ?";
    Ok(db.query_row(query, [name], |row| row.get(0)).optional()?)
}

pub struct Transaction<'a> {
    store: &'a Store,
    inner: rusqlite::Transaction<'a>,
    changes_before: u64,
}

impl Transaction<'_> {
    /// SQLite also reports a failure that comes after the point of no return, so on failure this
    /// looks at what the store holds.
    pub fn commit(self) -> Result<()> {
        let Self { store, inner, changes_before } = self;
        let mark = fastrand::u32(1..);
        if store.db.total_changes() != changes_before {
            store.put_document(COMMIT_MARK, &mark)?;
        }
        if let Err(error) = inner.commit()
            && store.document(COMMIT_MARK).ok() != Some(mark)
        {
            return Err(error.into());
        }
        store
            .written
            .take()
            .into_iter()
            .for_each(|name| _ = store.unwritten.borrow_mut().remove(name));
        Ok(())
    }
}

/// Stores a value under the spelling that the API has for it.
pub(crate) struct Text<T>(pub T);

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_migration_leaves_a_copy_and_happens_whole_or_not_at_all() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        let version = MIGRATIONS.len();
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
