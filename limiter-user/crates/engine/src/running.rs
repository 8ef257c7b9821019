//! The engine: the filter, the features around it, and the events that they get.

use crate::{
    change::{Change, Durability, Trial, Wanted},
    feature::{Event, Features, Occasion},
    filter::{Claim, Filter},
    last_good,
    settings::{Flags, Settings},
    view::View,
};
use anyhow::{Result, bail};
use limiter_host::ssh::Session;
use limiter_policy::{file, text::log_warnings};
use std::path::Path;
use tracing::{error, info};

pub struct Engine<F> {
    pub filter: Filter,
    pub features: F,
    pub(crate) flags: Flags,
    has_started: bool,
    pub(crate) has_stopped: bool,
}

impl<F: Features> Engine<F> {
    /// Safe to kill at any point: until an interface gets the new program, the old one filters. It
    /// returns once the first has it.
    pub fn start(claim: Claim, flags: Flags, settings: Settings) -> Result<Self> {
        let mut filter = Filter::open(claim, &flags, settings)?;
        let is_takeover = filter.datapath.pins().has_links();
        let clean_up = |filter: &Filter, error| match is_takeover {
            true => Err(error),
            false => filter.datapath.pins().remove_all().and(Err(error)),
        };
        let features = match F::start(&mut filter) {
            Ok(features) => features,
            Err(error) => return clean_up(&filter, error),
        };
        let mut engine = Self { filter, features, flags, has_started: false, has_stopped: false };
        match engine.begin_filtering() {
            Ok(()) => Ok(engine),
            Err(error) => clean_up(&engine.filter, error),
        }
    }

    fn begin_filtering(&mut self) -> Result<()> {
        let wanted = self.filter.wanted().clone();
        let warnings = self.reconfigure(wanted.clone(), Occasion::FileRead).or_else(|error| {
            // A full disk is no reason not to filter with what is stored.
            self.reconfigure(wanted, Occasion::FromMemory)?;
            anyhow::Ok(vec![format!("the feeds keep their last good copies: {error:#}")])
        })?;
        log_warnings(&warnings);
        self.announce(Event::Started)?;
        // An interface that refuses is tried again later, and must not leave the others open.
        self.filter.follow_interfaces();
        while self.filter.interfaces.are_due() && !self.filter.interfaces.has_hope() {
            self.filter.attach_one_interface();
        }
        if let Some(cause) = self.filter.interfaces.failure()
            && !self.filter.interfaces.has_hope()
        {
            bail!("{cause}");
        }
        last_good::keep(&self.filter.wanted().settings, &self.filter.store)
    }

    pub(crate) fn has_own_work(&self) -> bool {
        !self.has_started || self.filter.interfaces.are_due()
    }

    /// Attaches one interface, or else finishes the start.
    pub(crate) fn do_own_work(&mut self) {
        if self.filter.interfaces.are_due() {
            return self.filter.attach_one_interface();
        }
        self.has_started = true;
        if let Err(error) = self.announce(Event::Attached) {
            error!(cause = format!("{error:#}"), "housekeeping failed");
        }
    }

    /// As [`Self::reconfigure`] after a file was read, but it changes nothing.
    pub(crate) fn rehearse(&mut self, wanted: Wanted) -> Result<Vec<String>> {
        let mut change = change_of_configuration(wanted);
        for feature in self.features.in_order() {
            feature.rehearse(&mut change, &mut self.filter)?;
        }
        self.filter.rehearse(change)
    }

    /// Puts another configuration in force, with all that the features add to it. Gives warnings.
    pub(crate) fn reconfigure(
        &mut self,
        wanted: Wanted,
        occasion: Occasion,
    ) -> Result<Vec<String>> {
        let mut change = change_of_configuration(wanted);
        for feature in self.features.in_order() {
            feature.prepare(&mut change, occasion, &mut self.filter)?;
        }
        let mut warnings = match occasion {
            Occasion::FileRead => self.filter.commit(change, Durability::Stored)?,
            Occasion::FromMemory => {
                self.filter.commit(Change::to(change.wanted), Durability::StoredLater)?
            }
        };
        warnings.extend(self.announce(Event::Reconfigured).err().map(|error| format!("{error:#}")));
        Ok(warnings)
    }

    /// Gives the first failure, which holds up no other feature.
    pub(crate) fn announce(&mut self, event: Event) -> Result<()> {
        let results = self
            .features
            .in_order()
            .into_iter()
            .map(|feature| feature.follow(event, &mut self.filter));
        results.fold(Ok(()), Result::and)
    }

    pub fn tick(&mut self) -> Result<()> {
        self.filter.datapath.forward_kernel_log();
        self.filter.follow_interfaces();
        // A file that has been put back as it was needs no reload.
        let settings = self.filter.wanted().settings.clone();
        let is_in_force = |path: &Path| file::read(path).is_ok_and(|text| *text == *settings.text);
        self.filter.stale.take_if(|_| settings.path.as_deref().is_some_and(is_in_force));
        self.end_trial_if(Trial::is_over)
            .and(self.announce(Event::Tick))
            .and(self.filter.store.flush())
    }

    pub fn stop(&mut self, keep_filter: bool) -> Result<()> {
        (self.has_stopped, self.filter.stays_on) = (true, keep_filter);
        // No daemon may come to undo a trial later.
        let tidied = self.end_trial_if(|_| keep_filter).and(self.announce(Event::Stopping));
        if let Err(error) = tidied.and(self.filter.store.flush()) {
            error!(cause = format!("{error:#}"), "housekeeping failed");
        }
        if keep_filter {
            // Interfaces that wait for their turn would otherwise stay as a trial has left them, or unfiltered.
            while self.filter.interfaces.are_due() {
                self.filter.attach_one_interface();
            }
            info!("stopping; the filter keeps running for the next daemon");
        } else {
            self.filter.datapath.pins().remove_all()?;
            info!("stopped; the filter is removed");
        }
        Ok(())
    }

    /// Makes a caller's change, and gives a warning for each lifeline that it has cut.
    pub fn guarded<T>(
        &mut self,
        session: Option<Session>,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<String>)> {
        self.filter.guard.serve(session);
        let result = change(self);
        let warnings = self.filter.guard.take_findings();
        // The change may need the outgoing hook.
        self.filter.follow_interfaces();
        Ok((result?, warnings))
    }

    pub(crate) fn view(&self) -> View<F::Reports> {
        View {
            has_started: self.has_started,
            filter: self.filter.snapshot(),
            reports: self.features.reports(&self.filter),
        }
    }
}

fn change_of_configuration(mut wanted: Wanted) -> Change {
    wanted.added_rules.keep_feeds(&wanted.settings.config);
    let Wanted { settings, overrides, clock, .. } = &wanted;
    let warnings = [
        settings.warnings(),
        wanted.added_rules.warnings(&settings.config),
        overrides.effects_on(&wanted.with_added_rules().config),
        settings.overruled_flags(overrides, clock.now()),
    ];
    Change { warnings: warnings.concat(), ..Change::to(wanted) }
}
