//! Sorts the rules that are flooded into attacks, for the log and the reports.

use super::{
    evidence::{Evidence, RuleName},
    ongoing::Ongoing,
    reports::{AttackReport, Reports},
};
use anyhow::Result;
use limiter_api::attacks::Attack;
use limiter_engine::{Filter, TrafficByRule};
use std::{cmp::Reverse, sync::Arc, time::Duration};

/// Refused packets a second. The gap keeps a rate near the threshold from flapping.
const BEGINS: f64 = 100.0;
pub const GOES_ON: f64 = 50.0;
const SAVE_INTERVAL: u64 = 30;
/// A report that was saved this lately may be of an attack that a crash or a restart interrupted.
const INTERRUPTED: Duration = Duration::from_secs(2 * SAVE_INTERVAL);

pub struct Attacks {
    /// The attacks that go on, and those that have ended but may resume.
    open: Vec<Ongoing>,
    reports: Reports,
    listing: Arc<AttackList>,
}

/// All attacks, as of the last second.
#[derive(Default)]
pub struct AttackList {
    /// The newest first.
    pub attacks: Vec<Attack>,
    /// The ids of those that go on or may resume.
    pub open: Vec<u64>,
}

impl Attacks {
    pub fn restore(filter: &Filter) -> Self {
        let mut reports = Reports::open(filter.config().state_dir.join("attacks"));
        let is_recent = |end| end <= filter.now() && filter.now().since(end) < INTERRUPTED;
        let recent = reports
            .past
            .extract_if(.., |_, it| it.is_open && it.attack.ended.is_some_and(is_recent));
        let open = recent.map(|(_, report)| Ongoing::restored(report, filter)).collect();
        let mut attacks = Self { open, reports, listing: Arc::default() };
        attacks.list();
        attacks
    }

    pub fn listing(&self) -> &Arc<AttackList> {
        &self.listing
    }

    pub fn reports(&self) -> impl Iterator<Item = &AttackReport> {
        self.open.iter().map(|ongoing| &ongoing.report).chain(self.reports.past.values())
    }

    fn list(&mut self) {
        let mut attacks = Vec::from_iter(self.reports().map(|report| report.attack.clone()));
        attacks.sort_by_key(|attack| Reverse(attack.id));
        let open = self.open.iter().map(|ongoing| ongoing.report.attack.id).collect();
        self.listing = Arc::new(AttackList { attacks, open });
    }

    pub fn count(&mut self, readings: &TrafficByRule) {
        self.open.iter_mut().for_each(|ongoing| ongoing.count(readings));
    }

    fn covers(&self, rule: &RuleName) -> bool {
        self.open.iter().any(|ongoing| !ongoing.has_ended() && ongoing.rules.contains_key(rule))
    }

    pub fn follow(&mut self, evidence: &Evidence) {
        let is_flooded = |rule: &&RuleName| {
            evidence.refused(rule) >= if self.covers(rule) { GOES_ON } else { BEGINS }
                || evidence.second(rule).is_some_and(|second| second.is_jump)
                || evidence.held_service(rule).is_some()
        };
        let flooded = Vec::from_iter(evidence.after.keys().filter(is_flooded));
        if flooded.is_empty() && self.open.is_empty() {
            return;
        }
        let flooded =
            Vec::from_iter(flooded.into_iter().map(|rule| (self.assign(rule, evidence), rule)));
        for (position, ongoing) in
            self.open.iter_mut().enumerate().filter(|(_, it)| !it.has_ended())
        {
            let (ticks, kind) = (ongoing.ticks, ongoing.report.attack.kind);
            let its_own = flooded.iter().filter(|it| it.0 == position).map(|it| it.1);
            ongoing.end_second(&Vec::from_iter(its_own), evidence);
            let is_due = ongoing.ticks > ticks && (ticks == 0 || ticks % SAVE_INTERVAL == 1);
            if is_due || ongoing.has_ended() || ongoing.report.attack.kind != kind {
                self.reports.save(&ongoing.ended());
            }
        }
        let now = evidence.filter.maps().now();
        for over in self.open.extract_if(.., |ongoing| ongoing.is_over(now)) {
            self.reports.close(over.report);
        }
        self.list();
    }

    /// Gives the position of the attack that a flooded rule belongs to. A flood on the same service is the
    /// same attack, if it comes back to its rule, or moves to or from one that was added. The SYNs and
    /// the requests to one TCP service may also have different rules.
    fn assign(&mut self, rule: &RuleName, evidence: &Evidence) -> usize {
        // While an attack is under only one rule, every flood of that rule belongs to the attack.
        let is_its_only = |it: &Ongoing| !it.has_ended() && it.rules.keys().eq([rule]);
        let position = self.open.iter().position(is_its_only).unwrap_or_else(|| {
            let (service, is_held) =
                (evidence.service(rule), evidence.held_service(rule).is_some());
            let is_the_same = |ongoing: &Ongoing| {
                let Attack { rule: first, service: its_service, .. } = &ongoing.report.attack;
                let has_joined =
                    first != rule && ongoing.rules.contains_key(rule) && !ongoing.has_ended();
                let may_move =
                    first == rule || evidence.is_added(rule) || evidence.is_added(first) || is_held;
                has_joined || may_move && *its_service == service
            };
            self.open.iter().position(is_the_same).unwrap_or_else(|| {
                self.open.push(Ongoing::new(self.reports.next_id(), rule.clone(), evidence));
                self.open.len() - 1
            })
        });
        self.open[position].take_in(rule, evidence);
        position
    }

    /// Erases all reports, and says how many there were.
    pub fn forget(&mut self) -> Result<usize> {
        let count = self.reports().count();
        self.open.clear();
        let erased = self.reports.erase();
        self.list();
        erased.map(|()| count)
    }

    pub fn save(&self) {
        let going_on = self.open.iter().filter(|ongoing| !ongoing.has_ended());
        going_on.for_each(|ongoing| self.reports.save(&ongoing.ended()));
    }
}
