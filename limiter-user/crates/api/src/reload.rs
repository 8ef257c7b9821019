//! The request for a reload.

use limiter_policy::units::Period;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

#[derive(Default, Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
pub struct Reload {
    /// Undo the reload after this long, unless `confirm` follows
    #[arg(long, value_name = "TIME")]
    pub revert_after: Option<Period>,
    /// Only say what would change, and whom it would lock out
    #[arg(long, conflicts_with = "revert_after")]
    #[serde(default)]
    pub dry_run: bool,
    #[arg(skip)]
    pub ssh_address: Option<IpAddr>,
}
