//! What a configuration is allowed to say, but probably does not mean.

use crate::{
    budget::BudgetKind,
    config::{Config, builtin_rules},
    feed::Feed,
    matcher::Protocol,
    rule::{Challenge, Mode, Overload, Rule},
};
use limiter_common::wire::packet::kind;

/// Each with its consequence.
pub fn of(config: &Config) -> Vec<String> {
    let mut warnings = Vec::new();

    let covers_fragments = |rule: &Rule| {
        matches!(rule.protocol, Protocol::Any | Protocol::Fragment) && rule.matchers().is_empty()
    };
    let is_protected = config.overload == Overload::Protect;
    if !is_protected && !config.rules.iter().any(covers_fragments) {
        warnings.push(
            "no rule covers fragments of every kind, so a flood of them can pass unlimited; \
             add a rule with protocol = \"fragment\""
                .to_owned(),
        );
    }
    for (position, rule) in
        config.rules.iter().enumerate().filter(|(_, rule)| !builtin_rules().contains(rule))
    {
        let name = &rule.name;
        if rule.ban.is_some() {
            warnings.push(format!("rule `{name}` bans, so a forger can get an innocent address banned; allow those that you depend on"));
        }
        let draws_challenges = |(kind, _): (BudgetKind, _)| {
            kind.is_shared() || rule.challenge() == Challenge::DnsTruncate
        };
        if rule.challenge() != Challenge::None
            && rule.overload.unwrap_or(config.overload) != Overload::Protect
            && !rule.budgets().any(draws_challenges)
        {
            warnings.push(format!(
                "rule `{name}` never challenges: it has no shared budget that could run short"
            ));
        }
        if let Some(earlier) = config.rules[..position].iter().find(|earlier| hides(earlier, rule))
        {
            warnings.push(format!(
                "rule `{name}` never matches: `{}` takes its packets first",
                earlier.name
            ));
        }
    }
    for feed @ Feed { name, action, .. } in &config.feeds {
        if let Some((publisher, interval)) =
            feed.strict_publisher().filter(|it| feed.refresh() < it.1)
        {
            let interval = humantime::format_duration(interval);
            warnings.push(format!(
                "feed `{name}` may get this host banned: {publisher} allows one download in {interval}; raise `refresh`"
            ));
        }
        if action.is_none() && !config.members().any(|member| member.feed() == Some(name)) {
            warnings.push(format!(
                "feed `{name}` does nothing: it has no `action`, and no rule or tier names it"
            ));
        }
    }
    warnings
}

fn hides(earlier: &Rule, later: &Rule) -> bool {
    let later_matchers = later.matchers();
    let lets_on = earlier.only_takes_away && (!earlier.drops() || earlier.mode == Mode::Observe);
    !lets_on
        && (0..kind::COUNT as u32)
            .all(|kind| earlier.protocol.covers(kind) || !later.protocol.covers(kind))
        && earlier.matchers().iter().all(|matcher| later_matchers.contains(matcher))
}
