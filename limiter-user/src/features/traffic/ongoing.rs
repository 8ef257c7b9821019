//! One attack, from its beginning until it can no longer go on.

use super::{
    capture,
    evidence::{Evidence, RuleName},
    judge::{self, Judge, LEAD},
    reports::AttackReport,
    top::top,
};
use limiter_api::{
    attacks::{Analysis, Attack, Kind},
    status::Traffic,
    timeline::{Stretch, Timeline},
};
use limiter_common::{
    outcome::{Outcome, RuleId},
    time::{SECOND, Time},
};
use limiter_engine::{Filter, TrafficByRule};
use limiter_policy::{
    clock::{duration, kernel_time},
    text::joined,
};
use limiter_shapes::{Clients, Signature, packets, thinned};
use std::{collections::BTreeMap, time::Duration};
use tracing::{info, warn};

const QUIET: Time = 5 * SECOND;
/// For how long after its end a flood on the same service is the same attack.
const MAY_RESUME: Time = 20 * SECOND;
const MOST_SHORTAGES: usize = 8;
const NAMED_SOURCES: usize = 5;
const ANALYSED_SAMPLES: usize = 2048;
/// A report keeps so many frames from its start, and as many from its end.
const FRAMES: usize = 50;
const FRAME_BYTES: usize = 128;

pub struct Ongoing {
    pub report: AttackReport,
    /// The rule that it began under and those that were added against it, each with its counters as
    /// they were last read.
    pub rules: BTreeMap<RuleName, Traffic>,
    /// On the clock that never jumps. The last is set while it has ended.
    began: Time,
    last_seen: Time,
    may_resume_until: Option<Time>,
    /// The seconds in which it was seen.
    pub ticks: u64,
    judge: Judge,
    /// Who was known at this time is a client.
    onset: Time,
    /// Packets a second beyond normal traffic: in the last second, and at most.
    excess: f64,
    peak_excess: f64,
    signature: Option<Signature>,
    /// What was done in the last second.
    measure: String,
}

impl Ongoing {
    pub fn new(id: u64, rule: RuleName, evidence: &Evidence) -> Self {
        let now = evidence.filter.maps().now();
        let began = now.saturating_sub((evidence.seconds * SECOND as f64) as Time);
        let attack = Attack {
            id,
            kind: Kind::Surge,
            service: evidence.service(&rule),
            began: evidence.filter.wanted().clock.timestamp(began),
            ended: None,
            peak_packets_per_second: 0.0,
            peak_bits_per_second: 0.0,
            peak_refused_per_second: 0.0,
            passed: 0,
            dropped: 0,
            would_drop: 0,
            overloaded: false,
            shortages: Vec::new(),
            analysis: Analysis::default(),
            timeline: Timeline::default(),
            rule,
        };
        Self::of(AttackReport { attack, sample: Vec::new(), is_open: true }, began, now, None)
    }

    /// For an attack that the last daemon may have left in the middle.
    pub fn restored(report: AttackReport, filter: &Filter) -> Self {
        let Attack { began, ended, .. } = report.attack;
        let (clock, now) = (filter.wanted().clock, filter.maps().now());
        let since = |time| now.saturating_sub(kernel_time(clock.now().since(time)));
        Self::of(report, since(began), since(ended.unwrap_or(began)), Some(now + MAY_RESUME))
    }

    fn of(
        report: AttackReport,
        began: Time,
        last_seen: Time,
        may_resume_until: Option<Time>,
    ) -> Self {
        Self {
            rules: BTreeMap::new(),
            began,
            last_seen,
            may_resume_until,
            ticks: 0,
            judge: Judge::default(),
            onset: began.saturating_sub(LEAD),
            excess: 0.0,
            peak_excess: 0.0,
            signature: None,
            measure: String::new(),
            report,
        }
    }

    pub fn has_ended(&self) -> bool {
        self.may_resume_until.is_some()
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.may_resume_until.is_some_and(|until| until <= now)
    }

    /// From the last second on, `rule` counts as a part of it. If it had ended, it goes on.
    pub fn take_in(&mut self, rule: &RuleName, evidence: &Evidence) {
        if self.may_resume_until.take().is_some() {
            info!(id = self.report.attack.id, "{} goes on", self.report.attack.kind.noun());
            self.report.attack.ended = None;
            self.rules.clear();
        }
        for rule in [&self.report.attack.rule, rule] {
            let before = evidence.before.get(rule).copied().unwrap_or_default();
            self.rules.entry(rule.clone()).or_insert(before);
        }
    }

