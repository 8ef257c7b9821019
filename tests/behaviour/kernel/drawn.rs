//! Seeded policies and frames, from so few values that they often match.

use super::model::{BAN_FOR, BAN_WITHIN, Budget, Model, Rule};
use fastrand::Rng;
use limiter_tests::frame::{ACK, Frame, SYN, address};
use std::fmt::Write;

pub fn pick<T: Copy>(random: &mut Rng, options: &[T]) -> T {
    *random.choice(options).unwrap()
}

pub fn sometimes<T>(random: &mut Rng, one_in: u8, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (random.u8(..one_in) == 0).then(|| make(random))
}

pub fn budget(random: &mut Rng) -> Budget {
    let packets = (pick(random, &[4, 20, 125]), 2 * random.i64(1..8));
    let bytes = (pick(random, &[1000, 8000, 40_000]), 200 * random.i64(1..20));
    let (has_packets, has_bytes) = pick(random, &[(true, false), (false, true), (true, true)]);
    Budget { packets: has_packets.then_some(packets), bytes: has_bytes.then_some(bytes) }
}

fn rule(random: &mut Rng) -> Rule {
    let protocol = pick(
        random,
        &["any", "any", "tcp", "udp", "udp", "tcp-syn", "icmp", "icmp-echo", "fragment", "47"],
    );
    let has_ports = ["any", "tcp", "udp", "tcp-syn"].contains(&protocol);
    let mut ports = || {
        sometimes(random, 3, |random| (random.u16(0..3), random.u16(2..5))).filter(|_| has_ports)
    };
    let rule = Rule {
        protocol,
        ports: ports(),
        source_ports: ports(),
        to: sometimes(random, 4, |random| {
            pick(random, &["192.0.2.1/32", "192.0.2.0/24", "2001:db8::/127"]).parse().unwrap()
        }),
        observe: random.u8(..6) == 0,
        budgets: [1, 3, 3, 4].map(|one_in| sometimes(random, one_in, budget)),
        ttl: sometimes(random, 8, |random| pick(random, &[64, 255])),
        length: sometimes(random, 8, |random| (random.usize(20..70), random.usize(70..400))),
        payload: sometimes(random, 6, |random| (pick(random, &[0, 3, 62]), [0, random.u8(..2)]))
            .filter(|_| has_ports),
        ack: sometimes(random, 4, Rng::bool).filter(|_| ["any", "tcp"].contains(&protocol)),
        window: sometimes(random, 4, |random| random.u16(..2))
            .filter(|_| protocol.starts_with("tcp")),
        ..Rule::ANY
    };
    if random.u8(..8) == 0 { Rule { drops: true, budgets: [None; 4], ..rule } } else { rule }
}

pub fn model(random: &mut Rng) -> Model {
    let networks = [
        "10.0.0.1/32",
        "10.0.1.0/31",
        "10.0.2.0/24",
        "2001:db8:1::/64",
        "2001:db8:2::/48",
        "2001:db8:0:1::1/128",
    ];
    let mut list =
        || (0..random.u8(..3)).map(|_| pick(random, &networks).parse().unwrap()).collect();
    Model {
        allow: list(),
        deny: list(),
        rules: (0..random.u8(1..7)).map(|_| rule(random)).collect(),
        ..Model::default()
    }
}

