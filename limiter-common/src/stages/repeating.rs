//! A shortcut for a known source that floods: its refusal is repeated. It changes no verdict.

use super::Case;
use crate::{
    cpu::Local,
    policy::rule::Rule,
    state::{bucket::Unit, flows::Conversation},
    tables::Tables,
    wire::received::Received,
};
use core::hint::cold_path;

impl<F: Received, T: Tables> Case<'_, F, T> {
    /// The first three only ever grow, so their sum changes whenever one of them does.
    #[inline(always)]
    fn case_of_refusal(&self, cpu: &Local) -> u64 {
        let moment = cpu.now.time + cpu.refusals.passed + self.policy.serial;
        let packet = u64::from(self.packet.kind) << 32 | u64::from(self.packet.segments);
        (moment.wrapping_mul(0x9e37_79b9_7f4a_7c15) ^ cpu.rule.mask()).wrapping_add(packet << 16)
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
