//! What the program needs to know of this host's sockets.

pub mod closed_ports;
mod connections;
mod flows;

use crate::failing::Failing;
use anyhow::Result;
use limiter_common::state::hash::Hash;
use limiter_engine::{Event, Feature, Filter};
use limiter_host::sockets::Sockets;
use limiter_policy::text::log_warnings;
use std::time::Duration;

#[derive(Default)]
pub struct OwnSockets {
    flows: flows::Completer,
    connections: connections::Counts,
    failing: Failing,
}

impl OwnSockets {
    /// `holders` are those of the flows, and the next listing is about `pause` away.
    pub fn take_listing(
        &mut self,
        [tcp, udp]: [Result<Sockets>; 2],
        holders: Vec<(Hash, bool)>,
        pause: Duration,
        filter: &Filter,
    ) {
        if !filter.policy().follows_flows.is_set() {
            return;
        }
        let are_complete = tcp.and_then(|tcp| {
            if filter.policy().counts_connections.is_set() {
                self.connections.confirm(tcp.accepted(), holders, pause, filter);
            }
            let connected = tcp.remote().chain(udp?.remote()).collect();
            Ok(filter.sees_outgoing() && self.flows.complete(connected, filter)?)
        });
        filter.maps().control().flows_are_complete.set(matches!(are_complete, Ok(true)).into());
        // A kernel may lack the modules for the listing, and the filter works without it.
        log_warnings(self.failing.news(&are_complete).as_slice());
    }
}

impl Feature for OwnSockets {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        if event == Event::Tick && !filter.sees_outgoing() {
            self.flows = Default::default();
            filter.maps().control().flows_are_complete.set(0);
        }
        Ok(())
    }
}