pub fn as_toml(model: &Model) -> String {
    let quoted = |list: &[ipnet::IpNet]| list.iter().map(ToString::to_string).collect::<Vec<_>>();
    let mut text = format!(
        "max-sources = 10_000\nallow = {:?}\ndeny = {:?}\n",
        quoted(&model.allow),
        quoted(&model.deny)
    );
    for (position, rule) in model.rules.iter().enumerate() {
        let mut lines =
            vec![format!("[[rule]]\nname = '{position}'\nprotocol = '{}'", rule.protocol)];
        lines.extend(rule.observe.then(|| "mode = 'observe'".to_owned()));
        lines.extend(rule.ports.map(|(low, high)| format!("ports = ['{low}-{high}']")));
        lines.extend(
            rule.source_ports.map(|(low, high)| format!("source-ports = ['{low}-{high}']")),
        );
        lines.extend(rule.ban.map(|drops| {
            format!("ban = {{ drops = {drops}, within = '{BAN_WITHIN}s', for = '{BAN_FOR}s' }}")
        }));
        lines.extend(rule.overload.map(|key| format!("overload = '{key}'")));
        lines.extend(rule.challenges.then(|| "challenge = 'tcp-reset'".to_owned()));
        lines.extend(rule.drops.then(|| "action = 'drop'".to_owned()));
        lines.extend(rule.ttl.map(|ttl| format!("ttl = [{ttl}]")));
        lines.extend(rule.length.map(|(low, high)| format!("length = ['{low}-{high}']")));
        lines.extend(
            rule.payload.map(|(at, [a, b])| {
                format!("payload = {{ offset = {at}, hex = '{a:02x}{b:02x}' }}")
            }),
        );
        lines.extend(
            rule.ack.map(|ack| format!("tcp-flags = ['{}ack']", if ack { "" } else { "!" })),
        );
        lines.extend(rule.window.map(|window| format!("tcp-window = [{window}]")));
        lines.extend(rule.to.map(|network| format!("to = ['{network}']")));
        for (key, budget) in ["per-source", "per-subnet", "total", "per-destination", "established"]
            .into_iter()
            .zip(rule.budgets.into_iter().chain([rule.established]))
        {
            let Some(Budget { packets, bytes }) = budget else { continue };
            lines
                .extend(packets.map(|(rate, burst)| {
                    format!("{key}.rate = '{rate}/s'\n{key}.burst = {burst}")
                }));
            lines.extend(bytes.map(|(rate, burst)| {
                format!("{key}.bandwidth = '{rate}B/s'\n{key}.bandwidth-burst = '{burst}B'")
            }));
        }
        writeln!(text, "{}", lines.join("\n")).unwrap();
    }
    text.extend(model.tier.map(|network| {
        format!("[[tier]]\nname = 'nat'\nnetworks = ['{network}']\nmultiplier = 2\n")
    }));
    for (kind, peers) in &model.tunnels {
        writeln!(text, "[[tunnel]]\nkind = '{kind}'\npeers = ['{peers}']").unwrap();
    }
    text
}

pub fn frame(random: &mut Rng) -> Frame {
    let [a, b, c] = [(); 3].map(|()| random.u8(..3));
    let (source, destination) = match random.bool() {
        true => (format!("10.0.{a}.{b}"), format!("192.0.2.{c}")),
        false => (format!("2001:db8:{a}:{b}::{}", random.u8(..3)), format!("2001:db8::{c}")),
    };
    let plain = Frame {
        destination: address(&destination),
        port: random.u16(..6),
        source_port: random.u16(..6),
        hop_limit: pick(random, &[64, 255]),
        vlan_tags: pick(random, &[0, 0, 0, 0, 0, 0, 1, 1, 2, 2, 3]),
        options: pick(random, &[0, 0, 0, 1, 4]),
        fragment: sometimes(random, 6, |random| random.u16(..3)),
        cut: sometimes(random, 30, |_| 0),
        window: random.u16(..2),
        payload: (0..random.usize(..600)).map(|_| random.u8(..2)).collect(),
        ..Frame::from(&source)
    };
    match random.u8(..8) {
        0..2 => Frame {
            payload: plain.payload[..plain.payload.len().min(random.usize(..6))].to_vec(),
            ..plain.tcp(pick(random, &[SYN, ACK, SYN | ACK]))
        },
        2 => plain.icmp(pick(random, &[0, 8, 128, 133, 136, 137])),
        3 => Frame { protocol: 47, ..plain },
        _ => plain,
    }
}
