//! The stages of a decision. Each starts by checking whether the rule uses it.

use crate::{
    address::Address,
    cpu::Local,
    flag::Flag,
    outcome::RULE_IDS,
    policy::{Policy, ranges::Listing, rule::Rule},
    state::{
        account::{Account, Taken},
        ban::BanKey,
        bucket::{Budget, Demand, LONGEST_FRAME, Portion, Unit},
        hash::{Hash, Salt},
        known::{self, Record, Shortage},
        slots::Holds,
        total::Total,
        usage::Used,
    },
    tables::Tables,
    time::Now,
    wire::{
        packet::{Frame, Packet, kind},
        reply,
    },
};
use core::hint::cold_path;

/// A packet and the rule that it has matched. No stage changes it.
///
/// `PLAIN` promises a [plain](Rule::is_plain) rule, a source on no list, and a frame that is one
/// packet. The stages that these cannot need are then compiled away.
pub struct Case<'a, T, const PLAIN: bool> {
    packet: &'a Packet,
    source: Hash,
    /// That of the source's tier, or zero.
    multiplier: u32,
    pub rule: &'a Rule,
    policy: &'a Policy,
    tables: &'a T,
}

impl<'a, T: Tables, const PLAIN: bool> Case<'a, T, PLAIN> {
    #[inline(always)]
    pub fn new(
        packet: &'a Packet,
        listing: &Listing,
        rule: &'a Rule,
        policy: &'a Policy,
        tables: &'a T,
    ) -> Self {
        let multiplier = if PLAIN { 0 } else { listing.multiplier };
        Self { packet, source: policy.hash_source(packet.source), multiplier, rule, policy, tables }
    }

    /// Asks for a stage that no plain rule has.
    #[inline(always)]
    fn uses(&self, stage: Flag) -> bool {
        !PLAIN && stage.is_set()
    }

    #[inline(always)]
    pub fn observes(&self, now: &Now) -> bool {
        !PLAIN && (self.rule.observes.is_set() || self.policy.mode.observes(now.time))
    }

    #[inline(always)]
    pub fn bans(&self) -> bool {
        self.uses(self.rule.bans)
    }

    #[inline(always)]
    fn shares_budgets(&self) -> bool {
        // Asking the same flag as the later stages lets the compiler skip them all in one jump.
        (if PLAIN { self.rule.total.exists } else { self.rule.shares_budgets }).is_set()
    }

    #[inline(always)]
    fn demand(&self) -> Demand {
        Demand {
            packets: if PLAIN { 1 } else { self.packet.segments },
            bytes: self.packet.frame_len,
            multiplier: self.multiplier,
            portion: Portion::Whole,
        }
    }

