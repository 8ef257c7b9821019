//! The map that tells the program which strangers go first.

use crate::{mapped::Mapped, maps::Maps};
use anyhow::Result;
use limiter_common::{outcome::RuleId, shedding::Shedding, time::Time};
use std::sync::Arc;

pub struct SheddingMap {
    by_rule: Mapped<Shedding>,
    pub maps: Arc<Maps>,
}

impl Maps {
    /// The map must have only one writer.
    pub fn shedding(self: &Arc<Self>) -> Result<SheddingMap> {
        let by_rule = Mapped::from_pin(&self.folder.join("SHEDDING"))?;
        Ok(SheddingMap { by_rule, maps: self.clone() })
    }
}

impl SheddingMap {
    /// Packets may read a mix of the old shedding and the new, which misjudges a few.
    pub fn set(&mut self, rule: RuleId, shedding: &Shedding, until: Time) {
        self.by_rule.write(rule.index(), std::slice::from_ref(shedding));
        self.maps.total(rule).sheds_until.set(until);
    }
}
