//! The configuration as a whole.

use crate::{
    entry::List,
    feed::{Feed, Member, Tier},
    fleet::FleetConfig,
    grouping::{Grouping, Lengths, Nat64Prefix},
    name::{InterfacePattern, Name},
    network::Network,
    notify::Notify,
    place::Place,
    rule::{Mode, Overload, Rule},
    tunnel::Tunnel,
    units::{Bandwidth, Rate, Retention},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::LazyLock,
};

pub const DEFAULT_PATH: &str = "/etc/limiter/limiter.toml";
const DEFAULT_SOCKET: &str = "/run/limiter/limiter.sock";
pub const DISPLACED: &str =
    "its rules replace the built-in ones; builtin = true keeps those behind them";
pub const BUILTIN_POLICY: &str = include_str!("builtin.toml");

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields, default)]
pub struct Config {
    /// Where to filter.
    pub interfaces: Vec<InterfacePattern>,
    /// "observe" counts what would be dropped, and drops nothing.
    pub mode: Mode,
    /// What to do when a service or the host gets more than it can take.
    pub overload: Overload,
    /// Puts the built-in rules behind yours. The default is true only if you have none.
    pub builtin: Option<bool>,
    /// For how long returning clients and the history are kept.
    pub remember: Retention,
    /// Never limited or denied.
    pub allow: Vec<Network>,
    /// Always dropped.
    pub deny: Vec<Network>,
    /// Databases in MaxMind's format, for `country:` and `asn:`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub geo: Vec<PathBuf>,
    /// Sizes the tables.
    pub max_sources: u32,
    /// The most challenges that this host sends.
    pub challenge_rate: Rate,
    /// Of the uplink. The default is what each interface reports.
    pub link_speed: Option<Bandwidth>,
    pub xdp_mode: XdpMode,
    /// What SIGTERM does to the filter.
    pub on_stop: OnStop,
    /// A pinned XDP program, which gets every packet that passes.
    pub next_program: Option<PathBuf>,
    /// Where changes and what the daemon has learned are stored.
    pub state_dir: PathBuf,
    /// A folder on a BPF file system.
    pub pin_dir: PathBuf,
    /// Serves /metrics and /healthz.
    pub metrics: SocketAddr,
    /// The control socket.
    pub socket: PathBuf,
    /// May use the control socket, beside root.
    pub socket_group: Option<String>,
    /// What counts as one source.
    pub source_prefix: Prefixes,
    /// What counts as one subnet.
    pub subnet_prefix: Prefixes,
    /// Addresses in this prefix are grouped like the IPv4 addresses that they stand for.
    pub nat64_prefix: Option<Nat64Prefix>,
    pub fleet: Option<FleetConfig>,
    /// The first rule that matches applies. A packet that matches none passes.
    #[serde(rename = "rule")]
    pub rules: Vec<Rule>,
    #[serde(rename = "tier", skip_serializing_if = "Vec::is_empty")]
    pub tiers: Vec<Tier>,
    #[serde(rename = "feed", skip_serializing_if = "Vec::is_empty")]
    pub feeds: Vec<Feed>,
    /// For a tunnel's packets, everything else applies to the packet inside.
    #[serde(rename = "tunnel", skip_serializing_if = "Vec::is_empty")]
    pub tunnels: Vec<Tunnel>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notify: Vec<Notify>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            interfaces: Vec::new(),
            mode: Mode::Enforce,
            overload: Overload::Protect,
            builtin: None,
            remember: Retention::WEEK,
            allow: Vec::new(),
            deny: Vec::new(),
            geo: Vec::new(),
            max_sources: 1_000_000,
            challenge_rate: Rate::each_second(5_000_000),
            link_speed: None,
            xdp_mode: XdpMode::Auto,
            on_stop: OnStop::Detach,
            next_program: None,
            state_dir: "/var/lib/limiter".into(),
            pin_dir: "/sys/fs/bpf/limiter".into(),
            metrics: ([127, 0, 0, 1], 9480).into(),
            socket: DEFAULT_SOCKET.into(),
            socket_group: None,
            source_prefix: Prefixes::of(Prefixes::SOURCE),
            subnet_prefix: Prefixes::of(Prefixes::SUBNET),
            nat64_prefix: None,
            fleet: None,
            rules: Vec::new(),
            tiers: Vec::new(),
            feeds: Vec::new(),
            tunnels: Vec::new(),
            notify: Vec::new(),
        }
    }
}

