//! A signature as a BGP Flowspec rule (RFC 8955 and 8956), in the words of three daemons.

use crate::{
    marks::{Field, Mark, tcp_flags},
    seen::{Seen, commonest},
};
use bytemuck::Zeroable;
use limiter_api::attacks::Flowspec;
use limiter_common::wire::{
    packet::{ACK, FIN, GRE, ICMP, ICMPV6, NO_PORT, RST, SYN, TCP, V4_IN_IP, V6_IN_IP, kind},
    shape::Shape,
};
use limiter_policy::{matcher::Protocol, network::Network, text::joined};
use std::{net::IpAddr, ops::RangeInclusive};

const PSH: u8 = 0x08;
const ESP: u8 = 50;
/// The TCP flags that every BGP daemon has a name for: GoBGP's letter, and ExaBGP's word.
const FLAGS: [(&str, &str); 6] =
    [("F", "fin"), ("S", "syn"), ("R", "rst"), ("P", "push"), ("A", "ack"), ("U", "urgent")];
const NAMED_FLAGS: u8 = 0x3f;
/// The UDP ports from which a host gets answers, with their lengths: DNS, NTP, QUIC and VPNs.
const ANSWERS: [(u32, RangeInclusive<u16>); 6] = [
    (53, 45..=1280),
    (123, 76..=96),
    (443, 45..=1500),
    (1194, 45..=1500),
    (4500, 45..=1500),
    (51_820, 45..=1500),
];

/// The busiest address, or the widest network around it that is nearly all flooded. An address that
/// this host gets nothing for may be a neighbor's.
pub fn destination(flood: &[Seen]) -> Option<Network> {
    let addresses = commonest(flood, |seen| Some(IpAddr::from(seen.destination)));
    let busiest = addresses.first()?.0;
    (0..=8).rev().find_map(|host_bits| {
        let network =
            Network::around(busiest, if busiest.is_ipv4() { 32 } else { 128 } - host_bits)?;
        let flooded = addresses.iter().filter(|(address, _)| network.contains(*address)).count();
        (4 * flooded >= 3 << host_bits).then_some(network)
    })
}

pub struct Rule {
    destination: Network,
    /// Without TTL, payload and window, which Flowspec lacks.
    marks: Vec<Mark>,
}

