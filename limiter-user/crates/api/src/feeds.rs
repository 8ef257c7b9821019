//! The state of the feeds, and the request to refresh them.

use limiter_policy::{clock::Timestamp, entry::List, name::Name, network::Network};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RefreshFeeds {
    /// Without a name, every feed is refreshed.
    pub name: Option<Name>,
    /// Use the download even if it has shrunk sharply or looks wrong.
    #[serde(default)]
    pub accept: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Feeds {
    pub feeds: Vec<FeedStatus>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct FeedStatus {
    pub name: Name,
    pub action: Option<List>,
    pub location: String,
    pub entries: usize,
    /// The first of the private and own networks that it lists and does not deny.
    pub left_out: Vec<Network>,
    /// The first of its columns or fields that are only labels.
    pub ignored: Vec<String>,
    pub refreshed: Option<Timestamp>,
    pub refresh_seconds: u64,
    pub failures: u64,
    /// Why the last refresh failed, if it did.
    pub problem: Option<String>,
    /// Until when the feed's server has asked to be left alone.
    pub not_before: Option<Timestamp>,
}
