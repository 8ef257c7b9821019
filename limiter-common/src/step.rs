//! The parts of a decision that search or change a table.
//!
//! The kernel verifies each step once, on its own, instead of once for every path that leads to
//! it. So steps share nothing but the [`Job`](crate::cpu::Job).

use crate::{
    ban::BanKey,
    bucket::LONGEST_FRAME,
    cpu::{Cpu, Job},
    known::{Hint, Rank, Record, Shortage},
    policy::{Budget, NO_RULE, Policy, Rule},
    table::{Hash, Key, Lane, Set, reduce},
    tables::Tables,
    take::{Account, Taken},
    total::{Tap, Total},
    usage::Used,
    window::Counter,
};

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Step {
    /// Finds what the lists say about the source.
    SourceLists,
    /// Narrows the candidate rules by `to`.
    Destinations,
    /// Stops a banned source.
    Ban,
    /// Counts a refusal towards a ban.
    Offence,
    /// Finds whether the source is known, and asks the total without spending.
    Queue,
    PerSource,
    Window,
    /// Counts what the source used, for the rest of a fleet.
    Usage,
    PerSubnet,
    Total,
    /// Counts an admitted packet towards its source being known.
    Learn,
    Established,
    /// Spends from the budgets for replies.
    Reply,
}

impl Step {
    /// Says whether the packet may go on.
    #[inline(always)]
    pub fn run(self, policy: &Policy, tables: &impl Tables, cpu: &mut Cpu) -> bool {
        let mut runner = Runner { policy, rule: policy.rule(cpu.job.version), tables, cpu };
        let goes_on = match self {
            Self::SourceLists => runner.source_lists(),
            Self::Destinations => runner.destinations(),
            Self::Ban => runner.ban(),
            Self::Offence => runner.offence(),
            Self::Window => runner.window(),
            Self::Reply => runner.reply(),
            Self::Usage => runner.usage(),
            Self::Queue => runner.queue(),
            Self::PerSource => runner.per_source(),
            Self::PerSubnet => runner.per_subnet(),
            Self::Total => runner.total(),
            Self::Learn => runner.learn(),
            Self::Established => runner.established(),
        };
        goes_on.unwrap_or(true)
    }
}

/// Its steps give `None` when they have nothing to say.
struct Runner<'a, T> {
    policy: &'a Policy,
    rule: &'a Rule,
    tables: &'a T,
    cpu: &'a mut Cpu,
}

impl<'a, T: Tables> Runner<'a, T> {
    #[inline(always)]
    fn source_lists(&mut self) -> Option<bool> {
        self.cpu.job.listing = self.policy.listing(self.cpu.job.packet.source, |index| {
            self.tables.bulk(self.policy.bulk_slot, index)
        });
        None
    }

    #[inline(always)]
    fn destinations(&mut self) -> Option<bool> {
        let (matchers, job) = (&self.policy.matchers, &mut self.cpu.job);
        let named = matchers.destinations.look_up(job.packet.destination);
        job.candidates &= matchers.any_destination | named.map_or(0, |listing| listing.rules);
        None
    }

    #[inline(always)]
    fn ban_key(&self) -> BanKey {
        BanKey {
            source: self.policy.source_of(self.cpu.job.packet.source),
            salt: self.rule.ban.salt,
        }
    }

    #[inline(always)]
    fn ban(&mut self) -> Option<bool> {
        Some(self.tables.banned_until(&self.ban_key()) <= self.cpu.now)
    }

    #[inline(always)]
    fn offence(&mut self) -> Option<bool> {
        let (terms, key) = (&self.rule.ban, self.cpu.job.source.key(self.rule.ban.salt));
        terms.drops.add(1, self.set(key)?, key, Lane::Packets, self.cpu)?;
        let is_banned = self.tables.ban(&self.ban_key(), self.cpu.now + terms.length);
        self.cpu.bans += u64::from(is_banned);
        self.cpu.bans_missed += u64::from(!is_banned);

        None
    }

