//! The one path by which the policy changes: it is stored, compiled, tried on the lifelines, and only
//! then shown to packets.

use crate::{
    change::{Change, Durability, Wanted},
    filter::{ADDED_RULES, Filter, OVERRIDES, UNCONFIRMED},
    lists::{Entries, Lists},
    lockout::{Cut, Lifelines},
};
use anyhow::{Result, bail};
use limiter_common::time::Time;
use limiter_compile::{Desired, compile, lists::configured};
use limiter_datapath::{Datapath, Staged};
use limiter_host::system;
use limiter_policy::config::Config;
use serde_json::{Value, to_value};

impl Filter {
    /// Puts the change in force whole, or not at all. Gives its warnings, but for those of the
    /// lockout guard, which tells the caller itself.
    pub fn commit(&mut self, change: Change, durability: Durability) -> Result<Vec<String>> {
        let Change { wanted, mut warnings, fails_on_lockout, writes } = change;
        let times = self.times_to_check_lockout();
        let cuts_before =
            self.guard.lifelines().map(|lifelines| (self.cuts(&lifelines), lifelines));

        let documents = self.changed_documents(&wanted)?;
        let is_stored_first = durability == Durability::Stored;
        let transaction =
            is_stored_first.then(|| self.store.begin()).transpose().map_err(not_stored)?;
        let write = || {
            writes.into_iter().try_for_each(|write| write(&self.store))?;
            documents.iter().try_for_each(|(name, it)| self.store.put_document(name, it))?;
            self.lists.entries.as_stored_in(&self.store)
        };
        let entries = match durability {
            Durability::Stored => write().map_err(not_stored)?,
            Durability::StoredLater => self.lists.entries.clone(),
        };
        let settings = wanted.with_added_rules();
        let (lists, staged) =
            compile_and_stage(&mut self.datapath, &self.lists, entries, &wanted, &settings.config)?;

        let findings = check_lockout(cuts_before, &staged, &times, fails_on_lockout)?;
        transaction.map_or(Ok(()), |it| it.commit()).map_err(not_stored)?;
        staged.put_in_force();
        self.guard.report(findings);
        self.wanted = wanted;
        self.settings = settings;
        self.lists = lists;
        if !is_stored_first {
            documents.iter().try_for_each(|(name, it)| self.store.keep_document(name, it))?;
            warnings.extend(self.flush());
        }
        Ok(warnings)
    }

    /// Fails where [`Self::commit`] would, and gives all its warnings, but changes nothing. The
    /// change's writes are left out.
    pub fn rehearse(&mut self, change: Change) -> Result<Vec<String>> {
        let Change { wanted, warnings, fails_on_lockout, .. } = change;
        let times = self.times_to_check_lockout();
        let cuts_before =
            self.guard.lifelines().map(|lifelines| (self.cuts(&lifelines), lifelines));
        let (entries, settings) = (self.lists.entries.clone(), wanted.with_added_rules());
        let (_, staged) =
            compile_and_stage(&mut self.datapath, &self.lists, entries, &wanted, &settings.config)?;
        Ok([warnings, check_lockout(cuts_before, &staged, &times, fails_on_lockout)?].concat())
    }

    /// The parts of `wanted` that are stored whole, and differ from those in force.
    fn changed_documents(&self, wanted: &Wanted) -> Result<Vec<(&'static str, Value)>> {
        let old = &self.wanted;
        let changed = [
            (wanted.added_rules != old.added_rules)
                .then(|| (ADDED_RULES, to_value(&wanted.added_rules))),
            (wanted.overrides != old.overrides).then(|| (OVERRIDES, to_value(&wanted.overrides))),
            (wanted.unconfirmed != old.unconfirmed)
                .then(|| (UNCONFIRMED, to_value(&wanted.unconfirmed))),
        ];
        changed.into_iter().flatten().map(|(name, document)| Ok((name, document?))).collect()
    }

    /// Now, and whenever an override or a rule lapses.
    fn times_to_check_lockout(&self) -> Vec<Time> {
        let of_rules = self.config().rules.iter().filter_map(|rule| rule.expires).map(Some);
        let lapses = self.wanted.overrides.iter().map(|item| item.expires).chain(of_rules);
        lapses
            .map(|expires| self.wanted.clock.deadline(expires))
            .chain([self.datapath.maps().now()])
            .collect()
    }

    /// The `lifelines` that the policy in force drops.
    pub(crate) fn cuts(&self, lifelines: &Lifelines) -> Vec<Cut> {
        lifelines.cut_by(
            self.datapath.policy(),
            self.datapath.bulk_cells(),
            &self.times_to_check_lockout(),
        )
    }
}

/// Gives a warning for each lifeline that the staged policy cuts, and that was not cut before.
fn check_lockout(
    cuts_before: Result<(Vec<Cut>, Lifelines)>,
    staged: &Staged,
    times: &[Time],
    fails_on_lockout: bool,
) -> Result<Vec<String>> {
    let (old_cuts, lifelines) = match cuts_before {
        Ok(found) => found,
        Err(error) if fails_on_lockout => return Err(error),
        Err(error) => {
            return Ok(vec![format!("cannot tell whether this locks anyone out: {error:#}")]);
        }
    };
    let mut cuts = lifelines.cut_by(staged.policy(), staged.bulk_cells(), times);
    cuts.retain(|cut| cut.is_worse_than(&old_cuts));
    if fails_on_lockout && !cuts.is_empty() {
        bail!(cuts.swap_remove(0));
    }
    Ok(cuts.iter().map(Cut::to_string).collect())
}

/// Compiles each rule with its overrides on top into the next generation, and puts that
/// where packets do not see it yet.
fn compile_and_stage<'a>(
    datapath: &'a mut Datapath,
    lists: &Lists,
    entries: Entries,
    wanted: &Wanted,
    config: &Config,
) -> Result<(Lists, Staged<'a>)> {
    let Wanted { overrides, feeds, atlas, clock, .. } = wanted;
    let (lists, bulk) = lists.next(
        entries,
        configured(config, atlas, |feed| feeds.get(&feed.name).cloned()),
        *clock,
    )?;
    let desired = Desired {
        config,
        overrides,
        lists: &lists.small,
        unanswered: &wanted.unanswered,
        clock: *clock,
        now: clock.now(),
        cpus: system::possible_cpus(),
    };
    let policy = compile(&desired, datapath.policy())?;
    Ok((lists, datapath.stage(policy, bulk)?))
}

fn not_stored(error: anyhow::Error) -> anyhow::Error {
    error.context("cannot store the change, so it was not made")
}
