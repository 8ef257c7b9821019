//! The interfaces that the names and patterns of a configuration stand for.

use crate::interface::{Framing, Interface};
use anyhow::{Result, ensure};
use limiter_policy::{
    errors::Fixable,
    name::{InterfaceName, InterfacePattern},
    text::joined,
    tunnel::Tunnel,
};

/// Sorted. A plain name is among them even if it does not exist, and so is a pattern's text if there
/// would be none at all, so that the host shows as unfiltered.
pub fn names(patterns: &[InterfacePattern]) -> Result<Vec<InterfaceName>> {
    // A container host has thousands of interfaces, which only patterns have to be tried on.
    let has_wildcards = patterns.iter().any(|pattern| pattern.wildcards().is_some());
    Ok(names_among(patterns, &if has_wildcards { Interface::all()? } else { Vec::new() }))
}

pub fn names_among(patterns: &[InterfacePattern], all: &[Interface]) -> Vec<InterfaceName> {
    let wildcards = Vec::from_iter(patterns.iter().filter_map(InterfacePattern::wildcards));
    let plain = patterns.iter().filter(|pattern| pattern.wildcards().is_none());
    let mut names = Vec::from_iter(plain.map(InterfacePattern::as_name));
    let named = Vec::from_iter(all.iter().filter(|it| names.contains(&it.name)));

    let mut matched = Vec::from_iter(all.iter().filter(|it| {
        wildcards.iter().any(|pattern| pattern.matches(&it.name))
            && &*it.name != "lo"
            && it.framing != Framing::Other
    }));
    // A spare port must not raise an alarm for ever. While the host boots, all are down.
    let is_in_use = |it: &&Interface| it.is_up || it.xdp.is_some();
    if !named.is_empty() || matched.iter().any(is_in_use) {
        matched.retain(is_in_use);
    }
    // A packet that met the filter on its way up would be counted twice.
    matched.retain(|it| !it.and_above(all).iter().any(|above| named.contains(above)));
    let above = matched.iter().chain(&named).flat_map(|it| it.and_above(all).split_off(1));
    let above = Vec::from_iter(above.map(|it| it.index));
    names.extend(matched.iter().filter(|it| !above.contains(&it.index)).map(|it| it.name.clone()));

    if names.is_empty() {
        names.extend(patterns.iter().map(InterfacePattern::as_name));
    }
    names.sort();
    names.dedup();
    names
}

/// The interfaces that exist and match a pattern.
pub fn interfaces(patterns: &[InterfacePattern]) -> Result<Vec<Interface>> {
    names(patterns)?.iter().filter_map(|name| Interface::named(name).transpose()).collect()
}

/// One problem for each chosen device whose packets were already read inside a named tunnel. The
/// device keeps its filter, since the tunnel may also come by an interface that has none.
pub fn charged_twice(patterns: &[InterfacePattern], tunnels: &[Tunnel]) -> Result<Vec<Fixable>> {
    let chosen = if tunnels.is_empty() { Vec::new() } else { interfaces(patterns)? };
    let is_named =
        |it: &Interface| it.far_end.is_some_and(|end| tunnels.iter().any(|it| end.is_named_by(it)));
    let (devices, others): (Vec<_>, Vec<_>) = chosen.into_iter().partition(is_named);
    let problem = |Interface { name, .. }| {
        Fixable::new(
            format!(
                "each packet of {name} is charged twice: inside its [[tunnel]], and again on the device"
            ),
            format!("take {name} out of `interfaces`"),
        )
    };
    Ok(devices.into_iter().filter(|_| !others.is_empty()).map(problem).collect())
}

/// A name that matches nothing, with none that does, is more likely a slip than a late device.
pub fn require_one(patterns: &[InterfacePattern]) -> Result<()> {
    ensure!(
        !interfaces(patterns)?.is_empty(),
        "there is no interface named {}\n  this host has: {}",
        joined(patterns, ", "),
        joined(Interface::all()?.iter().map(|interface| &interface.name), ", ")
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(patterns: &str, all: &[Interface]) -> String {
        let patterns = Vec::from_iter(patterns.split(' ').map(|text| text.parse().unwrap()));
        joined(names_among(&patterns, all), " ")
    }

    #[test]
    fn a_pattern_takes_each_packet_once_and_leaves_out_what_is_not_in_use() {
        let host = [
            Interface::made_up("lo", 1),
            Interface { controller: Some(5), ..Interface::made_up("eno1", 2) },
            Interface { controller: Some(5), ..Interface::made_up("eno2", 3) },
            Interface { is_up: false, ..Interface::made_up("eno3", 4) },
            Interface::made_up("bond0", 5),
            Interface { lower: Some(5), ..Interface::made_up("bond0.7", 6) },
            Interface { framing: Framing::Other, ..Interface::made_up("ib0", 7) },
        ];
        for (patterns, expected) in [
            ("*", "eno1 eno2"),
            ("en* eth*", "eno1 eno2"),
            ("eno[2-3] eno? wg0", "eno1 eno2 wg0"),
            ("bond*", "bond0"),
            ("en* bond0", "bond0"),
            ("eno1 eno3 bond*", "eno1 eno3"),
            ("eno[3]", "eno3"),
            ("eth*", "eth*"),
        ] {
            assert_eq!(chosen(patterns, &host), expected, "{patterns}");
        }
    }
}