    #[inline(always)]
    fn set(&self, key: Key) -> Option<&'a Set> {
        self.tables.buckets(key.set_index(self.policy.bucket_sets))
    }

    #[inline(always)]
    fn known_index(&self) -> u32 {
        reduce(self.cpu.job.source.0, self.policy.known_sets)
    }

    #[inline(always)]
    fn queue(&mut self) -> Option<bool> {
        let (index, source) = (self.known_index(), self.cpu.job.source);
        let mut record = Record::default();
        if Hint::of(index, self.tables)?.may_know(source) {
            record = self.tables.known(index)?.greet(source, self.cpu.second);
        }
        self.cpu.job.record = record;
        if record.is_known(self.cpu.second) {
            self.cpu.job.learns = 0;
        }
        // A rule that bans must hear from the source's own budget, in a shortage too.
        (self.rule.ban.salt != 0 || self.tap()?.has_room(self.cpu, self.tables)).into()
    }

    #[inline(always)]
    fn account(&self, budget: &'a Budget, key: Key) -> Option<Account<'a>> {
        Some(Account { set: self.set(key)?, key, budget })
    }

    #[inline(always)]
    fn take_from_own(&mut self, budget: &'a Budget) -> Option<Taken> {
        let account = self.account(budget, self.cpu.job.source.key(budget.salt))?;
        Some(account.take(Rank::Senior, self.cpu, self.tables))
    }

    /// Tiers scale only the per-source and per-subnet budgets.
    #[inline(always)]
    fn take_unscaled(&mut self, budget: &'a Budget) -> Option<bool> {
        self.cpu.job.listing.multiplier = self.cpu.job.listing.multiplier.min(1);
        Some(self.take_from_own(budget)? != Taken::Refused)
    }

    #[inline(always)]
    fn per_source(&mut self) -> Option<bool> {
        let taken = self.take_from_own(&self.rule.per_source)?;
        if taken == Taken::Returned && self.policy.shares_budgets == 0 {
            self.cpu.job.learns = 1;
        }
        Some(taken != Taken::Refused)
    }

    #[inline(always)]
    fn usage(&mut self) -> Option<bool> {
        self.count_usage(Lane::Packets, self.cpu.job.packet.segments);
        self.count_usage(Lane::Bytes, self.cpu.job.packet.frame_len.min(LONGEST_FRAME));
        None
    }

    #[inline(always)]
    fn count_usage(&mut self, lane: Lane, amount: u32) -> Option<()> {
        let step =
            Some(&self.rule.usage_steps[lane as usize % 2]).filter(|step| step.count != 0)?;
        let key = self.cpu.job.source.key(!self.rule.per_source.salt);
        let amount = step.add(amount.into(), self.set(key)?, key, lane, self.cpu)? as u32;
        let (source, multiplier) =
            (self.policy.source_of(self.cpu.job.packet.source), self.cpu.job.listing.multiplier);
        self.tables.report(Used {
            source,
            seat: self.rule.seat,
            lane: lane as u32,
            amount,
            multiplier,
        });
        Some(())
    }

    #[inline(always)]
    fn window(&mut self) -> Option<bool> {
        let (Job { source, listing, .. }, tables, sets) =
            (self.cpu.job, self.tables, self.policy.bucket_sets);
        let set_of = |key: Key| tables.buckets(key.set_index(sets));
        if self.policy.shares_budgets == 0 {
            self.cpu.job.learns = 1;
        }
        Counter {
            window: &self.rule.window,
            source,
            salt: self.rule.per_source.salt,
            multiplier: listing.multiplier.into(),
            set_of,
        }
        .admit(self.cpu)
        .into()
    }

    #[inline(always)]
    fn reply(&mut self) -> Option<bool> {
        let (charge, bucket) = (
            self.policy.replies_in_all.packets(1, Rank::Senior, 1),
            &self.tables.total(NO_RULE)?.buckets[0],
        );
        Some(
            charge.debt(bucket.get(), self.cpu, self.tables).is_some()
                && self.take_unscaled(&self.policy.replies_per_source)?
                && charge.apply(bucket, self.cpu, self.tables),
        )
    }

    #[inline(always)]
    fn established(&mut self) -> Option<bool> {
        self.take_unscaled(&self.rule.established)
    }

    #[inline(always)]
    fn per_subnet(&mut self) -> Option<bool> {
        let (budget, second) = (&self.rule.per_subnet, self.cpu.second);
        let subnet = self.policy.subnet_of(self.cpu.job.packet.source);
        let account = self.account(budget, Hash::of(subnet, &self.policy.seed).key(budget.salt))?;
        self.cpu.job.shortage = account.shortage();
        let rank = self.cpu.job.record.rank(self.cpu.job.shortage, second);
        if account.take(rank, self.cpu, self.tables) != Taken::Refused {
            return Some(true);
        }
        if !self.cpu.job.shortage.seen_since(second)
            && let Some(slot) =
                account.set.claim(account.key.tag(Lane::Shortage, Shortage::PRICE), self.cpu)
        {
            Shortage::note(&slot.state, second);
        }
        Some(false)
    }

    #[inline(always)]
    fn tap(&self) -> Option<Tap<'a>> {
        let total: &Total = self.tables.total(self.rule.seat)?;
        let rank = self.cpu.job.record.rank(total.shortage(), self.cpu.second);
        Some(Tap { total, budget: &self.rule.total, seat: self.rule.seat, rank })
    }

    #[inline(always)]
    fn total(&mut self) -> Option<bool> {
        let tap = self.tap()?;
        self.cpu.job.shortage.0 = self.cpu.job.shortage.0.max(tap.total.shortage().0);
        // So that a frame refused for its bytes spends no packet. `queue` has asked for other rules.
        Some(
            (self.rule.ban.salt == 0 || tap.has_room(self.cpu, self.tables))
                && tap.draw(self.cpu, self.tables),
        )
    }

    #[inline(always)]
    fn learn(&mut self) -> Option<bool> {
        let (Job { source, shortage, .. }, second) = (self.cpu.job, self.cpu.second);
        if shortage.is_on(second) {
            return None;
        }
        let (set, hint) =
            (self.tables.known(self.known_index())?, Hint::of(self.known_index(), self.tables)?);
        if set.learn(source, shortage, self.cpu) && !hint.may_know(source) {
            hint.renew(set, self.cpu);
        }
        None
    }
}
