//! `reload`, and its trials: a file that is not confirmed in time is undone, and stays undone.

use super::{Engine, Flags, settings::Settings};
use crate::{
    api::types::{Done, Reload},
    host::interface,
    policy::{name::Name, network::Network},
    store::Store,
};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, sync::Arc, time::Instant};
use tracing::warn;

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
    good: Arc<Settings>,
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
        self.change(|store, wanted| {
            also(store)?;
            let is_unconfirmed = store.document::<Option<Unconfirmed>>(UNCONFIRMED)?.is_some();
            wanted.feeds.follow(&settings.config, store, is_unconfirmed)?;
            let notes = wanted.feeds.read_files(&settings.config, store, now)?;
            let warnings =
                [settings.warnings(), wanted.overrides.effects_on(&settings.config), notes]
                    .concat();
            wanted.settings = settings;
            Ok(warnings)
        })
    }

    pub fn reload(&mut self, request: Reload) -> Result<Done> {
        // A file that has vanished is an error, not a wish for the built-in policy.
        self.flags.config.clone_from(&self.wanted.settings.path);
        let settings = Arc::new(self.flags.load()?);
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
        let is_on_trial = self.trial.is_some() && settings.text == self.wanted.settings.text;
        ensure!(
            !is_on_trial || request.revert_after.is_some(),
            "this file is already in force, on trial\n  try: limiter confirm"
        );
        let good = self.trial.as_ref().map_or(&self.wanted.settings, |trial| &trial.good).clone();
        let unconfirmed =
            request.revert_after.map(|_| self.unconfirmed(&settings, &good)).transpose()?;
        let mut warnings =
            self.apply(settings.clone(), |store| store.put_document(UNCONFIRMED, &unconfirmed))?;
        self.trial =
            request.revert_after.map(|period| Trial { ends: Instant::now() + period.get(), good });
        if let Err(error) = self.attach() {
            warnings.push(format!("an interface is not filtered: {error:#}"));
        }
        warnings.extend(self.denied_lifelines(request.ssh_address)?);
        let file = settings
            .path
            .as_ref()
            .map_or("without a configuration file".to_owned(), |path| path.display().to_string());
        let condition = request
            .revert_after
            .map(|period| format!("; it is undone in {period} unless you run limiter confirm"));
        Ok(Done { message: format!("reloaded {file}{}", condition.unwrap_or_default()), warnings })
    }

    fn unconfirmed(&mut self, tried: &Settings, good: &Settings) -> Result<Unconfirmed> {
        self.follow_bans()?;
        let running = self.store.document::<Option<Unconfirmed>>(UNCONFIRMED)?;
        let present =
            || self.bans.active.iter().map(|ban| (ban.source, ban.rule.clone())).collect();
        let earlier_bans = running.and_then(|trial| trial.earlier_bans).unwrap_or_else(present);
        Ok(Unconfirmed {
            tried: tried.text.clone(),
            good: good.text.clone(),
            earlier_bans: Some(earlier_bans),
        })
    }

    /// The file that was undone may have got the operator banned.
    pub(super) fn lift_bans_of_trial(&mut self) -> Result<()> {
        if let Some(mut undone) = self.store.document::<Option<Unconfirmed>>(UNCONFIRMED)?
            && let Some(earlier) = undone.earlier_bans.take()
        {
            self.lift_bans_if(|ban| !earlier.contains(&(ban.source, ban.rule.clone())))?;
            self.store.put_document(UNCONFIRMED, &undone)?;
        }
        Ok(())
    }

    pub fn confirm(&mut self) -> Result<Done> {
        self.end_overdue_trial()?;
        self.trial
            .as_ref()
            .context("no reload waits to be confirmed; if one was undone, reload again")?;
        self.store.put_document(UNCONFIRMED, &None::<Unconfirmed>)?;
        self.trial = None;
        Ok(Done::new("the reload is confirmed".into()))
    }

    pub(super) fn end_overdue_trial(&mut self) -> Result<()> {
        let Some(trial) = self.trial.as_ref().filter(|trial| trial.ends <= Instant::now()) else {
            return Ok(());
        };
        let good = Settings { is_fallback: true, ..Settings::clone(&trial.good) };
        self.apply(Arc::new(good), |_| Ok(()))?;
        self.trial = None;
        warn!("the reload was not confirmed, and is undone");
        self.lift_bans_of_trial().and(self.attach())
    }
}
