//! The `[[tunnel]]` tables.

use crate::network::Network;
use limiter_common::wire::tunnel::TunnelKind;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::num::NonZeroU16;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Tunnel {
    pub kind: Kind,
    /// Only packets from these networks are read inside.
    pub peers: Vec<Network>,
    /// For the kinds that use UDP. The default is the kind's usual one.
    pub port: Option<NonZeroU16>,
    /// Which way challenges and rejections go.
    #[serde(default)]
    pub replies: Replies,
}

impl Tunnel {
    /// `None` for the kinds that do not use UDP.
    pub fn udp_port(&self) -> Option<u16> {
        let usual = self.kind.usual_ports().first()?;
        Some(self.port.map_or(*usual, NonZeroU16::get))
    }

    /// Whether a packet could belong to both.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.udp_port() == other.udp_port()
            && (self.kind == other.kind || self.udp_port().is_some())
            && self.peers.iter().any(|own| other.peers.iter().any(|peer| peer.overlaps(*own)))
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
#[schemars(rename = "TunnelKind")]
pub enum Kind {
    Gre,
    /// IPv4 or IPv6 in either.
    Ipip,
    Vxlan,
    Geneve,
    Gue,
}
serde_plain::derive_display_from_serialize!(Kind);

impl Kind {
    pub const ALL: [Self; 5] = [Self::Gre, Self::Ipip, Self::Vxlan, Self::Geneve, Self::Gue];

    pub fn on_the_wire(self) -> TunnelKind {
        match self {
            Self::Gre => TunnelKind::Gre,
            Self::Ipip => TunnelKind::IpInIp,
            Self::Vxlan => TunnelKind::Vxlan,
            Self::Geneve => TunnelKind::Geneve,
            Self::Gue => TunnelKind::Gue,
        }
    }

    /// The first is the default. Linux, Flannel and Cilium use the second for VXLAN, and
    /// the third is that of VXLAN-GPE.
    pub fn usual_ports(self) -> &'static [u16] {
        match self {
            Self::Gre | Self::Ipip => &[],
            Self::Vxlan => &[4789, 8472, 4790],
            Self::Geneve => &[6081],
            Self::Gue => &[6080],
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Replies {
    /// Back through the tunnel.
    #[default]
    Tunnel,
    /// Bare, by the link that the packet came from.
    Direct,
}
