//! `allow` and `deny`: list entries that are added by command.

use super::fleet;
use crate::{
    engine::Handle,
    server::{Caller, Method, Reply, Routes},
};
use anyhow::{Result, anyhow, bail, ensure};
use axum::{
    Json,
    extract::{DefaultBodyLimit, Path, Query, State},
    routing::MethodRouter,
};
use limiter_api::{
    entries::{AddEntries, RemoveEntries},
    reply::{Done, Page, PageQuery},
};
use limiter_engine::{Cut, Durability, Filter};
use limiter_policy::{
    entry::{Entry, List, Origin},
    errors::Fixable,
    fleet_record::{Content, Subject},
    network::Network,
    units::Period,
};
use std::collections::HashSet;

const MAX_IMPORT_BYTES: usize = 128 << 20;
/// Enough for what is typed, and no burden on an import.
const NAMED_IN_WARNINGS: usize = 20;

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "lists/{list}", "listEntries", list);
    api.add(Method::Post, "lists/{list}", "addEntries", add);
    api.add(Method::Delete, "lists/{list}", "removeEntries", remove);
    let large = |route: MethodRouter<_>| route.layer(DefaultBodyLimit::max(MAX_IMPORT_BYTES));
    api.add_with(Method::Post, "lists/{list}/import", "importEntries", add, large);
    api.add_with(Method::Delete, "lists/{list}/import", "removeImport", remove, large);
}

fn summary(networks: &[Network]) -> String {
    match networks {
        [network] => network.to_string(),
        [first, ..] => format!("{first} and {} more", networks.len() - 1),
        [] => "nothing".to_owned(),
    }
}

