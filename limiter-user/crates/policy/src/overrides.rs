//! Limits and modes set by command. They lie on top of the configuration.

use crate::{
    budget::{Budget, BudgetKind},
    clock::Timestamp,
    config::Config,
    entry::Origin,
    name::Name,
    rule::{Mode, Rule},
    validate::validate_rule,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Setting {
    /// Without a rule, the mode of the whole filter.
    Mode {
        rule: Option<Name>,
        mode: Mode,
    },
    Limit {
        rule: Name,
        budget: BudgetKind,
        limit: Budget,
    },
}

impl Setting {
    pub fn rule(&self) -> Option<&Name> {
        match self {
            Self::Mode { rule, .. } => rule.as_ref(),
            Self::Limit { rule, .. } => Some(rule),
        }
    }

    /// Which budget this sets, or none for a mode.
    pub fn budget(&self) -> Option<BudgetKind> {
        match self {
            Self::Mode { .. } => None,
            Self::Limit { budget, .. } => Some(*budget),
        }
    }

    /// `rule` with this setting, or why the two do not fit.
    pub fn applied_to(&self, rule: &Rule) -> Result<Rule, String> {
        let mut rule = rule.clone();
        match self {
            Self::Mode { mode, .. } => rule.mode = *mode,
            Self::Limit { budget, limit, .. } => {
                let budget = rule.budget_mut(*budget);
                *budget = Some(limit.over(budget.unwrap_or_default()));
            }
        }
        validate_rule(&rule).map(|()| rule).map_err(|fault| fault.cause)
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Mode { rule: None, mode } => write!(f, "mode {mode}"),
            Self::Mode { rule: Some(rule), mode } => write!(f, "mode {mode} for rule {rule}"),
            Self::Limit { rule, budget, limit } => write!(f, "{budget} {limit} for rule {rule}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Override {
    #[serde(flatten)]
    pub setting: Setting,
    pub expires: Option<Timestamp>,
    pub origin: Origin,
}

/// From each origin, a mode or budget has at most a lasting override and, on top of it, a timed one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overrides(Vec<Override>);

impl Overrides {
    pub fn iter(&self) -> std::slice::Iter<'_, Override> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Override> {
        self.0.iter_mut()
    }

    pub fn is_equivalent_to(&self, other: &Self, now: Timestamp) -> bool {
        let is_among_them = |own: &Override| {
            other.iter().any(|it| {
                (&it.setting, it.origin) == (&own.setting, own.origin)
                    && now.sees_same_end(own.expires, it.expires)
            })
        };
        self.0.len() == other.0.len() && self.iter().all(is_among_them)
    }

    /// Says whether any was removed.
    pub fn remove(&mut self, unwanted: impl Fn(&Override) -> bool) -> bool {
        self.0.extract_if(.., |old| unwanted(old)).count() > 0
    }

    /// A limit keeps the values that it does not name from the one it replaces, unless that has
    /// lapsed. A lasting one takes effect at once, so it ends what it names of a timed one. Gives the result.
    pub fn set(&mut self, mut new: Override, now: Timestamp) -> Setting {
        let replaced = |old: &mut Override| {
            (old.setting.rule(), old.setting.budget()) == (new.setting.rule(), new.setting.budget())
                && old.origin == new.origin
                && (old.expires.is_some() || new.expires.is_none())
        };
        let replaced: Vec<_> =
            self.0.extract_if(.., replaced).filter(|old| now.is_before(old.expires)).collect();
        for mut old in replaced {
            let (Setting::Limit { limit, .. }, Setting::Limit { limit: earlier, .. }) =
                (&mut new.setting, &mut old.setting)
            else {
                continue;
            };
            if old.expires.is_some() == new.expires.is_some() {
                *limit = limit.over(*earlier);
            } else if let Some(rest) = earlier.apart_from(*limit) {
                *earlier = rest;
                self.insert(old);
            }
        }
        self.insert(new.clone());
        new.setting
    }

    /// Adds to the stack without replacing anything.
    pub fn insert(&mut self, new: Override) {
        self.0.push(new);
        self.0.sort_by_key(|item| (item.origin, item.expires.is_some()));
    }

    pub fn of<'a>(&'a self, rule: Option<&'a Name>) -> impl Iterator<Item = &'a Override> {
        self.iter().filter(move |item| item.setting.rule() == rule)
    }

    fn in_force<'a>(
        &'a self,
        rule: Option<&'a Name>,
        at: Timestamp,
    ) -> impl Iterator<Item = &'a Setting> {
        self.of(rule).filter(move |item| at.is_before(item.expires)).map(|item| &item.setting)
    }

    pub fn mode_at(&self, configured: Mode, at: Timestamp) -> Mode {
        match self.in_force(None, at).last() {
            Some(Setting::Mode { mode, .. }) => *mode,
            _ => configured,
        }
    }

    /// Leaves out an override that no longer fits the configured rule.
    pub fn rule_at(&self, configured: &Rule, at: Timestamp) -> Rule {
        self.in_force(Some(&configured.name), at)
            .fold(configured.clone(), |rule, setting| setting.applied_to(&rule).unwrap_or(rule))
    }

    pub fn config_at(&self, configured: &Config, at: Timestamp) -> Config {
        Config {
            mode: self.mode_at(configured.mode, at),
            rules: configured.rules.iter().map(|rule| self.rule_at(rule, at)).collect(),
            ..configured.clone()
        }
    }

    /// For each override, which configured value it hides or why it does nothing.
    pub fn effects_on(&self, config: &Config) -> Vec<String> {
        let effect = |setting: &Setting| {
            let Some(name) = setting.rule() else { return format!("hides mode {}", config.mode) };
            let Some(rule) = config.rule(name) else {
                return "does nothing: there is no such rule".to_owned();
            };
            match (setting.applied_to(rule), setting.budget().map(|kind| rule.budget(kind))) {
                (Err(cause), _) => format!("may do nothing: {cause}"),
                (_, None) => format!("hides mode {}", rule.mode),
                (_, Some(Some(budget))) => format!("hides {budget}"),
                (_, Some(None)) => "adds a budget that the configuration lacks".to_owned(),
            }
        };
        self.iter()
            .map(|item| format!("the override `{}` {}", item.setting, effect(&item.setting)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_force_after(commands: &[(&str, Option<i64>)]) -> Vec<(Budget, Option<i64>)> {
        let mut overrides = Overrides::default();
        for &(limit, expires) in commands {
            let (rule, limit) = ("udp".parse().unwrap(), toml::from_str(limit).unwrap());
            let setting = Setting::Limit { rule, budget: BudgetKind::PerSource, limit };
            let (expires, origin) = (expires.map(Timestamp), Origin::Command);
            overrides.set(Override { setting, expires, origin }, Timestamp(0));
        }
        let limit = |item: &Override| match item.setting {
            Setting::Limit { limit, .. } => Some((limit, item.expires.map(|it| it.0))),
            Setting::Mode { .. } => None,
        };
        overrides.iter().filter_map(limit).collect()
    }

    #[test]
    fn a_lasting_limit_ends_only_the_half_of_a_timed_one_that_it_names() {
        let (rate, bandwidth) = (("rate = '200/s'", None), ("bandwidth = '1MB/s'", Some(9)));
        let both = ("rate = '5/s'\nburst = 2\nbandwidth = '1MB/s'", Some(9));
        let expected = in_force_after(&[rate, bandwidth]);
        assert_eq!(expected.len(), 2);
        assert_eq!(in_force_after(&[bandwidth, rate]), expected);
        assert_eq!(in_force_after(&[both, rate]), expected);
        assert_eq!(in_force_after(&[("rate = '5/s'", Some(9)), rate]), expected[..1]);
    }
}
