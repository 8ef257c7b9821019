//! Adds to the flows the connections of this host that they lack, so that the program need not ask
//! the kernel for a socket before each drop.

use anyhow::Result;
use limiter_common::{
    conversations::{is_client, key_of},
    time::{Now, SECOND, Time},
    wire::packet::TCP,
};
use limiter_engine::Filter;
use limiter_host::{chosen, interface::Interface, networks, sockets::Connection};
use std::collections::HashSet;

/// For how long sockets are asked for, after a connection's packets were found to leave unseen.
const DOUBT: Time = 600 * SECOND;

#[derive(Default)]
pub struct Completer {
    /// The connections of the last round, if the outgoing hook was on then.
    earlier: Option<HashSet<Connection>>,
    added: HashSet<Connection>,
    doubts_until: Time,
}

impl Completer {
    /// Says whether the flows can be relied on.
    pub fn complete(&mut self, sockets: HashSet<Connection>, filter: &Filter) -> Result<bool> {
        let (maps, policy) = (filter.maps(), filter.policy());
        let now = Now::from(maps.now());
        let key = |connection: &Connection| key_of(&connection.incoming_packet(), policy);
        for gone in self.added.extract_if(|added| !sockets.contains(added)) {
            maps.flows.close(&key(&gone), now.second);
        }
        let mut unseen = Vec::new();
        for socket in &sockets {
            let is_begun_here = is_client(socket.own.1.into(), socket.peer.1.into());
            if maps.flows.add(key(socket), is_begun_here, &now) {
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
