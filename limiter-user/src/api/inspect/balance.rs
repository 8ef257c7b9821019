//! Reads what is left of an address's budgets, and spends nothing.

use limiter_api::traffic::{Balance, RuleBalance, SharedBalance, Standing};
use limiter_common::{
    address::Address,
    connections,
    outcome::RuleId,
    policy::{Policy, rule::Rule},
    state::{
        account::Account,
        bucket::{BYTES_PER_COST, Budget, Charge, Demand, Unit},
        hash::Salt,
        open_connections::OpenConnections,
        record::Record,
        shortage::Shortage,
    },
    time::{SECOND, Time},
};
use limiter_datapath::Maps;
use limiter_policy::{clock::duration, name::Name};
use nix::time::ClockId;

pub struct Reader<'a> {
    pub maps: &'a Maps,
    pub policy: &'a Policy,
    pub address: Address,
    pub multiplier: u32,
    pub now: Time,
}

/// The longer of two waits, where none means for ever.
pub fn longer(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    Some(a?.max(b?))
}

impl Reader<'_> {
    pub fn record(&self) -> Record {
        self.maps.known.record(self.policy.hash_source(self.address), &self.now.into())
    }

    /// The source's standing in the calm, and its usual rate if it is known.
    pub fn standing(&self) -> (Standing, Option<f64>) {
        let now = &self.now.into();
        let totals = RuleId::all().map(|id| self.maps.total(id).shortage());
        let record = self.record().seen(totals.max().unwrap_or_default(), now);
        let visitor = record.visitor(Shortage::default(), now);
        (visitor.standing().into(), visitor.is_known().then(|| record.usual_rate().per_second()))
    }

    pub fn seconds_until(&self, time: Time) -> f64 {
        duration(time.saturating_sub(self.now)).as_secs_f64()
    }

    fn account(&self, owner: Address, salt: Salt) -> Account<'_> {
        self.maps.account(self.policy.hash(owner).salted(salt))
    }

    fn demand(&self) -> Demand {
        Demand { bytes: BYTES_PER_COST as u32, multiplier: self.multiplier, ..Demand::ONE_PACKET }
    }

    /// `peek` gives when a unit's bucket is full again, and the charge as it applies there.
    fn buckets(
        &self,
        budget: &Budget,
        demand: Demand,
        peek: impl Fn(Unit, Charge) -> (Time, Charge),
    ) -> Balance {
        let [packets, bytes] = Unit::ALL.map(|unit| {
            let (full_at, charge) = peek(unit, budget.charge(unit, &demand)?);
            let room = charge.depth as f64 - charge.owed(full_at, self.now) as f64;
            let wait = (charge.needs as f64 - room).max(0.0) / SECOND as f64;
            Some((room / charge.cost as f64, (charge.needs <= charge.depth).then_some(wait)))
        });
        Balance {
            tokens: packets.map(|(tokens, _)| tokens),
            bytes: bytes.map(|(tokens, _)| (tokens * BYTES_PER_COST as f64).floor()),
            retry_after_seconds: packets
                .iter()
                .chain(&bytes)
                .map(|&(_, wait)| wait)
                .fold(Some(0.0), longer),
        }
    }

    /// Room only grows while a source waits, so bisection finds when there is some.
    fn window(&self, rule: &Rule) -> Balance {
        let account = |salt| Some(self.account(self.policy.source_of(self.address), salt));
        let room = |time| rule.window.room(account, rule.per_source.salt, self.demand(), time);
        let mut early = self.now;
        let mut late = self.now + 2 * rule.window.period;
        while early < late {
            let middle = early.midpoint(late);
            if room(middle) > 0 { late = middle } else { early = middle + 1 }
        }
        Balance {
            tokens: Some(room(self.now) as f64),
            bytes: None,
            retry_after_seconds: (room(late) > 0).then(|| self.seconds_until(late)),
        }
    }

    fn shared(
        &self,
        budget: &Budget,
        shortage: Shortage,
        demand: Demand,
        peek: impl Fn(Unit, Charge) -> (Time, Charge),
    ) -> Option<SharedBalance> {
        let now = &self.now.into();
        let visitor = self.record().seen(shortage, now).visitor(shortage, now);
        let demand = demand.of_visitor(visitor);
        budget.exists.is_set().then(|| SharedBalance {
            short: shortage.is_on(now),
            standing: visitor.standing().into(),
            balance: self.buckets(budget, demand, peek),
        })
    }

    pub fn rule(&self, name: Name, rule: &Rule, banned_until: Time) -> RuleBalance {
        let own = self.account(self.policy.source_of(self.address), rule.per_source.salt);
        let mut balance = match rule.has_window.is_set() {
            true => self.window(rule),
            false => self.buckets(&rule.per_source, self.demand(), |unit, charge| {
                own.peek(&rule.per_source, unit, charge)
            }),
        };
        let subnet = self.account(self.policy.subnet_of(self.address), rule.per_subnet.salt);
        let subnet =
            self.shared(&rule.per_subnet, subnet.shortage(), self.demand(), |unit, charge| {
                subnet.peek(&rule.per_subnet, unit, charge)
            });
        let total = self.maps.total(rule.id);
        let total =
            self.shared(&rule.total, total.shortage(), self.demand().in_tier(1), |unit, charge| {
                (total.buckets[unit as usize].get(), charge)
            });

        let waits = subnet.iter().chain(&total).map(|shared| shared.balance.retry_after_seconds);
        let wait = waits
            .chain([Some(self.seconds_until(banned_until))])
            .fold(balance.retry_after_seconds, longer);
        // The program's clock may lag by a tick.
        let tick =
            ClockId::CLOCK_MONOTONIC_COARSE.res().map_or(0.0, |it| it.tv_nsec() as f64 / 1e9);
        let lag = if rule.needs_precise_clock.is_set() { 0.0 } else { tick };
        balance.retry_after_seconds = wait.map(|wait| if wait > 0.0 { wait + lag } else { 0.0 });
        let established = rule.established.exists.is_set().then(|| {
            let own = self.account(self.policy.source_of(self.address), rule.established.salt);
            self.buckets(&rule.established, self.demand().in_tier(1), |unit, charge| {
                own.peek(&rule.established, unit, charge)
            })
        });
        let max_connections =
            (rule.max_connections != 0).then(|| connections::allowance(rule, self.multiplier));
        let held = OpenConnections(
            self.maps.account(connections::holder(self.policy.hash_source(self.address), rule)),
        );
        let connections = max_connections.map(|_| held.count(self.now));
        RuleBalance {
            rule: name,
            balance,
            subnet,
            total,
            established,
            connections,
            max_connections,
        }
    }
}
