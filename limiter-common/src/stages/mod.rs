//! The stages of a decision. [`decide`](crate::decide) gives their order.

mod budgets;
mod passage;
mod pressure;
mod shared;
mod source;
mod strangers;
mod tcp_service;

pub use budgets::Paid;

use crate::{
    cpu::Local,
    outcome::Reason,
    policy::{Policy, rule::Rule},
    state::bucket::Demand,
    tables::Tables,
    time::Now,
    wire::{packet::Packet, received::Received},
};
use core::hint::cold_path;

/// A packet and the rule that it has matched. No stage changes it.
pub struct Case<'a, F, T> {
    pub packet: &'a Packet,
    pub frame: &'a F,
    pub rule: &'a Rule,
    pub policy: &'a Policy,
    pub tables: &'a T,
}

impl<F: Received, T: Tables> Case<'_, F, T> {
    #[inline(always)]
    pub fn observes(&self, now: &Now) -> bool {
        self.rule.observes.is_set() || self.policy.mode.observes(now.time)
    }

    #[inline(always)]
    fn demand(&self) -> Demand {
        Demand { packets: self.packet.segments, bytes: self.packet.frame_len, ..Demand::ONE_PACKET }
    }

    /// Why the packet is refused before it spends anything, if it is.
    #[inline(always)]
    pub fn screen(&self, cpu: &mut Local) -> Option<Reason> {
        self.rule.screens.is_set().then_some(())?;
        cold_path();
        if self.rule.needs_precise_clock.is_set() {
            cpu.now = self.tables.precise_time().into();
        }
        if self.rule.drops.is_set() {
            return Some(Reason::Rule);
        }
        if self.is_banned(cpu) {
            return Some(Reason::Banned);
        }
        // The size of a merged frame's segments is unknown, so it is let through.
        let is_oversize = self.packet.ip_len > self.rule.max_size && self.packet.segments == 1;
        is_oversize.then_some(Reason::Oversize)
    }
}
