//! The owner of the daemon's state, and the one path by which it changes.

use super::{
    bans::Bans,
    feed_copies::Copies,
    feeds::Attempts,
    fleet_records::Fleet,
    interfaces::Interfaces,
    last_good,
    lists::{Entries, Lists},
    lockout::{Cut, Guard, Lifelines},
    reload::{self, Trial},
    settings::{Flags, Settings},
    view::{Rates, View},
    wall_clock::Inherited,
};
use crate::{
    clock::Clock,
    compile::{Desired, Sizes, compile, lists::configured, seat_of},
    datapath::{self, Datapath, Pins, Staged, TimeSource},
    fleet::budgets::Shared,
    host::{interface, paced::Paced, sockets, ssh::Session},
    policy::{
        config::Config,
        name::Name,
        overrides::{Override, Overrides},
        rule::Rule,
    },
    store::Store,
    traffic::{attacks::Attacks, capture::Capture, samples::Samples},
};
use anyhow::{Context, Result};
use limiter_common::{packet::Connection, time::Time};
use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};
use tracing::info;

const OVERRIDES: &str = "overrides";

const NOT_STORED: &str = "cannot store the change, so it was not made";

fn not_stored(error: anyhow::Error) -> anyhow::Error {
    if error.is::<rusqlite::Error>() { error.context(NOT_STORED) } else { error }
}

pub(super) fn unstored(result: Result<()>) -> Option<String> {
    result.err().map(|error| {
        format!(
            "it is in force, but a restart forgets it until the store can be written: {error:#}"
        )
    })
}

fn stage<'a>(
    datapath: &'a mut Datapath,
    lists: &Lists,
    entries: Entries,
    wanted: &Wanted,
    clock: Clock,
) -> Result<(Lists, Staged<'a>)> {
    let config = &wanted.settings.config;
    let (lists, bulk) =
        lists.next(entries, configured(config, |feed| wanted.feeds.of(feed)), clock)?;
    let desired = Desired {
        config,
        overrides: &wanted.overrides,
        lists: &lists.small,
        clock,
        now: clock.now(),
        cpus: datapath::cpus(),
    };
    let policy = compile(&desired, datapath.policy())?;
    Ok((lists, datapath.stage(policy, bulk)?))
}

/// The folders that only one daemon may use.
pub(super) struct Claim {
    store: Store,
    pins: Pins,
}

impl Claim {
    pub fn new(config: &Config) -> Result<Self> {
        Pins::check_file_system(&config.pin_dir)?;
        Ok(Self { store: Store::open(&config.state_dir)?, pins: Pins::lock(&config.pin_dir)? })
    }
}

/// What a change may edit, beside the store. It is cheap to clone.
#[derive(Clone)]
pub(super) struct Wanted {
    pub settings: Arc<Settings>,
    pub overrides: Overrides,
    pub feeds: Copies,
}

pub struct Engine {
    pub(super) flags: Flags,
    pub(super) wanted: Wanted,
    pub(super) store: Store,
    pub(super) clock: Clock,
    pub(super) datapath: Datapath,
    pub(super) interfaces: Interfaces,
    pub(super) stopped: bool,
    /// Why the configuration file is not in force, if it is broken.
    pub(super) stale: Option<String>,
    pub(super) guard: Guard,
    bound_connections: Paced<HashSet<Connection>>,
    pub(super) bans: Bans,
    pub(super) inherited: Inherited,
    pub(super) fleet: Fleet,
    pub(super) trial: Option<Trial>,
    pub(super) attempts: BTreeMap<Name, Attempts>,
    lists: Lists,
    pub(super) rates: Rates,
    pub(super) samples: Samples,
    pub(super) capture: Capture,
    pub(super) attacks: Attacks,
}

