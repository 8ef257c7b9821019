//! Reads what is left of an address's budgets, and spends nothing.

use crate::{
    api::sightings::{Balance, RuleBalance, SharedBalance},
    clock::duration,
    datapath::Maps,
    policy::name::Name,
};
use limiter_common::{
    address::Address,
    bucket::{BYTES_PER_COST, Charge, Meter},
    known::{Rank, Record, Shortage},
    policy::{Budget, Policy, Rule},
    table::{Hash, Key, Lane, reduce},
    take::Account,
    time::{SECOND, Time},
    window::Counter,
};
use nix::time::{ClockId, clock_getres};

pub struct Reader<'a> {
    pub maps: &'a Maps,
    pub policy: &'a Policy,
    pub address: Address,
    pub multiplier: u64,
    pub now: Time,
}

/// The longer of two waits, where none means for ever.
pub fn longer(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    Some(a?.max(b?))
}

impl Reader<'_> {
    fn hash(&self, address: Address) -> Hash {
        Hash::of(address, &self.policy.seed)
    }

    pub fn record(&self) -> Record {
        let source = self.hash(self.policy.source_of(self.address));
        self.maps.known[reduce(source.0, self.policy.known_sets) as usize].peek(source)
    }

    pub fn seconds_until(&self, time: Time) -> f64 {
        duration(time.saturating_sub(self.now)).as_secs_f64()
    }

    fn account<'a>(&'a self, budget: &'a Budget, owner: Address) -> Account<'a> {
        let key = self.hash(owner).key(budget.salt);
        Account {
            set: &self.maps.buckets[key.set_index(self.policy.bucket_sets) as usize],
            key,
            budget,
        }
    }

    /// `bucket` gives a lane's state, and whether its rate has changed since.
    fn buckets(
        &self,
        budget: &Budget,
        rank: Rank,
        multiplier: u64,
        bucket: impl Fn(Lane, &Meter) -> (Time, bool),
    ) -> Balance {
        let read = |lane, meter: &Meter, charge: Charge| {
            let (full_at, rate_changed) = bucket(lane, meter);
            let room = charge.depth as f64
                - charge.after_change_if(rate_changed).owed(full_at, self.now) as f64;
            let wait = (charge.needs <= charge.depth)
                .then(|| (charge.needs as f64 - room).max(0.0) / SECOND as f64);
            meter.limits().then(|| (room / charge.cost as f64, wait))
        };
        let packets =
            read(Lane::Packets, &budget.packets, budget.packets.packets(1, rank, multiplier));
        let bytes = read(
            Lane::Bytes,
            &budget.bytes,
            budget.bytes.frame(BYTES_PER_COST as u32, rank, multiplier),
        );
        Balance {
            tokens: packets.map(|(tokens, _)| tokens),
            bytes: bytes.map(|(tokens, _)| (tokens * BYTES_PER_COST as f64).floor()),
            retry_after_seconds: [packets, bytes]
                .into_iter()
                .flatten()
                .map(|(_, wait)| wait)
                .fold(Some(0.0), longer),
        }
    }

    /// Room only grows while a source waits, so bisection finds when there is some.
    fn window(&self, rule: &Rule) -> Balance {
        let set_of =
            |key: Key| self.maps.buckets.get(key.set_index(self.policy.bucket_sets) as usize);
        let source = self.hash(self.policy.source_of(self.address));
        let counter = Counter {
            window: &rule.window,
            source,
            salt: rule.per_source.salt,
            multiplier: self.multiplier,
            set_of,
        };
        let (mut early, mut late) = (self.now, self.now + 2 * rule.window.period);
        while early < late {
            let middle = early.midpoint(late);
            if counter.room(middle) > 0 { late = middle } else { early = middle + 1 }
        }
        Balance {
            tokens: Some(counter.room(self.now) as f64),
            bytes: None,
            retry_after_seconds: (counter.room(late) > 0).then(|| self.seconds_until(late)),
        }
    }

    fn shared(
        &self,
        budget: &Budget,
        shortage: Shortage,
        multiplier: u64,
        bucket: impl Fn(Lane, &Meter) -> (Time, bool),
    ) -> Option<SharedBalance> {
        let second = self.now / SECOND;
        let balance =
            || self.buckets(budget, self.record().rank(shortage, second), multiplier, bucket);
        budget.exists().then(|| SharedBalance { short: shortage.is_on(second), balance: balance() })
    }

    pub fn rule(&self, name: Name, rule: &Rule, banned_until: Time) -> RuleBalance {
        let own = self.account(&rule.per_source, self.policy.source_of(self.address));
        let mut balance = match rule.window.period {
            0 => self.buckets(own.budget, Rank::Senior, self.multiplier, |lane, meter| {
                own.peek(lane, meter)
            }),
            _ => self.window(rule),
        };
        let subnet = self.account(&rule.per_subnet, self.policy.subnet_of(self.address));
        let subnet =
            self.shared(subnet.budget, subnet.shortage(), self.multiplier, |lane, meter| {
                subnet.peek(lane, meter)
            });
        let total = &self.maps.totals[rule.seat as usize];
        let total = self.shared(&rule.total, total.shortage(), 1, |lane, _| {
            (total.buckets[lane as usize % 2].get(), false)
        });

        let waits = [&subnet, &total]
            .into_iter()
            .flatten()
            .map(|shared| shared.balance.retry_after_seconds);
        let wait = waits
            .chain([Some(self.seconds_until(banned_until))])
            .fold(balance.retry_after_seconds, longer);
        // The program's clock may lag by a tick.
        let tick = clock_getres(ClockId::CLOCK_MONOTONIC_COARSE).ok().filter(|_| rule.precise == 0);
        let lag = tick.map_or(0.0, |tick| std::time::Duration::from(tick).as_secs_f64());
        balance.retry_after_seconds = wait.map(|wait| if wait > 0.0 { wait + lag } else { 0.0 });
        RuleBalance { rule: name, balance, subnet, total }
    }
}
