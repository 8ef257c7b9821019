//! `limit` and `mode`: overrides that lie on top of the configuration.

use super::fleet;
use crate::{
    engine::Handle,
    server::{Caller, Method, Reply, Routes},
};
use anyhow::{Context, Result, anyhow, ensure};
use axum::{
    Json,
    extract::{Path, Query, State},
};
use limiter_api::{
    limits::{Limit, Limits, SetLimit, SetMode},
    reply::{Done, Reach},
};
use limiter_engine::{Change, Durability, Filter, Wanted};
use limiter_policy::{
    budget::{Budget, BudgetKind},
    entry::Origin,
    fleet_record::Subject,
    name::Name,
    overrides::{Override, Overrides, Setting},
    rule::{Mode, Rule},
    units::Period,
};

pub fn add_to(api: &mut Routes) {
    api.add(Method::Get, "limits", "listLimits", limits);
    api.add(Method::Put, "limits/{rule}", "setLimit", set_limit);
    api.add(Method::Delete, "limits/{rule}", "resetLimits", reset_limits);
    api.add(Method::Put, "mode", "setMode", set_mode);
    api.add(Method::Delete, "mode", "resetModes", reset_modes);
}

fn rule_named<'a>(filter: &'a Filter, name: &Name) -> Result<&'a Rule> {
    filter.config().rule(name).with_context(|| {
        let names: Vec<_> = filter.config().rules.iter().map(|rule| &*rule.name).collect();
        format!("there is no rule `{name}`; the rules are: {}", names.join(", "))
    })
}

/// The overrides with one more, if it fits its rule.
fn overrides_with(
    filter: &Filter,
    setting: Setting,
    duration: Option<Period>,
    origin: Origin,
) -> Result<(Done, Overrides)> {
    let mut overrides = filter.wanted().overrides.clone();
    let suffix = Period::suffix(duration);
    let mut done = Done::new(format!("set {setting}{suffix}"));
    let new =
        Override { setting: setting.clone(), expires: Period::end(duration, filter.now()), origin };
    let merged = overrides.set(new, filter.now());
    if merged != setting && duration.is_some() {
        done.warnings.push(format!("with the earlier timed values, it is `{merged}`{suffix}"));
    }
    check_fits_rule(&setting, origin, &overrides, filter)?;
    Ok((done, overrides))
}

/// Fails if the setting, with the overrides beneath it, makes an invalid rule.
fn check_fits_rule(
    setting: &Setting,
    origin: Origin,
    overrides: &Overrides,
    filter: &Filter,
) -> Result<()> {
    let Some(name) = setting.rule() else { return Ok(()) };
    let mut rule = rule_named(filter, name)?.clone();
    for item in overrides.of(Some(name)) {
        if item.setting.budget() == setting.budget() && item.origin <= origin {
            rule = item.setting.applied_to(&rule).map_err(|cause| anyhow!(cause))?;
        }
    }
    Ok(())
}

fn differs(overrides: &Overrides, filter: &Filter) -> bool {
    !filter.wanted().overrides.is_equivalent_to(overrides, filter.now())
}

/// Puts the overrides that `edit` gives in force, on this host or across the fleet.
async fn apply(
    caller: Caller,
    reach: Reach,
    durability: Durability,
    edit: impl FnOnce(&Filter) -> Result<(Done, Overrides)> + Send + 'static,
) -> Reply<Done> {
    if reach.fleet {
        let publishing = fleet::publish(caller, |filter| {
            let (done, overrides) = edit(filter)?;
            Ok((done, fleet::override_changes(&overrides, filter)?))
        });
        return publishing.await;
    }
    // The closure runs on the engine's thread.
    let changing = caller.change(move |engine| {
        let (done, overrides) = edit(&engine.filter)?;
        let done = done.changed_if(differs(&overrides, &engine.filter));
        let wanted = Wanted { overrides, ..engine.filter.wanted().clone() };
        Ok(done.warning_of(engine.filter.commit(Change::to(wanted), durability)?))
    });
    changing.await
}

async fn limits(State(engine): State<Handle>) -> Reply<Limits> {
    let view = engine.view();
    let traffic = view.filter.traffic()?;
    let mut limits = Vec::new();
    for (position, configured) in view.filter.settings.config.rules.iter().enumerate() {
        let rule = view.filter.overrides.rule_at(configured, view.filter.clock.now());
        let traffic = traffic.get(&Some(rule.name.clone())).copied().unwrap_or_default();
        for (budget, limit) in rule.budgets() {
            let is_over_it = |item: &&Override| {
                item.setting.rule() == Some(&rule.name) && item.setting.budget() == Some(budget)
            };
            let top = view.filter.active_overrides().filter(is_over_it).last();
            let origin = top.map_or(view.filter.origin_of_rule(position), |item| item.origin);
            limits.push(Limit {
                rule: rule.name.clone(),
                budget,
                limit,
                origin,
                expires: top.and_then(|item| item.expires),
                passed: match budget {
                    BudgetKind::Established => traffic.passed_as_established,
                    _ => traffic.passed - traffic.passed_as_established,
                },
            });
        }
    }
    Ok(Json(Limits { limits }))
}

