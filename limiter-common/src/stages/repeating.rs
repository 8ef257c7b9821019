//! A shortcut for a known source that floods: its refusal is repeated. It changes no verdict.

use super::Case;
use crate::{
    cpu::Local,
    policy::rule::Rule,
    state::{
        bucket::Unit,
        flows::Conversation,
        hash::{Hash, Salt},
    },
    tables::Tables,
    wire::{packet::Packet, received::Received},
};
use core::hint::cold_path;

impl<F: Received, T: Tables> Case<'_, F, T> {
    /// The clock, the count of passed packets and the policy's serial only grow, so their sum changes with each.
    #[inline(always)]
    fn case_of_refusal(&self, cpu: &Local) -> u64 {
        let moment = cpu.now.time + cpu.refusals.passed + self.policy.serial;
        // One source may have addresses in a tier and outside it.
        let Packet { kind, segments, .. } = *self.packet;
        let demand = cpu.sender.multiplier << 32 | u64::from(kind << 16 | segments);
        Hash(moment).salted(Salt(0)).salted(Salt(cpu.rule.mask())).0 ^ demand
    }

    /// For a packet that `per-source` has refused. It is noted only if the whole way would leave no trace
    /// of the next one, and would not depend on its addresses or its size.
    #[inline(always)]
    pub fn note_refusal(&self, cpu: &mut Local) {
        if !cpu.sender.visitor.is_spent() {
            return;
        }
        cold_path();
        let Rule { screens, limits_subnets_or_destinations, max_connections, total, .. } =
            self.rule;
        let is_plain = !screens.is_set()
            && !limits_subnets_or_destinations.is_set()
            && *max_connections == 0
            && !total.limit(Unit::Bytes).exists.is_set();
        if is_plain && cpu.sender.added == 0 {
            cpu.refusals.note(cpu.sender.source, self.case_of_refusal(cpu), cpu.sender.visitor);
        }
    }

    #[inline(always)]
    pub fn repeats_refusal(&self, cpu: &mut Local) -> bool {
        let Some(visitor) = cpu.refusals.find(cpu.sender.source, self.case_of_refusal(cpu)) else {
            return false;
        };
        cpu.sender.visitor = visitor;
        self.conversation(&cpu.now) == Conversation::None
    }
}
