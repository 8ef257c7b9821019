//! Rates, samples and captures, as the engine serves them.

use super::Engine;
use crate::{
    api::sightings::{CaptureBatch, CaptureRequest, Top},
    compile::seat_of,
    policy::name::Name,
};
use anyhow::Result;
use limiter_common::policy::NO_RULE;

impl Engine {
    pub(super) fn follow_traffic(&mut self) -> Result<()> {
        let rates = self.rates.advance(&self.view())?;
        self.samples.collect();
        let (config, policy, now) =
            (&self.wanted.settings.config, self.datapath.policy(), self.datapath.maps().now());
        let top = |rule: Option<&Name>| {
            let seat = rule.and_then(|name| seat_of(policy, name)).unwrap_or(NO_RULE);
            self.samples.top(Some(seat), config, policy, now)
        };
        self.attacks.follow(&self.rates.traffic, &rates.traffic, top);
        self.rates = rates;
        Ok(())
    }

    /// Call it before the rules change, since the counters of a rule go with its name.
    pub(super) fn settle_attack_totals(&mut self) {
        if let Ok(traffic) = self.view().traffic() {
            self.attacks.count(&traffic);
        }
    }

    pub fn top(&mut self) -> Result<Top> {
        self.samples.collect();
        Ok(self.samples.top(
            None,
            self.config(),
            self.datapath.policy(),
            self.datapath.maps().now(),
        ))
    }

    pub fn capture(&mut self, request: CaptureRequest) -> Result<CaptureBatch> {
        self.capture.poll(request, &mut self.datapath, self.clock)
    }
}
