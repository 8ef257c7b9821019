//! `status`.

use super::{
    client::Client,
    output::{Output, or_dash, table, time_left, whole_seconds},
};
use anyhow::{Result, ensure};
use limiter_api::{
    fleet::{FleetHost, FleetStatus},
    status::{InterfaceStatus, LatestAttack, Status, Traffic},
};
use limiter_policy::{budget::Budget, clock::Timestamp, rule::Mode, text::joined};

pub fn run(client: &Client, out: Output) -> Result<()> {
    let status: Status = client.get("status")?;
    out.report(&status, as_text)?;
    ensure!(
        status.interfaces.iter().any(|interface| interface.filtered),
        "no interface is filtered"
    );
    Ok(())
}

/// The worst that can be said of the host, and its latest attack.
fn headline(status: &Status) -> String {
    let unfiltered =
        joined(status.interfaces.iter().filter(|it| !it.filtered).map(|it| &it.name), ", ");
    let overloaded = joined(status.overloads.iter().map(|it| &it.service), ", ");
    let slow = joined(status.slow_services.iter().map(|it| &it.service), ", ");
    let has_caveat = status.interfaces.iter().any(|it| !it.caveats.is_empty())
        || status.fleet.as_ref().is_some_and(|it| !it.connected);
    let is_stale = status.undone || status.config_stale.is_some();
    let state = match &status.latest_attack {
        _ if !unfiltered.is_empty() => format!("Not filtering {unfiltered}"),
        _ if !overloaded.is_empty() => format!("No room at {overloaded}"),
        Some(LatestAttack { ended: None, .. }) => {
            "Under attack, and no service lacks room".to_owned()
        }
        _ if !slow.is_empty() => format!("Slow at {slow}"),
        _ if has_caveat || is_stale || !status.warnings.is_empty() => {
            "Filtering, but see the warnings".to_owned()
        }
        _ => "All is well".to_owned(),
    };
    let observing = if status.mode == Mode::Observe { ", only observing" } else { "" };
    let ago = |time| whole_seconds(Timestamp::now().since(time));
    let attack = match &status.latest_attack {
        None => "No attack is on record".to_owned(),
        Some(LatestAttack { id, service, began, ended: None }) => {
            format!("Attack {id} on {service} began {} ago", ago(*began))
        }
        Some(LatestAttack { id, service, ended: Some(ended), .. }) => {
            format!("The latest attack, {id} on {service}, ended {} ago", ago(*ended))
        }
    };
    format!("{state}{observing}. {attack}.")
}

fn as_text(status: &Status) -> String {
    let Status { version, mode, lists, table: usage, .. } = status;
    let mut sections = vec![
        format!("{}\nlimiter {version}, mode {mode}", headline(status)),
        table(["INTERFACE", "XDP", "STATE"], status.interfaces.iter().map(interface)),
        rules(status),
        format!(
            "allowlist {}, denylist {}, bans {}\nsources with a budget in use {} of {}, known sources {} of {}",
            lists.allow,
            lists.deny,
            status.bans,
            usage.buckets,
            usage.bucket_capacity,
            usage.known_sources,
            usage.known_capacity
        ),
    ];
    let held = status.overloads.iter().map(|it| (format!("overload: {it}"), &it.waits));
    let slow = status.slow_services.iter().map(|it| (format!("slow: {it}"), &it.waits));
    for (line, waits) in held.chain(slow) {
        sections.push(line);
        sections.extend(super::top::cells::busiest(waits.as_ref()));
    }
    if !status.feeds.is_empty() {
        sections.push(super::feeds::as_text(&status.feeds));
    }
    sections.extend(status.fleet.as_ref().map(fleet));
    for FleetHost { name, not_taken, .. } in status.fleet.iter().flat_map(|fleet| &fleet.hosts) {
        sections.extend(
            not_taken.iter().map(|change| format!("warning: {name} has not taken {change}")),
        );
    }
    if status.reverts.is_some() {
        sections.push(format!(
            "the last reload is undone {} unless you run limiter confirm",
            time_left(status.reverts)
        ));
    }
    if status.undone {
        sections.push(
            "the configuration file is not in force: its reload was never confirmed".to_owned(),
        );
    }
    sections.extend(status.config_stale.as_ref().map(|cause| {
        format!("the configuration file is not in force, and the last good one is: {cause}")
    }));
    let caveats = status.interfaces.iter().flat_map(|interface| &interface.caveats);
    sections.extend(caveats.chain(&status.warnings).map(|warning| format!("warning: {warning}")));
    if !status.overrides.is_empty() {
        let rows = status.overrides.iter().map(|item| {
            [item.setting.to_string(), item.origin.to_string(), time_left(item.expires)]
        });
        sections.push(table(["OVERRIDE", "ORIGIN", "EXPIRES"], rows));
    }
    sections.join("\n\n")
}

fn interface(interface: &InterfaceStatus) -> [String; 3] {
    let problem = interface.problem.as_ref().and_then(|problem| problem.lines().next());
    let filtered =
        if interface.caveats.is_empty() { "filtered" } else { "filtered, but see below" };
    let state = problem.map_or(filtered.to_owned(), |problem| format!("not filtered: {problem}"));
    [interface.name.to_string(), or_dash(interface.xdp_mode), state]
}

fn fleet(FleetStatus { name, url, problem, hosts, .. }: &FleetStatus) -> String {
    let row = |host: &FleetHost| {
        let name = format!("{}{}", host.name, if host.is_this_host { " (this host)" } else { "" });
        [
            name,
            host.id.clone(),
            format!("{:.1}s", host.lag_seconds),
            host.changes_behind.to_string(),
            host.version.clone().unwrap_or("older".to_owned()),
        ]
    };
    match problem {
        Some(problem) => format!("fleet {name} at {url} is out of reach: {problem}"),
        None => format!(
            "fleet {name} at {url}\n{}",
            table(["HOST", "ID", "LAG", "CHANGES BEHIND", "VERSION"], hosts.iter().map(row))
        ),
    }
}

fn rules(status: &Status) -> String {
    let count = |total: u64, rate: f64| {
        if rate > 0.0 { format!("{total} ({rate}/s)") } else { total.to_string() }
    };
    let row = |name: &str, mode: Mode, budgets: [Option<Budget>; 3], traffic: &Traffic| {
        let [per_source, total, established] = budgets.map(or_dash);
        [
            name.to_owned(),
            (if status.mode == Mode::Observe { status.mode } else { mode }).to_string(),
            per_source,
            total,
            established,
            count(traffic.passed, traffic.rates.passed_per_second),
            or_dash(budgets[2].map(|_| {
                count(traffic.passed_as_established, traffic.rates.passed_as_established_per_second)
            })),
            count(traffic.dropped, traffic.rates.dropped_per_second),
            count(traffic.would_drop, traffic.rates.would_drop_per_second),
        ]
    };
    let rules = status.rules.iter().map(|rule| {
        row(&rule.name, rule.mode, [rule.per_source, rule.total, rule.established], &rule.traffic)
    });
    let rest = row("(no rule)", status.mode, [None; 3], &status.without_rule);
    table(
        [
            "RULE",
            "MODE",
            "PER SOURCE",
            "TOTAL",
            "ESTABLISHED",
            "PASSED",
            "AS ESTABLISHED",
            "DROPPED",
            "WOULD DROP",
        ],
        rules.chain([rest]),
    )
}
