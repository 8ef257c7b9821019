//! Everything that applies to one address.

mod balance;

use crate::{
    engine::{Engine, Handle},
    features::traffic::busiest::busyness,
    server::{ApiError, Method, Reply, Routes},
    tasks::fleet_questions,
};
use anyhow::{Result, bail};
use axum::{
    Json,
    extract::{Path, Query, State},
    http::header::RETRY_AFTER,
    response::{AppendHeaders, IntoResponseParts},
};
use balance::{Reader, longer};
use limiter_api::{
    history::{FleetFate, InspectQuery},
    traffic::{Inspection, ListedEntry, ListedFeed},
};
use limiter_common::{policy::rule_bit::RuleBit, time::FOREVER};
use limiter_engine::Filter;
use limiter_policy::{
    config::Config,
    entry::{Entry, List},
    errors::Fixable,
    feed::{Feed, Member},
    network::Network,
};
use std::net::IpAddr;

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "inspect/{address}", "inspect", answer);
    api.add(Method::Get, "fleet/inspect/{address}", "inspectInFleet", answer_of_fleet);
}

async fn answer(
    State(engine): State<Handle>,
    Path(address): Path<IpAddr>,
    Query(query): Query<InspectQuery>,
) -> Result<(impl IntoResponseParts, Json<Inspection>), ApiError> {
    let inspection =
        engine.ask(move |engine| inspect(engine, address.to_canonical(), query)).await?;
    let wait = inspection.retry_after_seconds.filter(|&seconds| seconds > 0.0);
    Ok((AppendHeaders(wait.map(|seconds| (RETRY_AFTER, seconds.ceil() as u64))), Json(inspection)))
}

async fn answer_of_fleet(
    State(engine): State<Handle>,
    Path(address): Path<IpAddr>,
    Query(query): Query<InspectQuery>,
) -> Reply<FleetFate> {
    let (view, address) = (engine.view(), address.to_canonical());
    let source = one_source(&view.filter.settings.config, address, query)?;
    Ok(Json(fleet_questions::ask(&view, source, address, query.since).await?))
}

/// Each source has a fate of its own, so a wider network has none.
fn one_source(config: &Config, address: IpAddr, query: InspectQuery) -> Result<Network> {
    let source = config.source_of(address);
    let cause = |prefix| {
        format!("{address}/{prefix} holds many sources, and `inspect` takes one, such as {source}")
    };
    match query.prefix.filter(|&prefix| prefix < source.net().prefix_len()) {
        Some(prefix) => {
            bail!(Fixable::new(cause(prefix), format!("limiter trace {address}/{prefix}")))
        }
        None => Ok(source),
    }
}

fn entries_around(filter: &Filter, address: IpAddr) -> Result<Vec<ListedEntry>> {
    let configured = [List::Allow, List::Deny].into_iter().flat_map(|list| {
        let covering =
            filter.config().list(list).iter().filter(move |network| network.contains(address));
        covering.map(move |&network| (list, Entry::configured(network)))
    });
    let stored = filter.store().entries_around(address, filter.now())?;
    Ok(configured.chain(stored).map(|(list, entry)| ListedEntry { list, entry }).collect())
}

fn feeds_around(filter: &Filter, address: IpAddr) -> Vec<ListedFeed> {
    let listed = |feed: &Feed| {
        let networks = filter
            .wanted()
            .feeds
            .get(&feed.name)
            .filter(|networks| networks.all.contains(address))?;
        Some(ListedFeed {
            feed: feed.name.clone(),
            action: feed.action.filter(|_| !networks.spared.contains(address)),
        })
    };
    filter.config().feeds.iter().filter_map(listed).collect()
}

fn inspect(engine: &mut Engine, address: IpAddr, query: InspectQuery) -> Result<Inspection> {
    let source = one_source(engine.filter.config(), address, query)?;
    let listing = engine.filter.listing(address);
    let (monitor, filter) = (&mut engine.features.traffic, &engine.filter);
    let fate = monitor.fate(address, query.since, filter);
    let recent_drops = monitor.samples.drops_of(source, filter);
    let repeats = monitor.samples.shows_repeat(source, filter);
    let bans: Vec<_> = engine
        .features
        .bans
        .active(filter)?
        .iter()
        .filter(|ban| ban.source == source && listing.multiplier == 0)
        .cloned()
        .collect();

    let config = filter.config();
    let feeds = feeds_around(filter, address);
    let atlas = &filter.wanted().atlas;
    let includes = |members: &[Member]| {
        members.iter().any(|member| match member {
            Member::Network(network) => network.contains(address),
            Member::Feed(name) => feeds.iter().any(|listed| listed.feed == *name),
            Member::Place(place) => atlas.places_of(address).contains(&Some(*place)),
        })
    };
    let tier = config
        .tiers
        .iter()
        .filter(|tier| includes(&tier.networks))
        .max_by_key(|tier| tier.multiplier);
    let maps = filter.maps();
    let policy = filter.policy();
    let reader = Reader {
        maps,
        policy,
        address: address.into(),
        multiplier: listing.multiplier.max(1),
        now: maps.now(),
    };
    let is_allowed = reader.now < listing.allowed_until;
    let denial =
        (listing.denied_until != FOREVER).then(|| reader.seconds_until(listing.denied_until));

    let mut rules = Vec::new();
    let mut longest = denial;
    for (position, rule) in
        (0..).zip(&config.rules).filter(|(_, rule)| rule.from.as_deref().is_none_or(includes))
    {
        let ban = bans.iter().find(|ban| ban.rule == rule.name);
        let banned_until = ban.map_or(0, |ban| filter.wanted().clock.deadline(Some(ban.expires)));
        let compiled = policy.rule(RuleBit::at(position), reader.now);
        let mut report = reader.rule(rule.name.clone(), compiled, banned_until);
        let wait = &mut report.balance.retry_after_seconds;
        *wait = wait.filter(|_| !rule.drops());
        // A rule that admits nothing is closed to everyone; it does not limit this source.
        longest = longer(longest, wait.filter(|_| !compiled.observes.is_set()).or(Some(0.0)));
        *wait = if is_allowed { Some(0.0) } else { longer(*wait, denial) };
        rules.push(report);
    }
    let (standing, usual_packets_per_second) = reader.standing();
    let troubled = maps.pressure().tcp.sights(reader.now);
    let is_busy = |service: &_| busyness(address, service, filter).is_busy(reader.now);
    Ok(Inspection {
        fate,
        standing,
        usual_packets_per_second,
        address,
        source,
        subnet: config.subnet_of(address),
        whereabouts: atlas.whereabouts(address),
        list: is_allowed
            .then_some(List::Allow)
            .or((reader.now < listing.denied_until).then_some(List::Deny)),
        tier: tier.map(|tier| tier.name.clone()),
        multiplier: reader.multiplier,
        bans,
        known: reader.record().is_known_or_proven(&reader.now.into()),
        proven: reader.record().is_proven(&reader.now.into()),
        returning: maps.is_returning(policy.hash_source(reader.address), config.remember.get()),
        busy_at: troubled.filter(is_busy).map(|it| format!("tcp/{}", it.port)).collect(),
        repeats,
        recent_drops,
        retry_after_seconds: if is_allowed || policy.mode.observes(reader.now) {
            Some(0.0)
        } else {
            longest
        },
        rules,
        entries: entries_around(filter, address)?,
        feeds,
    })
}
