//! Adds to the flows the connections of this host that they lack, so that the program need not ask
//! the kernel for a socket before each drop.

use crate::failing::Failing;
use anyhow::Result;
use limiter_common::{
    conversations::{is_client, key_of},
    time::{Now, SECOND, Time},
    wire::packet::TCP,
};
use limiter_engine::{Event, Feature, Filter};
use limiter_host::{
    chosen,
    interface::Interface,
    networks,
    paced::Paced,
    sockets::{self, Connection},
};
use limiter_policy::text::log_warnings;
use std::collections::HashSet;

/// For how long sockets are asked for, after a connection's packets were found to leave unseen.
const DOUBT: Time = 600 * SECOND;

#[derive(Default)]
pub struct OwnSockets {
    are_complete: Paced<bool, 2>,
    /// Those of the last round, if the outgoing hook was on then.
    earlier: Option<HashSet<Connection>>,
    added: HashSet<Connection>,
    doubts_until: Time,
    failing: Failing,
}

impl OwnSockets {
    /// Says whether the flows can be relied on.
    fn complete_flows(&mut self, filter: &Filter) -> Result<bool> {
        let (maps, policy) = (filter.maps(), filter.policy());
        let (sockets, now) = (sockets::connected()?, Now::from(maps.now()));
        let key = |connection: &Connection| key_of(&connection.incoming_packet(), policy);
        for gone in self.added.extract_if(|added| !sockets.contains(added)) {
            maps.flows.close(&key(&gone), now.second);
        }
        let mut unseen = Vec::new();
        for socket in &sockets {
            if maps.flows.add(
                key(socket),
                is_client(socket.own.1.into(), socket.peer.1.into()),
                &now,
            ) {
                self.added.insert(*socket);
                let is_new = self.earlier.as_ref().is_some_and(|earlier| !earlier.contains(socket));
                // A new TCP connection must have sent something.
                unseen.extend((is_new && socket.protocol == TCP).then_some(socket));
            }
        }
        if !unseen.is_empty() && may_come_in_filtered(&unseen, filter)? {
            self.doubts_until = now.time + DOUBT;
        }
        self.earlier = Some(sockets);
        Ok(self.doubts_until <= now.time)
    }
}

/// A connection to the address of an interface that is not filtered is taken to stay on that one.
fn may_come_in_filtered(connections: &[&Connection], filter: &Filter) -> Result<bool> {
    let all = Interface::all()?;
    let names = chosen::names_among(&filter.config().interfaces, &all);
    let filtered = all.iter().filter(|it| names.contains(&it.name));
    let mut reached: Vec<_> =
        filtered.flat_map(|it| it.and_above(&all)).map(|it| it.index).collect();
    reached.extend(all.iter().filter(|it| &*it.name == "lo").map(|it| it.index));
    let mut addresses = networks::own_addresses()?;
    addresses.retain(|own| reached.contains(&own.interface));
    Ok(connections.iter().any(|it| addresses.iter().any(|own| it.own.0 == own.address.into())))
}

impl Feature for OwnSockets {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        if !matches!(event, Event::Attached | Event::Tick) {
            return Ok(());
        }
        let are_complete = match filter.sees_outgoing() {
            true => {
                let mut paced = std::mem::take(&mut self.are_complete);
                let answer = paced.get(|| self.complete_flows(filter));
                self.are_complete = paced;
                answer
            }
            false => {
                *self = Self::default();
                Ok(false)
            }
        };
        let word = &filter.maps().control().flows_are_complete;
        word.set(matches!(are_complete, Ok(true)).into());
        // A kernel may lack the modules for it, and the filter works without the list.
        log_warnings(self.failing.news(&are_complete).as_slice());
        Ok(())
    }
}
