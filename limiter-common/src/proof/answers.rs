//! Looks for proof of address in TCP packets. That comes before the rules, since an answer does not
//! look like the packet that was challenged.

use super::ticket::Ticket;
use crate::{
    conversations,
    cpu::{Local, SOCKET_CHECKS},
    opaque::opaque,
    outcome::{Challenged, RuleId},
    policy::{Policy, rule::Challenge},
    state::{flows, known},
    tables::Tables,
    wire::{
        packet::{ACK, Packet, RST, SYN, kind},
        received::Received,
    },
};
use core::hint::cold_path;

/// Checks whether a TCP packet that is no SYN answers a challenge. For a reset, which
/// the host's stack has no use for, it gives the rule that asked. `named_by` is from the lists.
#[inline(always)]
pub fn check(
    packet: &Packet,
    frame: &impl Received,
    named_by: u64,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Option<RuleId> {
    let answered =
        policy.seeks_proof.is_set().then(|| find(packet, frame, policy, tables, cpu))??;
    cold_path();
    // A query that was truncated comes back as a connection to the same port.
    let asked_as = if answered == Challenge::DnsTruncate { kind::UDP } else { kind::TCP_SYN };
    let matched = policy.matchers.first_match_as(opaque(asked_as) as u32, packet, named_by);
    let rule = policy.rule(matched, cpu.now.time);
    if rule.challenge() == answered || asked_as != kind::UDP {
        tables.count_challenge(rule.id, Challenged::Answered);
    }
    (answered == Challenge::TcpReset).then_some(rule.id)
}

/// Grants a ticket for a right reset, and proves the source of a handshake. Gives the kind of
/// challenge that the packet may answer.
#[inline(always)]
fn find(
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> Option<Challenge> {
    let (challenges, now) = (&tables.shared().challenges, &cpu.now);
    if packet.tcp_flags as u8 & RST != 0 {
        challenges.resets.is_due(now).then_some(())?;
        let attempt = challenges.secrets.check(packet, packet.sequence(frame), now)?;
        Ticket::of(cpu.sender.source, attempt, policy, tables)?.grant(now.time, &mut cpu.evictions);
        challenges.tickets.renew(now);
        return Some(Challenge::TcpReset);
    }
    // Nearly all packets that pass leave here.
    let known = tables.hinted_known(policy, cpu.sender.source).and_then(|it| tables.known_set(it));
    if packet.tcp_flags as u8 & (SYN | ACK) != ACK
        || known.is_some_and(|set| set.peek(cpu.sender.source, now).has_fresh_proof(now))
    {
        return None;
    }
    let key = conversations::key_of(packet, policy);
    let flow = tables.hinted_flows(policy, key.begun);
    let awaits_cookie = challenges.cookies.is_due(now);
    let may_ask_kernel = tables.needs_sockets(frame) && cpu.socket_checks < SOCKET_CHECKS;
    (flow.is_some() || awaits_cookie || may_ask_kernel).then_some(())?;
    cold_path();
    let returns_cookie = awaits_cookie && frame.returns_cookie(packet, &mut cpu.reply);
    let has_handshake =
        |set| flows::has_handshake(set, &key, packet.acknowledged(frame), now.second);
    if !returns_cookie && !flow.is_some_and(has_handshake) {
        (may_ask_kernel && cpu.may_look_up_socket() && frame.has_completed_handshake(packet))
            .then_some(())?;
    }
    let line = tables.known(policy, cpu.sender.source)?;
    let now = &cpu.now;
    let is_news = known::prove(line.set, now, cpu.sender.source.0);
    line.hint(cpu.sender.source, now);
    match returns_cookie {
        true => Some(Challenge::SynCookie),
        false => (is_news && challenges.handshakes.is_due(now)).then_some(Challenge::DnsTruncate),
    }
}
