//! Learns conversations from the packets that leave, and finds them for the packets that come in.

use crate::{
    address::Address,
    policy::Policy,
    pressure::services::{ServiceId, Services},
    state::{
        flow::{Key, Sent, State},
        flows::{self, Conversation, FlowSet},
        hash::{Hash, Salt},
        open_connections::OpenConnections,
    },
    tables::Tables,
    time::Now,
    wire::{
        frame::Frame,
        packet::{ACK, ICMP, ICMPV6, NO_PORT, Packet, RST, SYN, kind},
        received::Received,
        server_cookie::ServerCookie,
    },
};
use core::hint::cold_path;
use limiter_macros::verified_once;

/// Where Linux begins to pick ports for its clients.
const FIRST_CLIENT_PORT: u32 = 32_768;

/// DNS, NTP, SNMP, CLDAP, SSDP, mDNS and memcached take one question at a time, so their answers make no flow.
#[inline(always)]
fn answers_anyone(port: u32) -> bool {
    matches!(port, 53 | 123 | 161 | 389 | 1900 | 5353 | 11_211)
}

/// Each end is an address and a port.
#[inline(always)]
fn key(peer: (Address, u32), own: (Address, u32), protocol: u32, policy: &Policy) -> Key {
    // VXLAN and Geneve go to one port in both directions, from a port that is a hash.
    let is_tunnel = |port| protocol == kind::UDP && matches!(port, 4789 | 6081 | 8472);
    let (peer_port, own_port) = match (peer.1, own.1) {
        (port, _) | (_, port) if is_tunnel(port) => (port, port),
        ports => ports,
    };
    let rest = u64::from(protocol) << 40 | u64::from(peer_port) << 20 | u64::from(own_port);
    Key::new(policy.hash(peer.0).salted(Salt(rest)), policy.hash(own.0))
}

/// For an incoming packet. A later fragment has no ports, and belongs to its peer's portless flow.
#[inline(always)]
pub fn key_of(packet: &Packet, policy: &Policy) -> Key {
    let peer = (packet.source, packet.source_port);
    let own = (packet.destination, packet.destination_port);
    key(peer, own, packet.kind % kind::LATER_FRAGMENT, policy)
}

/// For a TCP or UDP packet that leaves.
#[inline(always)]
pub fn key_of_sent(packet: &Packet, policy: &Policy) -> Key {
    let peer = (packet.destination, packet.destination_port);
    key(peer, (packet.source, packet.source_port), packet.kind, policy)
}

/// For most incoming packets that belong to no flow it gives nothing, without a cache miss.
#[inline(always)]
pub fn find<'a>(
    packet: &Packet,
    policy: &Policy,
    tables: &'a impl Tables,
) -> Option<(&'a FlowSet, Key)> {
    let key = key_of(packet, policy);
    Some((tables.hinted_flows(policy, key.begun)?, key))
}

/// Where the beginning was not seen, the ports tell who began.
#[inline(always)]
pub fn is_client(own_port: u32, peer_port: u32) -> bool {
    peer_port < FIRST_CLIENT_PORT && (FIRST_CLIENT_PORT..NO_PORT).contains(&own_port)
}

/// What an incoming packet belongs to.
#[inline(always)]
pub fn of(
    packet: &Packet,
    frame: &impl Received,
    policy: &Policy,
    tables: &impl Tables,
    now: &Now,
) -> Conversation {
    if packet.opens() {
        return Conversation::None;
    }
    let learned = find(packet, policy, tables).map_or(Conversation::None, |(set, key)| {
        flows::conversation(set, &key, packet.acknowledged(frame), now.second)
    });
    if learned > Conversation::Answered || !tables.needs_sockets(frame) {
        return learned;
    }
    cold_path();
    match matches!(packet.kind, kind::TCP | kind::UDP) && frame.has_socket(packet) {
        true if is_client(packet.destination_port, packet.source_port) => Conversation::Solicited,
        true => Conversation::Established,
        false => learned,
    }
}

/// Whether this side talks with the packet's source, as far as that can be seen.
#[inline(always)]
pub fn is_answered(
    packet: &Packet,
    conversation: Conversation,
    policy: &Policy,
    tables: &impl Tables,
    now: &Now,
) -> bool {
    let port = packet.destination_port;
    let makes_no_flow = packet.kind == kind::UDP && answers_anyone(port);
    conversation != Conversation::None
        || !policy.follows_flows.is_set()
        || makes_no_flow && tables.udp_port(port).is_some_and(|it| it.serves(now.second))
}

