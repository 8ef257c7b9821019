//! A rule: which packets, and which budgets.

use crate::{
    budget::{Budget, BudgetKind},
    contents::{Pattern, TcpFlag},
    feed::Member,
    matcher::{LengthRange, PortRange, Protocol, TtlRange, WindowRange},
    name::Name,
    network::Network,
    units::Period,
};

use crate::{clock::Timestamp, text::joined};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::num::{NonZeroU32, NonZeroU64};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}
serde_plain::derive_display_from_serialize!(Mode);

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum Overload {
    /// Refuse what there is no room for.
    Protect,
    /// Only tell of an overload.
    Report,
    /// Do not look for an overload.
    Off,
}
serde_plain::derive_display_from_serialize!(Overload);

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Rule {
    pub name: Name,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub protocol: Protocol,
    pub ports: Option<Vec<PortRange>>,
    pub source_ports: Option<Vec<PortRange>>,
    /// Destination networks.
    pub to: Option<Vec<Network>>,
    /// Source networks and feeds.
    pub from: Option<Vec<Member>>,
    pub ttl: Option<Vec<TtlRange>>,
    pub length: Option<Vec<LengthRange>>,
    pub payload: Option<Pattern>,
    pub tcp_flags: Option<Vec<TcpFlag>>,
    pub tcp_window: Option<Vec<WindowRange>>,
    /// Leaves out the conversations that this host, or one behind it, began.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unsolicited: bool,
    pub action: Option<Action>,
    pub per_source: Option<Budget>,
    pub per_subnet: Option<Budget>,
    pub per_destination: Option<Budget>,
    /// For all sources together.
    pub total: Option<Budget>,
    /// For each source's packets that the other budgets refuse, if they belong to a conversation.
    pub established: Option<Budget>,
    /// The open TCP connections that one source may hold.
    pub max_connections: Option<NonZeroU32>,
    pub ban: Option<BanTerms>,
    /// Bytes of IP packet. Larger ones are refused.
    pub max_size: Option<NonZeroU32>,
    pub over_limit: Option<OverLimit>,
    pub challenge: Option<Challenge>,
    pub shed: Option<Shed>,
    /// The default is the top-level key.
    pub overload: Option<Overload>,
    /// Only a rule that was added by command has an end.
    #[serde(skip)]
    pub expires: Option<Timestamp>,
    /// Set for an added rule, if what it lets through still meets the rules behind it.
    #[serde(skip)]
    pub only_takes_away: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Limit,
    Drop,
}

/// Which strangers are refused first while the total is short.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Shed {
    Unusual,
    Any,
}

/// How a source is asked to prove its address while a shared budget is short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Challenge {
    #[default]
    None,
    TcpReset,
    SynCookie,
    DnsTruncate,
}

serde_plain::derive_display_from_serialize!(Challenge);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OverLimit {
    Drop,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table of `drops`, `within` and `for`")]
pub struct BanTerms {
    pub drops: NonZeroU64,
    pub within: Period,
    #[serde(rename = "for")]
    pub duration: Period,
}

impl Rule {
    /// A rule that matches everything and limits nothing.
    pub fn named(name: Name) -> Self {
        Self {
            name,
            mode: Mode::Enforce,
            protocol: Protocol::Any,
            ports: None,
            source_ports: None,
            to: None,
            from: None,
            ttl: None,
            length: None,
            payload: None,
            tcp_flags: None,
            tcp_window: None,
            unsolicited: false,
            action: None,
            shed: None,
            overload: None,
            expires: None,
            only_takes_away: false,
            ban: None,
            max_size: None,
            over_limit: None,
            challenge: None,
            per_source: None,
            per_subnet: None,
            per_destination: None,
            max_connections: None,
            total: None,
            established: None,
        }
    }

    /// The keys that say what it matches, beside `protocol`, with their values as flags take them.
    pub fn matchers(&self) -> Vec<(&'static str, String)> {
        fn list<T: std::fmt::Display>(values: &Option<Vec<T>>) -> Option<String> {
            values.as_ref().map(|values| joined(values, ","))
        }
        let all = [
            ("ports", list(&self.ports)),
            ("source-ports", list(&self.source_ports)),
            ("to", list(&self.to)),
            ("from", list(&self.from)),
            ("ttl", list(&self.ttl)),
            ("length", list(&self.length)),
            ("payload", self.payload.as_ref().map(Pattern::to_string)),
            ("tcp-flags", list(&self.tcp_flags)),
            ("tcp-window", list(&self.tcp_window)),
            ("unsolicited", self.unsolicited.then(|| "true".to_owned())),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
    }

    /// Such as `udp ports 53,123`.
    pub fn matches_in_words(&self) -> String {
        let matchers = self.matchers().into_iter().map(|(key, value)| match key {
            "unsolicited" => format!(" {key}"),
            _ => format!(" {key} {value}"),
        });
        self.protocol.to_string() + &matchers.collect::<String>()
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Name> {
        self.from.iter().flatten().filter_map(Member::feed)
    }

    pub fn drops(&self) -> bool {
        self.action == Some(Action::Drop)
    }

    /// Whether the rule has nothing to do but pass what it matches.
    pub fn only_passes(&self) -> bool {
        !self.drops()
            && self.budgets().next().is_none()
            && self.mode == Mode::Enforce
            && self.overload.is_none()
            && self.max_connections.is_none()
    }

    pub fn sends_replies(&self) -> bool {
        self.challenge() != Challenge::None || self.over_limit == Some(OverLimit::Reject)
    }

    pub fn chooses_among_strangers(&self) -> bool {
        self.shed != Some(Shed::Any)
    }

    pub fn challenge(&self) -> Challenge {
        self.challenge.unwrap_or_default()
    }

    pub fn budget(&self, kind: BudgetKind) -> Option<Budget> {
        match kind {
            BudgetKind::PerSource => self.per_source,
            BudgetKind::PerSubnet => self.per_subnet,
            BudgetKind::PerDestination => self.per_destination,
            BudgetKind::Total => self.total,
            BudgetKind::Established => self.established,
        }
    }

    pub fn budget_mut(&mut self, kind: BudgetKind) -> &mut Option<Budget> {
        match kind {
            BudgetKind::PerSource => &mut self.per_source,
            BudgetKind::PerSubnet => &mut self.per_subnet,
            BudgetKind::PerDestination => &mut self.per_destination,
            BudgetKind::Total => &mut self.total,
            BudgetKind::Established => &mut self.established,
        }
    }

    pub fn budgets(&self) -> impl Iterator<Item = (BudgetKind, Budget)> {
        BudgetKind::ALL.into_iter().filter_map(|kind| Some((kind, self.budget(kind)?)))
    }
}
