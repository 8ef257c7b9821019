//! This host as a member of its fleet.

use super::{
    applying::{NotTaken, put, rules_and_modes},
    budgets::Shared,
    server::Server,
};
use crate::features::{metrics::Scrape, report::Report};
use anyhow::Result;
use limiter_engine::{Durability, Event, Feature, Filter, Snapshot};
use limiter_policy::{
    entry::Origin,
    fleet_record::{FleetRecord, Subject},
    overrides::Override,
};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, atomic::Ordering::Relaxed};
use tracing::warn;

const MEMBERSHIP: &str = "fleet";

#[derive(Clone, Default, Serialize, Deserialize)]
struct Membership {
    fleet: Option<String>,
    host_id: String,
}

pub fn host_id(filter: &Filter) -> Result<String> {
    Ok(filter.store().document::<Membership>(MEMBERSHIP)?.host_id)
}

#[derive(Default)]
pub struct Member {
    pub server: Option<Arc<Server>>,
    not_taken: NotTaken,
}

impl Member {
    /// Drops what came from a fleet that this host has left, since nobody could remove it.
    fn join(&mut self, filter: &mut Filter) -> Result<()> {
        let config = filter.config().fleet.clone();
        let fleet = config.as_ref().map(|config| config.name.to_string());
        let mut membership: Membership = filter.store().document(MEMBERSHIP)?;
        if membership.fleet != fleet {
            membership.fleet.inspect(|old| {
                warn!(fleet = old, "left the fleet; its entries, rules and limits no longer apply")
            });
            membership = Membership { fleet, host_id: format!("{:016x}", getrandom::u64()?) };
            let mut change = filter.change();
            for FleetRecord { subject, .. } in filter.store().fleet_records()? {
                put(&subject, None, &mut change)?;
                change.write(move |store| store.remove_fleet_record(&subject));
            }
            NotTaken::default().store_with(&mut change);
            let joined = membership.clone();
            change.write(move |store| store.put_document(MEMBERSHIP, &joined));
            filter.commit(change, Durability::Stored)?;
        }
        self.not_taken = NotTaken::stored(filter)?;
        self.server = config.map(|config| Arc::new(Server::new(config, membership.host_id)));
        Ok(())
    }

    /// Applies the records that are news, and gives a line for each that is not taken.
    pub fn take_records(
        &mut self,
        records: Vec<FleetRecord>,
        filter: &mut Filter,
    ) -> Result<Vec<String>> {
        self.not_taken.take(records, &host_id(filter)?, filter)
    }

    /// A line for each shared change that is not in force here.
    fn not_taken(&self, filter: &Filter) -> Vec<String> {
        let in_force = rules_and_modes(filter);
        let not_taken = self.not_taken.0.iter().filter_map(|(subject, obstacle)| {
            let still_matters = !obstacle.is_of_removal || in_force.contains(subject);
            let what = if obstacle.is_of_removal { "the removal of " } else { "" };
            (still_matters && filter.now().is_before(obstacle.expires))
                .then(|| format!("{what}`{subject}`: {}", obstacle.cause))
        });
        let modes = || filter.wanted().overrides.iter().filter(|it| it.setting.budget().is_none());
        let is_hidden = |shared: &&Override| {
            let mut own = modes().filter(|own| own.origin == Origin::Command);
            shared.origin == Origin::Fleet
                && own.any(|own| {
                    own.setting.rule() == shared.setting.rule() && own.setting != shared.setting
                })
        };
        let hidden = modes().filter(is_hidden);
        not_taken
            .chain(hidden.map(|it| format!("`{}`: its own mode lies on top", it.setting)))
            .collect()
    }

    pub fn report(&self, filter: &Filter) -> Option<Joined> {
        let server = self.server.clone()?;
        Some(Joined {
            server,
            not_taken: self.not_taken(filter),
            rules_and_modes: rules_and_modes(filter),
            shared: Shared::of(filter.policy(), filter.maps().now()),
        })
    }
}

/// All that this host knows, after forgetting old removals.
pub fn own_records(filter: &Filter) -> Result<Vec<FleetRecord>> {
    let mut records = filter.store().fleet_records()?;
    let transaction = filter.store().begin()?;
    let mut old = records.extract_if(.., |record| record.may_be_forgotten(filter.now()));
    old.try_for_each(|record| filter.store().remove_fleet_record(&record.subject))?;
    drop(old);
    transaction.commit()?;
    Ok(records)
}

impl Feature for Member {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        if event == Event::Started { self.join(filter) } else { Ok(()) }
    }
}

/// Exists only on a host that has a fleet.
pub struct Joined {
    pub server: Arc<Server>,
    pub shared: Shared,
    pub not_taken: Vec<String>,
    pub rules_and_modes: Vec<Subject>,
}

impl Report for Joined {
    fn add_to_scrape(&self, scrape: &mut Scrape, _: &Snapshot) -> Result<()> {
        let is_connected = self.server.problem().is_none();
        scrape.add_one(
            "fleet_connected",
            "1 while the fleet's server answers",
            is_connected.into(),
        );
        let reports = self.server.reports.load(Relaxed);
        scrape.add_one("fleet_reports_total", "Reports of a source's usage", reports);
        let refused = self.server.refused_records.load(Relaxed);
        scrape.add_one("fleet_records_refused_total", "Shared changes held back here", refused);
        Ok(())
    }
}
