//! The lockout guard. It asks `decide` what a policy does to the packets without which the operator
//! would lose this host.

use crate::lifeline::{Lifeline, Probe};
use anyhow::Result;
use limiter_common::{
    outcome::Reason,
    policy::{Policy, ranges::Cell},
    time::{FOREVER, Time},
    wire::packet::{ICMP, ICMPV6, NO_PORT, TCP, UDP},
};
use limiter_compile::{Sizes, name_of};
use limiter_host::{
    dhcp,
    networks::{self, OwnAddress},
    paced::Paced,
    resolvers,
    ssh::Session,
};
use limiter_policy::{
    entry::List, name::Name, network::Network, network_set::NetworkSet, reserved,
    text::log_warnings,
};
use limiter_simulate::Simulator;
use std::{collections::BTreeSet, fmt, net::IpAddr};

/// Later than anything timed can last.
const IN_THE_END: Time = FOREVER / 8 * 7;
/// Room for one source's buckets under every rule.
const SIZES: Sizes = Sizes { bucket_sets: 256, known_sets: 1, note_words: 1 };

/// A lifeline that a policy drops.
#[derive(Debug)]
pub struct Cut {
    pub source: IpAddr,
    pub role: &'static str,
    pub reason: Reason,
    rule: Option<Name>,
    is_enforced: bool,
    is_lasting: bool,
}

impl Cut {
    pub fn is_worse_than(&self, earlier: &[Self]) -> bool {
        !earlier.iter().any(|old| {
            (old.source, old.reason) == (self.source, self.reason)
                && old.is_enforced >= self.is_enforced
                && old.is_lasting >= self.is_lasting
        })
    }
}

impl std::error::Error for Cut {}

impl fmt::Display for Cut {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { source, role, reason, .. } = self;
        match &self.rule {
            Some(rule) => write!(f, "rule `{rule}` cuts off {source}, {role} ({})", reason.name()),
            None => write!(f, "the policy denies {source}, {role}"),
        }?;
        f.write_str(if self.is_enforced { "" } else { ", once it is enforced" })
    }
}

/// Keeps what it takes to find the lifelines.
#[derive(Default)]
pub struct Guard {
    gateways: Paced<BTreeSet<IpAddr>>,
    fleet_servers: Vec<IpAddr>,
    /// Of the caller whose change is being made.
    session: Option<Session>,
    /// What to warn that caller of.
    findings: Option<Vec<String>>,
}

impl Guard {
    pub(crate) fn serve(&mut self, session: Option<Session>) {
        (self.session, self.findings) = (session, Some(Vec::new()));
    }

    pub fn session(&self) -> Option<Session> {
        self.session
    }

    /// Guards another login from now on.
    pub fn set_session(&mut self, session: Option<Session>) {
        self.session = session;
    }

    pub fn set_fleet_servers(&mut self, servers: Vec<IpAddr>) {
        self.fleet_servers = servers;
    }

    /// To the log, and to the caller if the change has one.
    pub(crate) fn report(&mut self, findings: Vec<String>) {
        log_warnings(&findings);
        self.findings.iter_mut().for_each(|all| all.extend_from_slice(&findings));
    }

    pub(crate) fn take_findings(&mut self) -> Vec<String> {
        self.session = None;
        self.findings.take().unwrap_or_default()
    }

    /// What no deny feed may list: private ranges, this host's networks, and the servers that it needs.
    pub fn protected_networks(&mut self) -> Result<NetworkSet> {
        let own = networks::own_addresses()?
            .into_iter()
            .flat_map(|own| [own.network, own.address.into()]);
        let servers =
            [self.gateways.get(networks::gateways)?, dhcp::servers(), resolvers::remote()];
        let servers = servers.into_iter().flatten().chain(self.fleet_servers.iter().copied());
        Ok(reserved::private().chain(own).chain(servers.map(Network::from)).collect())
    }

