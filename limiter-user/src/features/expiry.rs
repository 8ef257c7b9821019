//! Clears away the entries, overrides and added rules that have lapsed. The kernel stops applying them
//! by itself, so this only tidies up.

use anyhow::Result;
use limiter_engine::{Change, Durability, Event, Feature, Filter};
use limiter_policy::added::AddedRule;

pub struct Expiry;

impl Feature for Expiry {
    fn follow(&mut self, event: Event, filter: &mut Filter) -> Result<()> {
        let now = filter.now();
        let entries = if event == Event::Tick { remove_lapsed_entries(filter) } else { Ok(()) };
        let overrides = remove_lapsed_overrides(filter);
        let rules = remove_rules(filter, |added| !now.is_before(added.expires));
        entries.and(overrides).and(rules.map(drop))
    }
}

fn remove_lapsed_entries(filter: &mut Filter) -> Result<()> {
    let now = filter.now();
    if filter.store().has_expired_entries(now)? {
        let mut change = filter.change();
        change.write(move |store| store.remove_expired_entries(now));
        filter.commit(change, Durability::Stored)?;
    }
    Ok(())
}

fn remove_lapsed_overrides(filter: &mut Filter) -> Result<()> {
    let mut wanted = filter.wanted().clone();
    if wanted.overrides.remove(|item| !filter.now().is_before(item.expires)) {
        filter.commit(Change::to(wanted), Durability::StoredLater)?;
    }
    Ok(())
}

/// Removing a rule is a way out of a lockout, so it needs no disk. Gives warnings, if any rule went.
pub fn remove_rules(
    filter: &mut Filter,
    is_unwanted: impl Fn(&AddedRule) -> bool,
) -> Result<Option<Vec<String>>> {
    let mut wanted = filter.wanted().clone();
    let has_removed = wanted.remove_rules(is_unwanted);
    has_removed.then(|| filter.commit(Change::to(wanted), Durability::StoredLater)).transpose()
}
