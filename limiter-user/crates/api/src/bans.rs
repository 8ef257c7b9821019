//! Bans, and the request to lift them.

use limiter_policy::{clock::Timestamp, name::Name, network::Network};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Ban {
    pub source: Network,
    pub rule: Name,
    pub expires: Timestamp,
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct LiftBans {
    /// An address, or a network for all the bans in it
    pub address: Network,
    /// Succeed if the address is not banned
    #[arg(long)]
    #[serde(default)]
    pub if_present: bool,
}
