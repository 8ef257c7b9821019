//! Answers a refused packet with a challenge.

use crate::{
    cpu::Local,
    outcome::Challenged,
    policy::{
        Policy,
        rule::{Challenge, Rule},
    },
    pressure::services::{ServiceId, Syns},
    state::{
        account::Taken,
        bucket::Demand,
        challenges::{Attempt, Challenges},
        hash::Salt,
    },
    tables::Tables,
    wire::{
        packet::{Packet, kind},
        received::Received,
        reply,
    },
};

/// Tells the bucket for a source's truncated answers from that for its queries.
const TRUNCATIONS: Salt = Salt(u64::from_be_bytes(*b"truncate"));

/// Says whether [`Local::reply`] now holds a challenge that its budgets allow.
#[inline(always)]
pub fn prepare(
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> bool {
    let challenges = &tables.shared().challenges;
    let (rule, rate) = (policy.rule(cpu.rule, cpu.now.time), &policy.challenge_rate);
    let is_sent = frame.takes_replies()
        && challenges.sent.has_room(rate, &Demand::ONE_PACKET, &cpu.challenge_lease, &cpu.now)
        && (packet.kind == kind::UDP || may_find_listener(packet, frame, policy, tables, cpu))
        && take_for_recipient(packet, rule, challenges, policy, tables, cpu)
        && policy.unanswered.may_answer(packet)
        && match packet.kind == kind::UDP || rule.challenge() == Challenge::SynCookie {
            true => cpu.reply.copy_request(packet, frame),
            false => cpu.reply.copy_syn(packet, frame),
        }
        && make(rule.challenge(), packet, frame, challenges, cpu)
        && cpu.reply.wrap(packet, frame)
        && challenges.sent.take(rate, &Demand::ONE_PACKET, &mut cpu.challenge_lease, &cpu.now);
    tables.count_challenge(rule.id, if is_sent { Challenged::Sent } else { Challenged::Withheld });
    is_sent
}

/// Whether a SYN's port may be open, by what earlier SYNs have drawn and by the daemon's list. A
/// challenge from a port that is closed or firewalled would help nobody, and show a scanner the host.
#[inline(always)]
pub fn may_find_listener(
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> bool {
    let services = &tables.shared().pressure.services;
    // Unanswered SYNs show a closed port only if its SYN-ACKs would leave past this filter.
    let would_see_answer = || {
        let any_port = ServiceId::any_port(policy.hash(packet.destination));
        services.is_endpoint.get() != 0 && !tables.needs_sockets(frame)
            || services.syns(any_port, cpu.now.second) == Syns::Answered
    };
    match services.syns(ServiceId::of(packet, policy), cpu.now.second) {
        Syns::Answered => true,
        Syns::Ignored if would_see_answer() => false,
        // A server that has just started is not in the list yet.
        _ => {
            !services.closed_tcp.has(packet.destination_port)
                || cpu.may_look_up_socket() && frame.has_listener(packet)
        }
    }
}

/// A resolver whose address is forged needs more truncated answers than others. It gets a second
/// bucket for them, at the `per-source` rate.
#[inline(always)]
fn take_for_recipient(
    packet: &Packet,
    rule: &Rule,
    challenges: &Challenges,
    policy: &Policy,
    tables: &impl Tables,
    cpu: &mut Local,
) -> bool {
    let (source, budget) = (cpu.sender.source, &rule.per_source);
    let demand = Demand { bytes: packet.frame_len, ..Demand::ONE_PACKET };
    challenges.take_for_recipient(source, cpu.now.time)
        || rule.challenge() == Challenge::DnsTruncate
            && budget.exists.is_set()
            && tables.account(policy, source.salted(TRUNCATIONS), budget.salt).is_some_and(
                |account| {
                    account.take(budget, demand, cpu.now.time, &mut cpu.evictions) != Taken::Refused
                },
            )
}

#[inline(always)]
fn make(
    challenge: Challenge,
    packet: &Packet,
    frame: &impl Received,
    challenges: &Challenges,
    cpu: &mut Local,
) -> bool {
    if packet.kind == kind::UDP {
        challenges.handshakes.renew(&cpu.now);
        return reply::make_truncated_answer(&mut cpu.reply);
    }
    if challenge == Challenge::SynCookie
        && let Some((cookie, mss)) = frame.syn_cookie(packet, &cpu.reply)
    {
        challenges.cookies.renew(&cpu.now);
        return reply::make_syn_ack(&mut cpu.reply, cookie, mss.into());
    }
    // Also where the kernel has no cookie to give, and in an overload if the rule has no challenge.
    challenges.resets.renew(&cpu.now);
    let number = challenges.secrets.sign(packet, Attempt::of_syn(packet, frame), &cpu.now);
    reply::make_wrong_ack(&mut cpu.reply, number)
}
