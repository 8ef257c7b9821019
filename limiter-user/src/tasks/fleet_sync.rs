//! The tasks that keep this host in step with its fleet.

use crate::{
    engine::Handle,
    features::fleet::{
        budgets::Reporter,
        connection::Node,
        member::{self, Joined},
        server::{Action, Cursor, PAGE, Server},
    },
    tasks::{fleet_hosts::Publisher, fleet_questions},
};
use anyhow::{Result, ensure};
use limiter_host::system;
use limiter_policy::{
    fleet::SYNC_INTERVAL,
    fleet_record::{FleetRecord, Subject},
    text::log_warnings,
    units::DAY,
};
use serde::{Deserialize, Serialize};
use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};
use tokio::time::sleep;
use tracing::{info, warn};

const RETRY: Duration = Duration::from_millis(500);
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(5);
const NODES: &str = "fleet-nodes";

/// The other nodes of the cluster, or the other Sentinels, that `url` has led to. They are stored,
/// since a host may start while the named one is gone.
#[derive(Default, Serialize, Deserialize)]
struct KnownNodes {
    url: String,
    nodes: Vec<Node>,
}

pub fn spawn(engine: &Handle) {
    if let Some(Joined { server, .. }) = &engine.view().reports.fleet {
        tokio::spawn(report_usage(engine.clone()));
        tokio::spawn(
            Follower { engine: engine.clone(), server: server.clone(), is_loss_logged: false }
                .stay_connected(),
        );
    }
}

async fn report_usage(engine: Handle) {
    let mut reporter = match engine.view().filter.maps.used_budgets() {
        Ok(ring) => Reporter::new(ring),
        Err(error) => return tracing::error!(cause = format!("{error:#}"), "cannot share budgets"),
    };
    let mut interval = tokio::time::interval(SYNC_INTERVAL);
    interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        interval.tick().await;
        let view = engine.view();
        if let Some(Joined { server, shared, .. }) = &view.reports.fleet
            && let Err(error) = reporter.run_once(shared, server, &view.filter.maps).await
        {
            server.disconnect(format!("{error:#}"));
        }
    }
}

struct Follower {
    engine: Handle,
    server: Arc<Server>,
    is_loss_logged: bool,
}

impl Follower {
    async fn stay_connected(mut self) {
        loop {
            let Err(error) = self.follow().await;
            let cause = format!("{error:#}");
            if !std::mem::replace(&mut self.is_loss_logged, true) {
                warn!(server = %self.server.config.url, cause, "cut off from the fleet; local limits and the last known lists apply");
            }
            self.server.disconnect(cause);
            sleep(RETRY + RETRY.mul_f64(fastrand::f64())).await;
        }
    }

    async fn follow(&mut self) -> Result<Infallible> {
        let (engine, server) = (&self.engine.clone(), &self.server.clone());
        let known: KnownNodes = engine.call(|engine| engine.filter.store().document(NODES)).await?;
        let nodes =
            if known.url == server.config.url.to_string() { known.nodes } else { Vec::new() };
        protect(engine, server, &nodes).await?;
        server.connect(&nodes).await?;
        tokio::select! {
            failure = self.follow_changes() => failure,
            failure = follow_nodes(engine, server, nodes) => failure,
            failure = fleet_questions::answer(engine, server) => failure,
        }
    }

    async fn follow_changes(&mut self) -> Result<Infallible> {
        loop {
            // The server may have lost what it was told. The others must not see this host without it.
            let mut publisher = Publisher::default();
            publisher.tell(&self.server, &self.engine.view()).await?;
            let mut cursor = self.merge().await?;
            let merged = Instant::now();
            info!(fleet = %self.server.config.name, "in step with the fleet");
            self.is_loss_logged = false;
            while merged.elapsed() < DAY {
                let (next, records) = self.pull(cursor.serial).await?;
                if next.epoch != cursor.epoch {
                    break;
                }
                cursor = next;
                publisher.tell(&self.server, &self.engine.view()).await?;
                if records.len() < PAGE / 2 {
                    sleep(SYNC_INTERVAL).await;
                }
            }
            sleep(SYNC_INTERVAL).await;
        }
    }

    /// Applies one page of changes, and gives its records.
    async fn pull(&self, serial: u64) -> Result<(Cursor, Vec<FleetRecord>)> {
        let name = system::host_name(&self.engine.view().filter.settings.config);
        let (cursor, page) = self.server.pull(&name, serial).await?;
        let invalid = page.iter().filter_map(|record| record.as_ref().err());
        let mut refusals: Vec<_> = invalid
            .map(|error| format!("ignored an invalid record from the fleet: {error:#}"))
            .collect();
        let now = self.engine.view().filter.clock.now();
        let (old, records): (Vec<_>, Vec<_>) =
            page.into_iter().flatten().partition(|record| record.may_be_forgotten(now));
        if !old.is_empty() {
            self.server.write(Action::Forget, &old).await?;
        }
        let all = [&records[..], &old].concat();
        if !all.is_empty() {
            refusals.extend(
                self.engine
                    .call(|engine| engine.features.fleet.take_records(all, &mut engine.filter))
                    .await?,
            );
        }
        self.server.refused_records.fetch_add(refusals.len() as u64, Relaxed);
        log_warnings(&refusals[..refusals.len().min(10)]);
        Ok((cursor, records))
    }

    /// Reads all that the server has, and gives it what it lacks. Neither side loses anything.
    async fn merge(&self) -> Result<Cursor> {
        let mut cursor = Cursor::default();
        let mut theirs = BTreeMap::<Subject, FleetRecord>::new();
        loop {
            let (next, records) = self.pull(cursor.serial).await?;
            ensure!(
                cursor.epoch.is_empty() || next.epoch == cursor.epoch,
                "the server lost its data while it was read"
            );
            ensure!(theirs.len() <= 1000 * PAGE, "the server has too many records");
            theirs.extend(records.into_iter().map(|record| (record.subject.clone(), record)));
            if std::mem::replace(&mut cursor, next).serial == cursor.serial {
                break;
            }
        }
        let mut own = self.engine.call(|engine| member::own_records(&engine.filter)).await?;
        own.retain(|record| record.supersedes(theirs.get(&record.subject)));
        for page in own.chunks(PAGE) {
            self.server.write(Action::Restore, page).await?;
        }
        Ok(cursor)
    }
}

/// Tells the lockout guard where the servers are.
async fn protect(engine: &Handle, server: &Server, nodes: &[Node]) -> Result<()> {
    let addresses = server.addresses(nodes).await;
    engine.run(|engine| engine.filter.guard().set_fleet_servers(addresses)).await
}

/// Fails once Sentinel names another master.
async fn follow_nodes(
    engine: &Handle,
    server: &Server,
    mut nodes: Vec<Node>,
) -> Result<Infallible> {
    // Only now is Sentinel's master known.
    protect(engine, server, &nodes).await?;
    loop {
        let found = server.discover(&nodes).await?;
        if found != nodes {
            nodes = found;
            protect(engine, server, &nodes).await?;
            let known = KnownNodes { url: server.config.url.to_string(), nodes: nodes.clone() };
            engine.call(move |engine| engine.filter.store().keep_document(NODES, &known)).await?;
        }
        sleep(DISCOVERY_INTERVAL).await;
    }
}
