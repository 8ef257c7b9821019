//! Rules that were added by command. They stand in front of the file's, the newest first.

use crate::{clock::Timestamp, config::Config, entry::Origin, feed::Feed, name::Name, rule::Rule};
use limiter_common::outcome::MAX_RULES;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddedRule {
    pub rule: Rule,
    pub expires: Option<Timestamp>,
    /// Set if the rule replaces the rules behind it, for its packets.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub instead: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_from_fleet: bool,
    /// The feeds that the rule names, as the file last had them. They last as long as the rule.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub feeds: Vec<KeptFeed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptFeed {
    feed: Feed,
    /// A feed's own is serialised without its secrets.
    url: Option<String>,
}

impl KeptFeed {
    /// A kept feed only gives the rule its addresses, and is on no list.
    fn of(feed: &Feed) -> Self {
        let url = feed.url.as_ref().map(|url| url.0.to_string());
        Self { feed: Feed { action: None, url: None, ..feed.clone() }, url }
    }

    fn feed(&self) -> Feed {
        Feed { url: self.url.as_ref().and_then(|url| url.parse().ok()), ..self.feed.clone() }
    }
}

impl AddedRule {
    pub fn origin(&self) -> Origin {
        Origin::of_command(self.is_from_fleet)
    }

    fn missing_feeds<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = &'a Name> {
        self.rule.feeds().filter(|&name| config.feeds.iter().all(|feed| feed.name != *name))
    }

    fn kept(&self, name: &Name) -> Option<&KeptFeed> {
        self.feeds.iter().find(|kept| kept.feed.name == *name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AddedRules(pub Vec<AddedRule>);

impl AddedRules {
    pub fn named(&self, name: &Name) -> Option<&AddedRule> {
        self.0.iter().find(|added| added.rule.name == *name)
    }

    /// One of the same name keeps its place.
    pub fn add(&mut self, new: AddedRule) {
        match self.0.iter_mut().find(|old| old.rule.name == new.rule.name) {
            Some(old) => *old = new,
            None => self.0.insert(0, new),
        }
    }

    pub fn keep_feeds(&mut self, config: &Config) {
        for added in &mut self.0 {
            let latest = |name: &Name| {
                let configured = config.feeds.iter().find(|feed| feed.name == *name);
                configured.map(KeptFeed::of).or_else(|| added.kept(name).cloned())
            };
            added.feeds = added.rule.feeds().filter_map(latest).collect();
        }
    }

    /// A file that is read later may have taken a rule's name or its room.
    fn fitting<'a>(&'a self, config: &'a Config) -> impl Iterator<Item = &'a AddedRule> {
        let with_own_name = self.0.iter().filter(|added| config.rule(&added.rule.name).is_none());
        let has_feeds =
            |added: &&AddedRule| added.missing_feeds(config).all(|it| added.kept(it).is_some());
        with_own_name.filter(has_feeds).take(MAX_RULES.saturating_sub(config.rules.len()))
    }

    pub fn in_front_of(&self, config: &Config) -> Config {
        let mut whole = config.clone();
        for (position, added) in self.fitting(config).enumerate() {
            whole.rules.insert(
                position,
                Rule {
                    expires: added.expires,
                    only_takes_away: !added.instead && !added.rule.only_passes(),
                    ..added.rule.clone()
                },
            );
            let kept = added.missing_feeds(&whole).filter_map(|name| added.kept(name));
            whole.feeds.extend(Vec::from_iter(kept.map(KeptFeed::feed)));
        }
        whole
    }

    pub fn warnings(&self, config: &Config) -> Vec<String> {
        let left_out = self.0.iter().filter(|added| self.fitting(config).all(|it| it != *added));
        let warning = |AddedRule { rule: Rule { name, .. }, .. }: &AddedRule| {
            format!(
                "the added rule `{name}` does nothing: the file has a rule of that name or too many, or lacks its feed\n  \
                 try: limiter rule remove {name}"
            )
        };
        let with_kept_feeds = self.fitting(config).flat_map(|added| {
            let name = &added.rule.name;
            added.missing_feeds(config).map(move |feed| {
                format!(
                    "feed `{feed}` has left the file, but stays for the added rule `{name}`\n  \
                     try: limiter rule remove {name}"
                )
            })
        });
        left_out.map(warning).chain(with_kept_feeds).collect()
    }
}
