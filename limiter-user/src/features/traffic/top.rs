//! Sums samples up by source, subnet and destination.

use foldhash::HashMap;
use limiter_api::traffic::{Flow, Talker, Target, Top};
use limiter_common::{
    outcome::{RuleId, Verdict},
    state::notes::Repeat,
    wire::packet::kind,
};
use limiter_compile::name_of;
use limiter_engine::Filter;
use limiter_policy::{matcher::Protocol, network::Network};
use limiter_shapes::{Seen, commonest, packets};
use std::{hash::Hash, net::IpAddr};

const SHOWN: usize = 20;
const SHOWN_TARGETS: usize = 5;
/// With fewer, a source cannot be told from one forged packet that happened to be picked.
const ENOUGH_SAMPLES: u64 = 3;
/// Packets a second from which it matters whether one source dominates, and the share that does.
const BUSY: f64 = 1000.0;
const DOMINANT: f64 = 0.05;

#[derive(Clone, Copy, Default)]
struct Sum {
    samples: u64,
    /// By [`Verdict`].
    packets: [u64; 3],
    bytes: u64,
}

impl Sum {
    fn add(&mut self, seen: &Seen) {
        self.samples += 1;
        self.packets[seen.outcome.verdict() as usize] += seen.packets;
        self.bytes += seen.bytes;
    }

    fn flow(&self, seconds: f64) -> Flow {
        let rate = |verdict: Verdict| self.packets[verdict as usize] as f64 / seconds;
        Flow {
            dropped_per_second: rate(Verdict::Drop),
            would_drop_per_second: rate(Verdict::WouldDrop),
            passed_per_second: rate(Verdict::Pass),
            bits_per_second: self.bytes as f64 * 8.0 / seconds,
        }
    }
}

struct Window<'a> {
    seen: &'a [Seen],
    seconds: f64,
    least_samples: u64,
}

impl Window<'_> {
    /// The most refused, and then the most passed.
    fn heaviest<K: Hash + Ord + Copy>(
        &self,
        shown: usize,
        key: impl Fn(&Seen) -> K,
    ) -> Vec<((K, RuleId), Flow)> {
        let mut sums = HashMap::<_, Sum>::default();
        self.seen
            .iter()
            .for_each(|seen| sums.entry((key(seen), seen.outcome.rule)).or_default().add(seen));
        let sampled = sums.into_iter().filter(|(_, sum)| sum.samples >= self.least_samples);
        let mut rest: Vec<_> = sampled.map(|(key, sum)| (key, sum.flow(self.seconds))).collect();
        let mut heaviest = Vec::new();
        for rate in [Flow::refused, |flow: Flow| flow.passed_per_second] {
            rest.sort_by(|a, b| rate(b.1).total_cmp(&rate(a.1)).then(a.0.cmp(&b.0)));
            let count = rest.iter().take(shown).take_while(|(_, flow)| rate(*flow) > 0.0).count();
            heaviest.extend(rest.drain(..count));
        }
        heaviest
    }

    fn target(
        &self,
        destination: IpAddr,
        id: RuleId,
        flow: Flow,
        filter: &Filter,
    ) -> Option<Target> {
        let is_its =
            |seen: &&Seen| seen.outcome.rule == id && seen.destination == destination.into();
        let seen = || self.seen.iter().filter(is_its);
        let packets: u64 = seen().map(|seen| seen.packets).sum();
        let ports = commonest(seen(), |seen| u16::try_from(seen.shape.destination_port).ok());
        Some(Target {
            destination,
            rule: name_of(filter.policy(), id),
            protocol: commonest(seen(), |seen| Some(Protocol::of(seen.shape.kind.into())))
                .first()?
                .0,
            ports: ports
                .iter()
                .take_while(|port| port.1 * 10 >= packets)
                .map(|port| port.0)
                .collect(),
            reason: commonest(seen(), |seen| Some(seen.outcome.reason))
                .first()?
                .0
                .name()
                .to_owned(),
            flow,
        })
    }
}

/// `seen` are the samples of so many seconds.
pub fn top(seen: &[Seen], seconds: f64, filter: &Filter) -> Top {
    let mut total = Sum::default();
    seen.iter().for_each(|seen| total.add(seen));
    let mut repeats = Sum::default();
    seen.iter().filter(|seen| seen.repeat != Repeat::NONE).for_each(|seen| repeats.add(seen));
    let is_exact = total.packets.iter().sum::<u64>() == total.samples;
    let window = Window { seen, seconds, least_samples: if is_exact { 1 } else { ENOUGH_SAMPLES } };
    let talkers = |network_of: &dyn Fn(IpAddr) -> Network| {
        let talker = |((source, id), flow): ((Network, _), _)| Talker {
            source,
            whereabouts: filter.wanted().atlas.whereabouts(source.net().addr()),
            rule: name_of(filter.policy(), id),
            flow,
        };
        Vec::from_iter(
            window.heaviest(SHOWN, |seen| network_of(seen.source.into())).into_iter().map(talker),
        )
    };
    let grouping = filter.config().grouping();
    let sources = talkers(&|address| grouping.source_of(address));
    let targets = window.heaviest(SHOWN_TARGETS, |seen| IpAddr::from(seen.destination)).into_iter();
    let total = total.flow(seconds);
    let weight = |flow: Flow| {
        flow.refused() + if total.refused() < BUSY { flow.passed_per_second } else { 0.0 }
    };
    // A forger cannot end a handshake, so such sources are real however many they are.
    let refused = || seen.iter().filter(|it| it.outcome.reason.refuses());
    let has_handshake =
        |it: &&Seen| !it.is_stranger && matches!(it.shape.kind.into(), kind::TCP | kind::TCP_SYN);
    let is_proven = 2.0 * packets(refused().filter(has_handshake)) > packets(refused());
    Top {
        estimated: true,
        window_seconds: seconds,
        total,
        repeats: repeats.flow(seconds),
        no_dominant_source: weight(total) >= BUSY
            && !is_proven
            && sources.iter().all(|talker| weight(talker.flow) < DOMINANT * weight(total)),
        sources,
        subnets: talkers(&|address| grouping.subnet_of(address)),
        targets: targets
            .filter_map(|((to, id), flow)| window.target(to, id, flow, filter))
            .collect(),
        ..Top::default()
    }
}
