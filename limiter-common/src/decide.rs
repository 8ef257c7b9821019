//! Decides a packet. This file gives the order of the steps, and `stages` has what each one does.

use crate::{
    connections, conversations,
    cpu::{Local, Sender},
    outcome::{Action, MAX_RULES, Outcome, Reason, RuleId},
    policy::{Policy, ranges::Listing, rule::Challenge, rule_bit::RuleBit},
    proof::answers,
    refusals::Cause,
    repeating::{note_lack_of_room, note_spent_budget, repeat_refusal},
    stages::{Case, Paid},
    state::flows::Conversation,
    tables::Tables,
    wire::{
        packet::{Packet, kind},
        received::Received,
    },
};
use core::hint::cold_path;

/// The steps hand on what they find in [`Local::sender`].
#[derive(Clone, Copy)]
pub enum Step {
    /// A repeated refusal, the lists, proof of address and the packet's rules. Without added rules, also the next two,
    /// and `Pay` if nothing is short of room.
    FindRules,
    /// A rule's `action`, bans and `max-size`.
    Screen,
    /// How the sender stands.
    FindStanding,
    /// Room in the packet's socket, on this CPU and in conntrack.
    AskForRoom,
    /// Room in its TCP service.
    AskService,
    /// A rule's budgets.
    Pay,
    /// What a packet that passes leaves behind.
    NotePassage,
}

/// Spends what a packet costs, and gives what to do with it. What to count it as is then in
/// [`Sender::outcome`]. `take` must call [`take_step`].
#[inline(always)]
pub fn decide(cpu: &mut Local, take: impl Fn(Step, &mut Local) -> Action) -> Action {
    match go_short_way(cpu, &take) {
        Action::GoOn => go_long_way(cpu, take),
        settled => settled,
    }
}

/// Settles every packet that has no added rules, and needs nothing that is short of room.
#[inline(always)]
pub fn go_short_way(cpu: &mut Local, take: impl Fn(Step, &mut Local) -> Action) -> Action {
    match take(Step::FindRules, cpu) {
        Action::GoOn => Action::GoOn,
        action => conclude(action, cpu, take),
    }
}

/// Goes on where [`go_short_way`] has stopped. In the kernel it is a program of its own.
#[inline(always)]
pub fn go_long_way(cpu: &mut Local, take: impl Fn(Step, &mut Local) -> Action) -> Action {
    let mut action = Action::GoOn;
    if cpu.sender.added != 0 {
        action = for_each_rule(Step::Screen, cpu, &take);
        if action == Action::GoOn {
            action = take(Step::FindStanding, cpu);
        }
    }
    if action == Action::GoOn && cpu.sender.is_under_pressure.is_set() {
        action = take(Step::AskForRoom, cpu);
    }
    if action == Action::GoOn && cpu.sender.tcp_service != 0 {
        action = take(Step::AskService, cpu);
    }
    if action == Action::GoOn {
        action = for_each_rule(Step::Pay, cpu, &take);
    }
    conclude(action, cpu, take)
}

#[inline(always)]
fn conclude(action: Action, cpu: &mut Local, take: impl Fn(Step, &mut Local) -> Action) -> Action {
    if matches!(action, Action::GoOn | Action::Pass) {
        take(Step::NotePassage, cpu);
        return Action::Pass;
    }
    action
}

/// The added rules in their order, and then the one that has the last word.
#[inline(always)]
fn for_each_rule(
    step: Step,
    cpu: &mut Local,
    take: &impl Fn(Step, &mut Local) -> Action,
) -> Action {
    cpu.rules_left = cpu.sender.added;
    for _ in 0..MAX_RULES {
        cpu.rule = RuleBit::first_of(cpu.rules_left);
        if cpu.rule.is_none() {
            break;
        }
        cpu.rules_left &= !cpu.rule.mask();
        match take(step, cpu) {
            Action::GoOn => {}
            settled => return settled,
        }
    }
    cpu.rule = cpu.last_rule;
    take(step, cpu)
}

