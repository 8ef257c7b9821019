//! Follows the `geo` databases, and keeps the last good copy of each.

mod file;

use crate::features::{
    metrics::{Scrape, labels},
    report::Report,
};
use anyhow::{Result, bail, ensure};
use file::{GeoFile, GoodCopy, version};
use limiter_api::status::Status;
use limiter_engine::{Change, Durability, Event, Feature, Filter, Occasion, Snapshot};
use limiter_geo::Atlas;
use limiter_policy::{config::Config, text::log_warnings};
use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    thread::{self, JoinHandle},
};
use tracing::info;

#[derive(Default)]
pub struct Geo {
    files: BTreeMap<PathBuf, GeoFile>,
    /// At most one file is read at a time, away from the engine.
    reading: Option<(PathBuf, JoinHandle<GeoFile>)>,
    /// The databases that the filter could not take, and why.
    refused: Option<(Arc<Atlas>, String)>,
}

fn atlas_of(files: &BTreeMap<PathBuf, GeoFile>, config: &Config) -> Atlas {
    config.geo.iter().filter_map(|path| files.get(path)?.latest()).collect()
}

fn warnings(files: &BTreeMap<PathBuf, GeoFile>, atlas: &Atlas, config: &Config) -> Vec<String> {
    let of_files = config.geo.iter().filter_map(|path| files.get(path)?.warning());
    of_files.chain(atlas.warnings(config)).collect()
}

/// Reads the files that have changed, so that they come into force with the rules that name them.
fn read_into(
    files: &mut BTreeMap<PathBuf, GeoFile>,
    change: &mut Change,
    keeps: bool,
) -> Result<()> {
    let config = &change.wanted.with_added_rules().config;
    for path in &config.geo {
        let file = files.entry(path.clone()).or_default();
        if file.read != version(path) || file.problem.is_some() {
            *file = file.clone().read(path, &GoodCopy::of(path, config), keeps);
        }
    }
    let atlas = atlas_of(files, config);
    let problems = warnings(files, &atlas, config);
    // A slip in `geo` would turn "only this country" into "nobody".
    let is_lost = |place| change.wanted.atlas.knows(place) && !atlas.knows(place);
    ensure!(
        !config.places().any(is_lost),
        "nothing was changed, because a country or network in use would be lost: {}",
        problems.join("; ")
    );
    check_complete(files, &atlas, &change.wanted.settings.config)?;
    change.warnings.extend(problems);
    put_into(change, atlas);
    Ok(())
}

/// Without its database, a policy of "only this country" would drop that country too.
fn check_complete(
    files: &BTreeMap<PathBuf, GeoFile>,
    atlas: &Atlas,
    config: &Config,
) -> Result<()> {
    let unusable =
        config.geo.iter().filter_map(|path| files.get(path)).filter(|it| it.latest().is_none());
    let problem = unusable.filter_map(|file| file.problem.as_ref()).next();
    match (config.places().find(|&place| !atlas.knows(place)), problem) {
        (Some(place), Some(problem)) => bail!("{place} cannot be looked up: {problem}"),
        _ => Ok(()),
    }
}

fn put_into(change: &mut Change, atlas: Atlas) {
    if atlas != *change.wanted.atlas {
        change.wanted.atlas = Arc::new(atlas);
    }
}

impl Geo {
    fn follow_files(&mut self, config: &Config) {
        if let Some((path, thread)) = self.reading.take_if(|(_, thread)| thread.is_finished()) {
            // If the file has changed again, a reload may have read the later one.
            let file = thread.join().ok().filter(|file| file.read == version(&path));
            log_warnings(&Vec::from_iter(file.as_ref().and_then(GeoFile::warning)));
            self.files.extend(file.map(|file| (path, file)));
        }
        for path in &config.geo {
            let (file, now) = (self.files.entry(path.clone()).or_default(), version(path));
            // One that is being written is left alone until it has been still for a tick.
            let is_still = std::mem::replace(&mut file.seen, now.clone()) == now;
            if is_still && file.read != now && self.reading.is_none() {
                let (file, own_path, copy) =
                    (file.clone(), path.clone(), GoodCopy::of(path, config));
                let thread = thread::Builder::new()
                    .spawn(move || file.read(&own_path, &copy, true).unless_shrunken(&own_path));
                self.reading = thread.ok().map(|thread| (path.clone(), thread));
            }
        }
    }

