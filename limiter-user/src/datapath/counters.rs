//! The exact packet and byte counters of one interface.

use super::{mapped::Plain, maps::Expected};
use anyhow::Result;
use aya::maps::{Map, MapData, MapType, PerCpuArray, PerCpuValues};
use bytemuck::Zeroable;
use limiter_common::{
    outcome::{Count, Counters, Outcome, Reason},
    policy::{NO_RULE, SEATS},
};
use std::path::Path;

pub struct CounterMap(PerCpuArray<MapData, Plain<Counters>>);

impl CounterMap {
    pub(super) const EXPECTED: Expected =
        Expected::of::<Counters>("COUNTERS", MapType::PerCpuArray, SEATS as u32 + 1);

    pub(super) fn from_pin(path: &Path) -> Result<Self> {
        Ok(Self(Map::PerCpuArray(MapData::from_pin(path)?).try_into()?))
    }

    /// Every outcome that packets in `seat` can have, with its count over all CPUs.
    pub fn read(&self, seat: u32) -> Result<Vec<(Outcome, Count)>> {
        let cpus = self.0.get(&seat, 0)?;
        let reasons = if seat == NO_RULE { Reason::WITHOUT_RULE } else { Reason::WITH_RULE };
        let outcomes = reasons.iter().flat_map(|&reason| {
            let modes =
                [false, true].into_iter().filter(move |&observed| !observed || reason.refuses());
            modes.map(move |observed| Outcome { seat, reason, observed })
        });
        let with_count = |outcome: Outcome| {
            let mut sum = Count::default();
            cpus.iter().for_each(|cpu| sum += cpu.0.get(outcome.reason, outcome.observed));
            (outcome, sum)
        };
        Ok(outcomes.map(with_count).collect())
    }

    pub(super) fn clear(&mut self, seats: &[u32]) -> Result<()> {
        let cpus = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        for &seat in seats {
            self.0.set(seat, PerCpuValues::try_from(vec![Plain(Counters::zeroed()); cpus])?, 0)?;
        }
        Ok(())
    }
}
