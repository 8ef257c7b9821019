//! Packets a second by rule, between the last two ticks.

use anyhow::Result;
use limiter_api::status::TrafficRates;
use limiter_engine::{Filter, TrafficByRule};
use std::time::Instant;

#[derive(Clone, Default)]
pub struct Rates {
    measured: Option<Instant>,
    pub seconds: f64,
    pub traffic: TrafficByRule,
    server_cookies: u64,
    pub server_cookies_per_second: f64,
}

impl Rates {
    /// Of all rules together.
    pub fn passed_and_refused(&self) -> [f64; 2] {
        let sum =
            |rate: fn(TrafficRates) -> f64| self.traffic.values().map(|it| rate(it.rates)).sum();
        [sum(|it| it.passed_per_second), sum(TrafficRates::refused)]
    }

    pub fn advance(&self, filter: &Filter) -> Result<Self> {
        let mut traffic = filter.snapshot().traffic()?;
        let server_cookies = filter.maps().sum(|cpu| cpu.local.server_cookies_returned)?;
        let now = Instant::now();
        let seconds = self.measured.map_or(f64::INFINITY, |then| (now - then).as_secs_f64());
        let rate = |new: u64, old| (new.saturating_sub(old) as f64 / seconds).round();
        for (rule, new) in &mut traffic {
            let old = self.traffic.get(rule).copied().unwrap_or_default();
            new.rates = TrafficRates {
                passed_per_second: rate(new.passed, old.passed),
                passed_as_established_per_second: rate(
                    new.passed_as_established,
                    old.passed_as_established,
                ),
                dropped_per_second: rate(new.dropped, old.dropped),
                would_drop_per_second: rate(new.would_drop, old.would_drop),
                bits_per_second: 8.0 * rate(new.bytes, old.bytes),
                challenges_sent_per_second: rate(new.challenges_sent, old.challenges_sent),
                challenges_answered_per_second: rate(
                    new.challenges_answered,
                    old.challenges_answered,
                ),
            };
        }
        let server_cookies_per_second = rate(server_cookies, self.server_cookies);
        Ok(Self {
            measured: Some(now),
            seconds,
            traffic,
            server_cookies,
            server_cookies_per_second,
        })
    }
}
