//! Saves the known sources and the returning clients, and puts them into new maps. Any failure costs
//! only the knowledge.

mod file;

use crate::{failing::Failing, features::background};
use anyhow::{Context, Result, ensure};
use limiter_common::state::hash::Seed;
use limiter_datapath::{Knowledge, Maps};
use limiter_engine::{Event, Feature, Filter};
use limiter_store::sealed;
use parking_lot::Mutex;
use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tracing::{info, warn};

const KNOWN: &str = "known-sources";
const RETURNING: &str = "returning-clients";
const INTERVAL: Duration = Duration::from_secs(60);
/// Enough for a slow reboot. The known sources of an older copy have gone elsewhere.
const SHELF_LIFE: Duration = Duration::from_secs(3600);

/// Empty until the first policy, which has the seed, is in force.
pub struct Saver(Option<Arc<SavedCopy>>);

struct SavedCopy {
    folder: PathBuf,
    maps: Arc<Maps>,
    seed: Seed,
    remember: Mutex<Duration>,
    /// Locked while the copy is written.
    failing: Mutex<Failing>,
}

fn restore_known(path: &Path, filter: &mut Filter) -> Result<()> {
    let (knowledge, saved) = file::read_known(path)?;
    if filter.now().since(saved) < SHELF_LIFE {
        filter.restore_known_sources(&knowledge);
        info!(sources = knowledge.memos.len(), "restored the known sources");
    }
    Ok(())
}

fn restore_returning(path: &Path, filter: &mut Filter) -> Result<()> {
    let (regulars, seed, saved) = file::read_returning(path)?;
    let (away, remember) = (filter.now().since(saved), filter.config().remember.get());
    let own = filter.policy().seed.words();
    ensure!(own == [0; 2] || own == seed.words(), "its key is not that of the known sources");
    if away < remember {
        filter.restore_known_sources(&Knowledge { seed, memos: Vec::new() });
        filter.maps().restore_regulars(&regulars, away, remember);
        info!(clients = regulars.clients.len(), "restored the returning clients");
    }
    Ok(())
}

impl Saver {
    pub fn start(filter: &mut Filter) -> Self {
        let has_new_maps = filter.policy().serial == 0;
        let mut restore = |name, what, restore: fn(&Path, &mut Filter) -> Result<()>| {
            let path = filter.config().state_dir.join(name);
            if has_new_maps
                && path.exists()
                && let Err(error) = restore(&path, filter).context("the saved copy is unusable")
            {
                warn!(cause = format!("{error:#}"), "starting without {what}");
            }
        };
        restore(KNOWN, "known sources", restore_known);
        restore(RETURNING, "returning clients", restore_returning);
        Self(None)
    }
}

impl Saver {
    /// Erases both kinds from the maps and the disk, and says how many of each there were.
    pub fn forget(&self, filter: &Filter) -> Result<[usize; 2]> {
        // No copy that was read before may be written afterwards.
        let _writing = self.0.as_ref().map(|copy| copy.failing.lock());
        let counts = filter.maps().forget_clients(filter.config().remember.get());
        let erase = |name| sealed::erase(&filter.config().state_dir.join(name));
        erase(KNOWN).and(erase(RETURNING)).map(|()| counts)
    }
}

impl SavedCopy {
    fn save(&self) {
        let mut failing = self.failing.lock();
        let (knowledge, regulars) =
            (self.maps.knowledge(self.seed), self.maps.regulars(*self.remember.lock()));
        let keep = |name, is_empty, write: &dyn Fn(&Path) -> Result<()>| {
            let path = self.folder.join(name);
            if is_empty { fs::remove_file(path).or(Ok(())) } else { write(&path) }
        };
        let known =
            keep(KNOWN, knowledge.memos.is_empty(), &|path| file::write_known(path, &knowledge));
        let is_empty = regulars.clients.is_empty() && regulars.habits.is_empty();
        let returning =
            keep(RETURNING, is_empty, &|path| file::write_returning(path, &regulars, self.seed));
        if let Some(cause) = failing.news(&known.and(returning)) {
            warn!(cause, "a reboot would forget the known sources");
        }
    }
}

impl Feature for Saver {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        let remember = filter.config().remember.get();
        self.0.iter().for_each(|copy| *copy.remember.lock() = remember);
        if event == Event::Started {
            let copy = SavedCopy {
                folder: filter.config().state_dir.clone(),
                maps: filter.maps().clone(),
                seed: filter.policy().seed,
                remember: remember.into(),
                failing: Mutex::default(),
            };
            background::repeat("saver", INTERVAL, self.0.insert(copy.into()), SavedCopy::save)?;
        } else if let Some(copy) = self.0.take_if(|_| event == Event::Stopping) {
            copy.save();
        }
        Ok(())
    }
}
