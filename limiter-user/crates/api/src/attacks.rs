//! The reports of attacks. They are stored in this form too.

use crate::{
    overload::Waits,
    timeline::Timeline,
    traffic::{Talker, Target},
};
use limiter_policy::{clock::Timestamp, name::Name, units::Period};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Attacks {
    /// The newest first.
    pub attacks: Vec<Attack>,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct AttacksQuery {
    /// Only those that went on within this time, such as 24h
    #[arg(long, value_name = "TIME")]
    pub since: Option<Period>,
}

impl AttacksQuery {
    pub fn takes(self, attack: &Attack, now: Timestamp) -> bool {
        self.since.zip(attack.ended).is_none_or(|(since, ended)| now.since(ended) <= since.get())
    }
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct Attack {
    pub id: u64,
    #[serde(default)]
    pub kind: Kind,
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
    /// Of the packets that were dropped, or would have been.
    #[serde(default)]
    pub peak_refused_per_second: f64,
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
    /// Set if a service or the host had no room for it.
    #[serde(default)]
    pub overloaded: bool,
    /// What was short and why, each in words.
    #[serde(default)]
    pub shortages: Vec<String>,
    #[serde(flatten)]
    pub analysis: Analysis,
    #[serde(flatten)]
    pub timeline: Timeline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// It hurts a service, is refused in earnest, or comes from sources that look forged or get no answer.
    #[default]
    Flood,
    /// A rise of real traffic that has cost nobody anything. Nobody is told, and no rule is offered.
    Surge,
}
serde_plain::derive_display_from_serialize!(Kind);

impl Kind {
    /// Only a flood is called an attack.
    pub fn noun(self) -> &'static str {
        if self == Self::Flood { "attack" } else { "surge" }
    }
}

impl Attack {
    pub fn is_ongoing_flood(&self) -> bool {
        self.kind == Kind::Flood && self.ended.is_none()
    }

    /// In whole seconds, and at least one.
    pub fn length(&self, now: Timestamp) -> Duration {
        Duration::from_secs(self.ended.unwrap_or(now).since(self.began).as_secs().max(1))
    }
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
