//! Lists this host's sockets each second, or more rarely if there are very many.

use crate::{engine::Handle, features::sockets::closed_ports};
use anyhow::Result;
use limiter_common::wire::packet::{TCP, UDP};
use limiter_host::{paced::with_rest, sockets::Sockets};
use std::time::Duration;
use tokio::{task::spawn_blocking, time::sleep};

const INTERVAL: Duration = Duration::from_secs(1);
const ROUNDS_A_SWEEP: u64 = 30;

/// A new server's port must soon count as open, so this waits neither for the engine nor for a
/// listing of connections.
pub async fn follow_servers(engine: Handle) -> Result<()> {
    loop {
        let maps = engine.view().filter.maps.clone();
        let update = move || with_rest(|| closed_ports::update(&maps.pressure().services));
        sleep(spawn_blocking(update).await?.1.max(INTERVAL)).await;
    }
}

pub async fn follow_connections(engine: Handle) -> Result<()> {
    let mut pause = INTERVAL;
    for round in 1.. {
        let view = engine.view();
        let listing = spawn_blocking(move || {
            let (maps, rules) = (&view.filter.maps, &view.filter.settings.config.rules);
            let now = maps.now().into();
            if round % ROUNDS_A_SWEEP == 0 {
                maps.flows.sweep_hints(&now);
            }
            let counts = rules.iter().any(|rule| rule.max_connections.is_some());
            let holders = || counts.then(|| maps.flows.holders(now.second).collect());
            with_rest(|| ([TCP, UDP].map(Sockets::connections), holders().unwrap_or_default()))
        });
        let ((sockets, holders), rest) = listing.await?;
        let taking = engine.call(move |engine| {
            let (own, pause) = (&mut engine.features.sockets, pause.max(2 * rest));
            Ok(with_rest(|| own.take_listing(sockets, holders, pause, &engine.filter)).1)
        });
        pause = INTERVAL.max(rest + taking.await?);
        sleep(pause).await;
    }
    Ok(())
}
