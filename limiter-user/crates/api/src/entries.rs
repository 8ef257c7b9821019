//! Changes to the allowlist and the denylist.

use limiter_policy::{name::Note, network::Network, units::Period};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct AddEntries {
    /// Addresses or networks
    #[arg(required = true, value_name = "NET")]
    pub networks: Vec<Network>,
    #[command(flatten)]
    #[serde(flatten)]
    pub terms: Terms,
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
pub struct Terms {
    /// Lapse after this long, such as 1h
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "for")]
    pub duration: Option<Period>,
    /// Why, for whoever reads the list
    #[arg(long, value_name = "TEXT")]
    pub note: Option<Note>,
    /// Shorten an entry that would last longer
    #[arg(long)]
    #[serde(default)]
    pub replace: bool,
    /// Deny even your own SSH address, a gateway or a resolver
    #[arg(long)]
    #[serde(default)]
    pub force: bool,
    /// On every host of the fleet
    #[arg(long)]
    #[serde(default)]
    pub fleet: bool,
    #[arg(skip)]
    pub ssh_address: Option<IpAddr>,
}

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct RemoveEntries {
    /// Addresses or networks, as they are listed
    #[arg(required = true, value_name = "NET")]
    pub networks: Vec<Network>,
    /// Pass over networks that are not listed
    #[arg(long)]
    #[serde(default)]
    pub if_present: bool,
    /// On every host of the fleet
    #[arg(long)]
    #[serde(default)]
    pub fleet: bool,
}
