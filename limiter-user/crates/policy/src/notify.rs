//! The `[[notify]]` tables.

use crate::units::Rate;
use anyhow::{Context, Error, Result};
use reqwest::Url;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};
use std::{fmt, str::FromStr};

/// A web hook or a command that is told of events.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Notify {
    pub url: Option<HookUrl>,
    /// For a `url`. The default is "json".
    pub format: Option<HookFormat>,
    /// A program and its arguments. It gets the JSON on standard input.
    pub command: Option<Vec<String>>,
    /// The default is all events.
    pub on: Option<Vec<EventKind>>,
    /// Smaller attacks are not told, unless they overload a service. The default tells all.
    pub least: Option<Rate>,
}

impl Notify {
    pub fn wants(&self, event: EventKind) -> bool {
        self.on.as_ref().is_none_or(|on| on.contains(&event))
    }

    /// In whole packets a second.
    pub fn least(&self) -> u64 {
        self.least.map_or(0, |rate| rate.per_second().ceil() as u64)
    }

    /// Names the target, without anything that may be secret.
    pub fn label(&self) -> String {
        match self.command.iter().flatten().next() {
            Some(program) => program.clone(),
            None => format!("{} hook", self.format.unwrap_or_default()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HookFormat {
    #[default]
    Json,
    Slack,
    Discord,
}
serde_plain::derive_display_from_serialize!(HookFormat);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    AttackBegan,
    AttackEnded,
    LinkFull,
    LinkClear,
    Unfiltered,
    ServiceSlow,
    /// From `limiter notify test`. Every target gets it.
    Test,
}
serde_plain::derive_display_from_serialize!(EventKind);

/// Any part of a hook's URL can be the key, so it is shown and serialised as its scheme alone.
#[derive(Clone, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct HookUrl(Url);

impl HookUrl {
    pub fn secret(&self) -> &Url {
        &self.0
    }
}

impl FromStr for HookUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let url = text.parse::<Url>().ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.map(Self).context("a hook's `url` must be a whole http or https URL")
    }
}

impl fmt::Display for HookUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://redacted", self.0.scheme())
    }
}

impl fmt::Debug for HookUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
