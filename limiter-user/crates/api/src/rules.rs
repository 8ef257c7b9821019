//! The requests and replies of `rule`.

use limiter_policy::{
    budget::Budget,
    clock::Timestamp,
    contents::{Pattern, TcpFlag},
    entry::Origin,
    feed::Member,
    matcher::{LengthRange, PortRange, Protocol, TtlRange, WindowRange},
    name::Name,
    network::Network,
    rule::{Action, Mode, Overload, Rule},
    units::{Period, Rate},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct AddRule {
    /// any, tcp, tcp-syn, udp, icmp, icmp-echo, fragment, or a number
    #[arg(long)]
    pub protocol: Option<Protocol>,
    /// Destination ports, such as 53,5300-5399
    #[arg(long, value_delimiter = ',')]
    pub ports: Option<Vec<PortRange>>,
    /// Source ports, such as 123,1900
    #[arg(long, value_delimiter = ',', value_name = "PORTS")]
    pub source_ports: Option<Vec<PortRange>>,
    /// Destination networks
    #[arg(long, value_delimiter = ',', value_name = "NET")]
    pub to: Option<Vec<Network>>,
    /// Source networks, @feed, country:NO or asn:64500
    #[arg(long, value_delimiter = ',', value_name = "NET")]
    pub from: Option<Vec<Member>>,
    /// TTLs or hop limits, such as 200-255
    #[arg(long, value_delimiter = ',')]
    pub ttl: Option<Vec<TtlRange>>,
    /// Bytes of IP packet, such as 53,1400-1500
    #[arg(long, value_delimiter = ',')]
    pub length: Option<Vec<LengthRange>>,
    /// Bytes after the TCP or UDP header, such as 0:ffffffff54
    #[arg(long, value_name = "OFFSET:HEX")]
    pub payload: Option<Pattern>,
    /// Flags that must be set or clear, such as 'syn,!ack'
    #[arg(long, value_delimiter = ',', value_name = "FLAGS")]
    pub tcp_flags: Option<Vec<TcpFlag>>,
    /// TCP windows, before scaling
    #[arg(long, value_delimiter = ',', value_name = "WINDOW")]
    pub tcp_window: Option<Vec<WindowRange>>,
    /// Leave out the conversations that this host, or one behind it, began
    #[arg(long)]
    #[serde(default)]
    pub unsolicited: bool,
    /// [default: limit]
    #[arg(long)]
    pub action: Option<Action>,
    /// [default: enforce]
    #[arg(long)]
    pub mode: Option<Mode>,
    /// The budget of each source, such as 200/s
    #[arg(long)]
    pub rate: Option<Rate>,
    /// The budget of all sources together
    #[arg(long, value_name = "RATE")]
    pub total: Option<Rate>,
    /// The open TCP connections that one source may hold
    #[arg(long, value_name = "N")]
    pub max_connections: Option<std::num::NonZeroU32>,
    /// What to do when its packets find no room [default: as the rules behind it say]
    #[arg(long)]
    pub overload: Option<Overload>,
    /// Keep the later rules from applying to its packets. With no budget and `--overload off`, that exempts them
    #[arg(long)]
    #[serde(default)]
    pub instead: bool,
    /// Lapse after this long, such as 1h
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "for")]
    pub duration: Option<Period>,
    /// Add the rule even if it cuts off your own SSH address, a gateway or a resolver
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
    /// On every host of the fleet
    #[arg(long)]
    #[serde(default)]
    pub fleet: bool,
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct RemoveRule {
    /// Succeed if the rule is not there
    #[arg(long)]
    #[serde(default)]
    pub if_present: bool,
    /// On every host of the fleet
    #[arg(long)]
    #[serde(default)]
    pub fleet: bool,
}

impl AddRule {
    pub fn into_rule(self, name: Name) -> Rule {
        let budget = |rate| Budget { rate: Some(rate), ..Budget::default() };
        Rule {
            mode: self.mode.unwrap_or_default(),
            protocol: self.protocol.unwrap_or_default(),
            ports: self.ports,
            source_ports: self.source_ports,
            to: self.to,
            from: self.from,
            ttl: self.ttl,
            length: self.length,
            payload: self.payload,
            tcp_flags: self.tcp_flags,
            tcp_window: self.tcp_window,
            unsolicited: self.unsolicited,
            action: self.action,
            per_source: self.rate.map(budget),
            total: self.total.map(budget),
            max_connections: self.max_connections,
            overload: self.overload,
            ..Rule::named(name)
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Rules {
    /// In the order in which they are tried.
    pub rules: Vec<ListedRule>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedRule {
    pub name: Name,
    pub origin: Origin,
    pub expires: Option<Timestamp>,
    /// Set if what the rule lets through still meets the rules behind it.
    pub only_takes_away: bool,
    pub rule: Rule,
}
