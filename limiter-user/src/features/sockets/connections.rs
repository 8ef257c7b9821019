//! Recounts each source's connections from the truth, since the program misses some of their ends.

use foldhash::HashMap;
use limiter_common::{
    connections,
    conversations::key_of,
    state::{
        hash::Hash,
        open_connections::{OpenConnections, UNCONFIRMED},
    },
    time::SECOND,
    wire::packet::Packet,
};
use limiter_engine::Filter;
use limiter_host::sockets::Connection;
use limiter_policy::clock::kernel_time;
use std::{collections::HashSet, time::Duration};

#[derive(Default)]
pub struct Counts {
    /// The counts as they were last confirmed.
    by_holder: HashMap<u64, Count>,
    sockets: HashSet<Connection>,
}

/// This host's own connections are seen twice, and each way misses some. Sockets miss those that
/// are redirected to another port or live in another namespace, and flows the long idle ones.
#[derive(Default)]
struct Count {
    sockets: u64,
    own_flows: u64,
    forwarded: u64,
}

impl Counts {
    /// The confirmed connections count until well after the next recount, which is `pause` away.
    pub fn confirm(
        &mut self,
        sockets: HashSet<Connection>,
        flows: Vec<(Hash, bool)>,
        pause: Duration,
        filter: &Filter,
    ) {
        let maps = filter.maps();
        let policy = filter.policy();
        let now = maps.now();
        let holder = |packet: Packet| {
            let listing = filter.listing(packet.source.into());
            let rule = connections::limiting_rule(&packet, listing.rules, policy, now)?;
            Some(connections::holder(policy.hash_source(packet.source), rule))
        };
        let counts = &mut self.by_holder;
        counts.values_mut().for_each(|count| *count = Count::default());
        for holder in sockets.iter().map(Connection::incoming_packet).filter_map(holder) {
            counts.entry(holder.0).or_default().sockets += 1;
        }
        for (holder, is_forwarded) in flows {
            let count = counts.entry(holder.0).or_default();
            *(if is_forwarded { &mut count.forwarded } else { &mut count.own_flows }) += 1;
        }
        for gone in self.sockets.difference(&sockets) {
            let closed = maps.flows.close(&key_of(&gone.incoming_packet(), policy), now / SECOND);
            if let Some(count) = closed.and_then(|holder| counts.get_mut(&holder.0)) {
                count.own_flows = count.own_flows.saturating_sub(1);
            }
        }
        self.sockets = sockets;
        let until = now + kernel_time(pause) + UNCONFIRMED;
        counts.retain(|&holder, Count { sockets, own_flows, forwarded }| {
            let count = *sockets.max(own_flows) + *forwarded;
            OpenConnections(maps.account(Hash(holder))).confirm(count, now, until);
            count > 0
        });
    }
}
