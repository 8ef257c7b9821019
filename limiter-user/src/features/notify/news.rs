//! Finds what has begun or ended since the hooks were last told.

use super::words;
use crate::features::reports::View;
use limiter_api::notices::Notice;
use limiter_policy::{name::InterfaceName, notify::Notify};
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Topic {
    Attack(u64),
    /// For the targets that have this `least`.
    LargeAttack {
        id: u64,
        least: u64,
    },
    FullLink(InterfaceName),
    Unfiltered(InterfaceName),
    SlowService(String),
}

impl Topic {
    fn of_attack(id: u64, least: u64) -> Self {
        if least == 0 { Self::Attack(id) } else { Self::LargeAttack { id, least } }
    }

    fn is_for(&self, target: &Notify) -> bool {
        match *self {
            Self::Attack(id) | Self::LargeAttack { id, .. } => {
                *self == Self::of_attack(id, target.least())
            }
            _ => true,
        }
    }

    /// How long a topic must hold before it is told, and how long it must be gone before it has ended.
    /// An attack's report has waited already.
    fn patience(&self) -> [Duration; 2] {
        match self {
            Self::Attack(_) | Self::LargeAttack { .. } => [0, 0],
            Self::FullLink(_) => [0, 20],
            Self::Unfiltered(_) => [3, 60],
            Self::SlowService(_) => [0, 300],
        }
        .map(Duration::from_secs)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct News {
    /// The topics that are told as begun, and not yet as ended.
    told: BTreeSet<Topic>,
    /// Since when each has been otherwise than it was told.
    #[serde(skip)]
    differing: BTreeMap<Topic, Instant>,
}

impl News {
    /// So that a target which is added later hears of no end whose beginning is long past. Says whether
    /// there was anything to forget.
    pub fn forget(&mut self) -> bool {
        !std::mem::take(self).told.is_empty()
    }

    /// Also says whether there is anything new to store.
    pub fn since_last<'a>(
        &mut self,
        view: &View,
        targets: &'a [Notify],
    ) -> (Vec<(&'a Notify, Notice)>, bool) {
        let holding = holding(view, targets, &self.told);
        let differing = BTreeSet::from_iter(holding.symmetric_difference(&self.told).cloned());
        self.differing.retain(|topic, _| differing.contains(topic));
        let (mut notices, mut has_changed) = (Vec::new(), false);
        for topic in differing {
            let has_begun = holding.contains(&topic);
            let since = *self.differing.entry(topic.clone()).or_insert_with(Instant::now);
            if since.elapsed() >= topic.patience()[usize::from(!has_begun)] {
                if let Some(notice) = notice(&topic, has_begun, view) {
                    let takers =
                        targets.iter().filter(|it| topic.is_for(it) && it.wants(notice.event));
                    notices.extend(takers.map(|target| (target, notice.clone())));
                }
                self.differing.remove(&topic);
                has_changed = self.told.remove(&topic) || self.told.insert(topic);
            }
        }
        (notices, has_changed)
    }
}

fn holding(view: &View, targets: &[Notify], told: &BTreeSet<Topic>) -> BTreeSet<Topic> {
    let listing = &view.reports.traffic.attacks;
    let open = listing.attacks.iter().filter(|attack| listing.open.contains(&attack.id));
    let attacks = open.flat_map(|attack| {
        targets.iter().filter_map(move |target| {
            let topic = Topic::of_attack(attack.id, target.least());
            let is_large =
                attack.overloaded || attack.peak_packets_per_second >= target.least() as f64;
            // An attack's first second is seldom a whole one, and would understate its rate.
            let is_due = attack.is_ongoing_flood() && attack.timeline.stretches.len() >= 2;
            (told.contains(&topic) || is_due && is_large).then_some(topic)
        })
    });
    let links = view.reports.links.all.iter();
    let full =
        links.filter(|(_, link)| link.is_full).map(|(name, _)| Topic::FullLink(name.clone()));
    let interfaces = view.filter.interfaces.iter().filter(|_| !view.filter.is_attaching);
    let unfiltered = interfaces.filter(|(_, interface)| interface.filter.is_err());
    let unfiltered = unfiltered.map(|(name, _)| Topic::Unfiltered(name.clone()));
    let slow =
        view.reports.overload.situation().slow.into_iter().map(|it| Topic::SlowService(it.service));
    attacks.chain(full).chain(unfiltered).chain(slow).collect()
}

fn notice(topic: &Topic, has_begun: bool, view: &View) -> Option<Notice> {
    let listing = &view.reports.traffic.attacks;
    let mut attacks = listing.attacks.iter();
    Some(match (topic, has_begun) {
        (Topic::Attack(id) | Topic::LargeAttack { id, .. }, true) => {
            words::attack_began(attacks.find(|it| it.id == *id)?, view)
        }
        (Topic::Attack(id) | Topic::LargeAttack { id, .. }, false) => {
            words::attack_ended(attacks.find(|it| it.id == *id)?, view)
        }
        (Topic::FullLink(name), true) => {
            let going_on = attacks.filter(|attack| attack.is_ongoing_flood());
            let largest = going_on.max_by_key(|attack| attack.peak_bits_per_second as u64);
            words::link_full(name, view.reports.links.all.get(name)?, largest, view)
        }
        (Topic::FullLink(name), false) => words::link_clear(name, view),
        (Topic::Unfiltered(name), true) => {
            words::unfiltered(name, view.filter.interfaces.get(name)?.filter.as_ref().err()?, view)
        }
        (Topic::SlowService(name), true) => {
            let all = view.reports.overload.situation().slow;
            words::service_slow(all.iter().find(|it| it.service == *name)?, view)
        }
        (Topic::Unfiltered(_) | Topic::SlowService(_), false) => return None,
    })
}
