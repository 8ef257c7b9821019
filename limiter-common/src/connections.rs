//! Counts the TCP connections that each source holds. A forger cannot end a handshake, so only
//! that raises a count.

use crate::{
    conversations,
    cpu::Local,
    outcome::RuleId,
    policy::{Policy, rule::Rule},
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

/// The rule that limits the packet's connection, if there is one.
#[inline(always)]
pub fn limiting_rule<'a>(
    packet: &Packet,
    named_by: u64,
    policy: &'a Policy,
    now: Time,
) -> Option<&'a Rule> {
    let rule = policy.rule(policy.matchers.first_match_as(kind::TCP_SYN, packet, named_by), now);
    (rule.max_connections != 0).then_some(rule)
}

/// The owner of the account in which a source's connections are counted.
#[inline(always)]
pub fn holder(source: Hash, rule: &Rule) -> Hash {
    Flow::shortened(source.salted(rule.connections_salt))
}

#[inline(always)]
pub fn allowance(rule: &Rule, multiplier: u64) -> u64 {
    u64::from(rule.max_connections) * multiplier.max(1)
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
