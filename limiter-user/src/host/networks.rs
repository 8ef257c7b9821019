//! The networks that this host is on, and the routers that it sends through.

use super::netlink;
use crate::policy::network::Network;
use anyhow::{Context, Result};
use netlink_packet_route::{
    AddressFamily, RouteNetlinkMessage,
    address::{AddressAttribute, AddressMessage},
    route::{RouteAddress, RouteAttribute, RouteMessage, RouteVia},
};
use std::{
    collections::BTreeSet,
    net::IpAddr,
    ops::ControlFlow::{Break, Continue},
};

/// A full routing table takes seconds to read, and names the same few routers throughout.
const MAX_ROUTES: usize = 2000;

pub fn own() -> Result<Vec<Network>> {
    let mut networks = Vec::new();
    netlink::dump(RouteNetlinkMessage::GetAddress(AddressMessage::default()), |message| {
        if let RouteNetlinkMessage::NewAddress(message) = message {
            networks.extend(message.attributes.iter().filter_map(|attribute| match attribute {
                AddressAttribute::Address(address) | AddressAttribute::Local(address) => {
                    Network::around(*address, message.header.prefix_len)
                }
                _ => None,
            }));
        }
        Continue(())
    })
    .context("cannot list this host's addresses")?;
    Ok(networks)
}

pub fn gateways() -> Result<BTreeSet<IpAddr>> {
    let mut gateways = BTreeSet::new();
    for family in [AddressFamily::Inet, AddressFamily::Inet6] {
        let (mut request, mut routes) = (RouteMessage::default(), 0);
        request.header.address_family = family;
        netlink::dump(RouteNetlinkMessage::GetRoute(request), |message| {
            if let RouteNetlinkMessage::NewRoute(route) = message {
                collect(&route.attributes, &mut gateways);
            }
            routes += 1;
            if routes < MAX_ROUTES { Continue(()) } else { Break(()) }
        })
        .context("cannot list this host's routes")?;
    }
    Ok(gateways)
}

fn collect(attributes: &[RouteAttribute], gateways: &mut BTreeSet<IpAddr>) {
    for attribute in attributes {
        match attribute {
            RouteAttribute::Gateway(RouteAddress::Inet(v4)) => _ = gateways.insert((*v4).into()),
            RouteAttribute::Gateway(RouteAddress::Inet6(v6))
            | RouteAttribute::Via(RouteVia::Inet6(v6)) => _ = gateways.insert((*v6).into()),
            RouteAttribute::MultiPath(hops) => {
                hops.iter().for_each(|hop| collect(&hop.attributes, gateways))
            }
            _ => {}
        }
    }
}