    pub fn lifelines(&mut self) -> Result<Lifelines> {
        let own = networks::own_addresses()?;
        let nearest = |peer: IpAddr| {
            let of_family = own.iter().filter(|own| own.address.is_ipv4() == peer.is_ipv4());
            let nearest = of_family.max_by_key(|own| (own.network.contains(peer), own.is_global));
            nearest.map_or(peer, |own| own.address)
        };
        let logins = |session: Session| {
            Lifeline::logins(session, session.server.unwrap_or_else(|| nearest(session.client)))
        };
        let mut lifelines: Vec<_> = self.session.into_iter().flat_map(logins).collect();
        let mut add = |source, role, protocol: u8, [from, to]: [u32; 2], has_socket| {
            let probe =
                Probe::new(protocol.into(), (source, from), (nearest(source), to), has_socket);
            lifelines.push(Lifeline { source, role, probes: vec![probe] });
        };
        for gateway in self.gateways.get(networks::gateways)? {
            // Errors such as "packet too big".
            let protocol = if gateway.is_ipv4() { ICMP } else { ICMPV6 };
            add(gateway, "a gateway of this host", protocol, [NO_PORT; 2], false);
        }
        for server in dhcp::servers() {
            add(server, "this host's DHCP server", UDP, [67, 68], false);
        }
        for server in resolvers::remote() {
            add(server, "this host's resolver", UDP, [53, 50_000], true);
        }
        for &server in &self.fleet_servers {
            add(server, "the fleet's server", TCP, [6379, 50_000], true);
        }
        Ok(Lifelines { own, lifelines })
    }
}

pub struct Lifelines {
    own: BTreeSet<OwnAddress>,
    lifelines: Vec<Lifeline>,
}

impl Lifelines {
    /// What `policy` drops at any of `times`, when a timed allow entry has lapsed, or in the end.
    pub fn cut_by(&self, policy: &Policy, bulk: &[Cell], times: &[Time]) -> Vec<Cut> {
        let mut cuts: Vec<Cut> = Vec::new();
        for lifeline in &self.lifelines {
            let allowed_until = policy
                .listing(lifeline.source.into(), |index| bulk.get(index as usize))
                .allowed_until;
            let lapse = Some(allowed_until).filter(|&until| times.iter().any(|&time| time < until));
            let finite = times.iter().copied().chain(lapse).filter(|&time| time < IN_THE_END);
            for time in [IN_THE_END].into_iter().chain(finite) {
                let simulator = &mut Simulator::new(policy, bulk, SIZES);
                let Some(outcome) = lifeline.try_on(simulator, time) else { continue };
                let cut = Cut {
                    source: lifeline.source,
                    role: lifeline.role,
                    reason: outcome.reason,
                    rule: name_of(policy, outcome.rule),
                    is_enforced: !outcome.observed,
                    is_lasting: time == IN_THE_END,
                };
                if cut.is_worse_than(&cuts) {
                    cuts.push(cut);
                }
            }
        }
        cuts
    }

    /// What an entry for the whole fleet covers that it must not. This host's allowlist is no
    /// excuse, since the entry outlives it.
    pub fn covered_by(&self, list: List, network: Network) -> Option<String> {
        let mut lifelines = self.lifelines.iter().filter(|_| list == List::Deny);
        let covered = lifelines.find(|lifeline| network.contains(lifeline.source))?;
        Some(format!("{}, {}", covered.source, covered.role))
    }

    /// A warning for each network of this host that `denied` reaches into.
    pub fn own_networks_in(&self, denied: &[Network]) -> Vec<String> {
        let own: BTreeSet<_> =
            self.own.iter().filter(|own| own.is_global).map(|own| own.network).collect();
        let warning = |own: Network| {
            let entry = denied.iter().find(|entry| entry.overlaps(own))?;
            Some(format!(
                "{entry} cuts off neighbors on this host's own network {own}, such as a DHCP server or a resolver"
            ))
        };
        own.into_iter().filter_map(warning).collect()
    }
}