    #[inline(always)]
    fn own_account(&self, salt: Salt) -> Option<Account<'_>> {
        self.tables.account(self.policy, self.source, salt)
    }

    #[inline(always)]
    fn take_from_own(&self, budget: &Budget, demand: Demand, cpu: &mut Local) -> bool {
        self.own_account(budget.salt).is_none_or(|account| {
            account.take(budget, demand, cpu.now.time, &mut cpu.evictions) != Taken::Refused
        })
    }

    #[inline(always)]
    fn source_address(&self) -> Address {
        self.policy.source_of(self.packet.source)
    }

    /// Addresses in a tier stand for many people, and are never banned.
    #[inline(always)]
    fn ban_key(&self) -> Option<BanKey> {
        if !self.bans() || self.multiplier != 0 {
            return None;
        }
        cold_path();
        Some(BanKey { source: self.source_address(), salt: self.rule.ban.salt })
    }

    #[inline(always)]
    pub fn is_banned(&self, now: &Now) -> bool {
        self.ban_key().is_some_and(|key| now.time < self.tables.banned_until(&key))
    }

    #[inline(always)]
    pub fn count_towards_ban(&self, cpu: &mut Local) {
        let terms = &self.rule.ban;
        if let Some(key) = self.ban_key()
            && let Some(account) = self.own_account(terms.salt)
            && terms
                .drops
                .add(1, account, Holds::Offences, cpu.now.time, &mut cpu.evictions)
                .is_some()
        {
            let is_made = self.tables.ban(&key, cpu.now.time + terms.length);
            cpu.bans_made += u64::from(is_made);
            cpu.bans_missed += u64::from(!is_made);
        }
    }

    /// The size of a merged frame's segments is unknown, so it is let through.
    #[inline(always)]
    pub fn is_oversize(&self) -> bool {
        !PLAIN && self.packet.ip_len > self.rule.max_size && self.packet.segments == 1
    }

    /// An empty record stands for a stranger.
    #[inline(always)]
    pub fn look_up_known(&self, now: &Now) -> Record {
        let source = self.source;
        if self.shares_budgets()
            && self.tables.hint(self.policy, source).is_some_and(|hint| hint.may_know(source))
            && let Some(set) = self.tables.known(self.policy, source)
        {
            return set.keep_alive(source, now.second);
        }
        Record::default()
    }

    #[inline(always)]
    pub fn take_per_source(&self, cpu: &mut Local) -> Taken {
        let budget = &self.rule.per_source;
        let now = cpu.now.time;
        if self.uses(self.rule.has_window) {
            cold_path();
            let is_admitted = self.rule.window.admit(
                |salt| self.own_account(salt),
                budget.salt,
                self.demand(),
                now,
                &mut cpu.evictions,
            );
            return if is_admitted { Taken::AdmittedAgain } else { Taken::Refused };
        }
        if budget.exists.is_set()
            && let Some(account) = self.own_account(budget.salt)
        {
            return account.take_quickly(budget, self.demand(), now, &mut cpu.evictions);
        }
        Taken::Admitted
    }

    /// Tells the daemon what the source has used, for the rest of a fleet.
    #[inline(always)]
    pub fn report_usage_to_fleet(&self, cpu: &mut Local) {
        if self.uses(self.rule.reports_usage) {
            cold_path();
            self.report_usage_of(Unit::Packets, self.packet.segments, cpu);
            self.report_usage_of(Unit::Bytes, self.packet.frame_len.min(LONGEST_FRAME), cpu);
        }
    }

    #[inline(always)]
    fn report_usage_of(&self, unit: Unit, amount: u32, cpu: &mut Local) {
        let terms = &self.rule.usage;
        if terms.is_reported[unit as usize].is_set()
            && let Some(account) = self.own_account(terms.salt)
            && let Some(amount) = terms.steps[unit as usize].add(
                amount,
                account,
                unit.holds(),
                cpu.now.time,
                &mut cpu.evictions,
            )
        {
            self.tables.report(Used {
                source: self.source_address(),
                rule: self.rule.id,
                is_bytes: (unit == Unit::Bytes).into(),
                amount: amount as u32,
                multiplier: self.multiplier,
            });
        }
    }

    /// If the budget admits the packet, gives its latest shortage.
    #[inline(always)]
    pub fn take_per_subnet(&self, record: Record, cpu: &mut Local) -> Option<Shortage> {
        let budget = &self.rule.per_subnet;
        if !self.uses(budget.exists) {
            return Some(Shortage::default());
        }
        cold_path();
        let subnet = self.policy.hash(self.policy.subnet_of(self.packet.source));
        let Some(account) = self.tables.account(self.policy, subnet, budget.salt) else {
            return Some(Shortage::default());
        };
        let shortage = account.shortage();
        let demand = self.demand().with_standing(record.standing(shortage, cpu.now.second));
        if account.take(budget, demand, cpu.now.time, &mut cpu.evictions) != Taken::Refused {
            return Some(shortage);
        }
        if !shortage.seen_since(cpu.now.second) {
            account.note_shortage(&cpu.now, &mut cpu.evictions);
        }
        None
    }

    /// The rule's total if it has one, and what the packet asks of it.
    #[inline(always)]
    fn total(&self, record: Record, now: &Now) -> Option<(&Total, Demand)> {
        if !self.rule.total.exists.is_set() {
            return None;
        }
        let total = &self.tables.totals()?.rules[self.rule.id.index() % RULE_IDS];
        Some((
            total,
            self.demand()
                .without_tier()
                .with_standing(record.standing(total.shortage(), now.second)),
        ))
    }

    #[inline(always)]
    pub fn total_has_room(&self, record: Record, cpu: &Local) -> bool {
        self.total(record, &cpu.now).is_none_or(|(total, demand)| {
            total.has_room(
                &self.rule.total,
                &demand,
                &cpu.leases[self.rule.id.index() % RULE_IDS],
                &cpu.now,
            )
        })
    }

    /// If the total admits the packet, gives its latest shortage.
    #[inline(always)]
    pub fn take_total(&self, record: Record, cpu: &mut Local) -> Option<Shortage> {
        let Some((total, demand)) = self.total(record, &cpu.now) else {
            return Some(Shortage::default());
        };
        let lease = &mut cpu.leases[self.rule.id.index() % RULE_IDS];
        total.take(&self.rule.total, &demand, lease, &cpu.now).then(|| total.shortage())
    }

    /// Counts an admitted packet towards its source being known, unless a budget is short.
    #[inline(always)]
    pub fn count_visit(&self, record: Record, taken: Taken, shortage: Shortage, now: &Now) {
        // Learning costs a second cache miss. While no budget is shared, only sources that come
        // back pay it; they are then known if the operator adds a total during a flood.
        let is_worth_it = self.policy.shares_budgets.is_set() || taken == Taken::AdmittedAgain;
        let source = self.source;
        if is_worth_it
            && !record.is_known(now.second)
            && !shortage.is_on(now.second)
            && let Some(set) = self.tables.known(self.policy, source)
            && known::count_visit(set, source.0, shortage.0, now.second)
            && let Some(hint) = self.tables.hint(self.policy, source)
            && !hint.may_know(source)
        {
            hint.renew(set, now.second);
        }
    }

    /// Whether the packet belongs to a connection of this host, and `established` admits it.
    #[inline(always)]
    pub fn take_established(&self, frame: &impl Frame, cpu: &mut Local) -> bool {
        self.rule.established.exists.is_set()
            && matches!(self.packet.kind, kind::TCP | kind::UDP)
            && frame.has_socket(self.packet)
            && self.take_from_own(&self.rule.established, self.demand().without_tier(), cpu)
    }

    /// Says whether [`Local::reply`] now holds a rejection that the budgets for replies allow.
    #[inline(always)]
    pub fn prepare_rejection(&self, frame: &impl Frame, cpu: &mut Local) -> bool {
        if !self.uses(self.rule.rejects) {
            return false;
        }
        cold_path();
        let Some(totals) = self.tables.totals() else { return false };
        let in_all = &self.policy.replies_in_all;
        reply::may_answer(self.packet)
            && totals.replies.has_room(in_all, &Demand::ONE_PACKET, &cpu.reply_lease, &cpu.now)
            && self.take_from_own(&self.policy.replies_per_source, Demand::ONE_PACKET, cpu)
            && totals.replies.take(in_all, &Demand::ONE_PACKET, &mut cpu.reply_lease, &cpu.now)
            && cpu.reply.copy_request(frame)
            && reply::make_rejection(&mut cpu.reply)
    }
}