/// Must be called for each UDP packet that passes.
#[inline(always)]
pub fn note_arrival(packet: &Packet, policy: &Policy, tables: &impl Tables, now: &Now) {
    if let Some(port) = tables.udp_port(packet.destination_port) {
        port.note_arrival(policy.hash(packet.source), now.second);
    }
}

/// Must be called for each packet that leaves.
#[inline(always)]
pub fn learn(
    packet: &Packet,
    frame: &impl Frame,
    is_forwarded: bool,
    policy: &Policy,
    tables: &impl Tables,
    now: &Now,
) -> Option<()> {
    let protocol = match packet.kind {
        kind::TCP_SYN => kind::TCP,
        kind::ECHO_V4 => ICMP.into(),
        kind::ECHO_V6 => ICMPV6.into(),
        // The numbers are the tunnels: IPv4 and IPv6 in IP, GRE and ESP.
        kind::TCP | kind::UDP | 4 | 41 | 47 | 50 => packet.kind,
        _ => return None,
    };
    let key = |peer_port, own_port| {
        key((packet.destination, peer_port), (packet.source, own_port), protocol, policy)
    };
    let mut sent = Sent {
        key: key(packet.destination_port, packet.source_port),
        second: now.second,
        is_forwarded: is_forwarded.into(),
        begins: 1,
        ..bytemuck::Zeroable::zeroed()
    };
    if protocol == kind::TCP {
        sent.is_tcp = 1;
        sent.begins = is_client(packet.source_port, packet.destination_port).into();
        sent.numbers =
            u64::from(packet.sequence(frame)) << 32 | u64::from(packet.acknowledged(frame));
        sent.tcp_flags = packet.tcp_flags.into();
        sent.has_data = (packet.tcp_payload_len(frame) != 0).into();
        let flags = packet.tcp_flags as u8;
        // The reset that answers a SYN has the sequence number zero.
        if flags & ACK != 0 && (flags & SYN != 0 || flags & RST != 0 && sent.numbers >> 32 == 0) {
            note_answer_to_syn(&tables.shared().pressure.services, packet, policy, now.second);
        }
    } else if protocol == kind::UDP {
        let place = tables.flows(policy, sent.key.begun)?.set.find(&sent.key);
        let flow = place.map(|place| place.get()).unwrap_or_default();
        if let Some(cookie) = ServerCookie::sent_in(packet, frame) {
            sent.numbers = cookie.0;
        } else if flow.is_fresh(now.second) {
            return None;
        }
        let state = flow.state(now.second);
        if state != State::Begun {
            let port = tables.udp_port(packet.source_port)?;
            let answers = port.answers(policy.hash(packet.destination), now.second);
            sent.begins = (begins(packet, frame, answers)? && state != State::Answered).into();
        }
        if sent.numbers != 0 && sent.begins == 0 {
            tables.shared().challenges.server_cookies.renew(now);
        }
        note(&sent, policy, tables, now);
        sent.key = key(NO_PORT, NO_PORT);
        (sent.is_portless, sent.numbers) = (1, 0);
    }
    note(&sent, policy, tables, now)
}

#[verified_once]
fn note_answer_to_syn(services: &Services, packet: &Packet, policy: &Policy, second: u64) -> bool {
    let (own, is_open) = (policy.hash(packet.source), packet.tcp_flags as u8 & SYN != 0);
    services.note_answer_to_syn(ServiceId::new(own, packet.source_port), is_open, second);
    if is_open {
        services.note_answer_to_syn(ServiceId::any_port(own), true, second);
    }
    is_open
}

#[inline(always)]
fn note(sent: &Sent, policy: &Policy, tables: &impl Tables, now: &Now) -> Option<()> {
    let line = tables.flows(policy, sent.key.begun)?;
    let holder = flows::note_sent(line.set, sent);
    line.hint(sent.key.begun, now);
    if holder != 0 {
        OpenConnections(tables.account_of(policy, Hash(holder))?).lower(now.time);
    }
    Some(())
}

/// Whether a UDP packet begins a conversation. Gives nothing for one that makes no flow.
#[inline(always)]
fn begins(packet: &Packet, frame: &impl Frame, port_answers: bool) -> Option<bool> {
    const NTP_CLIENT: u8 = 3;
    const DNS_RESPONSE: u8 = 0x80;
    let [first, _, third, _] = packet.transport_word(frame, 8).unwrap_or(u32::MAX).to_ne_bytes();
    match packet.source_port {
        53 => (!port_answers && third & DNS_RESPONSE == 0).then_some(true),
        123 => (!port_answers || first & 7 == NTP_CLIENT).then_some(true),
        port if answers_anyone(port) => None,
        _ => Some(!port_answers),
    }
}
