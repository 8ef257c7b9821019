//! The manual, restated as plainly as possible. It shares no code with the product: it reads the
//! fields from which a frame was built, scans lists, and counts tokens.

use ipnet::IpNet;
use limiter_tests::frame::{ACK, Frame, SYN};
use std::{collections::HashMap, net::IpAddr};

#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// A second's worth, and the burst.
    pub packets: Option<(i64, i64)>,
    pub bytes: Option<(i64, i64)>,
}

#[derive(Debug)]
pub struct Rule {
    pub protocol: &'static str,
    pub ports: Option<(u16, u16)>,
    pub source_ports: Option<(u16, u16)>,
    pub to: Option<IpNet>,
    pub observe: bool,
    /// Per source, per subnet, total.
    pub budgets: [Option<Budget>; 3],
}

#[derive(Debug, Default)]
pub struct Model {
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub rules: Vec<Rule>,
    /// Billionths of a token, and when they were counted.
    pub buckets: HashMap<String, (i64, i64)>,
}

const TOKEN: i64 = 1_000_000_000;

impl Rule {
    fn matches(&self, frame: &Frame) -> bool {
        let later_fragment = frame.fragment.is_some_and(|offset| offset > 0);
        let protocol = match self.protocol {
            "any" => true,
            "tcp" => frame.protocol == 6,
            "udp" => frame.protocol == 17,
            "icmp" => frame.protocol == 1 || frame.protocol == 58,
            "fragment" => later_fragment,
            "tcp-syn" => {
                !later_fragment && frame.protocol == 6 && frame.detail & (SYN | ACK) == SYN
            }
            "icmp-echo" => {
                !later_fragment && matches!((frame.protocol, frame.detail), (1, 8) | (58, 128))
            }
            number => number == frame.protocol.to_string(),
        };
        let has_ports = !later_fragment && [6, 17].contains(&frame.protocol);
        let within = |range: Option<(u16, u16)>, port| {
            range.is_none_or(|(low, high)| has_ports && (low..=high).contains(&port))
        };
        protocol
            && within(self.ports, frame.port)
            && within(self.source_ports, frame.source_port)
            && self.to.is_none_or(|network| network.contains(&frame.destination))
    }
}

fn network(address: IpAddr, [v4, v6]: [u8; 2]) -> String {
    IpNet::new(address, if address.is_ipv4() { v4 } else { v6 }).unwrap().trunc().to_string()
}

impl Model {
    /// The rule's position, and the reasons of which the program may give any.
    pub fn decide(&mut self, frame: &Frame, now: i64) -> (Option<usize>, Vec<&'static str>) {
        let listed = |list: &[IpNet]| list.iter().any(|network| network.contains(&frame.source));
        let is_neighborly = frame.protocol == 58
            && frame.hop_limit == 255
            && frame.fragment.is_none()
            && frame.cut.is_none();
        let hides_ports =
            frame.cut.is_some() && frame.fragment.unwrap_or(0) == 0 && frame.protocol != 47;
        let settled = [
            (frame.vlan_tags > 2, "malformed"),
            (listed(&self.allow), "allowlist"),
            (is_neighborly && (133..=136).contains(&frame.detail), "neighbor_discovery"),
            (listed(&self.deny), "denylist"),
            (hides_ports, "malformed"),
        ];
        if let Some((_, reason)) = settled.into_iter().find(|(holds, _)| *holds) {
            return (None, vec![reason]);
        }
        match self.rules.iter().position(|rule| rule.matches(frame)) {
            None => (None, vec!["no_rule"]),
            Some(position) => (Some(position), self.spend(position, frame, now)),
        }
    }

    /// All sources are strangers here, who may take half of a shared burst.
    fn spend(&mut self, position: usize, frame: &Frame, now: i64) -> Vec<&'static str> {
        let owners = [
            ("per_source", network(frame.source, [32, 64]), 1),
            ("per_subnet", network(frame.source, [24, 48]), 2),
            ("total", String::new(), 2),
        ];
        let (mut refusals, mut charges) = (Vec::new(), Vec::new());
        for ((reason, owner, share), budget) in owners.into_iter().zip(self.rules[position].budgets)
        {
            let Some(Budget { packets, bytes }) = budget else { continue };
            for (unit, limit, cost, needs) in
                [("packets", packets, 1, TOKEN), ("bytes", bytes, frame.bytes().len() as i64, 1)]
            {
                let Some((rate, burst)) = limit else { continue };
                let (key, full) =
                    (format!("{position} {reason} {owner} {unit}"), burst * TOKEN / share);
                let tokens = self
                    .buckets
                    .get(&key)
                    .map_or(full, |(tokens, then)| full.min(tokens + (now - then) * rate));
                if tokens < needs {
                    refusals.push(reason);
                }
                charges.push((reason, key, tokens - cost * TOKEN));
            }
        }
        // A packet pays each budget up to the first that refuses it, and none if the total does.
        let pays = |reason: &&str| !refusals.contains(&"total") && !refusals.contains(reason);
        for (_, key, left) in charges.into_iter().take_while(|(reason, ..)| pays(reason)) {
            self.buckets.insert(key, (left, now));
        }
        if refusals.is_empty() { vec!["within_limit"] } else { refusals }
    }
}
