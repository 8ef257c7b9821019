//! Turns `--fleet` commands into records, and records into this host's entries and overrides.

use super::{Engine, engine::Wanted};
use crate::{
    clock::Timestamp,
    fleet::{
        Server,
        record::{Content, Record, Subject},
    },
    policy::{
        entry::{Entry, List, Origin},
        network::Network,
        overrides::{Override, Overrides, Setting},
    },
    store::Store,
};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, sync::Arc};
use tracing::warn;

const MEMBERSHIP: &str = "fleet";
const MAX_OVERRIDES: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Membership {
    fleet: Option<String>,
    host_id: String,
}

#[derive(Default)]
pub struct Fleet {
    pub server: Option<Arc<Server>>,
    pub host_id: String,
}

fn as_record(item: &Override) -> Option<(Subject, Content)> {
    let (Setting::Limit { rule, budget, limit }, Origin::Fleet) = (&item.setting, item.origin)
    else {
        return None;
    };
    let subject =
        Subject::Limit { rule: rule.clone(), budget: *budget, is_timed: item.expires.is_some() };
    Some((subject, Content { expires: item.expires, limit: Some(*limit), ..Content::default() }))
}

/// Makes `content` the state of its subject on this host.
fn put(
    subject: &Subject,
    content: Option<Content>,
    store: &Store,
    wanted: &mut Wanted,
) -> Result<()> {
    match (subject.clone(), content) {
        (Subject::Entry(list, network), Some(Content { expires, note, .. })) => {
            store.add_entry(list, &Entry { network, origin: Origin::Fleet, expires, note })?
        }
        (Subject::Entry(list, network), None) => {
            _ = store.remove_entry(list, network, Origin::Fleet)?
        }
        (Subject::Limit { rule, budget, .. }, content) => {
            wanted.overrides.remove(|item| as_record(item).is_some_and(|(own, _)| own == *subject));
            if let Some(Content { limit: Some(limit), expires, .. }) =
                content.filter(|_| wanted.overrides.iter().len() < MAX_OVERRIDES)
            {
                wanted.overrides.insert(Override {
                    setting: Setting::Limit { rule, budget, limit },
                    expires,
                    origin: Origin::Fleet,
                });
            }
        }
    }
    Ok(())
}

impl Engine {
    /// Drops what came from a fleet that this host has left, since nobody could remove it.
    pub(super) fn join_fleet(&mut self) -> Result<()> {
        let config = self.config().fleet.clone();
        let (mut membership, fleet) = (
            self.store.document::<Membership>(MEMBERSHIP)?,
            config.as_ref().map(|config| config.name.to_string()),
        );
        if membership.fleet != fleet {
            membership.fleet.inspect(|old| {
                warn!(fleet = old, "left the fleet; its entries and limits no longer apply")
            });
            membership = Membership { fleet, host_id: format!("{:016x}", getrandom::u64()?) };
            self.change(|store, wanted| {
                for record in store.fleet_records()? {
                    put(&record.subject, None, store, wanted)?;
                    store.remove_fleet_record(&record.subject)?;
                }
                store.put_document(MEMBERSHIP, &membership)
            })?;
        }
        self.fleet.server =
            config.map(|config| Arc::new(Server::new(config, membership.host_id.clone())));
        self.fleet.host_id = membership.host_id;
        Ok(())
    }

    /// Its stamp is the one to beat.
    pub(super) fn draft(&self, subject: Subject, content: Option<Content>) -> Result<Record> {
        let stamp = self.store.fleet_record(&subject)?.map_or(0, |record| record.stamp);
        Ok(Record { subject, stamp, json: serde_json::to_string(&content)? })
    }

    pub(super) fn draft_removal(&self, list: List, network: Network) -> Result<Record> {
        let subject = Subject::Entry(list, network);
        let content =
            self.store.fleet_record(&subject)?.and_then(|record| record.content(self.clock.now()));
        ensure!(
            content.is_some(),
            "{network} is not an entry of the fleet's {list}list; nothing was removed"
        );
        self.draft(subject, None)
    }

    /// The records that take the fleet's limits to those in `overrides`.
    pub(super) fn draft_limits(&self, overrides: &Overrides) -> Result<Vec<Record>> {
        let mut changes: BTreeMap<_, _> = self
            .wanted
            .overrides
            .iter()
            .filter_map(as_record)
            .map(|(subject, _)| (subject, None))
            .collect();
        for item in overrides.iter() {
            let Some((subject, content)) = as_record(item) else { continue };
            changes.remove(&subject);
            if self.wanted.overrides.iter().all(|old| old != item) {
                changes.insert(subject, Some(content));
            }
        }
        changes.into_iter().map(|(subject, content)| self.draft(subject, content)).collect()
    }

    /// Applies those that are news, and gives a line for each that a guard holds back.
    pub(super) fn take_records(&mut self, records: Vec<Record>) -> Result<Vec<String>> {
        let mut news = Vec::new();
        for record in records {
            news.extend(
                record
                    .supersedes(self.store.fleet_record(&record.subject)?.as_ref())
                    .then_some(record),
            );
        }
        if news.is_empty() {
            return Ok(Vec::new());
        }
        let (now, host_id, lifelines) =
            (self.clock.now(), Some(self.fleet.host_id.clone()), self.guard.lifelines()?);
        self.change(|store, wanted| {
            let mut refusals = Vec::new();
            for record in &news {
                let mut content = record.content(now);
                if let (&Subject::Entry(list, network), Some(Content { forced_on, .. })) =
                    (&record.subject, &content)
                    && *forced_on != host_id
                    && let Some(cause) = (network.net().prefix_len() == 0)
                        .then(|| "every address".to_owned())
                        .or_else(|| lifelines.covered_by(list, network))
                {
                    refusals.push(format!(
                        "the fleet's `{}` is not applied on this host: it covers {cause}",
                        record.subject
                    ));
                    content = None;
                }
                store.put_fleet_record(record)?;
                put(&record.subject, content, store, wanted)?;
            }
            Ok(refusals)
        })
    }

    /// All that this host knows, after forgetting old removals.
    pub(super) fn own_records(&mut self, now: Timestamp) -> Result<Vec<Record>> {
        let (old, kept): (Vec<_>, _) = self
            .store
            .fleet_records()?
            .into_iter()
            .partition(|record| record.may_be_forgotten(now));
        let transaction = self.store.begin()?;
        old.iter().try_for_each(|record| self.store.remove_fleet_record(&record.subject))?;
        transaction.commit()?;
        Ok(kept)
    }
}
