//! Asks every host of the fleet whether it has dropped a source's packets, and answers for this one.

use crate::{
    engine::Handle,
    features::{
        fleet::{member::Joined, server::Server},
        reports::View,
    },
};
use anyhow::{Context, Result};
use limiter_api::{
    fleet::FleetHost,
    history::{Dropped, Fate, FleetFate, HostsFate},
};
use limiter_policy::{network::Network, text::count, units::Period};
use redis::cmd;
use serde::{Deserialize, Serialize};
use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    net::IpAddr,
    time::{Duration, Instant},
};
use tokio::time::sleep;

const LISTENING: Duration = Duration::from_secs(1);
const COLLECTING: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(3);
/// In seconds. Questions and answers name clients, so they do not stay.
const LIFETIME: u64 = 10;
const MOST_QUESTIONS: usize = 16;

#[derive(Serialize, Deserialize)]
struct Question {
    address: IpAddr,
    since: Option<Period>,
}

/// A hash that lapses as a whole.
async fn post(server: &Server, key: &str, field: &str, value: &impl Serialize) -> Result<()> {
    let script =
        "redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) redis.call('EXPIRE', KEYS[1], ARGV[3])";
    let json = serde_json::to_string(value)?;
    server.query(cmd("EVAL").arg(script).arg(1).arg(key).arg(field).arg(json).arg(LIFETIME)).await
}

async fn read(server: &Server, key: &str) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    server.query(cmd("HGETALL").arg(key)).await
}

fn answers_key(server: &Server, question: &str) -> String {
    server.key(&format!("answers:{question}"))
}

pub async fn answer(engine: &Handle, server: &Server) -> Result<Infallible> {
    let mut answered = BTreeSet::new();
    loop {
        sleep(LISTENING).await;
        let open = read(server, &server.key("questions")).await?;
        for (id, json) in open.iter().filter(|(id, _)| !answered.contains(*id)).take(MOST_QUESTIONS)
        {
            let Ok(Question { address, since }) = serde_json::from_slice(json) else { continue };
            let fate =
                engine.ask(move |it| Ok(it.features.traffic.fate(address, since, &it.filter)));
            let key = answers_key(server, &String::from_utf8_lossy(id));
            post(server, &key, &server.host_id, &fate.await?).await?;
        }
        answered = open.into_keys().collect();
    }
}

pub async fn ask(
    view: &View,
    source: Network,
    address: IpAddr,
    since: Option<Period>,
) -> Result<FleetFate> {
    let Joined { server, .. } = view.reports.joined()?;
    let asked = collect(server, &Question { address, since }).await;
    let (hosts, answers) = asked
        .with_context(|| format!("the fleet's server {} is out of reach", server.config.url))?;
    let silent = Fate {
        dropped: Dropped::Maybe,
        answer: "Maybe: this host has not answered, so it is down or runs an older release."
            .to_owned(),
        since: view.filter.clock.now(),
        drops: Vec::new(),
        doubts: Vec::new(),
    };
    let of_host = |FleetHost { id, name, .. }| {
        let fate = answers.get(id.as_bytes()).and_then(|json| serde_json::from_slice(json).ok());
        HostsFate { host: name, fate: fate.unwrap_or_else(|| silent.clone()) }
    };
    let mut hosts = Vec::from_iter(hosts.into_iter().map(of_host));
    hosts.sort_by_key(|it| {
        Reverse((it.fate.dropped, it.fate.drops.first().map(|it| it.last), it.fate.since))
    });
    let HostsFate { host, fate } = hosts.first().context("the fleet has no hosts yet")?;
    let answer = match fate.dropped {
        Dropped::No => format!(
            "No: of {}, none has dropped a packet of {address} since {}.",
            count(hosts.len(), "host"),
            fate.since.in_words()
        ),
        _ => fate.answer.replacen(':', &format!(", on {host}:"), 1),
    };
    Ok(FleetFate { dropped: fate.dropped, answer, source, hosts })
}

/// Gives the hosts, and the answers by their ids.
async fn collect(
    server: &Server,
    question: &Question,
) -> Result<(Vec<FleetHost>, BTreeMap<Vec<u8>, Vec<u8>>)> {
    let (id, start) = (format!("{:016x}", fastrand::u64(..)), Instant::now());
    let (hosts, questions, key) =
        (server.hosts().await?, server.key("questions"), answers_key(server, &id));
    post(server, &questions, &id, question).await?;
    let mut answers = BTreeMap::new();
    while answers.len() < hosts.len() && start.elapsed() < PATIENCE {
        sleep(COLLECTING).await;
        answers = read(server, &key).await?;
    }
    server.query::<()>(cmd("HDEL").arg(questions).arg(id)).await?;
    server.query::<()>(cmd("DEL").arg(key)).await?;
    Ok((hosts, answers))
}
