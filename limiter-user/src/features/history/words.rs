//! The sentence that says whether a source has had packets dropped.

use limiter_api::history::{Doubt, Dropped, Drops, Fate};
use limiter_engine::Filter;
use limiter_policy::clock::Timestamp;
use std::net::IpAddr;

/// `is_all` is set if the history reaches less far back than was asked.
pub fn answer(fate: &Fate, address: IpAddr, is_all: bool, filter: &Filter) -> String {
    let (listing, now) = (filter.listing(address), filter.maps().now());
    let is_denied = now < listing.denied_until && now >= listing.allowed_until;
    let denied = if is_denied { "; it is on the denylist now" } else { "" };
    let said = match (fate.dropped, fate.drops.first(), fate.doubts.first()) {
        (_, Some(drops), _) => format!(
            "Yes: limiter dropped packets of {address} to {} {}, because {}{}",
            drops.service,
            when(drops.first, drops.last),
            why(drops),
            terms(drops, filter).unwrap_or_default()
        ),
        (_, None, Some(doubt)) => {
            format!("Maybe: no drop of {address} is on record, but {}", in_doubt(doubt))
        }
        (Dropped::No, ..) => format!(
            "No: limiter has dropped no packet of {address} since {}{}",
            fate.since.in_words(),
            if is_all { ", which is as far back as it can see" } else { "" }
        ),
        _ => {
            format!("Maybe: no history is kept, and the latest samples show no drop for {address}")
        }
    };
    format!("{said}{denied}.")
}

/// The rule may have been another then.
fn terms(Drops { rule, reason, .. }: &Drops, filter: &Filter) -> Option<String> {
    let rule = filter.config().rule(rule.as_ref()?)?;
    match &**reason {
        "banned" => rule.ban.map(|ban| format!(" (its bans now last {})", ban.duration)),
        "per_source" => rule.per_source.map(|budget| format!(" (now {budget})")),
        _ => None,
    }
}

pub fn when(first: Timestamp, last: Timestamp) -> String {
    let [first, last] = [first, last].map(Timestamp::in_words);
    match (first.split_once(' '), last.split_once(' ')) {
        _ if first == last => format!("at {first}"),
        (Some((day, start)), Some((same, end))) if day == same => {
            format!("on {day} from {} to {end}", start.trim_end_matches(" UTC"))
        }
        _ => format!("from {first} to {last}"),
    }
}

pub fn in_doubt(Doubt { first, last, service, share_passed }: &Doubt) -> String {
    let when = when(*first, *last);
    match service.as_ref().zip(*share_passed) {
        Some((service, share)) => format!(
            "{when}, a flood on {service} had too many sources to record, and {:.0}% of new clients' packets got through",
            100.0 * share
        ),
        None => format!("{when}, limiter could not record whose packets it dropped"),
    }
}

pub fn why(Drops { rule, reason, service, .. }: &Drops) -> String {
    let rule =
        rule.as_ref().map_or("a rule that is gone".to_owned(), |name| format!("rule {name}"));
    match &**reason {
        "denylist" => "it was on the denylist".to_owned(),
        "malformed" => "they were malformed".to_owned(),
        "overload" => format!("{service} or the host had no room for them"),
        "banned" => format!("{rule} had banned it"),
        "rule" => format!("{rule} drops all that it matches"),
        "oversize" => format!("they were larger than the max-size of {rule}"),
        "connections" => format!("it held the max-connections of {rule}"),
        "per_source" => format!("it was over the per-source budget of {rule}"),
        shared => format!("the {} budget of {rule} was spent", shared.replace('_', "-")),
    }
}
