//! The one function that decides a packet: the order of the steps, and what each one settles.

use crate::{
    address::Address,
    cpu::Cpu,
    frame::Frame,
    known::Shortage,
    outcome::{Outcome, Reason},
    packet::{SMALLEST_MTU, TCP, UDP, kind},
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
    if let Err(reason) = frame.parse(&mut cpu.job.packet) {
        cold_path();
        cpu.job.packet.source = Address::default();
        return Decision { policy, tables, cpu }.outcome(NO_RULE, reason, false);
    }
    // The packet is read back from memory, so the verifier sees one state for all its shapes.
    black_box(());
    if cpu.job.packet.ip_len > SMALLEST_MTU {
        cpu.job.packet.count_segments(frame.mtu());
        cpu.refusal.forget();
        black_box(());
    }
    if let Some(outcome) = cpu.refusal.repeated_by(&cpu.job.packet, policy) {
        return outcome;
    }
    // Only to put the repeats, which are cheap enough for a jump to matter, in a straight line.
    cold_path();
    cpu.refusal.forget();
    let mut decision = Decision { policy, tables, cpu };
    match decision.screen() {
        Ok(rule) => decision.apply(rule, frame),
        Err(reason) => decision.outcome(NO_RULE, reason, false),
    }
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

    #[inline(always)]
    fn outcome(&self, seat: u32, reason: Reason, rule_observes: bool) -> Outcome {
        let observed =
            reason.refuses() && (rule_observes || self.policy.mode.observes(self.cpu.now));
        Outcome { seat, reason, observed }
    }

    /// Gives the rule that applies, or the reason that settles the packet before any rule.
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

    #[inline(always)]
    fn apply(&mut self, rule: &Rule, frame: &impl Frame) -> Outcome {
        if rule.precise != 0 {
            cold_path();
            self.cpu.read_clock(self.tables);
        }
        let job = &mut self.cpu.job;
        job.source = Hash::of(self.policy.source_of(job.packet.source), &self.policy.seed);
        let reason = if self.may_ban(rule) && !self.run(Step::Ban) {
            Reason::Banned
        } else if self.cpu.job.packet.ip_len > rule.max_size && self.cpu.job.packet.segments == 1 {
            Reason::Oversize
        } else {
            match self.spend(rule) {
                reason if reason.refuses() && self.is_established(rule, frame) => {
                    Reason::Established
                }
                reason => reason,
            }
        };
        let outcome = self.outcome(rule.seat, reason, rule.observe != 0);
        if reason == Reason::PerSource {
            if self.may_ban(rule) {
                self.run(Step::Offence);
            } else if rule.precise == 0
                && rule.max_size == u32::MAX
                && self.cpu.job.packet.segments == 1
            {
                self.cpu.refusal = Refusal::of(
                    &self.cpu.job.packet,
                    outcome,
                    rule.established.exists(),
                    self.policy,
                );
            }
        }
        outcome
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
