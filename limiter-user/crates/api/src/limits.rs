//! Limits and modes that are set by command.

use limiter_policy::{
    budget::{Budget, BudgetKind},
    clock::Timestamp,
    entry::Origin,
    name::Name,
    rule::Mode,
    units::{Bandwidth, Period, Rate, Size},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::num::NonZeroU64;

#[derive(Serialize, Deserialize, JsonSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[command(group = clap::ArgGroup::new("values").required(true).multiple(true))]
pub struct SetLimit {
    #[arg(long, value_enum, default_value_t)]
    #[serde(default)]
    pub budget: BudgetKind,
    /// Packets per period, such as 200/s
    #[arg(long, group = "values")]
    pub rate: Option<Rate>,
    /// The bucket size in packets
    #[arg(long, group = "values")]
    pub burst: Option<NonZeroU64>,
    /// Such as 2Mbit/s or 250kB/s
    #[arg(long, group = "values")]
    pub bandwidth: Option<Bandwidth>,
    /// The bucket size in bytes, such as 256kB
    #[arg(long, group = "values", value_name = "SIZE")]
    #[serde(rename = "bandwidth-burst")]
    pub bandwidth_burst: Option<Size>,
    /// On every host of the fleet
    #[arg(long)]
    #[serde(default)]
    pub fleet: bool,
    /// Lapse after this long, such as 1h
    #[arg(long = "for", value_name = "TIME")]
    #[serde(rename = "for")]
    pub duration: Option<Period>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SetMode {
    pub mode: Mode,
    pub rule: Option<Name>,
    #[serde(rename = "for")]
    pub duration: Option<Period>,
    #[serde(default)]
    pub fleet: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    pub rule: Name,
    pub budget: BudgetKind,
    #[serde(flatten)]
    pub limit: Budget,
    pub origin: Origin,
    pub expires: Option<Timestamp>,
    /// The packets that `established` has let in or, for any other budget, the rest.
    pub passed: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Limits {
    pub limits: Vec<Limit>,
}
