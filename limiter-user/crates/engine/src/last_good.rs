//! The configuration that was last in force, to stand in for a file that is broken.

use crate::settings::{Flags, Settings};
use anyhow::Result;
use limiter_policy::{
    config::{Config, DEFAULT_PATH},
    file,
};
use limiter_store::Store;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf, absolute};

const LAST_GOOD: &str = "configuration";

#[derive(Serialize, Deserialize)]
struct LastGood {
    path: PathBuf,
    text: String,
}

pub fn keep(settings: &Settings, store: &Store) -> Result<()> {
    let path = absolute(settings.path.as_deref().unwrap_or(DEFAULT_PATH.as_ref()))?;
    store.save_document(LAST_GOOD, &LastGood { path, text: settings.text.to_string() })
}

/// What the file at `path` held when it was last in force.
fn text_of(path: &Path, state_dir: Option<&Path>) -> Option<String> {
    let folders = state_dir.map_or_else(
        || vec![file::salvage(path).state_dir, Config::default().state_dir],
        |named| vec![named.to_owned()],
    );
    let mut stored = folders.iter().filter_map(|folder| Store::peek::<LastGood>(folder, LAST_GOOD));
    stored
        .find(|stored| absolute(path).is_ok_and(|path| path == stored.path))
        .map(|stored| stored.text)
}

pub fn settings(flags: &Flags) -> Option<Settings> {
    let path = flags.config.clone().unwrap_or(DEFAULT_PATH.into());
    flags.parse(&text_of(&path, flags.state_dir.as_deref())?, Some(path)).ok()
}

/// For the socket and the pin folder, and whether the installed file could be read. A broken one
/// must not stand in the way out of a lockout.
pub fn installed_config() -> (Config, bool) {
    let path = Path::new(DEFAULT_PATH);
    if let Ok(config) = file::load(path) {
        return (config, true);
    }
    let last_good = text_of(path, None).and_then(|text| file::parse(&text, path).ok());
    (last_good.unwrap_or_else(|| file::salvage(path)), false)
}
