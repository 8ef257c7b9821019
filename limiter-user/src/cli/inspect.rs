//! `inspect`.

use super::{
    client::Client,
    output::{Output, or_dash, table, time_left, whole_seconds},
};
use crate::features::history::words::{in_doubt, when, why};
use anyhow::{Context, Result};
use limiter_api::{
    history::{Fate, FleetFate, InspectQuery},
    traffic::{Balance, Inspection, ListedEntry, RuleBalance, SharedBalance},
};
use limiter_policy::{
    clock::Timestamp,
    network::Network,
    text::{joined, printable},
    units::Period,
};
use std::{net::IpAddr, time::Duration};

/// A shortage that has refused somebody so lately may do so again.
const LATELY: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Inspect {
    /// An address, or a source as `top` prints it
    #[arg(value_parser = address_and_prefix, value_name = "ADDRESS")]
    address: (IpAddr, u8),
    /// How far to look back, such as 12h [default: all that is remembered]
    #[arg(long, value_name = "TIME")]
    since: Option<Period>,
    /// Ask every host of the fleet
    #[arg(long)]
    fleet: bool,
}

fn address_and_prefix(text: &str) -> Result<(IpAddr, u8)> {
    let (network, address) =
        Network::parse_loosely(text.trim()).context("it is not an IP address")?;
    Ok((address.to_canonical(), network.net().prefix_len()))
}

impl Inspect {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        let (address, prefix) = self.address;
        let query = &InspectQuery { since: self.since, prefix: Some(prefix) };
        match self.fleet {
            true => {
                out.report(&client.query(&format!("fleet/inspect/{address}"), query)?, of_fleet)
            }
            false => out.report(&client.query(&format!("inspect/{address}"), query)?, as_text),
        }
    }
}

fn of_fleet(FleetFate { answer, hosts, .. }: &FleetFate) -> String {
    let lines =
        hosts.iter().map(|it| format!("{}: {}", printable(&it.host), printable(&it.fate.answer)));
    format!("{}\n\n{}", printable(answer), joined(lines, "\n"))
}

/// The answer, and what it has left out.
fn past(Fate { answer, drops, doubts, .. }: &Fate) -> String {
    let runs = drops.iter().map(|it| {
        let (packets, when) = (it.estimated_packets, when(it.first, it.last));
        format!("\n  about {packets} to {} {when}, because {}", it.service, why(it))
    });
    let others = doubts
        .iter()
        .skip(drops.is_empty().into())
        .map(|it| format!("\n  maybe: {}", in_doubt(it)));
    answer.clone() + &runs.chain(others).collect::<String>()
}

fn left(balance: &Balance) -> String {
    let parts = [
        balance.tokens.map(|tokens| format!("{tokens:.1}")),
        balance.bytes.map(|bytes| format!("{bytes}B")),
    ];
    or_dash(parts.into_iter().flatten().reduce(|packets, bytes| format!("{packets}, {bytes}")))
}

fn as_text(it: &Inspection) -> String {
    let known = match (it.proven, it.known) {
        (true, _) => "proven",
        (false, true) => "known",
        (false, false) if it.repeats => "a stranger who goes first for repeating a packet",
        (false, false) => "a stranger",
    };
    let mut lines =
        vec![format!("{}: source {} in subnet {}, {known}", it.address, it.source, it.subnet)];
    if it.whereabouts != Default::default() {
        let doubt = if it.proven { "" } else { "; in a spoofed flood this means nothing" };
        lines.push(format!("in {:#}{doubt}", it.whereabouts));
    }
    lines
        .extend(it.usual_packets_per_second.map(|rate| {
            format!("its standing is {}, and its usual rate {rate:.2}/s", it.standing)
        }));
    lines.extend(it.returning.then(|| "a returning client of the TCP services".to_owned()));
    lines.extend(it.busy_at.iter().map(|service| format!("it keeps {service} busy")));
    lines.push(it.list.map_or("on neither list".to_owned(), |list| {
        format!("the {list}list decides its packets")
    }));
    for ListedEntry { list, entry } in &it.entries {
        let expiry = entry.expires.map(|_| format!(", expires {}", time_left(entry.expires)));
        let note = entry.note.as_ref().map(|note| format!(": {}", printable(note)));
        lines.push(format!(
            "{list} {} from {}{}{}",
            entry.network,
            entry.origin,
            expiry.unwrap_or_default(),
            note.unwrap_or_default()
        ));
    }
    lines.extend(
        it.feeds
            .iter()
            .map(|listed| format!("in feed {} (action: {})", listed.feed, or_dash(listed.action))),
    );
    lines.extend(
        it.tier
            .as_ref()
            .map(|tier| format!("in tier {tier}, with {} times the budgets", it.multiplier)),
    );
    lines.extend(
        it.bans.iter().map(|ban| {
            format!("banned by rule {}, ends {}", ban.rule, time_left(Some(ban.expires)))
        }),
    );
    lines.extend(it.recent_drops.iter().filter(|drops| drops.observed).map(|drops| {
        let ago = whole_seconds(Timestamp::now().since(drops.last));
        format!(
            "about {} would have been dropped as {} (rule {}), the last {ago} ago",
            drops.estimated_packets,
            drops.reason,
            or_dash(drops.rule.as_ref())
        )
    }));
    let refusals =
        it.fate.drops.iter().filter(|drops| drops.reason == "overload").map(|it| it.last);
    let lacks_room = refusals
        .chain(it.fate.doubts.iter().filter(|doubt| doubt.service.is_some()).map(|it| it.last))
        .any(|last| Timestamp::now().since(last) < LATELY);
    lines.extend(it.rules.iter().filter_map(|it| {
        Some(format!(
            "holds {} of {} connections under rule {}",
            it.connections?, it.max_connections?, it.rule
        ))
    }));
    let shared = |shared: &Option<SharedBalance>| {
        or_dash(
            shared
                .as_ref()
                .map(|shared| left(&shared.balance) + if shared.short { " (short)" } else { "" }),
        )
    };
    let row = |RuleBalance { rule, balance, subnet, total, established, .. }: &RuleBalance| {
        let wait = match balance.retry_after_seconds {
            None => "never".to_owned(),
            Some(0.0) if lacks_room && it.list.is_none() => "when there is room".to_owned(),
            Some(0.0) => "now".to_owned(),
            Some(seconds) => format!("{:.3}s", (seconds * 1000.0).ceil() / 1000.0),
        };
        [
            rule.to_string(),
            left(balance),
            or_dash(established.as_ref().map(left)),
            shared(subnet),
            shared(total),
            wait,
        ]
    };
    format!(
        "{}\n\n{}\n\n{}",
        past(&it.fate),
        lines.join("\n"),
        table(
            ["RULE", "TOKENS", "ESTABLISHED", "SUBNET", "TOTAL", "RETRY AFTER"],
            it.rules.iter().map(row)
        )
    )
}
