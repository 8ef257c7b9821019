//! Tells web hooks and commands of attacks, full links and unfiltered interfaces. Nothing waits for them.

mod command;
pub mod deliver;
mod news;
mod outbox;
pub mod words;

pub use command::obstacles;

use crate::features::reports::View;
use anyhow::Result;
use limiter_api::notices::Notice;
use limiter_engine::{Change, Feature, Filter, Occasion};
use limiter_policy::notify::Notify;
use news::News;
use outbox::{Outbox, TargetKey};
use serde::{Deserialize, Serialize};
use std::time::Duration;
use tracing::warn;

const STORED: &str = "notices";

/// This state is stored, so that a restart neither repeats a notice nor loses one.
#[derive(Default, Serialize, Deserialize)]
pub struct Notifier {
    news: News,
    outbox: Outbox,
}

impl Feature for Notifier {
    fn prepare(&mut self, change: &mut Change, _: Occasion, filter: &mut Filter) -> Result<()> {
        self.rehearse(change, filter)
    }

    fn rehearse(&self, change: &mut Change, _: &mut Filter) -> Result<()> {
        change.warnings.extend(obstacles(&change.wanted.settings.config).map(|it| it.to_string()));
        Ok(())
    }
}

impl Notifier {
    pub fn read(filter: &Filter) -> Result<Self> {
        filter.store().document(STORED)
    }

    /// Gives what is to be sent now.
    pub fn step(&mut self, view: &View, filter: &Filter) -> Result<Vec<(Notify, Notice)>> {
        let (targets, now) = (&filter.config().notify, filter.now());
        let (notices, has_changed) = match targets.is_empty() {
            true => (Vec::new(), self.news.forget()),
            false => self.news.since_last(view, targets),
        };
        for (target, notice) in notices {
            self.outbox.post(TargetKey::of(target), notice);
        }
        let target = |key| targets.iter().find(|target| TargetKey::of(target) == key);
        let given_up = self.outbox.give_up(now, |key| target(key).is_none());
        for Notice { event, at, .. } in &given_up {
            warn!(%event, %at, "a notice is given up");
        }
        if has_changed || !given_up.is_empty() {
            filter.store().save_document(STORED, self)?;
        }
        let due = self.outbox.take_due(now).into_iter();
        Ok(due.filter_map(|(key, notice)| Some((target(key)?.clone(), notice))).collect())
    }

    /// Erases the notices that wait with a report, and says how many there were.
    pub fn forget_reports(&mut self, filter: &Filter) -> Result<usize> {
        let count = self.outbox.forget_reports();
        filter.store().keep_document(STORED, self)?;
        filter.store().flush().map(|()| count)
    }

    /// With `retry_after`, the notice that was due for `target` is tried again.
    pub fn settle(
        &mut self,
        target: &Notify,
        retry_after: Option<Duration>,
        filter: &Filter,
    ) -> Result<()> {
        self.outbox.settle(TargetKey::of(target), retry_after, filter.now());
        filter.store().save_document(STORED, self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use limiter_policy::clock::Timestamp;

    /// Gives the one notice that waits in the stored outbox.
    fn open_whole(stored: &str) -> Notice {
        let mut notifier: Notifier = serde_json::from_str(stored).unwrap();
        let as_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(
            as_json(&serde_json::to_string(&notifier.news).unwrap()),
            as_json(stored)["news"]
        );
        let [(_, notice)] = &notifier.outbox.take_due(Timestamp(i64::MAX))[..] else { panic!() };
        notice.clone()
    }

    #[test]
    fn each_stored_format_opens_whole() {
        let attack = open_whole(include_str!("../../../../tests/stores/notices-1.json"));
        assert_eq!(attack.attack.unwrap().service, "udp/5300");
        let slow = open_whole(include_str!("../../../../tests/stores/notices-2.json"));
        assert_eq!(slow.service.unwrap(), "udp/5300");
        let large = open_whole(include_str!("../../../../tests/stores/notices-3.json"));
        assert!(large.attack.unwrap().peak_refused_per_second > 0.0);
    }
}
