//! Feeds, and the tiers and rules that name them.

use crate::{
    entry::List, name::Name, network::Network, place::Place, text::without_secrets, units::Period,
};
use anyhow::{Error, Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};
use std::{
    collections::BTreeMap, fmt, num::NonZeroU32, path::PathBuf, str::FromStr, time::Duration,
};

/// The values that a row or a JSON record must have, by column or key.
pub type Select = BTreeMap<String, serde_json::Value>;

/// The publishers that ban clients for fetching more often, with that interval in seconds.
const STRICT_PUBLISHERS: [(&str, u64); 4] =
    [("spamhaus.org", 3600), ("dshield.org", 3600), ("isc.sans.edu", 3600), ("dan.me.uk", 1800)];

/// How a list file is read.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    #[default]
    Auto,
    Table,
    Json,
    /// A table or JSON, in which every other column is taken as a label
    Labels,
    Apache,
    Crowdsec,
    CrowdsecCsv,
    Delegated,
    Emule,
    HostsDeny,
    Ipset,
    IpsetList,
    Iptables,
    Nft,
    NftJson,
    Nginx,
    P2p,
    Routeros,
    TorExits,
}

serde_plain::derive_display_from_serialize!(Format);

/// What the operator says about a list file.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub format: Format,
    pub select: Select,
    pub keys: Vec<String>,
    pub may_be_empty: bool,
}

impl Reading {
    /// `select`, with each value as a list spells it.
    pub fn selected(&self) -> impl Iterator<Item = (&str, String)> {
        self.select.iter().map(|(key, value)| {
            (key.as_str(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        })
    }
}

/// A list that is read from a file or a URL, on a schedule.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Feed {
    /// Rules and tiers name it as "@name".
    pub name: Name,
    /// The list that its entries are on.
    pub action: Option<List>,
    /// Relative to the configuration file.
    pub path: Option<PathBuf>,
    pub url: Option<HttpUrl>,
    pub refresh: Option<Period>,
    /// For the whole download.
    pub timeout: Option<Period>,
    pub format: Option<Format>,
    /// The values that a row or a JSON record must have, by column or key.
    #[serde(default, skip_serializing_if = "Select::is_empty")]
    pub select: Select,
    /// JSON only: read only what lies under these keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<String>,
    /// Take a list without entries as good.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_be_empty: bool,
    /// Allow fetching from private addresses.
    #[serde(default)]
    pub private_url: bool,
    /// Allow denying private ranges and this host's own networks.
    #[serde(default)]
    pub private_entries: bool,
}

impl Feed {
    pub fn refresh(&self) -> Duration {
        let default = Duration::from_secs(if self.url.is_some() { 12 * 3600 } else { 60 });
        self.refresh.map_or(default, Period::get)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(120), Period::get)
    }

    /// All that decides the content. A copy is kept under this, not under the feed's name.
    pub fn identity(&self) -> String {
        let path = self.path.as_ref().map(|path| path.to_string_lossy());
        let url = self.url.as_ref().map(|url| url.0.as_str());
        let Reading { format, select, keys, .. } = self.reading();
        // Earlier releases stored a feed without `format` and `keys` under the shorter name.
        match format == Format::Auto && keys.is_empty() {
            true => serde_json::json!([path, url, select]).to_string(),
            false => serde_json::json!([path, url, select, format, keys]).to_string(),
        }
    }

    pub fn reading(&self) -> Reading {
        Reading {
            format: self.format.unwrap_or_default(),
            select: self.select.clone(),
            keys: self.keys.clone(),
            may_be_empty: self.may_be_empty,
        }
    }

    /// The feed's publisher, if that is known to ban eager clients, and the interval that it asks for.
    pub fn strict_publisher(&self) -> Option<(&'static str, Duration)> {
        let host = format!(".{}", self.url.as_ref()?.0.domain()?.trim_end_matches('.'));
        let (name, seconds) =
            STRICT_PUBLISHERS.iter().find(|(name, _)| host.ends_with(&format!(".{name}")))?;
        Some((name, Duration::from_secs(*seconds)))
    }

    /// Without password and query, which may hold a key.
    pub fn location(&self) -> String {
        match (&self.url, &self.path) {
            (Some(HttpUrl(url)), _) => url.origin().ascii_serialization() + url.path(),
            (_, path) => without_secrets(&path.clone().unwrap_or_default().to_string_lossy()),
        }
    }

    /// Whether private ranges and the host's own networks are left out of what it denies.
    pub fn is_guarded(&self) -> bool {
        self.action == Some(List::Deny) && !self.private_entries
    }
}

/// Shown and serialised without user, password and query.
#[derive(Clone, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct HttpUrl(pub reqwest::Url);

impl FromStr for HttpUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url: reqwest::Url = text.parse()?;
        ensure!(
            ["http", "https"].contains(&url.scheme()),
            "a feed's `url` must be http or https; for a file, use `path`"
        );
        Ok(Self(url))
    }
}

impl fmt::Display for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut url = self.0.clone();
        url.set_query(url.query().map(|_| "redacted"));
        url.set_fragment(None);
        if !url.username().is_empty() || url.password().is_some() {
            url.set_username("redacted").and(url.set_password(None)).ok();
        }
        url.fmt(f)
    }
}

impl fmt::Debug for HttpUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub name: Name,
    #[serde(deserialize_with = "one_or_many")]
    #[schemars(with = "Members")]
    pub networks: Vec<Member>,
    /// For the budgets of each source and subnet, and for `max-connections`.
    pub multiplier: NonZeroU32,
}

#[derive(JsonSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "it only describes what `one_or_many` reads")]
enum Members {
    One(Member),
    Many(Vec<Member>),
}

/// Reads `"@feed"` as `["@feed"]`.
fn one_or_many<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Member>, D::Error> {
    struct Members;

    impl<'de> serde::de::Visitor<'de> for Members {
        type Value = Vec<Member>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a list of networks, or \"@feed\"")
        }

        fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Self::Value, E> {
            Ok(vec![text.parse().map_err(E::custom)?])
        }

        fn visit_seq<A: serde::de::SeqAccess<'de>>(
            self,
            items: A,
        ) -> Result<Self::Value, A::Error> {
            Vec::deserialize(serde::de::value::SeqAccessDeserializer::new(items))
        }
    }

    input.deserialize_any(Members)
}

/// A network, or all those of a feed or a place.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub enum Member {
    Network(Network),
    Feed(Name),
    Place(Place),
}

impl Member {
    pub fn network(&self) -> Option<Network> {
        if let Self::Network(network) = self { Some(*network) } else { None }
    }

    pub fn place(&self) -> Option<Place> {
        if let Self::Place(place) = self { Some(*place) } else { None }
    }

    pub fn feed(&self) -> Option<&Name> {
        if let Self::Feed(name) = self { Some(name) } else { None }
    }
}

impl FromStr for Member {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().strip_prefix('@') {
            Some(name) => name.parse().map(Self::Feed),
            None if Place::is_meant(text) => text.parse().map(Self::Place),
            None => text.parse().map(Self::Network),
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Network(network) => network.fmt(f),
            Self::Feed(name) => write!(f, "@{name}"),
            Self::Place(place) => place.fmt(f),
        }
    }
}
