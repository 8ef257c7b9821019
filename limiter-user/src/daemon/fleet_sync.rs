//! The tasks that keep this host in step with its fleet.

use super::{Engine, Handle, log_warnings};
use crate::{
    api::types::Done,
    fleet::{
        Server,
        budgets::Reporter,
        record::{Record, Subject},
        server::{Action, Cursor, PAGE},
    },
    host::ssh::Session,
    policy::{fleet::SYNC_INTERVAL, units::DAY},
};
use anyhow::{Context, Result, ensure};
use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};
use tokio::time::sleep;
use tracing::{info, warn};

const RETRY: Duration = Duration::from_millis(500);

/// A change that is either made, or waits to be published.
pub enum Change {
    Made(Done),
    Drafted(Done, Vec<Record>),
}

impl Handle {
    pub(super) async fn start_fleet(&self) -> Result<()> {
        let Some(server) = self.view().fleet.clone() else { return Ok(()) };
        let reporter = Reporter::new(self.call(|engine| engine.datapath.usage()).await?);
        tokio::spawn(self.clone().report_usage(server.clone(), reporter));
        tokio::spawn(self.clone().stay_connected(server));
        Ok(())
    }

    async fn report_usage(self, server: Arc<Server>, mut reporter: Reporter) {
        let mut interval = tokio::time::interval(SYNC_INTERVAL);
        interval.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            interval.tick().await;
            let view = self.view();
            if let Err(error) = reporter.run_once(&view.shared, &server, &view.maps).await {
                server.disconnect(format!("{error:#}"));
            }
        }
    }

    async fn stay_connected(self, server: Arc<Server>) {
        let mut is_told = false;
        loop {
            let Err(error) = self.follow(&server, &mut is_told).await;
            let cause = format!("{error:#}");
            if !std::mem::replace(&mut is_told, true) {
                warn!(server = %server.config.url, cause, "cut off from the fleet; local limits and the last known lists apply");
            }
            server.disconnect(cause);
            sleep(RETRY + RETRY.mul_f64(fastrand::f64())).await;
        }
    }

    async fn follow(&self, server: &Server, is_told: &mut bool) -> Result<Infallible> {
        let addresses = server.addresses().await;
        let note_addresses = |engine: &mut Engine| {
            engine.guard.fleet_servers = addresses;
            Ok(())
        };
        self.call(note_addresses).await?;
        server.connect().await?;
        loop {
            let (mut cursor, merged) = (self.merge(server).await?, Instant::now());
            info!(fleet = %server.config.name, "in step with the fleet");
            *is_told = false;
            while merged.elapsed() < DAY {
                let (next, records) = self.pull(server, cursor.serial).await?;
                if next.epoch != cursor.epoch {
                    break;
                }
                cursor = next;
                if records.len() < PAGE / 2 {
                    sleep(SYNC_INTERVAL).await;
                }
            }
            sleep(SYNC_INTERVAL).await;
        }
    }

    /// Applies one page of changes, and gives them.
    async fn pull(&self, server: &Server, serial: u64) -> Result<(Cursor, Vec<Record>)> {
        let (cursor, page) = server.pull(serial).await?;
        let (mut records, mut refusals) = (Vec::new(), Vec::new());
        for record in page {
            match record {
                Ok(record) => records.push(record),
                Err(error) => {
                    refusals.push(format!("ignored an invalid record from the fleet: {error:#}"))
                }
            }
        }
        let now = self.view().clock.now();
        let (old, records): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| record.may_be_forgotten(now));
        if !old.is_empty() {
            server.write(Action::Forget, &old).await?;
        }
        if !records.is_empty() || !old.is_empty() {
            let all = [&records[..], &old].concat();
            let (held_back, cuts) =
                self.call(|engine| engine.guarded(None, |engine| engine.take_records(all))).await?;
            refusals.extend(held_back);
            log_warnings(&cuts);
        }
        server.refused_records.fetch_add(refusals.len() as u64, Relaxed);
        log_warnings(&refusals[..refusals.len().min(10)]);
        Ok((cursor, records))
    }

    /// Reads all that the server has, and gives it what it lacks. Neither side loses anything.
    async fn merge(&self, server: &Server) -> Result<Cursor> {
        let (mut cursor, mut theirs) = (Cursor::default(), BTreeMap::<Subject, Record>::new());
        loop {
            let (next, records) = self.pull(server, cursor.serial).await?;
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
        let mut own = self.call(|engine| engine.own_records(engine.clock.now())).await?;
        own.retain(|record| record.supersedes(theirs.get(&record.subject)));
        for page in own.chunks(PAGE) {
            server.write(Action::Restore, page).await?;
        }
        Ok(cursor)
    }

    /// When this returns, the fleet's server has the records, and they are in force here.
    pub async fn publish(
        &self,
        mut done: Done,
        records: Vec<Record>,
        session: Option<Session>,
    ) -> Result<Done> {
        let server = self
            .view()
            .fleet
            .clone()
            .context("--fleet needs a [fleet] table in the configuration")?;
        ensure!(
            records.len() <= 10 * PAGE,
            "--fleet takes at most 10,000 entries at once; put long lists in a feed"
        );
        let url = &server.config.url;
        if let Some(cause) = server.problem() {
            anyhow::bail!(
                "nothing was changed: the fleet's server {url} is out of reach: {cause}\n  try: without --fleet, for this host alone"
            );
        }
        let records = server.write(Action::Change, &records).await;
        let records = records.with_context(|| {
            format!("the fleet's server {url} did not confirm the change; it may still take effect")
        })?;
        // The other hosts have it now, so this one failing to follow does not undo it.
        match self
            .call(move |engine| engine.guarded(session, |engine| engine.take_records(records)))
            .await
        {
            Ok((held_back, cuts)) => done.warnings.extend([held_back, cuts].concat()),
            Err(error) => anyhow::bail!(
                "the fleet has the change, but this host has not applied it yet: {error:#}"
            ),
        }
        done.message += " across the fleet";
        Ok(done)
    }
}
