//! Turns the fleet's records into this host's own entries, rules and overrides, behind its lockout guard.

use anyhow::{Context, Result, ensure};
use limiter_engine::{Change, Durability, Filter};
use limiter_policy::{
    added::AddedRule,
    clock::Timestamp,
    entry::{Entry, Origin},
    fleet_record::{Content, FleetRecord, Subject},
    overrides::{Override, Setting},
    rule::{Mode, Rule},
};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const MAX_OVERRIDES: usize = 1000;
const NOT_TAKEN: &str = "fleet-held-back";
const MAX_NOT_TAKEN: usize = 100;

/// The records that this host has not applied.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NotTaken(pub BTreeMap<Subject, Obstacle>);

#[derive(Clone, Serialize, Deserialize)]
pub struct Obstacle {
    pub cause: String,
    pub expires: Option<Timestamp>,
    pub is_of_removal: bool,
}

impl NotTaken {
    pub fn stored(filter: &Filter) -> Result<Self> {
        filter.store().document(NOT_TAKEN)
    }

    pub fn store_with(self, change: &mut Change) {
        change.write(move |store| store.put_document(NOT_TAKEN, &self));
    }

    /// Applies the records that are news, and gives a line for each that is not taken.
    pub fn take(
        &mut self,
        records: Vec<FleetRecord>,
        host_id: &str,
        filter: &mut Filter,
    ) -> Result<Vec<String>> {
        let (mut plain, mut guarded, in_force) = (Vec::new(), Vec::new(), rules_and_modes(filter));
        for record in records {
            if record.supersedes(filter.store().fleet_record(&record.subject)?.as_ref()) {
                let has_effect =
                    in_force.contains(&record.subject) || record.content(filter.now()).is_some();
                let needs_guard = record.subject.is_rule_or_mode() && has_effect;
                if needs_guard { &mut guarded } else { &mut plain }.push(record);
            }
        }
        // Entries come first, since an allow may be what makes a rule safe.
        let mut warnings = self.take_plain(plain, host_id, filter)?;
        for record in guarded {
            warnings.extend(self.take_guarded(record, host_id, filter)?);
        }
        Ok(warnings)
    }

    fn take_plain(
        &mut self,
        records: Vec<FleetRecord>,
        host_id: &str,
        filter: &mut Filter,
    ) -> Result<Vec<String>> {
        if records.is_empty() {
            return Ok(Vec::new());
        }
        let (lifelines, mut change, mut causes) =
            (filter.guard().lifelines()?, filter.change(), Vec::new());
        for record in records {
            let content = record.content(filter.now());
            let cause = match (&record.subject, &content) {
                (&Subject::Entry(list, network), Some(content))
                    if !content.is_forced_on(host_id) =>
                {
                    let is_all = network.net().prefix_len() == 0;
                    let all = is_all.then(|| "every address".to_owned());
                    all.or_else(|| lifelines.covered_by(list, network))
                        .map(|it| format!("it covers {it}"))
                }
                _ => None,
            };
            let put = put(&record.subject, content.filter(|_| cause.is_none()), &mut change);
            causes.push((record, cause.or(put.err().map(|error| format!("{error:#}")))));
        }
        self.commit(change, causes, filter)
    }

    /// What a rule or a mode does shows only in the whole policy, so each is a change of its own. If
    /// the guard refuses it, all stays as it is.
    fn take_guarded(
        &mut self,
        record: FleetRecord,
        host_id: &str,
        filter: &mut Filter,
    ) -> Result<Vec<String>> {
        let (typed, session) = (record.as_typed().unwrap_or_default(), filter.guard().session());
        filter.guard().set_session(session.or(typed.ssh_address.map(Into::into)));
        let taken = guarded_change(&record, &typed, host_id, filter)
            .and_then(|change| self.commit(change, vec![(record.clone(), None)], filter));
        filter.guard().set_session(session);
        taken.or_else(|error| {
            self.commit(filter.change(), vec![(record, Some(format!("{error:#}")))], filter)
        })
    }

