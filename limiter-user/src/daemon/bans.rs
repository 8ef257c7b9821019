//! Logs and stores the bans that the program makes, and clears away those that are over.

use super::Engine;
use crate::{
    api::types::{Ban, Done, Page, PageQuery},
    compile::ban_salt,
    policy::{network::Network, network_set::NetworkSet},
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
    /// The program's count of bans, and the policy, when the map was last read.
    seen: (u64, u64),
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
        let config = &self.wanted.settings.config;
        let rules: Vec<_> = config
            .rules
            .iter()
            .filter(|rule| rule.ban.is_some())
            .map(|rule| (ban_salt(&rule.name), &rule.name))
            .collect();
        let mut active = BTreeSet::new();
        for (key, until) in self.datapath.bans.all()? {
            let expires = self.clock.timestamp(until);
            match rules.iter().find(|(salt, _)| {
                *salt == key.salt
                    && now < expires
                    && self.datapath.policy().source_of(key.source) == key.source
            }) {
                Some(&(_, rule)) => {
                    _ = active.insert(Ban {
                        source: config.source_of(key.source.into()),
                        rule: rule.clone(),
                        expires,
                    })
                }
                None => self.datapath.bans.remove(key)?,
            }
        }
        let stored = if active == self.bans.active {
            Ok(())
        } else {
            self.store.put_document(BANS, &active)
        };
        let known: BTreeSet<_> = self
            .bans
            .active
            .iter()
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
        self.bans = Bans { active, seen };
        stored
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
        Ok(Done::new(format!("lifted {} on {network}", count(lifted, "ban"))))
    }

    /// Gives their number.
    pub(super) fn lift_bans_if(&mut self, is_lifted: impl Fn(&Ban) -> bool) -> Result<usize> {
        self.follow_bans()?;
        let (lifted, kept): (BTreeSet<_>, _) =
            self.bans.active.iter().cloned().partition(is_lifted);
        if lifted.is_empty() {
            return Ok(0);
        }
        self.store.put_document(BANS, &kept)?;
        self.bans.active = kept;
        lifted.iter().try_for_each(|ban| self.datapath.bans.remove(key(ban)))?;
        Ok(lifted.len())
    }
}
