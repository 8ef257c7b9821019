//! Counts the TCP connections that each source holds. A forger cannot end a handshake, so only
//! that raises a count.

use crate::{
    conversations,
    cpu::Local,
    outcome::{MAX_RULES, RuleId},
    policy::{Policy, contents::Contents, rule::Rule, rule_bit::RuleBit},
    state::{
        flow::{Flow, State},
        hash::Hash,
        open_connections::OpenConnections,
    },
    tables::Tables,
    time::Time,
    wire::{
        frame::Frame,
        packet::{ACK, Packet, RST, kind},
    },
};
use limiter_macros::verified_once;

/// The rule that limits the packet's connection, if there is one.
#[inline(always)]
pub fn limiting_rule<'a>(
    packet: &Packet,
    named_by: u64,
    policy: &'a Policy,
    now: Time,
) -> Option<&'a Rule> {
    let rules = policy.matchers.matching(kind::TCP_SYN, packet, named_by);
    let rule = policy.rule(RuleBit::first_of(tightest_cap(policy, rules, now)), now);
    (rule.max_connections != 0).then_some(rule)
}

/// A connection is counted only once, so of its added rules and its last one, the lowest cap that is
/// enforced takes it. Gives that rule's bit, or zero.
#[verified_once]
fn tightest_cap(policy: &Policy, rules: u64, now: Time) -> u64 {
    let matchers = &policy.matchers;
    let mut left = rules & (matchers.foreseeable | matchers.with_max_connections);
    let mut tightest = 0;
    for _ in 0..MAX_RULES {
        let rule = RuleBit::first_of(left).mask();
        let is_in_force = is_in_force(&matchers.contents, rule, now);
        tightest = tighter_cap(policy, tightest, rule * u64::from(is_in_force), now);
        left &= !rule;
        if left == 0 || is_in_force & (rule & matchers.contents.non_final == 0) {
            break;
        }
    }
    tightest
}

#[verified_once]
fn is_in_force(contents: &Contents, rule: u64, now: Time) -> bool {
    rule & contents.conditional == 0
        || now < contents.conditions[RuleBit::first_of(rule).index()].until
}

#[verified_once]
fn tighter_cap(policy: &Policy, first: u64, second: u64, now: Time) -> u64 {
    let looseness = |bit| {
        let rule = policy.rule(RuleBit::first_of(bit), now);
        (rule.max_connections == 0, rule.observes.is_set(), rule.max_connections)
    };
    if looseness(second) < looseness(first) { second } else { first }
}

/// The owner of the account in which a source's connections are counted.
#[inline(always)]
pub fn holder(source: Hash, rule: &Rule) -> Hash {
    Flow::shortened(source.salted(rule.connections_salt))
}

#[inline(always)]
pub fn allowance(rule: &Rule, multiplier: u32) -> u64 {
    u64::from(rule.max_connections) * u64::from(multiplier.max(1))
}

/// Follows an incoming TCP packet that is no SYN. Gives the rule that refuses it, if it would end
/// one handshake too many: a source can send all its SYNs before it ends any.
#[inline(always)]
pub fn follow(
    packet: &Packet,
    frame: &impl Frame,
    named_by: u64,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Option<RuleId> {
    policy.counts_connections.is_set().then_some(())?;
    let (set, key) = conversations::find(packet, policy, tables)?;
    let place = set.find(&key)?;
    if packet.tcp_flags as u8 & RST != 0 {
        let holder = place.get().holder(cpu.now.second)?;
        if place.get().is_reset_by(packet.sequence(frame)) {
            place.set(place.get().closing(cpu.now.second));
            OpenConnections(tables.account_of(policy, holder)?).lower(cpu.now.time);
        }
        return None;
    }
    // A handshake can end unseen: by an earlier cookie, with Fast Open, or before the rule existed.
    let is_open =
        place.get().state(cpu.now.second) == State::Open && place.get().belongs_to(key.accepted);
    let ends_handshake = packet.tcp_flags as u8 & ACK != 0
        && place.get().is_completed_by(packet.acknowledged(frame), cpu.now.second);
    if !is_open && !ends_handshake {
        return None;
    }
    let rule = limiting_rule(packet, named_by, policy, cpu.now.time)?;
    let held = OpenConnections(tables.account_of(policy, holder(cpu.sender.source, rule))?);
    let observes = rule.observes.is_set() || policy.mode.observes(cpu.now.time);
    if !is_open && !observes && held.count(cpu.now.time) >= allowance(rule, cpu.sender.multiplier) {
        return Some(rule.id);
    }
    place.set(place.get().counted(held.0.owner, packet.sequence(frame), cpu.now.second));
    held.raise(cpu.now.time, &mut cpu.evictions);
    None
}
