//! The connections that the program's own socket lookup would miss.

use super::{mapped::Plain, maps::Maps};
use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use limiter_common::wire::packet::{Connection, MAX_BOUND_CONNECTIONS};
use std::collections::HashSet;

pub struct BoundMap {
    map: HashMap<MapData, Plain<Connection>, u8>,
    listed: HashSet<Connection>,
}

impl BoundMap {
    pub(super) fn new(map: Map) -> Result<Self> {
        let map: HashMap<_, Plain<Connection>, u8> = map.try_into()?;
        let listed = map.keys().map(|key| key.map(|key| key.0)).collect::<Result<_, _>>()?;
        Ok(Self { map, listed })
    }

    /// Those that are listed already stay if there is no room for all.
    pub fn replace(&mut self, connections: &HashSet<Connection>, maps: &Maps) -> Result<()> {
        for closed in &self.listed - connections {
            self.map.remove(&Plain(closed))?;
            self.listed.remove(&closed);
        }
        let room = MAX_BOUND_CONNECTIONS - self.listed.len();
        for opened in (connections - &self.listed).into_iter().take(room) {
            self.map.insert(Plain(opened), 1, 0)?;
            self.listed.insert(opened);
        }
        maps.control().bound_connections.set(self.listed.len() as u64);
        Ok(())
    }
}
