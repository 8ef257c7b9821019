//! What the daemon does by itself: the engine's timed jobs, and all that waits for the network.

pub mod feeds;
pub mod fleet_hosts;
pub mod fleet_questions;
mod fleet_sync;
mod notify;
mod sockets;

use crate::{
    engine::{Engine, Handle},
    failing::Failing,
    features::feeds::Feeds,
};
use limiter_policy::clock::duration;
use limiter_shapes::UPDATE_INTERVAL;
use sd_notify::NotifyState;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

/// The filter must be running already.
pub fn spawn(engine: &Handle) {
    tokio::spawn(tick(engine.clone()));
    tokio::spawn(follow_samples(engine.clone()));
    tokio::spawn(notify::run(engine.clone()));
    tokio::spawn(fetch_due_feeds(engine.clone()));
    tokio::spawn(sockets::follow_servers(engine.clone()));
    tokio::spawn(sockets::follow_connections(engine.clone()));
    fleet_sync::spawn(engine);
}

async fn tick(engine: Handle) {
    let mut failing = Failing::default();
    loop {
        tokio::time::sleep(SECOND).await;
        let result = engine.call(Engine::tick).await;
        // Only after the engine has answered, so that systemd notices if it hangs.
        sd_notify::notify(&[NotifyState::Watchdog]).ok();
        if let Some(cause) = failing.news(&result) {
            tracing::error!(cause, "housekeeping failed");
        }
    }
}

async fn follow_samples(engine: Handle) {
    while engine.run(|engine| engine.features.traffic.collect(&engine.filter)).await.is_ok() {
        tokio::time::sleep(duration(UPDATE_INTERVAL)).await;
    }
}

async fn fetch_due_feeds(engine: Handle) {
    while feeds::spawn_fetches(&engine, None, false, Feeds::is_due).await.is_ok() {
        tokio::time::sleep(SECOND).await;
    }
}
