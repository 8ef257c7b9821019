//! A shortcut for a source that floods: its refusal is repeated before any other step, within one tick.

use crate::{
    conversations,
    cpu::Local,
    outcome::Action,
    policy::Policy,
    pressure::rank::{Rank, Want},
    refusals::{Cause, FLOODING, Finding},
    state::{
        hash::{Hash, Salt},
        notes::Repeat,
    },
    tables::Tables,
    wire::{packet::Packet, received::Received},
};
use core::hint::cold_path;

/// A queue may have drained since it was asked, so its refusal is repeated only as often as it has
/// been made in a row, and never more often than this.
const MOST_REPEATS: u32 = 63;

/// Gives what to do with the packet, and leaves in `cpu` what the whole way would.
#[inline(always)]
pub fn repeat_refusal(
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Option<Action> {
    (cpu.refusals.key, cpu.refusals.streak) = (Hash(0), 0);
    (cpu.refusals.latest == cpu.now.time).then_some(())?;
    let key = key(packet, policy, cpu)?;
    cpu.refusals.key = key;
    let passed = cpu.refusals.passed;
    let refusal = cpu.refusals.find(cpu.ring.seen)?;
    if refusal.repeats == 0 || {
        let conversation = conversations::of(packet, frame, policy, tables, &cpu.now) as u32;
        refusal.finding.scope != scope(refusal.finding.cause, conversation, packet, passed)
    } {
        // The streak ends here, unless the whole way refuses the packet too.
        refusal.key = 0;
        cpu.refusals.streak = refusal.streak;
        return None;
    }
    (refusal.streak, refusal.repeats) = (refusal.streak + 1, refusal.repeats - 1);
    let Finding { action, source, rule, visitor, outcome, want, .. } = refusal.finding;
    (cpu.sender.source, cpu.sender.visitor, cpu.sender.outcome) = (source, visitor, outcome);
    (cpu.sender.repeat, cpu.rule, cpu.last_rule) = (Repeat::NONE, rule, rule);
    cpu.sender.is_repeated = true.into();
    if want.rank < Rank::REGULAR {
        cpu.count_want(want, &tables.shared().pressure);
    }
    let replies = [Action::Challenge, Action::Reject];
    Some(replies.into_iter().find(|&it| it as u32 == action).unwrap_or(Action::Drop))
}

/// Packets with one key meet the same lists and rules. Those whose rules look at contents have none.
#[inline(always)]
fn key(packet: &Packet, policy: &Policy, cpu: &Local) -> Option<Hash> {
    let rules = policy.matchers.matching(packet.kind, packet, u64::MAX);
    (rules & policy.matchers.needs_closer_look == 0).then_some(())?;
    let demand =
        (packet.kind << 1 | u32::from(packet.wrapping.is_fragment)) << 16 | packet.segments;
    // The clock and the policy's serial only grow, so their sum changes with each.
    let case = Hash(cpu.now.time + policy.serial).salted(Salt(rules)).0 ^ u64::from(demand);
    Some(policy.hash(packet.source).salted(Salt(case)))
}

#[inline(always)]
fn scope(cause: Cause, conversation: u32, packet: &Packet, passed: u64) -> u64 {
    let Packet { destination, destination_port, .. } = *packet;
    let state = match cause {
        Cause::BUDGET => passed,
        Cause::HOST => 0,
        _ => destination.high ^ destination.low ^ u64::from(destination_port) << 46,
    };
    state ^ u64::from(conversation) << 62
}

/// For a packet that an empty bucket has refused, which stays so for the rest of the tick.
#[inline(always)]
pub fn note_spent_budget(action: Action, packet: &Packet, cpu: &mut Local) {
    note(Cause::BUDGET, action, u32::MAX, packet, cpu);
}

/// For a packet of this `rank` that is refused for lack of room.
#[inline(always)]
pub fn note_lack_of_room(
    cause: Cause,
    rank: Rank,
    action: Action,
    packet: &Packet,
    cpu: &mut Local,
) {
    let streak = cpu.refusals.streak + 1;
    let floods = streak >= FLOODING && rank <= Rank::LOUD && action != Action::Spoil;
    note(cause, action, if floods { streak.min(MOST_REPEATS) } else { 0 }, packet, cpu);
}

/// The first refusal of a tick has no key, and only makes the next packets look for theirs.
#[inline(always)]
fn note(cause: Cause, action: Action, repeats: u32, packet: &Packet, cpu: &mut Local) {
    let Local { refusals, sender, .. } = cpu;
    let (key, streak, passed) = (refusals.key.0, refusals.streak + 1, refusals.passed);
    if key == 0 {
        return refusals.begin_looking(cpu.ring.seen, cpu.now.time);
    }
    let refusal = refusals.place();
    (refusal.key, refusal.streak, refusal.repeats) = (key, streak, 0);
    if repeats != 0 && sender.outcome.is_dropped() {
        cold_path();
        refusal.repeats = repeats;
        refusal.finding = Finding {
            cause,
            action: action as u32,
            scope: scope(cause, sender.conversation, packet, passed),
            source: sender.source,
            rule: cpu.last_rule,
            visitor: sender.visitor,
            outcome: sender.outcome,
            want: if sender.is_under_pressure.is_set() { cpu.want } else { Want::NONE },
        };
    }
}
