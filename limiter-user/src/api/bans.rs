//! `bans`: lists and lifts the bans that the program has made.

use crate::{
    engine::Handle,
    server::{Caller, Method, Reply, Routes},
};
use anyhow::ensure;
use axum::{
    Json,
    extract::{Query, State},
};
use limiter_api::{
    bans::{Ban, LiftBans},
    reply::{Done, Page, PageQuery},
};
use limiter_policy::text::count;

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "bans", "listBans", list);
    api.add(Method::Delete, "bans", "liftBans", lift);
}

async fn list(State(engine): State<Handle>, Query(query): Query<PageQuery>) -> Reply<Page<Ban>> {
    let page = engine.ask(move |engine| {
        let (bans, filter) = (&mut engine.features.bans, &engine.filter);
        let positioned = (0..).zip(bans.active(filter)?.iter().cloned());
        Ok(Page::take(
            positioned.skip_while(|(position, _)| Some(*position) < query.start),
            query.limit(),
        ))
    });
    Ok(Json(page.await?))
}

async fn lift(
    caller: Caller,
    Json(LiftBans { address, if_present }): Json<LiftBans>,
) -> Reply<Done> {
    let lifting = caller.change(move |engine| {
        let (bans, filter) = (&mut engine.features.bans, &engine.filter);
        let lifted = bans.lift_if(filter, |ban| ban.source.overlaps(address))?;
        ensure!(lifted > 0 || if_present, "{address} is not banned");
        Ok(Done {
            changed: lifted > 0,
            message: format!("lifted {} on {address}", count(lifted, "ban")),
            warnings: filter.flush(),
        })
    });
    lifting.await
}
