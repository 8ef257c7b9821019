//! A rule and its budgets.

use super::{
    feed::Member,
    matcher::{PortRange, Protocol},
    name::Name,
    network::Network,
    units::{Bandwidth, DAY, Period, Rate, Size},
};
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::{num::NonZeroU64, time::Duration};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}
serde_plain::derive_display_from_serialize!(Mode);

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct Rule {
    pub name: Name,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default)]
    pub protocol: Protocol,
    pub ports: Option<Vec<PortRange>>,
    pub source_ports: Option<Vec<PortRange>>,
    pub to: Option<Vec<Network>>,
    pub from: Option<Vec<Member>>,
    pub per_source: Option<Budget>,
    pub per_subnet: Option<Budget>,
    pub total: Option<Budget>,
    pub established: Option<Budget>,
    pub ban: Option<BanTerms>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
            ban: None,
            per_source: None,
            per_subnet: None,
            total: None,
            established: None,
        }
    }

    pub fn budget(&self, kind: BudgetKind) -> Option<Budget> {
        match kind {
            BudgetKind::PerSource => self.per_source,
            BudgetKind::PerSubnet => self.per_subnet,
            BudgetKind::Total => self.total,
            BudgetKind::Established => self.established,
        }
    }

    pub fn budget_mut(&mut self, kind: BudgetKind) -> &mut Option<Budget> {
        match kind {
            BudgetKind::PerSource => &mut self.per_source,
            BudgetKind::PerSubnet => &mut self.per_subnet,
            BudgetKind::Total => &mut self.total,
            BudgetKind::Established => &mut self.established,
        }
    }

    pub fn budgets(&self) -> impl Iterator<Item = (BudgetKind, Budget)> {
        BudgetKind::ALL.into_iter().filter_map(|kind| Some((kind, self.budget(kind)?)))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum BudgetKind {
    #[default]
    PerSource,
    PerSubnet,
    Total,
    Established,
}
serde_plain::derive_display_from_serialize!(BudgetKind);

impl BudgetKind {
    pub const ALL: [Self; 4] = [Self::PerSource, Self::PerSubnet, Self::Total, Self::Established];

    pub fn key(self) -> &'static str {
        ["per-source", "per-subnet", "total", "established"][self as usize]
    }

    pub fn is_shared(self) -> bool {
        matches!(self, Self::PerSubnet | Self::Total)
    }
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[serde(expecting = "a budget such as { rate = \"200/s\" }")]
pub struct Budget {
    pub rate: Option<Rate>,
    pub burst: Option<NonZeroU64>,
    pub bandwidth: Option<Bandwidth>,
    pub bandwidth_burst: Option<Size>,
}

impl Budget {
    const LONGEST_REFILL: Duration = DAY.saturating_mul(30);

    /// The rate and the bucket's size in packets.
    pub fn packets(&self) -> Option<(Rate, u64)> {
        let rate = self.rate?;
        Some((rate, self.burst.map_or(rate.count(), NonZeroU64::get)))
    }

    /// The bandwidth and the bucket's size in bytes.
    pub fn bytes(&self) -> Option<(Bandwidth, u64)> {
        let bandwidth = self.bandwidth?;
        Some((bandwidth, self.bandwidth_burst.map_or(bandwidth.bits_per_second() / 8, Size::bytes)))
    }

    /// This budget, with the gaps filled from `base`.
    pub fn over(self, base: Self) -> Self {
        Self {
            rate: self.rate.or(base.rate),
            burst: self.burst.or(base.burst),
            bandwidth: self.bandwidth.or(base.bandwidth),
            bandwidth_burst: self.bandwidth_burst.or(base.bandwidth_burst),
        }
    }

    pub fn validate(&self) -> Result<()> {
        let (rate, bandwidth) = (self.rate.is_some(), self.bandwidth.is_some());
        ensure!(rate || self.burst.is_none(), "`burst` needs a `rate`");
        ensure!(
            bandwidth || self.bandwidth_burst.is_none(),
            "`bandwidth-burst` needs a `bandwidth`"
        );
        ensure!(rate || bandwidth, "a budget needs a `rate` or a `bandwidth`");
        if let Some((rate, burst)) = self.packets().filter(|(rate, _)| rate.count() > 0) {
            let refill = burst as f64 / rate.per_second();
            ensure!(
                refill <= Self::LONGEST_REFILL.as_secs_f64(),
                "a burst of {burst} takes more than 30 days to refill at {rate}"
            );
        }
        if let Some((bandwidth, burst)) = self.bytes() {
            ensure!(
                bandwidth.time_for(burst) <= Some(Self::LONGEST_REFILL),
                "a burst of {burst} bytes takes more than 30 days to refill at {bandwidth}"
            );
        }
        Ok(())
    }
}

impl std::fmt::Display for Budget {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let parts = [
            self.rate.map(|rate| rate.to_string()),
            self.burst.map(|burst| format!("burst {burst}")),
            self.bandwidth.map(|bandwidth| bandwidth.to_string()),
            self.bandwidth_burst.map(|burst| format!("burst {burst}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ").fmt(f)
    }
}
