//! Logs and stores the bans that the program makes, and clears away those that are over.

use crate::features::{metrics::Scrape, report::Report};
use anyhow::Result;
use limiter_api::{bans::Ban, status::Status};
use limiter_common::state::ban::BanKey;
use limiter_compile::ban_salt;
use limiter_datapath::BanMap;
use limiter_engine::{Change, Durability, Event, Feature, Filter, Occasion, Snapshot};
use limiter_policy::{clock::Timestamp, config::Config};
use std::collections::BTreeSet;
use tracing::warn;

const BANS: &str = "bans";
const LOGGED_AT_ONCE: usize = 20;

pub struct Bans {
    map: BanMap,
    active: BTreeSet<Ban>,
    /// The bans that the configuration on trial has no rule for. They apply again if it is undone.
    dormant: BTreeSet<Ban>,
    /// The program's count of bans, and the policy's serial, when the map was last read.
    seen: Option<(u64, u64)>,
}

fn key(ban: &Ban) -> BanKey {
    BanKey { source: ban.source.net().addr().into(), salt: ban_salt(&ban.rule) }
}

/// The ban under `config` that an entry of the program's map stands for.
fn ban_under(config: &Config, key: BanKey, expires: Timestamp) -> Option<Ban> {
    let mut banning = config.rules.iter().filter(|rule| rule.ban.is_some());
    let rule = banning.find(|rule| ban_salt(&rule.name) == key.salt)?.name.clone();
    let source = config.source_of(key.source.into());
    (key.source == source.net().addr().into()).then_some(Ban { source, rule, expires })
}

impl Bans {
    /// Puts the stored bans back after a reboot.
    pub fn restore(filter: &Filter) -> Result<Self> {
        let (clock, mut map) = (filter.wanted().clock, filter.maps().bans()?);
        let active: BTreeSet<Ban> = filter.store().document(BANS)?;
        for ban in active.iter().filter(|ban| clock.now() < ban.expires) {
            if map.until(key(ban)).is_none() {
                // Inserting fails only if the program has filled the map with newer bans.
                map.insert(key(ban), clock.deadline(Some(ban.expires))).ok();
            }
        }
        Ok(Self { map, active, dormant: BTreeSet::new(), seen: None })
    }

    pub fn active(&mut self, filter: &Filter) -> Result<&BTreeSet<Ban>> {
        let now = filter.now();
        let seen = Some((filter.maps().sum(|cpu| cpu.local.bans_made)?, filter.policy().serial));
        if seen != self.seen || self.active.iter().any(|ban| ban.expires <= now) {
            self.read_map(filter, now)?;
            self.seen = seen;
        }
        Ok(&self.active)
    }

    fn read_map(&mut self, filter: &Filter, now: Timestamp) -> Result<()> {
        let mut active = BTreeSet::new();
        let mut dormant = BTreeSet::new();
        for (key, until) in self.map.all()? {
            let expires = filter.wanted().clock.timestamp(until);
            let under = |config| ban_under(config, key, expires).filter(|_| now < expires);
            if let Some(ban) = under(filter.config()) {
                active.insert(ban);
            } else if let Some(ban) =
                filter.wanted().trial.as_ref().and_then(|trial| under(&trial.good.config))
            {
                dormant.insert(ban);
            } else {
                self.map.remove(key)?;
            }
        }
        if (&active, &dormant) != (&self.active, &self.dormant) {
            filter.store().keep_document(BANS, &(&active | &dormant))?;
        }
        let earlier = self.active.union(&self.dormant).filter(|ban| now < ban.expires);
        let earlier: BTreeSet<_> = earlier.map(|ban| (ban.source, &ban.rule)).collect();
        let mut new = active.iter().filter(|ban| !earlier.contains(&(ban.source, &ban.rule)));
        for Ban { source, rule, expires } in new.by_ref().take(LOGGED_AT_ONCE) {
            warn!(%source, %rule, until = %expires, "banned");
        }
        if let more @ 1.. = new.count() {
            warn!(more, "banned; see limiter ban list");
        }
        self.active = active;
        self.dormant = dormant;
        Ok(())
    }

    /// Gives the number of bans that were lifted.
    pub fn lift_if(&mut self, filter: &Filter, is_lifted: impl Fn(&Ban) -> bool) -> Result<usize> {
        self.active(filter)?;
        let lifted: Vec<_> =
            self.active.union(&self.dormant).filter(|ban| is_lifted(ban)).map(key).collect();
        lifted.iter().try_for_each(|&key| self.map.remove(key))?;
        self.read_map(filter, filter.now())?;
        Ok(lifted.len())
    }

    pub fn report(&self) -> InForce {
        InForce(self.active.len())
    }
}

impl Feature for Bans {
    fn prepare(&mut self, change: &mut Change, _: Occasion, filter: &mut Filter) -> Result<()> {
        if let Some(unconfirmed) =
            change.wanted.unconfirmed.as_mut().filter(|_| change.wanted.trial.is_some())
            && unconfirmed.earlier_bans.is_none()
        {
            unconfirmed.earlier_bans = Some(
                self.active(filter)?.iter().map(|ban| (ban.source, ban.rule.clone())).collect(),
            );
        }
        Ok(())
    }

    fn follow(&mut self, _: Event, filter: &mut Filter) -> Result<()> {
        // A file that was undone may have got the operator banned.
        let mut wanted = filter.wanted().clone();
        if wanted.trial.is_none()
            && let Some(earlier) =
                wanted.unconfirmed.as_mut().and_then(|undone| undone.earlier_bans.take())
        {
            self.lift_if(filter, |ban| !earlier.contains(&(ban.source, ban.rule.clone())))?;
            filter.commit(Change::to(wanted), Durability::StoredLater)?;
        }
        self.active(filter).map(drop)
    }
}

pub struct InForce(usize);

impl Report for InForce {
    fn add_to_status(&self, status: &mut Status) {
        status.bans = self.0;
    }

    fn add_to_scrape(&self, scrape: &mut Scrape, filter: &Snapshot) -> Result<()> {
        scrape.add_one("bans", "Bans in force", self.0 as u64);
        scrape.add_one("bans_made_total", "Bans made", filter.maps.sum(|cpu| cpu.local.bans_made)?);
        let missed = filter.maps.sum(|cpu| cpu.local.bans_missed)?;
        scrape.add_one("bans_missed_total", "Bans not made because there were too many", missed);
        Ok(())
    }
}
