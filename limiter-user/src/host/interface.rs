//! Network interfaces.

use super::netlink;
use crate::{
    datapath::Attached,
    policy::{config::XdpMode, name::InterfaceName},
};
use anyhow::{Context, Result};
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{LinkAttribute, LinkLayerType, LinkMessage, LinkXdp},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: InterfaceName,
    pub index: u32,
    pub mtu: u32,
    pub has_ethernet: bool,
    pub xdp: Option<Attached>,
}

impl Interface {
    pub fn all() -> Result<Vec<Self>> {
        let mut interfaces = Vec::new();
        netlink::dump(RouteNetlinkMessage::GetLink(LinkMessage::default()), |message| {
            if let RouteNetlinkMessage::NewLink(link) = message {
                interfaces.extend(Self::from_message(link));
            }
            std::ops::ControlFlow::Continue(())
        })
        .context("cannot list the network interfaces")?;
        Ok(interfaces)
    }

    fn from_message(link: LinkMessage) -> Option<Self> {
        let (mut name, mut mtu, mut xdp) = (None, 0, None);
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(text) => name = text.parse().ok(),
                LinkAttribute::Mtu(bytes) => mtu = bytes,
                LinkAttribute::Xdp(facts) => xdp = facts.iter().find_map(attached),
                _ => {}
            }
        }
        let has_ethernet =
            matches!(link.header.link_layer_type, LinkLayerType::Ether | LinkLayerType::Loopback);
        Some(Self { name: name?, index: link.header.index, mtu, has_ethernet, xdp })
    }
}

fn attached(fact: &LinkXdp) -> Option<Attached> {
    match *fact {
        LinkXdp::DrvProgId(program_id) => Some(Attached { mode: XdpMode::Native, program_id }),
        LinkXdp::SkbProgId(program_id) => Some(Attached { mode: XdpMode::Generic, program_id }),
        _ => None,
    }
}

/// Calls `changed` from a thread whenever an interface comes, goes or changes.
pub fn watch(changed: impl Fn() + Send + 'static) -> Result<()> {
    let socket = netlink::subscribe_to_links().context("cannot watch the network interfaces")?;
    std::thread::spawn(move || {
        loop {
            // The one error to expect is an overflow, which means that something changed too.
            socket.recv_from_full().ok();
            changed();
        }
    });
    Ok(())
}
