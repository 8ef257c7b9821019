//! `rule`: rules that are added by command.

use super::fleet;
use crate::{
    engine::Handle,
    features::expiry::remove_rules,
    server::{Caller, Method, Reply, Routes},
};
use anyhow::{Result, anyhow, ensure};
use axum::{
    Json,
    extract::{Path, Query, State},
};
use limiter_api::{
    reply::Done,
    rules::{AddRule, ListedRule, RemoveRule, Rules},
};
use limiter_engine::{Change, Cut, Durability, Filter};
use limiter_policy::{
    added::AddedRule,
    errors::Fixable,
    fleet_record::{Content, Subject},
    name::Name,
    rule::Rule,
    units::Period,
    warnings,
};

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "rules", "listRules", list);
    api.add(Method::Put, "rules/{name}", "addRule", add);
    api.add(Method::Delete, "rules/{name}", "removeRule", remove);
}

async fn list(State(engine): State<Handle>) -> Reply<Rules> {
    let filter = &engine.view().filter;
    let listed = |(position, rule): (usize, Rule)| ListedRule {
        name: rule.name.clone(),
        origin: filter.origin_of_rule(position),
        expires: rule.expires,
        only_takes_away: rule.only_takes_away,
        rule,
    };
    let rules = filter.config().rules.into_iter().enumerate().map(listed);
    Ok(Json(Rules {
        rules: rules.filter(|rule| filter.clock.now().is_before(rule.expires)).collect(),
    }))
}

async fn add(caller: Caller, Path(name): Path<Name>, Json(request): Json<AddRule>) -> Reply<Done> {
    if !request.fleet {
        let adding = caller.change(move |engine| {
            let (done, _, change) = plan_addition(&engine.filter, name, request)?;
            engine.filter.commit(change, Durability::Stored).map_err(explain_cut)?;
            Ok(done)
        });
        return adding.await;
    }
    let publishing = fleet::publish(caller, move |filter| {
        let force = request.force;
        let (done, added, change) = plan_addition(filter, name, request)?;
        filter.rehearse(change).map_err(explain_cut)?;
        let AddedRule { rule, expires, instead, .. } = added;
        let mut json = serde_json::to_value(&rule)?;
        if rule.max_connections.is_some() {
            // A host on 0.3.0 would let such a rule replace the others. This key makes it refuse the rule.
            json["overload"] = serde_json::to_value(rule.overload)?;
        }
        let content =
            Content { expires, rule: Some(json), instead, ..fleet::typed_here(filter, force)? };
        Ok((done, vec![(Subject::Rule(rule.name), Some(content))]))
    });
    publishing.await
}

fn plan_addition(
    filter: &Filter,
    name: Name,
    request: AddRule,
) -> Result<(Done, AddedRule, Change)> {
    let mut change = filter.change();
    let mut done = Done::new(format!("added the rule {name}{}", Period::suffix(request.duration)));
    change.fails_on_lockout = !request.force;
    let expires = Period::end(request.duration, filter.now());
    let (instead, is_from_fleet) = (request.instead, request.fleet);
    let rule = request.into_rule(name);
    if rule.only_passes() {
        done.warnings.push(
            "the rule has no budget, so all that it matches passes, whatever the later rules say\n  \
             try: --action drop, --rate, --total, --max-connections or --overload"
                .to_owned(),
        );
    }
    let old = change.wanted.added_rules.named(&rule.name);
    done.changed = !old.is_some_and(|old| {
        (&old.rule, old.instead, old.is_from_fleet) == (&rule, instead, is_from_fleet)
            && filter.now().sees_same_end(old.expires, expires)
    });
    let added = AddedRule { rule, expires, instead, is_from_fleet, feeds: Vec::new() };
    change.wanted.add_rule(added.clone())?;
    let (known, all) =
        (warnings::of(filter.config()), warnings::of(&change.wanted.with_added_rules().config));
    done.warnings.extend(all.into_iter().filter(|warning| !known.contains(warning)));
    Ok((done, added, change))
}

fn explain_cut(error: anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<Cut>() {
        Some(cut) => {
            anyhow!(Fixable::new(format!("{cut}; nothing was added"), "--force, if you mean it"))
        }
        None => error,
    }
}

async fn remove(
    caller: Caller,
    Path(name): Path<Name>,
    Query(RemoveRule { if_present, fleet }): Query<RemoveRule>,
) -> Reply<Done> {
    let done = Done::new(format!("removed the rule {name}"));
    if fleet {
        let publishing = fleet::publish(caller, move |filter| {
            let is_in_force =
                filter.store().fleet_has(&Subject::Rule(name.clone()), filter.now())?;
            ensure!(is_in_force || if_present, "the fleet has no rule `{name}`");
            // A rule's limits and modes go with the rule.
            Ok((
                done,
                fleet::removals(filter, |subject| is_in_force && subject.rule() == Some(&name))?,
            ))
        });
        return publishing.await;
    }
    let removing = caller.change(move |engine| {
        let filter = &mut engine.filter;
        // A host that the fleet's rule locks out may not reach the server, so it can drop it alone.
        let stays = filter.wanted().added_rules.named(&name).is_some_and(|it| it.is_from_fleet);
        let stays =
            stays.then(|| "the other hosts of the fleet keep it\n  try: --fleet".to_owned());
        match remove_rules(filter, |added| added.rule.name == name)? {
            Some(warnings) => Ok(done.warning_of(warnings).warning_of(stays)),
            None if filter.config().rule(&name).is_some() => Err(anyhow!(Fixable::new(
                format!("the rule `{name}` comes from the configuration"),
                "remove it there, then limiter reload"
            ))),
            None if if_present => {
                Ok(Done::new(format!("there is no added rule {name}")).changed_if(false))
            }
            None => Err(anyhow!("there is no added rule `{name}`")),
        }
    });
    removing.await
}