/// Configured entries come first, with negative positions; stored ones follow by id.
async fn list(
    State(engine): State<Handle>,
    Path(list): Path<List>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Entry>> {
    let start = query.start.unwrap_or(i64::MIN);
    let page = engine.ask(move |engine| {
        let configured = engine.filter.config().list(list);
        let positioned =
            (-(configured.len() as i64)..).zip(configured.iter().copied().map(Entry::configured));
        let stored = engine.filter.store().entry_page(
            list,
            start,
            query.limit() + 1,
            engine.filter.now(),
        )?;
        Ok(Page::take(
            positioned.filter(|(position, _)| *position >= start).chain(stored),
            query.limit(),
        ))
    });
    Ok(Json(page.await?))
}

async fn add(
    caller: Caller,
    Path(list): Path<List>,
    Json(request): Json<AddEntries>,
) -> Reply<Done> {
    let caller = caller.or_from(request.terms.ssh_address);
    if !request.terms.fleet {
        return caller.change(move |engine| add_here(&mut engine.filter, list, request)).await;
    }
    let publishing = fleet::publish(caller, move |filter| {
        let (done, entries) = plan_addition(filter, list, &request)?;
        let force = request.terms.force;
        if !force {
            let lifelines = filter.guard().lifelines()?;
            let covered = |&network| Some(refusal(network, lifelines.covered_by(list, network)?));
            request.networks.iter().find_map(covered).map_or(Ok(()), Err)?;
        }
        let forced_on = fleet::typed_here(filter, force)?.forced_on;
        let draft = |Entry { network, expires, note, .. }| {
            let content =
                Content { expires, note, forced_on: forced_on.clone(), ..Content::default() };
            (Subject::Entry(list, network), Some(content))
        };
        Ok((done, entries.into_iter().map(draft).collect()))
    });
    publishing.await
}

fn refusal(network: Network, lifeline: String) -> anyhow::Error {
    anyhow!(Fixable::new(
        format!("{network} covers {lifeline}; nothing was added"),
        "--force, if you mean it"
    ))
}

fn add_here(filter: &mut Filter, list: List, request: AddEntries) -> Result<Done> {
    let (done, entries) = plan_addition(filter, list, &request)?;
    let mut done = done.changed_if(false);
    for new in &entries {
        let old = filter.store().entry(list, new.network, Origin::Command)?;
        let is_same = |old: Entry| {
            old.note == new.note && filter.now().sees_same_end(old.expires, new.expires)
        };
        if !old.is_some_and(is_same) {
            done.changed = true;
            break;
        }
    }
    let networks = request.networks;
    let mut change = filter.change();
    change.fails_on_lockout = list == List::Deny && !request.terms.force;
    change.write(move |store| entries.iter().try_for_each(|entry| store.add_entry(list, entry)));
    filter.commit(change, Durability::Stored).map_err(|error| {
        let blame = |cut: &Cut| {
            let network = networks.iter().find(|network| network.contains(cut.source))?;
            Some(refusal(*network, format!("{}, {}", cut.source, cut.role)))
        };
        error.downcast_ref().and_then(blame).unwrap_or(error)
    })?;
    Ok(done)
}

/// The entries as they are to be, and the reply for when they have been added.
fn plan_addition(
    filter: &mut Filter,
    list: List,
    AddEntries { networks, terms }: &AddEntries,
) -> Result<(Done, Vec<Entry>)> {
    let mut done = Done::new(format!(
        "added {} to the {list}list{}",
        summary(networks),
        Period::suffix(terms.duration)
    ));
    if list == List::Deny {
        let addresses = networks.iter().take(NAMED_IN_WARNINGS).map(|network| network.net().addr());
        let allowed = addresses
            .filter(|&address| filter.maps().now() < filter.listing(address).allowed_until);
        done.warnings
            .extend(allowed.map(|address| format!("{address} is on the allowlist, which wins")));
        if !terms.force {
            done.warnings.extend(filter.guard().lifelines()?.own_networks_in(networks));
        }
    }
    let (origin, now) = (Origin::of_command(terms.fleet), filter.now());
    let expires = Period::end(terms.duration, now);
    let (mut entries, mut longer) = (Vec::new(), Vec::new());
    for &network in networks {
        let mut entry = Entry { network, origin, expires, note: terms.note.clone() };
        // Two callers, such as two jails, may ban one address for different times.
        if let Some(expires) = expires.filter(|_| !terms.replace)
            && let Some(old) = filter.store().entry(list, network, origin)?
            && expires.is_before(old.expires)
        {
            entry = Entry { note: entry.note.or(old.note), ..old };
            longer.push((network, entry.expires));
        }
        entries.push(entry);
    }
    if let Some(&(_, first_expires)) = longer.first() {
        let kept = summary(&Vec::from_iter(longer.iter().map(|&(network, _)| network)));
        let end = first_expires.map_or("for good".to_owned(), |end| format!("until {end}"));
        let end = if longer.len() == 1 { end } else { "for longer".to_owned() };
        let stays = format!("the later expiry stays for {kept}, listed {end}");
        done.message = if longer.len() == networks.len() {
            stays
        } else {
            format!("{}; {stays}", done.message)
        };
        done.warnings.push(format!("{kept} kept a later expiry\n  try: --replace, to shorten it"));
    }
    Ok((done, entries))
}

async fn remove(
    caller: Caller,
    Path(list): Path<List>,
    Json(request): Json<RemoveEntries>,
) -> Reply<Done> {
    let RemoveEntries { mut networks, fleet, if_present } = request;
    networks.sort();
    networks.dedup();
    if !fleet {
        return caller
            .change(move |engine| remove_here(&mut engine.filter, list, networks, if_present))
            .await;
    }
    let publishing = fleet::publish(caller, move |filter| {
        let mut present = Vec::new();
        for network in networks {
            let is_in_force =
                filter.store().fleet_has(&Subject::Entry(list, network), filter.now())?;
            ensure!(
                is_in_force || if_present,
                "{network} is not an entry of the fleet's {list}list; nothing was removed"
            );
            present.extend(is_in_force.then_some(network));
        }
        let removals = present.iter().map(|&network| (Subject::Entry(list, network), None));
        Ok((describe_removal(list, &present), removals.collect()))
    });
    publishing.await
}

fn describe_removal(list: List, networks: &[Network]) -> Done {
    Done::new(format!("removed {} from the {list}list", summary(networks)))
        .changed_if(!networks.is_empty())
}

fn remove_here(
    filter: &mut Filter,
    list: List,
    networks: Vec<Network>,
    if_present: bool,
) -> Result<Done> {
    let mut change = filter.change();
    let configured: HashSet<_> = filter.config().list(list).iter().collect();
    let mut present = Vec::new();
    for network in networks {
        let elsewhere = match configured.contains(&network) {
            true => Some(("the configuration file", "remove it there, then limiter reload")),
            false => filter
                .store()
                .fleet_has(&Subject::Entry(list, network), filter.now())?
                .then_some(("the fleet", "--fleet")),
        };
        let is_present = filter.store().entry(list, network, Origin::Command)?.is_some();
        match elsewhere {
            Some((place, _)) if is_present || if_present => {
                change.warnings.push(format!("{network} is still listed by {place}"))
            }
            Some((place, fix)) => bail!(Fixable::new(format!("{network} comes from {place}"), fix)),
            None => ensure!(
                is_present || if_present,
                "{network} is not an entry of the {list}list; nothing was removed"
            ),
        }
        present.extend(is_present.then_some(network));
    }
    let done = describe_removal(list, &present);
    change.write(move |store| {
        present
            .into_iter()
            .try_for_each(|network| store.remove_entry(list, network, Origin::Command))
    });
    Ok(done.warning_of(filter.commit(change, Durability::Stored)?))
}
