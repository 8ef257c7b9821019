//! Saves the known sources, and puts them into new maps. Any failure costs only the knowledge.

mod file;

use crate::{failing::Failing, features::background};
use anyhow::{Context, Result};
use limiter_common::state::hash::Seed;
use limiter_datapath::Maps;
use limiter_engine::{Event, Feature, Filter};
use limiter_policy::clock::Timestamp;
use parking_lot::Mutex;
use std::{fs, path::PathBuf, sync::Arc, time::Duration};
use tracing::{info, warn};

const INTERVAL: Duration = Duration::from_secs(60);
/// Enough for a slow reboot. The clients of an older copy have gone elsewhere.
const SHELF_LIFE: Duration = Duration::from_secs(3600);

/// Empty until the first policy, which has the seed, is in force.
pub struct Saver(Option<Arc<SavedCopy>>);

struct SavedCopy {
    path: PathBuf,
    maps: Arc<Maps>,
    seed: Seed,
    /// Locked while the copy is written.
    failing: Mutex<Failing>,
}

fn path(filter: &Filter) -> PathBuf {
    filter.config().state_dir.join("known-sources")
}

fn restore(filter: &mut Filter) -> Result<()> {
    let (knowledge, saved) = file::read(&path(filter)).context("the saved copy is unusable")?;
    if filter.now().since(saved) < SHELF_LIFE {
        filter.restore_known_sources(&knowledge);
        info!(sources = knowledge.memos.len(), "restored the known sources");
    }
    Ok(())
}

impl Saver {
    pub fn start(filter: &mut Filter) -> Self {
        let has_new_maps = filter.policy().serial == 0;
        if has_new_maps
            && path(filter).exists()
            && let Err(error) = restore(filter)
        {
            warn!(cause = format!("{error:#}"), "starting without known sources");
        }
        Self(None)
    }
}

impl SavedCopy {
    fn save(&self) {
        let (mut failing, knowledge) = (self.failing.lock(), self.maps.knowledge(self.seed));
        let result = match knowledge.memos.is_empty() {
            true => fs::remove_file(&self.path).or(Ok(())),
            false => file::write(&self.path, &knowledge, Timestamp::now()),
        };
        if let Some(cause) = failing.news(&result) {
            warn!(cause, "a reboot would forget the known sources");
        }
    }
}

impl Feature for Saver {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        if event == Event::Started {
            let (maps, seed) = (filter.maps().clone(), filter.policy().seed);
            let copy = SavedCopy { path: path(filter), maps, seed, failing: Mutex::default() };
            background::repeat("saver", INTERVAL, self.0.insert(copy.into()), SavedCopy::save)?;
        } else if let Some(copy) = self.0.take_if(|_| event == Event::Stopping) {
            copy.save();
        }
        Ok(())
    }
}
