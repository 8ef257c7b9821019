//! The bans that the program has made.

use crate::{mapped::Plain, maps::Maps};
use anyhow::Result;
use aya::maps::{HashMap, Map, MapData, MapError};
use limiter_common::{
    state::ban::{BanKey, MAX_BANS},
    time::Time,
};

pub struct BanMap(HashMap<MapData, Plain<BanKey>, Time>);

impl Maps {
    pub fn bans(&self) -> Result<BanMap> {
        Ok(BanMap(Map::HashMap(MapData::from_pin(self.folder.join("BANS"))?).try_into()?))
    }
}

impl BanMap {
    pub fn all(&self) -> Result<Vec<(BanKey, Time)>> {
        let bans = self.0.iter().take(2 * MAX_BANS);
        Ok(bans.map(|ban| ban.map(|(key, until)| (key.0, until))).collect::<Result<_, _>>()?)
    }

    pub fn until(&self, key: BanKey) -> Option<Time> {
        self.0.get(&Plain(key), 0).ok()
    }

    pub fn insert(&mut self, key: BanKey, until: Time) -> Result<(), MapError> {
        self.0.insert(Plain(key), until, 0)
    }

    pub fn remove(&mut self, key: BanKey) -> Result<()> {
        Ok(self.0.remove(&Plain(key))?)
    }
}
