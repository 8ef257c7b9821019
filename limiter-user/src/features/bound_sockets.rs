//! Tells the program of the connections that its own socket lookup would miss.

use super::definition::Definition;
use crate::{
    engine::{Event, Feature, Filter},
    host::{paced::Paced, sockets},
};
use anyhow::Result;
use limiter_common::wire::packet::Connection;
use std::collections::HashSet;

pub const FEATURE: Definition =
    Definition { start: |_| Ok(Box::<BoundSockets>::default()), ..Definition::EMPTY };

#[derive(Default)]
struct BoundSockets(Paced<HashSet<Connection>>);

impl Feature for BoundSockets {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        let in_force = |rule| filter.wanted().overrides.rule_at(rule, filter.now());
        if event == Event::Tick
            && filter.config().rules.iter().any(|rule| in_force(rule).established.is_some())
        {
            let maps = filter.datapath.maps().clone();
            filter.datapath.bound.replace(&self.0.get(sockets::bound_to_devices)?, &maps)?;
        }
        Ok(())
    }
}
