//! A shared change. Each subject has one record, and the latest stamp wins on every host.

use crate::{
    budget::{Budget, BudgetKind},
    clock::Timestamp,
    entry::{List, Origin},
    name::{Name, Note},
    network::Network,
    overrides::{Override, Setting},
    rule::Mode,
    units::DAY,
};
use anyhow::{Context, Error, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};
use std::{fmt, net::IpAddr, str::FromStr, time::Duration};

/// How long a removal or an expiry is remembered, and so how long a host may be away.
const MEMORY: Duration = DAY.saturating_mul(90);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub enum Subject {
    Entry(List, Network),
    Limit {
        rule: Name,
        budget: BudgetKind,
        is_timed: bool,
    },
    /// Releases before 0.3.0 pass over these two.
    Rule(Name),
    Mode {
        rule: Option<Name>,
        is_timed: bool,
    },
}

impl Subject {
    /// The subject of an override, if the override is from the fleet.
    pub fn of(item: &Override) -> Option<Self> {
        let is_timed = item.expires.is_some();
        (item.origin == Origin::Fleet).then(|| match item.setting.clone() {
            Setting::Limit { rule, budget, .. } => Self::Limit { rule, budget, is_timed },
            Setting::Mode { rule, .. } => Self::Mode { rule, is_timed },
        })
    }

    pub fn rule(&self) -> Option<&Name> {
        match self {
            Self::Entry(..) => None,
            Self::Limit { rule, .. } | Self::Rule(rule) => Some(rule),
            Self::Mode { rule, .. } => rule.as_ref(),
        }
    }

    pub fn is_rule_or_mode(&self) -> bool {
        matches!(self, Self::Rule(_) | Self::Mode { .. })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let length = |is_timed: &bool| if *is_timed { "timed" } else { "lasting" };
        match self {
            Self::Entry(list, network) => write!(f, "{list} {network}"),
            Self::Limit { rule, budget, is_timed } => {
                write!(f, "limit {rule} {budget} {}", length(is_timed))
            }
            Self::Rule(name) => write!(f, "rule {name}"),
            Self::Mode { rule: None, is_timed } => write!(f, "mode {}", length(is_timed)),
            Self::Mode { rule: Some(rule), is_timed } => {
                write!(f, "mode {rule} {}", length(is_timed))
            }
        }
    }
}

impl FromStr for Subject {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let subject = match text.split(' ').collect::<Vec<_>>()[..] {
            ["limit", rule, budget, length] => Self::Limit {
                rule: rule.parse()?,
                budget: serde_plain::from_str(budget)?,
                is_timed: length == "timed",
            },
            ["rule", name] => Self::Rule(name.parse()?),
            ["mode", length] => Self::Mode { rule: None, is_timed: length == "timed" },
            ["mode", rule, length] => {
                Self::Mode { rule: Some(rule.parse()?), is_timed: length == "timed" }
            }
            [list, network] => Self::Entry(serde_plain::from_str(list)?, network.parse()?),
            _ => bail!("unknown subject"),
        };
        ensure!(subject.to_string() == text, "the subject is not spelled `{subject}`");
        Ok(subject)
    }
}

/// Fields that a later version adds are ignored.
#[skip_serializing_none]
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub expires: Option<Timestamp>,
    pub note: Option<Note>,
    pub limit: Option<Budget>,
    pub mode: Option<Mode>,
    /// A rule is parsed only when it is applied, so that a host can name one that it cannot read.
    pub rule: Option<serde_json::Value>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub instead: bool,
    /// The host on which a rule was typed, where it replaces one of the same name.
    pub typed_on: Option<String>,
    /// The one host on which `--force` was typed.
    pub forced_on: Option<String>,
    /// The SSH address of the operator who made the change. Every host's lockout guard protects it.
    pub ssh_address: Option<IpAddr>,
}

impl Content {
    /// A rule or a mode is removed by a content that lapsed in 1970, which tells the guards who typed it.
    pub const LAPSED: Option<Timestamp> = Some(Timestamp(0));

    pub fn is_forced_on(&self, host_id: &str) -> bool {
        self.forced_on.as_deref() == Some(host_id)
    }

    pub fn is_equivalent_to(&self, other: &Self, now: Timestamp) -> bool {
        let Self { expires, ssh_address, typed_on, .. } = other.clone();
        now.sees_same_end(self.expires, expires)
            && *other == Self { expires, ssh_address, typed_on, ..self.clone() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct FleetRecord {
    pub subject: Subject,
    /// Milliseconds on the server's clock.
    pub stamp: i64,
    /// A [`Content`], or `null` for a removal.
    pub json: String,
}

impl FleetRecord {
    /// From a field of the server's hash.
    pub fn parse(subject: &[u8], value: &[u8]) -> Result<Self> {
        let (stamp, json) = str::from_utf8(value)?.split_once(' ').context("it has no stamp")?;
        let record = Self {
            subject: str::from_utf8(subject)?.parse()?,
            stamp: stamp.parse()?,
            json: json.to_owned(),
        };
        ensure!((0..1 << 50).contains(&record.stamp), "its stamp is out of range");
        let fits = |content: Content| match record.subject {
            Subject::Entry(..) => true,
            _ if content.expires == Content::LAPSED => true,
            Subject::Rule(_) => content.rule.is_some(),
            Subject::Limit { is_timed, .. } => {
                content.limit.is_some() && content.expires.is_some() == is_timed
            }
            Subject::Mode { is_timed, .. } => {
                content.mode.is_some() && content.expires.is_some() == is_timed
            }
        };
        ensure!(
            serde_json::from_str::<Option<_>>(json)?.is_none_or(fits),
            "it does not fit its subject"
        );
        Ok(record)
    }

    /// Gives the content even if the record has expired.
    pub fn as_typed(&self) -> Option<Content> {
        serde_json::from_str(&self.json).ok()?
    }

    /// Nothing for a removal, or once it has expired.
    pub fn content(&self, now: Timestamp) -> Option<Content> {
        self.as_typed().filter(|content| now.is_before(content.expires))
    }

    pub fn supersedes(&self, other: Option<&Self>) -> bool {
        other.is_none_or(|other| (self.stamp, &self.json) > (other.stamp, &other.json))
    }

    pub fn may_be_forgotten(&self, now: Timestamp) -> bool {
        now.since(Timestamp(self.stamp)) > MEMORY && self.content(now).is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::{Overload, Rule};

    #[test]
    fn each_record_of_each_stored_format_reads_back_the_same() {
        let formats = [
            include_str!("../../../../tests/stores/fleet-records-2"),
            include_str!("../../../../tests/stores/fleet-records-3"),
        ];
        let (lines, mut rules) = (formats.into_iter().flat_map(str::lines), Vec::new());
        for (subject, value) in lines.map(|line| line.split_once('\t').unwrap()) {
            let record = FleetRecord::parse(subject.as_bytes(), value.as_bytes()).unwrap();
            let content = record.as_typed();
            assert_eq!(serde_json::to_string(&content).unwrap(), record.json);
            if let Some(json) = content.and_then(|content| content.rule) {
                let rule: Rule = serde_json::from_value(json).unwrap();
                rules.push((rule.drops(), rule.overload));
            }
        }
        assert_eq!(rules, [(true, None), (false, Some(Overload::Off))]);
    }
}
