//! The routes for the filter as a whole: `status`, the configuration, the metrics and health.

use super::runbook;
use crate::{
    engine::{Engine, Handle},
    features::metrics::{self, Scrape, labels},
    server::{ApiError, Caller, Method, Reply, Routes},
    tasks::fleet_hosts,
};
use anyhow::Result;
use axum::{
    Json, Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use limiter_api::{
    reload::Reload,
    reply::Done,
    status::{InterfaceStatus, RuleStatus, Status},
};
use limiter_common::outcome::Count;
use limiter_engine::Snapshot;
use limiter_host::chosen;
use limiter_policy::{
    config::Config,
    rule::{Mode, Rule},
};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "status", "status", status);
    api.add(Method::Get, "config", "showConfig", config);
    api.add(Method::Post, "reload", "reload", reload);
    api.add(Method::Post, "confirm", "confirm", |caller: Caller| caller.change(Engine::confirm));
}

/// These routes only read, and need no engine, so a long job cannot hold up a scrape.
pub fn public_routes() -> Router<Handle> {
    Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get(health))
        .route("/runbook/{alert}", get(runbook::section))
}

async fn config(State(engine): State<Handle>) -> Reply<Config> {
    Ok(Json(engine.view().filter.config()))
}

async fn reload(caller: Caller, request: Option<Json<Reload>>) -> Reply<Done> {
    let Json(Reload { revert_after, dry_run, ssh_address }) = request.unwrap_or_default();
    let caller = caller.or_from(ssh_address);
    if dry_run {
        return Ok(Json(caller.guarded(Engine::rehearse_reload).await?.0));
    }
    let asking = caller.clone();
    let reload = async move {
        let (done, mut warnings) =
            caller.guarded(move |engine| engine.reload(revert_after)).await?;
        let view = caller.engine.view_when(|view| !view.filter.is_attaching).await?;
        let failure = view.filter.attach_failure.as_ref();
        warnings.extend(failure.map(|cause| format!("an interface is not filtered: {cause}")));
        Ok(done.warning_of(warnings))
    };
    asking.complete(reload).await
}

async fn health(State(engine): State<Handle>) -> (StatusCode, &'static str) {
    match engine.view().filter.interfaces.values().all(|interface| interface.filter.is_ok()) {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "an interface is not filtered\n"),
    }
}

async fn status(State(engine): State<Handle>) -> Reply<Status> {
    let view = engine.view_when(|view| view.has_started).await?;
    let filter = &view.filter;
    let config = filter.config();
    let traffic = filter.traffic()?;
    let traffic_of = |rule| traffic.get(&rule).copied().unwrap_or_default();
    let interfaces = filter.interfaces.iter().map(|(name, view)| InterfaceStatus {
        name: name.clone(),
        filtered: view.filter.is_ok(),
        xdp_mode: view.filter.as_ref().ok().map(|attached| attached.mode),
        problem: view.filter.clone().err(),
        caveats: view.caveats.clone(),
    });
    let rule = |Rule { name, mode, per_source, total, established, .. }| RuleStatus {
        traffic: traffic_of(Some(Clone::clone(&name))),
        mode,
        per_source,
        total,
        established,
        name,
    };
    let charged_twice = chosen::charged_twice(&config.interfaces, &config.tunnels)?;
    let mut status = Status {
        version: VERSION.to_owned(),
        config_file: filter.settings.path.as_ref().and_then(|path| std::path::absolute(path).ok()),
        mode: config.mode,
        interfaces: interfaces.collect(),
        rules: config.rules.into_iter().map(rule).collect(),
        without_rule: traffic_of(None),
        lists: filter.list_sizes,
        reverts: filter.reverts,
        undone: filter.settings.is_fallback,
        config_stale: filter.stale.clone(),
        warnings: filter.settings.overruled_flags(&filter.overrides, filter.clock.now()),
        overrides: filter.active_overrides().cloned().collect(),
        table: filter.maps.usage()?,
        fleet: fleet_hosts::status(&view).await,
        ..Status::default()
    };
    status.warnings.extend(charged_twice.iter().map(ToString::to_string));
    view.reports.all().for_each(|report| report.add_to_status(&mut status));
    Ok(Json(status))
}