/// One component, for each daemon: its keyword and its value.
type Words = [(&'static str, String); 3];

impl Rule {
    pub fn new(destination: Network, marks: &[Mark]) -> Self {
        let is_lacking = |mark: &&Mark| {
            matches!(mark, Mark::Payload(..) | Mark::Numbers(Field::Ttl | Field::TcpWindow, _))
        };
        Self { destination, marks: marks.iter().filter(|it| !is_lacking(it)).cloned().collect() }
    }

    pub fn fits(&self, shape: &Shape) -> bool {
        self.marks.iter().all(|mark| match mark {
            Mark::TcpFlags(flags) => {
                tcp_flags(shape).is_some_and(|own| (own ^ flags) & NAMED_FLAGS == 0)
            }
            _ => mark.fits(shape),
        })
    }

    /// A router cannot tell what this side asked for, and that is no part of the normal traffic. So
    /// the rule is tried on what any host gets back.
    pub fn cuts_own_conversations(&self) -> bool {
        let shape = |kind: u32, source_port, destination_port, length, flags| Shape {
            words: [u32::from_ne_bytes([0, flags, 0, 0]), 0],
            kind: kind as u16,
            source_port,
            destination_port,
            length,
            ..Shape::zeroed()
        };
        let to_clients = |kind, port, lengths: RangeInclusive<u16>, flags| {
            let to = move |own| lengths.clone().map(move |it| shape(kind, port, own, it, flags));
            // NTP and VPNs often have one port at both ends.
            let same = Some(port).filter(|port| ![53, 80, 443].contains(port));
            (32_771..61_000).step_by(7001).chain(same).flat_map(to)
        };
        let udp =
            ANSWERS.into_iter().flat_map(|(port, lengths)| to_clients(kind::UDP, port, lengths, 0));
        let segments = [ACK, ACK | SYN, ACK | PSH, ACK | FIN, ACK | RST];
        let segments = [80, 443].into_iter().flat_map(|port| segments.map(|flags| (port, flags)));
        let tcp = segments.flat_map(|(port, flags)| to_clients(kind::TCP, port, 40..=1500, flags));
        // Path-MTU errors, and tunnels.
        let portless =
            [ICMP, ICMPV6, GRE, ESP, V4_IN_IP, V6_IN_IP].into_iter().flat_map(|protocol| {
                (56..=1500).map(move |length| shape(protocol.into(), NO_PORT, NO_PORT, length, 0))
            });
        // A flood can be forged from, or reflected by, the very servers that this host asks.
        let others = self.marks.iter().filter(|mark| !matches!(mark, Mark::Sources(_)));
        let from_anywhere = Self { marks: others.cloned().collect(), ..*self };
        udp.chain(tcp).chain(portless).any(|shape| from_anywhere.fits(&shape))
    }

    /// Fails if the rule's sources are of the other family.
    pub fn spelled(&self) -> Option<Flowspec> {
        let is_v4 = self.is_v4();
        let mut sources = vec![None];
        for mark in &self.marks {
            if let Mark::Sources(networks) = mark {
                let own_family = networks.iter().filter(|it| it.net().addr().is_ipv4() == is_v4);
                sources = own_family.map(Some).collect();
            }
        }
        sources.first()?;
        let lines = |daemon: usize, [start, after_each, end]: [&str; 3]| {
            let word =
                |words: Words| format!("{} {}{after_each}", words[daemon].0, words[daemon].1);
            let line = |source: &Option<&Network>| {
                format!(
                    "{start} {} {end}",
                    joined(self.components(*source).into_iter().map(word), " ")
                )
            };
            joined(sources.iter().map(line), "\n")
        };
        let version = if is_v4 { 4 } else { 6 };
        // The community is a rate of zero, which is how Flowspec says "discard".
        let discard = "} { bgp_ext_community.add((generic, 0x80060000, 0)); };";
        let add = format!("gobgp global rib add -a ipv{version}-flowspec match");
        Some(Flowspec {
            gobgp: lines(0, [&add, "", "then discard"]),
            exabgp: lines(1, ["announce flow route { match {", ";", "} then { discard; } }"]),
            bird: lines(2, [&format!("route flow{version} {{"), ";", discard]),
        })
    }

    fn is_v4(&self) -> bool {
        self.destination.net().addr().is_ipv4()
    }

    /// In the order that the standard gives them.
    fn components(&self, source: Option<&Network>) -> Vec<Words> {
        let same = |keywords: [&'static str; 3], value: &dyn ToString| {
            keywords.map(|it| (it, value.to_string()))
        };
        let mut all = vec![same(["destination", "destination", "dst"], &self.destination)];
        all.extend(source.map(|source| same(["source", "source", "src"], source)));
        let protocol = self.marks.iter().find_map(|mark| match mark {
            Mark::Protocol(protocol) => Some(*protocol),
            _ => None,
        });
        let (icmp, echo) = if self.is_v4() { (ICMP, 8) } else { (ICMPV6, 128) };
        let number = match protocol.unwrap_or_default() {
            Protocol::Any | Protocol::Fragment => None,
            Protocol::TcpSyn => Some(TCP),
            Protocol::Icmp | Protocol::IcmpEcho => Some(icmp),
            Protocol::Number(number) => Some(number),
        };
        let keywords = match self.is_v4() {
            true => ["protocol", "protocol", "proto"],
            false => ["protocol", "next-header", "next header"],
        };
        all.extend(number.map(|number| same(keywords, &number)));
        all.extend(self.numbers(Field::Port, ["destination-port", "destination-port", "dport"]));
        all.extend(self.numbers(Field::SourcePort, ["source-port", "source-port", "sport"]));
        if protocol == Some(Protocol::IcmpEcho) {
            all.push(same(["icmp-type", "icmp-type", "icmp type"], &echo));
        }
        let exact = self.marks.iter().find_map(|mark| match mark {
            Mark::TcpFlags(flags) => Some((flags & NAMED_FLAGS, NAMED_FLAGS)),
            _ => None,
        });
        let opening = (protocol == Some(Protocol::TcpSyn)).then_some((SYN, SYN | ACK));
        all.extend(exact.or(opening).map(|(set, mask)| flags(set, mask)));
        all.extend(self.numbers(Field::Length, ["packet-length", "packet-length", "length"]));
        if protocol == Some(Protocol::Fragment) {
            all.push(
                ["is-fragment", "is-fragment", "is_fragment"].map(|it| ("fragment", it.to_owned())),
            );
        }
        all
    }

    fn numbers(&self, field: Field, [gobgp, exabgp, bird]: [&'static str; 3]) -> Option<Words> {
        let ranges = self.marks.iter().find_map(|mark| match mark {
            Mark::Numbers(own, ranges) if *own == field => Some(ranges),
            _ => None,
        })?;
        let spelled = |equal: &str, range: fn(u32, u32) -> String, between| {
            let one = |&(low, high): &(u32, u32)| match low == high {
                true => format!("{equal}{low}"),
                false => range(low, high),
            };
            joined(ranges.iter().map(one), between)
        };
        let compared = |low, high| format!(">={low}&<={high}");
        Some([
            (gobgp, format!("'{}'", spelled("==", compared, " "))),
            (exabgp, format!("[ {} ]", spelled("=", compared, " "))),
            (bird, spelled("", |low, high| format!("{low}..{high}"), ", ")),
        ])
    }
}

/// Of the flags in `mask`, those in `set` must be set, and the others clear.
fn flags(set: u8, mask: u8) -> Words {
    let terms = |name: fn(&(&'static str, &'static str)) -> &'static str| {
        let named = FLAGS.iter().enumerate().filter(|(bit, _)| mask >> bit & 1 == 1);
        let sign = |bit: usize| if set >> bit & 1 == 1 { "=" } else { "!" };
        joined(named.map(|(bit, names)| format!("{}{}", sign(bit), name(names))), "&")
    };
    [
        ("tcp-flags", format!("'{}'", terms(|names| names.0))),
        ("tcp-flags", format!("[ {} ]", terms(|names| names.1))),
        ("tcp flags", format!("{set:#04x}/{mask:#04x}")),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use limiter_common::wire::packet::UDP;

    #[test]
    fn a_rule_that_would_drop_this_hosts_own_answers_is_not_safe() {
        let udp = Mark::Protocol(Protocol::Number(UDP));
        let one = |field, value| Mark::Numbers(field, vec![(value, value)]);
        let (from_53, tcp) = (one(Field::SourcePort, 53), Mark::Protocol(Protocol::Number(TCP)));
        for (marks, cuts) in [
            (vec![], true),
            (vec![udp.clone(), one(Field::Ttl, 250)], true),
            (vec![udp.clone(), from_53.clone()], true),
            (vec![udp.clone(), from_53.clone(), one(Field::Length, 1400)], false),
            (vec![udp.clone(), from_53, one(Field::Port, 27_015)], false),
            (vec![udp.clone(), one(Field::SourcePort, 123), one(Field::Length, 468)], false),
            (vec![udp, one(Field::SourcePort, 11_211)], false),
            (vec![tcp.clone(), Mark::TcpFlags(ACK), one(Field::Length, 40)], true),
            (vec![tcp, Mark::TcpFlags(FIN | SYN)], false),
            (vec![Mark::Protocol(Protocol::Icmp)], true),
            (vec![Mark::Protocol(Protocol::IcmpEcho)], false),
            (
                vec![
                    Mark::Sources(vec!["198.51.100.7".parse().unwrap()]),
                    one(Field::SourcePort, 53),
                ],
                true,
            ),
            (vec![one(Field::Port, 51_820)], true),
        ] {
            let rule = Rule::new("192.0.2.1".parse().unwrap(), &marks);
            assert_eq!(rule.cuts_own_conversations(), cuts, "{}", rule.spelled().unwrap().bird);
        }
    }
}
