//! `reload`, and its trials: a file that is not confirmed in time is undone, and stays undone.

use super::{Engine, Flags, engine::Wanted, feed_copies::Copies, settings::Settings};
use crate::{
    api::types::{Done, Reload},
    host::interface,
    policy::{file, name::Name, network::Network},
    store::Store,
};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeSet,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};
use tracing::{error, warn};

const UNCONFIRMED: &str = "unconfirmed";

/// The text of a file on trial, and of the one to go back to.
#[derive(Clone, Serialize, Deserialize)]
struct Unconfirmed {
    tried: String,
    good: String,
    /// The bans from before the trial, until it is undone.
    earlier_bans: Option<BTreeSet<(Network, Name)>>,
}

pub struct Trial {
    pub ends: Instant,
    pub good: Arc<Settings>,
    feeds: Copies,
    unconfirmed: Unconfirmed,
}

/// The settings to start with: those from before, if the file is one that was never confirmed.
pub fn confirmed(settings: Settings, flags: &Flags, store: &Store) -> Result<Settings> {
    match store.document(UNCONFIRMED)? {
        Some(Unconfirmed { tried, good, .. }) if tried == settings.text => {
            warn!(
                "the configuration file was never confirmed, so the one before it applies; edit it or run limiter reload"
            );
            Ok(Settings { is_fallback: true, ..flags.parse(good, settings.path)? })
        }
        _ => Ok(settings),
    }
}

impl Engine {
    /// Gives warnings.
    pub(super) fn apply(
        &mut self,
        settings: Arc<Settings>,
        also: impl FnOnce(&Store) -> Result<()>,
    ) -> Result<Vec<String>> {
        let now = self.clock.now();
        let protected = self.protected_for(&settings.config)?;
        self.settle_attack_totals();
        self.change(|store, wanted| {
            also(store)?;
            let is_unconfirmed = store.document::<Option<Unconfirmed>>(UNCONFIRMED)?.is_some();
            wanted.feeds.follow(&settings.config, store, protected, is_unconfirmed)?;
            let notes = wanted.feeds.read_files(&settings.config, store, now)?;
            let warnings = [
                settings.warnings(),
                wanted.overrides.effects_on(&settings.config),
                settings.overruled_flags(&wanted.overrides, now),
                notes,
            ]
            .concat();
            wanted.settings = settings;
            Ok(warnings)
        })
    }

    pub fn reload(&mut self, request: Reload) -> Result<Done> {
        // A file that has vanished is an error, not a wish for the built-in policy.
        self.flags.config.clone_from(&self.wanted.settings.path);
        let loaded = self.flags.load();
        let is_on_trial = self.trial.is_some()
            && loaded.as_ref().is_ok_and(|settings| settings.text == self.wanted.settings.text);
        ensure!(
            !is_on_trial || request.revert_after.is_some(),
            "this file is already in force, on trial\n  try: limiter confirm"
        );
        let result = loaded.and_then(|settings| self.reload_with(Arc::new(settings), request));
        self.stale = result.as_ref().err().map(|error| format!("{error:#}"));
        self.stale
            .iter()
            .for_each(|cause| error!(cause, "reload failed; the running policy stays"));
        result
    }

    /// A file that has been put back as it was needs no reload.
    pub(super) fn follow_stale_file(&mut self) -> Result<()> {
        let Settings { path, text, .. } = &*self.wanted.settings;
        let is_in_force = |path: &Path| file::read(path).is_ok_and(|read| read == *text);
        self.stale.take_if(|_| path.as_deref().is_some_and(is_in_force));
        Ok(())
    }

