//! Saves the known sources, and puts them into new maps. Any failure costs only the knowledge.

mod file;

use crate::failing::Failing;
use anyhow::{Context, Result};
use limiter_engine::{Event, Feature, Filter};
use std::{
    fs,
    path::PathBuf,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};
use tracing::{info, warn};

const INTERVAL: Duration = Duration::from_secs(60);
/// Enough for a slow reboot. The clients of an older copy have gone elsewhere.
const SHELF_LIFE: Duration = Duration::from_secs(3600);

pub struct Saver {
    last_began: Instant,
    /// A slow disk must not hold up the engine.
    saving: Option<JoinHandle<Result<()>>>,
    failing: Failing,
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
        Self { last_began: Instant::now(), saving: None, failing: Failing::default() }
    }

    fn begin(&mut self, filter: &Filter) -> Result<()> {
        let maps = filter.maps().clone();
        let seed = filter.policy().seed;
        let path = path(filter);
        let now = filter.now();
        let save = move || {
            let knowledge = maps.knowledge(seed);
            if knowledge.memos.is_empty() {
                fs::remove_file(path).ok();
                return Ok(());
            }
            file::write(&path, &knowledge, now)
        };
        self.last_began = Instant::now();
        self.saving = Some(thread::Builder::new().name("saver".into()).spawn(save)?);
        Ok(())
    }

    fn finish(&mut self) {
        let Some(Ok(result)) = self.saving.take().map(JoinHandle::join) else { return };
        if let Some(cause) = self.failing.news(&result) {
            warn!(cause, "a reboot would forget the known sources");
        }
    }
}

impl Feature for Saver {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        if event == Event::Stopping {
            self.finish();
            self.begin(filter)?;
            self.finish();
        } else if event == Event::Tick && self.saving.as_ref().is_none_or(JoinHandle::is_finished) {
            self.finish();
            if self.last_began.elapsed() >= INTERVAL {
                self.begin(filter)?;
            }
        }
        Ok(())
    }
}
