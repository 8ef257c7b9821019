//! Reports what heavy sources have used here, and charges their buckets with the fleet's debt.

use super::Server;
use crate::{
    clock::{duration, kernel_time},
    compile::name_at,
    datapath::{Maps, Ring},
    policy::{fleet::SYNC_INTERVAL, name::Name},
};
use anyhow::Result;
use futures_util::future::try_join_all;
use limiter_common::{
    address::Address,
    bucket::{BYTES_PER_COST, Meter, SWAP_ATTEMPTS},
    policy::{MAX_RULES, Policy, Rule},
    table::{Hash, Lane},
    time::Time,
    usage::Used,
};
use std::{cmp::Reverse, collections::HashMap, net::IpAddr};

/// In one interval. Lighter sources wait, and their usage adds up until they are among the heaviest.
const MAX_REPORTS: usize = 500;
const MAX_WAITING: usize = 20_000;

/// What is needed of the policy in force.
pub struct Shared {
    seed: [u64; 2],
    bucket_sets: u32,
    rules: Vec<(Name, Rule)>,
}

impl Shared {
    pub fn of(policy: &Policy, now: Time) -> Self {
        let rules =
            (0..MAX_RULES as u32).map(|position| *policy.rule(policy.version_at(position, now)));
        let rules = rules.filter(|rule| rule.usage_steps.iter().any(|step| step.count != 0));
        Self {
            seed: policy.seed,
            bucket_sets: policy.bucket_sets,
            rules: rules.filter_map(|rule| Some((name_at(policy, rule.seat)?, rule))).collect(),
        }
    }

    fn bucket(&self, (seat, lane, source): BucketId) -> Option<Bucket<'_>> {
        let (name, rule) = self.rules.iter().find(|(_, rule)| rule.seat == seat)?;
        let (lane, meter, units) = if lane == 0 {
            (Lane::Packets, &rule.per_source.packets, 1)
        } else {
            (Lane::Bytes, &rule.per_source.bytes, BYTES_PER_COST)
        };
        Some(Bucket { shared: self, name, rule, lane, meter, units, source })
    }
}

/// Seat, lane and source.
type BucketId = (u32, u32, Address);

struct Bucket<'a> {
    shared: &'a Shared,
    name: &'a Name,
    rule: &'a Rule,
    lane: Lane,
    meter: &'a Meter,
    /// Packets or bytes that `meter.cost` pays for.
    units: u64,
    source: Address,
}

impl Bucket<'_> {
    fn time_for(&self, amount: u64) -> Time {
        amount.saturating_mul(self.meter.cost) / self.units
    }

    async fn report(self, used: Time, waited: Time, server: &Server, maps: &Maps) -> Result<()> {
        // The program held back up to one step, too.
        let age = waited + self.time_for(self.rule.usage_steps[self.lane as usize].count);
        // With the limit in the key, a new one starts without the debts of the old.
        let (unit, Meter { cost, depth: [.., depth], .. }) =
            (["packets", "bytes"][self.lane as usize], self.meter);
        let key = format!("{}:{unit}:{cost:x}-{depth:x}:{}", self.name, IpAddr::from(self.source));
        let asked = maps.now();
        let debt = server
            .report(&key, [used, age, self.meter.ceiling - self.meter.ceiling / 32].map(duration))
            .await?;
        self.raise(asked + kernel_time(debt), maps);
        Ok(())
    }

    /// Never lowers the debt, so nothing from the server can lift a local limit.
    fn raise(&self, full_at: Time, maps: &Maps) {
        let key = Hash::of(self.source, &self.shared.seed).key(self.rule.per_source.salt);
        let (set, tag) = (
            &maps.buckets[key.set_index(self.shared.bucket_sets) as usize],
            key.tag(self.lane, self.meter.price),
        );
        let Some(slot) = set.find(tag) else { return };
        for _ in 0..SWAP_ATTEMPTS {
            let old = slot.state.get();
            if old >= full_at || slot.tag.get() != tag.0 || slot.state.replace(old, full_at) {
                return;
            }
        }
    }
}

pub struct Reporter {
    ring: Ring<Used>,
    /// The time's worth that each bucket has used, and since when.
    waiting: HashMap<BucketId, (Time, Time)>,
    drained: Time,
}

impl Reporter {
    pub fn new(ring: Ring<Used>) -> Self {
        Self { ring, waiting: HashMap::new(), drained: 0 }
    }

    pub async fn run_once(&mut self, shared: &Shared, server: &Server, maps: &Maps) -> Result<()> {
        let now = maps.now();
        let since = std::mem::replace(&mut self.drained, now);
        // Usage from while the server or the daemon was away is history.
        let is_current =
            server.problem().is_none() && now - since < 10 * kernel_time(SYNC_INTERVAL);
        for Used { source, seat, lane, amount, multiplier } in
            self.ring.drain().filter(|_| is_current)
        {
            let Some(bucket) = shared.bucket((seat, lane, source)) else { continue };
            let (used, _) = self.waiting.entry((seat, lane, source)).or_insert((0, since));
            *used =
                used.saturating_add(bucket.time_for(amount.into()) / u64::from(multiplier.max(1)));
        }
        let mut due: Vec<_> = self.waiting.drain().filter(|_| is_current).collect();
        due.sort_unstable_by_key(|(_, (used, _))| Reverse(*used));
        self.waiting.extend(due.drain(due.len().min(MAX_REPORTS)..).take(MAX_WAITING));
        let report = |(id, (used, since)): (BucketId, (Time, Time))| {
            Some(shared.bucket(id)?.report(used, now - since, server, maps))
        };
        let reports: Vec<_> = due.into_iter().filter_map(report).collect();
        try_join_all(reports).await.map(drop)
    }
}
