//! The networks that this host is on, and the routers that it sends through.

use crate::netlink::{self, Attributes, Request};
use anyhow::{Context, Result};
use limiter_policy::{network::Network, reserved};
use std::{collections::BTreeSet, net::IpAddr};

/// The fixed parts of the messages: `struct ifaddrmsg`, `rtmsg`, `rtnexthop` and `nhmsg`.
const ADDRESS_HEADER_LEN: usize = 8;
const ROUTE_HEADER_LEN: usize = 12;
const HOP_HEADER_LEN: usize = 8;
const NEXTHOP_HEADER_LEN: usize = 8;
const RTA_VIA: u16 = 18;
const RTM_GETNEXTHOP: u16 = 106;
const NHA_GATEWAY: u16 = 6;

/// An address of this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnAddress {
    pub address: IpAddr,
    /// The network that it makes the host part of. On a point-to-point link, the peer's.
    pub network: Network,
    pub interface: u32,
    /// False for loopback and link-local addresses.
    pub is_global: bool,
}

impl OwnAddress {
    fn read(message: &[u8]) -> Option<Self> {
        let [_, prefix_len, _, scope, index @ ..] = *message.first_chunk::<ADDRESS_HEADER_LEN>()?;
        let attributes = Attributes::after(ADDRESS_HEADER_LEN, message);
        let address = |kind| attributes.get(kind).and_then(netlink::address);
        Some(Self {
            address: address(libc::IFA_LOCAL).or(address(libc::IFA_ADDRESS))?,
            network: Network::around(address(libc::IFA_ADDRESS)?, prefix_len)?,
            interface: u32::from_ne_bytes(index),
            is_global: scope == libc::RT_SCOPE_UNIVERSE,
        })
    }
}

pub fn own_addresses() -> Result<BTreeSet<OwnAddress>> {
    let mut addresses = BTreeSet::new();
    Request::route(libc::RTM_GETADDR, &[0; ADDRESS_HEADER_LEN])
        .dump(|message| addresses.extend(OwnAddress::read(message)))
        .context("cannot list this host's addresses")?;
    Ok(addresses)
}

fn each_route(mut visit: impl FnMut(&[u8])) -> Result<()> {
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut header = [0; ROUTE_HEADER_LEN];
        header[0] = family as u8;
        Request::route(libc::RTM_GETROUTE, &header)
            .dump(&mut visit)
            .context("cannot list this host's routes")?;
    }
    Ok(())
}

/// Each route into a private range, with its interface if it has only one.
pub fn private_routes() -> Result<BTreeSet<(Network, Option<u32>)>> {
    let private: Vec<_> = reserved::private().collect();
    let read = |route: &[u8]| {
        let [_, prefix_len, .., kind] = *route.first_chunk::<8>()?;
        let attributes = Attributes::after(ROUTE_HEADER_LEN, route);
        let network =
            Network::around(netlink::address(attributes.get(libc::RTA_DST)?)?, prefix_len)?;
        // A VPN's two halves of the internet stand for a default route.
        let is_private = private.iter().any(|range| range.net().contains(&network.net()));
        (kind == libc::RTN_UNICAST && is_private)
            .then(|| (network, attributes.number(libc::RTA_OIF)))
    };
    let mut routes = BTreeSet::new();
    each_route(|route| routes.extend(read(route)))?;
    Ok(routes)
}

/// The gateways of every route in every table.
pub fn gateways() -> Result<BTreeSet<IpAddr>> {
    let mut gateways = BTreeSet::new();
    each_route(|route| collect(Attributes::after(ROUTE_HEADER_LEN, route), &mut gateways))?;
    // Routing daemons keep their gateways in objects of their own, which routes only point to.
    Request::route(RTM_GETNEXTHOP, &[0; NEXTHOP_HEADER_LEN])
        .dump(|nexthop| {
            let gateway = Attributes::after(NEXTHOP_HEADER_LEN, nexthop).get(NHA_GATEWAY);
            gateways.extend(gateway.and_then(netlink::address));
        })
        .context("cannot list this host's next hops")?;
    Ok(gateways)
}

fn collect(route: Attributes, gateways: &mut BTreeSet<IpAddr>) {
    // A gateway of the other family follows two bytes that name that family.
    let gateway = route.get(libc::RTA_GATEWAY).or_else(|| route.get(RTA_VIA)?.get(2..));
    gateways.extend(gateway.and_then(netlink::address));
    let mut hops = route.get(libc::RTA_MULTIPATH).unwrap_or_default();
    while let Some(&len) = hops.first_chunk()
        && let Some((hop, rest)) =
            hops.split_at_checked(usize::from(u16::from_ne_bytes(len)).max(HOP_HEADER_LEN))
    {
        collect(Attributes::after(HOP_HEADER_LEN, hop), gateways);
        hops = rest;
    }
}
