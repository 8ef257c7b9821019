//! The commands that edit the policy.

use super::{Engine, lockout};
use crate::{
    api::types::{AddEntries, Done, Page, PageQuery, RemoveEntries, SetLimit, SetMode, Terms},
    clock::Timestamp,
    policy::{
        budget::Budget,
        entry::{Entry, List, Origin},
        name::Name,
        network::Network,
        overrides::{Override, Setting},
        rule::{Mode, Rule},
        units::Period,
    },
};
use anyhow::{Context, Result, anyhow, bail, ensure};

fn summary(networks: &[Network]) -> String {
    match networks {
        [network] => network.to_string(),
        [first, ..] => format!("{first} and {} more", networks.len() - 1),
        [] => "nothing".to_owned(),
    }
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

    pub fn add_entries(&mut self, list: List, request: AddEntries) -> Result<Done> {
        let AddEntries { networks, terms: Terms { duration, note, force, ssh_address } } = request;
        if list == List::Deny && !force {
            lockout::refuse_to_deny(&networks, ssh_address)?;
        }
        let expires = self.expiry(duration);
        self.change(|store, _| {
            networks.iter().try_for_each(|&network| {
                store.add_entry(
                    list,
                    &Entry { network, origin: Origin::Command, expires, note: note.clone() },
                )
            })
        })?;
        Ok(Done::new(format!(
            "added {} to the {list}list{}",
            summary(&networks),
            lasting(duration)
        )))
    }

    pub fn remove_entries(&mut self, list: List, request: RemoveEntries) -> Result<Done> {
        let mut networks = request.networks;
        networks.sort();
        networks.dedup();
        let mut warnings = Vec::new();
        self.change(|store, wanted| {
            for &network in &networks {
                let in_file = wanted.settings.config.list(list).contains(&network);
                match (store.remove_entry(list, network, Origin::Command)?, in_file) {
                    (true, true) => warnings.push(format!("{network} is still in the configuration file")),
                    (true, false) => {}
                    (false, true) => bail!("{network} comes from the configuration file\n  try: remove it there, then limiter reload"),
                    (false, false) => bail!("{network} is not an entry of the {list}list; nothing was removed"),
                }
            }
            Ok(())
        })?;
        Ok(Done {
            message: format!("removed {} from the {list}list", summary(&networks)),
            warnings,
        })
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

    fn set_override(&mut self, setting: Setting, duration: Option<Period>) -> Result<Done> {
        let message = format!("set {setting}{}", lasting(duration));
        let new = Override { setting, expires: self.expiry(duration), origin: Origin::Command };
        let rule = new.setting.rule().map(|name| self.rule(name).cloned()).transpose()?;
        self.change(|_, wanted| {
            wanted.overrides.set(new);
            let Some(rule) = rule else { return Ok(()) };
            let mut settings = wanted.overrides.of(Some(&rule.name)).map(|item| &item.setting);
            settings
                .try_fold(rule.clone(), |rule, setting| setting.applied_to(&rule))
                .map(drop)
                .map_err(|cause| anyhow!(cause))
        })?;
        Ok(Done::new(message))
    }

    pub fn set_limit(&mut self, rule: Name, request: SetLimit) -> Result<Done> {
        let SetLimit { budget, rate, burst, bandwidth, bandwidth_burst, duration } = request;
        let limit = Budget { rate, burst, bandwidth, bandwidth_burst, ..Budget::default() };
        ensure!(limit != Budget::default(), "name a rate, a burst or a bandwidth");
        self.set_override(Setting::Limit { rule, budget, limit }, duration)
    }

    pub fn reset_limits(&mut self, rule: Name) -> Result<Done> {
        let is_its_limit =
            |item: &Override| item.setting.rule() == Some(&rule) && item.setting.budget().is_some();
        if !self.change(|_, wanted| Ok(wanted.overrides.remove(is_its_limit)))? {
            self.rule(&rule)?;
        }
        Ok(Done::new(format!("rule {rule} has its configured limits")))
    }

    pub fn set_mode(&mut self, request: SetMode) -> Result<Done> {
        let SetMode { mode, rule, duration } = request;
        let enforces_rule = rule.is_some() && mode == Mode::Enforce;
        let mut done = self.set_override(Setting::Mode { rule, mode }, duration)?;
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
