//! Feeds, and the tiers and rules that name them.

use super::{entry::List, name::Name, network::Network, units::Period};
use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};
use std::{
    collections::BTreeMap, fmt, num::NonZeroU32, path::PathBuf, str::FromStr, time::Duration,
};

/// The fields that a JSON record must have.
pub type Select = BTreeMap<String, serde_json::Value>;

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Feed {
    pub name: Name,
    pub action: Option<List>,
    pub path: Option<PathBuf>,
    pub url: Option<HttpUrl>,
    pub refresh: Option<Period>,
    pub timeout: Option<Period>,
    #[serde(default, skip_serializing_if = "Select::is_empty")]
    pub select: Select,
    #[serde(default)]
    pub private_url: bool,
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
        serde_json::json!([path, self.url, self.select]).to_string()
    }

    /// Without password and query, which may hold a key.
    pub fn location(&self) -> String {
        match (&self.url, &self.path) {
            (Some(HttpUrl(url)), _) => url.origin().ascii_serialization() + url.path(),
            (_, path) => path.clone().unwrap_or_default().display().to_string(),
        }
    }

    /// Whether private ranges and the host's own networks are left out of what it denies.
    pub fn is_guarded(&self) -> bool {
        self.action == Some(List::Deny) && !self.private_entries
    }
}

#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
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
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub name: Name,
    #[serde(deserialize_with = "one_or_many")]
    pub networks: Vec<Member>,
    pub multiplier: NonZeroU32,
}

/// Reads `"@feed"` as `["@feed"]`.
fn one_or_many<'de, D: serde::Deserializer<'de>>(input: D) -> Result<Vec<Member>, D::Error> {
    let values = match toml::Value::deserialize(input)? {
        toml::Value::Array(values) => values,
        value => vec![value],
    };
    toml::Value::Array(values).try_into().map_err(|error| serde::de::Error::custom(error.message()))
}

/// A network, or all those of a feed.
#[derive(Clone, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub enum Member {
    Network(Network),
    Feed(Name),
}

impl Member {
    pub fn network(&self) -> Option<Network> {
        if let Self::Network(network) = self { Some(*network) } else { None }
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
            None => text.parse().map(Self::Network),
        }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Network(network) => network.fmt(f),
            Self::Feed(name) => write!(f, "@{name}"),
        }
    }
}