    /// Adds up step by step, since counters vanish with their rule or interface.
    pub fn count(&mut self, readings: &TrafficByRule) {
        let attack = &mut self.report.attack;
        for (rule, latest) in self.rules.iter_mut().filter(|_| self.may_resume_until.is_none()) {
            let now = readings.get(rule).copied().unwrap_or_default();
            attack.passed += now.passed.saturating_sub(latest.passed);
            attack.dropped += now.dropped.saturating_sub(latest.dropped);
            attack.would_drop += now.would_drop.saturating_sub(latest.would_drop);
            *latest = now;
        }
    }

    /// Must be called each second of the attack, with its rules that were `flooded` in that second.
    pub fn end_second(&mut self, flooded: &[&RuleName], evidence: &Evidence) {
        let (now, clock) = (evidence.filter.maps().now(), evidence.filter.wanted().clock);
        // The wall clock may have jumped.
        self.report.attack.began = clock.timestamp(self.began);
        self.count(evidence.after);
        let is_new_flood =
            self.report.attack.kind == Kind::Surge && self.judge.finds_flood(flooded, evidence);
        if is_new_flood {
            (self.report.attack.kind, self.onset) = (Kind::Flood, now.saturating_sub(LEAD));
            self.peak_excess = 0.0;
            self.excess = 0.0;
        }
        self.note_shortages(flooded, evidence);
        if flooded.contains(&&self.report.attack.rule) {
            self.analyse_if_strong(evidence);
        }
        let rules = Vec::from_iter(self.rules.keys().cloned());
        let from = duration(now.saturating_sub(self.began)).as_secs_f64() - evidence.seconds;
        let from = from.round().max(0.0);
        let second = Stretch { from, ..evidence.stretch(&rules, self.signature.as_ref()) };
        self.report.attack.timeline.add(second);
        if !flooded.is_empty() {
            self.last_seen = now;
            self.go_on(second, evidence.measure(&rules));
            if is_new_flood {
                self.log_beginning(evidence.traffic(&self.report.attack.rule));
            }
        } else if self.last_seen + QUIET <= now {
            self.may_resume_until = Some(now + MAY_RESUME);
            self.report = self.ended();
            self.log_end();
        }
    }

    fn note_shortages(&mut self, flooded: &[&RuleName], evidence: &Evidence) {
        let attack = &mut self.report.attack;
        attack.overloaded |= flooded.iter().any(|rule| judge::overloads(rule, evidence));
        for shortage in flooded.iter().flat_map(|rule| evidence.shortages(rule)) {
            if !attack.shortages.contains(&shortage) && attack.shortages.len() < MOST_SHORTAGES {
                attack.shortages.push(shortage);
            }
        }
    }

    fn go_on(&mut self, second: Stretch, measure: String) {
        let (attack, rate) =
            (&mut self.report.attack, |count: u64| (count as f64 / second.seconds).round());
        attack.peak_packets_per_second =
            attack.peak_packets_per_second.max(rate(second.passed + second.refused));
        attack.peak_bits_per_second = attack.peak_bits_per_second.max(rate(second.bits));
        attack.peak_refused_per_second = attack.peak_refused_per_second.max(rate(second.refused));
        self.ticks += 1;
        // Later on, what lasts for one second only is no change.
        if attack.timeline.stretches.len() <= 2 {
            attack.timeline.note(second.from, &measure);
        } else if measure == self.measure {
            attack.timeline.note(second.from - 1.0, &measure);
        }
        self.measure = measure;
    }

    fn analyse_if_strong(&mut self, evidence: &Evidence) {
        let rule = &self.report.attack.rule;
        let sampled = evidence.second(rule).map_or(0.0, |second| packets(&second.seen));
        let normal = evidence.id(rule).and_then(|id| evidence.learning.normal(id));
        let usual = normal.map_or(0.0, |normal| normal.rate);
        let excess = (sampled / evidence.seconds - usual).max(evidence.refused(rule));
        // The second in which a flood ends is a poor likeness of it, and so is a client who stays
        // over his limit afterwards.
        if excess >= self.excess / 2.0 && excess >= self.peak_excess / 10.0 {
            self.analyse(evidence);
        }
        self.excess = excess;
        self.peak_excess = self.peak_excess.max(excess);
    }

