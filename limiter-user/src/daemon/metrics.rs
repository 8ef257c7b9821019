//! The Prometheus metrics, read from the maps at scrape time.

use super::view::View;
use crate::{api::types::FeedStatus, fleet::Server, policy::rule::Mode};
use anyhow::Result;
use limiter_common::outcome::Count;
use prometheus::{
    TextEncoder,
    proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType},
};
use std::sync::atomic::Ordering::Relaxed;

type Labels = Vec<(&'static str, String)>;

macro_rules! labels {
    ($($name:ident = $value:expr),*) => { vec![$((stringify!($name), $value.to_string())),*] };
}

#[derive(Default)]
struct Scrape(Vec<MetricFamily>);

impl Scrape {
    fn add(
        &mut self,
        kind: MetricType,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        let pair = |(name, value): (&str, String)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value);
            pair
        };
        let metric = |(labels, value): (Labels, f64)| {
            let (mut counter, mut gauge) = (Counter::default(), Gauge::default());
            counter.set_value(value);
            gauge.set_value(value);
            let mut metric = Metric::from_label(labels.into_iter().map(pair).collect());
            metric.set_counter(counter);
            metric.set_gauge(gauge);
            metric
        };
        let mut family = MetricFamily::default();
        family.set_name(format!("limiter_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(kind);
        family.set_metric(series.into_iter().map(metric).collect());
        if !family.get_metric().is_empty() {
            self.0.push(family);
        }
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) {
        let series = series.into_iter().map(|(labels, value)| (labels, value as f64));
        self.add(MetricType::COUNTER, &format!("{name}_total"), help, series);
    }

    fn gauges(&mut self, name: &str, help: &str, series: impl IntoIterator<Item = (Labels, f64)>) {
        self.add(MetricType::GAUGE, name, help, series);
    }

    fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.counters(name, help, [(Vec::new(), value)]);
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.gauges(name, help, [(Vec::new(), value as f64)]);
    }
}

pub fn render(view: &View) -> Result<String> {
    let mut scrape = Scrape::default();
    traffic(&mut scrape, view)?;
    policy(&mut scrape, view);
    feeds(&mut scrape, view);
    view.fleet.iter().for_each(|server| fleet(&mut scrape, server));
    tables(&mut scrape, view)?;
    Ok(TextEncoder::new().encode_to_string(&scrape.0)?)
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
    scrape.gauge(
        "config_stale",
        "1 while the configuration file is broken, and the last good one is in force",
        view.stale.is_some().into(),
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

fn feeds(scrape: &mut Scrape, view: &View) {
    let each = |value: &dyn Fn(&FeedStatus) -> f64| {
        view.feeds.iter().map(|feed| (labels!(feed = feed.name), value(feed))).collect::<Vec<_>>()
    };
    let age = |feed: &FeedStatus| {
        feed.refreshed.map_or(f64::INFINITY, |then| view.clock.now().since(then).as_secs_f64())
    };
    scrape.gauges(
        "feed_entries",
        "Networks in the last good copy, merged",
        each(&|feed| feed.entries as f64),
    );
    scrape.gauges(
        "feed_age_seconds",
        "Time since the last successful refresh; +Inf before the first",
        each(&age),
    );
    scrape.gauges(
        "feed_refresh_seconds",
        "The configured time between refreshes",
        each(&|feed| feed.refresh_seconds as f64),
    );
    scrape.add(
        MetricType::COUNTER,
        "feed_failures_total",
        "Refreshes that failed",
        each(&|feed| feed.failures as f64),
    );
}

fn fleet(scrape: &mut Scrape, server: &Server) {
    scrape.gauge(
        "fleet_connected",
        "1 while the fleet's server answers",
        server.problem().is_none().into(),
    );
    scrape.counter(
        "fleet_reports",
        "Reports of a source's usage sent to the fleet's server",
        server.reports.load(Relaxed),
    );
    scrape.counter(
        "fleet_records_refused",
        "Shared changes that were invalid or would lock this host out",
        server.refused_records.load(Relaxed),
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
    scrape.counter(
        "replies",
        "Resets and ICMP errors sent for rejected packets",
        view.maps.sum(|cpu| cpu.replies)?,
    );
    scrape.gauge("bans", "Bans in force", view.bans as u64);
    scrape.counter("bans_made", "Bans made", view.maps.sum(|cpu| cpu.bans)?);
    scrape.counter(
        "bans_missed",
        "Bans not made because there were too many",
        view.maps.sum(|cpu| cpu.bans_missed)?,
    );
    scrape.gauge("known_sources", "Sources that come first in a shortage", usage.known_sources);
    scrape.gauge(
        "known_sources_capacity",
        "The most sources that can be known",
        usage.known_capacity,
    );
    Ok(())
}
