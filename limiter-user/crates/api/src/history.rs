//! What has happened on this host: to one source, and to all traffic.

use limiter_policy::{clock::Timestamp, name::Name, network::Network, units::Period};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Dropped {
    No,
    Maybe,
    Yes,
}

/// Whether limiter has dropped a source's packets.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Fate {
    pub dropped: Dropped,
    /// The answer, in one sentence.
    pub answer: String,
    /// How far back the answer reaches.
    pub since: Timestamp,
    /// The latest first.
    pub drops: Vec<Drops>,
    /// The times in which the source may have had packets dropped unrecorded, the latest first.
    pub doubts: Vec<Doubt>,
}

/// A run of drops for one reason. It may have gone on for a minute after `last`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Drops {
    pub rule: Option<Name>,
    pub reason: String,
    /// What the first of them went to, as in `udp/53`.
    pub service: String,
    pub first: Timestamp,
    pub last: Timestamp,
    pub estimated_packets: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Doubt {
    pub first: Timestamp,
    pub last: Timestamp,
    /// What a flood went to that had too many sources to record. None if nothing could be recorded.
    pub service: Option<String>,
    /// Of the packets of clients that were not known, from 0 to 1.
    pub share_passed: Option<f64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InspectQuery {
    /// The default is all that is remembered.
    pub since: Option<Period>,
    /// If a network is meant. It must lie within one source.
    pub prefix: Option<u8>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FleetFate {
    /// The worst of all hosts'.
    pub dropped: Dropped,
    pub answer: String,
    pub source: Network,
    pub hosts: Vec<HostsFate>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HostsFate {
    pub host: String,
    #[serde(flatten)]
    pub fate: Fate,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct HistoryQuery {
    /// How far to look back [default: 24h]
    #[arg(long, value_name = "TIME")]
    pub since: Option<Period>,
    /// Only this rule's packets
    #[arg(long)]
    pub rule: Option<Name>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct History {
    pub since: Timestamp,
    pub until: Timestamp,
    /// The oldest first. Those without a packet are left out.
    pub minutes: Vec<Minute>,
    pub marks: Vec<Mark>,
}

/// In packets, where the name says nothing else.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Minute {
    pub at: Timestamp,
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub kind: MarkKind,
    pub first: Timestamp,
    pub last: Timestamp,
    pub text: String,
}

/// Where several fall together in a chart, the greatest is shown.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum MarkKind {
    Surge,
    Change,
    Overload,
    Attack,
}
serde_plain::derive_display_from_serialize!(MarkKind);

/// Packets a second, in each of the last seconds.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LastSeconds {
    /// The newest first: those passed, and those dropped or only observed.
    pub seconds: Vec<[f64; 2]>,
}
