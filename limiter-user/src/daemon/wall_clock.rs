//! Follows a wall clock that jumps, as it does when NTP first sets it.
//!
//! "For an hour" stays an hour if this daemon was told so. What it inherited has only a wall time
//! to go by, and follows the new clock.

use super::Engine;
use crate::{
    clock::Clock,
    policy::{entry::Origin, overrides::Overrides},
    store::EntryId,
};
use anyhow::Result;
use std::mem::replace;
use tracing::warn;

const JUMP_MILLISECONDS: i64 = 2000;

/// What the store held when this daemon started.
pub struct Inherited {
    pub entries_below: EntryId,
    pub overrides: Overrides,
}

impl Engine {
    pub(super) fn follow_wall_clock(&mut self) -> Result<()> {
        let clock = Clock::from_system();
        let jump = clock.booted.0 - self.clock.booted.0;
        if jump.abs() < JUMP_MILLISECONDS {
            return Ok(());
        }
        let (first_own, inherited, before) = (
            self.inherited.entries_below,
            self.inherited.overrides.clone(),
            replace(&mut self.clock, clock),
        );
        let shifted = self.change(|store, wanted| {
            let own = wanted.overrides.iter_mut().filter(|item| {
                item.origin == Origin::Command && inherited.iter().all(|old| old != *item)
            });
            own.flat_map(|item| &mut item.expires).for_each(|expires| expires.0 += jump);
            store.shift_expiries(first_own, jump)
        });
        shifted.inspect_err(|_| self.clock = before)?;
        warn!(
            seconds = jump / 1000,
            "the wall clock jumped; what was timed since the start keeps its length"
        );
        Ok(())
    }
}
