//! The reports of attacks. They are stored in this form too.

use crate::{
    overload::Waits,
    timeline::Timeline,
    traffic::{Talker, Target},
};
use limiter_policy::{clock::Timestamp, name::Name};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Attacks {
    /// The newest first.
    pub attacks: Vec<Attack>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Attack {
    pub id: u64,
    pub rule: Option<Name>,
    /// The commonest protocol of its packets, with the port if most have one, as in `udp/53`.
    #[serde(default)]
    pub service: String,
    pub began: Timestamp,
    /// None while the attack lasts.
    pub ended: Option<Timestamp>,
    /// The peaks and totals count all traffic of the rule, and of rules that were added against it.
    pub peak_packets_per_second: f64,
    pub peak_bits_per_second: f64,
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
    #[serde(flatten)]
    pub analysis: Analysis,
    #[serde(flatten)]
    pub timeline: Timeline,
}

/// What the samples of an attack's latest full second show.
#[derive(Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Analysis {
    pub targets: Vec<Target>,
    pub sources: Vec<Talker>,
    /// Set if no source has 5% of it.
    pub spoofed: bool,
    pub signature: String,
    /// The words after `limiter` that block the signature for an hour, if that is safe.
    pub command: Option<Vec<String>>,
    /// The parts that the signature matches, from 0 to 1.
    pub share_of_flood: Option<f64>,
    pub share_of_normal: Option<f64>,
    /// The rule to hand upstream, if one is safe.
    #[serde(default)]
    pub flowspec: Option<Flowspec>,
    /// Only if a TCP service is held.
    #[serde(flatten)]
    pub waits: Option<Waits>,
}

/// In the words of three BGP daemons. Each has a line for each source network, or else one.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Flowspec {
    pub gobgp: String,
    pub exabgp: String,
    pub bird: String,
}