async fn scrape(State(engine): State<Handle>) -> Result<impl IntoResponse, ApiError> {
    let view = engine.view();
    let mut scrape = Scrape::default();
    add_traffic(&mut scrape, &view.filter)?;
    add_policy(&mut scrape, &view.filter);
    add_tables(&mut scrape, &view.filter)?;
    view.reports.all().try_for_each(|report| report.add_to_scrape(&mut scrape, &view.filter))?;
    Ok(([(CONTENT_TYPE, metrics::CONTENT_TYPE)], scrape.render()?))
}

fn add_traffic(scrape: &mut Scrape, filter: &Snapshot) -> Result<()> {
    let readings = filter.readings()?;
    let series = |unit: fn(Count) -> u64| {
        readings.iter().map(move |reading| {
            let labels = labels!(
                interface = reading.interface,
                rule = reading.rule.map_or("", |name| name),
                verdict = reading.outcome.verdict().name(),
                reason = reading.outcome.reason.name()
            );
            (labels, unit(reading.count) as f64)
        })
    };
    scrape.add(
        "packets_total",
        "Packets received, by what became of them",
        series(|count| count.packets),
    );
    scrape.add(
        "bytes_total",
        "Bytes of whole frames, by what became of them",
        series(|count| count.bytes),
    );

    let filtered = filter
        .interfaces
        .iter()
        .map(|(name, view)| (labels!(interface = name), view.filter.is_ok().into()));
    scrape.add("interface_filtered", "1 while the filter is attached", filtered);
    let modes = filter.interfaces.iter().flat_map(|(name, view)| {
        let running = view.filter.as_ref().map(|attached| attached.mode.to_string());
        ["native", "generic"].map(|mode| {
            (labels!(interface = name, mode = mode), (running.as_deref() == Ok(mode)).into())
        })
    });
    scrape.add("xdp_mode", "1 for the XDP mode that the interface really runs in", modes);
    Ok(())
}

fn add_policy(scrape: &mut Scrape, filter: &Snapshot) {
    scrape.add("build_info", "The daemon's version", [(labels!(version = VERSION), 1.0)]);
    let observes =
        filter.overrides.mode_at(filter.settings.config.mode, filter.clock.now()) == Mode::Observe;
    scrape.add_one("observing", "1 while the whole filter is in observe mode", observes.into());
    let is_stale = filter.stale.is_some();
    scrape.add_one("config_stale", "1 while a broken file is not in force", is_stale.into());
    let sizes = [("allow", filter.list_sizes.allow), ("deny", filter.list_sizes.deny)];
    let sizes = sizes.map(|(list, size)| (labels!(list = list), size as f64));
    scrape.add("list_entries", "Entries from the configuration and from commands", sizes);
    let overrides = [("mode", false), ("limit", true)].map(|(kind, has_budget)| {
        let active =
            filter.active_overrides().filter(|item| item.setting.budget().is_some() == has_budget);
        (labels!(kind = kind), active.count() as f64)
    });
    scrape.add("overrides", "Overrides that lie on top of the configuration", overrides);
}

fn add_tables(scrape: &mut Scrape, filter: &Snapshot) -> Result<()> {
    let usage = filter.maps.usage()?;
    let replies = filter.maps.sum(|cpu| cpu.replies_sent)?;
    let made_known = filter.maps.sum(|cpu| cpu.local.sources_made_known)?;
    let cookies = filter.maps.sum(|cpu| cpu.local.server_cookies_returned)?;
    for (name, help, value) in [
        ("buckets", "Slots of the bucket table in use", usage.buckets),
        ("buckets_capacity", "Slots of the bucket table", usage.bucket_capacity),
        ("bucket_evictions_total", "Buckets forgotten before they were full", usage.evictions),
        ("known_sources", "Sources that come first in a shortage", usage.known_sources),
        ("known_sources_capacity", "The most sources that can be known", usage.known_capacity),
        ("known_sources_added_total", "Sources that have become known", made_known),
        ("server_cookies_returned_total", "Strangers proven by a server's own cookie", cookies),
        ("replies_total", "Resets and ICMP errors sent for rejected packets", replies),
        (
            "missed_calls_total",
            "Packets for which a BPF program was missing",
            filter.maps.missed_calls()?,
        ),
    ] {
        scrape.add_one(name, help, value);
    }
    Ok(())
}
