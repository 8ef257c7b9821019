//! Runs fetches, on schedule and on request.

use crate::{
    engine::{Engine, Handle},
    features::feeds::{Feeds, Fetch, fetch},
};
use anyhow::Result;
use limiter_api::reply::Done;
use limiter_engine::Filter;
use limiter_host::ssh::Session;
use limiter_policy::feed::Feed;
use tokio::task::JoinHandle;

/// Each feed has a task of its own, so a stalled download holds up no other.
pub async fn spawn_fetches(
    engine: &Handle,
    session: Option<Session>,
    accepts: bool,
    is_wanted: impl Fn(&Feeds, &Feed, &Filter) -> bool + Send + 'static,
) -> Result<Vec<JoinHandle<Result<Done>>>> {
    let starting = engine.call(move |engine| {
        let (feeds, filter) = (&mut engine.features.feeds, &engine.filter);
        let configured = filter.config().feeds.iter();
        let wanted: Vec<_> = configured.filter(|feed| is_wanted(feeds, feed, filter)).collect();
        Ok(wanted.into_iter().map(|feed| feeds.start_fetch(feed, filter)).collect::<Vec<_>>())
    });
    let spawn = |started: Result<Fetch>| {
        let engine = engine.clone();
        tokio::spawn(async move {
            let started = started?;
            let fetched = fetch(started.feed.clone(), started.known.clone()).await;
            let finish = move |engine: &mut Engine| {
                engine.features.feeds.finish_fetch(started, fetched, accepts, &mut engine.filter)
            };
            let (done, cuts) = engine.call(move |engine| engine.guarded(session, finish)).await?;
            Ok(done.warning_of(cuts))
        })
    };
    Ok(starting.await?.into_iter().map(spawn).collect())
}
