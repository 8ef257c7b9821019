//! The order in which a rule's budgets are asked and charged.

use super::Case;
use crate::{
    cpu::Local,
    outcome::{Reason, RuleId},
    state::{account::Taken, flows::Conversation},
    tables::Tables,
    wire::received::Received,
};

pub struct Paid {
    pub reason: Reason,
    /// None if only `established` has admitted the packet, which says nothing of its source.
    pub taken: Option<Taken>,
}

impl<F: Received, T: Tables> Case<'_, F, T> {
    /// Fails with the first budget that refuses the packet, unless `established` admits it after all.
    #[inline(always)]
    pub fn pay(&self, cpu: &mut Local) -> Result<Paid, Reason> {
        let refusal = match self.spend(cpu) {
            Err(refusal) => refusal,
            Ok(taken) => {
                let has_rule = self.rule.id != RuleId::NONE;
                let reason = if has_rule { Reason::WithinLimit } else { Reason::NoRule };
                return Ok(Paid { reason, taken: Some(taken) });
            }
        };
        // Only a refused packet pays for finding its conversation.
        let conversation = self.conversation(&cpu.now);
        cpu.sender.conversation = conversation as u32;
        let taken = match conversation {
            Conversation::None => return Err(refusal),
            // A forged packet can make this host reply, so an answered flow is let off `per-source` only.
            Conversation::Answered if refusal != Reason::PerSource => return Err(refusal),
            _ if !self.take_established(cpu) => return Err(refusal),
            Conversation::Answered => self.take_shared(cpu).map(|()| Some(Taken::AdmittedAgain))?,
            Conversation::Established | Conversation::Solicited => None,
        };
        Ok(Paid { reason: Reason::Established, taken })
    }

    #[inline(always)]
    fn spend(&self, cpu: &mut Local) -> Result<Taken, Reason> {
        // Asking the shared budgets first keeps a spoofed flood away from its sources' buckets. A rule
        // that bans must not, since only per-source refusals lead to a ban.
        if self.rule.shares_budgets.is_set() && !self.rule.bans.is_set() {
            self.has_shared_room(cpu)?;
        }
        if self.holds_too_many(cpu) {
            return Err(Reason::Connections);
        }
        let taken = self.take_per_source(cpu);
        if taken == Taken::Refused {
            return Err(Reason::PerSource);
        }
        self.report_usage_to_fleet(cpu);
        self.take_shared(cpu).map(|()| taken)
    }
}
