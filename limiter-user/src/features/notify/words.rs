//! The notice for each event.

use crate::features::{link::Link, reports::View};
use limiter_api::{
    attacks::Attack,
    notices::Notice,
    overload::{SlowService, Waits},
};
use limiter_host::system;
use limiter_policy::{
    name::InterfaceName,
    notify::EventKind,
    text::{joined, short},
};

/// Discord takes 2,000.
const MAX_LETTERS: usize = 1500;

/// A hook may hand the text on to any chat, so no sign stays with which one mentions somebody.
fn inert(text: &str) -> String {
    let is_plain =
        |letter: char| letter.is_ascii_alphanumeric() || " .,;:/-_*()'\"%".contains(letter);
    text.chars().take(MAX_LETTERS).map(|it| if is_plain(it) { it } else { '?' }).collect()
}

/// `rest` follows the host's name.
fn notice(event: EventKind, rest: String, view: &View) -> Notice {
    let host = system::host_name(&view.filter.settings.config);
    let (at, text) = (view.filter.clock.now(), inert(&format!("{host}: {rest}.")));
    Notice { event, host, at, text, interface: None, service: None, attack: None }
}

fn what(attack: &Attack) -> String {
    let target = attack.analysis.targets.first();
    let address = target.map(|it| format!(" at {}", it.destination)).unwrap_or_default();
    format!("attack {} on {}{address}", attack.id, attack.service)
}

/// Without the attacker's bytes as letters, which could spell an address. Their hex digits stay.
fn signature(attack: &Attack) -> String {
    let words = &attack.analysis.signature;
    let around = words.split_once(" (\"").zip(words.rsplit_once("\")"));
    around.map_or(words.clone(), |((before, _), (_, after))| format!("{before}{after}"))
}

fn size_and_signature(attack: &Attack) -> String {
    let [packets, bits] = [attack.peak_packets_per_second, attack.peak_bits_per_second].map(short);
    format!("{packets} packets a second and {bits}bit/s ({})", signature(attack))
}

fn measure(attack: &Attack) -> String {
    let measure = attack.timeline.latest_measure().unwrap_or("nothing is dropped");
    let waits = attack.analysis.waits.as_ref();
    let busiest =
        waits.and_then(Waits::busiest_names).map(|it| format!("the busiest sources are {it}"));
    joined(
        [Some(measure.to_owned()), waits.map(Waits::to_string), busiest].into_iter().flatten(),
        "; ",
    )
}

pub fn attack_began(attack: &Attack, view: &View) -> Notice {
    let rest =
        format!("{} began, with {}; {}", what(attack), size_and_signature(attack), measure(attack));
    Notice { attack: Some(attack.clone()), ..notice(EventKind::AttackBegan, rest, view) }
}

pub fn attack_ended(attack: &Attack, view: &View) -> Notice {
    let rest = format!(
        "{} ended after {}, with at most {}; {} packets were dropped and {} passed",
        what(attack),
        humantime::format_duration(attack.length(attack.began)),
        size_and_signature(attack),
        short(attack.dropped as f64),
        short((attack.passed + attack.would_drop) as f64),
    );
    Notice { attack: Some(attack.clone()), ..notice(EventKind::AttackEnded, rest, view) }
}

pub fn link_full(
    name: &InterfaceName,
    link: &Link,
    attack: Option<&Attack>,
    view: &View,
) -> Notice {
    let cause = attack.map_or("no attack is seen".to_owned(), |attack| {
        let remedy = match attack.analysis.flowspec {
            Some(_) => {
                format!("limiter attack show {} --flowspec gobgp gives a rule for it", attack.id)
            }
            None => "no Flowspec rule is safe".to_owned(),
        };
        let (what, signature) = (what(attack), signature(attack));
        format!("only your provider can stop {what} ({signature}), and {remedy}")
    });
    let rest = format!("the link of {name} is nearly full: {link}; {cause}");
    Notice {
        interface: Some(name.clone()),
        attack: attack.cloned(),
        ..notice(EventKind::LinkFull, rest, view)
    }
}

pub fn link_clear(name: &InterfaceName, view: &View) -> Notice {
    let rest = format!("the link of {name} has room again");
    Notice { interface: Some(name.clone()), ..notice(EventKind::LinkClear, rest, view) }
}

pub fn unfiltered(name: &InterfaceName, cause: &str, view: &View) -> Notice {
    let cause = cause.lines().next().unwrap_or_default().replace('`', "'");
    let rest = format!("{name} is not filtered: {cause}");
    Notice { interface: Some(name.clone()), ..notice(EventKind::Unfiltered, rest, view) }
}

pub fn service_slow(slow: &SlowService, view: &View) -> Notice {
    let service = Some(slow.service.clone());
    Notice { service, ..notice(EventKind::ServiceSlow, slow.to_string(), view) }
}

pub fn test(view: &View) -> Notice {
    notice(
        EventKind::Test,
        "this is a test of limiter's notices, and nothing is wrong".to_owned(),
        view,
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_mention_or_link_survives() {
        let text = "@here <!channel> <@U1> [a](b) `c` &amp; \u{202e}\n 2001:db8::1, udp/53";
        assert_eq!(
            super::inert(text),
            "?here ??channel? ??U1? ?a?(b) ?c? ?amp; ?? 2001:db8::1, udp/53"
        );
    }
}
