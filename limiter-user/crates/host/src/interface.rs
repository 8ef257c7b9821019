//! Network interfaces.

use crate::{
    far_end::FarEnd,
    netlink::{self, Attributes, Request},
};
use anyhow::{Context, Result, ensure};
use limiter_policy::{config::XdpMode, errors::Fixable, name::InterfaceName};
use std::{collections::BTreeMap, time::Duration};

/// The fixed part of a link message, `struct ifinfomsg`.
const LINK_HEADER: [u8; 16] = [0; 16];
const IFLA_XDP_DRV_PROG_ID: u16 = 5;
const IFLA_XDP_SKB_PROG_ID: u16 = 6;
const ARPHRD_RAWIP: u16 = 519;
const ARPHRD_IP6GRE: u16 = 823;
/// On a container host links change all the time, so changes are taken in batches.
const BATCH: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    pub name: InterfaceName,
    pub index: u32,
    pub mtu: u32,
    pub is_up: bool,
    pub framing: Framing,
    /// What `ip link add … type` calls it. Empty for a physical NIC.
    pub kind: String,
    /// The index of the bond or bridge that it belongs to.
    pub controller: Option<u32>,
    /// For a VLAN, the index of the interface that carries it.
    pub lower: Option<u32>,
    /// For a tunnel's device with one fixed peer.
    pub far_end: Option<FarEnd>,
    pub xdp: Option<Attached>,
}

/// The XDP program that an interface runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attached {
    pub mode: XdpMode,
    pub program_id: u32,
}

/// What comes before the IP header.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Ethernet,
    BareIp,
    Other,
}

impl Interface {
    pub fn is_bridge(&self) -> bool {
        ["bridge", "openvswitch"].contains(&self.kind.as_str())
    }

    /// The program would take every packet of another link to be malformed.
    pub fn check_framing(&self) -> Result<()> {
        ensure!(
            self.framing != Framing::Other,
            Fixable::new(
                format!("{} carries neither Ethernet nor bare IP", self.name),
                "the interface beneath it"
            )
        );
        Ok(())
    }

    /// Itself, and the bonds, bridges and VLANs among `all` that its packets can go on to.
    pub fn and_above<'a>(&'a self, all: &'a [Self]) -> Vec<&'a Self> {
        let mut found = vec![self];
        let mut rest: Vec<_> = all.iter().filter(|it| it.index != self.index).collect();
        let mut next = 0;
        while let Some(&below) = found.get(next) {
            found.extend(rest.extract_if(.., |it| {
                below.controller == Some(it.index) || it.lower == Some(below.index)
            }));
            next += 1;
        }
        found
    }

    /// Gives `None` only if the kernel says that there is no such interface.
    pub fn named(name: &InterfaceName) -> Result<Option<Self>> {
        let wanted = netlink::attribute(libc::IFLA_IFNAME, format!("{name}\0").as_bytes());
        match Request::route(libc::RTM_GETLINK, &[&LINK_HEADER[..], &wanted].concat()).get() {
            // The kernel also answers for an interface that has it as an alternative name.
            Ok(message) => Ok(Self::read(&message).filter(|found| found.name == *name)),
            Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(None),
            Err(error) => Err(error).with_context(|| format!("cannot ask the kernel about {name}")),
        }
    }

    pub fn all() -> Result<Vec<Self>> {
        let mut by_index = BTreeMap::new();
        Request::route(libc::RTM_GETLINK, &LINK_HEADER)
            .dump(|message| by_index.extend(Self::read(message).map(|link| (link.index, link))))
            .context("cannot list the network interfaces")?;
        Ok(by_index.into_values().collect())
    }

    fn read(message: &[u8]) -> Option<Self> {
        let [_, link_type] = bytemuck::cast::<[u8; 4], [u16; 2]>(*message.first_chunk()?);
        let [_, index, flags, _] = bytemuck::cast::<[u8; 16], [u32; 4]>(*message.first_chunk()?);
        let attributes = Attributes::after(LINK_HEADER.len(), message);
        let attached = |mode, kind| {
            Some(Attached { mode, program_id: attributes.nested(libc::IFLA_XDP).number(kind)? })
        };
        let kind = attributes.nested(libc::IFLA_LINKINFO).text(libc::IFLA_INFO_KIND);
        Some(Self {
            name: attributes.text(libc::IFLA_IFNAME)?.parse().ok()?,
            index,
            mtu: attributes.number(libc::IFLA_MTU).unwrap_or(0),
            is_up: flags & libc::IFF_UP as u32 != 0,
            framing: match link_type {
                libc::ARPHRD_ETHER | libc::ARPHRD_LOOPBACK => Framing::Ethernet,
                libc::ARPHRD_NONE | libc::ARPHRD_PPP | ARPHRD_RAWIP => Framing::BareIp,
                libc::ARPHRD_TUNNEL | libc::ARPHRD_TUNNEL6 | libc::ARPHRD_SIT => Framing::BareIp,
                // Without one fixed peer, a GRE device's frames begin with the outer headers.
                libc::ARPHRD_IPGRE | ARPHRD_IP6GRE if flags & libc::IFF_POINTOPOINT as u32 != 0 => {
                    Framing::BareIp
                }
                _ => Framing::Other,
            },
            kind: kind.unwrap_or_default().to_owned(),
            controller: attributes.number(libc::IFLA_MASTER),
            lower: attributes.number(libc::IFLA_LINK).filter(|_| kind == Some("vlan")),
            far_end: FarEnd::read(attributes.nested(libc::IFLA_LINKINFO)),
            xdp: attached(XdpMode::Native, IFLA_XDP_DRV_PROG_ID)
                .or(attached(XdpMode::Generic, IFLA_XDP_SKB_PROG_ID)),
        })
    }
}

#[cfg(test)]
impl Interface {
    /// An Ethernet interface that is up.
    pub fn made_up(name: &str, index: u32) -> Self {
        Self {
            name: name.parse().unwrap(),
            index,
            mtu: 1500,
            is_up: true,
            framing: Framing::Ethernet,
            kind: String::new(),
            controller: None,
            lower: None,
            far_end: None,
            xdp: None,
        }
    }
}

/// Calls `changed` from a thread after interfaces have come, gone or changed.
pub fn watch(changed: impl Fn() + Send + 'static) -> Result<()> {
    let socket = netlink::subscribe_to_links().context("cannot watch the network interfaces")?;
    let discard = move |flags| socket.recv(&mut &mut [0; 1][..], flags);
    std::thread::spawn(move || {
        loop {
            // The one error to expect is an overflow, which means that something changed too.
            discard(0).ok();
            while discard(libc::MSG_DONTWAIT).is_ok() {}
            changed();
            std::thread::sleep(BATCH);
        }
    });
    Ok(())
}
