//! Everything that applies to one address.

use super::Engine;
use crate::{
    api::sightings::{Inspection, ListedEntry, ListedFeed},
    balance::{Reader, longer},
    policy::{
        entry::{Entry, List},
        feed::{Feed, Member},
    },
};
use anyhow::Result;
use limiter_common::time::{FOREVER, SECOND};
use std::net::IpAddr;

impl Engine {
    fn entries_around(&self, address: IpAddr) -> Result<Vec<ListedEntry>> {
        let configured = [List::Allow, List::Deny].into_iter().flat_map(|list| {
            self.config()
                .list(list)
                .iter()
                .filter(move |network| network.contains(address))
                .map(move |&network| (list, Entry::configured(network)))
        });
        let stored = self.store.entries_around(address, self.clock.now())?;
        Ok(configured.chain(stored).map(|(list, entry)| ListedEntry { list, entry }).collect())
    }

    fn feed_around(&self, feed: &Feed, address: IpAddr) -> Option<ListedFeed> {
        let networks = self.wanted.feeds.of(feed)?;
        networks.all.contains(address).then(|| ListedFeed {
            feed: feed.name.clone(),
            action: feed.action.filter(|_| networks.acts_on(address)),
        })
    }

    pub(super) fn is_allowed(&self, address: IpAddr) -> Result<bool> {
        let mut feeds =
            self.config().feeds.iter().filter_map(|feed| self.feed_around(feed, address));
        Ok(feeds.any(|listed| listed.action == Some(List::Allow))
            || self.entries_around(address)?.iter().any(|listed| listed.list == List::Allow))
    }

    pub fn inspect(&mut self, address: IpAddr) -> Result<Inspection> {
        self.follow_bans()?;
        self.samples.collect();
        let (address, config, maps, policy) =
            (address.to_canonical(), self.config(), self.datapath.maps(), self.datapath.policy());
        let (source, entries) = (config.source_of(address), self.entries_around(address)?);
        let feeds: Vec<_> =
            config.feeds.iter().filter_map(|feed| self.feed_around(feed, address)).collect();
        let includes = |members: &[Member]| {
            members.iter().any(|member| match member {
                Member::Network(network) => network.contains(address),
                Member::Feed(name) => feeds.iter().any(|listed| listed.feed == *name),
            })
        };
        let listed_until = |list| {
            let by_entry = entries
                .iter()
                .filter(|listed| listed.list == list)
                .map(|listed| self.clock.deadline(listed.entry.expires));
            by_entry
                .chain(feeds.iter().filter(|listed| listed.action == Some(list)).map(|_| FOREVER))
                .max()
        };
        let list = [List::Allow, List::Deny].into_iter().find(|&list| listed_until(list).is_some());
        let tier = config
            .tiers
            .iter()
            .filter(|tier| includes(&tier.networks))
            .max_by_key(|tier| tier.multiplier);
        let bans: Vec<_> = self
            .bans
            .active
            .iter()
            .filter(|ban| ban.source == source && tier.is_none())
            .cloned()
            .collect();

        let multiplier = tier.map_or(1, |tier| tier.multiplier.get().into());
        let reader = Reader { maps, policy, address: address.into(), multiplier, now: maps.now() };
        let denial = match listed_until(List::Deny) {
            Some(FOREVER) => None,
            until => Some(reader.seconds_until(until.unwrap_or(0))),
        };
        let (mut rules, mut longest) = (Vec::new(), denial);
        for (position, rule) in
            (0..).zip(&config.rules).filter(|(_, rule)| rule.from.as_deref().is_none_or(includes))
        {
            let banned_until = bans
                .iter()
                .find(|ban| ban.rule == rule.name)
                .map_or(0, |ban| self.clock.deadline(Some(ban.expires)));
            let compiled = policy.rule(policy.version_at(position, reader.now));
            let mut report = reader.rule(rule.name.clone(), compiled, banned_until);
            let wait = &mut report.balance.retry_after_seconds;
            // A rule that admits nothing is closed to everyone; it does not limit this source.
            longest = longer(longest, wait.filter(|_| compiled.observe == 0).or(Some(0.0)));
            *wait = if list == Some(List::Allow) { Some(0.0) } else { longer(*wait, denial) };
            rules.push(report);
        }
        let is_exempt = list == Some(List::Allow) || policy.mode.observes(reader.now);
        Ok(Inspection {
            address,
            source,
            subnet: config.subnet_of(address),
            list,
            tier: tier.map(|tier| tier.name.clone()),
            multiplier,
            bans,
            known: reader.record().is_known(reader.now / SECOND),
            recent_drops: self.samples.drops_of(source, policy, self.clock, reader.now),
            retry_after_seconds: if is_exempt { Some(0.0) } else { longest },
            rules,
            entries,
            feeds,
        })
    }
}
