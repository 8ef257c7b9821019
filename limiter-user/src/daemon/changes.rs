//! The commands that edit the policy.

use super::{Change, Engine, engine::Wanted};
use crate::{
    api::types::{
        AddEntries, Done, Page, PageQuery, Reach, RemoveEntries, SetLimit, SetMode, Terms,
    },
    clock::Timestamp,
    fleet::record::{Content, Subject},
    policy::{
        budget::Budget,
        entry::{Entry, List, Origin},
        name::Name,
        network::Network,
        overrides::{Override, Overrides, Setting},
        rule::{Mode, Rule},
        units::Period,
    },
};
use anyhow::{Context, Result, anyhow, bail, ensure};
use std::collections::HashSet;

/// Enough for what is typed, and no burden on an import.
const NAMED_IN_WARNINGS: usize = 20;

fn refusal(network: Network, lifeline: String) -> anyhow::Error {
    anyhow!("{network} covers {lifeline}; nothing was added\n  try: --force, if you mean it")
}

fn summary(networks: &[Network]) -> String {
    match networks {
        [network] => network.to_string(),
        [first, ..] => format!("{first} and {} more", networks.len() - 1),
        [] => "nothing".to_owned(),
    }
}

fn origin(fleet: bool) -> Origin {
    if fleet { Origin::Fleet } else { Origin::Command }
}

fn lasting(duration: Option<Period>) -> String {
    duration.map_or(String::new(), |duration| format!(" for {duration}"))
}

impl Engine {
    fn expiry(&self, duration: Option<Period>) -> Option<Timestamp> {
        duration.map(|duration| self.clock.now().plus(duration.get()))
    }

    fn rule(&self, name: &Name) -> Result<&Rule> {
        self.config().rule(name).with_context(|| {
            let names: Vec<_> = self.config().rules.iter().map(|rule| &*rule.name).collect();
            format!("there is no rule `{name}`; the rules are: {}", names.join(", "))
        })
    }

    pub fn add_entries(&mut self, list: List, request: AddEntries) -> Result<Change> {
        let AddEntries { networks, terms: Terms { duration, note, force, fleet, .. } } = request;
        let lifelines =
            (list == List::Deny && !force).then(|| self.guard.lifelines()).transpose()?;
        let expires = self.expiry(duration);
        let mut done = Done::new(format!(
            "added {} to the {list}list{}",
            summary(&networks),
            lasting(duration)
        ));
        if list == List::Deny {
            for address in
                networks.iter().take(NAMED_IN_WARNINGS).map(|network| network.net().addr())
            {
                let warning = || format!("{address} is on the allowlist, which wins");
                done.warnings.extend(self.is_allowed(address)?.then(warning));
            }
        }
        done.warnings
            .extend(lifelines.iter().flat_map(|lifelines| lifelines.own_networks_in(&networks)));
        if duration.is_some() {
            done.warnings.extend(self.lasting_entries_among(list, &networks, origin(fleet))?);
        }
        if fleet {
            for (lifelines, &network) in
                lifelines.iter().flat_map(|lifelines| std::iter::repeat(lifelines).zip(&networks))
            {
                lifelines
                    .covered_by(list, network)
                    .map_or(Ok(()), |lifeline| Err(refusal(network, lifeline)))?;
            }
            let content = Content {
                expires,
                note,
                limit: None,
                forced_on: force.then(|| self.fleet.host_id.clone()),
            };
            let draft = |network| self.draft(Subject::Entry(list, network), Some(content.clone()));
            return Ok(Change::Drafted(
                done,
                networks.into_iter().map(draft).collect::<Result<_>>()?,
            ));
        }
        let entry =
            |network| Entry { network, origin: Origin::Command, expires, note: note.clone() };
        let before = lifelines.as_ref().map(|lifelines| self.cuts(lifelines)).unwrap_or_default();
        let times = self.turning_points();
        self.change_if(
            |store, _| {
                networks.iter().try_for_each(|&network| store.add_entry(list, &entry(network)))
            },
            |staged| {
                let cuts = lifelines.iter().flat_map(|lifelines| {
                    lifelines.cut_by(staged.policy(), staged.bulk_cells(), &times)
                });
                for cut in cuts.filter(|cut| cut.is_worse_than(&before)) {
                    if let Some(&network) =
                        networks.iter().find(|network| network.contains(cut.source))
                    {
                        return Err(refusal(network, format!("{}, {}", cut.source, cut.role)));
                    }
                }
                Ok(())
            },
        )?;
        Ok(Change::Made(done))
    }

