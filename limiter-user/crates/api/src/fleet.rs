//! What is told of the other hosts of a fleet.

use crate::attacks::Attack;
use limiter_policy::name::Name;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FleetStatus {
    pub name: Name,
    pub url: String,
    pub connected: bool,
    pub problem: Option<String>,
    pub hosts: Vec<FleetHost>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FleetHost {
    pub id: String,
    pub name: String,
    pub is_this_host: bool,
    /// Since the host last asked for changes.
    pub lag_seconds: f64,
    pub changes_behind: u64,
    /// None for a release before 0.3.0, which does not tell.
    pub version: Option<String>,
    /// Each shared change that is not in force there, and why.
    pub not_taken: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct FleetAttacks {
    /// The latest of each host, the newest first.
    pub attacks: Vec<HostsAttack>,
    /// The warnings name the hosts whose attacks are missing.
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct HostsAttack {
    pub host: String,
    #[serde(flatten)]
    pub attack: Attack,
}