impl Engine {
    /// Safe to kill at any point: until an interface gets the new program, the old one filters.
    pub(super) fn start(claim: Claim, flags: Flags, settings: Settings) -> Result<Self> {
        let Claim { store, pins } = claim;
        let settings = Arc::new(reload::confirmed(settings, &flags, &store)?);
        let config = &settings.config;
        interface::require_one(&config.interfaces)?;
        let overrides: Overrides = store.document(OVERRIDES)?;
        Interfaces::check_any(config, &pins)?;
        let is_takeover = pins.has_links();
        let datapath =
            Datapath::open(pins, Sizes::for_sources(config.max_sources), TimeSource::Kernel)?;

        let mut engine = Self {
            inherited: Inherited {
                entries_below: store.next_entry_id()?,
                overrides: overrides.clone(),
            },
            flags,
            wanted: Wanted { settings, overrides, feeds: Copies::default() },
            store,
            clock: Clock::from_system(),
            samples: Samples::new(datapath.samples()?),
            capture: Capture::new(datapath.captures()?),
            attacks: Attacks::default(),
            datapath,
            interfaces: Interfaces::default(),
            stopped: false,
            stale: None,
            guard: Guard::default(),
            bound_connections: Paced::default(),
            bans: Bans::default(),
            fleet: Fleet::default(),
            trial: None,
            attempts: BTreeMap::new(),
            lists: Lists::default(),
            rates: Rates::default(),
        };
        if let Err(error) = engine.begin_filtering() {
            if !is_takeover {
                engine.datapath.pins().remove_all()?;
            }
            return Err(error);
        }

        engine.rates = engine.rates.advance(&engine.view())?;
        Ok(engine)
    }

    fn begin_filtering(&mut self) -> Result<()> {
        self.restore_bans()?;
        let warnings = self.apply(self.wanted.settings.clone(), |_| Ok(())).or_else(|error| {
            // A full disk is no reason not to filter with what is stored.
            let protected = self.protected_for(&self.wanted.settings.clone().config)?;
            self.change(|store, wanted| {
                wanted.feeds.follow(&wanted.settings.config, store, protected, true)
            })?;
            anyhow::Ok(vec![format!("the feeds keep their last good copies: {error:#}")])
        })?;
        super::log_warnings(&warnings);

        if let Err(error) = self.lift_bans_of_trial().and(self.follow_bound_connections()) {
            tracing::error!(cause = format!("{error:#}"), "housekeeping failed");
        }
        self.join_fleet()?;
        // An interface that refuses is tried again later, and must not leave the others open.
        self.attach().or_else(|error| self.interfaces.has_hope().then_some(()).ok_or(error))?;
        self.keep_as_last_good();
        Ok(())
    }

    /// If the disk refuses, the next tick tries again and reports it.
    pub(super) fn keep_as_last_good(&self) {
        last_good::keep(&self.wanted.settings, &self.store).ok();
    }

    pub(super) fn config(&self) -> &Config {
        &self.wanted.settings.config
    }

    /// Applies an edit to the store and then to the kernel, or to neither.
    pub(super) fn change<T>(
        &mut self,
        edit: impl FnOnce(&Store, &mut Wanted) -> Result<T>,
    ) -> Result<T> {
        self.change_if(edit, |_| Ok(()))
    }

    /// As [`Self::change`], but `approve` sees the new policy first.
    pub(super) fn change_if<T>(
        &mut self,
        edit: impl FnOnce(&Store, &mut Wanted) -> Result<T>,
        approve: impl FnOnce(&Staged) -> Result<()>,
    ) -> Result<T> {
        let mut wanted = self.wanted.clone();
        let transaction = self.store.begin().map_err(not_stored)?;
        let result = edit(&self.store, &mut wanted).map_err(not_stored)?;
        if wanted.overrides != self.wanted.overrides {
            self.store.put_document(OVERRIDES, &wanted.overrides).map_err(not_stored)?;
        }
        let entries = self.lists.entries.following(&self.store).map_err(not_stored)?;
        let (lists, staged) = stage(&mut self.datapath, &self.lists, entries, &wanted, self.clock)?;
        approve(&staged)?;
        transaction.commit().context(NOT_STORED)?;
        staged.commit();
        (self.wanted, self.lists) = (wanted, lists);
        Ok(result)
    }

    /// For the ways out of a lockout: it needs no disk. Gives a warning if the disk lags behind.
    pub(super) fn force(&mut self, wanted: Wanted) -> Result<Option<String>> {
        let entries = self.lists.entries.clone();
        let (lists, staged) = stage(&mut self.datapath, &self.lists, entries, &wanted, self.clock)?;
        staged.commit();
        (self.wanted, self.lists) = (wanted, lists);
        Ok(unstored(self.store.keep_document(OVERRIDES, &self.wanted.overrides)))
    }

    /// Now, and whenever an override lapses.
    pub(super) fn turning_points(&self) -> Vec<Time> {
        let lapses = self.wanted.overrides.iter().map(|item| self.clock.deadline(item.expires));
        lapses.chain([self.datapath.maps().now()]).collect()
    }

    pub(super) fn cuts(&self, lifelines: &Lifelines) -> Vec<Cut> {
        lifelines.cut_by(self.datapath.policy(), self.datapath.bulk_cells(), &self.turning_points())
    }

