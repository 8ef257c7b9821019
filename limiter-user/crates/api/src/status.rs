//! The reply to `status`.

use crate::{
    feeds::FeedStatus,
    fleet::FleetStatus,
    overload::{Overloaded, SlowService},
};
use limiter_policy::{
    budget::Budget,
    clock::Timestamp,
    config::XdpMode,
    name::{InterfaceName, Name},
    overrides::Override,
    rule::Mode,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TableUsage {
    pub buckets: u64,
    pub bucket_capacity: u64,
    pub evictions: u64,
    pub known_sources: u64,
    pub known_capacity: u64,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    pub version: String,
    /// The file that the daemon reads, if any.
    pub config_file: Option<PathBuf>,
    pub mode: Mode,
    pub interfaces: Vec<InterfaceStatus>,
    pub overloads: Vec<Overloaded>,
    pub slow_services: Vec<SlowService>,
    /// The flood that goes on, or else the last one.
    pub latest_attack: Option<LatestAttack>,
    pub rules: Vec<RuleStatus>,
    /// Packets that were settled before any rule, or matched none.
    pub without_rule: Traffic,
    pub lists: ListSizes,
    pub fleet: Option<FleetStatus>,
    pub feeds: Vec<FeedStatus>,
    pub bans: usize,
    /// When a reload is undone, unless it is confirmed.
    pub reverts: Option<Timestamp>,
    /// Set while the file is out of force, since its reload was not confirmed.
    pub undone: bool,
    /// Why the file is not in force, after a failed reload or a start from the last good one.
    pub config_stale: Option<String>,
    pub warnings: Vec<String>,
    pub overrides: Vec<Override>,
    pub table: TableUsage,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LatestAttack {
    pub id: u64,
    pub service: String,
    pub began: Timestamp,
    /// None while it lasts.
    pub ended: Option<Timestamp>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct InterfaceStatus {
    pub name: InterfaceName,
    pub filtered: bool,
    pub xdp_mode: Option<XdpMode>,
    /// What the filter misses on this interface, each with its fix.
    pub caveats: Vec<String>,
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RuleStatus {
    pub name: Name,
    pub mode: Mode,
    pub per_source: Option<Budget>,
    pub total: Option<Budget>,
    pub established: Option<Budget>,
    #[serde(flatten)]
    pub traffic: Traffic,
}

/// In packets, where the name says nothing else.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct Traffic {
    pub passed: u64,
    pub dropped: u64,
    pub would_drop: u64,
    /// The part of `passed` that only `established` let in.
    pub passed_as_established: u64,
    pub bytes: u64,
    pub challenges_sent: u64,
    pub challenges_answered: u64,
    #[serde(flatten)]
    pub rates: TrafficRates,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct TrafficRates {
    pub passed_per_second: f64,
    pub passed_as_established_per_second: f64,
    pub dropped_per_second: f64,
    pub would_drop_per_second: f64,
    pub bits_per_second: f64,
    pub challenges_sent_per_second: f64,
    pub challenges_answered_per_second: f64,
}

impl TrafficRates {
    pub fn refused(self) -> f64 {
        self.dropped_per_second + self.would_drop_per_second
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListSizes {
    pub allow: usize,
    pub deny: usize,
}
