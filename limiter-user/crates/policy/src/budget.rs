//! A budget: how much may pass, and by which algorithm.

use crate::{
    fleet::SYNC_INTERVAL,
    units::{Bandwidth, DAY, Rate, Size},
};
use anyhow::{Result, ensure};
use limiter_common::state::{tally::Tally, window::MAX_LOG_LEN};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use std::{num::NonZeroU64, time::Duration};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    clap::ValueEnum,
)]
#[serde(rename_all = "kebab-case")]
pub enum BudgetKind {
    #[default]
    PerSource,
    PerSubnet,
    PerDestination,
    Total,
    Established,
}
serde_plain::derive_display_from_serialize!(BudgetKind);

impl BudgetKind {
    pub const ALL: [Self; 5] =
        [Self::PerSource, Self::PerSubnet, Self::PerDestination, Self::Total, Self::Established];

    pub fn key(self) -> &'static str {
        ["per-source", "per-subnet", "per-destination", "total", "established"][self as usize]
    }

    pub fn is_shared(self) -> bool {
        matches!(self, Self::PerSubnet | Self::PerDestination | Self::Total)
    }
}

#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
#[serde(expecting = "a budget such as { rate = \"200/s\" }")]
pub struct Budget {
    pub rate: Option<Rate>,
    /// The bucket in packets. By default, the count in `rate`.
    pub burst: Option<NonZeroU64>,
    pub bandwidth: Option<Bandwidth>,
    /// The bucket in bytes. By default, one second's worth.
    pub bandwidth_burst: Option<Size>,
    /// For `per-source` only.
    pub algorithm: Option<Algorithm>,
    /// For `per-source` only: whether a fleet shares it.
    pub scope: Option<Scope>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    Host,
    Fleet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Algorithm {
    #[default]
    TokenBucket,
    LeakyBucket,
    FixedWindow,
    SlidingWindow,
    SlidingLog,
}
serde_plain::derive_display_from_serialize!(Algorithm);

impl Algorithm {
    pub fn is_window(self) -> bool {
        !matches!(self, Self::TokenBucket | Self::LeakyBucket)
    }
}

impl Budget {
    const LONGEST_REFILL: Duration = DAY.saturating_mul(30);

    pub fn algorithm(&self) -> Algorithm {
        self.algorithm.unwrap_or_default()
    }

    pub fn is_fleet_wide(&self) -> bool {
        self.scope == Some(Scope::Fleet)
    }

    /// The rate and the bucket's size in packets.
    pub fn packets(&self) -> Option<(Rate, u64)> {
        let rate = self.rate?;
        let default = if self.algorithm() == Algorithm::LeakyBucket { 1 } else { rate.count() };
        Some((rate, self.burst.map_or(default, NonZeroU64::get)))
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
            algorithm: self.algorithm.or(base.algorithm),
            scope: self.scope.or(base.scope),
        }
    }

    /// This budget's limit on packets or on bytes, if `other` says nothing of that one.
    pub fn apart_from(self, other: Self) -> Option<Self> {
        let halves = |it @ Self { bandwidth, bandwidth_burst, .. }| {
            let bytes = Self { bandwidth, bandwidth_burst, ..Self::default() };
            [Self { bandwidth: None, bandwidth_burst: None, ..it }, bytes]
                .map(|half| Some(half).filter(|half| *half != Self::default()))
        };
        halves(self)
            .into_iter()
            .zip(halves(other))
            .find_map(|(own, its)| own.filter(|_| its.is_none()))
    }

    fn validate_algorithm(&self, kind: BudgetKind) -> Result<()> {
        ensure!(
            self.algorithm.is_none() || kind == BudgetKind::PerSource,
            "only `per-source` has an `algorithm`; `{kind}` is always a token bucket"
        );
        let algorithm = self.algorithm();
        let count = self.rate.map_or(0, Rate::count);
        let (instead_of_burst, most) = match algorithm {
            Algorithm::TokenBucket => return Ok(()),
            Algorithm::LeakyBucket => ("it spaces packets evenly", u64::MAX),
            Algorithm::FixedWindow | Algorithm::SlidingWindow => {
                ("the count in `rate` may come at once", Tally::MAX)
            }
            Algorithm::SlidingLog => ("the count in `rate` may come at once", MAX_LOG_LEN),
        };
        ensure!(self.burst.is_none(), "{algorithm} has no `burst`: {instead_of_burst}");
        ensure!(
            self.bandwidth.is_none(),
            "{algorithm} has no `bandwidth`: it counts packets, not bytes"
        );
        ensure!(
            !self.is_fleet_wide(),
            "{algorithm} has no fleet scope: hosts can share only a token bucket"
        );
        ensure!(
            count <= most,
            "{algorithm} can count at most {most} packets in a period; use a shorter period or another algorithm"
        );
        Ok(())
    }

    pub fn validate(&self, kind: BudgetKind) -> Result<()> {
        self.validate_algorithm(kind)?;
        ensure!(
            self.scope.is_none() || kind == BudgetKind::PerSource,
            "only `per-source` has a `scope`; `{kind}` is always this host's own"
        );
        let rate = self.rate.is_some();
        let bandwidth = self.bandwidth.is_some();
        ensure!(rate || self.burst.is_none(), "`burst` needs a `rate`");
        ensure!(
            bandwidth || self.bandwidth_burst.is_none(),
            "`bandwidth-burst` needs a `bandwidth`"
        );
        ensure!(rate || bandwidth, "a budget needs a `rate` or a `bandwidth`");
        let packets = self
            .packets()
            .filter(|(rate, _)| rate.count() > 0)
            .map(|(rate, burst)| burst as f64 / rate.per_second());
        let bytes = self
            .bytes()
            .and_then(|(bandwidth, burst)| bandwidth.time_for(burst))
            .map(|refill| refill.as_secs_f64());
        for refill in packets.into_iter().chain(bytes) {
            ensure!(
                refill <= Self::LONGEST_REFILL.as_secs_f64(),
                "the burst takes more than 30 days to refill"
            );
            ensure!(
                !self.is_fleet_wide() || refill >= SYNC_INTERVAL.as_secs_f64(),
                "with fleet scope, the burst must cover the {SYNC_INTERVAL:?} between reports, or sources within their limit lose packets"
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
            self.bandwidth_burst.map(|burst| format!("bandwidth-burst {burst}")),
            self.algorithm.map(|algorithm| algorithm.to_string()),
            self.is_fleet_wide().then(|| "fleet-wide".to_owned()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ").fmt(f)
    }
}