    fn analyse(&mut self, evidence: &Evidence) -> Option<()> {
        let Evidence { filter, learning, .. } = evidence;
        let id = evidence.id(&self.report.attack.rule)?;
        let second = evidence.sampled.get(&id)?;
        let seen = thinned(&second.seen, ANALYSED_SAMPLES);
        let mut top = top(&seen, evidence.seconds, filter);
        top.sources.retain(|talker| second.flood_passes || talker.flow.refused() > 0.0);
        top.sources.truncate(if top.no_dominant_source { 0 } else { NAMED_SOURCES });
        let grouping = filter.config().grouping();
        let signature = Signature::of(
            &seen,
            second.flood_passes,
            learning.normal(id)?,
            learning.all_normal(),
            grouping,
        )?;
        let was_known = |source| evidence.was_known(source, self.onset);
        let normal = learning.all_normal().collect();
        let clients = Clients { normal, seen: &second.seen, was_known: &was_known };
        let attack = &mut self.report.attack;
        let offered = Some(&signature).filter(|_| attack.kind == Kind::Flood);
        attack.service = evidence.service(&attack.rule);
        let held = evidence.held_service(&attack.rule);
        attack.analysis = Analysis {
            waits: held.map(|it| it.waits.clone()),
            targets: top.targets,
            sources: top.sources,
            // A service is only held for clients that complete their handshakes.
            spoofed: top.no_dominant_source && held.is_none(),
            signature: signature.in_words(),
            // Packets that are settled before the rules are out of any rule's reach.
            command: offered
                .and_then(|it| it.command(&format!("attack-{}", attack.id), &clients))
                .filter(|_| id != RuleId::NONE || second.is_jump),
            share_of_flood: Some(signature.share_of_flood),
            share_of_normal: signature.share_of_normal,
            flowspec: offered.and_then(|it| it.flowspec(&clients)),
        };
        self.signature = Some(signature);
        let is_its = |outcome: Outcome| {
            outcome.rule == id && (second.flood_passes || outcome.reason.refuses())
        };
        let samples = evidence.samples.with_bytes.iter().filter(|it| !it.is_solicited.is_set());
        let samples = samples.filter(|sample| sample.outcome.unpack().is_some_and(is_its));
        let frames = samples.filter_map(|sample| capture::frame(sample, FRAME_BYTES, filter));
        self.report.sample.truncate(FRAMES);
        self.report.sample.extend(frames.take(FRAMES));
        Some(())
    }

    fn length(&self) -> Duration {
        duration(self.last_seen.saturating_sub(self.began))
    }

    /// The report is stored as ended, since there may be no next daemon to go on with it.
    pub fn ended(&self) -> AttackReport {
        let mut report = self.report.clone();
        let attack = &mut report.attack;
        attack.ended = attack.ended.or(Some(attack.began.plus(self.length())));
        report
    }

    fn log_beginning(&self, traffic: Traffic) {
        let Attack { id, rule, analysis, .. } = &self.report.attack;
        let target = analysis.targets.first();
        warn!(
            rule = rule.as_deref().unwrap_or(""),
            per_second = traffic.rates.refused(),
            top_sources = joined(analysis.sources.iter().map(|talker| talker.source), " "),
            no_dominant_source = analysis.spoofed,
            id,
            passed_per_second = traffic.rates.passed_per_second,
            bits_per_second = traffic.rates.bits_per_second,
            destination = target.map(|target| target.destination.to_string()),
            ports = target.map(|target| joined(&target.ports, " ")),
            reason = target.map(|target| &*target.reason),
            "attack began"
        );
    }

    fn log_end(&self) {
        let attack = &self.report.attack;
        info!(
            rule = attack.rule.as_deref().unwrap_or(""),
            seconds = attack.length(attack.began).as_secs(),
            dropped = attack.dropped,
            would_drop = attack.would_drop,
            passed = attack.passed,
            peak_per_second = attack.peak_refused_per_second,
            id = attack.id,
            peak_packets_per_second = attack.peak_packets_per_second,
            peak_bits_per_second = attack.peak_bits_per_second,
            "{} ended",
            attack.kind.noun()
        );
    }
}
