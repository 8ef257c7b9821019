//! The one function that decides a packet: the order of the steps, and what each one settles.

use crate::{
    address::Address,
    cpu::Cpu,
    known::Shortage,
    outcome::{Outcome, Reason},
    packet::{Frame, TCP, UDP, kind},
    policy::{NO_RULE, Policy, Rule},
    ranges::Listing,
    refusal::Refusal,
    step::Step,
    table::Hash,
    tables::Tables,
};
use core::hint::{black_box, cold_path};

/// Reads `frame` into `cpu.job`, spends what it costs, and says what becomes of it.
#[inline(always)]
pub fn decide(frame: &impl Frame, policy: &Policy, tables: &impl Tables, cpu: &mut Cpu) -> Outcome {
    cpu.catch_up(tables);
    let mut decision = Decision { policy, tables, cpu };
    let (seat, reason, rule_observes) = match decision.meet_rule(frame) {
        Err(reason) => (NO_RULE, reason, false),
        Ok((rule, reason)) => (rule.seat, decision.review(rule, reason, frame), rule.observe != 0),
    };
    let observed = reason.refuses() && (rule_observes || policy.mode.observes(cpu.now));
    Outcome { seat, reason, observed }
}

struct Decision<'a, T> {
    policy: &'a Policy,
    tables: &'a T,
    cpu: &'a mut Cpu,
}

impl<'a, T: Tables> Decision<'a, T> {
    #[inline(always)]
    fn run(&mut self, step: Step) -> bool {
        self.tables.run(step, self.policy, self.cpu)
    }

    /// Gives the rule that applies and what its budgets say, or the reason that settles the
    /// packet before any rule.
    #[inline(always)]
    fn meet_rule(&mut self, frame: &impl Frame) -> Result<(&'a Rule, Reason), Reason> {
        if let Err(reason) = self.cpu.job.packet.read(frame) {
            cold_path();
            self.cpu.job.packet.source = Address::default();
            return Err(reason);
        }
        // The packet is read back from memory, so the verifier sees one state for all its shapes.
        black_box(());
        if self.cpu.refusal.covers(&self.cpu.job.packet, self.policy) {
            return Ok((self.policy.rule(self.cpu.job.version), Reason::PerSource));
        }
        self.cpu.refusal.forget();
        let rule = self.screen()?;
        if rule.precise != 0 {
            cold_path();
            self.cpu.read_clock(self.tables);
        }
        let job = &mut self.cpu.job;
        job.source = Hash::of(self.policy.source_of(job.packet.source), &self.policy.seed);
        if self.may_ban(rule) && !self.run(Step::Ban) {
            return Ok((rule, Reason::Banned));
        }
        if self.cpu.job.packet.ip_len > rule.max_size {
            return Ok((rule, Reason::Oversize));
        }
        Ok((rule, self.spend(rule)))
    }

    #[inline(always)]
    fn screen(&mut self) -> Result<&'a Rule, Reason> {
        let policy = self.policy;
        let may_be_listed =
            policy.bulk.spans != 0 || policy.lists.may_list(self.cpu.job.packet.source);
        let (mut allowed_until, mut denied_until, mut named_by) = (0, 0, 0);
        self.cpu.job.listing.multiplier = 0;
        if may_be_listed {
            cold_path();
            self.run(Step::SourceLists);
            Listing { allowed_until, denied_until, rules: named_by, .. } = self.cpu.job.listing;
        }
        let (job, now) = (&mut self.cpu.job, self.cpu.now);
        if now < allowed_until {
            return Err(Reason::Allowlist);
        }
        if job.packet.kind == kind::NEIGHBOR_DISCOVERY {
            return Err(Reason::NeighborDiscovery);
        }
        if now < denied_until {
            return Err(Reason::Denylist);
        }
        if job.packet.kind == kind::HIDDEN {
            return Err(Reason::Malformed);
        }
        job.candidates = policy.matchers.candidates(&job.packet, named_by);
        if job.candidates & !policy.matchers.any_destination != 0 {
            cold_path();
            self.run(Step::Destinations);
        }
        let job = &mut self.cpu.job;
        if job.candidates == 0 {
            return Err(Reason::NoRule);
        }
        job.version = policy.version_at(job.candidates.trailing_zeros(), now);
        Ok(policy.rule(job.version))
    }

    /// Addresses in a tier stand for many people, and are never banned.
    #[inline(always)]
    fn may_ban(&self, rule: &Rule) -> bool {
        rule.ban.salt != 0 && self.cpu.job.listing.multiplier == 0
    }

    /// What follows a refusal.
    #[inline(always)]
    fn review(&mut self, rule: &Rule, reason: Reason, frame: &impl Frame) -> Reason {
        if reason.is_over_limit() && self.is_established(rule, frame) {
            return Reason::Established;
        }
        if reason == Reason::PerSource && self.may_ban(rule) {
            self.run(Step::Offence);
        }
        reason
    }

    #[inline(always)]
    fn spend(&mut self, rule: &Rule) -> Reason {
        self.cpu.job.shortage = Shortage::default();
        // Learning costs a second cache miss. While no budget is shared, only sources that
        // come back pay it; they are then known if the operator adds a total during a flood.
        self.cpu.job.learns = self.policy.shares_budgets;
        // First, so that a spoofed flood over a spent total never touches the bucket table.
        if (rule.total.exists() || rule.per_subnet.exists()) && !self.run(Step::Queue) {
            return Reason::Total;
        }
        let own_budget = if rule.window.period == 0 { Step::PerSource } else { Step::Window };
        if rule.per_source.exists() && !self.run(own_budget) {
            if rule.precise == 0 && rule.max_size == u32::MAX {
                self.cpu.refusal = Refusal::of(&self.cpu.job.packet, self.policy);
            }
            return Reason::PerSource;
        }
        if rule.usage_steps[0].count | rule.usage_steps[1].count != 0 {
            cold_path();
            self.run(Step::Usage);
        }
        if rule.per_subnet.exists() && !self.run(Step::PerSubnet) {
            return Reason::PerSubnet;
        }
        if rule.total.exists() && !self.run(Step::Total) {
            return Reason::Total;
        }
        if self.cpu.job.learns != 0 {
            self.run(Step::Learn);
        }
        Reason::WithinLimit
    }

    /// The socket table is slow, so it is asked only about packets that would be dropped.
    #[inline(always)]
    fn is_established(&mut self, rule: &Rule, frame: &impl Frame) -> bool {
        let packet = &self.cpu.job.packet;
        rule.established.exists()
            && (packet.kind == u32::from(TCP) || packet.kind == u32::from(UDP))
            && frame.has_socket(packet)
            && self.run(Step::Established)
    }
}
