//! The stages of the budgets that sources share, and of who comes first in them.

use super::Case;
use crate::{
    address::Address,
    cpu::Local,
    outcome::{RULE_IDS, Reason},
    state::{
        account::{Account, Taken},
        bucket::{Budget, Demand},
        known,
        shortage::Shortage,
        standing::{Standing, Visitor},
        total::Total,
    },
    tables::Tables,
    wire::received::Received,
};
use core::hint::cold_path;

impl<F: Received, T: Tables> Case<'_, F, T> {
    #[inline(always)]
    fn total(&self) -> Option<&Total> {
        let total = || &self.tables.shared().totals.rules[self.rule.id.index() % RULE_IDS];
        self.rule.total.exists.is_set().then(total)
    }

    #[inline(always)]
    fn shared_account(&self, budget: &Budget, owner: impl Fn() -> Address) -> Option<Account<'_>> {
        let owner = budget.exists.is_set().then(owner)?;
        self.tables.account(self.policy, self.policy.hash(owner), budget.salt)
    }

    #[inline(always)]
    fn subnet_account(&self) -> Option<Account<'_>> {
        self.shared_account(&self.rule.per_subnet, || self.policy.subnet_of(self.packet.source))
    }

    #[inline(always)]
    fn destination_account(&self) -> Option<Account<'_>> {
        self.shared_account(&self.rule.per_destination, || self.packet.destination)
    }

    /// The latest shortage of the rule's shared budgets.
    #[inline(always)]
    pub fn shortage(&self) -> Shortage {
        let of_total = self.total().map(Total::shortage).unwrap_or_default();
        if !self.rule.limits_subnets_or_destinations.is_set() {
            return of_total;
        }
        cold_path();
        let of_subnet = self.subnet_account().map(Account::shortage).unwrap_or_default();
        let of_destination = self.destination_account().map(Account::shortage).unwrap_or_default();
        of_total.max(of_subnet).max(of_destination)
    }

    /// The latest shortage of all that the packet needs.
    #[inline(always)]
    fn latest_shortage(&self, cpu: &Local) -> Shortage {
        self.shortage().max(Shortage(cpu.sender.shortage))
    }

    /// Gives nothing for a source that has no record.
    #[inline(always)]
    fn receive(&self, cpu: &Local) -> Option<Visitor> {
        let index = self.tables.hinted_known(self.policy, cpu.sender.source)?;
        let (set, shortage) = (self.tables.known_set(index)?, self.latest_shortage(cpu));
        Some(known::receive(set, &cpu.now, cpu.sender.source.0, shortage.0).in_set(index))
    }

    /// Finds how the packet stands: by its source's record, or by what the packet itself shows.
    #[inline(always)]
    pub fn find_standing(&self, cpu: &mut Local) {
        let visitor = self.receive(cpu).unwrap_or_default();
        cpu.sender.visitor = match visitor.standing() {
            Standing::Stranger if self.redeems_ticket(cpu) || self.returns_cookie(cpu) => {
                visitor.at_least(Standing::Known)
            }
            Standing::Stranger if self.is_likely(cpu) => visitor.at_least(Standing::Likely),
            _ => visitor,
        };
    }

    /// Asks the total and the destination's budget, and spends nothing.
    #[inline(always)]
    pub fn has_shared_room(&self, cpu: &mut Local) -> Result<(), Reason> {
        let (rule, demand) = (self.rule, self.demand().of_visitor(cpu.sender.visitor));
        let lease = &cpu.leases[rule.id.index() % RULE_IDS];
        if self.total().is_some_and(|total| !total.has_room(&rule.total, &demand, lease, &cpu.now))
        {
            return Err(Reason::Total);
        }
        if let Some(account) = self.destination_account()
            && !account.has_room(&rule.per_destination, demand, cpu.now.time)
        {
            account.note_shortage(&cpu.now, &mut cpu.evictions);
            return Err(Reason::PerDestination);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn take_shared(&self, cpu: &mut Local) -> Result<(), Reason> {
        let (rule, demand) = (self.rule, self.demand().of_visitor(cpu.sender.visitor));
        if !rule.shares_budgets.is_set() {
            return Ok(());
        }
        if rule.limits_subnets_or_destinations.is_set() {
            cold_path();
            let of_tier = demand.in_tier(cpu.sender.multiplier);
            take(self.subnet_account(), &rule.per_subnet, of_tier, cpu).ok_or(Reason::PerSubnet)?;
            take(self.destination_account(), &rule.per_destination, demand, cpu)
                .ok_or(Reason::PerDestination)?;
        }
        let lease = &mut cpu.leases[rule.id.index() % RULE_IDS];
        match self.total() {
            Some(total) if !total.take(&rule.total, &demand, lease, &cpu.now) => Err(Reason::Total),
            _ => Ok(()),
        }
    }

    /// Counts an admitted packet towards its source being known, and towards its usual rate, unless
    /// a budget is refusing.
    #[inline(always)]
    pub fn count_visit(&self, taken: Taken, cpu: &mut Local) -> Option<()> {
        // Learning costs a second cache miss. While no budget is shared, only sources that come
        // back pay it; they are then known if the operator adds a total during a flood.
        let is_worth_it = self.policy.shares_budgets.is_set()
            || self.rule.shares_budgets.is_set()
            || taken == Taken::AdmittedAgain;
        let visitor = is_worth_it.then_some(cpu.sender.visitor)?;
        if visitor.is_known() {
            let (set, way) = visitor.counts_at()?;
            return self.tables.known_set(set).map(|set| set.count_packet(way));
        }
        let line = self.tables.known(self.policy, cpu.sender.source)?;
        let shortage = Some(self.latest_shortage(cpu)).filter(|it| !it.is_refusing(&cpu.now))?;
        let is_shared = self.rule.shares_budgets.is_set().into();
        let news =
            known::count_visit(line.set, &cpu.now, cpu.sender.source.0, shortage.0, is_shared);
        cpu.sources_made_known += news / known::BECAME_KNOWN;
        (news != 0).then(|| line.hint(cpu.sender.source, &cpu.now))
    }
}

/// Gives nothing if the account refuses the packet.
#[inline(always)]
fn take(account: Option<Account>, budget: &Budget, demand: Demand, cpu: &mut Local) -> Option<()> {
    let Some(account) = account else { return Some(()) };
    if account.take(budget, demand, cpu.now.time, &mut cpu.evictions) != Taken::Refused {
        return Some(());
    }
    account.note_shortage(&cpu.now, &mut cpu.evictions);
    None
}
