//! Follows a wall clock that jumps, as it does when NTP first sets it.
//!
//! "For an hour" stays an hour if this daemon was told so. What it inherited has only a wall time
//! to go by, and follows the new clock.

use anyhow::Result;
use limiter_engine::{Durability, Event, Feature, Filter};
use limiter_policy::{added::AddedRules, clock::Clock, entry::Origin, overrides::Overrides};
use limiter_store::EntryId;
use tracing::warn;

const JUMP_MILLISECONDS: i64 = 2000;

/// What the store held when this daemon started.
pub struct Inherited {
    entries_below: EntryId,
    overrides: Overrides,
    rules: AddedRules,
}

impl Inherited {
    pub fn read(filter: &Filter) -> Result<Self> {
        Ok(Self {
            entries_below: filter.store().next_entry_id()?,
            overrides: filter.wanted().overrides.clone(),
            rules: filter.wanted().added_rules.clone(),
        })
    }
}

impl Feature for Inherited {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        let clock = Clock::from_system();
        let jump = clock.booted.0 - filter.wanted().clock.booted.0;
        if event != Event::Tick || jump.abs() < JUMP_MILLISECONDS {
            return Ok(());
        }
        let mut change = filter.change();
        change.wanted.clock = clock;
        let own = change.wanted.overrides.iter_mut().filter(|item| {
            item.origin == Origin::Command && self.overrides.iter().all(|old| old != *item)
        });
        own.flat_map(|item| &mut item.expires).for_each(|expires| expires.0 += jump);
        let rules = change
            .wanted
            .added_rules
            .0
            .iter_mut()
            .filter(|rule| !rule.is_from_fleet && !self.rules.0.contains(rule));
        rules.flat_map(|rule| &mut rule.expires).for_each(|expires| expires.0 += jump);
        let first_own = self.entries_below;
        change.write(move |store| store.shift_expiries(first_own, jump));
        filter.commit(change, Durability::Stored)?;
        warn!(
            seconds = jump / 1000,
            "the wall clock jumped; what was timed since the start keeps its length"
        );
        Ok(())
    }
}
