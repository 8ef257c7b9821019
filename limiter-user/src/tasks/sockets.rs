//! Lists this host's sockets each second, or more rarely if there are very many.

use crate::{engine::Handle, features::sockets::closed_ports};
use anyhow::Result;
use limiter_host::{paced::with_rest, sockets::Sockets};
use std::time::Duration;
use tokio::{task::spawn_blocking, time};

const INTERVAL: Duration = Duration::from_secs(1);
const ROUNDS_A_SWEEP: u64 = 30;

pub async fn run(engine: Handle) -> Result<()> {
    for round in 1.. {
        let view = engine.view();
        let listing = spawn_blocking(move || {
            let (maps, rules) = (&view.filter.maps, &view.filter.settings.config.rules);
            let now = maps.now().into();
            if round % ROUNDS_A_SWEEP == 0 {
                maps.flows.sweep_hints(&now);
            }
            with_rest(|| {
                let sockets = Sockets::list();
                closed_ports::update(&maps.pressure().services, sockets.as_ref().ok());
                let counts = rules.iter().any(|rule| rule.max_connections.is_some());
                let holders = counts.then(|| maps.flows.holders(now.second).collect());
                (sockets, holders.unwrap_or_default())
            })
        });
        let ((sockets, holders), rest) = listing.await?;
        let pause = rest.max(INTERVAL);
        let taking = engine.ask(move |engine| {
            engine.features.sockets.take_listing(sockets, holders, pause, &engine.filter);
            Ok(())
        });
        // A busy engine skips a listing that has grown old, so the closed ports never wait for it.
        _ = tokio::join!(time::timeout(INTERVAL, taking), time::sleep(pause));
    }
    Ok(())
}
