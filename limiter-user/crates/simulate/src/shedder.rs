//! The daemon's part in shedding, played on a capture's clock.

use crate::memory::Simulator;
use bytemuck::Zeroable;
use limiter_common::{
    outcome::{Outcome, RuleId},
    policy::Policy,
    sample::{SAMPLE_QUOTA, Sampler},
    time::{SECOND, Time},
    wire::{frame::Frame, packet::Packet},
};
use limiter_compile::id_of;
use limiter_policy::config::Config;
use limiter_shapes::{Crowds, LIFETIME, Learner, Normal, Seen, UPDATE_INTERVAL};
use std::collections::BTreeMap;

pub struct Shedder {
    sampler: Sampler,
    learners: BTreeMap<RuleId, Learner>,
    crowds: Crowds,
    updated: Time,
}

impl Shedder {
    pub fn new(config: &Config, policy: &Policy, start: Time) -> Self {
        let shedding = config
            .rules
            .iter()
            .filter(|rule| rule.total.is_some() && rule.chooses_among_strangers());
        let ids = shedding.filter_map(|rule| id_of(policy, &rule.name));
        let learners = ids.map(|id| (id, Learner::new(Normal::default()))).collect();
        Self { sampler: Sampler::zeroed(), learners, crowds: Crowds::default(), updated: start }
    }

    /// Must be called before each packet is decided.
    pub fn advance(&mut self, now: Time, simulator: &mut Simulator) {
        if now / UPDATE_INTERVAL == self.updated / UPDATE_INTERVAL {
            return;
        }
        self.sampler.relax(now);
        // A long silence teaches no more than a short one.
        let seconds = (now / SECOND - self.updated / SECOND).min(10);
        for (id, shedding) in self.crowds.shed(|id| Some(&self.learners.get(&id)?.normal), now) {
            simulator.shed(id, shedding, self.updated + LIFETIME);
        }
        for learner in self.learners.values_mut() {
            (0..seconds).for_each(|_| _ = learner.end_second(1.0));
        }
        self.updated = now;
    }

    pub fn offer(
        &mut self,
        packet: &Packet,
        frame: &impl Frame,
        outcome: Outcome,
        now: Time,
        simulator: &Simulator,
    ) {
        if self.sampler.picks()
            && let weight = self.sampler.take(SAMPLE_QUOTA, now)
            && let Some(learner) = self.learners.get_mut(&outcome.rule)
        {
            let seen = Seen {
                repeat: simulator.sender().repeat,
                is_stranger: simulator.sender().is_stranger(),
                ..Seen::new(packet, frame, outcome, now, weight)
            };
            self.crowds.observe(seen);
            learner.observe(seen, || simulator.record(packet.source));
        }
    }
}