async fn set_limit(
    caller: Caller,
    Path(rule): Path<Name>,
    Json(request): Json<SetLimit>,
) -> Reply<Done> {
    let SetLimit { budget, rate, burst, bandwidth, bandwidth_burst, duration, fleet } = request;
    let limit = Budget { rate, burst, bandwidth, bandwidth_burst, ..Budget::default() };
    let edit = move |filter: &Filter| {
        ensure!(limit != Budget::default(), "name a rate, a burst or a bandwidth");
        let setting = Setting::Limit { rule: rule.clone(), budget, limit };
        let (mut done, overrides) =
            overrides_with(filter, setting, duration, Origin::of_command(fleet))?;
        let is_own = |item: &Override| {
            item.origin == Origin::Command && item.setting.budget() == Some(budget)
        };
        if fleet && overrides.of(Some(&rule)).any(is_own) {
            done.warnings.push("this host's own override lies on top of it".into());
        }
        Ok((done, overrides))
    };
    apply(caller, Reach { fleet }, Durability::Stored, edit).await
}

async fn reset_limits(
    caller: Caller,
    Path(rule): Path<Name>,
    Query(reach): Query<Reach>,
) -> Reply<Done> {
    let origin = Origin::of_command(reach.fleet);
    let edit = move |filter: &Filter| {
        let mut overrides = filter.wanted().overrides.clone();
        let is_its_limit =
            |item: &Override| item.setting.rule() == Some(&rule) && item.setting.budget().is_some();
        if !overrides.remove(|item| is_its_limit(item) && item.origin == origin) {
            rule_named(filter, &rule)?;
        }
        let warnings = still_applying(overrides.iter().filter(|item| is_its_limit(item)));
        Ok((Done::new(format!("reset the limits of rule {rule}")).warning_of(warnings), overrides))
    };
    apply(caller, reach, Durability::Stored, edit).await
}

async fn set_mode(
    caller: Caller,
    Json(SetMode { mode, rule, duration, fleet }): Json<SetMode>,
) -> Reply<Done> {
    let edit = move |filter: &Filter| {
        let setting = Setting::Mode { rule: rule.clone(), mode };
        let (mut done, overrides) =
            overrides_with(filter, setting, duration, Origin::of_command(fleet))?;
        let is_own =
            |item: &Override| item.origin == Origin::Command && item.setting.budget().is_none();
        if fleet && overrides.of(rule.as_ref()).any(is_own) {
            done.warnings
                .push("this host's own mode lies on top of it\n  try: limiter mode reset".into());
        } else if mode == Mode::Enforce
            && overrides.mode_at(filter.config().mode, filter.now()) == Mode::Observe
        {
            done.warnings
                .push("the whole filter is in observe mode, so nothing is dropped yet".into());
        }
        Ok((done, overrides))
    };
    let durability =
        if mode == Mode::Observe { Durability::StoredLater } else { Durability::Stored };
    apply(caller, Reach { fleet }, durability, edit).await
}

async fn reset_modes(caller: Caller, Query(reach): Query<Reach>) -> Reply<Done> {
    let origin = Origin::of_command(reach.fleet);
    let edit = move |filter: &Filter| {
        let mut overrides = filter.wanted().overrides.clone();
        overrides.remove(|item| item.setting.budget().is_none() && item.origin == origin);
        let warnings =
            still_applying(overrides.iter().filter(|item| item.setting.budget().is_none()));
        let message =
            if warnings.is_empty() { "the configured modes apply" } else { "reset the modes" };
        (Done::new(message.into()).warning_of(warnings), overrides)
    };
    if reach.fleet {
        let is_mode = |subject: &Subject| matches!(subject, Subject::Mode { .. });
        return fleet::publish(caller, move |filter| {
            Ok((edit(filter).0, fleet::removals(filter, is_mode)?))
        })
        .await;
    }
    apply(caller, reach, Durability::Stored, move |filter| Ok(edit(filter))).await
}

fn still_applying<'a>(left: impl Iterator<Item = &'a Override>) -> Vec<String> {
    left.map(|item| format!("`{}` still applies, by origin {}", item.setting, item.origin))
        .collect()
}
