//! Where a challenge or a rejection would do harm, or not arrive. XDP sends it straight back, past
//! this host's routes and firewall.

use crate::{
    chosen, ethtool,
    interface::{Framing, Interface},
    networks::{self, OwnAddress},
};
use anyhow::Result;
use ipnet::IpNet;
use limiter_policy::{
    config::{Config, XdpMode},
    errors::Fixable,
    name::{InterfaceName, InterfacePattern},
    network::Network,
    network_set::NetworkSet,
    reserved,
    rule::Overload,
    unanswered::Unanswered,
};
use std::{collections::BTreeSet, net::IpAddr};

/// Of each kind of network. Three times as many ranges fit in the program's table.
const MOST: usize = 500;

#[derive(Clone, Default)]
pub struct ReplyPaths {
    pub unanswered: Unanswered,
    /// What keeps replies from leaving an interface.
    pub obstacles: Vec<(InterfaceName, Fixable)>,
}

/// The result is empty if no reply can ever be sent.
pub fn find_paths(config: &Config, patterns: &[InterfacePattern]) -> Result<ReplyPaths> {
    let is_asked_for = config.rules.iter().any(|rule| rule.sends_replies());
    if !is_asked_for && !config.has_overload(Overload::Protect) {
        return Ok(ReplyPaths::default());
    }
    let strips_tags = |interface: &Interface| {
        // Generic XDP sends the frame's buffer back, and the stripped tag with it.
        interface.xdp.map_or(config.xdp_mode, |running| running.mode) != XdpMode::Generic
            && ethtool::offloads(&interface.name).is_some_and(|on| on.contains(&STRIPPING.into()))
    };
    let host = Host {
        interfaces: Interface::all()?,
        addresses: networks::own_addresses()?,
        private_routes: networks::private_routes()?,
    };
    let mut paths = host.find_paths(&chosen::names_among(patterns, &host.interfaces), strips_tags);
    // An overload does without its challenges, so only a rule's are worth a warning.
    paths.obstacles.retain(|_| is_asked_for);
    Ok(paths)
}

const STRIPPING: &str = "rx-vlan-hw-parse";

struct Host {
    interfaces: Vec<Interface>,
    addresses: BTreeSet<OwnAddress>,
    private_routes: BTreeSet<(Network, Option<u32>)>,
}

impl Host {
    fn find_paths(
        &self,
        names: &[InterfaceName],
        strips_tags: impl Fn(&Interface) -> bool,
    ) -> ReplyPaths {
        let indexes = |interface: &Interface| {
            Vec::from_iter(interface.and_above(&self.interfaces).iter().map(|it| it.index))
        };
        let (mut reached, mut untagged, mut obstacles) = (Vec::new(), Vec::new(), Vec::new());
        for interface in self.interfaces.iter().filter(|it| names.contains(&it.name)) {
            let name = &interface.name;
            reached.extend(indexes(interface));
            let mut vlans = interface.and_above(&self.interfaces).split_off(1);
            vlans.retain(|it| it.lower.is_some());
            if interface.framing != Framing::Ethernet {
                let problem = format!(
                    "{name} has no Ethernet header, so challenges and rejections cannot leave it, and none is sent"
                );
                obstacles.push((
                    name.clone(),
                    Fixable::new(problem, "filter the interface beneath it too, or for GRE and IPIP, only that one, with a [[tunnel]]"),
                ));
            } else if !vlans.is_empty() && strips_tags(interface) {
                let problem = format!(
                    "{name} strips VLAN tags before XDP, so challenges and rejections would leave \
                     untagged, and none is sent for this host's VLANs"
                );
                obstacles.push((
                    name.clone(),
                    Fixable::new(problem, format!("ethtool -K {name} rxvlan off")),
                ));
                untagged.extend(vlans.into_iter().flat_map(indexes));
            }
        }

        let own = || self.addresses.iter().filter(|own| own.is_global);
        let broadcasts = || own().filter_map(|own| broadcast(own.network)).take(MOST);
        let in_vlans = own().filter(|own| untagged.contains(&own.interface)).map(|own| own.network);
        let routes = self.private_routes.iter();
        let routed = routes.filter(|(_, index)| index.is_none_or(|index| reached.contains(&index)));
        let routed: NetworkSet = routed.map(|&(network, _)| network).take(MOST).collect();
        let unrouted = NetworkSet::from_iter(reserved::private()).without(&routed);
        let unanswered = Unanswered {
            sources: unrouted.address_ranges().chain(broadcasts().map(Into::into)).collect(),
            destinations: in_vlans.take(MOST / 2).chain(broadcasts()).collect(),
        };
        ReplyPaths { unanswered, obstacles }
    }
}

/// Networks of one or two addresses have none.
fn broadcast(network: Network) -> Option<Network> {
    match network.net() {
        IpNet::V4(network) if network.prefix_len() < 31 => {
            Some(IpAddr::V4(network.broadcast()).into())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vlan_above_a_bond_gets_no_replies_while_the_nic_strips_its_tags() {
        let interface = |name, index, controller, lower| Interface {
            controller,
            lower,
            ..Interface::made_up(name, index)
        };
        let address = |text: &str, interface| {
            let address = text.parse().unwrap();
            OwnAddress {
                address,
                network: Network::around(address, 24).unwrap(),
                interface,
                is_global: true,
            }
        };
        let host = Host {
            interfaces: vec![
                interface("eth0", 1, Some(2), None),
                interface("bond0", 2, None, None),
                interface("bond0.7", 3, None, Some(2)),
            ],
            addresses: [address("192.0.2.1", 2), address("198.51.100.1", 3)].into(),
            private_routes: BTreeSet::new(),
        };
        for strips in [false, true] {
            let ReplyPaths { unanswered, obstacles } =
                host.find_paths(&["eth0".parse().unwrap()], |_| strips);
            let is_unanswered = |own: &str| unanswered.destinations.contains(own.parse().unwrap());
            assert_eq!(["192.0.2.1", "198.51.100.1"].map(is_unanswered), [false, strips]);
            assert_eq!(
                obstacles.iter().any(|(_, it)| it.fix == "ethtool -K eth0 rxvlan off"),
                strips
            );
        }
    }
}
