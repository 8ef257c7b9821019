//! What the last second showed of each rule's traffic.

use super::{busiest::TroubledService, learning::Learning, samples::Samples};
use limiter_api::{overload::Overloaded, status::Traffic, timeline::Stretch};
use limiter_common::{
    address::Address,
    outcome::{Reason, RuleId, Verdict},
    state::record::Record,
    time::{SECOND, Time},
};
use limiter_compile::{id_of, name_of};
use limiter_engine::{Filter, TrafficByRule};
use limiter_policy::name::Name;
use limiter_shapes::{Second, Seen, Signature, commonest, packets, service};
use std::collections::BTreeMap;

/// `None` stands for the packets that reach no rule.
pub type RuleName = Option<Name>;

pub struct Evidence<'a> {
    pub before: &'a TrafficByRule,
    pub after: &'a TrafficByRule,
    pub seconds: f64,
    pub sampled: BTreeMap<RuleId, Second>,
    pub samples: &'a Samples,
    pub learning: &'a Learning,
    pub troubled: &'a [TroubledService],
    pub overloads: &'a [Overloaded],
    pub filter: &'a Filter,
}

impl Evidence<'_> {
    pub fn id(&self, rule: &RuleName) -> Option<RuleId> {
        rule.as_ref().map_or(Some(RuleId::NONE), |name| id_of(self.filter.policy(), name))
    }

    pub fn second(&self, rule: &RuleName) -> Option<&Second> {
        self.sampled.get(&self.id(rule)?)
    }

    pub fn traffic(&self, rule: &RuleName) -> Traffic {
        self.after.get(rule).copied().unwrap_or_default()
    }

    pub fn seen(&self, rule: &RuleName) -> &[Seen] {
        self.second(rule).map_or(&[], |second| &second.seen)
    }

    /// Packets a second, without those that this side asked for.
    pub fn refused(&self, rule: &RuleName) -> f64 {
        let solicited = self.second(rule).map_or(0.0, |second| second.solicited_share);
        self.traffic(rule).rates.refused() * (1.0 - solicited)
    }

    /// Whether a command added this rule, which may be gone by now.
    pub fn is_added(&self, rule: &RuleName) -> bool {
        rule.as_ref().is_some_and(|name| self.filter.wanted().settings.config.rule(name).is_none())
    }

    /// The TCP service that has no room for most of the packets which the rule refuses. A few clients
    /// can overload one, so no rate is too low.
    pub fn held_service(&self, rule: &RuleName) -> Option<&TroubledService> {
        let refused = || self.seen(rule).iter().filter(|it| it.outcome.reason.refuses());
        self.troubled.iter().filter(|it| it.has_grown).find(|service| {
            let for_it =
                refused().filter(|it| it.outcome.reason == Reason::Overload && service.gets(it));
            2.0 * packets(for_it) > packets(refused())
        })
    }

    /// What the rule's flood goes to, as in `udp/53`.
    pub fn service(&self, rule: &RuleName) -> String {
        if let Some(held) = self.held_service(rule) {
            return held.name.clone();
        }
        let passes = self.second(rule).is_some_and(|second| second.flood_passes);
        service(self.seen(rule).iter().filter(|it| passes || it.outcome.reason.refuses()))
    }

    pub fn record(&self, source: Address) -> Record {
        let maps = self.filter.maps();
        maps.known.record(self.filter.policy().hash_source(source), &maps.now().into())
    }

    /// Whether the source has been known since this time.
    pub fn was_known(&self, source: Address, time: Time) -> bool {
        let now = self.filter.maps().now();
        self.record(source).is_known_for(now.saturating_sub(time) / SECOND, &now.into())
    }

    /// What has had no room for the rule's packets and why, each in words.
    pub fn shortages(&self, rule: &RuleName) -> Vec<String> {
        let (seen, name) = (self.seen(rule), rule.as_deref().unwrap_or_default());
        let is_hit = |overload: &&Overloaded| {
            let port = overload.service.split_once('/').and_then(|(_, port)| port.parse().ok());
            let mut refused = seen.iter().filter(|it| it.outcome.reason == Reason::Overload);
            refused.any(|it| port.is_none_or(|port: u32| port == it.shape.destination_port))
        };
        let of_room = self.overloads.iter().filter(is_hit);
        let budgets = [Reason::Total, Reason::PerDestination, Reason::PerSubnet].into_iter();
        let spent = budgets.filter(|&budget| seen.iter().any(|it| it.outcome.reason == budget));
        let of_budget = |budget: Reason| {
            format!("the {} budget of rule {name} was spent", budget.name().replace('_', "-"))
        };
        let of_room = of_room.map(|it| format!("{} had no room: {}", it.service, it.cause));
        of_room.chain(spent.map(of_budget)).collect()
    }

    /// This second of an attack on `rules`.
    pub fn stretch(&self, rules: &[RuleName], signature: Option<&Signature>) -> Stretch {
        let mut stretch = Stretch { seconds: self.seconds, ..Stretch::default() };
        let count = |rate: f64| (rate * self.seconds).round() as u64;
        for rule in rules {
            let rates = self.traffic(rule).rates;
            stretch.passed += count(rates.passed_per_second);
            stretch.refused += count(rates.refused());
            stretch.bits += count(rates.bits_per_second);
            stretch.challenges_answered += count(rates.challenges_answered_per_second);
            for seen in self.seen(rule) {
                let is_known = || self.record(seen.source).is_known(&seen.time.into());
                let served = match signature.and_then(|signature| signature.is_flood(seen)) {
                    Some(true) => continue,
                    _ if is_known() => &mut stretch.known_clients,
                    Some(false) => &mut stretch.newcomers,
                    None => continue,
                };
                served.samples += 1;
                served.sent += seen.packets;
                served.passed += seen.packets * u64::from(seen.outcome.verdict() != Verdict::Drop);
            }
        }
        stretch
    }

    /// What is mostly done about an attack on `rules`, in words.
    pub fn measure(&self, rules: &[RuleName]) -> String {
        let refusals = commonest(rules.iter().flat_map(|rule| self.seen(rule)), |seen| {
            let outcome = seen.outcome;
            outcome.reason.refuses().then_some((outcome.rule, outcome.reason, outcome.observed))
        });
        let Some(&((id, reason, is_observed), _)) = refusals.first() else {
            return "nothing is dropped, since it is within all limits".to_owned();
        };
        let rule = name_of(self.filter.policy(), id);
        let rule = rule.map_or("the filter".to_owned(), |name| format!("rule {name}"));
        let (who, what) = match reason {
            Reason::Overload => ("overload protection", "what cannot be served".to_owned()),
            Reason::Denylist => ("the denylist", "it".to_owned()),
            Reason::Rule => (&*rule, "it".to_owned()),
            Reason::Banned => (&*rule, "the sources that it has banned".to_owned()),
            _ if reason.is_budget() => {
                (&*rule, format!("what is over its {} budget", reason.name().replace('_', "-")))
            }
            _ => (&*rule, format!("it as {}", reason.name())),
        };
        let challenges =
            rules.iter().any(|it| self.traffic(it).rates.challenges_sent_per_second > 0.0);
        format!(
            "{who} {} {what}{}",
            if is_observed { "only observes, and would drop" } else { "drops" },
            if challenges { ", and strangers are challenged" } else { "" }
        )
    }
}
