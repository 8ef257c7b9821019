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
    let (challenges, now) = (tables.challenges()?, &cpu.now);
    if packet.tcp_flags as u8 & RST != 0 {
        challenges.resets.is_due(now).then_some(())?;
        let attempt = challenges.secrets.check(packet, packet.sequence(frame), now)?;
        Ticket::of(cpu.sender.source, attempt, policy, tables)?.grant(now.time, &mut cpu.evictions);
        challenges.tickets.renew(now);
        return Some(Challenge::TcpReset);
    }
    let flow = conversations::find(packet, policy, tables);
    let awaits_cookie = challenges.cookies.is_due(now);
    let may_ask_kernel = frame.needs_sockets() && cpu.socket_checks < SOCKET_CHECKS;
    if flow.is_none() && !awaits_cookie && !may_ask_kernel
        || packet.tcp_flags as u8 & (SYN | ACK) != ACK
    {
        return None;
    }
    let line = tables.known(policy, cpu.sender.source)?;
    if line
        .if_hinted(cpu.sender.source)
        .is_some_and(|set| known::has_fresh_proof(set, now, cpu.sender.source.0))
    {
        return None;
    }
    cold_path();
    let returns_cookie = awaits_cookie && frame.returns_cookie(packet, &mut cpu.reply);
    let has_handshake =
        |(set, key)| flows::has_handshake(set, &key, packet.acknowledged(frame), now.second);
    if !returns_cookie && !flow.is_some_and(has_handshake) {
        cpu.socket_checks += 1;
        (may_ask_kernel && frame.has_completed_handshake(packet)).then_some(())?;
    }
    let is_news = known::prove(line.set, now, cpu.sender.source.0);
    line.hint(cpu.sender.source, now);
    match returns_cookie {
        true => Some(Challenge::SynCookie),
        false => (is_news && challenges.handshakes.is_due(now)).then_some(Challenge::DnsTruncate),
    }
}
