//! The Prometheus metrics, read from the maps at scrape time.
//!
//! Label values are names whose types allow nothing that would need escaping.

use super::view::View;
use crate::policy::rule::Mode;
use anyhow::Result;
use limiter_common::outcome::Count;
use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use std::sync::atomic::AtomicU64;

type Labels = Vec<(&'static str, String)>;

macro_rules! labels {
    ($($name:ident = $value:expr),*) => { vec![$((stringify!($name), $value.to_string())),*] };
}

struct Scrape(Registry);

impl Scrape {
    fn counters(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).inc_by(value);
        }
        self.0.register(name, help, family);
    }

    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (labels, value) in series {
            family.get_or_create(&labels).set(value);
        }
        self.0.register(name, help, family);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        let counter: Counter = Counter::default();
        counter.inc_by(value);
        self.0.register(name, help, counter);
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        let gauge: Gauge = Gauge::default();
        gauge.set(value as i64);
        self.0.register(name, help, gauge);
    }
}

pub fn render(view: &View) -> Result<String> {
    let mut scrape = Scrape(Registry::with_prefix("limiter"));
    traffic(&mut scrape, view)?;
    policy(&mut scrape, view);
    tables(&mut scrape, view)?;
    let mut text = String::new();
    encode(&mut text, &scrape.0)?;
    Ok(text)
}

fn traffic(scrape: &mut Scrape, view: &View) -> Result<()> {
    let readings = view.readings()?;
    let series = |unit: fn(Count) -> u64| {
        readings.iter().map(move |reading| {
            let labels = labels!(
                interface = reading.interface,
                rule = reading.rule.map_or("", |name| name),
                verdict = reading.outcome.verdict().name(),
                reason = reading.outcome.reason.name()
            );
            (labels, unit(reading.count))
        })
    };
    scrape.counters(
        "packets",
        "Packets received, by what became of them",
        series(|count| count.packets),
    );
    scrape.counters(
        "bytes",
        "Bytes of whole frames, by what became of them",
        series(|count| count.bytes),
    );

    let filtered = view
        .interfaces
        .iter()
        .map(|(name, view)| (labels!(interface = name), view.filter.is_ok().into()));
    scrape.gauges("interface_filtered", "1 while the filter is attached", filtered);
    let modes = view.interfaces.iter().flat_map(|(name, view)| {
        let running = view.filter.as_ref().map(|attached| attached.mode.to_string());
        ["native", "generic"].map(|mode| {
            (labels!(interface = name, mode = mode), (running.as_deref() == Ok(mode)).into())
        })
    });
    scrape.gauges("xdp_mode", "1 for the XDP mode that the interface really runs in", modes);
    Ok(())
}

fn policy(scrape: &mut Scrape, view: &View) {
    scrape.gauges(
        "build_info",
        "The daemon's version",
        [(labels!(version = env!("CARGO_PKG_VERSION")), 1.0)],
    );
    let mode = view.overrides.mode_at(view.settings.config.mode, view.clock.now());
    scrape.gauge(
        "observing",
        "1 while the whole filter is in observe mode",
        (mode == Mode::Observe).into(),
    );
    let sizes = [("allow", view.list_sizes.allow), ("deny", view.list_sizes.deny)];
    let sizes = sizes.map(|(list, size)| (labels!(list = list), size as f64));
    scrape.gauges("list_entries", "Entries from the configuration and from commands", sizes);
    let overrides = [("mode", false), ("limit", true)].map(|(kind, has_budget)| {
        let active =
            view.active_overrides().filter(|item| item.setting.budget().is_some() == has_budget);
        (labels!(kind = kind), active.count() as f64)
    });
    scrape.gauges(
        "overrides",
        "Overrides by command that lie on top of the configuration",
        overrides,
    );
}

fn tables(scrape: &mut Scrape, view: &View) -> Result<()> {
    let usage = view.maps.usage()?;
    scrape.gauge("buckets", "Slots of the bucket table in use", usage.buckets);
    scrape.gauge("buckets_capacity", "Slots of the bucket table", usage.bucket_capacity);
    scrape.counter(
        "bucket_evictions",
        "Buckets forgotten before they were full again",
        usage.evictions,
    );
    scrape.gauge("known_sources", "Sources that come first in a shortage", usage.known_sources);
    scrape.gauge(
        "known_sources_capacity",
        "The most sources that can be known",
        usage.known_capacity,
    );
    Ok(())
}