    /// Warnings that name the entries which a timed one is about to replace.
    fn lasting_entries_among(
        &self,
        list: List,
        networks: &[Network],
        origin: Origin,
    ) -> Result<Vec<String>> {
        let mut lasting = Vec::new();
        for &network in networks {
            lasting.extend(self.store.has_lasting_entry(list, network, origin)?.then_some(network));
        }
        let (named, rest) = lasting.split_at(lasting.len().min(NAMED_IN_WARNINGS));
        let named =
            named.iter().map(|network| format!("{network} was a permanent entry, and now lapses"));
        let rest = (!rest.is_empty())
            .then(|| format!("and so do {} more that were permanent", rest.len()));
        Ok(named.chain(rest).collect())
    }

    pub fn remove_entries(&mut self, list: List, request: RemoveEntries) -> Result<Change> {
        let RemoveEntries { mut networks, fleet } = request;
        networks.sort();
        networks.dedup();
        let mut done = Done::new(format!("removed {} from the {list}list", summary(&networks)));
        if fleet {
            return Ok(Change::Drafted(
                done,
                networks
                    .into_iter()
                    .map(|network| self.draft_removal(list, network))
                    .collect::<Result<_>>()?,
            ));
        }
        let now = self.clock.now();
        self.change(|store, wanted| {
            let configured: HashSet<_> = wanted.settings.config.list(list).iter().collect();
            for network in networks {
                let is_shared = store
                    .fleet_record(&Subject::Entry(list, network))?
                    .is_some_and(|record| record.content(now).is_some());
                let elsewhere = (configured
                    .contains(&network)
                    .then_some(("the configuration file", "remove it there, then limiter reload")))
                .or(is_shared.then_some(("the fleet", "--fleet")));
                match (store.remove_entry(list, network, Origin::Command)?, elsewhere) {
                    (true, None) => {}
                    (true, Some((place, _))) => {
                        done.warnings.push(format!("{network} is still listed by {place}"))
                    }
                    (false, Some((place, remedy))) => {
                        bail!("{network} comes from {place}\n  try: {remedy}")
                    }
                    (false, None) => {
                        bail!("{network} is not an entry of the {list}list; nothing was removed")
                    }
                }
            }
            Ok(())
        })?;
        Ok(Change::Made(done))
    }

    /// Configured entries come first, with negative positions; stored ones follow by id.
    pub fn entries(&self, list: List, query: PageQuery) -> Result<Page<Entry>> {
        let (start, limit) = (query.start.unwrap_or(i64::MIN), query.limit());
        let configured = self.config().list(list);

        let positioned =
            (-(configured.len() as i64)..).zip(configured.iter().copied().map(Entry::configured));
        let stored = self.store.entry_page(list, start, limit + 1, self.clock.now())?;
        Ok(Page::take(positioned.filter(|(position, _)| *position >= start).chain(stored), limit))
    }

