//! The policy in force, with its store and maps. Features read it here, and change it only by `commit`.

use crate::{
    change::{Change, Unconfirmed, Wanted},
    interfaces::Interfaces,
    lists::{Entries, Lists},
    lockout::Guard,
    settings::{Flags, Settings},
    view::Snapshot,
};
use anyhow::Result;
use limiter_common::policy::{Policy, ranges::Listing};
use limiter_compile::{Sizes, id_of};
use limiter_datapath::{Datapath, Knowledge, Maps, Pins, Sensors, TimeSource};
use limiter_host::chosen;
use limiter_policy::{
    clock::{Clock, Timestamp},
    config::Config,
};
use limiter_store::Store;
use std::{net::IpAddr, sync::Arc, time::Instant};

pub(crate) const ADDED_RULES: &str = "rules";
pub(crate) const OVERRIDES: &str = "overrides";
pub(crate) const UNCONFIRMED: &str = "unconfirmed";

/// Locks the state and pin folders, so that no second daemon can use them.
pub struct Claim {
    store: Store,
    pins: Pins,
}

impl Claim {
    pub fn new(config: &Config) -> Result<Self> {
        Pins::check_file_system(&config.pin_dir)?;
        Ok(Self { store: Store::open(&config.state_dir)?, pins: Pins::lock(&config.pin_dir)? })
    }
}

pub struct Filter {
    pub(crate) store: Store,
    pub(crate) datapath: Datapath,
    pub(crate) guard: Guard,
    /// Why the configuration file is not in force, if it is broken.
    pub(crate) stale: Option<String>,
    pub(crate) interfaces: Interfaces,
    pub(crate) wanted: Wanted,
    /// With the added rules.
    pub(crate) settings: Arc<Settings>,
    pub(crate) lists: Lists,
    pub(crate) stays_on: bool,
}

impl Filter {
    /// Takes up the store and the maps, and changes nothing for packets.
    pub(crate) fn open(
        Claim { store, pins }: Claim,
        flags: &Flags,
        mut settings: Settings,
    ) -> Result<Self> {
        let unconfirmed: Option<Unconfirmed> = store.document(UNCONFIRMED)?;
        if let Some(undone) = unconfirmed.as_ref().filter(|undone| undone.tried == settings.text) {
            tracing::warn!(
                "the configuration file was never confirmed, so the one before it applies; edit it or run limiter reload"
            );
            settings = Settings { is_fallback: true, ..flags.parse(&undone.good, settings.path)? };
        }
        chosen::require_one(&settings.config.interfaces)?;
        Interfaces::check_any(&settings.config, &pins)?;
        let sizes = Sizes::for_sources(settings.config.max_sources);
        let wanted = Wanted {
            settings: Arc::new(settings),
            added_rules: store.document(ADDED_RULES)?,
            overrides: store.document(OVERRIDES)?,
            feeds: Default::default(),
            atlas: Default::default(),
            unanswered: Default::default(),
            clock: Clock::from_system(),
            trial: None,
            unconfirmed,
        };
        Ok(Self {
            lists: Lists::of(Entries::default().as_stored_in(&store)?),
            datapath: Datapath::open(pins, sizes, TimeSource::Kernel)?,
            guard: Guard::default(),
            stale: None,
            stays_on: true,
            interfaces: Interfaces::default(),
            settings: wanted.with_added_rules(),
            store,
            wanted,
        })
    }

    pub fn wanted(&self) -> &Wanted {
        &self.wanted
    }

    /// With the added rules, and without the overrides.
    pub fn config(&self) -> &Config {
        &self.settings.config
    }

    pub fn now(&self) -> Timestamp {
        self.wanted.clock.now()
    }

    /// False once the daemon is stopping and takes the filter off.
    pub fn stays_on(&self) -> bool {
        self.stays_on
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn maps(&self) -> &Arc<Maps> {
        self.datapath.maps()
    }

    pub fn policy(&self) -> &Policy {
        self.datapath.policy()
    }

    /// What the lists in force say about `address`.
    pub fn listing(&self, address: IpAddr) -> Listing {
        self.policy()
            .listing(address.into(), |index| self.datapath.bulk_cells().get(index as usize))
    }

    pub fn sensors(&self) -> Sensors {
        self.datapath.sensors()
    }

    pub fn guard(&mut self) -> &mut Guard {
        &mut self.guard
    }

    /// Must be called before the first commit.
    pub fn restore_known_sources(&mut self, knowledge: &Knowledge) {
        self.datapath.restore(knowledge);
    }

    pub fn wait_for_packets(&mut self) -> Result<()> {
        self.datapath.wait_for_packets()
    }

    /// Says why the configuration file is not in force.
    pub fn note_stale_file(&mut self, cause: String) {
        self.stale = Some(cause);
    }

    /// A change that leaves all as it is, to be edited.
    pub fn change(&self) -> Change {
        Change::to(self.wanted.clone())
    }

    /// Writes what is in force but not stored, and gives a warning if that fails.
    pub fn flush(&self) -> Vec<String> {
        let warning = |error| {
            format!(
                "it is in force, but a restart forgets it until the store can be written: {error:#}"
            )
        };
        Vec::from_iter(self.store.flush().err().map(warning))
    }

    /// Also tries again the interfaces that have refused the filter.
    pub(crate) fn follow_interfaces_anew(&mut self) {
        self.interfaces.forget_refusals();
        self.follow_interfaces();
    }

    /// Interfaces that are due are attached between jobs. Failures are logged once, and shown by `status`.
    pub fn follow_interfaces(&mut self) {
        self.interfaces.look(&self.wanted.settings.config, &mut self.datapath);
    }

    pub(crate) fn attach_one_interface(&mut self) {
        self.interfaces.attach_one(&self.wanted.settings.config, &mut self.datapath);
    }

    pub fn sees_outgoing(&self) -> bool {
        self.datapath.policy().follows_flows.is_set() && self.interfaces.are_hooked()
    }

    pub fn snapshot(&self) -> Snapshot {
        let Wanted { settings, added_rules, overrides, clock, trial, .. } = &self.wanted;
        let rules = self.config().rules.iter();
        Snapshot {
            settings: self.settings.clone(),
            added_rules: (rules.clone().take(rules.len() - settings.config.rules.len()))
                .filter_map(|rule| Some(added_rules.named(&rule.name)?.origin()))
                .collect(),
            overrides: overrides.clone(),
            clock: *clock,
            rule_ids: rules.filter_map(|rule| id_of(self.datapath.policy(), &rule.name)).collect(),
            interfaces: self.interfaces.views(),
            is_attaching: self.interfaces.are_due(),
            attach_failure: self.interfaces.failure().map(str::to_owned),
            list_sizes: self.lists.entries.sizes(self.config(), self.now()),
            stale: self.stale.clone(),
            reverts: trial
                .as_ref()
                .map(|trial| self.now().plus(trial.ends.saturating_duration_since(Instant::now()))),
            maps: self.datapath.maps().clone(),
        }
    }
}
