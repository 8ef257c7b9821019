//! `inspect`.

use super::{
    client::Client,
    output::{Output, or_dash, table, time_left, whole_seconds},
};
use anyhow::{Context, Result};
use limiter_api::traffic::{Balance, Inspection, ListedEntry, RuleBalance, SharedBalance};
use limiter_policy::{clock::Timestamp, network::parse_address, text::printable};
use std::net::IpAddr;

#[derive(clap::Args)]
pub struct Inspect {
    #[arg(value_parser = one_address)]
    address: IpAddr,
}

/// Also takes a source as `top` prints it, with a prefix length.
fn one_address(text: &str) -> Result<IpAddr> {
    text.trim().split('/').next().and_then(parse_address).context("it is not an IP address")
}

impl Inspect {
    pub fn run(self, client: &Client, out: Output) -> Result<()> {
        out.report(&client.get(&format!("inspect/{}", self.address))?, as_text)
    }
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
    lines.extend(it.recent_drops.iter().map(|drops| {
        let ago = whole_seconds(Timestamp::now().since(drops.last));
        format!(
            "about {} dropped as {} (rule {}), the last {ago} ago",
            drops.estimated_packets,
            drops.reason,
            or_dash(drops.rule.as_ref())
        )
    }));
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
        "{}\n\n{}",
        lines.join("\n"),
        table(
            ["RULE", "TOKENS", "ESTABLISHED", "SUBNET", "TOTAL", "RETRY AFTER"],
            it.rules.iter().map(row)
        )
    )
}