    /// The overrides with one more, if it fits its rule.
    fn overrides_with(
        &self,
        setting: Setting,
        duration: Option<Period>,
        origin: Origin,
    ) -> Result<(Overrides, Done)> {
        let (mut overrides, mut done) = (
            self.wanted.overrides.clone(),
            Done::new(format!("set {setting}{}", lasting(duration))),
        );
        let rule = setting.rule().map(|name| self.rule(name)).transpose()?;
        let new = Override { setting: setting.clone(), expires: self.expiry(duration), origin };
        let merged = overrides.set(new, self.clock.now());
        if merged != setting && duration.is_some() {
            done.warnings.push(format!(
                "with the earlier timed values, it is `{merged}`{}",
                lasting(duration)
            ));
        }
        if let Some(rule) = rule {
            let mut stack = overrides
                .of(Some(&rule.name))
                .filter(|item| item.setting.budget() == setting.budget() && item.origin <= origin);
            stack
                .try_fold(rule.clone(), |rule, item| item.setting.applied_to(&rule))
                .map_err(|cause| anyhow!(cause))?;
        }
        Ok((overrides, done))
    }

    fn put_overrides(&mut self, overrides: Overrides) -> Result<()> {
        self.change(|_, wanted| {
            wanted.overrides = overrides;
            Ok(())
        })
    }

    fn put_limits(&mut self, overrides: Overrides, origin: Origin, done: Done) -> Result<Change> {
        if origin == Origin::Fleet {
            return Ok(Change::Drafted(done, self.draft_limits(&overrides)?));
        }
        self.put_overrides(overrides).map(|()| Change::Made(done))
    }

    pub fn set_limit(&mut self, rule: Name, request: SetLimit) -> Result<Change> {
        let SetLimit { budget, rate, burst, bandwidth, bandwidth_burst, duration, fleet } = request;
        let limit = Budget { rate, burst, bandwidth, bandwidth_burst, ..Budget::default() };
        ensure!(limit != Budget::default(), "name a rate, a burst or a bandwidth");
        let (overrides, mut done) = self.overrides_with(
            Setting::Limit { rule: rule.clone(), budget, limit },
            duration,
            origin(fleet),
        )?;
        if fleet
            && overrides
                .of(Some(&rule))
                .any(|item| item.origin == Origin::Command && item.setting.budget() == Some(budget))
        {
            done.warnings.push("this host's own override lies on top of it".into());
        }
        self.put_limits(overrides, origin(fleet), done)
    }

    pub fn reset_limits(&mut self, rule: Name, Reach { fleet }: Reach) -> Result<Change> {
        let (mut overrides, mut done) =
            (self.wanted.overrides.clone(), Done::new(format!("reset the limits of rule {rule}")));
        let is_its_limit =
            |item: &Override| item.setting.rule() == Some(&rule) && item.setting.budget().is_some();
        if !overrides.remove(|item| is_its_limit(item) && item.origin == origin(fleet)) {
            self.rule(&rule)?;
        }
        let left = overrides.iter().filter(|item| is_its_limit(item));
        done.warnings.extend(
            left.map(|item| format!("`{}` still applies, by origin {}", item.setting, item.origin)),
        );
        self.put_limits(overrides, origin(fleet), done)
    }

    pub fn set_mode(&mut self, request: SetMode) -> Result<Done> {
        let SetMode { mode, rule, duration } = request;
        let enforces_rule = rule.is_some() && mode == Mode::Enforce;
        let (overrides, mut done) =
            self.overrides_with(Setting::Mode { rule, mode }, duration, Origin::Command)?;
        match mode {
            Mode::Observe => {
                done.warnings.extend(self.force(Wanted { overrides, ..self.wanted.clone() })?)
            }
            Mode::Enforce => self.put_overrides(overrides)?,
        }
        if enforces_rule
            && self.wanted.overrides.mode_at(self.config().mode, self.clock.now()) == Mode::Observe
        {
            done.warnings
                .push("the whole filter is in observe mode, so nothing is dropped yet".into());
        }
        Ok(done)
    }

    pub fn reset_modes(&mut self) -> Result<Done> {
        self.change(|_, wanted| {
            Ok(wanted.overrides.remove(|item| item.setting.budget().is_none()))
        })?;
        Ok(Done::new("the configured modes apply".into()))
    }
}
