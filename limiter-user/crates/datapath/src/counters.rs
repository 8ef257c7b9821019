//! The exact counters: of packets and bytes for one interface, and of challenges for all.

use crate::{
    mapped::{Plain, per_cpu},
    maps::Expected,
};
use anyhow::Result;
use aya::maps::{ArrayOfMaps, Map, MapData, MapType, PerCpuArray, PerCpuValues};
use bytemuck::Pod;
use limiter_common::outcome::{
    ChallengeCounts, Count, Counters, Outcome, RULE_IDS, Reason, RuleId,
};
use std::path::Path;

pub struct CounterMap(PerCpuArray<MapData, Plain<Counters>>);

impl CounterMap {
    pub(crate) const EXPECTED: Expected =
        Expected::of::<Counters>("COUNTERS", MapType::PerCpuArray, RULE_IDS as u32 + 1);

    pub(crate) fn from_pin(path: &Path) -> Result<Self> {
        Ok(Self(per_cpu(path)?))
    }

    /// Makes the counters first if they are missing.
    pub(crate) fn pinned_at(path: &Path) -> Result<Self> {
        if !path.exists() {
            PerCpuArray::<_, Plain<Counters>>::create(RULE_IDS as u32 + 1, 0)?.pin(path)?;
        }
        Self::from_pin(path)
    }

    pub(crate) fn put_into(&self, all: &mut Map, slot: u32) -> Result<()> {
        Ok(ArrayOfMaps::<_, PerCpuArray<MapData, _>>::try_from(all)?.set(slot, &self.0, 0)?)
    }

    /// Every outcome that packets in `id` can have, with its count over all CPUs.
    pub fn read(&self, id: RuleId) -> Result<Vec<(Outcome, Count)>> {
        let cpus: Vec<_> = self.0.get(&id.0, 0)?.iter().map(|cpu| cpu.0).collect();
        let reasons = if id == RuleId::NONE { Reason::WITHOUT_RULE } else { Reason::WITH_RULE };
        let outcomes = reasons.iter().flat_map(|&reason| {
            let modes =
                [false, true].into_iter().filter(move |&observed| !observed || reason.refuses());
            modes.map(move |observed| Outcome { rule: id, reason, observed })
        });
        let with_count = |outcome: Outcome| {
            let mut sum = Count::default();
            cpus.iter().for_each(|cpu| sum += cpu[outcome.pack().counter as usize]);
            (outcome, sum)
        };
        Ok(outcomes.map(with_count).collect())
    }
}

pub struct ChallengeMap(PerCpuArray<MapData, Plain<ChallengeCounts>>);

impl ChallengeMap {
    pub(crate) const EXPECTED: Expected =
        Expected::of::<ChallengeCounts>("CHALLENGED", MapType::PerCpuArray, RULE_IDS as u32 + 1);

    pub(crate) fn from_pin(path: &Path) -> Result<Self> {
        Ok(Self(per_cpu(path)?))
    }

    pub fn read(&self, id: RuleId) -> Result<ChallengeCounts> {
        let cpus = self.0.get(&id.0, 0)?;
        Ok(std::array::from_fn(|result| cpus.iter().map(|cpu| cpu.0[result]).sum()))
    }
}

/// Sets these rules' counts to zero, in the map of `T` that is pinned at `path`.
pub(crate) fn clear<T: Pod>(path: &Path, ids: &[RuleId]) -> Result<()> {
    let (mut map, cpus) = (per_cpu(path)?, aya::util::nr_cpus().map_err(|(_, error)| error)?);
    for &id in ids {
        map.set(id.0, PerCpuValues::try_from(vec![Plain(T::zeroed()); cpus])?, 0)?;
    }
    Ok(())
}
