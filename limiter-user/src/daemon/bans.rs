//! Logs and stores the bans that the program makes, and clears away those that are over.

use super::{Engine, engine::unstored};
use crate::{
    api::types::{Ban, Done, Page, PageQuery},
    clock::Timestamp,
    compile::ban_salt,
    policy::{config::Config, network::Network, network_set::NetworkSet},
    text::count,
};
use anyhow::{Result, ensure};
use limiter_common::ban::BanKey;
use std::collections::BTreeSet;
use tracing::warn;

const BANS: &str = "bans";
const LOGGED_AT_ONCE: usize = 20;

#[derive(Default)]
pub struct Bans {
    pub active: BTreeSet<Ban>,
    /// Those that the configuration on trial has no rule for. They apply again if it is undone.
    dormant: BTreeSet<Ban>,
    /// The program's count of bans, and the policy, when the map was last read.
    seen: (u64, u64),
}

/// The ban under `config` that an entry of the program's map stands for.
fn ban_under(config: &Config, key: BanKey, expires: Timestamp) -> Option<Ban> {
    let mut banning = config.rules.iter().filter(|rule| rule.ban.is_some());
    let rule = banning.find(|rule| ban_salt(&rule.name) == key.salt)?.name.clone();
    let source = config.source_of(key.source.into());
    (key.source == source.net().addr().into()).then_some(Ban { source, rule, expires })
}

fn key(ban: &Ban) -> BanKey {
    BanKey { source: ban.source.net().addr().into(), salt: ban_salt(&ban.rule) }
}

impl Engine {
    /// Puts the stored bans back after a reboot.
    pub(super) fn restore_bans(&mut self) -> Result<()> {
        self.bans.active = self.store.document(BANS)?;
        for ban in self.bans.active.iter().filter(|ban| self.clock.now() < ban.expires) {
            if self.datapath.bans.until(key(ban)).is_none() {
                // It fails only if the program has filled the map with newer ones.
                self.datapath.bans.insert(key(ban), self.clock.deadline(Some(ban.expires))).ok();
            }
        }
        Ok(())
    }

    pub(super) fn follow_bans(&mut self) -> Result<()> {
        let (now, seen) = (
            self.clock.now(),
            (self.datapath.maps().sum(|cpu| cpu.bans)?, self.datapath.policy().serial),
        );
        if seen == self.bans.seen && self.bans.active.iter().all(|ban| now < ban.expires) {
            return Ok(());
        }
        let (mut active, mut dormant) = (BTreeSet::new(), BTreeSet::new());
        for (key, until) in self.datapath.bans.all()? {
            let expires = self.clock.timestamp(until);
            let under = |config| ban_under(config, key, expires).filter(|_| now < expires);
            if let Some(ban) = under(&self.wanted.settings.config) {
                active.insert(ban);
            } else if let Some(ban) =
                self.trial.as_ref().and_then(|trial| under(&trial.good.config))
            {
                dormant.insert(ban);
            } else {
                self.datapath.bans.remove(key)?;
            }
        }
        if (&active, &dormant) != (&self.bans.active, &self.bans.dormant) {
            // If the disk refuses, the next tick tries again and reports it.
            self.store.keep_document(BANS, &(&active | &dormant)).ok();
        }
        let known: BTreeSet<_> = self
            .bans
            .active
            .union(&self.bans.dormant)
            .filter(|ban| now < ban.expires)
            .map(|ban| (ban.source, &ban.rule))
            .collect();
        let mut new = active.iter().filter(|ban| !known.contains(&(ban.source, &ban.rule)));
        for Ban { source, rule, expires } in new.by_ref().take(LOGGED_AT_ONCE) {
            warn!(%source, %rule, until = %expires, "banned");
        }
        if let more @ 1.. = new.count() {
            warn!(more, "banned; see limiter ban list");
        }
        self.bans = Bans { active, dormant, seen };
        Ok(())
    }

    pub fn bans(&mut self, query: PageQuery) -> Result<Page<Ban>> {
        self.follow_bans()?;
        let positioned = (0..).zip(self.bans.active.iter().cloned());
        Ok(Page::take(
            positioned.skip_while(|(position, _)| Some(*position) < query.start),
            query.limit(),
        ))
    }

    pub fn lift_bans(&mut self, network: Network) -> Result<Done> {
        let named = NetworkSet::from_iter([network]);
        let lifted = self.lift_bans_if(|ban| named.within(ban.source.into()).next().is_some())?;
        ensure!(lifted > 0, "{network} is not banned");
        Ok(Done {
            message: format!("lifted {} on {network}", count(lifted, "ban")),
            warnings: unstored(self.store.flush()).into_iter().collect(),
        })
    }

    /// Gives their number.
    pub(super) fn lift_bans_if(&mut self, is_lifted: impl Fn(&Ban) -> bool) -> Result<usize> {
        self.follow_bans()?;
        let all = self.bans.active.union(&self.bans.dormant);
        let lifted: Vec<_> = all.filter(|ban| is_lifted(ban)).cloned().collect();
        lifted.iter().try_for_each(|ban| self.datapath.bans.remove(key(ban)))?;
        self.bans.seen = Default::default();
        self.follow_bans()?;
        Ok(lifted.len())
    }
}