    /// Stores each record with the change, and why it is not taken, if it is.
    fn commit(
        &mut self,
        mut change: Change,
        records: Vec<(FleetRecord, Option<String>)>,
        filter: &mut Filter,
    ) -> Result<Vec<String>> {
        let mut not_taken = self.clone();
        not_taken.0.retain(|_, obstacle| filter.now().is_before(obstacle.expires));
        for (record, cause) in records {
            let (subject, content) = (&record.subject, record.content(filter.now()));
            not_taken.0.remove(subject);
            if let Some(cause) = cause {
                change
                    .warnings
                    .push(format!("the fleet's `{subject}` is not applied on this host: {cause}"));
                let (is_of_removal, expires) =
                    (content.is_none(), content.and_then(|it| it.expires));
                let obstacle = (subject.clone(), Obstacle { cause, expires, is_of_removal });
                not_taken.0.extend((not_taken.0.len() < MAX_NOT_TAKEN).then_some(obstacle));
            }
            change.write(move |store| store.put_fleet_record(&record));
        }
        not_taken.clone().store_with(&mut change);
        let warnings = filter.commit(change, Durability::Stored)?;
        *self = not_taken;
        Ok(warnings)
    }
}

/// The rules and modes from the fleet that are in force.
pub fn rules_and_modes(filter: &Filter) -> Vec<Subject> {
    let rules = filter.wanted().added_rules.0.iter().filter(|added| added.is_from_fleet);
    let rules = rules.map(|added| Subject::Rule(added.rule.name.clone()));
    let overrides = filter.wanted().overrides.iter().filter_map(Subject::of);
    rules.chain(overrides.filter(Subject::is_rule_or_mode)).collect()
}

fn guarded_change(
    record: &FleetRecord,
    typed: &Content,
    host_id: &str,
    filter: &Filter,
) -> Result<Change> {
    let (mut change, content) = (filter.change(), record.content(filter.now()));
    change.fails_on_lockout = !typed.is_forced_on(host_id) && typed.mode != Some(Mode::Observe);
    let mut own = filter.wanted().added_rules.0.iter().filter(|added| !added.is_from_fleet);
    // Each host numbers its reports alone, so one name can mean two floods.
    if let Some(own) = own.find(|own| record.subject == Subject::Rule(own.rule.name.clone()))
        && typed.typed_on.as_deref() != Some(host_id)
    {
        let is_the_same =
            serde_json::to_value(&own.rule).ok() == typed.rule && own.instead == typed.instead;
        ensure!(is_the_same, "another rule of this name was added on this host");
        if own.expires.is_none_or(|end| !end.is_before(typed.expires)) {
            return Ok(change);
        }
    }
    put(&record.subject, content, &mut change).map(|()| change)
}

/// Makes `content` the state of its subject on this host. An entry or a removal cannot fail.
pub fn put(subject: &Subject, content: Option<Content>, change: &mut Change) -> Result<()> {
    let setting = match (subject.clone(), &content) {
        (Subject::Entry(list, network), _) => {
            change.write(move |store| match content {
                Some(Content { expires, note, .. }) => {
                    store.add_entry(list, &Entry { network, origin: Origin::Fleet, expires, note })
                }
                None => store.remove_entry(list, network, Origin::Fleet),
            });
            return Ok(());
        }
        (Subject::Rule(name), None) => {
            change.wanted.remove_rules(|added| added.is_from_fleet && added.rule.name == name);
            return Ok(());
        }
        (Subject::Rule(name), Some(content)) => {
            let rule = serde_json::from_value(content.rule.clone().unwrap_or_default());
            let rule = Rule { name, ..rule.context("this release cannot read it")? };
            let Content { expires, instead, .. } = *content;
            let added =
                AddedRule { rule, expires, instead, is_from_fleet: true, feeds: Vec::new() };
            return change.wanted.add_rule(added);
        }
        (Subject::Limit { rule, budget, .. }, Some(Content { limit: Some(limit), .. })) => {
            Some(Setting::Limit { rule, budget, limit: *limit })
        }
        (Subject::Mode { rule, .. }, Some(Content { mode: Some(mode), .. })) => {
            Some(Setting::Mode { rule, mode: *mode })
        }
        _ => None,
    };
    let overrides = &mut change.wanted.overrides;
    overrides.remove(|item| Subject::of(item).as_ref() == Some(subject));
    if let Some(setting) = setting {
        ensure!(
            overrides.iter().len() < MAX_OVERRIDES,
            "it has {MAX_OVERRIDES} overrides, the limit"
        );
        let expires = content.and_then(|content| content.expires);
        overrides.insert(Override { setting, expires, origin: Origin::Fleet });
    }
    Ok(())
}
