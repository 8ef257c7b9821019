//! The values that a rule matches packets on.

use anyhow::{Context, Error, Result, ensure};
use limiter_common::wire::packet::{ICMP, ICMPV6, PROTOCOLS_WITH_PORTS, TCP, UDP, kind};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// TOML lets ports and protocols be written with or without quotes.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a number or a string")]
enum Written {
    Number(i64),
    Text(String),
}

impl Written {
    fn text(self) -> String {
        match self {
            Self::Number(number) => number.to_string(),
            Self::Text(text) => text.trim().to_lowercase(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub enum Protocol {
    #[default]
    Any,
    TcpSyn,
    Icmp,
    IcmpEcho,
    Fragment,
    Number(u8),
}

impl Protocol {
    const NAMED: [(&str, Self); 7] = [
        ("any", Self::Any),
        ("tcp", Self::Number(TCP)),
        ("tcp-syn", Self::TcpSyn),
        ("udp", Self::Number(UDP)),
        ("icmp", Self::Icmp),
        ("icmp-echo", Self::IcmpEcho),
        ("fragment", Self::Fragment),
    ];

    /// Whether packets of this [`kind`] belong to the protocol.
    pub fn covers(self, packet_kind: u32) -> bool {
        let number = match packet_kind {
            kind::TCP_SYN => TCP,
            kind::ECHO_V4 => ICMP,
            kind::ECHO_V6 => ICMPV6,
            plain_or_fragment => plain_or_fragment as u8,
        };
        match self {
            Self::Any => true,
            Self::TcpSyn => packet_kind == kind::TCP_SYN,
            Self::Icmp => number == ICMP || number == ICMPV6,
            Self::IcmpEcho => matches!(packet_kind, kind::ECHO_V4 | kind::ECHO_V6),
            Self::Fragment => (kind::LATER_FRAGMENT..kind::TCP_SYN).contains(&packet_kind),
            Self::Number(own) => number == own,
        }
    }

    pub fn has_ports(self) -> bool {
        self == Self::TcpSyn
            || PROTOCOLS_WITH_PORTS.iter().any(|&number| self.covers(number.into()))
    }
}

impl TryFrom<Written> for Protocol {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        let text = written.text();
        let named = Self::NAMED.iter().find(|(name, _)| *name == text).map(|&(_, named)| named);
        named.or_else(|| text.parse().ok().map(Self::Number)).with_context(|| {
            let names = Self::NAMED.map(|(name, _)| name).join(", ");
            format!("`{text}` is not a protocol; use {names}, or a number up to 255")
        })
    }
}

impl From<Protocol> for Written {
    fn from(protocol: Protocol) -> Self {
        match (Protocol::NAMED.iter().find(|(_, named)| *named == protocol), protocol) {
            (None, Protocol::Number(number)) => Self::Number(number.into()),
            (named, _) => Self::Text(named.map_or("any", |(name, _)| name).to_owned()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub struct PortRange {
    first: u16,
    last: u16,
}

impl PortRange {
    pub fn ports(self) -> RangeInclusive<usize> {
        self.first.into()..=self.last.into()
    }
}

impl TryFrom<Written> for PortRange {
    type Error = Error;

    fn try_from(written: Written) -> Result<Self> {
        let text = written.text();
        let (first, last) = text.split_once(['-', ':', '–']).unwrap_or((&text, &text));
        let port = |part: &str| {
            let port = part.trim().parse().ok();
            port.with_context(|| {
                format!("`{text}` is not a port, or a range such as \"5300-5399\"")
            })
        };
        let first = port(first)?;
        let last = port(last)?;
        ensure!(first <= last, "the port range `{text}` runs backwards");
        Ok(Self { first, last })
    }
}

impl From<PortRange> for Written {
    fn from(PortRange { first, last }: PortRange) -> Self {
        if first == last {
            Self::Number(first.into())
        } else {
            Self::Text(format!("{first}-{last}"))
        }
    }
}
