//! The replies that describe traffic: `top`, `inspect` and `capture`.

use crate::{bans::Ban, history::Fate, overload::Overloaded};
use limiter_common::state::standing;
use limiter_geo::Whereabouts;
use limiter_policy::{
    clock::Timestamp,
    entry::{Entry, List},
    matcher::Protocol,
    name::Name,
    network::Network,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{hex::Hex, serde_as};
use std::net::IpAddr;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Flow {
    pub dropped_per_second: f64,
    pub would_drop_per_second: f64,
    pub passed_per_second: f64,
    /// Of all three together.
    #[serde(default)]
    pub bits_per_second: f64,
}

impl Flow {
    pub fn refused(self) -> f64 {
        self.dropped_per_second + self.would_drop_per_second
    }
}

/// A source or a subnet, under one rule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Talker {
    pub source: Network,
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    pub rule: Option<Name>,
    #[serde(flatten)]
    pub flow: Flow,
}

/// A destination address, under one rule.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    pub destination: IpAddr,
    pub rule: Option<Name>,
    pub protocol: Protocol,
    /// The ports that get at least a tenth of the destination's packets.
    pub ports: Vec<u16>,
    /// The commonest.
    pub reason: String,
    #[serde(flatten)]
    pub flow: Flow,
}

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Top {
    /// Always true: the rates come from samples.
    pub estimated: bool,
    pub window_seconds: f64,
    pub total: Flow,
    pub no_dominant_source: bool,
    /// The packets of strangers who have repeated one after a pause, while a flood makes that count.
    pub repeats: Flow,
    /// Strangers who are proven by returning a server's own cookie. It is counted, not estimated.
    pub server_cookies_per_second: f64,
    /// Challenges are counted, not estimated.
    pub challenges_sent_per_second: f64,
    pub challenges_answered_per_second: f64,
    /// The most refused, then the most passed.
    pub sources: Vec<Talker>,
    pub subnets: Vec<Talker>,
    pub targets: Vec<Target>,
    pub overloads: Vec<Overloaded>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Inspection {
    #[serde(flatten)]
    pub fate: Fate,
    pub address: IpAddr,
    pub source: Network,
    pub subnet: Network,
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    /// The list that settles its packets.
    pub list: Option<List>,
    pub entries: Vec<ListedEntry>,
    pub feeds: Vec<ListedFeed>,
    pub tier: Option<Name>,
    pub multiplier: u32,
    pub bans: Vec<Ban>,
    /// Also true for a source that is only proven.
    pub known: bool,
    /// Whether the source has completed a handshake, or returned a server's own cookie.
    pub proven: bool,
    /// Whether a TCP service has served it on separate occasions, within `remember`.
    #[serde(default)]
    pub returning: bool,
    /// The TCP services in trouble at which it is a busy source, such as `tcp/443`.
    #[serde(default)]
    pub busy_at: Vec<String>,
    /// Whether a recent sample shows it going before other strangers for repeating a packet.
    pub repeats: bool,
    /// The source's standing while it keeps to its usual rate.
    pub standing: Standing,
    /// Only a known source has one.
    pub usual_packets_per_second: Option<f64>,
    pub recent_drops: Vec<RecentDrops>,
    /// The longest wait under any rule, or on the denylist. None if waiting does not help.
    pub retry_after_seconds: Option<f64>,
    /// The rules that can match the address.
    pub rules: Vec<RuleBalance>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    Stranger,
    Known,
    Regular,
    Senior,
}
serde_plain::derive_display_from_serialize!(Standing);

impl From<standing::Standing> for Standing {
    fn from(standing: standing::Standing) -> Self {
        match standing {
            standing::Standing::Stranger | standing::Standing::Likely => Self::Stranger,
            standing::Standing::Known => Self::Known,
            standing::Standing::Regular => Self::Regular,
            standing::Standing::Senior => Self::Senior,
        }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedEntry {
    pub list: List,
    #[serde(flatten)]
    pub entry: Entry,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ListedFeed {
    pub feed: Name,
    pub action: Option<List>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RecentDrops {
    pub rule: Option<Name>,
    pub reason: String,
    /// Set if the packets passed, since their rule only observes.
    #[serde(default)]
    pub observed: bool,
    pub estimated_packets: u64,
    pub last: Timestamp,
}

/// What is left of a budget for this source.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Balance {
    pub tokens: Option<f64>,
    pub bytes: Option<f64>,
    /// None if waiting does not help.
    pub retry_after_seconds: Option<f64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SharedBalance {
    /// Whether the budget has just refused somebody.
    pub short: bool,
    /// The standing of the source's next packet.
    pub standing: Standing,
    #[serde(flatten)]
    pub balance: Balance,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RuleBalance {
    pub rule: Name,
    /// The source's own tokens, and the wait that satisfies all budgets and any ban.
    #[serde(flatten)]
    pub balance: Balance,
    pub subnet: Option<SharedBalance>,
    pub total: Option<SharedBalance>,
    pub established: Option<Balance>,
    /// Only under a rule with `max-connections`, which the source's tier has multiplied here.
    pub connections: Option<u64>,
    pub max_connections: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CaptureRequest {
    /// From the last reply. Without one, a new capture starts.
    pub capture: Option<u64>,
    pub source: Option<Network>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct CaptureBatch {
    pub capture: u64,
    pub frames: Vec<CapturedFrame>,
}

#[serde_as]
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct CapturedFrame {
    pub unix_microseconds: u64,
    pub interface: String,
    pub rule: Option<Name>,
    pub verdict: String,
    pub reason: String,
    pub length: u32,
    /// The start of an Ethernet frame.
    #[serde_as(as = "Hex")]
    #[schemars(with = "String")]
    pub bytes: Vec<u8>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TraceRequest {
    /// From the last reply. Without one, a new trace starts.
    pub trace: Option<u64>,
    /// A single address stands for its whole source.
    pub source: Network,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TraceBatch {
    pub trace: u64,
    pub packets: Vec<TracedPacket>,
    /// Those that came too fast to be shown.
    pub missed: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct TracedPacket {
    pub at: Timestamp,
    pub source: IpAddr,
    pub destination: IpAddr,
    /// As in `udp/53`.
    pub service: String,
    pub length: u32,
    pub verdict: String,
    pub rule: Option<Name>,
    pub reason: String,
    pub standing: Standing,
}
