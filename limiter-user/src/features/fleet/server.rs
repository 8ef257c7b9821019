//! The questions that a host asks the fleet's server.

use super::connection::{Connection, Node, TIMEOUT, within};
use anyhow::{Context, Result, anyhow};
use futures_util::future::join_all;
use limiter_api::fleet::FleetHost;
use limiter_policy::{fleet::FleetConfig, fleet_record::FleetRecord};
use redis::{Cmd, FromRedisValue, Script, ScriptInvocation};
use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::watch;

/// The records that one script handles. They are few, so that it holds up other hosts only briefly.
pub const PAGE: usize = 1000;

static RECORDS: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("records.lua")));
static BUDGET: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("budget.lua")));

pub struct Server {
    pub config: FleetConfig,
    pub host_id: String,
    /// Or why there is none.
    connection: watch::Sender<Result<Connection, String>>,
    pub reports: AtomicU64,
    pub refused_records: AtomicU64,
}

/// What `records.lua` does with records.
#[derive(Clone, Copy)]
pub enum Action {
    /// Gives each a stamp that is later than any before.
    Change,
    /// Keeps the records' stamps, and writes those that the server lacks.
    Restore,
    Forget,
}

/// A place in the server's log of changes.
#[derive(Default)]
pub struct Cursor {
    pub epoch: String,
    pub serial: u64,
}

impl Server {
    pub fn new(config: FleetConfig, host_id: String) -> Self {
        let connection = watch::Sender::new(Err("still connecting".to_owned()));
        Self {
            config,
            host_id,
            connection,
            reports: AtomicU64::new(0),
            refused_records: AtomicU64::new(0),
        }
    }

    pub async fn connect(&self, nodes: &[Node]) -> Result<()> {
        self.connection.send_replace(Ok(Connection::open(&self.config, nodes).await?)).ok();
        Ok(())
    }

    /// See [`Connection::discover`].
    pub async fn discover(&self, known: &[Node]) -> Result<Vec<Node>> {
        self.connection()?.discover(&self.config, known).await
    }

    pub fn disconnect(&self, cause: String) {
        self.connection.send_replace(Err(cause)).ok();
    }

    pub fn problem(&self) -> Option<String> {
        self.connection.borrow().as_ref().err().cloned()
    }

    fn connection(&self) -> Result<Connection> {
        self.connection.borrow().clone().map_err(|cause| anyhow!(cause))
    }

    /// Of the named server, of `nodes`, and of Sentinel's master.
    pub async fn addresses(&self, nodes: &[Node]) -> Vec<IpAddr> {
        let named = self.config.url.with_password().host_str().unwrap_or_default();
        let mut hosts = BTreeSet::from([named.trim_matches(['[', ']']).to_owned()]);
        hosts.extend(nodes.iter().map(|(host, _)| host.clone()));
        if let Ok(Connection::Master(_, (host, _))) = self.connection() {
            hosts.insert(host);
        }
        let look_up =
            |host| within(TIMEOUT, async { Ok(tokio::net::lookup_host((host, 0)).await?) });
        let found = join_all(hosts.into_iter().map(look_up)).await;
        found.into_iter().flatten().flatten().map(|socket| socket.ip()).collect()
    }

    async fn run<T: FromRedisValue>(&self, script: &ScriptInvocation<'_>) -> Result<T> {
        within(TIMEOUT, async { Ok(self.connection()?.run(script).await?) }).await
    }

    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        within(TIMEOUT, async { Ok(self.connection()?.query(command).await?) }).await
    }

    /// The braces keep all these keys on one node of a cluster.
    pub fn key(&self, name: &str) -> String {
        format!("limiter:{{{}}}:{name}", self.config.name)
    }

    fn records(&self, action: &str) -> ScriptInvocation<'static> {
        let mut script = RECORDS.prepare_invoke();
        script.key(&["records", "log", "hosts"].map(|name| self.key(name))).arg(action);
        script
    }

    /// Gives the records with the stamps that they have now.
    pub async fn write(&self, action: Action, records: &[FleetRecord]) -> Result<Vec<FleetRecord>> {
        let mut script = self.records(["change", "restore", "forget"][action as usize]);
        records.iter().for_each(|record| {
            _ = script.arg(record.subject.to_string()).arg(record.stamp).arg(&record.json)
        });
        let stamps: Vec<i64> = self.run(&script).await?;
        Ok(records
            .iter()
            .zip(stamps)
            .map(|(record, stamp)| FleetRecord { stamp, ..record.clone() })
            .collect())
    }

    /// The next page of changes, and the place after it.
    pub async fn pull(
        &self,
        own_name: &str,
        serial: u64,
    ) -> Result<(Cursor, Vec<Result<FleetRecord>>)> {
        let mut script = self.records("pull");
        script.arg(&self.host_id).arg(own_name).arg(serial);
        let (epoch, serial, changes): (_, _, Vec<[Vec<u8>; 2]>) = self.run(&script).await?;
        let parse = |[subject, value]: &[Vec<u8>; 2]| {
            FleetRecord::parse(subject, value)
                .with_context(|| String::from_utf8_lossy(subject).into_owned())
        };
        Ok((Cursor { epoch, serial }, changes.iter().map(parse).collect()))
    }

    /// Gives the debt of the fleet's bucket.
    pub async fn report(
        &self,
        bucket: &str,
        [used, age, ceiling]: [Duration; 3],
    ) -> Result<Duration> {
        let mut script = BUDGET.key(format!("limiter:{}:{bucket}", self.config.name));
        script.arg(&[used, age, ceiling].map(|time| time.as_micros() as u64));
        let debt = Duration::from_micros(self.run(&script).await?);
        self.reports.fetch_add(1, Relaxed);
        Ok(debt.min(ceiling))
    }

    /// The hosts that have asked for changes within a day, without what they have told of themselves.
    pub async fn hosts(&self) -> Result<Vec<FleetHost>> {
        let hosts: Vec<_> = self.run(&self.records("hosts")).await?;
        let host = |(id, name, milliseconds, changes_behind): (Vec<u8>, Vec<u8>, u64, u64)| {
            let [id, name] = [id, name].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
            FleetHost {
                is_this_host: id == self.host_id,
                id,
                name,
                lag_seconds: milliseconds as f64 / 1000.0,
                changes_behind,
                version: None,
                not_taken: Vec::new(),
            }
        };
        let mut hosts: Vec<_> = hosts.into_iter().map(host).collect();
        hosts.sort_by(|a, b| (&a.name, &a.id).cmp(&(&b.name, &b.id)));
        Ok(hosts)
    }
}
