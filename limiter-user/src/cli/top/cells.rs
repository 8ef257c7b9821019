//! The text that the live view, `--once` and the reports of attacks share.

use crate::cli::output::{or_dash, table};
use limiter_api::{
    overload::{Busy, Waits},
    traffic::{Flow, Talker, Target, Top},
};
use limiter_policy::text::{joined, short};

pub const NO_DOMINANT_SOURCE: &str =
    "No dominant source, as in a spoofed flood: countries and networks mean nothing.";

pub fn challenges(top: &Top) -> Option<String> {
    (top.challenges_sent_per_second > 0.0).then(|| {
        format!(
            "Asking strangers for proof of address: {}/s challenged, {}/s answer.",
            short(top.challenges_sent_per_second),
            short(top.challenges_answered_per_second)
        )
    })
}

pub fn newcomers(top: &Top) -> Option<String> {
    let (repeats, cookies) = (top.repeats, top.server_cookies_per_second);
    (repeats.passed_per_second + repeats.refused() + cookies > 0.0).then(|| {
        format!(
            "Strangers who repeat: ~{}/s passed, ~{}/s dropped. Proven by a server's cookie: {}/s.",
            short(repeats.passed_per_second),
            short(repeats.refused()),
            short(cookies)
        )
    })
}

pub fn header<'a>(first: &'a str, second: &'a str) -> [&'a str; 5] {
    [first, second, "DROPPED/S", "PASSED/S", "BIT/S"]
}

/// A `~` marks each estimate. In observe mode, what would be dropped stands for the drops.
fn row(first: String, second: String, flow: &Flow) -> [String; 5] {
    let estimate = |rate| if rate > 0.0 { format!("~{}", short(rate)) } else { "-".to_owned() };
    let refused = estimate(flow.refused());
    let refused = if flow.would_drop_per_second > 0.0 { format!("({refused})") } else { refused };
    [first, second, refused, estimate(flow.passed_per_second), estimate(flow.bits_per_second)]
}

pub fn talker(Talker { source, whereabouts, rule, flow }: &Talker) -> [String; 5] {
    row(format!("{source} {whereabouts}").trim_end().to_owned(), or_dash(rule.as_ref()), flow)
}

pub const TARGET_NAMES: [&str; 2] = ["DESTINATION, PORT", "RULE, REASON"];

pub fn target(Target { destination, rule, protocol, ports, reason, flow }: &Target) -> [String; 5] {
    let ports = if ports.is_empty() && protocol.has_ports() {
        "many".to_owned()
    } else {
        joined(ports, ",")
    };
    row(
        format!("{destination} {protocol} {ports}"),
        format!("{} {reason}", or_dash(rule.as_ref())),
        flow,
    )
}

pub fn talkers(kind: &str, talkers: &[Talker]) -> String {
    table(header(kind, "RULE"), talkers.iter().map(talker))
}

pub fn targets(targets: &[Target]) -> String {
    table(header(TARGET_NAMES[0], TARGET_NAMES[1]), targets.iter().map(target))
}

/// Nothing for a service that is not TCP, or that nobody keeps busy.
pub fn busiest(waits: Option<&Waits>) -> Option<String> {
    let waits = waits.filter(|it| !it.busiest_sources.is_empty())?;
    let row = |it: &Busy| {
        [it.source.to_string(), it.connections.to_string(), format!("{:.1}s", it.waited_seconds)]
    };
    let tables =
        [("BUSIEST SOURCE", &waits.busiest_sources), ("BUSIEST SUBNET", &waits.busiest_subnets)]
            .map(|(kind, all)| table([kind, "CONNECTIONS", "WAITED LATELY"], all.iter().map(row)));
    Some(tables.join("\n\n"))
}