    fn apply(&mut self, filter: &mut Filter) {
        let atlas = Arc::new(atlas_of(&self.files, filter.config()));
        self.refused.take_if(|(refused, _)| *refused != atlas || atlas == filter.wanted().atlas);
        if atlas == filter.wanted().atlas || self.refused.is_some() {
            return;
        }
        let mut change = filter.change();
        change.warnings = atlas.warnings(filter.config());
        change.wanted.atlas = atlas.clone();
        // Nobody is there to read a warning.
        change.fails_on_lockout = true;
        match filter.commit(change, Durability::StoredLater) {
            Ok(warnings) => {
                info!("the geo databases are updated");
                log_warnings(&warnings);
                self.keep_copies(filter);
            }
            Err(error) => {
                let warning = format!("geo: {error:#}; the last good ranges stay in force");
                log_warnings(std::slice::from_ref(&warning));
                self.refused = Some((atlas, warning));
            }
        }
    }

    /// Only a database that the filter has taken may be fallen back on.
    fn keep_copies(&mut self, filter: &Filter) {
        for (path, file) in &mut self.files {
            file.settle(&filter.wanted().atlas, &GoodCopy::of(path, filter.config()));
        }
    }

    pub fn report(&self, filter: &Filter) -> State {
        let config = filter.config();
        let mut warnings = warnings(&self.files, &filter.wanted().atlas, config);
        warnings.extend(self.refused.as_ref().map(|(_, warning)| warning.clone()));
        let is_bad =
            |it: &GeoFile| it.problem.is_some() || self.refused.is_some() && it.is_waiting();
        let is_stale = |path| self.files.get(path).is_none_or(is_bad);
        let stale = config.geo.iter().map(|path| (path.display().to_string(), is_stale(path)));
        State { warnings, stale: stale.collect() }
    }
}

impl Feature for Geo {
    fn prepare(&mut self, change: &mut Change, occasion: Occasion, _: &mut Filter) -> Result<()> {
        if occasion == Occasion::FileRead {
            // Two writers of one copy would spoil it.
            self.reading.take().map(|(_, thread)| thread.join());
            return read_into(&mut self.files, change, true);
        }
        let config = &change.wanted.settings.config;
        let good = |path: &PathBuf| self.files.get(path)?.good(&GoodCopy::of(path, config));
        let atlas = config.geo.iter().filter_map(good).collect();
        check_complete(&self.files, &atlas, config)?;
        put_into(change, atlas);
        Ok(())
    }

    fn rehearse(&self, change: &mut Change, _: &mut Filter) -> Result<()> {
        read_into(&mut self.files.clone(), change, false)
    }

    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        match event {
            Event::Reconfigured => {
                self.keep_copies(filter);
                // A trial that is undone wants its databases back.
                if filter.wanted().trial.is_none() {
                    self.files.retain(|path, _| filter.config().geo.contains(path));
                    GoodCopy::remove_unused(filter.config());
                }
            }
            Event::Tick => {
                self.follow_files(filter.config());
                self.apply(filter);
            }
            _ => {}
        }
        Ok(())
    }
}

pub struct State {
    warnings: Vec<String>,
    /// By file.
    stale: BTreeMap<String, bool>,
}

impl Report for State {
    fn add_to_status(&self, status: &mut Status) {
        status.warnings.extend_from_slice(&self.warnings);
    }

    fn add_to_scrape(&self, scrape: &mut Scrape, _: &Snapshot) -> Result<()> {
        let series = self.stale.iter().map(|(file, &it)| (labels!(file = file), f64::from(it)));
        scrape.add("geo_stale", "1 while a geo database cannot be used", series);
        Ok(())
    }
}