pub fn builtin_rules() -> &'static [Rule] {
    static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
        toml::from_str::<Config>(BUILTIN_POLICY).expect("a test reads the built-in policy").rules
    });
    &RULES
}

/// The file that was named, or else the default one if it exists.
pub fn path_or_default(named: Option<PathBuf>) -> Option<PathBuf> {
    named.or_else(|| Some(PathBuf::from(DEFAULT_PATH)).filter(|path| path.exists()))
}

impl Config {
    /// Whether any packet may have `overload` set to this.
    pub fn has_overload(&self, wanted: Overload) -> bool {
        self.overload == wanted || self.rules.iter().any(|rule| rule.overload == Some(wanted))
    }

    pub fn seeks_overload(&self) -> bool {
        self.has_overload(Overload::Protect) || self.has_overload(Overload::Report)
    }

    pub fn wants_builtin_rules(&self) -> bool {
        self.builtin.unwrap_or(self.rules.is_empty())
    }

    /// Whether its own rules have taken the built-in ones away, and nothing says that this is meant.
    pub fn displaces_builtin_rules(&self) -> bool {
        self.builtin.is_none() && !self.rules.is_empty() && !self.rules.ends_with(builtin_rules())
    }

    /// The result spells out all of its rules.
    pub fn with_builtin_rules(mut self) -> Self {
        if self.wants_builtin_rules() {
            self.rules.extend_from_slice(builtin_rules());
            self.builtin = None;
        }
        self
    }

    /// The prefix lengths of one source, for IPv4 and IPv6.
    pub fn source_lengths(&self) -> [u8; 2] {
        self.source_prefix.or(Prefixes::SOURCE)
    }

    pub fn subnet_lengths(&self) -> [u8; 2] {
        self.subnet_prefix.or(Prefixes::SUBNET)
    }

    pub fn grouping(&self) -> Grouping {
        let [v4, v6] = [0, 1].map(|family| Lengths {
            source: self.source_lengths()[family],
            subnet: self.subnet_lengths()[family],
        });
        Grouping { v4, v6, nat64: self.nat64_prefix }
    }

    /// The network that counts as one source.
    pub fn source_of(&self, address: IpAddr) -> Network {
        self.grouping().source_of(address)
    }

    pub fn subnet_of(&self, address: IpAddr) -> Network {
        self.grouping().subnet_of(address)
    }

    pub fn list(&self, list: List) -> &[Network] {
        match list {
            List::Allow => &self.allow,
            List::Deny => &self.deny,
        }
    }

    /// All that rules and tiers name as sources.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        let in_rules = self.rules.iter().flat_map(|rule| rule.from.iter().flatten());
        in_rules.chain(self.tiers.iter().flat_map(|tier| &tier.networks))
    }

    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.members().filter_map(Member::place)
    }

    pub fn rule(&self, name: &Name) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.name == *name)
    }

    /// The keys whose change takes a restart, among those in which `other` differs.
    pub fn fixed_keys_changed_in(&self, other: &Self) -> Vec<&'static str> {
        let keys = [
            ("max-sources", self.max_sources != other.max_sources),
            ("xdp-mode", self.xdp_mode != other.xdp_mode),
            ("state-dir", self.state_dir != other.state_dir),
            ("pin-dir", self.pin_dir != other.pin_dir),
            ("metrics", self.metrics != other.metrics),
            ("fleet", self.fleet != other.fleet),
            ("socket", self.socket != other.socket),
            ("socket-group", self.socket_group != other.socket_group),
        ];
        keys.into_iter().filter_map(|(key, changed)| changed.then_some(key)).collect()
    }
}

/// A prefix length for each family. Either may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "lengths such as { v4 = 32, v6 = 64 }")]
pub struct Prefixes {
    v4: Option<u8>,
    v6: Option<u8>,
}

impl Prefixes {
    const SOURCE: [u8; 2] = [32, 64];
    const SUBNET: [u8; 2] = [24, 48];

    fn of([v4, v6]: [u8; 2]) -> Self {
        Self { v4: Some(v4), v6: Some(v6) }
    }

    fn or(self, [v4, v6]: [u8; 2]) -> [u8; 2] {
        [self.v4.unwrap_or(v4), self.v6.unwrap_or(v6)]
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum XdpMode {
    Auto,
    Native,
    Generic,
}
serde_plain::derive_display_from_serialize!(XdpMode);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum OnStop {
    /// Take the filter off.
    Detach,
    /// Leave the filter on for the next daemon.
    Keep,
}
