//! Network interfaces.

use super::netlink;
use crate::{
    datapath::Attached,
    policy::{config::XdpMode, name::InterfaceName},
};
use anyhow::{Context, Result, ensure};
use netlink_packet_route::{
    RouteNetlinkMessage,
    link::{LinkAttribute, LinkLayerType, LinkMessage, LinkXdp},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: InterfaceName,
    pub index: u32,
    pub mtu: u32,
    pub framing: Framing,
    /// The index of the bond or bridge that it belongs to.
    pub controller: Option<u32>,
    pub xdp: Option<Attached>,
}

/// What comes before the IP header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Ethernet,
    BareIp,
    Other,
}

impl Interface {
    /// The program would take every packet of such a link to be malformed.
    pub fn check_framing(&self) -> Result<()> {
        ensure!(
            self.framing != Framing::Other,
            "{} carries neither Ethernet nor bare IP\n  try: the interface beneath it",
            self.name
        );
        Ok(())
    }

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
        let (mut name, mut mtu, mut controller, mut xdp) = (None, 0, None, None);
        for attribute in link.attributes {
            match attribute {
                LinkAttribute::IfName(text) => name = text.parse().ok(),
                LinkAttribute::Controller(index) => controller = Some(index),
                LinkAttribute::Mtu(bytes) => mtu = bytes,
                LinkAttribute::Xdp(facts) => xdp = facts.iter().find_map(attached),
                _ => {}
            }
        }
        let framing = match link.header.link_layer_type {
            LinkLayerType::Ether | LinkLayerType::Loopback => Framing::Ethernet,
            LinkLayerType::None | LinkLayerType::Ppp | LinkLayerType::Rawip => Framing::BareIp,
            _ => Framing::Other,
        };
        Some(Self { name: name?, index: link.header.index, mtu, framing, controller, xdp })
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

/// A name that matches nothing, with none that does, is more likely a slip than a late device.
pub fn require_one(names: &[InterfaceName]) -> Result<()> {
    let present = Interface::all()?;
    let list = |names: Vec<&str>| names.join(", ");
    ensure!(
        present.iter().any(|interface| names.contains(&interface.name)),
        "there is no interface named {}\n  this host has: {}",
        list(names.iter().map(|name| &**name).collect()),
        list(present.iter().map(|interface| &*interface.name).collect())
    );
    Ok(())
}
