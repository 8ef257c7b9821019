//! What is wanted of the filter, and a change to it.

use crate::settings::Settings;
use anyhow::{Result, anyhow, bail, ensure};
use limiter_common::outcome::MAX_RULES;
use limiter_compile::lists::FeedNetworks;
use limiter_geo::Atlas;
use limiter_policy::{
    added::{AddedRule, AddedRules},
    clock::Clock,
    feed::Member,
    name::Name,
    network::Network,
    overrides::Overrides,
    unanswered::Unanswered,
    validate,
};
use limiter_store::Store;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Instant,
};

/// All that the policy is made of, apart from the stored list entries. It is cheap to clone.
#[derive(Clone)]
pub struct Wanted {
    pub settings: Arc<Settings>,
    pub added_rules: AddedRules,
    pub overrides: Overrides,
    pub feeds: BTreeMap<Name, FeedNetworks>,
    pub atlas: Arc<Atlas>,
    pub unanswered: Unanswered,
    pub clock: Clock,
    pub trial: Option<Trial>,
    /// This note outlasts a trial that is undone, so that no restart brings the file back.
    pub unconfirmed: Option<Unconfirmed>,
}

impl Wanted {
    /// The settings, with the added rules in front of their own.
    pub fn with_added_rules(&self) -> Arc<Settings> {
        let mut settings = self.settings.clone();
        if !self.added_rules.0.is_empty() {
            Arc::make_mut(&mut settings).config =
                self.added_rules.in_front_of(&self.settings.config);
        }
        settings
    }

    /// Replaces any added rule of that name. After a failure, `self` is half changed and must be dropped.
    pub fn add_rule(&mut self, added: AddedRule) -> Result<()> {
        let (own, name) = (&self.settings.config, &added.rule.name);
        ensure!(own.rule(name).is_none(), "the configuration already has a rule named `{name}`");
        let in_force = &self.with_added_rules().config;
        let is_missing = |name: &&Name| in_force.feeds.iter().all(|feed| feed.name != **name);
        if let Some(feed) = added.rule.feeds().find(is_missing) {
            bail!("there is no feed named `{feed}`");
        }
        let mut places = added.rule.from.iter().flatten().filter_map(Member::place);
        if let Some(place) = places.find(|&place| !self.atlas.knows(place)) {
            bail!("no database in `geo` has {place}");
        }
        self.added_rules.add(added);
        self.added_rules.keep_feeds(in_force);
        let count = self.added_rules.0.len() + own.rules.len();
        ensure!(count <= MAX_RULES, "there can be at most {MAX_RULES} rules");
        validate::validate(&self.with_added_rules().config).map_err(|fault| anyhow!(fault.cause))
    }

    /// The rules' overrides go with them. Says whether any rule was removed.
    pub fn remove_rules(&mut self, is_unwanted: impl Fn(&AddedRule) -> bool) -> bool {
        let removed = Vec::from_iter(self.added_rules.0.extract_if(.., |added| is_unwanted(added)));
        for AddedRule { rule, .. } in &removed {
            if self.settings.config.rule(&rule.name).is_none() {
                self.overrides.remove(|item| item.setting.rule() == Some(&rule.name));
            }
        }
        !removed.is_empty()
    }
}

/// A reload that is undone unless it is confirmed.
#[derive(Clone)]
pub struct Trial {
    pub ends: Instant,
    pub good: Arc<Settings>,
}

impl Trial {
    pub fn is_over(&self) -> bool {
        self.ends <= Instant::now()
    }
}

/// The text of a file on trial, and of the one to go back to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Unconfirmed {
    pub tried: Arc<str>,
    pub good: Arc<str>,
    /// The bans from before the trial, until it is undone.
    pub earlier_bans: Option<BTreeSet<(Network, Name)>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Durability {
    /// The change is made only if the disk takes it.
    Stored,
    /// For the ways out of a lockout, which must need no disk. The change's writes are left out.
    StoredLater,
}

type Write = Box<dyn FnOnce(&Store) -> Result<()>>;

/// A change takes effect whole, or not at all.
pub struct Change {
    pub wanted: Wanted,
    /// For whoever asked for it.
    pub warnings: Vec<String>,
    /// Makes the commit fail with a [`Cut`](super::Cut) rather than drop a lifeline.
    pub fails_on_lockout: bool,
    pub(crate) writes: Vec<Write>,
}

impl Change {
    pub fn to(wanted: Wanted) -> Self {
        Self { wanted, warnings: Vec::new(), fails_on_lockout: false, writes: Vec::new() }
    }

    /// Adds to what the store does in the change's transaction.
    pub fn write(&mut self, write: impl FnOnce(&Store) -> Result<()> + 'static) {
        self.writes.push(Box::new(write));
    }
}
