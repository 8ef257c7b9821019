//! What hosts tell each other of themselves: their release, the changes that they have not taken, and
//! their attacks. Each writes only its own keys.

use crate::{
    engine::Handle,
    features::{
        fleet::{member::Joined, server::Server},
        reports::View,
        traffic::AttackList,
    },
    server::Reply,
};
use anyhow::{Context, Result};
use axum::{Json, extract::State};
use limiter_api::fleet::{FleetAttacks, FleetHost, FleetStatus, HostsAttack};
use limiter_policy::{text::joined, units::DAY};
use redis::cmd;
use serde::{Deserialize, Serialize};
use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

const TOLD_ATTACKS: usize = 20;
const TOLD_CHANGES: usize = 10;
/// In seconds. Each host tells all again once a day.
const LIFETIME: u64 = 2 * DAY.as_secs();

/// Fields that a later version adds are ignored.
#[derive(PartialEq, Serialize, Deserialize)]
struct HostState {
    version: String,
    not_taken: Vec<String>,
}

fn state_key(server: &Server, host_id: &str) -> String {
    server.key(&format!("state:{host_id}"))
}

fn attacks_key(server: &Server, host_id: &str) -> String {
    server.key(&format!("attacks:{host_id}"))
}

/// Remembers what the server has been told, and tells it what has changed.
#[derive(Default)]
pub struct Publisher {
    state: Option<HostState>,
    listing: Option<Arc<AttackList>>,
    /// As JSON, by id.
    attacks: BTreeMap<u64, String>,
}

impl Publisher {
    pub async fn tell(&mut self, server: &Server, view: &View) -> Result<()> {
        let not_taken = view.reports.fleet.iter().flat_map(|joined| &joined.not_taken);
        let not_taken = not_taken.take(TOLD_CHANGES).cloned().collect();
        let state = Some(HostState { version: env!("CARGO_PKG_VERSION").to_owned(), not_taken });
        if state != self.state {
            let (key, json) = (state_key(server, &server.host_id), serde_json::to_string(&state)?);
            server.query::<()>(cmd("SET").arg(key).arg(json).arg("EX").arg(LIFETIME)).await?;
            self.state = state;
        }
        self.tell_attacks(server, view.reports.traffic.attacks.clone()).await
    }

    async fn tell_attacks(&mut self, server: &Server, listing: Arc<AttackList>) -> Result<()> {
        let key = &attacks_key(server, &server.host_id);
        match self.listing.replace(listing.clone()) {
            Some(told) if Arc::ptr_eq(&told, &listing) => return Ok(()),
            Some(_) => {}
            None => server.query(cmd("DEL").arg(key)).await?,
        }
        let latest = listing.attacks.iter().take(TOLD_ATTACKS);
        let latest = latest.map(|attack| Ok((attack.id, serde_json::to_string(attack)?)));
        let latest = latest.collect::<Result<BTreeMap<_, _>>>()?;
        let changed =
            Vec::from_iter(latest.iter().filter(|(id, json)| self.attacks.get(id) != Some(json)));
        let gone = Vec::from_iter(self.attacks.keys().filter(|id| !latest.contains_key(id)));
        if !changed.is_empty() {
            server.query::<()>(cmd("HSET").arg(key).arg(changed)).await?;
            server.query::<()>(cmd("EXPIRE").arg(key).arg(LIFETIME)).await?;
        }
        if !gone.is_empty() {
            server.query::<()>(cmd("HDEL").arg(key).arg(gone)).await?;
        }
        self.attacks = latest;
        Ok(())
    }
}

async fn all(server: &Server) -> Result<Vec<FleetHost>> {
    let mut hosts = server.hosts().await?;
    let keys = Vec::from_iter(hosts.iter().map(|host| state_key(server, &host.id)));
    let states: Vec<Option<Vec<u8>>> =
        if keys.is_empty() { Vec::new() } else { server.query(cmd("MGET").arg(keys)).await? };
    for (host, json) in hosts.iter_mut().zip(states) {
        if let Some(HostState { version, not_taken }) =
            json.and_then(|it| serde_json::from_slice(&it).ok())
        {
            (host.version, host.not_taken) = (Some(version), not_taken);
        }
    }
    Ok(hosts)
}

/// The start of a sentence about the hosts on older releases, if there are any.
fn older_among(hosts: &[FleetHost]) -> Option<String> {
    let names = joined(hosts.iter().filter(|it| it.version.is_none()).map(|it| &it.name), ", ");
    (!names.is_empty()).then(|| format!("the release on {names} is older"))
}

pub async fn older(server: &Server) -> Option<String> {
    older_among(&all(server).await.ok()?)
}

/// This part of `status` has to ask Redis, and so cannot come from the engine's view.
pub async fn status(view: &View) -> Option<FleetStatus> {
    let Joined { server, rules_and_modes, .. } = view.reports.fleet.as_ref()?;
    let hosts = all(server).await;
    let problem = hosts.as_ref().err().map(|error| format!("{error:#}"));
    let mut hosts = hosts.unwrap_or_default();
    for host in hosts.iter_mut().filter(|host| host.version.is_none()) {
        let lines = rules_and_modes.iter().map(|it| format!("`{it}`: its release is too old"));
        host.not_taken = lines.take(TOLD_CHANGES).collect();
    }
    Some(FleetStatus {
        name: server.config.name.clone(),
        url: server.config.url.to_string(),
        connected: problem.is_none(),
        problem,
        hosts,
    })
}

pub async fn attacks(State(engine): State<Handle>) -> Reply<FleetAttacks> {
    let view = engine.view();
    let Joined { server, .. } = view.reports.joined()?;
    let out_of_reach = || format!("the fleet's server {} is out of reach", server.config.url);
    let hosts = all(server).await.with_context(out_of_reach)?;
    let mut warnings =
        Vec::from_iter(older_among(&hosts).map(|hosts| format!("{hosts}, and shares no attacks")));
    let mut attacks = Vec::new();
    for FleetHost { id, name, .. } in hosts.iter().filter(|host| host.version.is_some()) {
        let told = server.query::<Vec<Vec<u8>>>(cmd("HVALS").arg(attacks_key(server, id))).await;
        for json in told.with_context(out_of_reach)?.iter().take(TOLD_ATTACKS) {
            match serde_json::from_slice(json) {
                Ok(attack) => attacks.push(HostsAttack { host: name.clone(), attack }),
                Err(_) => warnings.push(format!("an attack of {name} cannot be read")),
            }
        }
    }
    attacks.sort_by_key(|it| Reverse(it.attack.began));
    Ok(Json(FleetAttacks { attacks, warnings }))
}