/// Anything but [`Action::GoOn`] settles the packet.
#[inline(always)]
pub fn take_step(
    step: Step,
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Action {
    let case = |cpu: &Local| Case {
        packet,
        frame,
        rule: policy.rule(cpu.rule, cpu.now.time),
        policy,
        tables,
    };
    match step {
        Step::FindRules => match find_rules(packet, frame, policy, tables, cpu) {
            Action::GoOn if cpu.sender.added == 0 => {
                let case = &case(cpu);
                let mut action = screen(case, cpu);
                if action == Action::GoOn {
                    action = find_standing(case, cpu);
                }
                if action != Action::GoOn || cpu.sender.is_under_pressure.is_set() {
                    return action;
                }
                match pay(case, cpu) {
                    Action::GoOn => Action::Pass,
                    settled => settled,
                }
            }
            action => action,
        },
        Step::Screen => screen(&case(cpu), cpu),
        Step::FindStanding => find_standing(&case(cpu), cpu),
        Step::AskForRoom => ask_for_room(&case(cpu), cpu),
        Step::AskService => ask_service(&case(cpu), cpu),
        Step::Pay => pay(&case(cpu), cpu),
        Step::NotePassage => {
            Case { packet, frame, rule: &policy.no_rule, policy, tables }.note_passage(cpu);
            Action::Pass
        }
    }
}

#[inline(always)]
fn find_rules(
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Action {
    cpu.ring.seen += 1;
    if let Some(action) = repeat_refusal(packet, frame, policy, tables, cpu) {
        return action;
    }
    cpu.sender = Sender::of(policy.hash_source(packet.source));
    // One bit for each rule whose `from` names the source.
    let mut named_by = 0;
    if !packet.can_match_a_rule() || tables.may_list(policy, packet.source) {
        cold_path();
        let listing = tables.listing(policy, &packet.source);
        if let Some(reason) = settled_before_rules(packet, &listing, cpu) {
            return settle(RuleId::NONE, reason, policy.mode.observes(cpu.now.time), cpu);
        }
        (named_by, cpu.sender.multiplier) = (listing.rules, listing.multiplier);
    }
    if packet.kind == kind::TCP && policy.follows_tcp.is_set() {
        if let Some(rule) = answers::check(packet, frame, named_by, policy, tables, cpu) {
            return settle(rule, Reason::Proof, policy.mode.observes(cpu.now.time), cpu);
        }
        if let Some(rule) = connections::follow(packet, frame, named_by, policy, tables, cpu) {
            return settle(rule, Reason::Connections, false, cpu);
        }
    }

    let mut rules = policy.matchers.matching(packet.kind, packet, named_by);
    if rules & policy.matchers.needs_closer_look != 0 {
        cold_path();
        let contents = &policy.matchers.contents;
        if rules & contents.unsolicited != 0
            && conversations::of(packet, frame, policy, tables, &cpu.now) == Conversation::Solicited
        {
            rules &= !contents.unsolicited;
        }
        rules = contents.narrow(rules, packet, frame, &mut cpu.inside, cpu.now.time);
        let last = RuleBit::first_of(rules & !contents.non_final);
        cpu.sender.added = rules & last.mask().wrapping_sub(1);
        rules &= !contents.non_final;
    }
    cpu.rule = RuleBit::first_of(rules);
    cpu.last_rule = cpu.rule;
    Action::GoOn
}

#[inline(always)]
fn screen(case: &Case<impl Received, impl Tables>, cpu: &mut Local) -> Action {
    let Some(reason) = case.screen(cpu) else {
        if cpu.sender.added != 0 {
            cpu.sender.note_shortage(case.shortage());
        }
        return Action::GoOn;
    };
    cpu.sender.screened |= cpu.rule.mask();
    refuse(case, reason, Action::Drop, cpu)
}

#[inline(always)]
fn find_standing(case: &Case<impl Received, impl Tables>, cpu: &mut Local) -> Action {
    if case.is_under_pressure(cpu) {
        cpu.sender.is_under_pressure = true.into();
    } else if cpu.sender.added == 0 {
        // UDP goes on even without a rule, so that its sources are known if their socket runs short.
        if cpu.rule.is_none() && case.packet.kind != kind::UDP {
            return settle(RuleId::NONE, Reason::NoRule, false, cpu);
        }
        if !case.rule.shares_budgets.is_set() {
            return Action::GoOn;
        }
    }
    case.find_standing(cpu);
    Action::GoOn
}

#[inline(always)]
fn ask_for_room(case: &Case<impl Received, impl Tables>, cpu: &mut Local) -> Action {
    if case.finds_room(cpu) {
        return Action::GoOn;
    }
    let observed = case.only_reports(cpu);
    cpu.lowest.only_reports = observed.into();
    cpu.sender.count_as(Outcome { rule: case.rule.id, reason: Reason::Overload, observed });
    let action = match case.packet.kind {
        _ if observed => return Action::GoOn,
        // A stranger's SYN is challenged whatever its rule says.
        kind::TCP_SYN if cpu.sender.is_stranger() => Action::Challenge,
        // Dropping a first fragment would strand the others in reassembly memory.
        kind::UDP if case.packet.is_fragment() && cpu.sender.rank >= cpu.lowest.for_cpu => {
            Action::Spoil
        }
        _ => way_to_drop(case, false),
    };
    let cause = if cpu.want.watch == 0 { Cause::HOST } else { Cause::SERVICE };
    note_lack_of_room(cause, cpu.sender.rank, action, case.packet, cpu);
    action
}

#[inline(always)]
fn ask_service(case: &Case<impl Received, impl Tables>, cpu: &mut Local) -> Action {
    let Some(way) = case.refusal_by_tcp_service(cpu) else { return Action::GoOn };
    let observed = case.only_reports(cpu);
    case.note_refusal_by_tcp_service(observed, cpu);
    cpu.sender.count_as(Outcome { rule: case.rule.id, reason: Reason::Overload, observed });
    cpu.sender.is_reset = (!observed && way == Action::Reset).into();
    if observed {
        return Action::GoOn;
    }
    // Any other packet is refused for what its own connection has asked.
    if case.packet.kind == kind::TCP_SYN {
        note_lack_of_room(Cause::SERVICE, cpu.asker.rank, way, case.packet, cpu);
    }
    way
}

#[inline(always)]
fn pay(case: &Case<impl Received, impl Tables>, cpu: &mut Local) -> Action {
    if cpu.rule.is_among(cpu.sender.screened) {
        return Action::GoOn;
    }
    let reason = match case.pay(cpu) {
        Err(reason) => reason,
        Ok(Paid { reason, taken }) => {
            cpu.sender.count_as(Outcome { rule: case.rule.id, reason, observed: false });
            if let Some(taken) = taken.filter(|_| !cpu.rule.is_among(cpu.sender.added)) {
                case.count_visit(taken, cpu);
            }
            return Action::GoOn;
        }
    };
    let may_use_ticket = reason.is_shared_budget() && cpu.sender.is_stranger();
    let action = refuse(case, reason, way_to_drop(case, may_use_ticket), cpu);
    if reason == Reason::PerSource {
        // The whole way would leave no trace of such a source's next packet.
        let has_no_standing =
            !case.rule.shares_budgets.is_set() && !cpu.sender.is_under_pressure.is_set();
        if (has_no_standing || cpu.sender.visitor.is_spent()) && case.rule.repeats_refusals.is_set()
        {
            note_spent_budget(action, case.packet, cpu);
        }
        if case.rule.bans.is_set() {
            cold_path();
            case.count_towards_ban(cpu);
        }
    }
    action
}

#[inline(always)]
fn way_to_drop(case: &Case<impl Received, impl Tables>, may_use_ticket: bool) -> Action {
    let is_challenged = match case.rule.challenge() {
        Challenge::None => false,
        // TCP serves the query even if its source is proven, or somebody forges its address.
        Challenge::DnsTruncate => case.packet.kind == kind::UDP,
        _ => case.packet.kind == kind::TCP_SYN && may_use_ticket,
    };
    match is_challenged {
        true => Action::Challenge,
        false if case.rule.rejects.is_set() => Action::Reject,
        false => Action::Drop,
    }
}

/// While the whole filter observes, a packet still stops at the rule that would have dropped it.
#[inline(always)]
fn refuse(
    case: &Case<impl Received, impl Tables>,
    reason: Reason,
    way: Action,
    cpu: &mut Local,
) -> Action {
    let observed = case.observes(&cpu.now);
    cpu.sender.count_as(Outcome { rule: case.rule.id, reason, observed });
    match observed {
        false => way,
        true if case.rule.observes.is_set() => Action::GoOn,
        true => Action::Pass,
    }
}

/// In observe mode a refused packet passes, and is counted as one that would be dropped.
#[inline(always)]
fn settle(rule: RuleId, reason: Reason, observes: bool, cpu: &mut Local) -> Action {
    let observed = reason.refuses() && observes;
    cpu.sender.outcome = Outcome { rule, reason, observed }.pack();
    if reason.refuses() && !observed { Action::Drop } else { Action::Pass }
}

#[inline(always)]
fn settled_before_rules(packet: &Packet, listing: &Listing, cpu: &Local) -> Option<Reason> {
    match packet.kind {
        kind::NOT_IP => Some(Reason::NotIp),
        kind::BROKEN => Some(Reason::Malformed),
        kind::KEEPALIVE => Some(Reason::Keepalive),
        _ if cpu.now.time < listing.allowed_until => Some(Reason::Allowlist),
        kind::NEIGHBOR_DISCOVERY => Some(Reason::NeighborDiscovery),
        _ if cpu.now.time < listing.denied_until => Some(Reason::Denylist),
        kind::HIDDEN => Some(Reason::Malformed),
        _ => None,
    }
}
