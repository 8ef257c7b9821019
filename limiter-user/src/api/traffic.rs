//! The routes that describe traffic.

use crate::{
    engine::Handle,
    features::traffic::{AttackReport, Monitor, top},
    server::{Method, Reply, Routes},
};
use anyhow::{Context, Result};
use axum::{
    Json,
    extract::{Path, Query, State},
};
use limiter_api::{
    attacks::{Attack, Attacks, AttacksQuery},
    status::TrafficRates,
    traffic::{CaptureBatch, CaptureRequest, CapturedFrame, Top, TraceBatch, TraceRequest},
};
use limiter_common::time::{SECOND, Time};
use limiter_engine::Filter;
use limiter_policy::clock::duration;
use limiter_suggest::Survey;

const TOP_WINDOW: Time = 2 * SECOND;

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "top", "top", top);
    api.add(Method::Post, "capture", "capture", capture);
    api.add(Method::Post, "trace", "trace", trace);
    api.add(Method::Get, "attacks", "listAttacks", attacks);
    api.add(Method::Get, "attacks/{id}", "showAttack", attack);
    api.add(Method::Get, "attacks/{id}/sample", "attackSample", sample);
    api.add(Method::Get, "survey", "survey", survey);
}

async fn ask<T: Send + 'static>(
    engine: Handle,
    question: impl FnOnce(&mut Monitor, &Filter) -> Result<T> + Send + 'static,
) -> Reply<T> {
    let answer = engine.ask(|engine| question(&mut engine.features.traffic, &engine.filter));
    Ok(Json(answer.await?))
}

async fn top(State(engine): State<Handle>) -> Reply<Top> {
    let view = engine.view();
    let answer = ask(engine, |monitor, filter| {
        monitor.collect(filter);
        let start = filter.maps().now().saturating_sub(TOP_WINDOW);
        let seen: Vec<_> = monitor.samples.since(start).copied().collect();
        let sum = |rate: fn(TrafficRates) -> f64| {
            monitor.rates.traffic.values().map(|it| rate(it.rates)).sum()
        };
        Ok(Top {
            challenges_sent_per_second: sum(|rule| rule.challenges_sent_per_second),
            challenges_answered_per_second: sum(|rule| rule.challenges_answered_per_second),
            server_cookies_per_second: monitor.rates.server_cookies_per_second,
            ..top::top(&seen, duration(TOP_WINDOW).as_secs_f64(), filter)
        })
    });
    let Json(mut top) = answer.await?;
    view.reports.all().for_each(|report| report.add_to_top(&mut top));
    Ok(Json(top))
}

async fn capture(
    State(engine): State<Handle>,
    Json(request): Json<CaptureRequest>,
) -> Reply<CaptureBatch> {
    let polling = engine.call(|engine| {
        engine.features.traffic.collect(&engine.filter);
        engine.features.traffic.capture.poll(request, &mut engine.filter)
    });
    Ok(Json(polling.await?))
}

async fn trace(
    State(engine): State<Handle>,
    Json(request): Json<TraceRequest>,
) -> Reply<TraceBatch> {
    let polling = engine.call(|engine| {
        engine.features.traffic.collect(&engine.filter);
        engine.features.traffic.capture.trace(request, &mut engine.filter)
    });
    Ok(Json(polling.await?))
}

async fn attacks(
    State(engine): State<Handle>,
    Query(query): Query<AttacksQuery>,
) -> Reply<Attacks> {
    let view = engine.view();
    let all = view.reports.traffic.attacks.attacks.iter();
    let wanted = all.filter(|attack| query.takes(attack, view.filter.clock.now()));
    Ok(Json(Attacks { attacks: wanted.cloned().collect() }))
}

fn report(monitor: &Monitor, id: u64) -> Result<&AttackReport> {
    let found = monitor.attacks.reports().find(|report| report.attack.id == id);
    found.with_context(|| format!("there is no attack {id}\n  try: limiter attack list"))
}

async fn attack(State(engine): State<Handle>, Path(id): Path<u64>) -> Reply<Attack> {
    ask(engine, move |monitor, _| Ok(report(monitor, id)?.attack.clone())).await
}

async fn sample(State(engine): State<Handle>, Path(id): Path<u64>) -> Reply<Vec<CapturedFrame>> {
    ask(engine, move |monitor, _| Ok(report(monitor, id)?.sample.clone())).await
}

async fn survey(State(engine): State<Handle>) -> Reply<Survey> {
    ask(engine, |monitor, _| Ok(monitor.learning.survey.clone())).await
}
