//! Decides a packet. This file gives the order of the stages, which are in
//! [`stages`](crate::stages).

use crate::{
    cpu::Local,
    outcome::{Outcome, Reason, RuleId},
    policy::{Policy, ranges::Listing},
    stages::Case,
    state::account::Taken,
    tables::Tables,
    wire::packet::{Frame, Packet, kind},
};
use core::hint::cold_path;

/// What a [`Case`] is compiled for.
const ANY_RULE: bool = false;
const PLAIN_RULE: bool = true;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u64)]
pub enum Action {
    Pass,
    Drop,
    /// Drop it, and send back [`Local::reply`].
    Reply,
}

/// Spends what `packet` costs, and gives what to do with it and what to count it as.
#[inline(always)]
pub fn decide(
    packet: &Packet,
    frame: &impl Frame,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> (Action, Outcome) {
    let now = cpu.now.time;
    let settle = |reason| conclude(RuleId::NONE, reason, policy.mode.observes(now));

    let mut listing = Listing::default();
    if !packet.can_match_a_rule() || tables.may_list(policy, packet.source) {
        cold_path();
        match packet.kind {
            kind::NOT_IP => return settle(Reason::NotIp),
            kind::BROKEN => return settle(Reason::Malformed),
            _ => listing = tables.listing(policy, &packet.source),
        }
        if now < listing.allowed_until {
            return settle(Reason::Allowlist);
        }
        if packet.kind == kind::NEIGHBOR_DISCOVERY {
            return settle(Reason::NeighborDiscovery);
        }
        if now < listing.denied_until {
            return settle(Reason::Denylist);
        }
        if packet.kind == kind::HIDDEN {
            return settle(Reason::Malformed);
        }
    }

    let Some(matched) = policy.matchers.first_match(packet, listing.rules) else {
        return settle(Reason::NoRule);
    };
    let rule = policy.rule(matched, now);

    if rule.needs_precise_clock.is_set() {
        cpu.now = tables.precise_time().into();
    }
    judge(&Case::<_, ANY_RULE>::new(packet, &listing, rule, policy, tables), frame, cpu)
}

/// Gives the same as [`decide`] for a source on no list that meets a plain rule, in fewer steps.
/// For any other packet it gives `None`, and has spent nothing.
#[inline(always)]
pub fn decide_if_plain(
    packet: &Packet,
    frame: &impl Frame,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Option<(Action, Outcome)> {
    if packet.segments != 1 || !packet.can_match_a_rule() || tables.may_list(policy, packet.source)
    {
        return None;
    }
    let rule = policy.plain_rule(packet, cpu.now.time)?;
    Some(judge(
        &Case::<_, PLAIN_RULE>::new(packet, &Listing::default(), rule, policy, tables),
        frame,
        cpu,
    ))
}

/// Decides a packet by the rule that it has matched.
#[inline(always)]
fn judge<const PLAIN: bool>(
    case: &Case<impl Tables, PLAIN>,
    frame: &impl Frame,
    cpu: &mut Local,
) -> (Action, Outcome) {
    let rule = case.rule;
    let reason = if case.is_banned(&cpu.now) {
        Reason::Banned
    } else if case.is_oversize() {
        Reason::Oversize
    } else {
        match spend(case, cpu) {
            Ok(()) => return conclude(rule.id, Reason::WithinLimit, false),
            // The socket table is slow, so it is asked only about packets that would be dropped.
            Err(_) if case.take_established(frame, cpu) => {
                return conclude(rule.id, Reason::Established, false);
            }
            Err(refusal) => refusal,
        }
    };
    if reason == Reason::PerSource {
        case.count_towards_ban(cpu);
    }

    let (action, outcome) = conclude(rule.id, reason, case.observes(&cpu.now));
    if action == Action::Drop && reason.is_over_limit() && case.prepare_rejection(frame, cpu) {
        return (Action::Reply, outcome);
    }
    (action, outcome)
}

/// Charges the packet to each of the rule's budgets, and fails with the first that refuses it.
#[inline(always)]
fn spend<const PLAIN: bool>(
    case: &Case<impl Tables, PLAIN>,
    cpu: &mut Local,
) -> Result<(), Reason> {
    // Shared budgets serve known sources first. A stranger may use only half of their burst.
    let record = case.look_up_known(&cpu.now);
    // The total is asked first, so that a spoofed flood over a spent total never touches the bucket
    // table. A rule that bans skips this, since only per-source refusals lead to a ban.
    if !case.bans() && !case.total_has_room(record, cpu) {
        return Err(Reason::Total);
    }
    let taken = case.take_per_source(cpu);
    if taken == Taken::Refused {
        return Err(Reason::PerSource);
    }
    case.report_usage_to_fleet(cpu);
    // A budget that admits the packet also says when it was last short, since a visit during a
    // shortage does not count towards being known.
    let subnet_shortage = case.take_per_subnet(record, cpu).ok_or(Reason::PerSubnet)?;
    let total_shortage = case.take_total(record, cpu).ok_or(Reason::Total)?;
    case.count_visit(record, taken, subnet_shortage.max(total_shortage), &cpu.now);
    Ok(())
}

/// In observe mode a refused packet passes, and is counted as one that would be dropped.
#[inline(always)]
fn conclude(rule: RuleId, reason: Reason, observes: bool) -> (Action, Outcome) {
    let observed = reason.refuses() && observes;
    let action = if reason.refuses() && !observed { Action::Drop } else { Action::Pass };
    (action, Outcome { rule, reason, observed })
}
