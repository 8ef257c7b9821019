//! The changes made by command, in SQLite. The store is the truth; the pinned maps are a cache.

mod database;
mod entries;
mod feed_copies;
mod fleet_records;
pub mod history;
pub mod sealed;

pub use database::{EntryId, Store};
pub use rusqlite::Error as DatabaseError;
