//! `reload`, and its dry run.

use crate::{
    change::{Trial, Unconfirmed, Wanted},
    feature::{Features, Occasion},
    last_good,
    running::Engine,
    settings::{Flags, Settings},
};
use anyhow::{Result, ensure};
use limiter_api::reply::Done;
use limiter_host::chosen;
use limiter_policy::{config::Config, difference, errors::Fixable, units::Period};
use std::{sync::Arc, time::Instant};
use tracing::error;

impl<F: Features> Engine<F> {
    pub fn reload(&mut self, revert_after: Option<Period>) -> Result<Done> {
        let running = self.filter.wanted();
        // A file that has vanished is an error, not a wish for the built-in policy.
        self.flags.config.clone_from(&running.settings.path);
        let loaded = self.flags.load();
        let is_same = loaded.as_ref().is_ok_and(|settings| settings.text == running.settings.text);
        ensure!(
            !is_same || running.trial.is_none() || revert_after.is_some(),
            Fixable::new("this file is already in force, on trial", "limiter confirm")
        );
        let result = loaded.and_then(|settings| self.reload_with(Arc::new(settings), revert_after));
        self.filter.stale = result.as_ref().err().map(|error| format!("{error:#}"));
        self.filter
            .stale
            .iter()
            .for_each(|cause| error!(cause, "reload failed; the running policy stays"));
        result
    }

    /// Says what [`Self::reload`] would change, and fails where that would.
    pub fn rehearse_reload(&mut self) -> Result<Done> {
        let running = self.filter.wanted().clone();
        let flags = Flags { config: running.settings.path.clone(), ..self.flags.clone() };
        let settings = Arc::new(flags.load()?);
        self.check_reloadable(&settings.config)?;
        let lines = difference::between(&running.settings.config, &settings.config)?;
        let displaced = settings.displacing(&running.settings);
        let mut warnings = self.rehearse(Wanted { settings: settings.clone(), ..running })?;
        warnings.extend(self.filter.guard.lifelines()?.own_networks_in(&settings.config.deny));
        warnings.extend(displaced);
        let message = match lines.is_empty() {
            true => "a reload would leave the configuration as it is".to_owned(),
            false => format!("a reload would change this:\n  {}", lines.join("\n  ")),
        };
        Ok(Done { changed: !lines.is_empty(), message, warnings })
    }

    fn check_reloadable(&self, config: &Config) -> Result<()> {
        let fixed = self.filter.config().fixed_keys_changed_in(config).join(", ");
        ensure!(
            fixed.is_empty(),
            "nothing was changed, because these keys need a restart: {fixed}"
        );
        if config.interfaces != self.filter.config().interfaces {
            chosen::require_one(&config.interfaces)?;
            self.filter.interfaces.check_added(config, self.filter.datapath.pins())?;
        }
        Ok(())
    }

    fn reload_with(
        &mut self,
        settings: Arc<Settings>,
        revert_after: Option<Period>,
    ) -> Result<Done> {
        let config = &settings.config;
        self.check_reloadable(config)?;
        // A trial that follows another goes back to where the first began.
        let running = self.filter.wanted();
        let good = running.trial.as_ref().map_or(&running.settings, |trial| &trial.good);
        let wanted = Wanted {
            settings: settings.clone(),
            trial: revert_after
                .map(|period| Trial { ends: Instant::now() + period.get(), good: good.clone() }),
            unconfirmed: revert_after.map(|_| Unconfirmed {
                tried: settings.text.clone(),
                good: good.text.clone(),
                earlier_bans: running
                    .unconfirmed
                    .as_ref()
                    .and_then(|first| first.earlier_bans.clone()),
            }),
            ..running.clone()
        };
        let before = running.clone();
        let mut warnings = self.reconfigure(wanted, Occasion::FileRead)?;
        warnings.extend(settings.displacing(&before.settings));
        let after = self.filter.wanted();
        let changed = before.settings.config != *config
            || before.feeds != after.feeds
            || before.atlas != after.atlas
            || before.unconfirmed != after.unconfirmed;

        self.filter.follow_interfaces_anew();
        if let Ok(lifelines) = self.filter.guard.lifelines() {
            warnings.extend(self.filter.cuts(&lifelines).iter().map(ToString::to_string));
            warnings.extend(lifelines.own_networks_in(&config.deny));
        }
        let file = settings.path.as_ref().map(|path| path.display().to_string());
        let mut message =
            format!("reloaded {}", file.as_deref().unwrap_or("without a configuration file"));
        match revert_after {
            Some(period) => {
                message += &format!("; it is undone in {period} unless you run limiter confirm")
            }
            None => last_good::keep(&settings, &self.filter.store)?,
        }
        Ok(Done { changed, message, warnings })
    }
}