    /// Makes a caller's change, and gives a warning for each lifeline that it has cut.
    pub fn guarded<T>(
        &mut self,
        session: Option<Session>,
        change: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Vec<String>)> {
        self.guard.session = session;
        let before = self.guard.lifelines().map(|lifelines| (self.cuts(&lifelines), lifelines));
        let result = change(self);
        self.guard.session = None;
        let warnings = match before {
            Ok((before, lifelines)) => {
                let cuts =
                    self.cuts(&lifelines).into_iter().filter(|cut| cut.is_worse_than(&before));
                cuts.map(|cut| cut.to_string()).collect()
            }
            Err(error) => vec![format!("cannot tell whether this locks anyone out: {error:#}")],
        };
        Ok((result?, warnings))
    }

    fn follow_bound_connections(&mut self) -> Result<()> {
        let in_force = |rule| self.wanted.overrides.rule_at(rule, self.clock.now());
        if self.config().rules.iter().any(|rule| in_force(rule).established.is_some()) {
            let connections = self.bound_connections.get(sockets::bound_to_devices)?;
            let maps = self.datapath.maps().clone();
            self.datapath.bound.replace(&connections, &maps)?;
        }
        Ok(())
    }

    /// Brings the attachments in line with the configuration.
    pub(super) fn attach(&mut self) -> Result<()> {
        let config = &self.wanted.settings.config;
        self.interfaces.forget_refusals();
        self.datapath.pins().detach_all_but(&config.interfaces)?;
        self.interfaces.follow(config, &self.datapath)?;
        self.datapath.prune(&config.interfaces)
    }

    /// Failures are logged once each, and shown by `status`.
    pub(super) fn follow_interfaces(&mut self) -> Result<()> {
        self.interfaces.follow(&self.wanted.settings.config, &self.datapath).ok();
        Ok(())
    }

    pub(super) fn tick(&mut self) -> Result<()> {
        self.datapath.forward_kernel_log();
        self.follow_interfaces()?;

        // One failing must not hold up the others.
        [
            self.follow_wall_clock(),
            self.end_overdue_trial(),
            self.follow_traffic(),
            self.follow_own_networks(),
            self.follow_bans(),
            self.follow_bound_connections(),
            self.follow_stale_file(),
            self.store.flush(),
            self.forget_expired(),
        ]
        .into_iter()
        .collect()
    }

    /// The kernel has already let them lapse; this only tidies up.
    fn forget_expired(&mut self) -> Result<()> {
        let now = self.clock.now();
        let is_over = |item: &Override| !now.is_before(item.expires);
        if self.wanted.overrides.iter().any(is_over) || self.store.has_expired_entries(now)? {
            self.change(|store, wanted| {
                wanted.overrides.remove(is_over);
                store.remove_expired_entries(now)
            })?;
        }
        Ok(())
    }

    pub(super) fn stop(&mut self, keep_filter: bool) -> Result<()> {
        self.stopped = true;
        if let Some(trial) = self.trial.as_mut().filter(|_| keep_filter) {
            // No daemon may come to undo it later.
            trial.ends = std::time::Instant::now();
        }
        if let Err(error) = self.end_overdue_trial().and(self.follow_bans()).and(self.store.flush())
        {
            tracing::error!(cause = format!("{error:#}"), "housekeeping failed");
        }
        if keep_filter {
            info!("stopping; the filter keeps running for the next daemon");
        } else {
            self.datapath.pins().remove_all()?;
            info!("stopped; the filter is removed");
        }
        Ok(())
    }

    pub(super) fn view(&self) -> View {
        let seat = |rule: &Rule| seat_of(self.datapath.policy(), &rule.name);
        View {
            settings: self.wanted.settings.clone(),
            overrides: self.wanted.overrides.clone(),
            clock: self.clock,
            seats: self.config().rules.iter().filter_map(seat).collect(),
            interfaces: self.interfaces.views(),
            list_sizes: self.lists.entries.sizes(self.config(), self.clock.now()),
            rates: self.rates.clone(),
            fleet: self.fleet.server.clone(),
            shared: Shared::of(self.datapath.policy(), self.datapath.maps().now()),
            feeds: self.feed_statuses(),
            bans: self.bans.active.len(),
            stale: self.stale.clone(),
            reverts: self.trial.as_ref().map(|trial| {
                self.clock
                    .now()
                    .plus(trial.ends.saturating_duration_since(std::time::Instant::now()))
            }),
            maps: self.datapath.maps().clone(),
        }
    }
}
