//! The checks that span several values, and refuse a configuration.

use crate::{
    config::{Config, builtin_rules},
    feed::{Feed, Member},
    fleet::FleetConfig,
    notify::Notify,
    rule::{Challenge, Rule},
    tunnel::Tunnel,
};
use limiter_common::{
    outcome::MAX_RULES, policy::tunnels::MAX_PEERS, state::tally::Tally, wire::packet::kind,
};

const MAX_DATABASES: usize = 8;
const MAX_DESTINATIONS: usize = 1000;
const MAX_HOOKS: usize = 16;
const MAX_MULTIPLIER: u32 = 100_000;
pub const MAX_SELECT_FIELDS: usize = 32;

/// A step from the top of the file to a value.
#[derive(Clone, Copy)]
pub enum Step {
    Key(&'static str),
    Index(usize),
}

pub struct Fault {
    pub path: Vec<Step>,
    pub cause: String,
}

impl Fault {
    /// For a fault that was found in a table of the array `key`.
    fn within(self, key: &'static str, index: usize) -> Self {
        Self { path: [vec![Step::Key(key), Step::Index(index)], self.path].concat(), ..self }
    }
}

fn require(holds: bool, key: &'static str, cause: impl ToString) -> Result<(), Fault> {
    if holds { Ok(()) } else { Err(Fault { path: vec![Step::Key(key)], cause: cause.to_string() }) }
}

/// Checks each table of the array `key`, and that no two have the same name.
fn each<T>(
    key: &'static str,
    tables: &[T],
    name: impl Fn(&T) -> &str,
    check: impl Fn(&T) -> Result<(), Fault>,
) -> Result<(), Fault> {
    require(
        tables.len() <= MAX_RULES,
        key,
        format_args!("there can be at most {MAX_RULES} {key}s"),
    )?;
    tables.iter().enumerate().try_for_each(|(index, table)| {
        let is_new = tables[..index].iter().all(|earlier| name(earlier) != name(table));
        require(is_new, "name", format_args!("another {key} is already named `{}`", name(table)))
            .and_then(|()| check(table))
            .map_err(|fault| fault.within(key, index))
    })
}

pub fn validate(config: &Config) -> Result<(), Fault> {
    let source = config.source_lengths();
    let subnet = config.subnet_lengths();
    for (key, [v4, v6]) in [("source-prefix", source), ("subnet-prefix", subnet)] {
        let fits = (1..=32).contains(&v4) && (1..=128).contains(&v6);
        require(fits, key, "prefix lengths run from 1 to 32 for v4, and to 128 for v6")?;
    }
    let uses_subnets = config.rules.iter().any(|rule| rule.per_subnet.is_some());
    require(
        !uses_subnets || subnet[0] <= source[0] && subnet[1] <= source[1],
        "source-prefix",
        "a source cannot be larger than its subnet; shorten `subnet-prefix`",
    )?;
    require(
        (1..=50_000_000).contains(&config.max_sources),
        "max-sources",
        "`max-sources` runs from 1 to 50_000_000",
    )?;
    let destinations: usize = config.rules.iter().flat_map(|rule| &rule.to).map(Vec::len).sum();
    require(
        destinations <= MAX_DESTINATIONS,
        "rule",
        format_args!("all rules together can have at most {MAX_DESTINATIONS} networks in `to`"),
    )?;
    require(
        config.next_program.as_ref().is_none_or(|path| !path.to_string_lossy().contains('\0')),
        "next-program",
        "a path cannot hold a null character",
    )?;
    require(
        config.link_speed.is_none_or(|speed| speed.bits_per_second() > 0),
        "link-speed",
        "`link-speed` cannot be zero",
    )?;
    let cause = format_args!("`geo` can name at most {MAX_DATABASES} files");
    require(config.geo.len() <= MAX_DATABASES, "geo", cause)?;
    validate_builtin(config)?;
    validate_tunnels(&config.tunnels)?;
    let cause = format_args!("there can be at most {MAX_HOOKS} [[notify]] tables");
    require(config.notify.len() <= MAX_HOOKS, "notify", cause)?;
    for (index, notify) in config.notify.iter().enumerate() {
        validate_notify(notify).map_err(|fault| fault.within("notify", index))?;
    }
    config.fleet.iter().try_for_each(validate_fleet).map_err(|fault| Fault {
        path: [vec![Step::Key("fleet")], fault.path].concat(),
        ..fault
    })?;
    each("feed", &config.feeds, |feed| &feed.name, validate_feed)?;
    each(
        "tier",
        &config.tiers,
        |tier| &tier.name,
        |tier| {
            require(
                tier.multiplier.get() <= MAX_MULTIPLIER,
                "multiplier",
                format_args!("a multiplier can be at most {MAX_MULTIPLIER}"),
            )?;
            feeds_exist("networks", &tier.networks, config)
        },
    )?;
    each(
        "rule",
        &config.rules,
        |rule| &rule.name,
        |rule| {
            feeds_exist("from", rule.from.as_deref().unwrap_or_default(), config)?;
            validate_rule(rule)?;
            require(
                config.fleet.is_some()
                    || !rule.per_source.is_some_and(|budget| budget.is_fleet_wide()),
                "per-source",
                "fleet scope needs a [fleet] table",
            )
        },
    )
}

fn validate_tunnels(tunnels: &[Tunnel]) -> Result<(), Fault> {
    let peers: usize = tunnels.iter().map(|tunnel| tunnel.peers.len()).sum();
    require(
        peers <= MAX_PEERS,
        "tunnel",
        format_args!(
            "all tunnels together can have at most {MAX_PEERS} peers; one can be a network"
        ),
    )?;
    let check = |tunnel: &Tunnel, earlier: &[Tunnel]| {
        let cause = "a tunnel needs `peers`: only their packets are read inside";
        require(!tunnel.peers.is_empty(), "peers", cause)?;
        let cause = format_args!("{} has no `port`, since it does not use UDP", tunnel.kind);
        require(tunnel.port.is_none() || tunnel.udp_port().is_some(), "port", cause)?;
        let cause = "an earlier tunnel already takes these packets from one of these peers";
        require(!earlier.iter().any(|earlier| earlier.overlaps(tunnel)), "peers", cause)
    };
    tunnels.iter().enumerate().try_for_each(|(index, tunnel)| {
        check(tunnel, &tunnels[..index]).map_err(|fault| fault.within("tunnel", index))
    })
}

fn validate_builtin(config: &Config) -> Result<(), Fault> {
    let builtin = if config.builtin == Some(true) { builtin_rules() } else { &[] };
    let most = MAX_RULES - builtin.len();
    let cause = format_args!("with the built-in rules, there can be at most {most} of your own");
    require(builtin.is_empty() || config.rules.len() <= most, "builtin", cause)?;
    config.rules.iter().enumerate().try_for_each(|(index, Rule { name, .. })| {
        let cause = format_args!("a built-in rule is already named `{name}`");
        require(builtin.iter().all(|it| it.name != *name), "name", cause)
            .map_err(|fault| fault.within("rule", index))
    })
}

fn validate_notify(Notify { url, format, command, on, .. }: &Notify) -> Result<(), Fault> {
    let cause = "a [[notify]] needs either a `url` or a `command`";
    require(url.is_some() != command.is_some(), "url", cause)?;
    require(url.is_some() || format.is_none(), "format", "a command always gets JSON")?;
    let has_program = |words: &Vec<String>| words.first().is_some_and(|word| !word.is_empty());
    require(command.iter().all(has_program), "command", "a `command` must begin with a program")?;
    let cause = "an empty `on` could mean all or none; leave it out for all events";
    require(on.as_ref().is_none_or(|on| !on.is_empty()), "on", cause)
}

fn validate_fleet(fleet: &FleetConfig) -> Result<(), Fault> {
    let scheme = fleet.url.with_password().scheme();
    let cause = "a client certificate needs both `cert-file` and `key-file`, which may be one file";
    require(fleet.cert_file.is_some() == fleet.key_file.is_some(), "cert-file", cause)?;
    let cause = "a client certificate needs a `url` that starts with rediss://";
    require(fleet.cert_file.is_none() || scheme == "rediss", "cert-file", cause)?;
    let cause = "`sentinel` goes neither with `cluster` nor with a Unix socket";
    require(fleet.sentinel.is_none() || !fleet.cluster && scheme != "redis+unix", "sentinel", cause)
}

/// Only for a file. An added rule may outlive `geo`, and must not stand in the way of the next.
pub fn require_databases(config: &Config) -> Result<(), Fault> {
    let check = |key, members: &[Member]| {
        members.iter().filter_map(Member::place).try_for_each(|place| {
            let cause = format_args!("`{place}` needs a database: name its file in `geo`");
            require(!config.geo.is_empty(), key, cause)
        })
    };
    each("tier", &config.tiers, |tier| &tier.name, |tier| check("networks", &tier.networks))?;
    let of_rule = |rule: &Rule| check("from", rule.from.as_deref().unwrap_or_default());
    each("rule", &config.rules, |rule| &rule.name, of_rule)
}

fn feeds_exist(key: &'static str, members: &[Member], config: &Config) -> Result<(), Fault> {
    members.iter().filter_map(Member::feed).try_for_each(|name| {
        require(
            config.feeds.iter().any(|feed| feed.name == *name),
            key,
            format_args!("there is no feed named `{name}`"),
        )
    })
}

fn validate_feed(feed: &Feed) -> Result<(), Fault> {
    require(
        feed.path.is_some() != feed.url.is_some(),
        "url",
        "a feed needs either a `path` or a `url`",
    )?;
    require(
        feed.select.len() <= MAX_SELECT_FIELDS,
        "select",
        format_args!("`select` can have at most {MAX_SELECT_FIELDS} fields"),
    )?;
    require(
        !feed
            .path
            .as_ref()
            .is_some_and(|path| path.starts_with("http:") || path.starts_with("https:")),
        "path",
        "this `path` is a URL; write `url` instead",
    )?;
    require(feed.refresh().as_secs() >= 1, "refresh", "`refresh` must be at least 1s")
}

fn validate_matchers(rule: &Rule) -> Result<(), Fault> {
    let has_tcp = rule.protocol.covers(kind::TCP_SYN);
    for (key, value) in rule.matchers() {
        let cause =
            format_args!("an empty `{key}` could mean all or none; leave it out to match all");
        require(!value.is_empty(), key, cause)?;
        let (fits, lacks) = match key {
            "ports" | "source-ports" => (rule.protocol.has_ports(), "ports"),
            "tcp-flags" | "tcp-window" => (has_tcp, "TCP header"),
            "payload" => (has_tcp || rule.protocol.covers(kind::UDP), "TCP or UDP payload"),
            _ => continue,
        };
        require(fits, key, format_args!("this rule's protocol has no {lacks}"))?;
    }
    let can_match = |flags| {
        rule.protocol.covers(kind::of_tcp(flags))
            && rule.tcp_flags.iter().flatten().all(|flag| flag.holds_for(flags))
    };
    require(
        rule.tcp_flags.is_none() || (0..=u8::MAX).any(can_match),
        "tcp-flags",
        "no packet of this rule's protocol has these `tcp-flags`",
    )
}

pub fn validate_rule(rule: &Rule) -> Result<(), Fault> {
    validate_matchers(rule)?;
    let limits = rule.budgets().next().is_some()
        || rule.max_size.is_some()
        || rule.max_connections.is_some()
        || rule.over_limit.is_some()
        || rule.overload.is_some()
        || rule.challenge() != Challenge::None;
    require(
        !rule.drops() || !limits,
        "action",
        "a rule that drops everything has no budgets, other limits, `overload`, `over-limit` or `challenge`",
    )?;
    require(
        rule.max_size.is_none_or(|size| size.get() >= 20),
        "max-size",
        "`max-size` is in bytes of IP packet, of which there are at least 20",
    )?;
    let (challenged, protocols) = match rule.challenge() {
        Challenge::None => (None, ""),
        Challenge::TcpReset | Challenge::SynCookie => {
            (Some(kind::TCP_SYN), "\"tcp-syn\" or \"tcp\"")
        }
        Challenge::DnsTruncate => (Some(kind::UDP), "\"udp\""),
    };
    require(
        challenged.is_none_or(|kind| rule.protocol.covers(kind)),
        "challenge",
        format_args!("{} needs a rule whose protocol is {protocols}", rule.challenge()),
    )?;
    if let Some(most) = rule.max_connections {
        let cause = "`max-connections` needs a rule whose protocol is \"tcp-syn\" or \"tcp\"";
        require(rule.protocol.covers(kind::TCP_SYN), "max-connections", cause)?;
        let cause = format_args!("`max-connections` can be at most {}", Tally::MAX);
        require(u64::from(most.get()) <= Tally::MAX, "max-connections", cause)?;
        require(
            rule.matchers()
                .iter()
                .all(|(key, _)| ["ports", "source-ports", "to", "from"].contains(key)),
            "max-connections",
            "a rule with `max-connections` can match only on ports and addresses, which a connection keeps",
        )?;
    }
    if let Some(ban) = rule.ban {
        require(
            rule.per_source.is_some(),
            "ban",
            "a ban counts the drops of `per-source`, which this rule lacks",
        )?;
        require(
            ban.drops.get() <= Tally::MAX,
            "ban",
            format_args!("`drops` can be at most {}", Tally::MAX),
        )?;
    }
    for (kind, budget) in rule.budgets() {
        budget.validate(kind).or_else(|cause| require(false, kind.key(), cause))?;
    }
    Ok(())
}