    fn reload_with(&mut self, settings: Arc<Settings>, request: Reload) -> Result<Done> {
        let fixed = self.config().fixed_keys_changed_in(&settings.config);
        ensure!(
            fixed.is_empty(),
            "nothing was changed, because these keys need a restart: {}",
            fixed.join(", ")
        );
        if settings.config.interfaces != self.config().interfaces {
            interface::require_one(&settings.config.interfaces)?;
            self.interfaces.check_added(&settings.config, self.datapath.pins())?;
        }
        let trial = request
            .revert_after
            .map(|period| self.trial_of(&settings, period.get()))
            .transpose()?;
        let unconfirmed = trial.as_ref().map(|trial| &trial.unconfirmed);
        let mut warnings =
            self.apply(settings.clone(), |store| store.put_document(UNCONFIRMED, &unconfirmed))?;
        self.trial = trial;
        match (&mut self.trial, request.revert_after) {
            // Reading long lists must not eat into the time to confirm.
            (Some(trial), Some(period)) => trial.ends = Instant::now() + period.get(),
            _ => self.keep_as_last_good(),
        }
        if let Err(error) = self.attach() {
            warnings.push(format!("an interface is not filtered: {error:#}"));
        }
        if let Ok(lifelines) = self.guard.lifelines() {
            warnings.extend(self.cuts(&lifelines).iter().map(ToString::to_string));
            warnings.extend(lifelines.own_networks_in(&settings.config.deny));
        }
        let file = settings
            .path
            .as_ref()
            .map_or("without a configuration file".to_owned(), |path| path.display().to_string());
        let condition = request
            .revert_after
            .map(|period| format!("; it is undone in {period} unless you run limiter confirm"));
        Ok(Done { message: format!("reloaded {file}{}", condition.unwrap_or_default()), warnings })
    }

    /// A trial that follows another goes back to where the first began.
    fn trial_of(&mut self, tried: &Settings, length: Duration) -> Result<Trial> {
        self.follow_bans()?;
        let (good, feeds, earlier_bans) = match &self.trial {
            Some(trial) => (&trial.good, &trial.feeds, trial.unconfirmed.earlier_bans.clone()),
            None => {
                let bans = self.bans.active.iter().map(|ban| (ban.source, ban.rule.clone()));
                (&self.wanted.settings, &self.wanted.feeds, Some(bans.collect()))
            }
        };
        Ok(Trial {
            ends: Instant::now() + length,
            good: good.clone(),
            feeds: feeds.clone(),
            unconfirmed: Unconfirmed {
                tried: tried.text.clone(),
                good: good.text.clone(),
                earlier_bans,
            },
        })
    }

    /// For a trial that a restart has ended.
    pub(super) fn lift_bans_of_trial(&mut self) -> Result<()> {
        let undone = self.store.document::<Option<Unconfirmed>>(UNCONFIRMED)?;
        undone.map_or(Ok(()), |undone| self.lift_bans_since(undone))
    }

    /// The file that was undone may have got the operator banned.
    fn lift_bans_since(&mut self, mut undone: Unconfirmed) -> Result<()> {
        let Some(earlier) = undone.earlier_bans.take() else { return Ok(()) };
        self.lift_bans_if(|ban| !earlier.contains(&(ban.source, ban.rule.clone())))?;
        self.store.keep_document(UNCONFIRMED, &undone)
    }

    pub fn confirm(&mut self) -> Result<Done> {
        self.end_overdue_trial()?;
        ensure!(
            self.trial.is_some(),
            "no reload waits to be confirmed; if one was undone, reload again"
        );
        self.change(|store, _| store.put_document(UNCONFIRMED, &None::<Unconfirmed>))?;
        self.trial = None;
        self.keep_as_last_good();
        Ok(Done::new("the reload is confirmed".into()))
    }

    /// It works from memory alone.
    pub(super) fn end_overdue_trial(&mut self) -> Result<()> {
        let Some(trial) = self.trial.as_ref().filter(|trial| trial.ends <= Instant::now()) else {
            return Ok(());
        };
        let settings = Arc::new(Settings { is_fallback: true, ..Settings::clone(&trial.good) });
        let mut wanted = Wanted { settings, ..self.wanted.clone() };
        wanted.feeds.take_back(&trial.feeds);
        let undone = trial.unconfirmed.clone();
        self.settle_attack_totals();
        self.force(wanted)?;
        self.trial = None;
        let result = self.lift_bans_since(undone).and(self.attach());
        warn!("the reload was not confirmed, and is undone");
        result
    }
}
