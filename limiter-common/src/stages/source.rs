//! The stages that hold one source to its own limits.

use super::Case;
use crate::{
    connections, conversations,
    cpu::Local,
    state::{
        account::{Account, Taken},
        ban::BanKey,
        bucket::{Budget, Demand, LONGEST_FRAME, Unit},
        flows::Conversation,
        hash::{Hash, Salt},
        open_connections::OpenConnections,
        slots::SlotKind,
        usage::Used,
    },
    tables::Tables,
    time::Now,
    wire::{packet::kind, received::Received},
};
use core::hint::cold_path;

impl<F: Received, T: Tables> Case<'_, F, T> {
    #[inline(always)]
    fn account(&self, source: Hash, salt: Salt) -> Option<Account<'_>> {
        self.tables.account(self.policy, source, salt)
    }

    #[inline(always)]
    pub(super) fn take_from_own(&self, budget: &Budget, demand: Demand, cpu: &mut Local) -> bool {
        self.account(cpu.sender.source, budget.salt).is_none_or(|account| {
            account.take(budget, demand, cpu.now.time, &mut cpu.evictions) != Taken::Refused
        })
    }

    #[inline(always)]
    pub fn take_per_source(&self, cpu: &mut Local) -> Taken {
        let (budget, demand) =
            (&self.rule.per_source, self.demand().in_tier(cpu.sender.multiplier));
        let (source, now) = (cpu.sender.source, cpu.now.time);
        if self.rule.has_window.is_set() {
            cold_path();
            let account = |salt| self.account(source, salt);
            let is_admitted =
                self.rule.window.admit(account, budget.salt, demand, now, &mut cpu.evictions);
            return if is_admitted { Taken::AdmittedAgain } else { Taken::Refused };
        }
        match budget.exists.is_set().then(|| self.account(source, budget.salt)) {
            Some(Some(account)) => account.take_quickly(budget, demand, now, &mut cpu.evictions),
            _ => Taken::Admitted,
        }
    }

    /// The packet's conversation is looked for only if the rule has `established`.
    #[inline(always)]
    pub fn conversation(&self, now: &Now) -> Conversation {
        match self.rule.established.exists.is_set() {
            true => conversations::of(self.packet, self.frame, self.policy, self.tables, now),
            false => Conversation::None,
        }
    }

    #[inline(always)]
    pub fn take_established(&self, cpu: &mut Local) -> bool {
        self.take_from_own(&self.rule.established, self.demand(), cpu)
    }

    #[inline(always)]
    pub fn holds_too_many(&self, cpu: &Local) -> bool {
        self.rule.max_connections != 0
            && self.packet.kind == kind::TCP_SYN
            && self
                .tables
                .account_of(self.policy, connections::holder(cpu.sender.source, self.rule))
                .is_some_and(|it| {
                    OpenConnections(it).count(cpu.now.time)
                        >= connections::allowance(self.rule, cpu.sender.multiplier)
                })
    }

    /// Addresses in a tier stand for many people, and are never banned.
    #[inline(always)]
    fn ban_key(&self, cpu: &Local) -> Option<BanKey> {
        (self.rule.bans.is_set() && cpu.sender.multiplier == 0).then(|| BanKey {
            source: self.policy.source_of(self.packet.source),
            salt: self.rule.ban.salt,
        })
    }

    #[inline(always)]
    pub(super) fn is_banned(&self, cpu: &Local) -> bool {
        self.ban_key(cpu).is_some_and(|key| cpu.now.time < self.tables.banned_until(&key))
    }

    #[inline(always)]
    pub fn count_towards_ban(&self, cpu: &mut Local) -> Option<()> {
        let (terms, key, now) = (&self.rule.ban, self.ban_key(cpu)?, cpu.now.time);
        let account = self.account(cpu.sender.source, terms.salt)?;
        terms.drops.add(1, account, SlotKind::Offences, now, &mut cpu.evictions)?;
        let is_made = self.tables.ban(&key, now + terms.length);
        cpu.bans_made += u64::from(is_made);
        cpu.bans_missed += u64::from(!is_made);
        Some(())
    }

    /// Tells the daemon what the source has used, for the rest of a fleet.
    #[inline(always)]
    pub fn report_usage_to_fleet(&self, cpu: &mut Local) {
        if self.rule.reports_usage.is_set() {
            cold_path();
            self.report_usage_of(Unit::Packets, self.packet.segments, cpu);
            self.report_usage_of(Unit::Bytes, self.packet.frame_len.min(LONGEST_FRAME), cpu);
        }
    }

    #[inline(always)]
    fn report_usage_of(&self, unit: Unit, amount: u32, cpu: &mut Local) -> Option<()> {
        let terms = Some(&self.rule.usage).filter(|it| it.is_reported[unit as usize].is_set())?;
        let (step, account) =
            (&terms.steps[unit as usize], self.account(cpu.sender.source, terms.salt)?);
        let amount = step.add(amount, account, unit.holds(), cpu.now.time, &mut cpu.evictions)?;
        self.tables.report(Used {
            source: self.policy.source_of(self.packet.source),
            rule: self.rule.id,
            is_bytes: (unit == Unit::Bytes).into(),
            amount: amount as u32,
            multiplier: cpu.sender.multiplier,
        });
        Some(())
    }
}
