//! Makes a change across the fleet.

use crate::{
    engine::Engine,
    features::fleet::{
        member,
        server::{Action, PAGE},
    },
    server::{Caller, Method, Reply, Routes},
    tasks::fleet_hosts,
};
use anyhow::{Context, Result, bail, ensure};
use limiter_api::reply::Done;
use limiter_engine::Filter;
use limiter_policy::{
    errors::Fixable,
    fleet_record::{Content, FleetRecord, Subject},
    overrides::{Override, Overrides, Setting},
};

/// The server's script reads no longer value, with its stamp.
const MAX_JSON: usize = 4000;

/// What each subject is to become. `None` removes it.
pub type Drafts = Vec<(Subject, Option<Content>)>;

/// What the lockout guards need to know of the caller.
pub fn typed_here(filter: &mut Filter, force: bool) -> Result<Content> {
    let host_id = member::host_id(filter)?;
    Ok(Content {
        forced_on: force.then(|| host_id.clone()),
        typed_on: Some(host_id),
        ssh_address: filter.guard().session().map(|session| session.client),
        ..Content::default()
    })
}

/// What removes each subject that the fleet has in force and `is_unwanted` picks. It goes by the
/// records, since this host may not have taken them all.
pub fn removals(filter: &Filter, is_unwanted: impl Fn(&Subject) -> bool) -> Result<Drafts> {
    let live =
        filter.store().fleet_records()?.into_iter().filter(|it| it.content(filter.now()).is_some());
    Ok(live
        .map(|record| record.subject)
        .filter(is_unwanted)
        .map(|subject| (subject, None))
        .collect())
}

/// What takes the fleet's limits and modes from those in force to those in `new`.
pub fn override_changes(new: &Overrides, filter: &mut Filter) -> Result<Drafts> {
    // On this host, as without `--fleet`, a mode that locks somebody out only draws a warning.
    let typed = typed_here(filter, true)?;
    let record = |item: &Override| {
        let content = match item.setting {
            Setting::Limit { limit, .. } => Content { limit: Some(limit), ..Content::default() },
            Setting::Mode { mode, .. } => Content { mode: Some(mode), ..typed.clone() },
        };
        Some((Subject::of(item)?, Content { expires: item.expires, ..content }))
    };
    let [old, new] =
        [&filter.wanted().overrides, new].map(|all| Vec::from_iter(all.iter().filter_map(record)));
    let removed = old.iter().filter(|(subject, _)| new.iter().all(|(kept, _)| kept != subject));
    let set = new.iter().filter(|record| !old.contains(record));
    Ok(removed
        .map(|(subject, _)| (subject.clone(), None))
        .chain(set.map(|(subject, content)| (subject.clone(), Some(content.clone()))))
        .collect())
}

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "fleet/attacks", "listFleetAttacks", fleet_hosts::attacks);
}

/// When this returns, the fleet's server has what `draft` gives, and it is in force here.
pub async fn publish(
    caller: Caller,
    draft: impl FnOnce(&mut Filter) -> Result<(Done, Drafts)> + Send + 'static,
) -> Reply<Done> {
    let drafting = |engine: &mut Engine| {
        let (member, filter) = (&engine.features.fleet, &mut engine.filter);
        let (mut done, drafts) = draft(filter)?;
        done.changed = false;
        let server =
            member.server.clone().context("--fleet needs a [fleet] table in the configuration")?;
        ensure!(
            drafts.len() <= 10 * PAGE,
            "--fleet takes at most 10,000 entries at once; put long lists in a feed"
        );
        let removal = Content { expires: Content::LAPSED, ..typed_here(filter, true)? };
        let record = |(subject, content): (Subject, Option<Content>)| {
            let old = filter.store().fleet_record(&subject)?;
            done.changed |= match (old.as_ref().and_then(|old| old.content(filter.now())), &content)
            {
                (Some(old), Some(new)) => !old.is_equivalent_to(new, filter.now()),
                (old, new) => old != *new,
            };
            // The server gives the change a later stamp than this.
            let stamp = old.map_or(0, |record| record.stamp);
            let removal = subject.is_rule_or_mode().then(|| removal.clone());
            let json = serde_json::to_string(&content.or(removal))?;
            ensure!(
                json.len() <= MAX_JSON,
                "`{subject}` is too long for the fleet; put its networks in a feed"
            );
            Ok(FleetRecord { subject, stamp, json })
        };
        let records = drafts.into_iter().map(record).collect::<Result<Vec<_>>>()?;
        Ok((done, server, records))
    };
    caller
        .clone()
        .complete(async move {
            let ((mut done, server, records), _) = caller.guarded(drafting).await?;
            let url = &server.config.url;
            if let Some(cause) = server.problem() {
                let problem = format!(
                    "nothing was changed: the fleet's server {url} is out of reach: {cause}"
                );
                bail!(Fixable::new(problem, "without --fleet, for this host alone"));
            }
            let is_for_new_releases = records.iter().any(|record| record.subject.is_rule_or_mode());
            let written = server.write(Action::Change, &records).await;
            let records = written.with_context(|| {
                format!(
                    "the fleet's server {url} did not confirm the change; it may still take effect"
                )
            })?;
            let taken = caller
                .guarded(|engine| engine.features.fleet.take_records(records, &mut engine.filter))
                .await;
            let (not_taken, cuts) =
                taken.context("the fleet has the change, but this host has not applied it yet")?;
            done.message += " across the fleet";
            let mut warnings = [not_taken, cuts].concat();
            if is_for_new_releases {
                warnings.extend(
                    fleet_hosts::older(&server)
                        .await
                        .map(|hosts| format!("{hosts}, and takes no rules or modes")),
                );
            }
            Ok(done.warning_of(warnings))
        })
        .await
}
