//! Finds who keeps each troubled TCP service busiest. The program knows its sources only by their hashes,
//! so the samples give the addresses.

use super::samples::Samples;
use foldhash::{HashMap, HashSet};
use limiter_api::overload::{Busy, Waits};
use limiter_common::{
    pressure::tcp::{busy::Busyness, service::TcpSight},
    time::{SECOND, Time},
};
use limiter_engine::Filter;
use limiter_policy::{clock::duration, network::Network};
use limiter_shapes::Seen;
use std::net::IpAddr;

/// A client that is refused repeats ever more slowly.
const LATELY: Time = 10 * SECOND;
const SHOWN: usize = 5;

#[derive(Clone)]
pub struct TroubledService {
    /// Such as `tcp/443`.
    pub name: String,
    pub address: IpAddr,
    port: u16,
    pub has_grown: bool,
    pub waits: Waits,
}

impl TroubledService {
    pub fn gets(&self, seen: &Seen) -> bool {
        destination(seen) == (self.address, self.port.into())
    }
}

fn destination(seen: &Seen) -> (IpAddr, u32) {
    (seen.destination.into(), seen.shape.destination_port)
}

pub fn busyness(source: IpAddr, service: &TcpSight, filter: &Filter) -> Busyness {
    let (maps, source) = (filter.maps(), filter.policy().hash_source(source.into()));
    Busyness::of(maps.account(source.salted(service.salt)), maps.now())
}

pub fn troubled_services(samples: &Samples, filter: &Filter) -> Vec<TroubledService> {
    let (now, grouping) = (filter.maps().now(), filter.config().grouping());
    let sights = Vec::from_iter(filter.maps().pressure().tcp.sights(now));
    let key = |sight: &TcpSight| (IpAddr::from(sight.address), u32::from(sight.port));
    let mut sources = HashMap::from_iter(sights.iter().map(|it| (key(it), HashSet::default())));
    for seen in samples.since(now.saturating_sub(LATELY)).take_while(|_| !sights.is_empty()) {
        if let Some(its_own) = sources.get_mut(&destination(seen)) {
            its_own.insert(grouping.source_of(seen.source.into()));
        }
    }
    let troubled = |sight: &TcpSight| {
        let measured = |source: &Network| {
            let busyness = busyness(source.net().addr(), sight, filter);
            let waited_seconds = duration(busyness.waited(now)).as_secs_f64();
            Busy { source: *source, connections: busyness.connections(), waited_seconds }
        };
        let all = Vec::from_iter(sources[&key(sight)].iter().map(measured));
        TroubledService {
            name: format!("tcp/{}", sight.port),
            address: sight.address.into(),
            port: sight.port,
            has_grown: sight.has_grown,
            waits: Waits {
                busiest_sources: busiest(&all, |source| source),
                busiest_subnets: busiest(&all, |source| grouping.subnet_of(source.net().addr())),
                ..sight.into()
            },
        }
    };
    sights.iter().map(troubled).collect()
}

/// A connection that is held weighs as much as a second of waiting.
fn busiest(all: &[Busy], group_of: impl Fn(Network) -> Network) -> Vec<Busy> {
    let mut groups = HashMap::<_, Busy>::default();
    for one in all {
        let source = group_of(one.source);
        let sum =
            groups.entry(source).or_insert(Busy { source, connections: 0, waited_seconds: 0.0 });
        sum.connections += one.connections;
        sum.waited_seconds += one.waited_seconds;
    }
    let weight = |it: &Busy| it.connections as f64 + it.waited_seconds;
    let mut groups = Vec::from_iter(groups.into_values().filter(|it| weight(it) > 0.0));
    groups.sort_by(|a, b| weight(b).total_cmp(&weight(a)).then(a.source.cmp(&b.source)));
    groups.truncate(SHOWN);
    groups
}
