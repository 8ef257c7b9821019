//! The routes of the history, and the one that erases what is stored about clients.

use crate::{
    engine::{Engine, Handle},
    server::{Caller, Method, Reply, Routes},
};
use anyhow::{Result, ensure};
use axum::{
    Json,
    extract::{Query, State},
};
use limiter_api::{
    attacks::{Attack, Kind},
    history::{History, HistoryQuery, LastSeconds, Mark, MarkKind},
    reply::Done,
};
use limiter_policy::{
    errors::Fixable,
    text::{count, short},
    units::{DAY, Period},
};

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "history", "history", history);
    api.add(Method::Get, "history/seconds", "lastSeconds", last_seconds);
    api.add(Method::Post, "forget", "forget", |caller: Caller| caller.change(forget));
}

async fn history(
    State(engine): State<Handle>,
    Query(query): Query<HistoryQuery>,
) -> Reply<History> {
    Ok(Json(engine.ask(move |engine| read(engine, query)).await?))
}

fn read(engine: &mut Engine, HistoryQuery { since, rule }: HistoryQuery) -> Result<History> {
    let (monitor, filter) = (&mut engine.features.traffic, &engine.filter);
    let (file, until) = (monitor.history.file(filter)?, filter.now());
    if let Some(name) = &rule {
        let exists = filter.config().rule(name).is_some() || file.has_counted(name)?;
        ensure!(exists, Fixable::new(format!("there is no rule `{name}`"), "limiter rule list"));
    }
    let since = until.minus(since.map_or(DAY, Period::get).min(filter.config().remember.get()));
    let mark = |attack: &Attack| Mark {
        kind: if attack.kind == Kind::Flood { MarkKind::Attack } else { MarkKind::Surge },
        first: attack.began,
        last: attack.ended.unwrap_or(until),
        text: format!(
            "number {} on {}, up to {}/s",
            attack.id,
            attack.service,
            short(attack.peak_packets_per_second)
        ),
    };
    let attacks =
        monitor.attacks.listing().attacks.iter().filter(|it| rule.is_none() || it.rule == rule);
    let mut marks = file.marks(since)?;
    marks.extend(attacks.map(mark).filter(|mark| mark.last >= since));
    marks.sort_by_key(|mark| mark.first);
    Ok(History { since, until, minutes: file.minutes(rule.as_ref(), since)?, marks })
}

async fn last_seconds(State(engine): State<Handle>) -> Reply<LastSeconds> {
    let seconds =
        engine.ask(|engine| Ok(engine.features.traffic.last_seconds.clone().into())).await?;
    Ok(Json(LastSeconds { seconds }))
}

/// One part that fails holds up no other.
fn forget(engine: &mut Engine) -> Result<Done> {
    let (features, filter) = (&mut engine.features, &engine.filter);
    let (clients, traffic) =
        (features.known_sources.forget(filter), features.traffic.forget(filter));
    let notices = features.notifier.forget_reports(filter)?;
    let ([known, returning], [reports, sources]) = (clients?, traffic?);
    Ok(Done::new(format!(
        "erased {}, {}, the drops of {}, {}, {}, and the samples of traffic; lists, bans, rules and the log stay",
        count(known, "known source"),
        count(returning, "returning client"),
        count(sources, "source"),
        count(reports, "report"),
        count(notices, "waiting notice"),
    )))
}
